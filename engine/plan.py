"""A compiled plan: a program's tape, and the way in and out of it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fixtensor.engine.caches import Prefix, with_room
from fixtensor.engine.planner import Planner
from fixtensor.engine.speculation import WORD_BITS, Speculation
from fixtensor.engine.tape.builder import TaskBuilder
from fixtensor.engine.tape.tape import Tape
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.program.steps import Program, Variable
from fixtensor.fixedpoint.shapes import DType, Shape
from fixtensor.fixedpoint.sizes.evaluation import evaluator


class Plan:
    """Threads may share it. Inputs among `raw` come as arrays, whose bytes are of that storage."""

    def __init__(
        self, program: Program, speculation: Speculation, raw: Mapping[Variable, DType]
    ) -> None:
        planner = Planner(TaskBuilder(), program, speculation, raw)
        self._ends = ends = planner.ends(program)
        self.tape = Tape(planner.builder.tasks, ends.input_buffers, ends.output_views)
        self._is_all_raw = all(variable in raw for variable in program.inputs)
        self._shapes = evaluator(tuple(buffer.whole.shape for buffer in ends.input_buffers))
        self._bits = [output.largest.bit_length() for output in ends.outputs]

    def run(self, inputs: Sequence[Any], sizes: Shape) -> list[Integers]:
        """Raises `FaultError` where a check fails, be it the program's or a speculation's."""
        arrays = (
            list(map(np.ascontiguousarray, inputs))
            if self._is_all_raw
            else self._entered(inputs, sizes)
        )
        # Beyond a word, only a measured bound tells users of the result that it is finite.
        results = [
            Integers(array, bits) if bits <= WORD_BITS else Integers.measured(array)
            for array, bits in zip(self.tape.run(arrays, sizes), self._bits)  # noqa: B905
        ]
        for position, constant in self._ends.constants:
            results.insert(position, constant)
        for position, past in self._ends.appended:
            results[position] = Prefix(
                results[position].array, results[position].bits, arrays[past]
            )
        return results

    def _entered(self, inputs: Sequence[Any], sizes: Shape) -> list[Any]:
        arrays = []
        for values, entrance, shape in zip(
            inputs, self._ends.entrances, self._shapes(sizes), strict=True
        ):
            storage, axis = entrance.buffer.storage, entrance.growing_axis
            if not isinstance(values, Integers):
                arrays.append(np.ascontiguousarray(values))
                continue
            entrance.check(values)
            if axis is None:
                arrays.append(np.ascontiguousarray(values.stored_as(storage)))
            else:
                arrays.append(with_room(values, shape, storage, axis))
        return arrays
