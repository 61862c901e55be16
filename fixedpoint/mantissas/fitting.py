"""From exact values to mantissas of a format: round once, then check the range."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

from fixtensor.fixedpoint import hints
from fixtensor.fixedpoint.arithmetic import Arithmetic, Rounding
from fixtensor.fixedpoint.errors import RangeError, at_index, with_remedy
from fixtensor.fixedpoint.formats import WIDEST, Format, format_holding
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints, first_true
from fixtensor.fixedpoint.integers.intrinsics import maximum, minimum
from fixtensor.fixedpoint.integers.reductions import extreme
from fixtensor.fixedpoint.program.recording import named, note_scale
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import approximately
from fixtensor.fixedpoint.shapes import Shape

ExactFormula = Callable[..., Exact]


def unchanged(value: Exact) -> Exact:
    """The formula of a value that is already computed."""
    return value


def rounded(
    expression: ExactFormula, operands: tuple[Any, ...], fmt: Format, arithmetic: Arithmetic
) -> Integers:
    """Evaluate an elementwise formula exactly and round it to the format, in one pass."""
    return fitted(
        unbounded(expression, operands, fmt.frac_bits, arithmetic.rounding), fmt, arithmetic
    )


def unbounded(
    expression: ExactFormula, operands: tuple[Any, ...], frac_bits: int, rounding: Rounding
) -> Ints:
    """The rounded mantissas of a formula, whatever their size. This is the division of a hint."""
    mantissas = _round_formula(expression, operands, frac_bits, rounding)
    if hints.are_wanted():
        numerator, divisor = _ratio_of_formula(expression, operands, frac_bits)
        hints.record_division(numerator, divisor, mantissas)
    return mantissas


@formula
def _ratio_of_formula(expression: ExactFormula, operands: tuple[Any, ...], frac_bits: int) -> Ints:
    return expression(*operands).ratio(frac_bits)


@formula
def _round_formula(
    expression: ExactFormula, operands: tuple[Any, ...], frac_bits: int, rounding: Rounding
) -> Ints:
    return expression(*operands).mantissas(frac_bits, rounding)


def fitted(mantissas: Integers | int, fmt: Format, arithmetic: Arithmetic) -> Integers:
    """Apply the overflow rule to finite results of any size."""
    if isinstance(mantissas, int):
        mantissas = Integers.of(mantissas)
    if mantissas.recorder:
        note_scale(mantissas, fmt.one)
    # Every kernel reports its output's bit length, so the usual case costs nothing.
    if mantissas.bits < fmt.magnitude_bits:
        return mantissas
    limit = fmt.largest if arithmetic.has_infinity else fmt.infinity
    if arithmetic.overflow == "error" and mantissas.recorder:
        return mantissas.recorder.checked(mantissas, -limit, limit, RangeError)
    if arithmetic.overflow == "error" and first_true(abs(mantissas) > limit) is not None:
        magnitudes = abs(mantissas)
        largest = extreme("max", magnitudes, tuple(range(len(mantissas.shape))), keepdims=True)
        index = first_true(magnitudes == largest) or ()
        raise overflow_error(Fraction(mantissas.item(index), fmt.one), index, fmt)
    saturated: Integers = _saturated(mantissas, limit)
    return saturated


@formula
def _saturated(mantissas: Ints, limit: int) -> Ints:
    return named("high_limit", minimum(named("low_limit", maximum(mantissas, -limit)), limit))


def overflow_error(value: Fraction, index: Shape, fmt: Format) -> RangeError:
    fault = (
        f"{approximately(value)}{at_index(index)} overflows {fmt.name}, whose values lie below "
        f"{1 << fmt.whole_bits}"
    )
    if not Format(0, WIDEST).holds(value):
        return RangeError(f"{fault}; no format would hold it, so scale the data")
    if fitting := format_holding(value, fmt):
        return with_remedy(RangeError(fault), f"{fitting.name} would hold it")
    remedy = f"no format with {fmt.frac_bits} fraction bits would hold it, so scale the data"
    return with_remedy(RangeError(fault), remedy)
