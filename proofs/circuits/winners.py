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

    def made(operand: Operand, depth: int) -> tuple[object, ...]:
        """The operation that makes it, and then its operands, each as a tuple again."""
        source = sources.get(operand := unchanged(operand, sources))
        if not (source and depth):
            return (operand,)
        return source.operation, *(made(x, depth - 1) for x in source.inputs)

    match made(shares, 2):
        case (
            steps.Round(),
            (steps.Elementwise("mul"), (Variable() as weights,), (int(whole),)),
            (steps.Reduce("sum", tuple(over)), (summed,)),
        ) if weights is summed and over == axes:
            terms = math.prod(weights.shape[axis] for axis in over)
        case _:
            return None
    match made(weights, 3):
        case (
            steps.Function("weight", evaluate=evaluate),
            (
                steps.Elementwise("min"),
                (steps.Elementwise("sub"), (Variable() as peak,), (Variable() as scores,)),
                (int(cap),),
            ),
        ) if made(peak, 1) == (steps.Reduce("max", over), (scores,)):
            least_gap = 1
        case _:
            return None
    match made(scores, 1):  # they may come from a coarser format
        case steps.Elementwise("mul"), (Variable() as coarse,), (int(factor),) if factor > 0:
            scores, least_gap = coarse, factor
        case steps.Elementwise("shl"), (Variable() as coarse,), (int(places),):
            scores, least_gap = coarse, 1 << places
    gaps = Integers.of(np.array([0, min(least_gap, cap)], object))
    most, second = evaluate(gaps).objects()
    return scores if (most - second) * whole > terms * most else None
