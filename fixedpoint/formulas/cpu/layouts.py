"""How a kernel is told to walk strided arrays: as planes of rows of elements.

A layout is int64s: the numbers of outer axes, of rows and of elements; each operand's stride
between elements, each one's between rows, and each one's first offset; and for each outer axis,
from the innermost, its size and each operand's stride. In a compiled plan these are expressions.
"""

import array
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from fixtensor.fixedpoint.sizes.expressions import Extent, Extents

Access = Literal["dense", "repeated", "strided"]
Axis = tuple[Extent, Extents]  # a size, and each operand's stride along it


def merged_axes(shape: Sequence[Extent], strides: Sequence[Sequence[Extent]]) -> list[Axis]:
    """Return at least two axes, merged to make rows long, given each operand's strides."""
    axes: list[Axis] = []
    for size, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if axes and axes[-1][1] == tuple([step * size for step in steps]):
            axes[-1] = (axes[-1][0] * size, steps)
        elif size != 1:
            axes.append((size, steps))
    still: Axis = (1, (0,) * len(strides))
    return [still] * (2 - len(axes)) + axes


def accesses_along(row: Axis, item_sizes: Sequence[int]) -> tuple[Access, ...]:
    length, strides = row
    return tuple(
        "dense" if stride == item_size or length == 1 else "repeated" if stride == 0 else "strided"
        for stride, item_size in zip(strides, item_sizes, strict=True)
    )


def layout_words(axes: Sequence[Axis], starts: Sequence[Extent] = ()) -> list[Extent]:
    *outer, (rows, row_strides), (length, strides) = axes
    words = [len(outer), rows, length, *strides, *row_strides, *(starts or [0] * len(strides))]
    return words + [word for size, steps in reversed(outer) for word in (size, *steps)]


def encoded(words: Iterable[Any]) -> bytes:
    """Pack a layout that has no open size."""
    return array.array("q", words).tobytes()
