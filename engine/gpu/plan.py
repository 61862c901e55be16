"""A compiled plan on the GPU. It is run as a `Plan` is."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fixtensor.engine.gpu.planner import GpuPlanner
from fixtensor.engine.gpu.resident import GpuArray, Resident, entered, with_room
from fixtensor.engine.gpu.tape import GpuTape
from fixtensor.engine.planner import Entrance
from fixtensor.engine.speculation import Speculation
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.program.steps import Program, Variable
from fixtensor.fixedpoint.shapes import DType, Shape
from fixtensor.fixedpoint.sizes.evaluation import evaluator


class GpuPlan:
    def __init__(
        self, program: Program, speculation: Speculation, raw: Mapping[Variable, DType]
    ) -> None:
        planner = GpuPlanner(program, speculation, raw)
        self._ends = ends = planner.ends(program)
        self.tape = GpuTape(planner.builder.launches, ends.input_buffers, ends.output_views)
        self._shapes = evaluator(tuple(buffer.whole.shape for buffer in ends.input_buffers))
        self._bits = [output.largest.bit_length() for output in ends.outputs]

    def run(self, inputs: Sequence[Any], sizes: Shape) -> list[Integers]:
        arrays = list(map(_entered, inputs, self._ends.entrances, self._shapes(sizes)))
        results: list[Integers] = list(map(Resident, self.tape.run(arrays, sizes), self._bits))
        for position, constant in self._ends.constants:
            results.insert(position, constant)
        for position, past in self._ends.appended:
            cache = results[position]
            assert isinstance(cache, Resident)
            cache.room.append(arrays[past])
        return results


def _entered(values: Any, entrance: Entrance, shape: Shape) -> GpuArray:
    if not isinstance(values, Integers):
        return GpuArray.of(np.ascontiguousarray(values))
    entrance.check(values)
    if entrance.growing_axis is None:
        return entered(values, entrance.buffer.storage)
    return with_room(values, shape, entrance.buffer.storage, entrance.growing_axis)
