"""Runs a program as the interpreter would, in fewer trips through memory.

Steps on constants are done beforehand, and elementwise steps of one shape share a pass. Every
rounding and check is kept. A pass is a fused formula, so it is compiled for the bounds that its
inputs are measured to have, and what those bounds rule out costs nothing.
"""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from fixtensor.fixedpoint.execution.interpreter import meaning
from fixtensor.fixedpoint.integers import Integers, fused
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.memo import mark_constant
from fixtensor.fixedpoint.program.steps import (
    Check,
    Elementwise,
    Operand,
    Operation,
    Program,
    Round,
    Step,
    Variable,
)
from fixtensor.fixedpoint.shapes import Shape

# These lengthen their operands, whose bounds had therefore better be measured first.
_WIDENING = Elementwise("mul"), Elementwise("shl"), Elementwise("isqrt")
_LONGEST_SHARED_PASS = 200


class _Task(NamedTuple):
    function: Callable[..., Any]
    """It returns a tuple only for several outputs."""
    inputs: list[Variable]
    outputs: list[Variable]


class Schedule:
    def __init__(self, program: Program) -> None:
        constants: dict[Operand, Integers] = {}
        varying = list(_without_constants(program.steps, constants))
        uses = Counter([*program.outputs, *(x for step in varying for x in step.inputs)])
        tasks = [_task(group, uses) for group in _groups(varying)]

        slots = {variable: slot for slot, variable in enumerate(program.inputs)}
        last_use: dict[Variable, _Task | None] = {}
        for task in tasks:
            last_use.update(dict.fromkeys(task.inputs + task.outputs, task))
        last_use.update(dict.fromkeys(program.outputs))
        for variable in last_use:
            slots.setdefault(variable, len(slots))
        self._start = [constants.get(variable) for variable in slots][len(program.inputs) :]
        mark_constant(tuple(self._start))
        self._outputs = [slots[variable] for variable in program.outputs]
        self._tasks = [
            (
                task.function,
                [slots[variable] for variable in task.inputs],
                [slots[variable] for variable in task.outputs],
                [slots[x] for x in task.inputs + task.outputs if last_use[x] is task],
            )
            for task in tasks
        ]

    def __len__(self) -> int:
        return len(self._tasks)

    def run(self, inputs: list[Integers]) -> list[Integers]:
        values: list[Any] = inputs + self._start
        for function, sources, targets, frees in self._tasks:
            result = function(*[values[slot] for slot in sources])
            if len(targets) == 1:
                values[targets[0]] = result
            else:
                for slot, part in zip(targets, result, strict=True):
                    values[slot] = part
            for slot in frees:
                values[slot] = None
        return [values[slot] for slot in self._outputs]


def _without_constants(steps: Sequence[Step], known: dict[Operand, Any]) -> Iterator[Step]:
    for step in steps:
        if all(isinstance(operand, int) or operand in known for operand in step.inputs):
            known[step.output] = meaning(step.operation)(*[known.get(x, x) for x in step.inputs])
        else:
            yield step


def _is_elementwise(step: Step) -> bool:
    return isinstance(step.operation, Elementwise | Round | Check)


def _groups(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """The steps in an order that can run, with those together that share a pass."""
    waiting: dict[Shape, list[Step]] = {}
    unfinished: set[Operand] = set()

    def finish() -> Iterator[list[Step]]:
        # Broadcasting only adds axes and stretches sizes of 1, so this puts each after its inputs.
        for shape in sorted(waiting, key=lambda shape: (len(shape), -shape.count(1))):
            yield waiting.pop(shape)
        unfinished.clear()

    widening = {
        output.node
        for operation, _, output in steps
        if operation in _WIDENING or isinstance(operation, Round)
    }
    node = None
    for step in steps:
        is_new_node, node = step.output.node != node, step.output.node
        if is_new_node and (node in widening or len(unfinished) > _LONGEST_SHARED_PASS):
            yield from finish()
        if _is_elementwise(step):
            waiting.setdefault(step.output.shape, []).append(step)
            unfinished.add(step.output)
        else:
            if not unfinished.isdisjoint(step.inputs):
                yield from finish()
            yield [step]
    yield from finish()


class _Line(NamedTuple):
    """A step of a pass. An operand is a number, or an earlier value's position in a 1-tuple."""

    operation: Operation
    operands: tuple[int | tuple[int], ...]


def _task(group: list[Step], uses: Counter[Operand]) -> _Task:
    if not _is_elementwise(group[0]):
        ((operation, operands, output),) = group
        return _Task(meaning(operation), [x for x in operands if isinstance(x, Variable)], [output])
    made = {step.output for step in group}
    reads = Counter(operand for step in group for operand in step.inputs)
    inputs = [x for x in reads if isinstance(x, Variable) and x not in made]
    outputs = [step.output for step in group if uses[step.output] > reads[step.output]]
    outputs = outputs or [group[-1].output]  # a pass that only checks

    # A measured bound says nothing of the sign, so a proved one is passed on.
    proved = [x for x in inputs if x.low >= 0]
    steps = [*(Step(Elementwise("narrow", (x.low, x.high)), (x,), x) for x in proved), *group]
    positions = {variable: position for position, variable in enumerate(inputs)}
    lines = []
    for position, (operation, operands, output) in enumerate(steps, len(inputs)):
        placed = [x if isinstance(x, int) else (positions[x],) for x in operands]
        lines.append(_Line(operation, tuple(placed)))
        positions[output] = position
    return _Task(
        _one_pass(tuple(lines), tuple(map(positions.__getitem__, outputs))), inputs, outputs
    )


@functools.lru_cache(maxsize=4096)
def _one_pass(lines: tuple[_Line, ...], outputs: tuple[int, ...]) -> Callable[..., Any]:
    """Cached, so that the like layers of a model share their kernels."""

    @fused
    def formula(*inputs: Ints) -> Any:
        values = list(inputs)
        for operation, operands in lines:
            values.append(
                meaning(operation)(*[x if isinstance(x, int) else values[x[0]] for x in operands])
            )
        return values[outputs[0]] if len(outputs) == 1 else tuple(values[i] for i in outputs)

    return formula
