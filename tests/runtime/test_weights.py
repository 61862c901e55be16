"""A large matrix stays in memory once, in the form that its kernel reads."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from onnx.helper import make_node

import fixtensor as ft
from fixtensor.engine.products import planning
from fixtensor.engine.products.tiling import instruction_set
from fixtensor.fixedpoint import mapped_files, memo
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.fixedpoint.integers import Integers
from support.models import make_model, value_info

pytestmark = pytest.mark.skipif(not instruction_set(), reason="this processor's products use BLAS")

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


def held_by(action):
    """The bytes that what it returns keeps in use, once all that is compiled once has been."""
    action()
    tracemalloc.start()
    try:
        _result = action()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def used(session):
    """From Python, from a tape, and node by node to word an error."""
    expected = np.rint(RAW[TOKENS] @ RAW.T / 2**16)
    for engine in ("automatic", "compiled"):
        with forced_engine(engine):
            assert (session.run(None, {"tokens": TOKENS, "gain": 1})[0].raw == expected).all()
    with forced_engine("compiled"), pytest.raises(OverflowError, match=r"\((Gemm|MatMul)\)"):
        session.run(None, {"tokens": TOKENS, "gain": 9000})
    return session


@pytest.mark.parametrize("head", HEADS)
def test_tied_weights_take_two_bytes_each(head, monkeypatch):
    monkeypatch.setattr(mapped_files, "_SMALLEST_ON_DISK", 2**12)
    model = tied(head).SerializeToString()
    assert held_by(lambda: used(ft.Session(model, ft.FP16x16))) < 2.5 * RAW.size


def test_dequantised_weights_keep_only_their_codes_and_their_packed_form(monkeypatch):
    monkeypatch.setattr(mapped_files, "_SMALLEST_ON_DISK", 2**12)
    codes, x = (RAW.T % 251 - 125).astype(np.int8), np.ones((1, 256), np.float32)
    nodes = [make_node("DequantizeLinear", "cs", "w"), make_node("MatMul", "xw", "y")]
    model = make_model(nodes, {"x": x}, ["y"], {"c": codes, "s": np.float32(2**-10)})

    def run():
        with forced_engine("compiled"):
            (y,) = (session := ft.Session(model, ft.FP16x16)).run(None, {"x": x})
        assert (y.raw == 64 * codes.sum(axis=0)).all()
        return session

    assert held_by(run) < 3.5 * RAW.size


@pytest.mark.parametrize(("usual", "rare"), [(7, 7), (15, 15), (12, 29), (20, 20), (45, 50)])
@pytest.mark.parametrize("shape", [(33, 35), (2, 64), (19, 5, 3, 3), (16, 4, 1, 2)])
def test_an_evicted_array_comes_back_from_its_packed_form(usual, rare, shape, monkeypatch):
    monkeypatch.setattr(memo, "_FEWEST_EVICTED", 1)
    rng = np.random.default_rng(usual)
    raw = rng.integers(1 - 2**usual, 2**usual, shape)
    raw.flat[[0, shape[-1], -1]] = 1 - 2**rare, 2**rare - 1, -(2 ** (rare - 1))
    given = raw.copy()
    memo.mark_constant(weights := Integers.of(given))
    array, given = weakref.ref(given), None
    if len(shape) == 2:
        planning._packed_matrix(weights, 0, instruction_set())
    else:
        planning._packed_filters(weights, shape[-1], 0, instruction_set())
    assert array() is None
    assert weights.shape == shape
    assert weights.whole().array.tolist() == (weights + 0).array.tolist() == raw.tolist()
