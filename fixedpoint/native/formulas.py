"""An elementwise formula as a task."""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from fixtensor.fixedpoint.compiler.arguments import tailored
from fixtensor.fixedpoint.compiler.cpu.formula_source import FormulaSource
from fixtensor.fixedpoint.compiler.cpu.jit import Kernel
from fixtensor.fixedpoint.compiler.cpu.launch import (
    Access,
    accesses_along,
    encoded,
    merged_axes,
    work_of,
)
from fixtensor.fixedpoint.compiler.engine import WIDEST_COMPILED
from fixtensor.fixedpoint.compiler.formula import linearize
from fixtensor.fixedpoint.compiler.lowering import LOWERINGS
from fixtensor.fixedpoint.compiler.settings import is_portable
from fixtensor.fixedpoint.compiler.symbol import Symbol, lift
from fixtensor.fixedpoint.integers.array import stored, trace_formula
from fixtensor.fixedpoint.native.exits import NoKernelError
from fixtensor.fixedpoint.native.places import Held, Place
from fixtensor.fixedpoint.native.tasks import Call, Placer, Task, required_kernel
from fixtensor.fixedpoint.shapes import DType, Shape

# Takes one value for each input, and returns a sequence. Equal functions share their kernels.
Function = Callable[..., Sequence[Any]]


class Traced:
    """A function, traced for inputs of given storages and intervals."""

    def __init__(
        self,
        function: Function,
        inputs: tuple[tuple[DType, int, int], ...],
        storages: tuple[DType, ...] | None,
    ) -> None:
        symbols = [
            Symbol("input", (), low, high, (position, storage, False))
            for position, (storage, low, high) in enumerate(inputs)
        ]
        results, faults = trace_formula(function, tuple(symbols))
        self.outputs = [lift(result) for result in results]
        if storages is not None:
            self.outputs = list(map(stored, self.outputs, storages))
        fault = functools.reduce(operator.or_, faults) if faults else None
        self._plain = linearize(self.outputs, fault, {})
        self._lowered = tailored(linearize(self.outputs, fault, LOWERINGS))
        if self._lowered.width > WIDEST_COMPILED:
            raise NoKernelError
        self._work = work_of(self._lowered)
        self._kernels: dict[Hashable, Kernel] = {}

    def task(self, reads: Sequence[Place], writes: Sequence[Place], label: Hashable) -> Task:
        shape, order = writes[0].shape, writes[0].order
        reads = [place.with_rank(len(shape)) for place in reads]
        tables = [Place.of_constant(table.array).viewed([]) for table in self._lowered.tables]

        def calls(sizes: Shape, placed: Placer) -> list[Call]:
            operands = [placed(place) for place in (*reads, *writes)]
            strides = [[place.strides[axis] for axis in order] for place in operands]
            axes = merged_axes([sizes[axis] for axis in order], strides)
            accesses = accesses_along(axes[-1], [place.storage.itemsize for place in operands])
            return [Call(self._kernel(accesses), encoded(axes), operands + tables)]

        work = self._work + sum(place.storage.itemsize for place in (*reads, *writes))
        return Task(shape, reads, writes, calls, work * math.prod(shape), label=label)

    def _kernel(self, accesses: tuple[Access, ...]) -> Kernel:
        key = accesses, is_portable()
        if key not in self._kernels or self._kernels[key].verdict.failure:
            source = FormulaSource(self._plain, self._lowered, accesses, is_tiled=True)
            self._kernels[key] = required_kernel(source)
        return self._kernels[key]


_traced = functools.lru_cache(maxsize=1024)(Traced)


def traced(
    function: Function, inputs: Sequence[Held], storages: tuple[DType, ...] | None
) -> Traced:
    """Intervals go up to whole bits, so that like values share a trace."""
    return _traced(function, tuple(map(_outline, inputs)), storages)


def _outline(held: Held) -> tuple[DType, int, int]:
    high = (1 << held.largest.bit_length()) - 1
    low = -high if held.low < 0 else (1 << held.low.bit_length()) >> 1
    return held.place.storage, low, high
