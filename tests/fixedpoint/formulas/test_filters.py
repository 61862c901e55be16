"""A kernel's filter gives the roundings of Python's fractions, however near a boundary they lie."""

import math
import random
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from fixtensor.fixedpoint.formulas import filters
from fixtensor.fixedpoint.formulas.cpu import jit
from fixtensor.fixedpoint.formulas.cpu.formula_source import FormulaSource
from fixtensor.fixedpoint.formulas.cpu.stages import BLOCK
from fixtensor.fixedpoint.formulas.floats import Float
from fixtensor.fixedpoint.formulas.settings import forced_engine, portable_build
from fixtensor.fixedpoint.functions import activations, by_name, estimates
from fixtensor.fixedpoint.functions.correct_rounding import correctly_rounded
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.intrinsics import clamp
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.roots import over_root
from fixtensor.fixedpoint.recipes import softmax
from support.oracle import ROUND
from support.tapes import on_tape

GAIN = 3**38  # too long for a float


@pytest.fixture
def sources(restart, monkeypatch):
    """Those of the formulas that have been compiled."""
    seen, assembly = [], FormulaSource.assembly

    def noted(source, name):
        seen.append(source)
        return assembly(source, name)

    monkeypatch.setattr(FormulaSource, "assembly", noted)
    monkeypatch.setattr("fixtensor.fixedpoint.formulas.traced._GENERAL_BUDGET", 0)
    return seen


def has_filter(sources):
    return any(len(source.stagings) == 2 for source in sources)


@formula
def line(x, gain, offset, divisor, rounding):
    return round_quotient(x * gain + offset * (1 << 40), divisor, rounding)


def hard_cases(gain, divisor, offset_bits):
    """Each value lies at some distance from a half or a whole, from none at all to far."""
    rng = random.Random(0)
    for distance in [0, *range(0, divisor.bit_length(), 3)] * 6:
        x = rng.choice([-1, 1]) * rng.getrandbits(offset_bits + 40 - gain.bit_length())
        x = x if distance else x >> 40 << 40
        wanted = rng.randint(-999, 999) * divisor // 2 + rng.choice([-1, 1]) * (1 << distance >> 1)
        yield x, (wanted - x * gain) >> 40


def run_apart(cases, *others):
    """Give each case a block of its own, between two that are not in doubt."""
    columns = np.zeros((2, len(cases), 2 * BLOCK), object)
    columns[..., :BLOCK] = np.array(cases, object).T[..., None]
    (x, offset), (gain, *rest) = map(Integers.of, columns), others
    return line(x, Integers.of(gain), offset, *rest).objects()[:, 0].tolist()


def expected(cases, gain, divisor, rounding):
    return [ROUND[rounding](Fraction(x * gain + (b << 40), divisor)) for x, b in cases]


@pytest.mark.parametrize("rounding", ROUND)
@pytest.mark.parametrize("divisor", [1 << 70, 3**44 << 1])
@pytest.mark.parametrize("offset_bits", [44, 61], ids=["little cancels", "much cancels"])
def test_values_near_a_boundary(sources, rounding, divisor, offset_bits):
    cases = list(hard_cases(GAIN, divisor, offset_bits))
    assert run_apart(cases, GAIN, divisor, rounding) == expected(cases, GAIN, divisor, rounding)
    assert has_filter(sources)
    assert not jit.rejected_kernels()


def test_those_cases_need_the_bound_on_the_error(sources, monkeypatch):
    monkeypatch.setattr(filters, "_UNIT_ROUNDOFF", 2.0**-62)
    monkeypatch.setattr(FormulaSource, "difference", lambda *_: "")
    cases, others = list(hard_cases(GAIN, 1 << 70, 61)), (GAIN, 1 << 70, "half_even")
    assert run_apart(cases, *others) != expected(cases, *others)


@pytest.mark.parametrize("rounding", ROUND)
def test_results_too_long_for_a_float(sources, rounding):
    rng, others = random.Random(0), (GAIN, 1 << 44, rounding)
    cases = [(rng.choice([-1, 1]) * rng.getrandbits(bits), 1) for bits in range(26, 46)]
    assert run_apart(cases, *others) == expected(cases, *others)
    assert has_filter(sources)


def test_a_filter_that_is_wrong_fails_its_kernel_s_check(sources, monkeypatch):
    sound = filters._rounded
    monkeypatch.setattr(filters, "_rounded", lambda estimate, _: sound(estimate, "floor"))
    cases, others = list(hard_cases(GAIN, 1 << 70, 44)), (GAIN, 1 << 70, "half_even")
    with pytest.warns(match="failed its check"):
        assert run_apart(cases, *others) == expected(cases, *others)


def test_roots_on_and_beside_whole_numbers(sources):
    """a / sqrt(s) is k halves of a unit where s is (a 2^17 / k)^2."""
    rng, cases = random.Random(0), [(0, 5)]
    for _ in range(60):
        halves, root = rng.randrange(1, 1 << 10), rng.randrange(1, 1 << 13)
        cases += [(halves * root, (root << 17) ** 2 + step) for step in (-1, 0, 1, 1 << 30)]
    columns = np.repeat(np.array(cases).T[..., None], BLOCK, axis=2)
    found = _over_root(*map(Integers.of, columns)).array[:, 0].tolist()
    floors = [math.isqrt((a * a << 34) // s) for a, s in cases]
    assert found == [
        2 * k + (k * k * s != a * a << 34) for k, (a, s) in zip(floors, cases, strict=True)
    ]
    assert has_filter(sources)
    assert not jit.rejected_kernels()


@formula
def _over_root(value, square):
    return over_root(Exact(value), Exact(abs(square)), 16).numerator


def test_the_portable_build_has_none(sources):
    with portable_build():
        run_apart(list(hard_cases(GAIN, 1 << 70, 44)), GAIN, 1 << 70, "floor")
    assert sources
    assert not has_filter(sources)


@pytest.mark.parametrize(
    ("function", "ends", "argument_bits", "frac_bits", "ceiling"),
    [
        (softmax._weight, (0, 28), 16, 36, 1),
        (softmax._weight, (0, 28), 12, 39, 1),
        (activations.sigmoid, (-14, 14), 16, 16, 8),
    ],
)
def test_an_estimated_function_on_all_of_its_table(
    sources, function, ends, argument_bits, frac_bits, ceiling
):
    def of(x):
        return correctly_rounded(
            function, (Exact(x, 1 << argument_bits),), frac_bits, ceiling=ceiling
        )

    x = np.arange(ends[0] << argument_bits, ends[1] << argument_bits)
    found = on_tape(of, x, bits=21)
    assert any(source.is_tiled and has_filter([source]) for source in sources)
    assert not jit.rejected_kernels()
    with forced_engine("interpreted"):
        assert (found == of(Integers.of(x)).array).all()


@formula
def in_parts(estimator, x):
    value, error = estimator(Float.of(x) * 2.0**-20, 0)
    whole = (value * 2.0**20).nearest()
    rest = value * 2.0**20 - Float.of(whole)
    return whole, (rest * 2.0**45).nearest(), (error * 2.0**65).nearest()


@pytest.mark.parametrize(
    ("estimator", "ends", "true"),
    [
        (estimates.exp_of_negative, (0, 4), lambda x: mpmath.exp(-x)),
        (estimates.exp, (-4, 12), mpmath.exp),
        (estimates.sigmoid, (-40, 40), lambda x: 1 / (1 + mpmath.exp(-x))),
        (estimates.tanh, (-3, 3), mpmath.tanh),
    ],
)
def test_an_estimate_keeps_within_its_bound(compiled, monkeypatch, estimator, ends, true):
    """The interpreter has no floats, and so cannot check this kernel."""
    monkeypatch.setattr(FormulaSource, "difference", lambda *_: "")
    monkeypatch.setattr("support.claims._MOST_ELEMENTS", 0)
    x = np.linspace(ends[0] << 20, ends[1] << 20, 2001).astype(np.int64)
    columns = (part.objects() for part in in_parts(estimator, Integers.of(x)))
    with mpmath.workprec(120):
        for argument, whole, rest, error in zip(x.tolist(), *columns, strict=True):
            assert abs((whole << 45) + rest - true(mpmath.mpf(argument) / 2**20) * 2**65) < error


@pytest.mark.parametrize("name", ["exp", "sigmoid", "tanh"])
@pytest.mark.parametrize(("argument_bits", "frac_bits"), [(32, 32), (48, 32), (20, 16)])
def test_a_function_with_no_table_is_one_kernel(sources, name, argument_bits, frac_bits):
    """Tiny arguments lie very near ties, and large ones beyond the estimator's reach."""

    def of(x):
        operands = (Exact(x, 1 << argument_bits),)
        return correctly_rounded(by_name._named(name), operands, frac_bits, ceiling=12)

    rng, unit = np.random.default_rng(0), 1 << argument_bits - frac_bits
    sizes = np.repeat([0.001, 1, 8, 60], BLOCK * 4) * (1 << argument_bits)
    x = np.concatenate([np.int64(rng.uniform(-sizes, sizes)), np.arange(-32, 32) * unit // 2])
    found = on_tape(of, x, bits=argument_bits + 6)
    assert has_filter(sources)
    assert not jit.rejected_kernels()
    with forced_engine("interpreted"):
        wanted = of(Integers.of(x)).array
    assert (found == wanted).all()
    assert (of(Integers.of(np.tile(x, 32))).array == np.tile(wanted, 32)).all()


@pytest.mark.parametrize("rounding", ROUND)
def test_an_array_of_divisors_whose_bound_has_both_signs(sources, rounding):
    quotient = formula(lambda x, divisor: round_quotient(x * 3**18, divisor * (1 << 30), rounding))
    values = [sign * 7**power for sign in (1, -1) for power in range(12)]
    found = quotient(Integers.of(values), Integers.of([60])).objects().tolist()
    assert found == [ROUND[rounding](Fraction(x * 3**18, 60 << 30)) for x in values]
    assert has_filter(sources)
    assert not jit.rejected_kernels()


@pytest.mark.parametrize("bits", [64, 100, 150])
def test_operands_of_several_words(sources, bits):
    rng = random.Random(0)
    edges = [
        sign * (1 << place) + near for sign in (1, -1) for place in (0, 63, 64) for near in (-1, 0)
    ]
    gains = [*edges, *(rng.choice([-1, 1]) * rng.getrandbits(bits) for _ in range(BLOCK))]
    for divisor in (1 << 60, 1 << bits):
        found = line(Integers.of(12345), Integers.of(gains), 0, divisor, "half_even")
        assert found.objects().tolist() == [
            round(Fraction(12345 * gain, divisor)) for gain in gains
        ]
    assert has_filter(sources)
    assert not jit.rejected_kernels()


@pytest.mark.parametrize("rounding", ROUND)
def test_a_long_numerator_whose_sign_is_chosen(sources, rounding):
    quotient = formula(lambda x, by: (Exact(x, 1) * (1 << 50) / Exact(by)).mantissas(0, rounding))
    pairs = [
        (s * (2 * k + 1), t * ((1 << 51) + near))
        for k in range(0, 1 << 20, 99_999)
        for near in (-1, 0, 1, 3**28)
        for s in (1, -1)
        for t in (1, -1)
    ]
    columns = np.repeat(np.array(pairs).T[..., None], BLOCK, axis=2)
    found = quotient(*map(Integers.of, columns)).objects()[:, 0].tolist()
    assert found == [ROUND[rounding](Fraction(x << 50, by)) for x, by in pairs]
    assert has_filter(sources)
    assert not jit.rejected_kernels()


@formula
def scaled(x, unit, exponent):
    return round_quotient(x * unit, 1 << clamp(exponent, 1, 16), "half_even")


def test_a_product_in_floats_gives_ties_and_yields_where_it_is_long(sources):
    rng = random.Random(0)
    cases = [
        (rng.choice([-1, 1]) * (rng.getrandbits(bits) | 1), rng.getrandbits(24) | 1, exponent)
        for bits in range(1, 39)
        for exponent in (1, 1, 2, 9, 16)
    ]
    columns = np.array(cases, object).T[..., None].repeat(BLOCK, axis=2)
    found = [scaled(*map(Integers, np.int64(row), (38, 24, 5))) for row in columns.swapaxes(0, 1)]
    wanted = [round(Fraction(x * unit, 1 << exponent)) for x, unit, exponent in cases]
    assert [each.item((0,)) for each in found] == wanted
    assert has_filter(sources)
    assert not jit.rejected_kernels()
