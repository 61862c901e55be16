"""Leaves out a softmax of which only the winner is wanted, wherever no bit can change."""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Operand, Step, Variable
from fixtensor.proofs.ranges.shares import unchanged


def without_needless_softmaxes(program: Iterable[Step]) -> Iterator[Step]:
    """Have each argmax of shares read their scores, if the same one wins there."""
    sources: dict[Operand, Step] = {}
    for step in program:
        sources[step.output] = step
        match step:
            case Step(steps.Reduce("argmax", axes), (shares,)):
                step = step._replace(inputs=(_scores_of(shares, axes, sources) or shares,))
        yield step


def _scores_of(shares: Operand, axes: object, sources: Mapping[Operand, Step]) -> Operand | None:
    """Find the x of round(k w / sum(w)), for weights w that fall with min(max(x) - x, cap).

    Rounding can give a lower score the share of the highest, and the earlier then wins. So x is
    given only if the least gap in it moves a share by more than a unit, even at the largest sum.
    """

    match _made(_unscaled(shares, sources)[0], sources, 2):
        case (
            steps.Round(),
            (steps.Elementwise("mul"), (Variable() as weights,), (int(whole),)),
            (steps.Reduce("sum", tuple(over)), (summed,)),
        ) if weights is summed and over == axes:
            terms = math.prod(weights.shape[axis] for axis in over)
        case _:
            return None
    match _made(weights, sources, 3):
        case (
            steps.Function("weight", evaluate=evaluate),
            (
                steps.Elementwise("min"),
                (steps.Elementwise("sub"), (Variable() as peak,), (Variable() as converted,)),
                (int(cap),),
            ),
        ) if _made(peak, sources, 1) == (steps.Reduce("max", over), (converted,)):
            scores, least_gap = _unscaled(converted, sources)
        case _:
            return None
    gaps = Integers.of(np.array([0, min(least_gap, cap)], object))
    most, second = evaluate(gaps).objects()
    return scores if (most - second) * whole > terms * most else None


def _unscaled(operand: Operand, sources: Mapping[Operand, Step]) -> tuple[Operand, int]:
    """Undo any conversion to a finer format, and give its factor."""
    match _made(operand, sources, 1):
        case steps.Elementwise("mul"), (Variable() as coarse,), (int(factor),) if factor > 0:
            source, earlier = _unscaled(coarse, sources)
            return source, earlier * factor
    return operand, 1


def _made(operand: Operand, sources: Mapping[Operand, Step], depth: int) -> tuple[object, ...]:
    """The operation that makes a value, and then its operands, each as such a tuple again."""
    source = sources.get(operand := unchanged(operand, sources))
    if not (source and depth):
        return (operand,)
    return source.operation, *(_made(x, sources, depth - 1) for x in source.inputs)
