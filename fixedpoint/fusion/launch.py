"""Calls a compiled kernel on broadcast, strided arrays.

A kernel walks planes of rows of elements. It takes a layout, a report into which it writes the bit
length of each output (and last, whether it met a fault), and then the array objects themselves:
inputs, outputs, tables. A layout is int64s: the three counts, each operand's stride between
elements, each operand's stride between rows, and each operand's offset for each plane.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.fusion.program import Program
from fixtensor.fixedpoint.fusion.storage import Array, Shape

Access = Literal["dense", "repeated", "strided"]
Kernel = Callable[..., None]
Geometry = tuple[Shape, Shape, int]  # an array's shape, strides and item size

# In NumPy's C ABI the data pointer follows the object header. Kernels read it there, since
# `array.ctypes.data` costs more than a small kernel does.
DATA_OFFSET = object.__basicsize__


class Layout(NamedTuple):
    accesses: tuple[Access, ...]
    words: bytes


@lru_cache(maxsize=1024)
def broadcast_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(shape) for shape in dict.fromkeys(shapes) if shape)
        raise InvalidValueError(f"shapes {listed} cannot be broadcast together") from None


@lru_cache(maxsize=1024)
def layout_for(shape: Shape, operands: tuple[Geometry, ...]) -> Layout:
    """Merge the axes that every operand crosses evenly, so that rows are as long as can be."""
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
    still = np.zeros(len(operands), dtype=np.int64)
    *outer, (rows, row_strides), (length, element_strides) = [(1, still), (1, still), *axes]

    offsets = still[None]
    for size, stride in outer:
        offsets = (offsets[:, None] + np.arange(size)[:, None] * stride).reshape(-1, len(operands))
    accesses: list[Access] = [
        "dense" if stride == item_size or length == 1 else "strided" if stride else "repeated"
        for stride, (_, _, item_size) in zip(element_strides, operands, strict=True)
    ]
    words: list[Any] = [[len(offsets), rows, length], element_strides, row_strides, offsets.ravel()]
    return Layout(tuple(accesses), np.concatenate(words, dtype=np.int64).tobytes())


def launch(
    kernel_for: Callable[[tuple[Access, ...]], Kernel],
    program: Program,
    inputs: Sequence[Array],
    shape: Shape,
) -> list[tuple[Array, int]] | None:
    """Do what `interpret` does, in native code. The arrays must not be empty."""
    outputs = [np.empty(shape, storage) for _, storage in program.outputs]
    arrays = [*inputs, *outputs]
    layout = layout_for(shape, tuple([(a.shape, a.strides, a.itemsize) for a in arrays]))
    report = (ctypes.c_int64 * (len(outputs) + 1))()
    tables = [table.array for table in program.tables]
    kernel_for(layout.accesses)(layout.words, report, *arrays, *tables)
    return None if report[-1] else list(zip(outputs, report, strict=False))
