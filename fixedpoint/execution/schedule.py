"""Runs a program from Python, a unit at a time. It needs next to no preparation.

A pass is a fused formula, so it is traced for the bounds that its inputs are measured to have.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from fixtensor.fixedpoint.execution.interpreter import meaning
from fixtensor.fixedpoint.execution.units import Lines, Pass, units_of
from fixtensor.fixedpoint.integers import Integers, fused
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import assume_within
from fixtensor.fixedpoint.program.steps import Program, Step, Variable


class _Task(NamedTuple):
    function: Callable[..., Any]
    """It returns a tuple only for several outputs."""
    inputs: list[Variable]
    outputs: list[Variable]


class Schedule:
    def __init__(self, program: Program) -> None:
        constants, units = units_of(program)
        tasks = list(map(_task, units))

        slots = {variable: slot for slot, variable in enumerate(program.inputs)}
        last_use: dict[Variable, _Task | None] = {}
        for task in tasks:
            last_use.update(dict.fromkeys(task.inputs + task.outputs, task))
        last_use.update(dict.fromkeys(program.outputs))
        for variable in last_use:
            slots.setdefault(variable, len(slots))
        self._start = [constants.get(variable) for variable in slots][len(program.inputs) :]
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


def _task(unit: Pass | Step) -> _Task:
    if isinstance(unit, Step):
        inputs = [x for x in unit.inputs if isinstance(x, Variable)]
        return _Task(meaning(unit.operation), inputs, [unit.output])
    # A measured bound says nothing of the sign, so a proved one is passed on.
    proved = tuple(_in_whole_bits(x.low, x.high) if x.low >= 0 else None for x in unit.inputs)
    return _Task(_one_pass(unit.formula, proved), unit.inputs, unit.outputs)


def _in_whole_bits(low: int, high: int) -> tuple[int, int]:
    return (1 << low.bit_length()) >> 1, (1 << high.bit_length()) - 1


@functools.lru_cache(maxsize=4096)
def _one_pass(lines: Lines, proved: tuple[tuple[int, int] | None, ...]) -> Callable[..., Any]:
    @fused
    def formula(*inputs: Ints) -> Any:
        bounded = zip(inputs, proved, strict=True)
        results = lines(
            *[assume_within(x, *interval) if interval else x for x, interval in bounded]
        )
        return results if len(results) > 1 else results[0]

    return formula
