import numpy as np
import onnx.parser
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.fixedpoint.errors import LimitError
from support import mpfr
from support.graphs import parsed, run_text
from support.operators import (
    FORMATS,
    TINY_FORMATS,
    Case,
    Row,
    booleans,
    onnx_runtime,
    reals,
    shapes,
    sizes,
    table,
)
from support.oracle import to_bits
from support.recipes import softmax

graph = onnx.parser.parse_graph


def summable(shape):
    """So coarse that the oracle's float32 sums are exact."""
    return reals(shape).map(lambda x: np.rint(x * 2**16) / 2**16)


def if_(draw):
    return Case(
        draw(booleans(st.sampled_from([(), (1,)]))),
        then_branch=graph("a () => (double[2] y) { y = Constant<value = double[2] {1.5, -2}>() }"),
        else_branch=graph("b () => (double y) { y = Constant<value = double {0.25}>() }"),
    )


def loop(draw):
    body = """b (int64 i, bool go, float[N] s) => (bool again, float[N] t, float[N] item) {
        f = Cast<to = 1>(i)  t = Add(s, f)  item = Neg(s)
        last = Constant<value_int = 3>()  again = Less(i, last) }"""
    trips = draw(st.none() | sizes(1, 6).map(np.array))
    return Case(
        trips, np.array(True), draw(summable((draw(sizes()),))), body=graph(body), outputs=2
    )


_SCAN_BODY = """b (float[A,B] s, float[A,B] u, float[A,B] v) => (float[A,B] t, float[A,B] item) {
    t = Add(s, u)  item = Sub(t, v) }"""
_DIRECTIONS = st.lists(sizes(0, 1), min_size=2, max_size=2)


def scan(draw):
    shape, length = draw(shapes(2, 2, 1)), draw(sizes())
    axes = [draw(sizes(-3, 2)) for _ in range(2)]
    scanned = [np.moveaxis(draw(summable((length, *shape))), 0, axis) for axis in axes]
    return Case(
        draw(summable(shape)),
        *scanned,
        body=graph(_SCAN_BODY),
        num_scan_inputs=2,
        scan_input_axes=axes,
        scan_input_directions=draw(_DIRECTIONS),
        scan_output_axes=[draw(sizes(-3, 2))],
        scan_output_directions=[draw(sizes(0, 1))],
        outputs=2,
    )


def batched_scan(draw):
    shape, batch, length = draw(shapes(2, 2, 1)), draw(sizes()), draw(sizes())
    lengths = st.lists(sizes(1, length), min_size=batch, max_size=batch).map(np.array)
    return Case(
        draw(st.none() | lengths),
        draw(summable((batch, *shape))),
        *(draw(summable((batch, length, *shape))) for _ in range(2)),
        body=graph(_SCAN_BODY),
        num_scan_inputs=2,
        directions=draw(_DIRECTIONS),
        outputs=2,
    )


def sequence_map(draw):
    body = graph("b (a, b, c) => (y, z) { y = Add(a, b)  z = Sub(a, c) }")
    columns = [(draw(sizes()), 2) for _ in range(draw(sizes()))]
    a, b = ([draw(reals(shape)) for shape in columns] for _ in range(2))
    return Case(a, b, draw(reals((2,))), body=body, outputs=2)


def mapped(a, b, c, body):
    return [x + y for x, y in zip(a, b, strict=True)], [x - c for x in a]


def flex_attention(draw):
    batch, heads, group, queries, keys, size, width = (draw(sizes(1, 3)) for _ in range(7))
    negated = st.none() | st.just(graph("m (double[A,B,C,D] x) => (y) { y = Neg(x) }"))
    return Case(
        draw(reals((batch, heads * group, queries, size))),
        draw(reals((batch, heads, keys, size))),
        draw(reals((batch, heads, keys, width))),
        scale=draw(st.none() | st.floats(-1, 1)),
        score_mod=draw(negated),
        prob_mod=draw(negated),
    )


def attended(q, k, v, scale=None, score_mod=None, prob_mod=None):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    weights = np.exp(-scores if score_mod else scores)
    return (-1 if prob_mod else 1) * weights / weights.sum(-1, keepdims=True) @ v


def flex_recipe(q, k, v, scale=None, score_mod=None, prob_mod=None, *, fmt, arithmetic):
    def rounded(values):
        return to_bits(values, fmt.frac_bits, arithmetic.rounding)

    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    sums, size = q @ k.swapaxes(2, 3), q.shape[3]
    scores = rounded(sums / mpfr.values("sqrt", size) if scale is None else sums * scale)
    probabilities = rounded(softmax(-scores if score_mod else scores, -1, fmt))
    return (-probabilities if prob_mod else probabilities) @ v


test_rows = table(
    Row("If", if_, units=0),
    Row("Loop", loop, units=0, oracle=onnx_runtime),
    Row("Scan", scan, units=0, oracle=onnx_runtime),
    Row("Scan", batched_scan, units=0, oracle=onnx_runtime, opset=8),
    Row("SequenceMap", sequence_map, units=0, oracle=mapped),
    # Half a unit in each score moves the probabilities by one unit in all, and each of three is
    # rounded by 0.51; values reach 4, and the result is rounded.
    Row(
        "FlexAttention",
        flex_attention,
        units=4 * (1 + 3 * 0.51) + 0.5,
        domain="ai.onnx.preview",
        oracle=attended,
        bits=flex_recipe,
        bit_formats=(*TINY_FORMATS[:2], *FORMATS),  # the third cannot hold every score
    ),
)


def test_bodies_may_be_python_functions():
    x = ft.Tensor([1, 2, 3], ft.FP16x16)
    assert ft.ops.if_(False, then_branch=lambda: x / 0, else_branch=lambda: -x).identical(-x)
    state, items = ft.ops.loop(None, True, x, body=lambda i, _, s: (i < 1, s * 2, s.sum()))
    assert (state.tolist(), items.tolist()) == ([4, 8, 12], [6, 12])
    (total,) = ft.ops.scan(x[0], x, body=lambda s, item: s * item, num_scan_inputs=1)
    assert total.item() == 6
    assert [y.item() for y in ft.ops.sequence_map([x, x[:1]], body=ft.Tensor.sum)] == [6, 1]


def test_subgraphs_see_the_graphs_around_them():
    text = """g (int64 n, float x) => (y) <float k = {10}> {
        y = Loop(n, "", x) <body = b (int64 i, bool go, float s) => (go, t) {
            zero = Constant<value_int = 0>()  first = Equal(i, zero)
            t = If(first) <
                then_branch = a () => (u) { u = Mul(s, k) },
                else_branch = e () => (u) { u = Add(s, late) }>
        }>
        late = Neg(x)
    }"""
    assert run_text(text, n=3, x=2) == [16]
    assert list(ft.Session(parsed(text)).trace({"n": 1, "x": 2}).nodes[1].inputs) == [
        "n",
        "x",
        "late",
    ]


def test_a_subgraph_may_hide_an_outer_name_that_another_uses():
    text = """g (bool c, float x) => (y) { y = If(c) <
        then_branch = a () => (u) <float x = {7}> { u = Neg(x) },
        else_branch = e () => (x) {}> }"""
    assert [run_text(text, c=c, x=2) for c in (True, False)] == [[-7], [2]]


def test_an_outer_constant_reaches_a_parameter_unrounded():
    text = f"""g (bool c, float[1,1] x) => (y) <
        float[1] tiny = {{{2.0**-20}}}, float[1] one = {{1}}, float[1] zero = {{0}}
    > {{ v = Identity(tiny)  y = If(c) <
        then_branch = a () => (u) {{
            u = BatchNormalization<epsilon = 0.0>(x, one, zero, zero, v) }},
        else_branch = e () => (u) {{ u = Div(one, zero) }}> }}"""
    assert run_text(text, c=True, x=[[1]]) == [[[1024]]]
    with pytest.raises(ZeroDivisionError, match=r"'If_1' \(If\): node 'Div_0'"):
        run_text(text, c=False, x=[[1]])


def loop_over(body, trips="n", cond="c", item="item"):
    return parsed(f"""g (int64 n, bool c, float[K] x) => (y, items) {{
        y, items = Loop({trips}, {cond}, x) <body = b (int64 i, bool go, s) => (again, t, {item}) {{
            {body} }}> }}""")


DOUBLING = "again = Identity(go)  t = Add(s, s)  item = Identity(s)"


@pytest.mark.parametrize("feeds", [{"n": 0, "c": True}, {"n": -1, "c": True}, {"n": 5, "c": False}])
def test_a_loop_of_no_rounds_gives_empty_stacks(feeds):
    y, items = ft.Session(loop_over(DOUBLING), ft.FP16x16).run(None, {**feeds, "x": [1, 2]})
    assert (y.tolist(), items.shape, items.dtype) == ([1, 2], (0, 2), ft.FP16x16)


def test_a_body_that_could_not_run_has_the_stacks_that_it_declares():
    model = loop_over("again = Not(go)  t = Gather(s, i)  item = Shape(s)", item="int64[1] item")
    items = ft.Session(model).run(["items"], {"n": 0, "c": True, "x": np.zeros(0)})[0]
    assert (items.shape, items.dtype) == ((0, 1), np.int64)


def test_without_a_condition_the_body_cannot_stop_a_loop():
    model = loop_over("again = Not(go)  t = Add(s, s)  item = Identity(go)", cond='""')
    y, items = ft.Session(model).run(None, {"n": 3, "c": True, "x": [1]})
    assert (y.tolist(), items.tolist()) == ([8], [True, False, True])


def test_an_error_names_the_iteration():
    with pytest.raises(OverflowError, match=r"\(Loop\): iteration 15: node 'Add_1'"):
        ft.Session(loop_over(DOUBLING), ft.FP16x16).run(None, {"n": 99, "c": True, "x": [1]})


def test_iterations_have_an_adjustable_limit():
    session, feeds = ft.Session(loop_over(DOUBLING)), {"c": True, "x": [0]}
    with ft.limits(iterations=5):
        assert session.run(["items"], {"n": 5, **feeds})[0].shape == (5, 1)
        with pytest.raises(LimitError, match="within 5 iterations"):
            session.run(None, {"n": 6, **feeds})


def test_a_loop_that_cannot_end_in_time_does_not_start():
    for trips in (None, 2**62):
        with pytest.raises(LimitError, match="within 1000000 iterations"):
            ft.ops.loop(trips, None, body=pytest.fail)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("again = Identity(go)  t = Concat<axis = 0>(s, s)  item = Neg(s)", "cannot stack"),
        ("again = Neg(s)  t = Neg(s)  item = Neg(s)", "a condition must be bool"),
        ("again = Identity(go)  t = Neg(s)  item = SequenceConstruct(s)", "expected a Tensor"),
    ],
)
def test_a_body_that_breaks_the_rules(body, message):
    with pytest.raises(ft.FixtensorError, match=message):
        ft.Session(loop_over(body)).run(None, {"n": 2, "c": True, "x": [1]})


def test_scanned_inputs_must_be_equally_long():
    x = ft.Tensor([1, 2, 3])
    with pytest.raises(ValueError, match=r"lengths \[3, 2\]"):
        ft.ops.scan(x, x[:2], body=ft.ops.add, num_scan_inputs=2)
    assert ft.ops.scan(x[:0, None], body=ft.ops.neg, num_scan_inputs=1)[0].shape == (0, 1)
