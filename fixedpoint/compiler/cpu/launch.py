"""Calls a compiled kernel on broadcast, strided arrays.

A kernel walks planes of rows of elements. It takes a layout, a report into which it writes the bit
length of each output (and last, whether it met a fault), and then the array objects themselves:
inputs, outputs, tables. A layout is int64s: the three counts, each operand's stride between
elements, each operand's stride between rows, and each operand's offset for each plane.
"""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from fixtensor.fixedpoint.compiler.cpu.threads import in_parallel, thread_count
from fixtensor.fixedpoint.compiler.formula import Formula, Outputs
from fixtensor.fixedpoint.shapes import Array, Shape

if TYPE_CHECKING:
    from fixtensor.fixedpoint.compiler.cpu.jit import Kernel

Access = Literal["dense", "repeated", "strided"]
Geometry = tuple[Shape, Shape, int]  # an array's shape, strides and item size

# In NumPy's C ABI the data pointer follows the object header. Kernels read it there, since
# `array.ctypes.data` costs more than a small kernel does.
DATA_OFFSET = object.__basicsize__

# In elements times 32-bit words of steps: a few times what waking a thread costs.
_WORK_PER_THREAD = 4_000_000
_WORK = {"lookup": 20, "estimate_quotient": 8, "estimate_root": 8}  # any other step counts once


class Layout(NamedTuple):
    accesses: tuple[Access, ...]
    parts: tuple[bytes, ...]


def layout_for(formula: Formula, inputs: Sequence[Array], shape: Shape) -> Layout:
    """How a formula's kernel walks these inputs, which must not be empty, and new outputs."""
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    operands = [(array.shape, array.strides, array.itemsize) for array in inputs]
    for size in (storage.itemsize for _, storage in formula.outputs):
        operands.append((shape, tuple(size * step for step in steps), size))
    work = sum(_WORK.get(step.op, 1) * step.width // 32 for step in formula.instructions)
    threads = max(min(thread_count(), math.prod(shape) * work // _WORK_PER_THREAD), 1)
    return _layout(shape, tuple(operands), threads)


def encoded_rows(shape: Shape, matrices: Sequence[Array]) -> bytes:
    """The layout that walks matrices row by row, even where their rows could be merged."""
    strides = np.array([matrix.strides for matrix in matrices])
    return _encoded(list(zip(shape, strides.T, strict=True)), np.zeros(len(matrices), np.int64))


class Launch:
    """A kernel, ready to run on inputs of one geometry."""

    def __init__(self, kernel: Kernel, formula: Formula, layout: Layout, shape: Shape) -> None:
        self.kernel, self.shape, self.size = kernel, shape, math.prod(shape)
        self._call, self._parts = kernel.call, layout.parts
        self._storages = [storage for _, storage in formula.outputs]
        self._tables = [table.array for table in formula.tables]
        self._new_report = ctypes.c_int64 * (len(formula.outputs) + 1)

    def run(self, inputs: Sequence[Array]) -> Outputs | None:
        """Do what `interpret` does, in native code."""
        outputs = [np.empty(self.shape, storage) for storage in self._storages]
        if len(self._parts) == 1:
            report: Any = self._new_report()
            self._call(self._parts[0], report, *inputs, *outputs, *self._tables)
        else:
            report = self._run_shared([*inputs, *outputs, *self._tables])
        return None if report[-1] else (outputs, report[:-1])

    def _run_shared(self, arrays: Sequence[Array]) -> list[int]:
        def run_part(layout: bytes) -> Any:
            self._call(layout, report := self._new_report(), *arrays)
            return report

        return [max(column) for column in zip(*in_parallel(run_part, self._parts), strict=True)]


@lru_cache(maxsize=1024)
def _layout(shape: Shape, operands: tuple[Geometry, ...], threads: int) -> Layout:
    axes = _merged_axes(shape, operands)
    length, element_strides = axes[-1]
    accesses: list[Access] = [
        "dense" if stride == item_size or length == 1 else "strided" if stride else "repeated"
        for stride, (_, _, item_size) in zip(element_strides, operands, strict=True)
    ]
    # Threads share the outermost axis that divides about evenly, or else the longest.
    cut = max(range(len(axes)), key=lambda axis: min(axes[axis][0], 8 * threads))
    size, stride = axes[cut]
    edges = sorted({size * part // threads for part in range(threads + 1)})
    parts = [
        _encoded([*axes[:cut], (end - start, stride), *axes[cut + 1 :]], start * stride)
        for start, end in itertools.pairwise(edges)
    ]
    return Layout(tuple(accesses), tuple(parts))


def _merged_axes(shape: Shape, operands: tuple[Geometry, ...]) -> list[tuple[int, Array]]:
    """At least two sizes, each with all operands' strides, merged to make rows long."""
    strides = np.zeros((len(shape), len(operands)), dtype=np.int64)
    for column, (sizes, steps, _) in enumerate(operands):
        moving = [step if size > 1 else 0 for size, step in zip(sizes, steps, strict=True)]
        strides[len(shape) - len(sizes) :, column] = moving

    axes: list[tuple[int, Array]] = []
    for size, stride in zip(shape, strides, strict=True):
        if axes and np.array_equal(axes[-1][1], stride * size):
            axes[-1] = (axes[-1][0] * size, stride)
        elif size > 1:
            axes.append((size, stride))
    return [(1, np.zeros(len(operands), dtype=np.int64))] * (2 - len(axes)) + axes


def _encoded(axes: list[tuple[int, Array]], starts: Array) -> bytes:
    *outer, (rows, row_strides), (length, element_strides) = axes
    offsets = starts[None]
    for size, stride in outer:
        offsets = (offsets[:, None] + np.arange(size)[:, None] * stride).reshape(-1, len(starts))
    words: list[Any] = [[len(offsets), rows, length], element_strides, row_strides, offsets.ravel()]
    return np.concatenate(words, dtype=np.int64).tobytes()
