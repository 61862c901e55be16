"""Takes a program through interval arithmetic, one step after another.

An interval holds for every run that gets that far: past a check, values are those that pass it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple, assert_never

from fixtensor.fixedpoint.errors import (
    DivisionByZeroError,
    FixtensorError,
    InvalidIndexError,
    RangeError,
    located,
)
from fixtensor.fixedpoint.integers import reductions
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import clamp, maximum, minimum
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.interpreter import meaning
from fixtensor.fixedpoint.program.steps import Operand, Program, Step, Variable
from fixtensor.fixedpoint.views import Broadcast, Pad, Reshape, Slice, Taps, Transpose
from fixtensor.proofs.ranges import intervals, shares
from fixtensor.proofs.ranges.contradictions import never_holds, steps_behind
from fixtensor.proofs.ranges.intervals import Interval, at_corners, is_anywhere

Danger = Literal["overflow", "zero divisor", "domain", "index", "unbounded"]

_DANGERS: dict[type[FixtensorError], Danger] = {RangeError: "overflow", InvalidIndexError: "index"}


class Finding(NamedTuple):
    step: Step
    interval: Interval
    """Of the step's output, in its shape."""
    danger: Danger | None
    """How the step may fail."""


def analysed(program: Program, box: Mapping[Variable, Interval]) -> Iterator[Finding]:
    """A finding for each step, for all inputs in the box.

    The box may hold other variables too, with intervals that are proved already.
    """
    analysis = _Analysis(program, box)
    last_reader = {operand: step for step in program.steps for operand in step.inputs}
    done: list[Operand] = []
    node = ""
    for step in program.steps:
        if step.output.node != node:  # until then, a selection may look at them again
            node = step.output.node
            while done:
                if (operand := done.pop()) not in analysis.kept:
                    analysis.known.pop(operand, None)
        with located(node):
            finding = analysis.finding(step)
        finding = finding._replace(interval=box.get(step.output, finding.interval))
        analysis.known[step.output] = finding.interval
        done += [operand for operand in step.inputs if last_reader[operand] is step]
        yield finding


class _Analysis:
    def __init__(self, program: Program, box: Mapping[Variable, Interval]) -> None:
        self.known: dict[Operand, Interval] = {x: box[x].spread(x.shape) for x in program.inputs}
        self._source: dict[Operand, Step] = {step.output: step for step in program.steps}
        self._row_totals: dict[Operand, int] = {}
        self._order = {step.output: number for number, step in enumerate(program.steps)}
        self._behind = {
            step.output: steps_behind(step.inputs[0], self._source)
            for step in program.steps
            if isinstance(step.operation, steps.Check) and step.operation.is_deferred
        }
        self.kept = {
            x for each in self._behind.values() for step in each.values() for x in step.inputs
        }
        """What a later check may look at again."""

    def of(self, operand: Operand) -> Interval:
        return Interval(operand, operand) if isinstance(operand, int) else self.known[operand]

    def finding(self, step: Step) -> Finding:
        operands, output = [self.of(x) for x in step.inputs], step.output
        danger: Danger | None = None
        if total := shares.row_total(step, self._source, self.known):
            self._row_totals[output] = total
        match step.operation:
            case steps.Check(low, high, error):
                interval = operands[0].within(low, high)
                if operands[0].leaves(low, high) and not self._is_refuted(step):
                    danger = self._danger(error, step.inputs[0])
            case steps.Function(monotonicity=None) if not all(x.is_known for x in operands):
                interval, danger = Interval(output.low, output.high), "unbounded"
            case steps.Function():
                try:
                    interval = intervals.function_image(step.operation, operands)
                except FixtensorError as error:
                    if not isinstance(error, ArithmeticError):
                        raise
                    interval = Interval(output.low, output.high)
                    danger = "overflow" if isinstance(error, RangeError) else "domain"
            case steps.Gather(axis):
                size = operands[0].low.shape[axis]
                danger = "index" if operands[1].leaves(-size, size - 1) else None
                interval = _gathered(step, operands[0], operands[1].within(-size, size - 1))
            case _:
                interval = self._image(step, self.of)
        return Finding(step, interval.spread(output.shape), danger)

    def _danger(self, error: type[FixtensorError], condition: Operand) -> Danger:
        if error is DivisionByZeroError or steps.tests_zero(self._source.get(condition)):
            return "zero divisor"
        return _DANGERS.get(error, "domain")

    def _is_refuted(self, check: Step) -> bool:
        if (behind := self._behind.get(check.output)) is None:
            return False
        ordered = dict(sorted(behind.items(), key=lambda item: self._order[item[1].output]))

        def of(x: Operand) -> Interval:
            return self.of(x) if isinstance(x, int) or x in self.known else Interval(x.low, x.high)

        return never_holds(check.inputs[0], ordered, of, self._image)

    def _image(self, step: Step, of: Callable[[Operand], Interval]) -> Interval:
        """For a step that cannot fail."""
        operands, function = [of(x) for x in step.inputs], meaning(step.operation)
        match operation := step.operation:
            case steps.Round():
                numerator, divisor = operands
                return _cut(at_corners(function, numerator, divisor.each(_positive)), step.output)
            case steps.Elementwise("narrow" | "store"):
                return _cut(operands[0], step.output)
            case steps.Check() | steps.Function() | steps.Gather():
                raise AssertionError(f"{operation} can fail")
            case _ if all(x.is_known for x in operands):
                value = function(*(x.low for x in operands))
                return Interval(value, value)
            case steps.Elementwise("select"):
                branches = self._branch(step, True, of), self._branch(step, False, of)
                return intervals.selected(operands[0], *branches)
            case steps.Elementwise("mul") if (dividend := self._dividend(step)) is not None:
                near = intervals.near(of(dividend), operands[1])
                step.output.guarantee = "round(n / d) d lies less than d from n"
                return _cut(_elementwise(step, operands).within(*near), step.output)
            case steps.Elementwise():
                return _cut(_elementwise(step, operands), step.output)
            case steps.Contract():
                a, b = operands
                sums = intervals.contracted(function, a, b)
                total = self._row_totals.get(shares.unchanged(step.inputs[0], self._source))
                is_mixture = not operation.window and min(len(x.low.shape) for x in operands) > 1
                if not (total and is_mixture):
                    return sums
                step.output.guarantee = shares.argument(total)
                return sums.within(*shares.mixed(total, b))
            case steps.Reduce() if operation.how not in ("sum", "cumsum", "min", "max"):
                return Interval(step.output.low, step.output.high)
            case (
                steps.Reduce() | steps.Join() | steps.Constant() | steps.Sizes() | steps.Positions()
            ):
                return _rising(function, operands)
            case Reshape() | Transpose() | Slice() | Broadcast() | Pad() | Taps():
                return _rising(function, operands)
        assert_never(operation)

    def _dividend(self, product: Step) -> Operand | None:
        """The n of round(n / d) * d, which is how a value is rounded to a float's significand."""
        quotient, multiplier = product.inputs
        match self._source.get(shares.unchanged(quotient, self._source)):
            case Step(steps.Round(), (n, d)) if d is multiplier and n in self.known:
                return n
        return None

    def _branch(self, select: Step, answer: bool, of: Callable[[Operand], Interval]) -> Interval:
        """A branch's interval, given that it is taken: x < 0 narrows what is made of x."""
        branch = select.inputs[1 if answer else 2]
        test = self._source.get(shares.unchanged(select.inputs[0], self._source))
        match test:
            case Step(steps.Elementwise("compare", relation), (x, int(edge)), output) if (
                output.node == select.output.node
            ):
                relation = relation if answer else intervals.NEGATED[relation]
                narrowed = _satisfying(of(x), relation, edge)
            case _:
                return of(branch)
        assumed = {x: narrowed}

        def given(operand: Operand) -> Interval:
            if operand not in assumed:
                step = self._source.get(operand)
                is_near = step and step.output.node == select.output.node and _is_plain(step)
                assumed[operand] = self._image(step, given) if step and is_near else of(operand)
            return assumed[operand]

        return given(branch)


def _rising(function: Callable[..., Ints], operands: list[Interval]) -> Interval:
    """For a step that moves, adds or takes extremes, and so rises with every element."""
    return Interval(function(*(x.low for x in operands)), function(*(x.high for x in operands)))


def _is_plain(step: Step) -> bool:
    operation = step.operation
    return isinstance(operation, steps.Elementwise) and operation.op in ("add", "sub", "mul", "shl")


def _satisfying(x: Interval, relation: str, edge: int) -> Interval:
    """Where no value satisfies it, the branch is not taken, and one end stands in."""
    if relation == "==":
        return Interval(edge, edge).within(*x)
    if relation == "!=":
        low = minimum(x.low + (x.low == edge), x.high)
        return Interval(low, maximum(x.high - (x.high == edge), low))
    if relation in ("<", "<="):
        return Interval(x.low, clamp(edge - (relation == "<"), *x))
    return Interval(clamp(edge + (relation == ">"), *x), x.high)


def _positive(divisor: Ints) -> Ints:
    return maximum(divisor, 1)


def _cut(interval: Interval, variable: Variable) -> Interval:
    """What the recording knows already, which takes in all that recipes state."""
    if interval.leaves(variable.low, variable.high):
        return interval.within(variable.low, variable.high)
    return interval


def _elementwise(step: Step, operands: list[Interval]) -> Interval:
    function = meaning(step.operation)
    match step.operation, operands:
        case steps.Elementwise("sub"), [a, b]:
            return intervals.difference(a, b)
        case steps.Elementwise("mul"), [a, _] if step.inputs[0] is step.inputs[1]:
            return intervals.magnitude(a).each(lambda end: end * end)
        case steps.Elementwise("mul" | "shl" | "shr"), _:
            return at_corners(function, *operands)
        case steps.Elementwise("abs"), [a]:
            return intervals.magnitude(a)
        case steps.Elementwise("compare", relation), [a, b]:
            return intervals.compared(relation, a, b)
        case steps.Elementwise("add" | "min" | "max" | "isqrt" | "bit_length"), _:
            return Interval(*(function(*ends) for ends in zip(*operands, strict=True)))
        case steps.Elementwise("and" | "or" | "xor"), _ if not any(
            x.leaves(0, 1) for x in operands
        ):
            return at_corners(function, *operands)
        case steps.Elementwise("and"), [a, (int(mask), _)] if mask >= 0 and not mask & (mask + 1):
            return intervals.masked(a, mask)
    return Interval(step.output.low, step.output.high)


def _gathered(step: Step, values: Interval, indices: Interval) -> Interval:
    assert isinstance(step.operation, steps.Gather)
    function, axis = meaning(step.operation), step.operation.axis
    if not is_anywhere(indices.low != indices.high):
        return values.each(lambda end: function(end, indices.low))
    low = reductions.extreme("min", values.low, (axis,), keepdims=True)
    high = reductions.extreme("max", values.high, (axis,), keepdims=True)
    return Interval(low, high).each(lambda end: function(end, indices.low * 0))
