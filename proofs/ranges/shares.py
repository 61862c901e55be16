"""Shares of a whole, such as a softmax's, add up to about one. Intervals alone cannot see that."""

from collections.abc import Mapping

from fixtensor.fixedpoint.arithmetic import is_to_nearest
from fixtensor.fixedpoint.integers import reductions
from fixtensor.fixedpoint.integers.intrinsics import maximum, minimum
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Operand, Step
from fixtensor.proofs.ranges.intervals import Interval, is_anywhere


def row_total(
    step: Step, sources: Mapping[Operand, Step], known: Mapping[Operand, Interval]
) -> int | None:
    """The most that a row of its output sums to, if that is round(k w / sum(w)) for w >= 0."""
    if not isinstance(step.operation, steps.Round):
        return None
    shape = step.output.shape
    match [sources.get(unchanged(x, sources)) for x in step.inputs]:
        case (
            Step(steps.Elementwise("mul"), (weights, int(whole))),
            Step(steps.Reduce("sum", axes), (summed,)),
        ) if weights is summed and weights in known and axes == (len(shape) - 1,):
            if whole > 0 and not is_anywhere(known[weights].low < 0):
                return whole + (shape[-1] // 2 if is_to_nearest(step.operation.rounding) else 0)
    return None


def unchanged(operand: Operand, sources: Mapping[Operand, Step]) -> Operand:
    """The first variable that has the same values."""
    match sources.get(operand):
        case Step(steps.Check() | steps.Elementwise("narrow" | "store"), (earlier,)):
            return unchanged(earlier, sources)
    return operand


def mixed(total: int, values: Interval) -> Interval:
    """Of shares @ values, for matrices: a mixture lies among its ingredients and zero."""
    rows = (len(values.low.shape) - 2,)
    low = reductions.extreme("min", values.low, rows, keepdims=True)
    high = reductions.extreme("max", values.high, rows, keepdims=True)
    return Interval(minimum(low, 0) * total, maximum(high, 0) * total)


def argument(total: int) -> str:
    return (
        "its weights are rounded shares of their own sum, so none is negative and a row adds up to "
        f"at most {total}; a mixture then lies among zero and its values times that"
    )
