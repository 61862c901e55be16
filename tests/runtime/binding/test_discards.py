"""Missing values reach trees and imputers, and a domain error that is discarded is none."""

import math
import pickle

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.formulas.settings import forced_engine
from support.graphs import in_fixed, in_floats, stump, with_constants

f32 = np.float32
X = f32([[-2], [0], [0.5], [1], [3]])
IMPUTER = "ai.onnx.ml.Imputer<imputed_value_floats = [7.0], replaced_value_float = nan>"
SCALER = "ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>"


def column(body):
    numbers = {"zero": f32(0), "one": f32(1), "third": f32(1 / 3), "rows": [-1], "whole": 0}
    return with_constants(f"g (float[N, 1] x) => (y) {{ {body} }}", **numbers)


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
    "l = Log(x)  e = Exp(l)  c = Less(e, third)  y = Where(c, one, x)",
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
        ("n = IsNaN(l)  w = Where(n, one, l)  e = Elu(w)  y = Less(e, one)", OF_ZERO),
        ("y = Tanh(l)", OF_NEGATIVE),
        ("y = Softmax(l)", OF_NEGATIVE),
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


POLES = f32([[0], [0.5], [3], [0]])
SETTLED = [
    *(f"q = Div(one, x)  y = {op}(q)" for op in ["Atan", "Tanh", "Sigmoid", "Erf", "Sign"]),
    *(f"q = Div(third, x)  n = Neg(q)  y = {op}(n)" for op in ["Exp", "Relu", "Softplus", "Atan"]),
    "q = Reciprocal(x)  y = Clip(q, zero, one)",
    "q = Reciprocal(x)  y = Min(q, x, one)",
    "q = Reciprocal(x)  s = Add(q, one)  r = Sqrt(s)  y = Reciprocal(r)",
    "q = Reciprocal(x)  s = Mul(q, q)  y = Div(third, s)",
    "q = Reciprocal(x)  n = Neg(third)  y = Pow(q, n)",
    "q = Reciprocal(x)  y = Pow(third, q)",
    "q = Reciprocal(x)  t = Transpose(q)  y = ReduceMin(t, rows)",
    "q = Reciprocal(x)  y = Greater(q, one)",
    "q = Reciprocal(x)  y = IsInf(q)",
    "q = Div(x, x)  e = Equal(q, q)  n = Not(e)  c = Cast<to = 1>(n)  y = Add(c, x)",
    "q = Div(x, x)  t = Tanh(q)  n = IsNaN(t)  c = Cast<to = 1>(n)  y = Max(c, third)",
    "l = Log(x)  m = Mul(l, third)  y = Exp(m)",
    "l = Log(x)  n = Neg(one)  y = Max(l, n)",
    "l = Log(x)  y = ArgMax(l)",
    "l = Log(x)  y = ReduceLogSumExp(l)",
    "t = Tanh(x)  c = Greater(t, zero)  k = Cast<to = 1>(c)  l = Log(k)  y = Softmax<axis = 0>(l)",
]


@pytest.mark.parametrize("body", SETTLED)
def test_an_infinity_that_floats_would_hold_can_lead_to_a_finite_result(body):
    agrees(column(body), POLES)
    (expected,) = in_floats(column(body), x=POLES)
    np.testing.assert_allclose(in_fixed(column(body), "auto", x=POLES)[0], expected, atol=1e-3)


@pytest.mark.parametrize("dtype", [ft.FP16x16, "auto"])
@pytest.mark.parametrize(
    ("pattern", "body"),
    [
        ("sigmoid", "q = Div(third, x)  e = Exp(q)  s = Add(one, e)  y = Reciprocal(s)"),
        ("l2_norm", "n = ReduceL2(x, rows)  q = Div(x, n)  c = IsNaN(q)  y = Where(c, third, q)"),
        ("l2_norm", f"n = ReduceL2(x, rows)  q = Div(x, n)  {POSITIVE}  y = Where(c, q, third)"),
    ],
)
def test_fusing_keeps_an_idiom(pattern, body, dtype):
    session = ft.Session(column(body), dtype, fuse=True)
    assert session.patterns == (pattern,)
    (expected,) = in_floats(column(body), x=POLES)
    np.testing.assert_allclose(session.run(None, {"x": POLES})[0].numpy(), expected, atol=1e-3)


def test_a_fused_norm_of_zero_that_is_kept_is_an_error():
    model = column("n = ReduceL2(x, rows)  q = Div(x, n)  y = Tanh(q)")
    with pytest.raises(ZeroDivisionError, match=r"Div_1.*the norm is 0 at index \[0, 0\]"):
        ft.Session(model, ft.FP16x16, fuse=True).run(None, {"x": POLES})


ATAN2 = with_constants(
    """g (float[N] a, float[N] b) => (float[N] y) {
        q = Div(a, b)  t = Atan(q)  is_low = Less(a, zero)  turn = Where(is_low, minus_pi, pi)
        turned = Add(t, turn)  is_left = Less(b, zero)  r = Where(is_left, turned, t)
        is_number = Equal(r, r)  y = Where(is_number, r, zero) }""",
    zero=f32(0),
    pi=f32(math.pi),
    minus_pi=f32(-math.pi),
)


@pytest.mark.parametrize("engine", ["interpreted", "compiled"])
@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP8x23, ft.FP64x64])
def test_atan2_on_both_axes_and_at_the_origin(dtype, engine):
    a, b = np.mgrid[-2:3, -2:3].reshape(2, -1).astype(f32)
    with forced_engine(engine):
        (y,) = in_fixed(ATAN2, dtype, a=a, b=b)
    np.testing.assert_allclose(y, np.arctan2(a, b), atol=2e-5)


def test_a_settled_element_has_all_the_format_s_bits():
    x = ft.Tensor([[0], [1]], ft.FP64x64)
    session = ft.Session(column("q = Div(one, x)  t = Atan(q)  y = Min(q, t)"), ft.FP64x64)
    assert session.run(None, {"x": x})[0][0].identical((1 - x[0]).asin())


@pytest.mark.parametrize(
    "body",
    [
        "q = Div(x, x)  y = Tanh(q)",
        "q = Div(one, x)  y = Relu(q)",
        "q = Div(one, x)  m = Mul(q, x)  y = Atan(m)",
        "q = Div(one, x)  y = Softmax(q)",
        "q = Div(one, x)  y = ReduceMax(q)",
    ],
)
def test_a_result_that_is_not_finite_in_floats_is_the_division_s_error(body):
    with pytest.raises(ZeroDivisionError, match="Div_0"):
        in_fixed(column(body), ft.FP16x16, x=POLES)


@pytest.mark.parametrize("end", ["y = Max(l, x)", "y = Less(l, x)", "y = Softmax<axis = 0>(l)"])
def test_the_logarithm_of_what_rounded_to_zero_is_no_infinity(end):
    with pytest.raises(ValueError, match=r"Log_1.*not defined for 0"):
        in_fixed(column(f"s = Sigmoid(x)  l = Log(s)  {end}"), ft.FP16x16, x=[[-15], [1]])


def test_an_overflow_is_never_discarded():
    with pytest.raises(OverflowError, match="Exp_0"):
        in_fixed(column("e = Exp(x)  c = Less(x, one)  y = Where(c, e, x)"), x=[[20]])


def test_users_see_what_floats_would_hold(tmp_path):
    session = ft.Session(column(DISCARDS[0]), ft.FP16x16)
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
