"""A program that is ready to run: from Python at first, and as a tape once that pays."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from fixtensor.fixedpoint.compiler.settings import current_engine, is_portable
from fixtensor.fixedpoint.errors import FixtensorError, LimitError
from fixtensor.fixedpoint.execution.guesses import Guesses
from fixtensor.fixedpoint.execution.schedule import Schedule
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.native.exits import FaultError, NoKernelError
from fixtensor.fixedpoint.program.steps import Contract, Program, Step, Variable

if TYPE_CHECKING:
    from fixtensor.fixedpoint.execution.lowering import Lowered

# Work is counted in elements of a step, and Python's share of a step is worth a few thousand. A
# model must have done enough to be worth compiling, and a program enough to be worth planning.
_STEP_WORK, _TERMS_AN_ELEMENT = 3000, 16
_COMPILING, _PLANNING_A_STEP = 20_000_000, 5 * _STEP_WORK


@dataclass
class History:
    """What the programs of one model have in common. It changes no bit."""

    weights: int = 0
    guesses: Guesses = field(default_factory=Guesses)
    work: int = 0


class Executable:
    """Threads may share it: a race only plans twice. `runs` is how many are sure to come."""

    def __init__(self, program: Program, history: History | None = None, runs: int = 1) -> None:
        self._program, self._history = program, history or History()
        self._tapes: dict[bool, Lowered | None] = {}  # by whether they are portable
        self._work_a_run = sum(map(_work_of, program.steps))
        self._debt = len(program.steps) * _PLANNING_A_STEP - (runs - 1) * self._work_a_run

    @cached_property
    def _schedule(self) -> Schedule:
        return Schedule(self._program)

    def run(self, inputs: list[Integers]) -> list[Integers]:
        self._history.work += self._work_a_run
        self._debt -= self._work_a_run
        engine, is_worth_it = current_engine(), self._debt < 0 and self._history.work > _COMPILING
        pays = is_worth_it if engine == "automatic" else engine == "compiled"
        results = self._run_on_tape(inputs) if pays else None
        return self._schedule.run(inputs) if results is None else results

    def compiled_for(self, inputs: list[Integers]) -> "Lowered | None":
        """Its tape, if these inputs get through one."""
        with suppress(FixtensorError):
            if self._run_on_tape(inputs) is not None:
                return self._tapes[is_portable()]
        return None

    def _run_on_tape(self, inputs: list[Integers]) -> list[Integers] | None:
        """None if there is no tape, or if one of the program's own checks fails."""
        first_guesses, build = self._history.guesses, is_portable()
        guesses = first_guesses
        lowered = self._tapes.get(build)
        if build not in self._tapes or (lowered and not lowered.tape.is_trusted):
            lowered = self._tapes[build] = _lowered(self._program, guesses)
        while lowered:
            try:
                results = lowered.run(inputs)
            except FaultError as fault:
                if fault.label is None:
                    return None
                lowered = _lowered(self._program, guesses := guesses.widened(fault.label))
            else:
                if guesses is not first_guesses:  # so bad input slows no later run
                    self._history.guesses = guesses
                    self._tapes[build] = lowered
                return results
        return None


def _lowered(program: Program, guesses: Guesses) -> "Lowered | None":
    from fixtensor.fixedpoint.execution.lowering import Lowered  # loads LLVM

    try:
        return Lowered(program, guesses)
    except (NoKernelError, LimitError):  # a schedule may need less room, or else says so
        return None


def _work_of(step: Step) -> int:
    elements = math.prod(step.output.shape) if step.inputs else 0
    if isinstance(step.operation, Contract):
        a, b = (operand.shape for operand in step.inputs if isinstance(operand, Variable))
        terms = math.prod(b[1:]) if step.operation.window else a[-1]
        elements += elements * terms // _TERMS_AN_ELEMENT + math.prod(b)
    return _STEP_WORK + elements
