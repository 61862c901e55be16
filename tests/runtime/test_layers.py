"""A layer that runs as one step gives the bits and errors of its nodes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.helper import make_node

import fixtensor as ft
from fixtensor.fixedpoint.linalg.dense_layer import DenseLayer
from fixtensor.testing import assert_identical, formats, roundings
from support.models import make_model, value_info

GEMM = [make_node("Gemm", ["x", "w", "b"], ["s"], "product", transB=1)]
MATMUL = [
    make_node("MatMul", ["x", "w"], ["p"], "product"),
    make_node("Add", ["b", "p"], ["s"], "shift"),
]
RELU = make_node("Relu", ["s"], ["y"])


def session(nodes, weights, bias, dtype=ft.FP16x16, arithmetic=None, outputs=("y",)):
    inputs = [value_info("x", weights, [None, len(weights)])]
    return ft.Session(
        make_model([*nodes, RELU], inputs, outputs, {"w": weights, "b": bias}), dtype, arithmetic
    )


def outcome(compute):
    try:
        return compute().raw.tolist()
    except ft.FixtensorError as error:
        return str(error)


@pytest.mark.parametrize("nodes", [GEMM, MATMUL])
@given(formats(), roundings(), st.sampled_from(["before", "after", "wide"]), st.integers(0, 99))
def test_inputs_of_every_size(nodes, dtype, rounding, place, seed):
    rng = np.random.default_rng(seed)
    weights, bias = rng.integers(-99, 99, (4, 4)) / 2 ** (seed % 9), rng.normal(size=4)
    model = session(nodes, weights, bias, dtype, ft.Arithmetic(rounding=rounding, gemm_bias=place))
    for bits in range(1, min(dtype.magnitude_bits, 60) + 1):
        feeds = {"x": ft.Tensor.from_raw(rng.integers(1 - 2**bits, 2**bits, (3, 4)), dtype)}
        joined = outcome(lambda feeds=feeds: model.run(None, feeds)[0])
        assert joined == outcome(lambda feeds=feeds: model.trace(feeds).outputs["y"])


@pytest.mark.parametrize("nodes", [GEMM, MATMUL])
def test_small_inputs_take_the_short_way(nodes, monkeypatch):
    results, apply = [], DenseLayer.apply
    monkeypatch.setattr(
        DenseLayer, "apply", lambda *args: results.append(apply(*args)) or results[-1]
    )
    (y,) = session(nodes, np.eye(2), np.array([1.0, -9])).run(None, {"x": [[2, 3]]})
    assert y.tolist() == [[3, 0]]
    assert results[0].objects().tolist() == y.raw.tolist()


def test_an_overflow_that_relu_would_hide_names_its_node():
    model = session(MATMUL, np.eye(2), np.array([0.0, -60000]))
    with pytest.raises(OverflowError, match="'shift'"):
        model.run(None, {"x": [[0, -6000]]})


def test_an_inner_value_that_is_an_output_is_kept():
    model = session(MATMUL, np.eye(2), np.array([1.0, -9]), outputs=("p", "s", "y"))
    for got, expected in zip(
        model.run(None, {"x": [[2, 3]]}), [[2, 3], [3, -6], [3, 0]], strict=True
    ):
        assert_identical(got, ft.Tensor([expected], ft.FP16x16))
