"""Functions that a table of polynomials cannot hold, in terms of those that it can."""

from collections.abc import Mapping

from fixtensor.fixedpoint.arithmetic import is_to_nearest
from fixtensor.fixedpoint.errors import DomainError, UnsupportedError
from fixtensor.fixedpoint.functions import approximate
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.intrinsics import maximum, minimum, where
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
    return _power(step, known, recorder, *operands) if function.name == "signed_power" else None


def _static(variable: Variable) -> tuple[int, int]:
    return variable.low, variable.high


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
