"""Shows that a condition never holds, where its parts each may: x = 0 and x > 0, say.

The condition is spelled as alternatives, each of which needs several truth values at once. Those
are assumed, which narrows what they are made of; and an alternative falls if nothing is left.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice, product
from typing import TypeAlias

from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import where
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Operand, Step
from fixtensor.fixedpoint.views import Broadcast
from fixtensor.proofs.ranges.intervals import NEGATED, Interval, is_anywhere

Image: TypeAlias = Callable[[Step, Callable[[Operand], Interval]], Interval]
Assumptions: TypeAlias = list[tuple[Operand, int]]

_MOST_STEPS, _MOST_ALTERNATIVES = 500, 200
_FOLLOWED = steps.Elementwise, steps.Round, steps.Check, Broadcast


def steps_behind(condition: Operand, sources: Mapping[Operand, Step]) -> dict[Operand, Step]:
    """The nearest of the elementwise steps that lead to a condition, by their outputs."""
    found: dict[Operand, Step] = {}
    waiting = [condition]
    for operand in waiting:
        step = sources.get(operand)
        is_new = operand not in found and len(found) < _MOST_STEPS
        if step and is_new and isinstance(step.operation, _FOLLOWED):
            found[operand] = step
            waiting += step.inputs
    return found


def never_holds(
    condition: Operand,
    behind: Mapping[Operand, Step],
    of: Callable[[Operand], Interval],
    image: Image,
) -> bool:
    """`behind` has the steps in the order of the program."""
    alternatives = list(islice(_alternatives(condition, 1, behind, of), _MOST_ALTERNATIVES + 1))
    return len(alternatives) <= _MOST_ALTERNATIVES and all(
        _Supposition(behind, of, image).is_absurd(each) for each in alternatives
    )


def _alternatives(
    operand: Operand, truth: int, behind: Mapping[Operand, Step], of: Callable[[Operand], Interval]
) -> Iterator[Assumptions]:
    def given(part: Operand, truth: int) -> Iterator[Assumptions]:
        return _alternatives(part, truth, behind, of)

    low, high = of(operand).ends()
    if not low <= truth <= high:
        return
    step = behind.get(operand)
    match (
        step if step and low < high and not any(of(x).leaves(0, 1) for x in step.inputs) else None
    ):
        case Step(steps.Elementwise("narrow" | "store") | Broadcast(), (same,)):
            yield from given(same, truth)
        case Step(steps.Elementwise("sub"), (1, opposite)):
            yield from given(opposite, 1 - truth)
        case Step(steps.Elementwise("and" | "or" as op), (a, b)) if truth == (op == "and"):
            sides = (islice(given(x, truth), _MOST_ALTERNATIVES + 1) for x in (a, b))
            yield from (first + second for first, second in product(*sides))
        case Step(steps.Elementwise("and" | "or"), (a, b)):
            yield from given(a, truth)
            yield from given(b, truth)
        case _:
            yield [(operand, truth)]


class _Supposition:
    def __init__(
        self, behind: Mapping[Operand, Step], of: Callable[[Operand], Interval], image: Image
    ) -> None:
        self._behind, self._proved, self._image = behind, of, image
        self._assumed: dict[Operand, Interval] = {}
        self._is_possible: Ints = 1

    def is_absurd(self, assumptions: Assumptions) -> bool:
        for operand, truth in assumptions:
            self._narrow(operand, truth, truth)
        for _ in range(2):
            for step in reversed(list(self._behind.values())):
                if step.output in self._assumed:
                    self._narrow_inputs(step)
            if not is_anywhere(self._is_possible):
                return True
            for step in self._behind.values():
                if not self._assumed.keys().isdisjoint(step.inputs):
                    is_copy = isinstance(step.operation, steps.Check | Broadcast)
                    image = self._of(step.inputs[0]) if is_copy else self._image(step, self._of)
                    self._narrow(step.output, *image)
        return not is_anywhere(self._is_possible)

    def _of(self, operand: Operand) -> Interval:
        return self._assumed.get(operand) or self._proved(operand)

    def _narrow(self, operand: Operand, low: Ints, high: Ints) -> None:
        """Where nothing is left, an end stands in."""
        before = self._of(operand)
        self._is_possible &= (low <= before.high) & (high >= before.low) & (low <= high)
        if not isinstance(operand, int):
            ends = Interval(low, where(low <= high, high, low))
            self._assumed[operand] = ends.within(*before)

    def _narrow_inputs(self, step: Step) -> None:
        low, high = self._of(step.output)
        match step.operation, step.inputs:
            case steps.Elementwise("narrow" | "store") | steps.Check() | Broadcast(), (x,):
                self._narrow(x, low, high)
            case steps.Elementwise("add"), (a, b):
                for x, other in (a, self._of(b)), (b, self._of(a)):
                    self._narrow(x, low - other.high, high - other.low)
            case steps.Elementwise("sub"), (a, b):
                self._narrow(a, low + self._of(b).low, high + self._of(b).high)
                self._narrow(b, self._of(a).low - high, self._of(a).high - low)
            case steps.Elementwise("mul"), (x, int(factor)) if factor > 0:
                self._narrow(x, -(-low // factor), high // factor)
            case steps.Elementwise("shl"), (x, int(places)):
                self._narrow(x, -(-low >> places), high >> places)
            case steps.Round(), (x, int(divisor)):
                self._narrow(x, (low - 1) * divisor + 1, (high + 1) * divisor - 1)
            case steps.Elementwise("max"), (x, int(edge)):
                self._narrow(x, where(low > edge, low, self._of(x).low), high)
            case steps.Elementwise("min"), (x, int(edge)):
                self._narrow(x, low, where(high < edge, high, self._of(x).high))
            case steps.Elementwise("abs"), (x,):
                self._narrow(x, -high, high)
            case steps.Elementwise("compare", relation), (a, b):
                truth, most = Interval(low, high).ends()
                if truth == most:
                    self._relate(a, relation if truth else NEGATED[relation], b)

    def _relate(self, a: Operand, relation: str, b: Operand) -> None:
        if relation in ("<", "<=", "=="):
            self._order(a, b, relation == "<")
        if relation in (">", ">=", "=="):
            self._order(b, a, relation == ">")

    def _order(self, lesser: Operand, greater: Operand, is_strict: bool) -> None:
        least, most = self._of(lesser).low, self._of(greater).high
        self._narrow(lesser, least, most - is_strict)
        self._narrow(greater, least + is_strict, most)
