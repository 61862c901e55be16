"""One call from a small model's float inputs to its outputs, once it has run often.

Checking inputs, converting them and finding their program take Python several times as long as one
row of a small model takes. So the conversion joins the program. Whatever is unusual, such as an
error or a faint value, is left to the ordinary way, which gives the same bits.
"""

from collections.abc import Hashable, Mapping
from typing import Any, TypeGuard

import numpy as np

from fixtensor.fixedpoint import hints
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.compiler.settings import current_engine, is_portable
from fixtensor.fixedpoint.errors import FixtensorError, RangeError
from fixtensor.fixedpoint.execution.executable import Executable
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.recording import Recorder
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.fixedpoint.mantissas.conversion import from_usual_singles
from fixtensor.fixedpoint.native.exits import FaultError
from fixtensor.fixedpoint.program.steps import Check, Program, Step, Variable
from fixtensor.fixedpoint.scalar import format_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.planning.feeds import converted_feeds
from fixtensor.runtime.planning.losses import forbid_faint, has_watched_features
from fixtensor.runtime.planning.plan import Plan
from fixtensor.runtime.planning.planned_node import Value
from fixtensor.runtime.planning.stages import Stage
from fixtensor.tensor.tensor import wrap

RUNS_BEFORE = 1024  # by then they have cost about what planning from cached kernels does
_MOST_ELEMENTS = 1 << 14  # the ordinary way adds little to more
_SINGLE = np.dtype(np.float32)


def _settings() -> tuple[object, ...]:
    return current_engine(), is_portable(), hints.recording(), current_limits()


class Shortcut:
    """For float32 arrays of the shapes that it was made with, under the same settings."""

    def __init__(self, plan: Plan, stage: Stage, feeds: Mapping[str, Array]) -> None:
        self._shapes = {name: array.shape for name, array in feeds.items()}
        self._settings, made = _settings(), {key: i for i, (key, _) in enumerate(stage.writes)}
        self._outputs = [(made[x.name], stage.writes[made[x.name]][1]) for x in plan.outputs]
        patterns = [Integers.measured(array.view(np.int32)) for array in feeds.values()]
        self.lowered = Executable(self._program(plan, stage)).compiled_for(patterns)

    def _program(self, plan: Plan, stage: Stage) -> Program:
        recorder, converted = Recorder(), dict[Hashable, Variable]()
        inputs = [Variable(shape, -(1 << 31), (1 << 31) - 1) for shape in self._shapes.values()]
        for name, patterns in zip(self._shapes, map(recorder.input, inputs), strict=True):
            mantissas = from_usual_singles(patterns, format_of(plan.fixed), current_arithmetic())
            forbid_faint(mantissas)
            converted[name] = recorder.variable_of(mantissas)
        handed_on = [
            Step(Check(x.low, x.high, RangeError), (converted[x.name],), x)
            for x in stage.program.inputs
        ]
        steps = *recorder.steps, *handed_on, *stage.program.steps
        return Program(tuple(inputs), steps, stage.program.outputs)

    def run(self, feeds: Any) -> list[Value] | None:
        if not self.lowered or type(feeds) is not dict or len(feeds) != len(self._shapes):
            return None
        arrays = []
        for name, shape in self._shapes.items():
            if not _is_plain(array := feeds.get(name)) or array.shape != shape:
                return None
            arrays.append(array)
        if _settings() != self._settings or not self.lowered.tape.is_trusted:
            return None
        try:
            results = self.lowered.results_for(arrays)
        except (FaultError, FixtensorError):
            return None
        return [wrap(kind, results[position]) for position, kind in self._outputs]


def _is_plain(array: Any) -> TypeGuard[Array]:
    if type(array) is not np.ndarray or array.dtype != _SINGLE:
        return False
    return (flags := array.flags).c_contiguous and flags.aligned


def shortcut_for(plan: Plan, feeds: Mapping[str, Any]) -> Shortcut | None:
    """Given feeds that have just been run, in the plan's arithmetic."""
    for info in plan.inputs:
        if info.type != "tensor(float)" or not _is_plain(array := feeds[info.name]):
            return None
        if not 0 < array.size <= _MOST_ELEMENTS or has_watched_features(array):
            return None
    if current_engine() == "interpreted":
        return None
    stage = plan.stages(converted_feeds(feeds, plan.inputs, plan.fixed))[0]
    if stage.opaque or not {x.name for x in plan.outputs} <= dict(stage.writes).keys():
        return None
    try:
        shortcut = Shortcut(plan, stage, feeds)
    except FixtensorError:  # in a small format, every input may be faint
        return None
    return shortcut if shortcut.lowered else None
