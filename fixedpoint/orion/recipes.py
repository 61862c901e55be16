"""Orion's scalar functions, step for step, with their defects."""

from collections.abc import Callable, Sequence
from fractions import Fraction

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import Rounding
from fixtensor.fixedpoint.errors import DomainError, at_index
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.formulas.formula import LookupTable
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints, first_true
from fixtensor.fixedpoint.integers.intrinsics import (
    assume_within,
    clamp,
    isqrt,
    lookup,
    minimum,
    sign,
    where,
)
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.mantissas.infinities import forbid_nan
from fixtensor.fixedpoint.orion.constants import Segments, constants_of, require_built_in
from fixtensor.fixedpoint.orion.number import Number, panic_if
from fixtensor.fixedpoint.orion.panics import PANIC, StepFailed
from fixtensor.fixedpoint.rationals.array import approximately
from fixtensor.fixedpoint.shapes import broadcast_shape


def _whole(a: Number, rounding: Rounding) -> Number:
    return a.checked(round_quotient(a.raw, a.fmt.one, rounding) * a.fmt.one, "the whole number")


@formula
def _remainder(a: Number, b: Number) -> Number:
    return a - _whole(a / b, "floor") * b


@formula
def _sign(a: Number) -> Number:
    if a.fmt.name in ("FP32x32", "FP64x64"):
        panic_if(a.raw == a.raw, DomainError, "it has no sign in this format; compare with zero")
    return a.like(sign(a.raw) * a.fmt.one)


@formula
def _sqrt(a: Number) -> Number:
    panic_if(a.raw < 0, DomainError, "it takes the root of a negative number; clip the argument")
    if a.fmt.name == "FP64x64":
        return a.like(isqrt(a.raw) << 32)
    square = a.raw * a.fmt.one
    if a.fmt.name.endswith("W"):
        square = a.checked(square, "the argument of a root, scaled up by one,").raw
    return a.like(isqrt(square))


# Exponentials and logarithms


def _horner(coefficients: Sequence[int], t: Number) -> Number:
    value = t.like(coefficients[0])
    for coefficient in coefficients[1:]:
        value = value * t + t.like(coefficient)
    return value


@formula
def _exp2(a: Number) -> Number:
    known, one = constants_of(a.fmt), a.fmt.one
    whole, fraction = divmod(abs(a.raw), one)
    power = a.checked(one << minimum(whole, known.exp2_cap), "the power of two inside exp")
    return (power * _horner([*known.exp2_poly, one], a.like(fraction))).inverted_if(a.raw < 0)


@formula
def _exp(a: Number) -> Number:
    return _exp2(a.like(constants_of(a.fmt).log2_e) * a)


@formula
def _log2(a: Number) -> Number:
    fmt, known = a.fmt, constants_of(a.fmt)
    panic_if(a.raw <= 0, DomainError, "it takes the logarithm of zero or less; clip the argument")
    raw = a.inverted_if(a.raw < fmt.one).raw
    exponent = clamp((raw >> fmt.frac_bits).bit_length() - 1, 0, known.log2_cap)
    why = "the shift brings it below 2, except that the wide formats can pass the cap"
    reduced = assume_within(
        raw >> exponent, 0, max(2 * fmt.one, fmt.infinity >> known.log2_cap), why
    )
    is_shortcut = raw == (fmt.one if fmt.name == "FP64x64" else fmt.one << exponent)
    fraction = _horner(known.log2_poly, a.like(reduced)).only_if(is_shortcut == 0, 0)
    return (fraction + a.like(exponent * fmt.one)).negated_if(a.raw < fmt.one)


@formula
def _ln(a: Number) -> Number:
    return a.like(constants_of(a.fmt).ln_2) * _log2(a)


def _power(a: Number, b: Number) -> Number:
    count, fraction = divmod(abs(b.raw), b.fmt.one)
    count = where(fraction, 0, count)
    x, y = a.inverted_if((b.raw < 0) & (fraction == 0)), a.like(a.fmt.one)
    while first_true(count > 1) is not None:
        x, y, count = _square_and_multiply(x, y, count)
    power = (x * y).only_if(count, 1)
    if first_true(fraction) is None:
        return power
    return _exp(b * _ln(a.only_if(fraction, 1))).only_if(fraction, power)


@formula
def _square_and_multiply(x: Number, y: Number, count: Ints) -> tuple[Number, Number, Ints]:
    goes_on = count > 1
    return x * x.only_if(goes_on, 1), y * x.only_if(goes_on & count, 1), count >> goes_on


@formula
def _sinh(a: Number) -> Number:
    power = _exp(a)
    return (power - 1 / power) / 2


@formula
def _cosh(a: Number) -> Number:
    power = _exp(a)
    return (power + 1 / power) / 2


@formula
def _tanh(a: Number) -> Number:
    power = _exp(a)
    return (power - 1 / power) / (power + 1 / power)


# Tables


def _entry(table: LookupTable, row: Ints) -> Ints:
    return lookup(table, Integers.of(row)).item() if isinstance(row, int) else lookup(table, row)


def _interpolated(segments: Segments, x: Ints, fmt: Format) -> Ints:
    row = x // segments.step
    offset = x - _entry(segments.starts, row)
    reason = "the argument falls into a gap of its lookup table; no remedy but another argument"
    panic_if(offset < 0, DomainError, reason)
    share = offset * fmt.one // segments.step
    return _entry(segments.values, row) + share * _entry(segments.rises, row) // fmt.one


@formula
def _sin(a: Number) -> Number:
    known = constants_of(a.fmt)
    half_turns, x = divmod(abs(a.raw) % known.two_pi, known.pi)
    height = _interpolated(known.sines, where(x >= known.half_pi, known.pi - x, x), a.fmt)
    return a.like(height).negated_if((a.raw < 0) ^ (half_turns == 1))


@formula
def _cos(a: Number) -> Number:
    return _sin(a.like(constants_of(a.fmt).half_pi) - a)


@formula
def _atan(a: Number) -> Number:
    known, is_inverted = constants_of(a.fmt), abs(a.raw) > a.fmt.one
    t, k = abs(a).inverted_if(is_inverted), a.like(known.inv_sqrt3)
    is_shifted = t.raw > known.atan_threshold
    t = ((t - k) / (1 + t * k)).only_if(is_shifted, t)
    angle = _interpolated(known.arctangents, abs(t.raw), a.fmt)
    angle += where(is_shifted, known.sixth_pi, 0) - where(is_inverted, known.half_pi, 0)
    return a.like(abs(angle)).negated_if(a.raw < 0)


@formula
def _asin(a: Number) -> Number:
    is_inside = abs(a.raw) != a.fmt.one
    x, right_angle = a.only_if(is_inside, 0), a.like(constants_of(a.fmt).half_pi)
    return _atan(x / _sqrt(1 - x * x)).only_if(is_inside, right_angle.negated_if(a.raw < 0))


@formula
def _acos(a: Number) -> Number:
    angle = _asin(_sqrt(1 - a * a))
    return (a.like(constants_of(a.fmt).pi) - angle).only_if(a.raw < 0, angle)


@formula
def _erf(a: Number) -> Number:
    """A staircase; a binary search finds the first step that ends at or beyond the argument."""
    known, row = constants_of(a.fmt), 0
    for bit in reversed(range(len(known.erf_ends.array).bit_length())):
        row += (_entry(known.erf_ends, row + (1 << bit) - 1) < abs(a.raw)) << bit
    return a.like(_entry(known.erf_values, row)).negated_if(a.raw < 0)


@formula
def _relative_difference(a: Number, b: Number) -> Number:
    return (a - b) / a.only_if(a.raw, 1)


RECIPES: dict[str, Callable[..., Number]] = {
    "mod": _remainder,
    "pow": _power,
    "round": formula(lambda a: _whole(a, "half_away")),
    "sign": _sign,
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": _exp2,
    "log": _ln,
    "log2": _log2,
    "log10": formula(lambda a: a.like(constants_of(a.fmt).log10_2) * _log2(a)),
    "sin": _sin,
    "cos": _cos,
    "tan": formula(lambda a: _sin(a) / _cos(a)),
    "asin": _asin,
    "acos": _acos,
    "atan": _atan,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "asinh": formula(lambda a: _ln(a + _sqrt(a * a + 1))),
    "acosh": formula(lambda a: _ln(a + _sqrt(a * a - 1))),
    "atanh": formula(lambda a: _ln((1 + a) / (1 - a)) / 2),
    "erf": _erf,
    "sigmoid": formula(lambda a: 1 / (1 + _exp(-a))),
    "softplus": formula(lambda a: _ln(1 + _exp(a))),
    "relative_eq": _relative_difference,
}


def evaluate(name: str, operands: Sequence[Integers], fmt: Format) -> Integers:
    """Apply one of `RECIPES` to each element of the broadcast operands."""
    require_built_in(fmt)
    shape = broadcast_shape(*(operand.shape for operand in operands))
    for operand in operands:
        forbid_nan(operand, fmt)
    spread = [moves.broadcast(operand, shape) for operand in operands]
    try:
        # A scalar runs on Python's ints, which is faster than tracing the recipe for its width.
        raw = RECIPES[name](*(Number(x if shape else x.item(), fmt) for x in spread)).raw
    except StepFailed as failure:
        index = failure.index
        shown = ", ".join(approximately(Fraction(x.item(index), fmt.one)) for x in spread)
        raise failure.kind(
            f"{PANIC} on {name}({shown}){at_index(index)} in {fmt.name}: {failure.reason}"
        ) from None
    return raw if isinstance(raw, Integers) else Integers.of(raw)
