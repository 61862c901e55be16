"""No run leaves the proved ranges, however hard it tries."""

import numpy as np
import pytest
from hypothesis import given

import fixtensor as ft
from fixtensor.vectors import prove_bounds
from support.graphs import parsed
from support.small_graphs import (
    LAYERS,
    SHAPE,
    chain,
    format_of_x,
    mixed_sessions_and_boxes,
    outputs_or_none,
    random_box,
    sessions_and_boxes,
)

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")  # of coarse formats


def search(session, box, rounds):
    """From random corners, keep each change that takes the last output further out."""
    bounds = prove_bounds(session, tuple(box / 2 ** format_of_x(session).frac_bits))
    random, (low, high) = np.random.default_rng(0), box

    def reach(x, sign):
        if (outputs := outputs_or_none(session, x)) is None:
            assert not bounds.is_safe
            return -np.inf
        for name, y in outputs.items():
            assert bounds.values[name].low <= y.min() and y.max() <= bounds.values[name].high, name
        return (sign * y).max()

    for sign in (1, -1):
        x, best = low, -np.inf
        for _ in range(rounds):
            choices = np.stack([low, high, random.integers(low, high + 1), *[x] * 5])
            trial = np.take_along_axis(choices, random.integers(0, 8, (1, *SHAPE)), 0)[0]
            if best == -np.inf:
                trial = np.where(random.random(SHAPE) < 0.5, low, high)
            if (found := reach(trial, sign)) >= best:
                x, best = trial, found


@given(sessions_and_boxes())
def test_small_graphs(drawn):
    search(*drawn, rounds=20)


@given(mixed_sessions_and_boxes())
def test_small_graphs_with_a_format_for_each_node(drawn):
    search(*drawn, rounds=10)


@pytest.mark.parametrize("layer", ["Mul", "Add", "scale", "divide"])
def test_rounding_as_floats(layer):
    model = chain([layer])
    formats = ft.Formats("f30w60", as_floats=[f"{model.graph.node[0].op_type}_0"])
    search(ft.Session(model, formats), random_box(1) * (2**28 + 12345), rounds=8)


@pytest.mark.parametrize("layer", LAYERS)
def test_each_layer(layer):
    search(ft.Session(chain(["scale", layer]), "f4w12"), random_box(1), rounds=8)


@pytest.mark.parametrize("rounding", ["half_up", "floor"])
def test_a_mixture(rounding):
    with ft.arithmetic(rounding=rounding):
        session = ft.Session(chain(["Softmax", "MatMul"]), "f2w12")
    search(session, random_box(1) // 4, rounds=40)


FUNCTIONS = """Exp Log Sin Cos Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf Sigmoid Softplus
Mish Gelu Gelu<approximate="tanh"> Elu<alpha=-0.5> Selu Celu Swish<alpha=0.5> Swish<alpha=-2.0>"""


@pytest.mark.parametrize("function", FUNCTIONS.split())
def test_a_functions_range_is_that_of_its_table(function):
    model = parsed(f"g (float[n] x) => (float[n] y) {{ y = {function}(x) }}", opset=24)
    session = ft.Session(model, "f12w24", "floor")
    for low, high in [(-4, 3), (-4, -2.75), (-0.75, -0.25), (0.25, 0.75), (1, 3)]:
        bounds = prove_bounds(session, (low, high))
        try:
            (table,) = session.run(None, {"x": np.arange(low, high + 2**-13, 2**-12)})
        except ArithmeticError:
            assert bounds.risks[0].kind == "domain"
            continue
        slack = 8192 if function in ("Sin", "Cos") else 2
        assert 0 <= table.raw.min() - bounds.values["y"].low <= slack
        assert 0 <= bounds.values["y"].high - table.raw.max() <= slack
        assert bounds.is_safe


@pytest.mark.parametrize("dtype", ["f1w3", "f4w7", "f4w16"])
def test_a_tangents_range_holds_on_both_sides_of_a_pole(dtype):
    with ft.arithmetic(overflow="saturate"):
        session = ft.Session(parsed("g (float[n] x) => (float[n] y) { y = Tan(x) }"), dtype)
    x = np.arange(-3.5, 3.6, 2.0**-session.dtype.frac_bits)
    table = session.run(None, {"x": x})[0].raw
    for first, last in np.sort(np.random.default_rng(0).integers(0, len(x), (25, 2))):
        low, high, _ = prove_bounds(session, (x[first], x[last])).values["y"]
        assert low <= table[first : last + 1].min() and table[first : last + 1].max() <= high


@pytest.mark.parametrize("gate", ["GeGLU", "SwiGLU", "SwiGLU<alpha = -0.5>"])
def test_a_gated_units_range_is_that_of_its_table(gate):
    model = parsed(f"g (float[n] a, float[n] b) => (float[n] y) {{ y = {gate}(a, b) }}", opset=29)
    session = ft.Session(model, "f6w16", "floor")
    for box in [(-4, 3), (-2, 1)], [(-3, -0.5), (1, 2)], [(0.5, 4), (-2, -1)], [(-1, 0), (-3, 0)]:
        a, b = (x.ravel() for x in np.meshgrid(*(np.arange(x, y + 2**-7, 2**-6) for x, y in box)))
        table = session.run(None, {"a": a, "b": b})[0].raw
        low, high, _ = prove_bounds(session, dict(zip("ab", box, strict=True))).values["y"]
        assert 0 <= table.min() - low <= 3 and 0 <= high - table.max() <= 3
