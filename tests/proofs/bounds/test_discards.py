"""A run, its bounds and its circuit agree on elements that have no value."""

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.vectors import prime_field, prove_bounds
from support.constraints import proved_outputs, synthesised
from support.graphs import stump, with_constants

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")  # of the risks

BN254 = prime_field("bn254")
NUMBERS = {"zero": 0, "one": 1, "quarter": 0.25, "many": 100, "mask": -np.inf}
IMPUTER = "ai.onnx.ml.Imputer<imputed_value_floats = [7.0], replaced_value_float = nan>"
SCALER = "ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>"
POSITIVE = "c = Greater(x, zero)"
POINTS = [(a, b) for a in (-2, -1, 0, 0.25, 1, 2) for b in (0, 0.5)]


def session_of(body, dtype, **options):
    numbers = {name: np.float32(number) for name, number in NUMBERS.items()}
    model = with_constants(f"g (float[2, 1] x) => (y) {{ {body} }}", rows=[-1], **numbers)
    return ft.Session(model, dtype, **options)


def outcomes(session):
    """Compare all three at each point, and return whether any run succeeds and any fails."""
    bounds = prove_bounds(session, (-2, 2))
    netlist, _ = synthesised(session, (-2, 2), None, BN254)
    seen = set()
    for point in POINTS:
        x = ft.Tensor(np.reshape(point, (2, 1)), netlist.formats["x"])
        found = proved_outputs(netlist, {"x": x.raw}, BN254.prime)
        try:
            (y,) = session.run(None, {"x": x})
        except ArithmeticError:
            assert found is None and not bounds.is_safe, point
            seen.add("fails")
            continue
        assert found and found["y"].tolist() == y.raw.tolist(), point
        assert bounds.values["y"].low <= y.raw.min() <= y.raw.max() <= bounds.values["y"].high
        seen.add("runs")
    return seen


SAFE = [
    "q = Div(x, x)  c = GreaterOrEqual(q, zero)  y = Where(c, one, many)",
    "q = Div(quarter, x)  c = Equal(x, zero)  y = Where(c, zero, q)",
    "q = Reciprocal(x)  a = Abs(x)  c = Greater(a, quarter)  y = Where(c, q, x)",
    "d = Sub(x, one)  q = Div(one, d)  e = Equal(x, one)  c = Not(e)  y = Where(c, q, x)",
    f"l = Log(x)  {POSITIVE}  y = Where(c, l, x)",
    f"l = Sqrt(x)  m = Mul(l, x)  t = Tanh(m)  {POSITIVE}  y = Where(c, t, zero)",
    f"l = Log(x)  j = Concat<axis = 1>(x, x)  s = Add(j, l)  {POSITIVE}  y = Where(c, s, one)",
    f"l = Log(x)  a = Less(x, zero)  w = Where(a, x, l)  {POSITIVE}  y = Where(c, w, one)",
    f"l = Log(x)  i = Cast<to = 7>(l)  f = Cast<to = 1>(i)  {POSITIVE}  y = Where(c, f, x)",
    "l = Sqrt(x)  c = IsNaN(l)  y = Where(c, many, l)",
    f"l = Sqrt(x)  y = {IMPUTER}(l)",
    "q = Div(one, x)  y = Greater(q, one)",
    "q = Div(one, x)  y = Atan(q)",
    "q = Div(one, x)  y = Clip(q, zero, one)",
    "a = Abs(x)  q = Div(one, a)  n = Neg(q)  y = Exp(n)",
]
OTHERS = [
    "q = Div(one, x)  m = Neg(q)  c = IsInf<detect_positive = 0>(m)  y = Where(c, many, m)",
    "q = Div(x, x)  e = Equal(q, q)  n = Not(e)  c = Cast<to = 1>(n)  y = Add(c, x)",
    "q = Div(one, x)  s = Add(q, many)  y = Div(one, s)",
    "q = Div(one, x)  y = Min(q, x, one)",
    f"l = Log(x)  t = Transpose(l)  u = Reshape(t, rows)  {POSITIVE}  d = Reshape(c, rows)"
    "y = Where(d, u, zero)",
    f"l = Log(x)  j = Concat<axis = 1>(x, l)  {POSITIVE}  y = Where(c, j, one)",
    f"l = Log(x)  m = Mul(l, zero)  s = {SCALER}(m)  y = {IMPUTER}(s)",
    "l = Log(x)  a = Greater(l, zero)  c = Not(a)  y = Where(c, one, l)",
]
SOME_FAIL = [
    "l = Log(x)  n = Neg(one)  y = Max(l, n)",
    "l = Log(x)  c = Less(x, zero)  y = Where(c, x, l)",
    "l = Log(x)  e = Elu(l)  c = IsNaN(e)  y = Where(c, one, x)",
    "l = Log(x)  y = Softmax<axis = 0>(l)",
    "l = Log(x)  y = ArgMax(l)",
    "q = Div(one, x)  y = Relu(q)",
    "q = Div(one, x)  y = ReduceMax(q)",
    "q = Div(one, x)  t = Transpose(q)  y = ReduceMin(t, rows)",
    "q = Div(one, x)  m = Mul(q, x)  y = Atan(m)",
    "m = Mul(x, x)  l = Log(m)  y = Max(l, x)",
    f"l = Log(x)  {stump('l', 0.5)}",
]


@pytest.mark.parametrize("body", SAFE)
def test_what_is_always_discarded_or_settled_is_no_risk(body):
    session = session_of(body, "f4w16")
    assert outcomes(session) == {"runs"}
    assert prove_bounds(session, (-2, 2)).risks == ()


@pytest.mark.parametrize("body", SAFE[:5])
def test_nor_is_it_with_a_format_for_each_node(body):
    formats = ft.Formats("f6w20", inputs={"x": "f4w8"}, exact_factors=True)
    assert outcomes(session_of(body, formats)) == {"runs"}
    risks = prove_bounds(session_of(body, "auto"), (-2, 2)).risks
    assert {risk.kind for risk in risks} <= {"overflow"}  # of a quotient by the least unit


@pytest.mark.parametrize("body", OTHERS)
def test_other_ways_to_a_value(body):
    assert outcomes(session_of(body, "f4w16")) == {"runs"}


@pytest.mark.parametrize("body", SOME_FAIL)
def test_an_element_that_is_kept_has_no_witness_and_names_its_node(body):
    session = session_of(body, "f4w16")
    assert outcomes(session) == {"runs", "fails"}
    risk = prove_bounds(session, (-2, 2)).risks[0]
    if "Reduce" not in body:
        assert (risk.kind, risk.place[-5:]) in [("domain", "(Log)"), ("zero divisor", "(Div)")]


def test_a_fused_norm_of_zero():
    body = "n = ReduceL2(x, rows)  q = Div(x, n)  c = IsNaN(q)  y = Where(c, many, q)"
    session = session_of(body, "f4w16", fuse=True)
    assert session.patterns == ("l2_norm",) and outcomes(session) == {"runs"}


@pytest.mark.parametrize(
    "scores",
    [f"{POSITIVE}  s = Where(c, x, mask)", f"{POSITIVE}  l = Log(x)  s = Where(c, l, mask)"],
)
def test_a_guarded_softmax(scores):
    body = f"{scores}  p = Softmax<axis = 0>(s)  n = IsNaN(p)  y = Where(n, many, p)"
    assert outcomes(session_of(body, "f4w16")) == {"runs"}


def test_an_overflow_beside_a_discarded_element_is_still_a_risk():
    session = session_of(SAFE[1].replace("quarter", "many"), "f4w12")
    assert [risk.kind for risk in prove_bounds(session, (0, 1)).risks] == ["overflow"]
