"""Correct rounding: enclose each result, and redo more precisely those whose ends round apart."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic, Rounding
from fixtensor.fixedpoint.errors import RangeError, at_index
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.formulas.settings import is_portable
from fixtensor.fixedpoint.formulas.symbol import lift
from fixtensor.fixedpoint.functions.balls import Enclosure, Goal
from fixtensor.fixedpoint.functions.domains import checked_argument
from fixtensor.fixedpoint.functions.estimates import Estimation, estimation_of
from fixtensor.fixedpoint.functions.monotonicity import monotonicity_of
from fixtensor.fixedpoint.functions.series import MOST_BITS
from fixtensor.fixedpoint.functions.tabulation import tabulation
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints, common_arrays, forbid
from fixtensor.fixedpoint.integers.intrinsics import clamp
from fixtensor.fixedpoint.integers.reductions import first_extreme
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.mantissas.fitting import fitted, overflow_error
from fixtensor.fixedpoint.program.recording import recorder_among
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array, Shape

# Takes a Goal and the operands: Exacts, the first of which is an array, and hashable constants.
Function: TypeAlias = Callable[..., Enclosure]

# Takes the operands' values at one element. Returns the result if it may lie on a boundary.
RationalCase: TypeAlias = Callable[..., Fraction | None]

# An enclosure is about 32 units wide, so the first attempt leaves one element in 2^13 open.
GUARD_BITS = 18
_FEWEST_FILTERED, _HIGHEST_FILTERED = 1 << 15, 64  # elements, and whole bits
REPORTED_BITS = 256  # an overflow is given its value up to this size


def correctly_rounded(
    function: Function,
    operands: tuple[Any, ...],
    frac_bits: int,
    rounding: Rounding = "half_even",
    ceiling: int = MOST_BITS,
    rational_case: RationalCase | None = None,
) -> Integers:
    """The mantissas of a function's results; magnitudes beyond 2^ceiling come as 2^ceiling."""

    def settled(operands: tuple[Any, ...], bits: int, filtered: Filtered | None = None) -> Integers:
        if filtered and math.prod(operands[0].shape) >= _FEWEST_FILTERED:
            mantissas, is_open = _filtered_attempt(filtered, operands[0].numerator)
        else:
            goal = Goal(bits, ceiling)
            mantissas, is_open = _attempt(function, operands, goal, frac_bits, rounding)
        assert isinstance(mantissas, Integers)
        if not is_open.bits:
            return mantissas
        shape, positions = mantissas.shape, np.flatnonzero(is_open.array)
        if rational_case is not None:
            known = _rational_results(rational_case, _picked(operands, shape, positions))
            is_known = np.array([value is not None for value in known])
            results = Exact.of(np.array(known, dtype=object)[is_known])
            rounded = _capped(results.mantissas(frac_bits, rounding), frac_bits + ceiling)
            mantissas = _patched(mantissas, positions[is_known], rounded)
            positions = positions[~is_known]
        if not positions.size:
            return mantissas
        again = settled(_picked(operands, shape, positions), 2 * bits)
        return _patched(mantissas, positions, again)

    def computed(*operands: Any, filtered: Filtered | None = None) -> Integers:
        return settled(tuple(map(_coarsely_bounded, operands)), frac_bits + GUARD_BITS, filtered)

    x, *others = operands
    if isinstance(x.numerator, int):
        x = Exact(Integers.of(x.numerator), x.denominator, x.divisor)
    table = tabulation(function, (x, *others), frac_bits, rounding, ceiling, computed)
    filtered = None if others else filtered_form(function, x, frac_bits, rounding, ceiling)
    if (recorder := recorder_among(operands)) and recorder.is_for_scalars:
        goal = Goal(frac_bits + GUARD_BITS, ceiling)
        low, is_open = _attempt(function, (x, *others), goal, frac_bits, rounding)
        recorder.checked(is_open, 0, 0, RangeError)
        assert isinstance(low, Integers)
        return low
    if recorder:

        def compute(*operands: Any) -> Integers:
            return correctly_rounded(
                function, operands, frac_bits, rounding, ceiling, rational_case
            )

        if recorder.is_for_proofs:
            operands = checked_argument(function, x), *others
        monotonicity = monotonicity_of(function, operands, frac_bits, ceiling)
        return recorder.function(
            function,
            frac_bits,
            rounding,
            ceiling,
            compute,
            operands,
            monotonicity,
            table if table and table.is_quick else filtered,
            rational_case,
        )
    if not table or not table.pays(x.numerator.array.size):
        return computed(x, *others, filtered=filtered)
    mantissas: Integers = table(x.numerator)
    if table.is_whole or not (is_beyond := _is_beyond(x.numerator, table.first, table.last)).bits:
        return mantissas
    if table.is_domain:
        return computed(x, *others)  # which words the error
    positions = np.flatnonzero(is_beyond.array)
    return _patched(mantissas, positions, computed(*_picked((x, *others), x.shape, positions)))


@dataclass(frozen=True)
class Filtered:
    """A function as one formula: an estimate, and where that is in doubt one long attempt.

    Called, it forbids an argument that is still open, as one in 2^40 is. A plan then leaves its run
    to the operators.
    """

    function: Function
    rounding: Rounding
    ceiling: int
    estimation: Estimation

    def __call__(self, numerator: Ints) -> Ints:
        mantissa, is_open = _filtered_attempt(self, numerator)
        forbid(is_open, lambda _: RangeError("a function's result needs more bits"))
        return mantissa


def filtered_form(
    function: Function, x: Exact, frac_bits: int, rounding: Rounding, ceiling: int
) -> Filtered | None:
    found = estimation_of(function, x, frac_bits, rounding)
    if not found or ceiling > _HIGHEST_FILTERED or is_portable():
        return None
    return Filtered(function, rounding, ceiling, found)


@formula
def _filtered_attempt(form: Filtered, numerator: Ints) -> tuple[Ints, Ints]:
    """Near 0, a result may miss a tie only by the argument's cube. So three times the bits."""
    x, frac_bits = Exact(numerator, form.estimation.denominator), form.estimation.frac_bits
    x = x.at_least_zero("its domain") if form.estimation.span[0] == 0 else x
    goal = Goal(frac_bits + max(2 * frac_bits + 12, 48), form.ceiling)
    low, high = _rounded_ends(form.function, (x,), goal, frac_bits, form.rounding)
    for end in (low, high):
        form.estimation.note(end, numerator)
    return low, low != high


@formula
def _is_beyond(numerator: Ints, first: int, last: int) -> Ints:
    return (numerator < first) | (numerator > last)


@formula
def _attempt(
    function: Function, operands: tuple[Any, ...], goal: Goal, frac_bits: int, rounding: Rounding
) -> tuple[Ints, Ints]:
    """Rounding is monotonic, so where both ends round alike, so does all that lies between."""
    low, high = _rounded_ends(function, operands, goal, frac_bits, rounding)
    return low, low != high


def _rounded_ends(
    function: Function, operands: tuple[Any, ...], goal: Goal, frac_bits: int, rounding: Rounding
) -> tuple[Ints, Ints]:
    enclosure = function(goal, *operands)
    low, high = (
        round_quotient(end, 2 << (goal.bits - frac_bits), rounding)
        for end in (enclosure.low, enclosure.high)
    )
    if max(lift(low).bits, lift(high).bits) > frac_bits + goal.ceiling:
        low, high = (_capped(end, frac_bits + goal.ceiling) for end in (low, high))
    return low, high


def _capped(mantissas: Ints, bits: int) -> Ints:
    return clamp(mantissas, -(1 << bits), 1 << bits)


def _coarsely_bounded(operand: Any) -> Any:
    """Each bound gets its own kernel, so bounds go up in steps of four whole bits."""
    if not isinstance(operand, Exact) or isinstance(operand.numerator, int):
        return operand
    point = operand.denominator.bit_length() - 1
    whole = max(-(-(operand.numerator.bits - point) // 4), 1) * 4
    numerator = Integers(operand.numerator.array, point + whole)
    return Exact(numerator, operand.denominator, operand.divisor)


def _picked(operands: tuple[Any, ...], shape: Shape, positions: Array) -> tuple[Any, ...]:
    """The operands of the results at these row-major positions."""

    def pick(part: Any) -> Any:
        if isinstance(part, Integers):
            spread = np.broadcast_to(part.array, shape).squeeze()  # `flat` stops at 32 axes
            return Integers(spread.flat[positions], part.bits)
        return Exact(*map(pick, part.parts())) if isinstance(part, Exact) else part

    return tuple(map(pick, operands))


def _patched(mantissas: Integers, positions: Array, values: Integers) -> Integers:
    """Overwrites `mantissas`, which must be fresh from a kernel."""
    bits = max(mantissas.bits, values.bits)
    if values.bits <= mantissas.bits:
        array, patch = mantissas.array, values.stored_as(mantissas.array.dtype)
    else:
        (array, patch), bits = common_arrays((mantissas, values))
    array = np.require(array, requirements="W")
    array.put(positions, patch)
    return Integers(array, bits)


def _rational_results(case: RationalCase, operands: tuple[Any, ...]) -> list[Fraction | None]:
    return [
        case(*(x.item((i,)) if isinstance(x, Exact) else x for x in operands))
        for i in range(operands[0].shape[0])
    ]


def rounded_function(
    function: Function,
    operands: tuple[Any, ...],
    fmt: Format,
    arithmetic: Arithmetic,
    rational_case: RationalCase | None = None,
) -> Integers:
    """A function's results in a format: rounded once, with the overflow rule applied."""

    def mantissas_below(ceiling: int, operands: tuple[Any, ...]) -> Integers:
        return correctly_rounded(
            function, operands, fmt.frac_bits, arithmetic.rounding, ceiling, rational_case
        )

    mantissas = mantissas_below(fmt.whole_bits, operands)
    may_be_capped = mantissas.bits > fmt.magnitude_bits and not mantissas.recorder
    if arithmetic.overflow == "error" and may_be_capped:
        capped = np.flatnonzero((abs(mantissas) > fmt.infinity).array)
        if capped.size:  # their values are yet to be found
            values = mantissas_below(REPORTED_BITS, _picked(operands, mantissas.shape, capped))
            largest = first_extreme("max", abs(values), 0, keepdims=False).item()
            index = tuple(map(int, np.unravel_index(capped[largest], mantissas.shape)))
            raise capped_overflow(Fraction(values.item((largest,)), fmt.one), index, fmt)
    return fitted(mantissas, fmt, arithmetic)


def capped_overflow(value: Fraction, index: Shape, fmt: Format) -> RangeError:
    """The error for a result that may have been capped at 2^REPORTED_BITS or beyond."""
    if abs(value) < 1 << REPORTED_BITS:
        return overflow_error(value, index, fmt)
    return RangeError(
        f"a magnitude beyond 2^{REPORTED_BITS}{at_index(index)} overflows {fmt.name}; no format "
        "would hold it, so scale the data"
    )
