import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.runtime.binding.feeds import converted_feeds
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.sessions import bound_graph_of
from fixtensor.tensor.operands import mantissas
from support.graphs import parsed, run_text

LAYER = """g (float[N,2] x) => (float[N,2] y, float[N,2] p) <float[2,2] w = {1, 2, 0.3, -4}> {
    t = Transpose(w)  p = MatMul(x, t)  r = Relu(p)  y = Add(r, r) }"""


def observed(session, feeds, watch):
    def observer(bound, inputs):
        results = bound.run(inputs)
        watch(bound, inputs, results)
        return results

    bound_graph = bound_graph_of(session)
    return bound_graph.run(converted_feeds(feeds, bound_graph.inputs, session.formats), observer)


def test_inputs_and_outputs_are_described_and_chosen_by_name():
    session = ft.Session(parsed(LAYER))
    assert session.get_inputs() == [ValueInfo("x", "tensor(float)", ["N", 2])]
    assert [info.name for info in session.get_outputs()] == ["y", "p"]
    p, y = session.run(["p", "y"], {"x": [[0, 1]]})
    assert (p.tolist(), y.tolist()) == ([[2, -4]], [[4, 0]])
    with pytest.raises(ValueError, match="no output 'q'"):
        session.run(["q"], {"x": [[0, 1]]})


def test_any_result_of_a_node_can_be_asked_for():
    session, feed = ft.Session(parsed(LAYER), ft.FP16x16), {"x": [[0, 1]]}
    for _ in range(2):
        r, t, y = session.run(["r", "t", "y"], feed)
        assert (r.tolist(), y.tolist()) == ([[2, 0]], [[4, 0]])
        assert t.raw.tolist() == [[65536, 19661], [131072, -262144]]
    assert len(session.run(None, feed)) == 2


def test_intermediates_are_those_of_a_trace_across_opaque_nodes():
    text = """g (float[N] x) => (float[M] y) { two = Constant<value_float = 2.0>()
        h = Mul(x, two)  s = Shape(h)  i = NonZero(h)  f = Cast<to = 1>(i)  y = Exp(f) }"""
    session, feed = ft.Session(parsed(text)), {"x": [0.5, 0, -3]}
    traced = {k: v for node in session.trace(feed).nodes for k, v in node.outputs.items()}
    assert len(traced) == 6
    for name, value in zip(traced, session.run(list(traced), feed), strict=True):
        assert value.identical(traced[name]), name


def test_a_constant_that_is_never_rounded_is_no_intermediate():
    text = """g (float[N] x) => (int8[N] y) {
        scale = Constant<value_float = 1e-7>()  y = QuantizeLinear(x, scale) }"""
    with pytest.raises(ValueError, match="'scale' is a constant that is never rounded"):
        ft.Session(parsed(text)).run(["scale"], {"x": [1]})


def test_neither_the_batch_size_nor_threads_change_a_bit():
    session, x = (
        ft.Session(parsed(LAYER), arithmetic="floor"),
        np.random.default_rng(0).random((64, 2)),
    )
    whole = session.run(["p"], {"x": x})[0]
    with ThreadPoolExecutor(8) as pool:
        rows = list(pool.map(lambda row: session.run(["p"], {"x": row[None]})[0], x))
    assert np.array_equal(np.concatenate([row.raw for row in rows]), whole.raw)
    assert not whole.identical(ft.Session(parsed(LAYER)).run(["p"], {"x": x})[0])
    assert session.run(["p"], {"x": x[:0]})[0].shape == (0, 2)


def test_a_value_is_freed_after_its_last_use():
    text = "g (float[3] x) => (y) { a = Neg(x)  b = Neg(a)  c = Add(a, b)  d = Neg(c)  y = Neg(d) }"
    arrays, alive = {}, []

    def watch(bound, inputs, results):
        alive.append("".join(name for name, array in arrays.items() if array() is not None))
        arrays[bound.node.outputs[0]] = weakref.ref(mantissas(results[0]).array)

    observed(ft.Session(parsed(text)), {"x": [1, 2, 3]}, watch)
    assert alive == ["", "a", "ab", "c", "d"]


def test_constant_nodes_are_computed_at_load_and_still_observed():
    session, seen = ft.Session(parsed(LAYER), ft.FP16x16), []
    observed(session, {"x": [[0, 1]]}, lambda bound, *_: seen.append(bound))
    assert [bound.node.op_type for bound in seen] == ["Transpose", "MatMul", "Relu", "Add"]
    assert [bound.is_constant for bound in seen] == [True, False, False, False]
    assert list(bound_graph_of(session).constants) == ["w"]


def test_computed_weights_are_shared_between_runs_and_marked_for_preparation():
    session = ft.Session(parsed("g () => (y) <float[2] w = {1, 2}> { y = Neg(w) }"))
    (first,), (second,) = session.run(None, {}), session.run(None, {})
    assert first is second
    assert mantissas(first).memo is not None


@pytest.mark.parametrize(("side", "is_kept"), [(1024, True), (4096, False)])
def test_a_huge_constant_made_from_a_small_one_is_left_to_the_run(side, is_kept):
    text = f"g () => (y) <int64[2] s = {{{side}, {side}}}> {{ y = ConstantOfShape(s) }}"
    assert bound_graph_of(ft.Session(parsed(text))).nodes[0].is_constant == is_kept


def test_a_chain_of_constant_nodes_gives_the_same_with_an_observer():
    text = "g (float x) => (y) <float w = {3}> { a = Neg(w)  b = Mul(a, a)  y = Add(x, b) }"
    trace = ft.Session(parsed(text)).trace({"x": 1})
    assert [value.item() for node in trace.nodes for value in node.outputs.values()] == [-3, 9, 10]
    assert run_text(text, x=1) == [10]


def test_errors_name_the_node_and_what_to_do():
    with pytest.raises(OverflowError, match=r"node 'Add_3' \(Add\): 80000 at index.*format out"):
        run_text(LAYER, x=[[40000, 0]])
    with pytest.raises(OverflowError, match=r"input 'x': 70000"):
        run_text(LAYER, x=[[70000, 0]])
    with pytest.raises(OverflowError, match=r"constant 'w': 70000"):
        ft.Session(parsed("g () => (y) <float w = {70000}> { y = Neg(w) }"), ft.FP16x16)


def test_a_failing_constant_node_fails_the_run():
    session = ft.Session(parsed("g () => (y) <float w = {300}> { y = Mul(w, w) }"), ft.FP16x16)
    with pytest.raises(OverflowError, match="'Mul_0'"):
        session.run(None, {})


def test_an_unused_constant_need_not_fit():
    text = """g (float x) => (y) <float big = {70000}> {
        unused = Constant<value_float = 80000.0>()  y = Neg(x) }"""
    assert run_text(text, x=1) == [-1]


VARIANCES = [
    "v = Constant<value = float[2] {4096, 0.00000095367431640625}>()",
    "v = Identity(both)",
    "d = Constant<value = double[2] {4096, 0.00000095367431640625}>()  v = Cast<to = 1>(d)",
    "d = CastLike(both, one)  v = Identity(d)",
    "a = Constant<value_float = 4096.0>()  u = Unsqueeze(a, first)  v = Concat<axis = 0>(u, tiny)",
    "s = Shape(one)  m = Unsqueeze(both, first)  t = Transpose(m)  v = Reshape(t, s)",
    "a, b = Split<num_outputs = 2>(both)  g = Gather(a, first)  v = Concat<axis = 0>(g, b)",
]


@pytest.mark.parametrize("nodes", VARIANCES)
def test_parameters_arrive_unrounded_however_they_are_moved(nodes):
    """4096 is beyond the format, and 2^-20 rounds to zero in it."""
    text = f"""g (float[1,2] x) => (y) <
        float[2] both = {{4096, {2.0**-20}}}, float[1] tiny = {{{2.0**-20}}},
        float[2] one = {{1, 1}}, float[2] zero = {{0, 0}}, int64[1] first = {{0}}
    > {{ {nodes}  y = BatchNormalization<epsilon = 0.0>(x, one, zero, zero, v) }}"""
    session = ft.Session(parsed(text), ft.fixed_format(frac_bits=12, magnitude_bits=23))
    assert session.run(None, {"x": [[32, 1]]})[0].tolist() == [[0.5, 1024]]
    trace = session.trace({"x": [[32, 1]]})
    assert len(trace.nodes) == len(parsed(text).graph.node)
    assert trace.outputs["y"].tolist() == [[0.5, 1024]]


def test_a_constant_may_be_both_a_parameter_and_data():
    text = """g (float[1,1] x) => (y, z) <
        float[1] tiny = {0.00000095367431640625}, float[1] one = {1}, float[1] zero = {0}
    > { v = Identity(tiny)  z = Neg(v)
        y = BatchNormalization<epsilon = 0.0>(x, one, zero, zero, v) }"""
    assert run_text(text, x=[[1]]) == [[[1024]], [0]]


def test_an_initializer_listed_as_an_input_is_a_constant():
    text = "g (float x, float w = {2}) => (y) { y = Mul(x, w) }"
    assert run_text(text, x=3) == [6]
    with pytest.raises(ValueError, match="an initializer cannot be overridden"):
        run_text(text, x=3, w=5)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"a": [[1]]}, r"takes the inputs \['a', 'b'\], but got \['a'\]"),
        ({"a": [1], "b": [1]}, r"input 'a': the model expects shape \['N', 1\], but got \[1\]"),
        ({"a": [[1]], "b": [1.5]}, "input 'b': 1.5 is not a whole number"),
        ({"a": ft.Tensor([[1]], ft.FP8x23), "b": [1]}, "expected FP16x16, but got FP8x23"),
        ([[[1]], [1]], "give the inputs as a dict"),
    ],
)
def test_bad_feeds(feeds, message):
    session = ft.Session(parsed("g (float[N,1] a, int64[N] b) => (y) { y = Neg(a) }"), ft.FP16x16)
    with pytest.raises(ft.FixtensorError, match=message):
        session.run(None, feeds)


def test_sizes_that_share_a_name_may_differ_with_one_warning():
    text = "g (float[n,m] a, float[n,m] b) => (y) { y = Concat<axis=1>(a, b) }"
    session = ft.Session(parsed(text))
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("default")
        for a in ([1], [1, 2], [1, 2, 3]):
            assert session.run(None, {"a": [a], "b": [[9]]})[0].numpy().tolist() == [[*a, 9]]
    assert [warning.category for warning in said] == [ft.FixtensorWarning]
    assert "the size m is not the same as in 'a'" in str(said[0].message)


def test_a_sequence_in_place_of_a_tensor_is_a_type_error():
    with pytest.raises(TypeError, match=r"node 'Flatten_1'.*(sequence|list)"):
        run_text("g (float[1] x) => (y) { s = SequenceConstruct(x)  y = Flatten(s) }", x=[1])


@pytest.mark.parametrize(
    ("declared", "bits"), [("float", 24), ("double", 53), ("float16", 11), ("bfloat16", 8)]
)
def test_inputs_may_be_rounded_to_their_declared_type_first(declared, bits):
    model = parsed(f"g ({declared}[N] x) => (y) {{ y = Identity(x) }}")
    through = ft.Session(model, ft.FP64x64, ft.Arithmetic(inputs="declared"))
    half, nudge = Fraction(1, 2**bits), Fraction(1, 2**60)
    # By way of float64, the nudged ties would be rounded twice and so the wrong way.
    x = [1 + half, 1 + half + nudge, -1 - 3 * half + nudge, 1 + 3 * half, 0]
    assert through.run(None, {"x": x})[0].tolist() == [
        1,
        1 + 2 * half,
        -1 - 2 * half,
        1 + 4 * half,
        0,
    ]
    assert ft.Session(model, ft.FP64x64).run(None, {"x": x})[0].tolist() == x
    if bits < 53:
        floats = np.array([1 + float(half), 1 + float(half) + 2.0**-50])
        assert through.run(None, {"x": floats})[0].tolist() == [1, 1 + 2 * half]


def test_an_input_beyond_its_declared_type_does_not_become_infinity():
    model = parsed("g (float16[1] x) => (y) { y = Identity(x) }")
    with pytest.raises(OverflowError, match="overflows the declared type float16"):
        ft.Session(model, ft.FP32x32, "ezkl").run(None, {"x": np.array([70000.0])})
