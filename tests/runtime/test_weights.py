"""A large matrix stays in memory once, in the form that its kernel reads."""

import gc
import tracemalloc

import numpy as np
import pytest
from onnx.helper import make_node

import fixtensor as ft
from fixtensor.fixedpoint import mapping
from fixtensor.fixedpoint.compiler.settings import forced_engine
from fixtensor.fixedpoint.native.products.tiling import vector_lanes
from support.models import make_model, value_info

pytestmark = pytest.mark.skipif(not vector_lanes(), reason="this processor's products use BLAS")

RAW = np.random.default_rng(0).integers(-9000, 9000, (8000, 256))
RAW[::97, ::31] *= 50  # beyond int16
TOKENS = np.array([3, 97, -1])
LOOKUP = make_node("Gather", ["table", "tokens"], ["rows"])
SCALE = make_node("Mul", ["rows", "gain"], ["x"])
HEADS = {
    "transB": [make_node("Gemm", ["x", "table"], ["y"], transB=1)],
    "Transpose": [make_node("Transpose", ["table"], ["t"]), make_node("MatMul", ["x", "t"], ["y"])],
    "a second copy": [make_node("MatMul", ["x", "copy"], ["y"])],
}


def tied(head):
    table, inputs = np.float32(RAW / 2**16), [value_info("tokens", TOKENS), value_info("gain", 1.0)]
    return make_model(
        [LOOKUP, SCALE, *HEADS[head]], inputs, ["y"], {"table": table, "copy": table.T}
    )


def use(session):
    """From Python, from a tape, and node by node to word an error."""
    expected = np.rint(RAW[TOKENS] @ RAW.T / 2**16)
    for engine in ("automatic", "compiled"):
        with forced_engine(engine):
            assert (session.run(None, {"tokens": TOKENS, "gain": 1})[0].raw == expected).all()
    with forced_engine("compiled"), pytest.raises(OverflowError, match=r"\((Gemm|MatMul)\)"):
        session.run(None, {"tokens": TOKENS, "gain": 9000})


@pytest.mark.parametrize("head", HEADS)
def test_tied_weights_take_two_bytes_each(head, monkeypatch):
    monkeypatch.setattr(mapping, "_SMALLEST_ON_DISK", 2**12)
    model = tied(head).SerializeToString()
    use(ft.Session(model))  # compiles what is compiled once
    tracemalloc.start()
    try:
        session = ft.Session(model)
        use(session)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 2.5 * RAW.size
    finally:
        tracemalloc.stop()
