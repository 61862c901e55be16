"""Functions that a table of polynomials cannot hold, in terms of those that it can."""

from collections.abc import Mapping

from fixtensor.fixedpoint.arithmetic import is_to_nearest
from fixtensor.fixedpoint.errors import DomainError, UnsupportedError
from fixtensor.fixedpoint.functions import approximate
from fixtensor.fixedpoint.functions.correct_rounding import correctly_rounded
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.intrinsics import clamp, maximum, minimum, sign, where
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.recording import Recorder, Symbolic
from fixtensor.fixedpoint.program.steps import Step, Variable
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.proofs.circuits.functions import pieces
from fixtensor.proofs.ranges.intervals import Interval


class UndecidedError(DomainError):
    """Marks the check that both ends of an enclosure round alike."""


def rewritten(
    step: Step, known: Mapping[Variable, Interval], recorder: Recorder
) -> Integers | None:
    """Record other steps for a function, unless it can stay."""
    function, operands = step.operation, [Symbolic(recorder, x) for x in step.variables]
    assert isinstance(function, steps.Function)
    if function.definition and function.name == "exponential_unit":
        (x,), (slope, *_) = operands, function.definition.constants
        if slope != 1 and known[x.variable].ends()[1] > 0:  # its line has ties
            line = Exact(maximum(x, 0), function.definition.denominator) * slope
            curve = recorder.add(function, [minimum(x, 0)], x.shape, _static(step.output))
            total: Integers = curve + line.mantissas(function.frac_bits, function.rounding)
            return total
    if function.monotonicity and (unit := function.monotonicity.factor_unit):
        return _gated(step, known, recorder, unit, *operands)
    return _power(step, known, recorder, *operands) if function.name == "signed_power" else None


def _static(variable: Variable) -> tuple[int, int]:
    return variable.low, variable.high


def _gated(
    step: Step,
    known: Mapping[Variable, Interval],
    recorder: Recorder,
    unit: int,
    x: Symbolic,
    factor: Symbolic,
) -> Integers:
    """An activation times a factor. The activation lies strictly between zero and its argument."""
    function = step.operation
    assert isinstance(function, steps.Function)
    assert function.definition
    activation, (*constants, _), denominator, ceiling, _ = function.definition
    frac_bits, rounding = function.frac_bits, function.rounding
    if 0 in constants:  # a swish with no slope is half of its argument, and has ties
        half: Integers = Exact(x * factor, 2 * denominator * unit).mantissas(frac_bits, rounding)
        return half
    largest = max(map(abs, known[factor.variable].ends())) // unit
    fine_bits = frac_bits + pieces.GUARD_BITS + 2 + largest.bit_length()
    operands = Exact(x, denominator), *constants
    near = abs(correctly_rounded(activation, operands, fine_bits, ceiling=ceiling))
    asymptote = abs(x) * ((1 << fine_bits) // denominator)
    least, most = maximum(near - 1, 0), minimum(near + 1, asymptote)
    # No boundary lies between an end that is never reached and the point half a unit inside it.
    size, direction = abs(factor), sign(x) * sign(factor)
    ends = (direction * end for end in (2 * least * size + 1, 2 * most * size - 1))
    divisor = unit << (fine_bits - frac_bits + 1)
    first, second = (round_quotient(end, divisor, rounding) for end in ends)
    recorder.checked(second - first, 0, 0, UndecidedError)
    cap = 1 << (ceiling + frac_bits)
    result: Integers = clamp(first, -cap, cap)
    return result


def _power(
    step: Step,
    known: Mapping[Variable, Interval],
    recorder: Recorder,
    size: Symbolic,
    exponent: Symbolic,
    is_negative: Symbolic,
) -> Integers:
    """exp(y log x), with a logarithm so fine that its error moves that by under half a unit."""
    function = step.operation
    assert isinstance(function, steps.Function)
    assert function.definition
    if not is_to_nearest(function.rounding):
        raise UnsupportedError(
            f"under {function.rounding}, a power such as 4^0.5 lies on a rounding boundary, so no "
            "circuit is known unless its base or its exponent is one number; round to nearest"
        )
    _, (y, _), denominator, ceiling, _ = function.definition
    extra = pieces.GUARD_BITS + 2
    largest, steepest = (max(map(abs, known[x].ends())) for x in (step.output, exponent.variable))
    bits = (largest + 1).bit_length() + extra + (steepest // y.denominator).bit_length() + 2
    logarithm = approximate("log", Exact(size, denominator), bits) * Exact(exponent, y.denominator)
    # As 0.7 > log 2, a power beyond that is capped anyway.
    near = approximate("exp", logarithm.minimum(7 * ceiling // 10 + 1), function.frac_bits + extra)
    first, second = (round_quotient(near.numerator + n, 1 << extra, "half_up") for n in (-1, 1))
    recorder.checked(second - first, 0, 0, UndecidedError)
    result = minimum(first, 1 << (ceiling + function.frac_bits))
    signed: Integers = where(is_negative, -result, result)
    return signed
