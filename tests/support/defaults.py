"""Small models that run with no options, beside ONNX Runtime."""

import numpy as np

import fixtensor as ft
from support.graphs import in_floats, with_constants

f32 = np.float32
UNITS = [1e-7, 1e-4, 1, 5e4, 1.7e12]


def normal(*shape, seed=0):
    return f32(np.random.default_rng(seed).normal(size=shape))


def model(nodes, inputs="float[N, M] x", output="float[] y", opset=17, **constants):
    graph = with_constants(f"g ({inputs}) => ({output}) {{ {nodes} }}", opset, **constants)
    graph.opset_import.add(domain="com.microsoft", version=1)
    return graph


def flat(value):
    if isinstance(value, list):
        return np.array([[flat(x) for x in row.values()] for row in value])
    return value.numpy() if isinstance(value, ft.Tensor) else np.asarray(value)


def check(graph, **feeds):
    """Labels are equal, and numbers within a thousandth of the largest."""
    found = ft.Session(graph).run(None, feeds)
    pairs = zip(map(flat, found), map(flat, in_floats(graph, **feeds)), strict=True)
    for ours, theirs in pairs:
        if theirs.dtype.kind == "f":
            assert np.isfinite(theirs).all()
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3 * np.abs(theirs).max())
        else:
            assert ours.tolist() == theirs.tolist()
    return found
