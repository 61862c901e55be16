"""Calls a compiled kernel on broadcast, strided arrays.

A kernel takes a layout, a report into which it writes the bit length of each output (and last,
whether it met a fault), and then its arrays: inputs, outputs, tables.
"""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fixtensor.fixedpoint.formulas.cpu.layouts import (
    Access,
    accesses_along,
    encoded,
    layout_words,
    merged_axes,
)
from fixtensor.fixedpoint.formulas.cpu.threads import in_parallel, thread_count
from fixtensor.fixedpoint.formulas.formula import Formula, Outputs
from fixtensor.fixedpoint.shapes import Array, Shape

if TYPE_CHECKING:
    from fixtensor.fixedpoint.formulas.cpu.jit import Kernel

Geometry = tuple[Shape, Shape, int]  # an array's shape, strides and item size

# In elements times 32-bit words of steps: a few times what waking a thread costs.
_WORK_PER_THREAD = 4_000_000


class LaunchLayout(NamedTuple):
    accesses: tuple[Access, ...]
    parts: tuple[bytes, ...]


def layout_for(formula: Formula, inputs: Sequence[Array], shape: Shape) -> LaunchLayout:
    """How a formula's kernel walks these inputs, which must not be empty, and new outputs."""
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    operands = [(array.shape, array.strides, array.itemsize) for array in inputs]
    for size in (storage.itemsize for _, storage in formula.outputs):
        operands.append((shape, tuple(size * step for step in steps), size))
    threads = min(thread_count(), math.prod(shape) * formula.work // _WORK_PER_THREAD)
    return _layout(shape, tuple(operands), max(threads, 1))


def encoded_rows(shape: Shape, matrices: Sequence[Array]) -> bytes:
    """The layout that walks matrices row by row, even where their rows could be merged."""
    strides = zip(*(matrix.strides for matrix in matrices), strict=True)
    return encoded(layout_words(list(zip(shape, strides, strict=True))))


class Launch:
    """A kernel, ready to run on inputs of one geometry."""

    def __init__(
        self, kernel: Kernel, formula: Formula, layout: LaunchLayout, shape: Shape
    ) -> None:
        self.kernel, self.shape, self.size = kernel, shape, math.prod(shape)
        self._call, self._parts = kernel.call, layout.parts
        self._storages = [storage for _, storage in formula.outputs]
        self._tables = [table.array for table in formula.tables]
        self._new_report = ctypes.c_int64 * (len(formula.outputs) + 1)

    def run(self, inputs: Sequence[Array]) -> Outputs | None:
        """Do what `interpret` does, in native code."""
        outputs = []
        for storage in self._storages:  # a comprehension costs a small tensor a tenth of its time
            outputs.append(np.empty(self.shape, storage))
        if len(self._parts) == 1:
            report: Any = self._new_report()
            self._call(self._parts[0], report, *inputs, *outputs, *self._tables)
        else:
            report = self._run_shared([*inputs, *outputs, *self._tables])
        bits = report[:]
        return None if bits.pop() else (outputs, bits)

    def _run_shared(self, arrays: Sequence[Array]) -> list[int]:
        def run_part(layout: bytes) -> Any:
            self._call(layout, report := self._new_report(), *arrays)
            return report

        return [max(column) for column in zip(*in_parallel(run_part, self._parts), strict=True)]


@lru_cache(maxsize=1024)
def _layout(shape: Shape, operands: tuple[Geometry, ...], threads: int) -> LaunchLayout:
    moving = [
        [0] * (len(shape) - len(sizes))
        + [step * (n > 1) for n, step in zip(sizes, steps, strict=True)]
        for sizes, steps, _ in operands
    ]
    axes: list[Any] = merged_axes(shape, moving)
    # Threads share the outermost axis that divides about evenly, or else the longest.
    cut = max(range(len(axes)), key=lambda axis: min(axes[axis][0], 8 * threads))
    size, strides = axes[cut]
    parts = []
    for start, end in itertools.pairwise(sorted({size * i // threads for i in range(threads + 1)})):
        own = [*axes[:cut], (end - start, strides), *axes[cut + 1 :]]
        parts.append(encoded(layout_words(own, [start * stride for stride in strides])))
    return LaunchLayout(accesses_along(axes[-1], [size for _, _, size in operands]), tuple(parts))
