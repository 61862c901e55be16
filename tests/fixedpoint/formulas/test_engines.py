"""Each engine against Python's integers, at widths on each side of every register size."""

import math
import multiprocessing
import operator
import os
import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.fixedpoint.errors import DomainError, InvalidValueError
from fixtensor.fixedpoint.formulas.cpu import launch
from fixtensor.fixedpoint.formulas.cpu.formula_source import FormulaSource
from fixtensor.fixedpoint.formulas.cpu.stages import BLOCK
from fixtensor.fixedpoint.formulas.formula import LookupTable
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import _traced, forbid
from fixtensor.fixedpoint.integers.intrinsics import (
    assume_within,
    clamp,
    isqrt,
    lookup,
    maximum,
    minimum,
    where,
)

WIDTHS = [1, 30, 31, 32, 47, 48, 49, 51, 52, 63, 64, 96, 97, 127, 128, 200]


@pytest.fixture(params=["interpreted", "general", "tailored"])
def engine(request, monkeypatch):
    if request.param == "tailored":
        monkeypatch.setattr("fixtensor.fixedpoint.formulas.traced._GENERAL_BUDGET", 0)
    _traced.cache_clear()
    with forced_engine("interpreted" if request.param == "interpreted" else "compiled"):
        yield


def samples(bits, count=150, seed=0):
    """Extremes, neighbours of powers of two and of squares, and values of every smaller width."""
    rng, top = random.Random(f"{bits} {seed}"), (1 << bits) - 1
    values = [0, 1, -1, top, -top]
    while len(values) < count:
        width = rng.choice([bits, rng.randint(0, bits)])
        base = rng.choice([rng.getrandbits(width), 1 << width, rng.getrandbits(width // 2) ** 2])
        values.append(rng.choice([1, -1]) * min(abs(base + rng.randint(-1, 1)), top))
    rng.shuffle(values)
    return values


def check(function, *columns):
    results = formula(function)(*map(Integers.of, columns))
    expected = zip(*(function(*row) for row in zip(*columns, strict=True)), strict=True)
    for result, wanted in zip(results, expected, strict=True):
        assert result.objects().tolist() == list(wanted)
        assert result.bits == max(abs(value) for value in wanted).bit_length()


def everything_cheap(a, b):
    amount = clamp(b, 0, 70)
    return (
        *(a + b, a - b, a * b, -a, abs(a), a & b, a | b, a ^ b, a & 255, a.bit_length()),
        *(a < b, a <= b, a == b, a != b, a > b, a >= b, (a < 0) + (b < 0), (a < 0) | (b < 0)),
        *(a >> 5, a >> 300, a << 33, a >> amount, a << amount, *divmod(a, 1 << amount)),
        *(minimum(a, b), maximum(a, b), where(a & 1, a, b), *divmod(a, 8)),
    )


@pytest.mark.parametrize(("a_bits", "b_bits"), [(15, 15), (31, 32), (32, 63), (64, 1), (127, 128)])
def test_operators(engine, a_bits, b_bits):
    check(everything_cheap, samples(a_bits), samples(b_bits, seed=1))


@pytest.mark.parametrize("bits", WIDTHS)
def test_division_is_exact_next_to_multiples(engine, bits):
    for divisor_bits in (2, bits // 2 + 1, bits):
        divisors = [value or 3 for value in samples(divisor_bits, 300, seed=1)]
        numerators = samples(bits, 300)
        for i in range(0, 300, 2):
            multiple = numerators[i] // divisors[i] * divisors[i] + i % 3 - 1
            numerators[i] = max(min(multiple, 2**bits - 1), 1 - 2**bits)
        check(divmod, numerators, divisors)


@pytest.mark.parametrize("spread", [1, 5, 6, 7, 8, 9, 10, 20])
@pytest.mark.parametrize(
    ("divisor_bits", "quotient_bits"), [(40, 48), (70, 48), (83, 96), (130, 5)]
)
def test_division_by_the_top_words(engine, spread, divisor_bits, quotient_bits):
    """A divisor that is known to within a few octaves is guessed at by its top word alone."""
    low, high = 1 << divisor_bits - spread, (1 << divisor_bits) - 1
    top, rng = (low << quotient_bits) - 1, random.Random(spread)
    divisors = [low + rng.getrandbits(rng.randint(0, divisor_bits - 1)) for _ in range(300)]
    divisors[:62] = high, *(low + (1 << n) - 1 for n in range(divisor_bits - 1)[-61:])
    numerators = [
        rng.choice([1, -1]) * ((top - rng.getrandbits(top.bit_length() - 3)) // d * d - i % 3)
        for i, d in enumerate(divisors)
    ]
    check(lambda n, d: divmod(n, assume_within(d, low, high)), numerators, divisors)


@pytest.mark.parametrize("length", [1, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK + 17])
@pytest.mark.parametrize("gathers", [False, True])
def test_every_stage_hands_on_its_values_and_writes_its_outputs(monkeypatch, length, gathers):
    monkeypatch.setattr(FormulaSource, "_gathers", gathers)
    entries = samples(40, 64)
    table = LookupTable(entries)

    def function(x, y, gain):
        row = (x * 3 + (y >> 2) ^ y) & 63
        found = entries[row] if isinstance(row, int) else lookup(table, row)
        wide = (found + x) * found * (gain + 1)
        top = wide >> 70
        return row, wide, where(top > y, top - row, x) + abs(top), gain * 5, x

    x, y = (samples(20, 400, seed)[:length] for seed in (1, 2))
    with forced_engine("compiled"):
        results = formula(function)(Integers.of(x), Integers.of(y), Integers.of([77]))
    wanted = zip(*(function(*pair, 77) for pair in zip(x, y, strict=True)), strict=True)
    assert [result.objects().tolist() for result in results] == list(map(list, wanted))


@pytest.mark.parametrize("bits", [*WIDTHS, 95, 180, 181, 400, 740, 1100])
def test_square_roots(engine, bits):
    values = [abs(value) for value in samples(bits, 600)]
    assert isqrt(Integers.of(values)).objects().tolist() == [math.isqrt(v) for v in values]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "uint16", "int32", "uint32", "uint64"])
def test_numpy_integers_are_read_by_value(engine, dtype):
    limits = [0, 1] if dtype == "bool" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    result = Integers.of(np.array(limits, dtype)) * 3 - 1
    assert result.objects().tolist() == [3 * value - 1 for value in limits]


@pytest.mark.parametrize("bits", [51, 52, 53])
def test_floats_carry_integers(engine, bits):
    values = samples(bits)
    assert (Integers(np.array(values, float), bits) + 1).objects().tolist() == [
        v + 1 for v in values
    ]


@given(st.data())
def test_broadcasting_and_strides(data):
    shape = data.draw(st.lists(st.integers(0, 4), max_size=5))

    def operand():
        sizes = [data.draw(st.sampled_from([size, size, 1])) for size in shape]
        sizes = sizes[data.draw(st.integers(0, len(sizes))) :]
        array = np.arange(math.prod(sizes) * 2 ** len(sizes)).reshape([2 * n for n in sizes[::-1]])
        cuts = [[slice(n), slice(None, None, 2), slice(None, None, -2)] for n in sizes]
        return np.asarray(array.T[tuple(data.draw(st.sampled_from(cut)) for cut in cuts)])

    a, b = operand(), operand()
    with forced_engine("compiled"):
        result = Integers(a, 20) - Integers(b, 20)
    np.testing.assert_array_equal(result.array, a - b, strict=False)
    assert result.shape == np.shape(a - b)


@pytest.mark.parametrize("shape", [(1000,), (2, 5), (3, 100), (40, 3, 5)])
def test_threads_share_a_kernel_without_changing_it(monkeypatch, shape):
    monkeypatch.setattr(launch, "thread_count", lambda: 3)
    monkeypatch.setattr(launch, "_WORK_PER_THREAD", 1)
    a = np.arange(math.prod(shape)).reshape(shape[::-1]).T
    with forced_engine("compiled"):
        result = formula(lambda x, y: x * y)(Integers(a, 20), Integers(a[..., :1], 20))
    np.testing.assert_array_equal(result.array, a * a[..., :1])
    assert result.bits == int((a * a[..., :1]).max()).bit_length()


def sum_of_large_squares():
    t = ft.Tensor(np.arange(2**21) % 3, ft.FP32x32)
    return int((t * t).sum())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_can_run_large_kernels():
    expected = sum_of_large_squares()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(sum_of_large_squares() != expected)
    )
    child.start()
    child.join(timeout=120)
    child.kill()
    assert child.exitcode == 0


def test_a_broadcast_beyond_the_size_limit_is_refused(engine):
    column = Integers.of(np.arange(100)[:, None])
    assert (column * column[:, 0]).shape == (100, 100)
    with ft.limits(elements=9999), pytest.raises(MemoryError, match="limit of 9999"):
        column * column[:, 0]


def test_mismatched_shapes_are_both_shown():
    with pytest.raises(InvalidValueError, match=r"\(2,\) and \(3,\)"):
        Integers.of([1, 2]) + Integers.of([1, 2, 3])


@pytest.mark.parametrize("bits", [20, 60, 130])
def test_lookups_stop_at_the_ends(engine, bits):
    entries = samples(bits, 8)
    rows = lookup(LookupTable(entries), Integers.of([-5, 0, 3, 7, 2**70]))
    assert rows.objects().tolist() == [entries[i] for i in (0, 0, 3, 7, 7)]


def test_forbidden_input_is_reported_with_its_index(engine):
    @formula
    def halve(x):
        forbid(x & 1, lambda index: DomainError(f"{x.item(index)} at {index}"))
        return x >> 1

    assert halve(Integers.of([2, -4])).objects().tolist() == [1, -2]
    with pytest.raises(DomainError, match=r"7 at \(1, 0\)"):
        halve(Integers.of([[2, 4], [7, 9]]))


def test_the_interpreter_catches_a_false_bound():
    with forced_engine("interpreted"), pytest.raises(AssertionError, match="false bound"):
        assume_within(Integers.of([1, 9]), 0, 5)


def test_a_formula_cannot_branch_on_data():
    with pytest.raises(TypeError, match="where"):
        formula(lambda x: 1 if x > 0 else x)(Integers.of([1]))


def test_results_do_not_depend_on_the_size_that_picks_the_engine():
    a, b = samples(40, 20_000), samples(40, 20_000, seed=1)
    for size in (3, 20_000):
        product = Integers.of(a[:size]) * Integers.of(b[:size])
        assert product.objects().tolist() == list(map(operator.mul, a[:size], b))


SQUARES = (
    "import numpy as np, fixtensor as ft; t = ft.Tensor(np.arange(200_000) % 9 / 16, ft.FP16x16);"
    "print((t * t).sum().raw)"
)


def squares_with_cache(folder):
    environment = {**os.environ, "FIXTENSOR_CACHE_DIR": str(folder)}
    output = subprocess.check_output([sys.executable, "-c", SQUARES], env=environment)
    assert int(output) == sum((i % 9) ** 2 for i in range(200_000)) * 256


def test_kernels_are_cached_and_damaged_ones_rebuilt(tmp_path):
    squares_with_cache(tmp_path)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    squares_with_cache(tmp_path)
    assert written
    assert written == {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    for path in written:
        path.write_bytes(path.read_bytes()[:-100])
    squares_with_cache(tmp_path)


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    squares_with_cache(tmp_path / "file" / "cache")
