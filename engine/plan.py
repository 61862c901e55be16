"""A compiled plan: a program's tape, and the way in and out of it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fixtensor.engine.caches import Prefix, with_room
from fixtensor.engine.planner import Planner
from fixtensor.engine.speculation import INPUT, WORD_BITS, Speculation
from fixtensor.engine.tape.exits import FaultError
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
        planner = Planner(program, speculation, raw)
        self._entrances = [planner.entrance(variable) for variable in program.inputs]
        outputs = [planner.bounded(x) for x in program.outputs if x not in planner.constants]
        buffers = [entrance.buffer for entrance in self._entrances]
        self.tape = Tape(planner.builder.tasks, buffers, [output.view for output in outputs])

        self._is_all_raw = all(variable in raw for variable in program.inputs)
        self._shapes = evaluator(tuple(buffer.whole.shape for buffer in buffers))
        self._bits = [output.largest.bit_length() for output in outputs]
        positions = {variable: position for position, variable in enumerate(program.inputs)}
        ends = list(enumerate(program.outputs))
        self._constants = [(i, planner.constants[x]) for i, x in ends if x in planner.constants]
        self._appended = [(i, positions[planner.pasts[x]]) for i, x in ends if x in planner.pasts]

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
        for position, constant in self._constants:
            results.insert(position, constant)
        for position, past in self._appended:
            results[position] = Prefix(
                results[position].array, results[position].bits, arrays[past]
            )
        return results

    def _entered(self, inputs: Sequence[Any], sizes: Shape) -> list[Any]:
        arrays = []
        for values, entrance, shape in zip(
            inputs, self._entrances, self._shapes(sizes), strict=True
        ):
            storage, bits, axis = entrance.buffer.storage, entrance.bits, entrance.growing_axis
            if not isinstance(values, Integers):
                arrays.append(np.ascontiguousarray(values))
            elif values.bits > bits and Integers.measured(values.array).bits > bits:
                raise FaultError(INPUT)
            elif axis is None:
                arrays.append(np.ascontiguousarray(values.stored_as(storage)))
            else:
                arrays.append(with_room(values, shape, storage, axis))
        return arrays
