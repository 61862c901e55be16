import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.helper import make_node

import fixtensor as ft
from fixtensor.testing import assert_identical, formats, mantissas, roundings
from support.models import make_model
from support.oracle import fractions
from support.shared import ROOT

DIGITS = ROOT / "examples" / "digits"


def traced(op_type, *raws, dtype=ft.FP16x16, arithmetic=None):
    feeds = {name: ft.Tensor.from_raw(raw, dtype) for name, raw in zip("ab", raws, strict=False)}
    samples = {name: t.numpy() for name, t in feeds.items()}
    model = make_model([make_node(op_type, list(feeds), ["y"])], samples, ["y"])
    session = ft.Session(model, ft.FP16x16 if dtype is np.int32 else dtype, arithmetic)
    return session.trace(feeds).nodes[0]


def listed(hint):
    return {name: array.tolist() for name, array in hint.values.items()}


@pytest.mark.parametrize(
    ("preset", "quotient", "remainder"), [("floor", -2, 32768), ("orion", -1, -32768)]
)
def test_a_rescale_gives_its_quotient_and_remainder(preset, quotient, remainder):
    (hint,) = traced("Mul", -3, 32768, arithmetic=preset).hints
    expected = {"numerator": -98304, "divisor": 65536, "quotient": quotient, "remainder": remainder}
    assert (hint.kind, listed(hint)) == ("division", expected)


@given(data=st.data(), dtype=formats(), rounding=roundings())
def test_a_division_is_stated_exactly(data, dtype, rounding):
    a, b = data.draw(mantissas(dtype)), data.draw(mantissas(dtype).filter(bool))
    arithmetic = ft.Arithmetic(rounding=rounding, overflow="saturate")
    hint = listed(traced("Div", a, b, dtype=dtype, arithmetic=arithmetic).hints[0])
    assert (hint["numerator"], hint["divisor"]) == ((a if b > 0 else -a) << dtype.frac_bits, abs(b))
    assert hint["numerator"] == hint["quotient"] * hint["divisor"] + hint["remainder"]
    assert abs(hint["remainder"]) < hint["divisor"]


def test_integer_division_truncates():
    hint = listed(traced("Div", 7, -2, dtype=np.int32).hints[0])
    assert hint == {"numerator": -7, "divisor": 2, "quotient": -3, "remainder": -1}


@pytest.mark.parametrize(
    ("op_type", "raws", "expected"),
    [
        ("Floor", [-98304], [-98304, 65536, -2, 32768]),
        ("Ceil", [-98304], [-98304, 65536, -1, -32768]),
        ("Round", [163840], [163840, 65536, 2, 32768]),
        ("Mod", [7, -3], [-7, 3, -3, 2]),
    ],
)
def test_whole_parts_and_remainders_are_divisions(op_type, raws, expected):
    (hint,) = traced(op_type, *raws).hints
    assert list(listed(hint).values()) == expected


def test_signs_and_lookups():
    signs = {"is_negative": [1, 0, 0], "is_zero": [0, 1, 0]}
    assert listed(traced("Relu", [-1, 0, 1]).hints[0]) == signs
    assert listed(traced("Less", [4, 5, 6], [5, 5, 5]).hints[0]) == signs
    (rows,) = traced("Sqrt", [4 << 16]).hints
    assert (rows.kind, listed(rows)) == ("lookup", {"input": [4 << 16], "output": [2 << 16]})
    assert traced("Add", 1, 2).hints == ()


def test_a_trace_holds_every_node_of_the_run():
    session = ft.Session(DIGITS / "model.onnx", ft.FP16x16)
    feeds = {"image": np.load(DIGITS / "samples.npy")[:2]}
    trace = session.trace(feeds)
    assert [node.name for node in trace.nodes] == ["conv", "relu", "pool", "flatten", "classify"]
    assert_identical(trace.outputs["logits"], session.run(None, feeds)[0])
    last = trace.nodes[-1]
    features, dense, bias = map(fractions, last.inputs.values())
    sums = (features @ dense.T + bias) * 2**32
    assert last.hints[0].values["numerator"].tolist() == sums.tolist()
    assert last.accumulator_bits == int(abs(sums).max()).bit_length()


def test_sessions_pickle_with_their_choices():
    session = ft.Session(DIGITS / "model.onnx", ft.fixed_format(12, 30), "floor", fuse=True)
    copy = pickle.loads(pickle.dumps(session))
    feeds = {"image": np.load(DIGITS / "samples.npy")}
    assert copy.fuse
    assert_identical(copy.run(None, feeds)[0], session.run(None, feeds)[0])
