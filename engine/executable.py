"""A program that is ready to run, with the plans that its runs have needed."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from fixtensor.engine.rewrites import rewritten
from fixtensor.engine.speculation import Speculation
from fixtensor.engine.tape.exits import FaultError, NoKernelError
from fixtensor.fixedpoint.collector import collector_paused
from fixtensor.fixedpoint.errors import DeviceError, FixtensorError, InvalidValueError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.program.steps import Program, Variable
from fixtensor.fixedpoint.shapes import DType, Shape

if TYPE_CHECKING:
    from fixtensor.engine.gpu.plan import GpuPlan
    from fixtensor.engine.plan import Plan

    AnyPlan = Plan | GpuPlan

Device = Literal["cpu", "cuda"]


class Executable:
    """It serves one build. Threads may share it: a race only plans twice."""

    def __init__(
        self,
        program: Program,
        speculation: Speculation,
        raw: Mapping[Variable, DType] = {},
        device: Device = "cpu",
    ) -> None:
        self._device = device
        self._program, self._raw, self.speculation = rewritten(program), raw, speculation
        self._plan = self._planned(speculation)
        self._wider: dict[Speculation, AnyPlan | None] = {}  # so bad input is planned for only once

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
            except DeviceError:
                raise
            except FixtensorError:  # from a callback
                return None
            else:
                if plan is not self._plan:  # only now, so that bad input slows no later run
                    self.speculation, self._plan, self._wider = speculation, plan, {}
                return results
        return None

    @collector_paused()
    def _planned(self, speculation: Speculation) -> "AnyPlan | None":
        try:
            return _plan_class(self._device)(self._program, speculation, self._raw)
        except DeviceError:
            raise
        except (NoKernelError, FixtensorError):  # operators may need less room, or else say why
            return None


def checked_device(name: str) -> Device:
    """Raise unless plans can run on this device here."""
    if name == "cuda":
        from fixtensor.engine.gpu.driver import the_gpu

        the_gpu()
        return "cuda"
    if name != "cpu":
        raise InvalidValueError(
            f"there is no device {name!r}; give 'cpu' or 'cuda', and choose among several GPUs "
            "with CUDA_VISIBLE_DEVICES"
        )
    return "cpu"


def _plan_class(device: Device) -> "type[AnyPlan]":
    """Importing either loads LLVM."""
    if device == "cuda":
        from fixtensor.engine.gpu.plan import GpuPlan

        return GpuPlan
    from fixtensor.engine.plan import Plan

    return Plan
