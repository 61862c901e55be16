"""A tape gives the interpreter's results, on any number of threads and whatever ran before."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fixtensor.engine import plan
from fixtensor.engine.executable import Executable
from fixtensor.engine.speculation import Speculation
from fixtensor.engine.tape import allocation, loop_nests, tape
from fixtensor.engine.tape.driver import State
from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.errors import RangeError
from fixtensor.fixedpoint.formulas.cpu import jit, targets
from fixtensor.fixedpoint.formulas.settings import forced_engine, portable_build
from fixtensor.fixedpoint.functions import tabulation
from fixtensor.fixedpoint.functions.correct_rounding import correctly_rounded
from fixtensor.fixedpoint.functions.elementary import tanh
from fixtensor.fixedpoint.integers import Integers, reductions
from fixtensor.fixedpoint.integers.array import stored
from fixtensor.fixedpoint.integers.intrinsics import maximum
from fixtensor.fixedpoint.integers.movement import concatenated, gathered
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.linalg.matmul import matmul
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.window import Window
from support.faulty_kernels import plant
from support.tapes import interpret, on_tape, planned, recorded, run_planned

LIMIT = (1 << 32) - 2


pytestmark = pytest.mark.usefixtures("compiled")


def lists(results):
    return [result.objects().tolist() for result in results]


def drawn(shape, bits, seed=0):
    return Integers.of(np.random.default_rng(seed).integers(1 - 2**bits, 2**bits, shape))


def moves(draw, x, earlier):
    """Steps that keep the bit length, so that few kernels serve all programs."""
    axis, rank = draw(st.integers(0, 2)), 3
    sizes = st.tuples(st.integers(1, 2), st.integers(1, 2))
    window = Window((2, 2), draw(sizes), (1, 1), ((1, 0), (draw(st.integers(0, 1)), 1)))
    alike = [
        y
        for y in earlier
        if all(a == b or 1 in (a, b) for a, b in zip(x.shape, y.shape, strict=True))
    ]
    axes = tuple(sorted(draw(st.sets(st.integers(0, 2), min_size=1))))
    return [
        lambda: maximum(x, draw(st.sampled_from(alike))),
        lambda: maximum(x, reductions.extreme("min", x, axes, keepdims=True)),
        lambda: reductions.extreme("max", x, axes, keepdims=True),
        lambda: reductions.reduced("max", x, window),
        lambda: x.moved(views.Transpose(tuple(draw(st.permutations(range(rank)))))),
        lambda: x.moved(views.Reshape(x.shape[::-1])),
        lambda: x.moved(views.Pad(((0, 1), (2, 0)))),
        lambda: x[*[slice(None)] * axis, :: draw(st.sampled_from([-1, 2]))],
        lambda: concatenated([x, x[*[slice(None)] * axis, 1:]], axis),
        lambda: gathered(x, Integers.of(np.array([-1, 0])), axis),
    ]


@settings(max_examples=150)
@given(
    st.data(), st.sampled_from([1, 5, 64]), st.sampled_from([1, 3, 20]), st.sampled_from([1, 200])
)
def test_random_programs(data, tile, threads, work):
    def function(x):
        values = [x]
        for _ in range(data.draw(st.integers(1, 7))):
            source = data.draw(st.sampled_from(values[-2:]))
            steps = moves(data.draw, source, values)
            values.append(steps[data.draw(st.integers(0, len(steps) - 1))]())
        return values[-1], data.draw(st.sampled_from(values))

    shape = data.draw(st.tuples(*[st.integers(1, 7)] * 3))
    program, inputs = recorded(function, shape, bits=20), [drawn(shape, 20)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop_nests, "_SHARED_TILE", tile)
        patch.setattr(loop_nests, "_LONE_TILE", tile)
        patch.setattr(tape, "_WORK_A_THREAD", work)
        patch.setattr(tape, "thread_count", lambda: threads)
        patch.setattr(allocation, "_spare", [np.full(1 << 20, 0x7F, np.uint8)])
        found = run_planned(program, inputs)
    with forced_engine("interpreted"):
        assert lists(found) == lists(interpret(program, inputs))


def layer(x):
    """A product, its epilogue, and the centring of its rows."""
    weights = Integers.of(np.random.default_rng(1).integers(-9000, 9000, (x.shape[1], 40)))
    y = x.recorder.checked(
        round_quotient(matmul(x, weights), 1 << 12, "half_even"), -LIMIT, LIMIT, RangeError
    )
    return y - round_quotient(reductions.total(y, (1,), keepdims=True), 40, "floor")


def expected(program, x):
    with forced_engine("interpreted"):
        return lists(interpret(program, [x]))


@pytest.fixture
def plans(monkeypatch):
    made, new_plan = [], plan.Plan
    monkeypatch.setattr(plan, "Plan", lambda *args: made.append(new_plan(*args)) or made[-1])
    return made


def test_a_speculation_that_fails_is_widened_once(plans):
    executable = Executable(program := recorded(layer, (9, 30), bits=32), Speculation())
    for bits, count in [(10, 1), (25, 2), (25, 2), (10, 2), (27, 3), (28, 5), (28, 5)]:
        x = drawn((9, 30), bits)
        assert lists(executable.run([x], ())) == expected(program, x)
        assert len(plans) <= count
    assert len(plans) > 2


def test_the_factors_of_a_product_may_outgrow_their_speculation(plans):
    program = recorded(lambda x: matmul(x * 8, x), (5, 5), bits=26)
    executable = Executable(program, Speculation())
    for bits, count in [(23, 1), (25, 2), (23, 2)]:
        assert lists(executable.run([x := drawn((5, 5), bits)], ())) == expected(program, x)
        assert len(plans) == count


@pytest.mark.parametrize("bits", [10, 40, 100])
def test_a_column_times_a_row_needs_no_python(bits):
    a, b = (drawn(shape, 9).objects() * (2 ** (bits - 9) - 1) for shape in [(2, 5, 1), (1, 7)])
    assert on_tape(matmul, a, b, bits=bits).tolist() == (a @ b).tolist()


def test_an_overflow_is_refused_widens_nothing_and_is_planned_for_once(plans):
    executable = Executable(program := recorded(layer, (9, 30), bits=32), Speculation())
    counts = []
    for _ in range(2):
        assert executable.run([drawn((9, 30), 31)], ()) is None
        counts.append(len(plans))
    assert lists(executable.run([x := drawn((9, 30), 10)], ())) == expected(program, x)
    assert executable._plan is plans[0]
    assert counts[0] == counts[1]


def test_a_new_size_compiles_nothing(restart):
    counts = []
    for rows, terms in [(9, 30), (50, 30), (333, 31)]:
        Executable(recorded(layer, (rows, terms), bits=32), Speculation()).run(
            [drawn((rows, terms), 10)], ()
        )
        counts.append(len(jit._kernels))
    assert counts[0] == counts[1] == counts[2] > 0


def test_a_large_result_s_memory_serves_again_only_once_nothing_views_it(monkeypatch):
    monkeypatch.setattr(allocation, "_LARGEST_ON_HEAP", 1000)
    monkeypatch.setattr(allocation, "_dropped_results", {})
    plan = planned(recorded(lambda x: x * 3, (99, 30), bits=20))

    def last_row(seed):
        (result,) = plan.run([drawn((99, 30), 20, seed)], ())
        return result.array[1:].T[:, -1]

    first, second = last_row(0), last_row(1)
    assert first.tolist() == (3 * drawn((99, 30), 20, 0).objects()[-1]).tolist() != second.tolist()
    address = first.ctypes.data
    del first
    assert len(allocation._dropped_results) == 1
    assert last_row(2).ctypes.data == address


def test_threads_share_a_tape(monkeypatch):
    monkeypatch.setattr(tape, "_WORK_A_THREAD", 1)
    monkeypatch.setattr(tape, "thread_count", lambda: 3)
    executable = Executable(program := recorded(layer, (700, 30), bits=32), Speculation())
    inputs = [drawn((700, 30), 12, seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: executable.run([x], ()), inputs * 10))
    assert list(map(lists, found)) == [expected(program, x) for x in inputs] * 10


@pytest.mark.parametrize(("rows", "helpers"), [(9, 0), (20_000, 2)])
def test_only_long_work_is_offered_and_late_helpers_change_nothing(monkeypatch, rows, helpers):
    offers = []
    monkeypatch.setattr(tape, "thread_count", lambda: 3)
    monkeypatch.setattr(tape, "offer", lambda *call: offers.append(call))
    program, x = recorded(lambda x: x * x + x, (rows, 30), bits=20), drawn((rows, 30), 20)
    (found,) = run_planned(program, [x])
    squares = x.objects() ** 2 + x.objects()
    assert len(offers) == helpers
    assert (found.objects() == squares).all()
    x.array[...] = 0
    for work, *arguments in offers:
        work(*arguments)
    assert (found.objects() == squares).all()


def test_the_portable_build_shares_no_kernel_with_the_tuned_one():
    program, x = recorded(layer, (9, 30), bits=32), drawn((9, 30), 10)
    Executable(program, Speculation()).run([x], ())
    with portable_build():
        executable = Executable(program, Speculation())
        assert lists(executable.run([x], ())) == expected(program, x)
    kernels = executable._plan.tape._encoder.kernels.values()
    assert {kernel.target for kernel in kernels} == {targets.portable_target()}


def test_a_signal_is_handled_within_a_plan_and_stops_its_helpers(monkeypatch):
    """The driver comes back after each part here, as it otherwise does every few milliseconds."""
    offers, calls = [], []
    for name in ("_WORK_A_THREAD", "_WORK_A_PART", "_WORK_A_CALL"):
        monkeypatch.setattr(tape, name, 1)
    monkeypatch.setattr(tape, "thread_count", lambda: 2)
    monkeypatch.setattr(tape, "offer", lambda *call: offers.append(call))
    compiled = planned(recorded(layer, (7000, 30), bits=20))
    driver = compiled.tape._driver

    def interrupted(head, state, *arrays):
        driver.call(head, state, *arrays)
        calls.append(state[State.DONE])
        if len(calls) == 3:
            raise KeyboardInterrupt

    compiled.tape._driver = replace(driver, call=interrupted)
    with pytest.raises(KeyboardInterrupt):
        compiled.run([drawn((7000, 30), 10)], ())
    ((work, *arguments),) = offers
    work(*arguments)
    assert calls == [1, 2, 3, 3]


@pytest.mark.parametrize("fault", ["every fourth lane", "the tail"])
def test_a_faulty_kernel_is_replaced(restart, monkeypatch, fault):
    program, x = recorded(lambda x: x * x, (70,), bits=20), drawn((70,), 20)
    plant(monkeypatch, fault)
    with pytest.warns(UserWarning, match="failed its check"):
        assert lists(Executable(program, Speculation()).run([x], ())) == expected(program, x)


@pytest.mark.parametrize("bits", [20, 31, 60, 63, 130])
@pytest.mark.parametrize("how", ["sum", "min", "max"])
def test_reductions_at_every_width(how, bits):
    values = np.array([[(1 << bits) - 1] * 35, [1 - (1 << bits)] * 35, range(-17, 18)], object)
    program = recorded(lambda x: reductions.reduced(how, x, (1,)), values.shape, bits=bits)
    (found,) = run_planned(program, [Integers.of(values)])
    assert found.objects().tolist() == getattr(values, how)(axis=1, keepdims=True).tolist()


@pytest.mark.parametrize("bits", [20, 31, 52, 63])
@pytest.mark.parametrize("how", ["sum", "min", "max", "squares"])
@pytest.mark.parametrize(("shape", "axes"), [((2, 1030, 48), (1,)), ((3, 5, 128), (0, 1))])
def test_reductions_of_rows_that_lie_side_by_side(how, bits, shape, axes):
    top = (1 << bits) - 1
    values = np.random.default_rng(0).integers(-top, top, shape).astype(object)
    values[..., 1], values[..., 17] = top, -top
    terms, how = (lambda x: x * x, "sum") if how == "squares" else (lambda x: x, how)
    found = on_tape(lambda x: reductions.reduced(how, terms(x), axes), values, bits=bits)
    assert found.tolist() == getattr(terms(values), how)(axis=axes, keepdims=True).tolist()


@pytest.mark.parametrize("bits", [20, 31, 63])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_running_sums_along_and_across_rows(bits, axis):
    top = (1 << bits) - 1
    values = np.random.default_rng(0).integers(-top, top, (3, 70, 48)).astype(object)
    values[..., 1], values[1, 5] = top, -top

    def from_the_end(x):
        return reductions.running_total(x[:, ::-1] + 1, axis) - 1

    found = on_tape(from_the_end, values, bits=bits)
    assert found.tolist() == ((values[:, ::-1] + 1).cumsum(axis) - 1).tolist()


def test_running_sums_of_a_row_that_is_repeated():
    row, spread = np.arange(32)[None], views.Broadcast((5, 32))
    found = on_tape(lambda x: reductions.running_total(x.moved(spread), 0), row, bits=20)
    assert found.tolist() == (row * np.arange(1, 6)[:, None]).tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("storage", ["i1", "u1", "i2", "i4", "u4", "i8", "u8"])
@pytest.mark.parametrize("over", [(1,), Window((2,), (1,), (1,), ((1, 1),))])
def test_maxima_of_the_whole_range_of_a_chosen_storage(storage, over):
    low, high = int(np.iinfo(storage).min), int(np.iinfo(storage).max)
    row = [low + 1, low, high, low + 2]

    def function(x):
        checked = x.recorder.checked(x, low, high, RangeError)[:, ::-1]
        return reductions.reduced("max", stored(checked, np.dtype(storage)), over)

    found = on_tape(function, np.array([row], object), bits=64)
    assert found.tolist() == [[high] if over == (1,) else [low + 2, high, high, low + 1, low + 1]]


def test_the_portable_build_fills_its_own_table_of_a_function(monkeypatch):
    monkeypatch.setattr(tabulation, "_tables", {})
    program = recorded(lambda x: correctly_rounded(tanh, (Exact(x, 8),), 5), (9,), bits=7)
    tuned = lists(run_planned(program, [x := drawn((9,), 7)]))
    with portable_build():
        assert lists(run_planned(program, [x])) == tuned
    assert sorted(is_portable for _, is_portable in tabulation._tables) == [False, True]
