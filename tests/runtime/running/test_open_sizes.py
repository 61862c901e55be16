"""One recording serves all sizes, with the bits and errors of its operators."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import numpy_helper, parser

import fixtensor as ft
from fixtensor.engine.products.tiling import instruction_set
from fixtensor.engine.tape import tape
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.tensor.operands import integers
from support.decoder import tiny_decoder
from support.graphs import parsed, with_constants
from support.plans import activity
from support.tapes import calls_python

WIDTH = 64

pytestmark = pytest.mark.usefixtures("compiled")

LAYER = """
    q{n} = MatMul(x{n}, w{n})  size{n} = Shape(x{n})
    all{n} = Concat<axis = 0>(past{n}, q{n})  across{n} = Transpose(all{n})
    query{n} = Reshape(q{n}, size{n})  scores{n} = MatMul(query{n}, across{n})
    scaled{n} = Mul(scores{n}, scale{n})
    odds{n} = Softmax<axis = {axis}>(scaled{n})  mixed{n} = MatMul(odds{n}, all{n})
    x{next} = MatMul(mixed{n}, w{n})
"""


def decoder(axes=(1, 1, 1)):
    layers = range(3)
    inputs = "".join(f", float[P, {WIDTH}] past{n}" for n in layers)
    outputs = "".join(f", float[T, {WIDTH}] all{n}" for n in layers)
    body = "".join(LAYER.format(n=n, next=n + 1, axis=axes[n]) for n in layers)
    model = parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[N, {WIDTH}] x0{inputs}) => (float[N, {WIDTH}] x3{outputs}) {{{body}}}"""
    )
    for n in layers:
        weights = np.random.default_rng(n).normal(0, 0.1, (WIDTH, WIDTH))
        for name, value in ((f"w{n}", weights), (f"scale{n}", 0.5)):
            model.graph.initializer.append(numpy_helper.from_array(np.float32(value), name))
    return ft.Session(model, ft.FP16x16)


def feeds(rows, past, seed=0):
    rng = np.random.default_rng(seed)
    shapes = {"x0": rows, **{f"past{n}": past for n in range(3)}}
    return {k: ft.Tensor(rng.normal(0, 0.5, (n, WIDTH)), ft.FP16x16) for k, n in shapes.items()}


def lists(tensors):
    return [x.raw.tolist() for x in tensors]


def check(session, inputs):
    with forced_engine("interpreted"):
        wanted = lists(session.run(None, inputs))
    results = session.run(None, inputs)
    assert lists(results) == wanted
    return results


@pytest.mark.parametrize("axes", [(1, 1, 1), (1, 0, 1)])
def test_all_lengths_from_2_share_a_recording(axes):
    session = decoder(axes)
    with activity() as seen:
        for rows, past in [(3, 5), (2, 2), (64, 64), (7, 64), (33, 300), (97, 2), (6, 58)]:
            check(session, feeds(rows, past, seed=rows))
        assert (len(seen.recordings), seen.compiled_runs) == (1, 7)
        for rows, past in [(5, 0), (1, 3), (1, 1), (0, 2), (1, 5000), (1, 90)]:
            check(session, feeds(rows, past, seed=rows))
        assert (len(seen.recordings), seen.compiled_runs) == (6, 13)


def test_a_language_model_generates_on_a_few_plans():
    with forced_engine("interpreted"):
        wanted = list(ft.generate(ft.Session(tiny_decoder()), [1, 2, 3], max_tokens=40, top_k=9))
    with activity() as seen:
        found = list(ft.generate(ft.Session(tiny_decoder()), [1, 2, 3], max_tokens=40, top_k=9))
    assert (found, len(seen.recordings), seen.compiled_runs) == (wanted, 2, 40)


def appended(session, caches, seed):
    pasts = {f"past{n}": cache for n, cache in enumerate(caches)}
    return check(session, feeds(1, 0, seed) | pasts)[1:]


def is_in_place(earlier, later):
    return np.shares_memory(integers(earlier[0]).array, integers(later[0]).array)


def test_a_cache_is_appended_to_and_earlier_ones_stay_as_they_were():
    session = decoder()
    history = [check(session, feeds(1, 110))[1:]]  # it outgrows its room at 128
    copies = [lists(history[0])]
    for seed in range(30):
        history.append(appended(session, history[-1], seed))
        copies.append(lists(history[-1]))
    assert sum(map(is_in_place, history, history[1:])) == 29
    assert not is_in_place(history[-3], appended(session, history[-3], 99))
    assert list(map(lists, history)) == copies
    assert lists(pickle.loads(pickle.dumps(history[-1]))) == copies[-1]


def test_threads_that_append_to_one_cache_each_get_their_own():
    session, start = decoder(), threading.Barrier(4, timeout=60)
    caches = check(session, feeds(1, 64))[1:]

    def continued(seed):
        start.wait()
        return lists(appended(session, caches, seed))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(continued, range(4))) == [
            lists(appended(session, caches, n)) for n in range(4)
        ]


def test_attention_s_scores_are_never_whole_in_memory(monkeypatch):
    if not instruction_set():
        pytest.skip("products go to BLAS here")
    borrowed, borrow = [], tape.borrowed
    monkeypatch.setattr(tape, "borrowed", lambda size: borrow(borrowed.append(size) or size))
    monkeypatch.setattr(tape, "thread_count", lambda: 1)
    text = """g (float[2, N, 4] x, float[N, N] mask) => (float[2, N, 4] y) {
        t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, t)  m = Add(s, mask)  p = Softmax(m)
        y = MatMul(p, x) }"""
    x = ft.Tensor(np.random.default_rng(0).normal(size=(2, 900, 4)), ft.FP16x16)
    check(
        ft.Session(parsed(text), ft.FP16x16),
        {"x": x, "mask": ft.Tensor(np.tri(900) * 9, ft.FP16x16)},
    )
    assert max(borrowed) < 900 * 900


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Shape(x)  n = Gather(s, zero)  r = Range(zero, n, one)  y = Gather(x, r)",
        "s = Shape<end = 1>(x)  y = Slice(table, zeros, s)",
        "s = Shape<end = 1>(x)  h = Div(s, two)  e = Add(h, one)  y = Slice(x, zeros, e)",
        "s = Shape<end = 1>(x)  t = Concat<axis = 0>(s, rest, twos)  y = Reshape(x, t)",
        "s = Shape(x)  c = ConstantOfShape(s)  y = Add(c, x)",
        "s = Shape(x)  e = Equal(s, rest)  t = Where(e, one, s)  y = Expand(two, t)",
        "n = Size(x)  f = Cast<to = 1>(n)  y = Div(x, f)",
        "y = ReduceMean(x, zeros)",
        "y = ArgMax<axis = 0>(x)",
        "i = ArgMin<axis = 1>(x)  y = Gather(table, i)",
        "y = Pad(x, pads)",
        "y = Shape(x)",
    ],
)
def test_arithmetic_on_shapes_leaves_them_open(nodes):
    numbers = {
        "zero": 0,
        "one": 1,
        "two": 2,
        "zeros": [0],
        "twos": [2],
        "rest": [-1],
        "pads": [1, 0, 2, 3],
    }
    constants = {name: np.array(value, np.int64) for name, value in numbers.items()}
    table = np.arange(300, dtype=np.float32).reshape(100, 3)
    model = with_constants(f"g (float[N, 6] x) => (y) {{ {nodes} }}", table=table, **constants)
    session = ft.Session(model)
    with activity() as seen:
        for rows in (9, 4, 6, 12, 31, 100):
            check(session, {"x": np.random.default_rng(rows).normal(size=(rows, 6))})
    (recording,) = seen.recordings
    assert (recording.opaque, seen.compiled_runs) == (None, 6)
    assert not calls_python(recording.executable._plan)


def test_an_operator_that_needs_a_size_is_recorded_for_each():
    session = ft.Session(
        parsed("g (float[N, 6] x) => (y) { y = LayerNormalization<axis = 0>(x, x) }")
    )
    with activity() as seen:
        for rows in (9, 4, 9, 4):
            check(session, {"x": np.random.default_rng(rows).normal(size=(rows, 6))})
    assert (len(seen.recordings), seen.compiled_runs) == (2, 4)


def test_a_shape_stays_open_beyond_an_opaque_node():
    text = """g (float[N, 2] x) => (y) { s = Shape(x)  found = NonZero(x)  c = Cast<to = 1>(found)
        total = ReduceSum<keepdims = 0>(c)  y = Expand(total, s) }"""
    session = ft.Session(parsed(text))
    with activity() as seen:
        for rows in range(2, 12):
            check(session, {"x": np.ones((rows, 2))})
    assert (len(seen.recordings), seen.compiled_runs) == (3, 20)


def test_index_arithmetic_ends_one_stage_and_cold_runs_open_the_next():
    """As T5's buckets of positions: log(0) has no value until Where discards it."""
    text = """g (float[N] x) => (y) <int64 zero = {0}, int64 one = {1}, float three = {3}> {
        doubled = Add(x, x)  shape = Shape(x)  n = Gather(shape, zero)  steps = Range(zero, n, one)
        real = Cast<to = 1>(steps)  log = Log(real)  scaled = Mul(log, three)
        far = Cast<to = 7>(scaled)  is_near = Less(steps, one)  picks = Where(is_near, steps, far)
        picked = Gather(doubled, picks)  y = Add(picked, doubled) }"""
    session = ft.Session(parsed(text))
    with activity() as seen, forced_engine("automatic"):
        for size in range(8, 88):
            x, picks = np.arange(size), (3 * np.log([1, *range(1, size)])).astype(int)
            assert session.run(None, {"x": x / 2})[0].tolist() == (x + picks).tolist()
    assert [recording.opaque is None for recording in seen.recordings] == [False, True]


def test_sizes_that_were_refused_do_not_slow_those_that_fit():
    session = ft.Session(parsed("g (float[N] a, float[M] b) => (y) { s = Add(a, b)  y = Neg(s) }"))
    with pytest.raises(ValueError, match="broadcast"):
        session.run(None, {"a": np.ones(3), "b": np.ones(4)})
    with activity() as seen:
        check(session, {"a": np.ones(5), "b": np.ones(5)})
    assert [recording.opaque for recording in seen.recordings] == [None]
    with pytest.raises(ValueError, match="broadcast"):
        session.run(None, {"a": np.ones(5), "b": np.ones(6)})


def test_an_error_names_the_node_of_its_own_layer():
    session, inputs = decoder(), feeds(1, 9)
    check(session, inputs)
    inputs["past2"] = ft.Tensor(np.sign(inputs["past2"].numpy()) * 60_000, ft.FP16x16)
    with pytest.raises(OverflowError) as direct, forced_engine("interpreted"):
        session.run(None, inputs)
    with pytest.raises(OverflowError) as planned:
        session.run(None, inputs)
    assert str(planned.value) == str(direct.value)
    assert "MatMul_25" in str(planned.value)
