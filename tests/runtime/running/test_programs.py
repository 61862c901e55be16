"""A graph that runs as programs gives the bits and errors of its nodes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.helper import make_node

import fixtensor as ft
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.runtime.binding.bound_node import BoundNode
from fixtensor.runtime.sessions import bound_graph_of
from fixtensor.testing import assert_identical, formats, roundings
from support.graphs import parsed
from support.models import make_model, value_info
from support.plans import activity

GEMM = [make_node("Gemm", ["x", "w", "b"], ["s"], "product", transB=1)]
MATMUL = [
    make_node("MatMul", ["x", "w"], ["p"], "product"),
    make_node("Add", ["b", "p"], ["s"], "shift"),
]
RELU = make_node("Relu", ["s"], ["y"])


pytestmark = pytest.mark.usefixtures("compiled")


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
        with ft.arithmetic(model.arithmetic):
            assert joined == outcome(
                lambda x=feeds: bound_graph_of(model).run(x, BoundNode.run)["y"]
            )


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


def test_a_program_goes_on_after_an_opaque_step():
    model = ft.Session(
        parsed("""g (float[N] x) => (float[M] y) {
            doubled = Add(x, x)
            distinct = Unique(doubled)
            y = Mul(distinct, distinct)
        }""")
    )
    for x, y in [([1, 1, 2], [4, 16]), ([3, 2, 1], [4, 16, 36]), ([2, 2, 2], [16])]:
        assert model.run(None, {"x": x})[0].tolist() == y
    lines = [line for line in model.explain({"x": [1, 2]}).splitlines() if line.startswith("node")]
    assert [line.partition("(")[2] for line in lines] == ["Add)", "Unique) is opaque", "Mul)"]


def test_any_number_of_shapes_runs():
    model = session(GEMM, np.eye(2), np.array([1.0, -9]))
    for rows in [*range(40), *range(40)]:
        assert model.run(None, {"x": np.full((rows, 2), 2.0)})[0].tolist() == [[3, 0]] * rows


def test_a_program_recorded_on_finite_values_does_not_serve_infinity():
    model = ft.Session(parsed("g (float[2] x) => (float[2] y) { y = Add(x, x) }"))
    assert model.run(None, {"x": [1, 2]})[0].tolist() == [2, 4]
    assert model.run(None, {"x": [1, -np.inf]})[0].tolist() == [2, -np.inf]


def test_a_lower_limit_holds_after_a_program_is_recorded():
    model = session(GEMM, np.eye(2), np.array([1.0, -9]))
    model.run(None, feeds := {"x": np.ones((50, 2))})
    with ft.limits(elements=99), pytest.raises(ft.FixtensorError, match="above the limit"):
        model.run(None, feeds)


def test_a_check_is_made_even_where_nothing_uses_the_value():
    model = ft.Session(
        parsed("g (float[1] x) => (int64[1] y) { square = Mul(x, x) y = Shape(square) }"),
        ft.FP16x16,
    )
    with pytest.raises(OverflowError, match="Mul"):
        model.run(None, {"x": [1000]})


@pytest.mark.parametrize(("x", "index"), [([1, 2], [2]), ([1, 2], -3), (np.zeros(0), 0)])
def test_an_index_out_of_bounds_names_its_node(x, index):
    model = ft.Session(parsed("g (float[N] x, int64[] i) => (y) { y = Gather(x, i) }"))
    with pytest.raises(ft.FixtensorError, match=r"'Gather_0'.*out of bounds"):
        model.run(None, {"x": x, "i": index})


def runs_as_a_plan(text, **feeds):
    with activity() as seen:
        (found,) = ft.Session(parsed(text)).run(None, feeds)
    with forced_engine("interpreted"):
        assert_identical(found, ft.Session(parsed(text)).run(None, feeds)[0])
    return seen.compiled_runs == 1 and not seen.recordings[0].opaque


@pytest.mark.parametrize("op", ["LogSoftmax", "ReduceLogSumExp"])
def test_a_function_whose_recipe_states_no_ceiling_leaves_a_plan(op):
    x = np.arange(12).reshape(3, 4) / 5
    assert runs_as_a_plan(f"g (double[N, 4] x) => (y) {{ y = {op}(x) }}", x=x)


@pytest.mark.parametrize("kind", ["float", "double"])
def test_lone_floats_leave_a_plan(kind):
    """Their checks share one kernel, which few bit patterns pass."""
    feeds = {name: np.full(1, 1.5, {"float": np.float32}.get(kind)) for name in "abcd"}
    inputs = ", ".join(f"{kind}[1] {name}" for name in feeds)
    nodes = "s = Add(a, b)  t = Max(c, d)  y = Div(s, t)"
    assert runs_as_a_plan(f"g ({inputs}) => (y) {{ {nodes} }}", **feeds)


@pytest.mark.parametrize(
    ("kind", "nodes", "fed"),
    [
        ("seq(float[N])", "y = ConcatFromSequence<axis = 0>(x)", [np.float32([1, 0.5])]),
        ("string[N]", "y = Identity(x)", ["a"]),
    ],
)
def test_inputs_that_no_program_holds_are_converted_in_every_run(kind, nodes, fed):
    model = ft.Session(parsed(f"g ({kind} x) => (y) {{ {nodes} }}"))
    first, second = (model.run(None, {"x": fed})[0] for _ in range(2))
    assert_identical(second, first)
    with pytest.raises(ValueError, match="takes the inputs"):
        model.run(None, {"misspelt": fed})


def test_a_window_that_slides_along_a_constant(compiled):
    """As GPT-2 takes the last token's row of its causal mask."""
    model = parsed("""g (float[N] x) => (float[N] y)
        <float[6] table = {1, 2, 3, 4, 5, 6}, int64[1] one = {1}> {
        end = Shape(x)  start = Sub(end, one)  row = Slice(table, start, end)  y = Mul(x, row) }""")
    session = ft.Session(model, ft.FP16x16)
    for length in (2, 5, 3):
        assert session.run(None, {"x": np.ones(length)})[0].tolist() == [length] * length
