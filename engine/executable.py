"""A program that is ready to run, with the plans that its runs have needed."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fixtensor.engine.rewrites import rewritten
from fixtensor.engine.speculation import Speculation
from fixtensor.engine.tape.exits import FaultError, NoKernelError
from fixtensor.fixedpoint.collector import collector_paused
from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.program.steps import Program, Variable
from fixtensor.fixedpoint.shapes import DType, Shape

if TYPE_CHECKING:
    from fixtensor.engine.plan import Plan


class Executable:
    """It serves one build. Threads may share it: a race only plans twice."""

    def __init__(
        self, program: Program, speculation: Speculation, raw: Mapping[Variable, DType] = {}
    ) -> None:
        self._program, self._raw, self.speculation = rewritten(program), raw, speculation
        self._plan = self._planned(speculation)
        self._wider: dict[Speculation, Plan | None] = {}  # so bad input is planned for only once

    def run(self, inputs: Sequence[Any], sizes: Shape) -> list[Integers] | None:
        """Return None if one of the program's own checks fails, or if there can be no plan."""
        speculation, plan = self.speculation, self._plan
        while plan:
            try:
                results = plan.run(inputs, sizes)
            except FaultError as fault:
                if fault.label is None:
                    return None
                if (speculation := speculation.widened(fault.label)) not in self._wider:
                    self._wider[speculation] = self._planned(speculation)
                plan = self._wider.get(speculation)
            except NoKernelError:
                plan = self._plan = self._planned(speculation)
                self._wider = {}
            except FixtensorError:  # from a callback
                return None
            else:
                if plan is not self._plan:  # only now, so that bad input slows no later run
                    self.speculation, self._plan, self._wider = speculation, plan, {}
                return results
        return None

    @collector_paused()
    def _planned(self, speculation: Speculation) -> "Plan | None":
        from fixtensor.engine.plan import Plan  # loads LLVM

        try:
            return Plan(self._program, speculation, self._raw)
        except (NoKernelError, FixtensorError):  # operators may need less room, or else say why
            return None
