"""Missing values reach trees and imputers, and a domain error that is discarded is none."""

import math
import pickle

import numpy as np
import pytest

import fixtensor as ft
from support.graphs import in_fixed, in_floats, stump, with_constants

f32 = np.float32
X = f32([[-2], [0], [0.5], [1], [3]])
IMPUTER = "ai.onnx.ml.Imputer<imputed_value_floats = [7.0], replaced_value_float = nan>"
SCALER = "ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>"


def column(body):
    numbers = {"zero": f32(0), "one": f32(1), "third": f32(1 / 3), "rows": [-1], "whole": 0}
    return with_constants(f"g (float[N, 1] x) => (float[] y) {{ {body} }}", **numbers)


def agrees(model, x):
    (expected,) = in_floats(model, x=x)
    for dtype in (ft.FP16x16, ft.FP32x32):
        session = ft.Session(model, dtype)
        (result,) = session.run(None, {"x": x})
        np.testing.assert_allclose(result.numpy(), expected, atol=1e-3)
        assert session.trace({"x": x}).outputs["y"].identical(result)


POSITIVE = "c = Greater(x, zero)"
DISCARDS = [
    f"l = Log(x)  {POSITIVE}  y = Where(c, l, x)",
    f"l = Sqrt(x)  {POSITIVE}  y = Where(c, l, zero)",
    f"l = Div(one, x)  {POSITIVE}  y = Where(c, l, x)",
    f"l = Pow(x, third)  m = Mul(l, x)  t = Tanh(m)  e = Elu(t)  {POSITIVE}  y = Where(c, e, x)",
    f"l = Log(x)  r = Reciprocal(x)  s = Sum(l, r, x)  k = Clip(s, zero)  {POSITIVE}"
    "y = Where(c, k, x)",
    f"l = Log(x)  i = Cast<to = 7>(l)  n = Neg(i)  f = Cast<to = 1>(n)  {POSITIVE}"
    "y = Where(c, f, x)",
    f"l = Log(x)  t = Transpose(l)  u = Reshape(t, rows)  {POSITIVE}  d = Reshape(c, rows)"
    "y = Where(d, u, zero)",
    f"l = Log(x)  j = Concat<axis = 1>(x, l)  {POSITIVE}  y = Where(c, j, one)",
    f"l = Log(x)  a = Less(x, zero)  w = Where(a, x, l)  {POSITIVE}  y = Where(c, w, one)",
    f"l = Log(x)  s = Shape(l)  e = Expand(one, s)  {POSITIVE}  y = Where(c, l, e)",
    "l = Log(zero)  m = Add(l, x)  c = Greater(x, x)  y = Where(c, m, x)",
    "l = Sqrt(x)  c = IsNaN(l)  y = Where(c, one, l)",
    "l = Div(one, x)  m = Neg(l)  c = IsInf<detect_positive = 0>(m)  y = Where(c, one, m)",
    "l = Log(x)  a = Greater(l, zero)  c = Not(a)  y = Where(c, one, l)",
    f"l = Sqrt(x)  y = {IMPUTER}(l)",
    f"l = Log(x)  m = Mul(l, zero)  s = {SCALER}(m)  y = {IMPUTER}(s)",
]


@pytest.mark.parametrize("body", DISCARDS)
@pytest.mark.parametrize("rows", [slice(None), slice(2), slice(1, 2), slice(2, None)])
def test_a_discarded_element_is_no_error(body, rows):
    agrees(column(body), X[rows])


def test_nor_is_an_integer_division_by_zero():
    model = column(
        """i = Cast<to = 7>(x)  q = Div(rows, i)  c = Equal(i, whole)  w = Where(c, i, q)
        y = Cast<to = 1>(w)"""
    )
    assert in_fixed(model, x=X)[0].ravel().tolist() == [0, 0, 0, -1, 0]


OF_ZERO = r"log is not defined for 0 at index \[1, 0\]"
OF_NEGATIVE = r"log is not defined for -2 at index \[0, 0\]"


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ("m = Add(l, one)  c = Less(x, zero)  y = Where(c, x, m)", OF_ZERO),
        (f"y = {IMPUTER}(l)", OF_ZERO),
        ("c = IsNaN(l)  y = Where(c, one, l)", OF_ZERO),
        ("e = Exp(l)  c = Less(e, one)  y = Where(c, one, x)", OF_ZERO),
        ("e = Elu(l)  c = IsNaN(e)  y = Where(c, one, x)", OF_NEGATIVE),
        (f"{POSITIVE}  w = Where(c, l, x)  y = Add(w, l)", OF_NEGATIVE),
        (f"{POSITIVE}  s = ReduceSum(l)  y = Where(c, s, x)", OF_NEGATIVE),
        (stump("l", 0.5), OF_NEGATIVE),
    ],
)
def test_a_kept_element_has_the_error_of_the_node_where_it_arose(rest, words):
    session = ft.Session(column(f"l = Log(x)  {rest}"))
    for run in (session.trace, lambda feed: session.run(None, feed)):
        with pytest.raises(ValueError, match=rf"^node 'Log_0' \(Log\): {words}") as raised:
            run({"x": X})
        assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_an_overflow_is_never_discarded():
    with pytest.raises(OverflowError, match="Exp_0"):
        in_fixed(column("e = Exp(x)  c = Less(x, one)  y = Where(c, e, x)"), x=[[20]])


def test_users_see_what_floats_would_hold(tmp_path):
    session = ft.Session(column(DISCARDS[0]))
    (logarithms,) = session.run(["l"], {"x": X[:2]})
    assert logarithms.identical(ft.Tensor([[math.nan], [-math.inf]], ft.FP16x16))
    ft.vectors.export(session, [{"x": X}], tmp_path / "v", trace=True)
    assert ft.vectors.verify(tmp_path / "v") == 1


def test_a_run_that_discards_nothing_takes_the_same_program():
    feed = {"x": X[2:]}
    lines = ft.Session(column(DISCARDS[0])).explain(feed).splitlines()
    assert not any("opaque" in line for line in lines)


@pytest.mark.parametrize("length", [1, 80, 300])
def test_t5_s_position_buckets_are_onnx_runtime_s_and_cost_no_step(length):
    model = with_constants(
        """g (float[N] x) => (int64[N, N] y) {
            n = Size(x)  r = Range(zero, n, one)  column = Unsqueeze(r, last)  d = Sub(r, column)
            distance = Abs(d)  f = Cast<to = 1>(distance)  q = Div(f, eight)  l = Log(q)
            s = Div(l, span)  m = Mul(s, eight)  i = Cast<to = 7>(m)  a = Add(i, exact)
            shape = Shape(a)  top = ConstantOfShape<value = int64[1] {15}>(shape)  b = Min(a, top)
            c = Less(distance, exact)  y = Where(c, distance, b) }""",
        zero=0,
        one=1,
        last=[-1],
        exact=8,
        eight=f32(8),
        span=f32(math.log(16)),
    )
    x = np.zeros(length, f32)
    for dtype in (ft.FP16x16, ft.FP32x32):
        np.testing.assert_array_equal(in_fixed(model, dtype, x=x), in_floats(model, x=x))
    assert "node" not in ft.Session(model).explain({"x": x})


MISSING = f32([[np.nan], [0.25], [3]])
ARITHMETIC = [
    *(f"{op}(x)" for op in [SCALER, "Neg", "Abs", "Floor", "Round", "Sqrt", "Reciprocal", "Relu"]),
    *(f"{op}(x, third)" for op in ["Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Clip"]),
    *("Div(one, x)", "Mod<fmod = 1>(one, x)", "Sum(x, one, x)", "Mean(one, x)"),
]


@pytest.mark.parametrize("step", ARITHMETIC)
def test_arithmetic_passes_a_missing_value_on(step):
    agrees(column(f"y = {step}"), MISSING)


@pytest.mark.parametrize("step", [*ARITHMETIC[:2], "Log(x)", "Tanh(x)", "Sigmoid(x)", "Elu(x)"])
@pytest.mark.parametrize("end", [stump("s", 0.5), f"y = {IMPUTER}(s)"], ids=["tree", "imputer"])
def test_any_elementwise_node_passes_it_to_a_tree_or_an_imputer(step, end):
    agrees(column(f"m = {step}  s = Add(m, third)  {end}"), MISSING)


def test_a_missing_value_causes_no_overflow_and_no_division_by_zero():
    x = ft.Tensor([[math.nan]], ft.FP16x16)
    for result in (x / 0, x + 10**6, ft.ops.scaler(x, offset=[1e9], scale=[9.0])):
        assert result.identical(x)
