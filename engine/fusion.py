"""Folds a program's constants, and has its elementwise steps of one shape share a kernel.

That only saves trips through memory: unlike a session's `fuse`, it keeps every rounding and check.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.formulas.settings import is_portable
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints, first_true
from fixtensor.fixedpoint.integers.intrinsics import clamp
from fixtensor.fixedpoint.integers.reductions import reduced
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.memo import mark_constant
from fixtensor.fixedpoint.program.interpreter import meaning
from fixtensor.fixedpoint.program.steps import (
    Check,
    Elementwise,
    Function,
    Operand,
    Operation,
    Program,
    Reduce,
    Round,
    Sizes,
    Step,
    Variable,
    needed_steps,
)
from fixtensor.fixedpoint.sizes.expressions import are_fixed

_LARGEST_GROUP = 200
_SUM, _PRODUCT = Elementwise("add"), Elementwise("mul")


@dataclass(frozen=True)
class _Shift(Round):
    """A rounding whose divisors are powers of two within bounds. It is given their exponents."""

    least: int
    most: int

    def __call__(self, numerator: Ints, exponent: Ints) -> Ints:
        return round_quotient(numerator, 1 << clamp(exponent, self.least, self.most), self.rounding)


@dataclass(frozen=True)
class _Tabulated:
    """A function whose formula stands for it."""

    formula: Callable[[Ints], Ints]
    is_portable: bool
    """A trace keeps the table that its build has filled."""

    def __call__(self, values: Ints) -> Ints:
        return self.formula(values)


@dataclass(frozen=True)
class SumOfSquares(Reduce):
    """The squares would be twice as long as the values, and so had better not be stored."""

    def __call__(self, values: Integers) -> Integers:
        return reduced("sum", values * values, self.over)


def meaning_in_plan(operation: Operation | _Tabulated) -> Callable[..., Any]:
    return (
        operation
        if isinstance(operation, _Shift | _Tabulated | SumOfSquares)
        else meaning(operation)
    )


class Line(NamedTuple):
    """A step of a group. An operand is a number, or an earlier value's position in a 1-tuple."""

    operation: Operation | _Tabulated
    operands: tuple[int | tuple[int], ...]


@dataclass(frozen=True)
class Body:
    """A group's steps without their shapes. Those of like layers are equal, and share kernels."""

    lines: tuple[Line, ...]
    outputs: tuple[int, ...]

    def __call__(self, *inputs: Ints) -> tuple[Ints, ...]:
        values = list(inputs)
        for operation, operands in self.lines:
            given = [x if isinstance(x, int) else values[x[0]] for x in operands]
            values.append(meaning_in_plan(operation)(*given))
        return tuple(values[position] for position in self.outputs)


class FusionGroup(NamedTuple):
    body: Body
    inputs: list[Variable]
    outputs: list[Variable]
    steps: list[Step]


def fused_steps(program: Program) -> tuple[dict[Operand, Integers], list[FusionGroup | Step]]:
    """Return the constants, and the rest of the work in an order that can run."""
    constants: dict[Operand, Integers] = {}
    varying = _with_sums_of_squares(_varying(program.steps, constants))
    steps = needed_steps(varying, program.outputs, with_checks=True)
    uses = Counter([*program.outputs, *(x for step in steps for x in step.inputs)])
    mark_constant(tuple(constants.values()))
    groups = _in_order(_with_late_steps(_groups(steps), steps, program.outputs))
    return constants, [_group(x, uses) if _is_elementwise(x[0]) else x[0] for x in groups]


def _varying(steps: Sequence[Step], known: dict[Operand, Any]) -> Iterator[Step]:
    def as_argument(operand: Operand) -> Operand:
        """A kernel is the same for all factors and divisors but those that become shifts."""
        if isinstance(operand, Variable) or operand < 0 or operand.bit_count() < 2:
            return operand
        known[variable := Variable((), 1, (1 << operand.bit_length()) - 1)] = Integers.of(operand)
        return variable

    widened: dict[Operand, Step] = {}
    for step in steps:
        if _is_fixed(step) and all(isinstance(x, int) or x in known for x in step.inputs):
            known[step.output] = meaning(step.operation)(*[known.get(x, x) for x in step.inputs])
            if step.operation == _PRODUCT and known[step.output].bits > 63:
                widened[step.output] = step
        elif step.operation == _SUM and (maker := widened.get(step.inputs[1])):
            # A bias is scaled in the kernel, since its filter can read only single words.
            yield maker._replace(output=(scaled := replace(maker.output, shape=step.output.shape)))
            yield step._replace(inputs=(step.inputs[0], scaled))
        elif isinstance(step.operation, Round) and _are_powers_of_two(known.get(step.inputs[1])):
            values = _exponent(known[step.inputs[1]])
            most = int(values.array.max(initial=0))
            least = int(values.array.min(initial=most))
            least, most = least // 8 * 8, -(-most // 4) * 4  # so that layers share kernels
            known[exponents := Variable(values.shape, 0, most)] = values
            shift = _Shift(step.operation.rounding, least, most)
            yield Step(shift, (step.inputs[0], exponents), step.output)
        elif isinstance(step.operation, Round) or step.operation == _PRODUCT:
            yield step._replace(inputs=tuple(map(as_argument, step.inputs)))
        else:
            yield step


def _with_sums_of_squares(steps: Iterator[Step]) -> Iterator[Step]:
    roots: dict[Operand, Operand] = {}
    for step in steps:
        match step:
            case Step(Elementwise("mul"), (a, b), square) if a is b:
                roots[square] = a
            case Step(Reduce("sum", tuple(axes)), (square,), output) if square in roots:
                step = Step(SumOfSquares("sum", axes), (roots[square],), output)
        yield step


def _is_fixed(step: Step) -> bool:
    """Whether it does the same at all sizes. A window may slide and yet keep its shape."""
    spans: list[tuple[Any, ...]]
    match step.operation:
        case Sizes():
            return False
        case views.Slice(index):
            spans = [(x.start, x.stop, x.step) if isinstance(x, slice) else (x,) for x in index]
        case views.Pad(widths):
            spans = list(widths)
        case _:
            spans = []
    return all(map(are_fixed, [step.output.shape, *spans]))


def _are_powers_of_two(values: Integers | None) -> bool:
    return values is not None and first_true(_is_no_power(values)) is None


@formula
def _is_no_power(value: Ints) -> Ints:
    return value & (value - 1) != 0


@formula
def _exponent(power: Ints) -> Ints:
    return power.bit_length() - 1


def _is_elementwise(step: Step) -> bool:
    if isinstance(step.operation, Function):
        return step.operation.formula is not None
    return isinstance(step.operation, Elementwise | Round | Check)


def _groups(steps: Sequence[Step]) -> list[list[int]]:
    """A step joins the groups that it reads from, of those that come last.

    A group's depth exceeds that of all groups it reads from, so none comes to need itself.
    """
    members: dict[Operand, list[int]] = {}  # of each variable's group
    depths: dict[Operand, int] = {}
    for position, step in enumerate(steps):
        sources = [x for x in step.inputs if x in members]
        joinable = [
            x
            for x in sources
            if _is_elementwise(step)
            and _is_elementwise(steps[members[x][0]])
            and len(members[x]) < _LARGEST_GROUP
            and getattr(x, "shape", None) == step.output.shape
        ]
        depth = max((depths[x] + (x not in joinable) for x in sources), default=0)
        joined = {members[x][0]: members[x] for x in joinable if depths[x] == depth}
        group, *others = *joined.values(), [position]
        for other in others:
            group += other
        for member in (member for other in others or [group] for member in other):
            members[steps[member].output] = group
        depths[step.output] = depth
    return list({id(group): group for group in members.values()}.values())


def _with_late_steps(
    groups: list[list[int]], steps: Sequence[Step], outputs: Sequence[Variable]
) -> list[list[Step]]:
    """Move a cheap step to the group that alone reads it. Its result, which is mostly longer than
    its operands, then needs no memory."""
    numbers = {member: number for number, group in enumerate(groups) for member in group}
    readers: dict[Operand, set[int | None]] = defaultdict(set, {x: {None} for x in outputs})
    moved: dict[int, list[Step]] = defaultdict(list)
    for position, step in reversed(list(enumerate(steps))):
        number = numbers[position]
        if isinstance(step.operation, Elementwise) and len(own := readers[step.output]) == 1:
            (reader,) = own
            if reader is not None and _is_elementwise(last := moved[reader][0]):
                number = reader if last.output.shape == step.output.shape else number
        moved[number].append(step)
        for operand in step.inputs:
            readers[operand].add(number)
    return [group[::-1] for group in reversed(moved.values())]


def _in_order(groups: list[list[Step]]) -> Iterator[list[Step]]:
    """As given, but that each comes after those it reads from."""
    makers = {step.output: group for group in groups for step in group}
    pending, done = groups[::-1], set[int]()
    while pending:
        group = pending[-1]
        sources = (makers.get(x, group) for step in group for x in step.inputs)  # type: ignore[arg-type]
        if missing := [x for x in sources if x is not group and id(x) not in done]:
            pending += reversed(missing)
        elif id(pending.pop()) not in done:
            done.add(id(group))
            yield group


def _group(steps: list[Step], uses: Counter[Operand]) -> FusionGroup:
    made = {step.output for step in steps}
    reads = Counter(operand for step in steps for operand in step.inputs)
    inputs = [x for x in reads if isinstance(x, Variable) and x not in made]
    outputs = [step.output for step in steps if uses[step.output] > reads[step.output]]
    outputs = outputs or [steps[-1].output]  # a group that only checks
    positions = {x: position for position, x in enumerate([*inputs, *(x.output for x in steps)])}
    lines = tuple(
        Line(
            _Tabulated(operation.formula, is_portable())
            if isinstance(operation, Function) and operation.formula
            else operation,
            tuple([x if isinstance(x, int) else (positions[x],) for x in operands]),
        )
        for operation, operands, _ in steps
    )
    return FusionGroup(Body(lines, tuple(positions[x] for x in outputs)), inputs, outputs, steps)
