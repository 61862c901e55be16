"""A program that is ready to run: from Python at first, and as a tape once that pays."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

from fixtensor.fixedpoint.compiler.settings import current_engine, is_portable
from fixtensor.fixedpoint.execution.guesses import Guesses
from fixtensor.fixedpoint.execution.schedule import Schedule
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.native.exits import FaultError, NoKernelError
from fixtensor.fixedpoint.program.steps import Contract, Program, Step, Variable

if TYPE_CHECKING:
    from fixtensor.fixedpoint.execution.lowering import Lowered

# Work is counted in elements of a step. Python's share of a step is worth a few thousand, and the
# budget roughly what it takes to plan a small tape from cached kernels.
_STEP_WORK, _TERMS_AN_ELEMENT, _BUDGET = 3000, 16, 20_000_000


class Executable:
    """Threads may share it: a race only plans twice. Programs of one model may share `guesses`."""

    def __init__(self, program: Program, guesses: Guesses | None = None) -> None:
        self._program, self._guesses = program, guesses or Guesses()
        self._tapes: dict[bool, Lowered | None] = {}  # by whether they are portable
        self._work_a_run, self._work = sum(map(_work_of, program.steps)), 0

    @cached_property
    def _schedule(self) -> Schedule:
        return Schedule(self._program)

    def run(self, inputs: list[Integers]) -> list[Integers]:
        self._work += self._work_a_run
        engine = current_engine()
        pays = self._work > _BUDGET if engine == "automatic" else engine == "compiled"
        results = self._run_on_tape(inputs) if pays else None
        return self._schedule.run(inputs) if results is None else results

    def _run_on_tape(self, inputs: list[Integers]) -> list[Integers] | None:
        """None if there is no tape, or if one of the program's own checks fails."""
        guesses, build = self._guesses, is_portable()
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
                if guesses is not self._guesses:  # so bad input slows no later run
                    self._guesses.adopt(guesses)
                    self._tapes[build] = lowered
                return results
        return None


def _lowered(program: Program, guesses: Guesses) -> "Lowered | None":
    from fixtensor.fixedpoint.execution.lowering import Lowered  # loads LLVM

    try:
        return Lowered(program, guesses)
    except NoKernelError:
        return None


def _work_of(step: Step) -> int:
    elements, terms = math.prod(step.output.shape) if step.inputs else 0, 0
    if isinstance(step.operation, Contract):
        a, b = (operand.shape for operand in step.inputs if isinstance(operand, Variable))
        terms = math.prod(b[1:]) if step.operation.window else a[-1]
    return _STEP_WORK + elements + elements * terms // _TERMS_AN_ELEMENT
