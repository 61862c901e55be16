"""Every function, bit for bit against MPFR."""

import itertools
import math
import os
import random
from fractions import Fraction

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.arithmetic import ROUNDINGS
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.fixedpoint.functions import approximate, correct_rounding, tabulation
from fixtensor.fixedpoint.functions.balls import Goal
from fixtensor.fixedpoint.functions.by_name import FUNCTIONS
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.rationals import Exact
from support import mpfr
from support.oracle import ROUND, largest_raw

BUILT_IN = (ft.FP16x16, ft.FP8x23, ft.FP32x32, ft.FP64x64, ft.FP16x16W, ft.FP8x23W)
CUSTOM = tuple(ft.fixed_format(*bits) for bits in [(0, 9), (5, 5), (12, 30), (3, 128), (127, 128)])
FORMATS = BUILT_IN + CUSTOM
IS_THOROUGH = os.environ.get("HYPOTHESIS_PROFILE") == "thorough"

DOMAINS = {
    **dict.fromkeys(("log", "log2", "log10"), lambda x: x > 0),
    **dict.fromkeys(("asin", "acos"), lambda x: abs(x) <= 1),
    "log1p": lambda x: x > -1,
    "acosh": lambda x: x >= 1,
    "atanh": lambda x: abs(x) < 1,
}


def is_defined(name, x):
    return name not in DOMAINS or DOMAINS[name](x)


def arguments(name, dtype, count):
    """Mantissas of every size, and those beside exact results, asymptotes and poles."""
    f, limit, generator = dtype.frac_bits, largest_raw(dtype), random.Random(f"{name} {dtype}")
    half_pi = mpfr.value("acos", 0)
    points = [0, 0.5, 1, 2, 3, 10, 100, 1000, 60000, f + 1, f + 2, half_pi, 2 * half_pi]
    points.append(mpfr.value("log", Fraction(limit, 1 << f)))
    raws = {int(Fraction(point) * (1 << f)) + step for point in points for step in (-1, 0, 1)}
    raws |= {2, limit, *(generator.getrandbits(f + 2) for _ in range(count))}
    raws |= {generator.getrandbits(generator.randint(1, limit.bit_length())) for _ in range(count)}
    signed = sorted({sign * raw for raw in raws for sign in (1, -1) if abs(raw) <= limit})
    return [raw for raw in signed if is_defined(name, Fraction(raw, 1 << f))]


def check(name, dtype, roundings, count=8):
    raws, one, limit = arguments(name, dtype, count), 1 << dtype.frac_bits, largest_raw(dtype)
    values = [mpfr.value(name, Fraction(raw, one)) * one for raw in raws]
    for rounding in roundings:
        with ft.arithmetic(rounding=rounding, overflow="saturate"):
            got = ft.Tensor.from_raw(raws, dtype)._unary(name).raw.tolist()
        expected = [min(max(ROUND[rounding](value), -limit), limit) for value in values]
        assert dict(zip(raws, got, strict=True)) == dict(zip(raws, expected, strict=True)), rounding


@pytest.mark.parametrize(("turn", "name"), list(enumerate(FUNCTIONS)))
def test_formats_and_roundings(turn, name, engine):
    """Kernels are slow to make, so in a quick run the functions take turns at the choices."""
    if IS_THOROUGH:
        for dtype in FORMATS:
            check(name, dtype, ROUNDINGS, count=100)
    elif engine == "compiled":
        check(name, BUILT_IN[turn % 4], [ROUNDINGS[turn % 3]])
    else:
        check(name, ft.FP16x16, ROUNDINGS)
        for dtype in FORMATS[1 + turn % 3 :: 3]:
            check(name, dtype, [("floor", "trunc")[turn % 2]])


@formula
def _ends(function, x, goal):
    enclosure = function(goal, x)
    return enclosure.low, enclosure.high


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("bits", [10, 38, 70])
def test_enclosures_hold_the_true_value_and_are_narrow(name, bits):
    """Guard bits would hide a false error bound from all but one argument in millions."""
    generator = random.Random(bits)
    raws = [generator.randint(-1 << size, 1 << size) for size in (40, 42) for _ in range(40)]
    raws = [raw for raw in raws if is_defined(name, Fraction(raw, 1 << 40))]
    with forced_engine("interpreted"):
        ends = _ends(FUNCTIONS[name], Exact(Integers.of(raws), 1 << 40), Goal(bits, 64))
    for raw, low, high in zip(raws, *(end.objects() for end in ends), strict=True):
        value = mpfr.value(name, Fraction(raw, 1 << 40)) * (1 << bits)
        assert low <= math.floor(value) + math.ceil(value) <= high
        assert name == "tan" or high - low < 1 << 12


@pytest.mark.parametrize("name", FUNCTIONS)
def test_approximate_takes_any_quotient(name):
    generator = random.Random(name)
    pairs = [(generator.randint(-9000, 9000), generator.randint(50, 900)) for _ in range(30)]
    pairs = [(n, d) for n, d in [*pairs, (0, 7), (21, 7)] if is_defined(name, Fraction(n, 3 * d))]
    numerators, divisors = (Integers.of(list(column)) for column in zip(*pairs, strict=True))
    got = approximate(name, Exact(numerators, 3, divisors), 40)
    expected = [mpfr.mantissa(name, Fraction(n, 3 * d), frac_bits=40) for n, d in pairs]
    assert (got.numerator.objects().tolist(), got.denominator) == (expected, 1 << 40)


def test_approximate_has_no_format_to_overflow():
    x = Exact(Integers.of([500, -(10**30)]))
    with mpfr.precision():
        expected = round(Fraction(*map(int, mpfr.DEFINITIONS["exp"](500).as_integer_ratio())) * 16)
    assert approximate("exp", x, 4).numerator.objects().tolist() == [expected, 0]
    with pytest.raises(OverflowError, match="overflows every format"):
        approximate("exp", Exact(10**30), 4)


def test_open_elements_are_redone_in_place(monkeypatch, engine):
    monkeypatch.setattr(correct_rounding, "GUARD_BITS", 6)  # leaves about every third element open
    raws = np.random.default_rng(0).integers(-(2**18), 2**18, (6, 20))
    got = ft.Tensor.from_raw(raws, ft.FP16x16).T.sin().raw
    expected = [
        mpfr.mantissa("sin", Fraction(int(raw), 2**16), frac_bits=16) for raw in raws.T.flat
    ]
    assert got.ravel().tolist() == expected


@pytest.mark.parametrize("name", ["exp", "erf", "gelu"])
@pytest.mark.parametrize("rounding", ["half_even", "floor"])
def test_whole_tables_change_no_bit(name, rounding, monkeypatch):
    monkeypatch.setattr(tabulation, "_tables", {})
    dtype, raws = ft.fixed_format(3, 30), range(-100, 101)  # the table ends at 64
    with ft.arithmetic(rounding=rounding):
        got = getattr(ft.Tensor.from_raw(list(raws), dtype), name)().raw.tolist()
    assert len(tabulation._tables) == 1
    assert got == [
        mpfr.mantissa(name, Fraction(n, 8), frac_bits=3, rounding=rounding) for n in raws
    ]


@pytest.mark.parametrize("name", ["exp", "tanh", "gelu"])
def test_a_much_used_table_is_unpacked_and_changes_no_bit(name, monkeypatch):
    monkeypatch.setattr(tabulation, "_elements_seen", tabulation.Counter())
    tabulation._unpacked.cache_clear()
    raws = np.arange(-20 << 12, 10 << 12)
    function = getattr(ft.Tensor.from_raw(raws, ft.fixed_format(12, 30)), name)
    packed = function().raw
    assert tabulation._unpacked.cache_info().currsize == 0
    *_, whole = (function().raw for _ in range(20))
    assert tabulation._unpacked.cache_info().currsize == 1
    assert np.array_equal(whole, packed)
    assert whole[::499].tolist() == [
        mpfr.mantissa(name, Fraction(int(n), 1 << 12), frac_bits=12) for n in raws[::499]
    ]


@pytest.mark.parametrize("name", ["erf", "gelu", "gelu_tanh", "sigmoid", "tanh"])
@pytest.mark.parametrize("rounding", ["half_even", "floor"])
def test_beyond_its_table_a_function_rounds_as_at_the_ends(name, rounding):
    (span,) = [span for function, span in tabulation._spans.items() if function.__name__ == name]
    frac_bits = span.tail_bits - 1  # the finest format that relies on it
    for end in (span.low, span.high):
        found = {
            mpfr.mantissa(name, x, frac_bits=frac_bits, rounding=rounding)
            - span.is_ramp * (max(x, 0) * 2**frac_bits)
            for x in (end * Fraction(n, 8) for n in (8, 9, 12, 16, 24))
        }
        assert len(found) == 1


@pytest.mark.parametrize("name", ["asin", "acos"])
def test_a_table_that_spans_the_domain(name):
    raws = np.arange(-1 << 14, (1 << 14) + 1)
    x = ft.Tensor.from_raw(raws, fixed := ft.fixed_format(14, 30))
    assert getattr(x, name)().raw[::256].tolist() == [
        mpfr.mantissa(name, Fraction(int(n), 1 << 14), frac_bits=14) for n in raws[::256]
    ]
    assert any(key[0][0].__name__ == name for key in tabulation._tables)
    with pytest.raises(ValueError, match=r"not defined for 1.5 at index \[2\]"):
        getattr(ft.Tensor([0, 1, 1.5], fixed), name)()


def test_each_alpha_of_swish_has_its_own_table():
    x = ft.Tensor(np.arange(-9 << 8, 9 << 8) / 256, ft.fixed_format(8, 20))
    for alpha in (1, 0.25):
        wanted = np.rint(256 * x.numpy() / (1 + np.exp(-alpha * x.numpy())))
        assert ft.ops.swish(x, alpha=alpha).raw.tolist() == wanted.tolist()


def test_asymptotes_and_exact_results_under_floor():
    with ft.arithmetic("floor"):
        assert ft.FP16x16(1000).tanh().raw == 65535
        assert ft.FP16x16(-1000).tanh().raw == -65536
        assert ft.FP16x16(-60000).exp().raw == 0
        assert ft.FP16x16(-60000).gelu().raw == -1
        assert ft.FP64x64.from_raw(1).sin().raw == 0
        assert ft.FP16x16(1000).log10() == 3
        assert ft.FP16x16(0.125).log2() == -3


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalar_and_empty_shapes(shape, engine):
    assert (
        ft.Tensor(np.ones(shape), ft.FP16x16).log().identical(ft.Tensor(np.zeros(shape), "FP16x16"))
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *itertools.product(("log", "log2", "log10"), (0, -2.5)),
        *[("log1p", -1), ("asin", 1.5), ("acos", -1.5), ("acosh", 0.5), ("atanh", 1)],
    ],
)
def test_domain_errors_name_the_value_and_index(name, value):
    fine = 2 if name == "acosh" else 0.5
    x = ft.Tensor([[fine, fine], [value, fine]], ft.FP16x16)
    with pytest.raises(ValueError, match=rf"{name} is not defined for {value} at index \[1, 0\]"):
        getattr(x, name)()


def test_overflow_names_the_true_value_and_a_format():
    with pytest.raises(OverflowError, match=r"485165195\.4 at index \[1\].*FP16x16W would hold"):
        ft.Tensor([1, 20], ft.FP16x16).exp()
    with pytest.raises(OverflowError, match=r"beyond 2\^256.*no format would"):
        ft.FP16x16(-60000).sinh()
    with pytest.raises(OverflowError, match="65536 overflows"):
        ft.FP16x16(16).exp2()


@pytest.mark.parametrize(
    ("compute", "values", "message"),
    [
        (ft.ops.exp, [1, 12, 30], r"1\.068647458e\+13 at index \[2\].*FP16x16W would hold"),
        (ft.ops.sinh, [[13, 0], [-20, 14]], r"-242582597\.7 at index \[1, 0\]"),
        (ft.ops.exp, [12, 500, 30], r"beyond 2\^256 at index \[1\]"),
        (lambda x: x ** ft.Tensor([[2.5], [3]], ft.FP16x16), [400, 100], r"^64000000 .*\[1, 0\]"),
    ],
)
def test_overflow_names_the_largest_of_several_values(compute, values, message):
    with pytest.raises(OverflowError, match=message):
        compute(ft.Tensor(values, ft.FP16x16))


LIMITS = {
    **dict.fromkeys(["exp", "exp2", "softplus"], (0,)),
    **dict.fromkeys(["erf", "tanh", "sign"], (-1, 1)),
    "expm1": (-1,),
    "sigmoid": (0, 1),
    "reciprocal": (0, 0),
}


@pytest.mark.parametrize("rounding", ["half_even", "floor"])
@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP64x64])
def test_a_finite_limit_is_the_value_at_infinity(dtype, rounding):
    x = ft.Tensor([0.5, -math.inf, math.inf], dtype)
    with ft.arithmetic(rounding=rounding):
        for name, limits in LIMITS.items():
            first, *others = getattr(x[: 1 + len(limits)], name)().tolist()
            assert (first, tuple(others)) == (getattr(x[0].item(), name)(), limits)
        angles = x[1:].atan().raw.tolist()
    settings = {"frac_bits": dtype.frac_bits, "rounding": rounding}
    assert angles == [mpfr.mantissa("asin", sign, **settings) for sign in (-1, 1)]


def test_a_limit_must_fit_the_format():
    with pytest.raises(OverflowError):
        ft.fixed_format(5, 5)(math.inf).tanh()


def test_no_other_function_takes_an_infinity():
    assert ft.Tensor([-math.inf, 0], ft.FP16x16).exp().tolist() == [0, 1]
    assert ft.fixed_format(5, 5)(-math.inf).exp() == 0
    for name, value in [("exp", math.inf), ("exp", math.nan), ("sin", -math.inf)]:
        with pytest.raises(ft.FixtensorError, match=r"infinity|NaN"):
            getattr(ft.FP16x16(value), name)()
