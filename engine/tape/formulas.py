"""An elementwise formula as a task."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from fixtensor.engine.tape.buffers import Bounded, Strided
from fixtensor.engine.tape.exits import NoKernelError
from fixtensor.engine.tape.tasks import Call, Task, Tile
from fixtensor.fixedpoint.formulas.cpu.layouts import accesses_along, layout_words, merged_axes
from fixtensor.fixedpoint.formulas.formula import Input
from fixtensor.fixedpoint.formulas.symbol import lift
from fixtensor.fixedpoint.formulas.traced import TracedFormula
from fixtensor.fixedpoint.integers.array import stored, trace_formula
from fixtensor.fixedpoint.shapes import DType
from fixtensor.fixedpoint.sizes.expressions import product

# Takes one value for each input, and returns a sequence. Equal functions share their kernels.
Function = Callable[..., Sequence[Any]]


def traced(
    function: Function, inputs: Sequence[Bounded], storages: tuple[DType, ...] | None
) -> TracedFormula:
    """Intervals go up to whole bits, so that like values share a trace."""
    return _traced(function, tuple(map(_outline, inputs)), storages)


def formula_task(
    formula: TracedFormula, reads: Sequence[Strided], writes: Sequence[Strided], label: Hashable
) -> Task:
    shape, order, kernels = writes[0].shape, writes[0].order, formula.for_tiles
    reads = [view.with_rank(len(shape)) for view in reads]
    tables = [Strided.of_constant(table.array).viewed([]) for table in kernels.lowered.tables]

    def calls(tile: Tile) -> list[Call]:
        operands = [tile.placed(view) for view in (*reads, *writes)]
        strides = [[view.strides[axis] for axis in order] for view in operands]
        axes = merged_axes([tile.sizes[axis] for axis in order], strides)
        accesses = accesses_along(axes[-1], [view.storage.itemsize for view in operands])
        if (kernel := kernels.kernel(accesses)) is None:
            raise NoKernelError
        return [Call(kernel, layout_words(axes), operands + tables)]

    work = kernels.lowered.work + sum(view.storage.itemsize for view in (*reads, *writes))
    return Task(shape, reads, writes, calls, work * product(shape), label=label)


@functools.lru_cache(maxsize=1024)
def _traced(
    function: Function, inputs: tuple[Input, ...], storages: tuple[DType, ...] | None
) -> TracedFormula:
    symbols = tuple(given.symbol(position) for position, given in enumerate(inputs))
    results, faults = trace_formula(function, symbols)
    outputs = [lift(result) for result in results]
    return TracedFormula(
        outputs if storages is None else list(map(stored, outputs, storages)), faults
    )


def _outline(x: Bounded) -> Input:
    high = (1 << x.largest.bit_length()) - 1
    return Input(x.view.storage, -high if x.low < 0 else (1 << x.low.bit_length()) >> 1, high)
