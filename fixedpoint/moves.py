"""Moving elements about, written once for Integers, Exacts and tensors.

There are four ways: a view, `gathered`, `concatenated` and `where`. The rest are made of those, so
a program can record them all. Axes may count from the end; checking them is left to the caller.
"""

import math
from collections.abc import Sequence
from typing import Any, Protocol, Self, TypeVar, cast

import numpy as np

from fixtensor.fixedpoint.integers import Integers, intrinsics, movement
from fixtensor.fixedpoint.rationals.array import Exact, choose
from fixtensor.fixedpoint.shapes import Array, Shape, Widths
from fixtensor.fixedpoint.sizes.guards import are_alike, are_open
from fixtensor.fixedpoint.views import Broadcast, Pad, Reshape, Transpose, View


class _Tensor(Protocol):
    """What a tensor offers this module, which lies below it."""

    @property
    def shape(self) -> Shape: ...
    def __getitem__(self, index: Any) -> Self: ...
    def _moved(self, view: View) -> Self: ...
    def _gathered(self, indices: Integers, axis: int) -> Self: ...
    def _concatenated(self, others: Sequence[Self], axis: int) -> Self: ...
    def _where(self, condition: Integers, otherwise: Self) -> Self: ...


Values = TypeVar("Values", bound=Integers | Exact | _Tensor)


def moved(x: Values, view: View) -> Values:
    return cast(Values, x.moved(view) if isinstance(x, Integers | Exact) else x._moved(view))


def gathered(x: Values, indices: Integers | Array, axis: int = 0) -> Values:
    """The slices along an axis at these indices, of which negative ones count from the end."""
    if not isinstance(indices, Integers):  # a tight bound would cost a scan, and serve nothing
        indices = Integers(np.asarray(indices, np.int64), 63)
    if type(indices) is Integers and not indices.shape:  # one known index: a view, not a copy
        return _along(x, axis, indices.item())
    if isinstance(x, Integers):
        return cast(Values, movement.gathered(x, indices, axis))
    if isinstance(x, Exact):
        return cast(Values, x.gathered(indices, axis))
    return cast(Values, x._gathered(indices, axis))


def concatenated(parts: Sequence[Values], axis: int = 0) -> Values:
    first, *others = cast(Sequence[Any], parts)
    if isinstance(first, Integers):
        return cast(Values, movement.concatenated([first, *others], axis))
    if isinstance(first, Exact):
        return cast(Values, first.concatenated(others, axis))
    return cast(Values, first._concatenated(others, axis))


def where(condition: Integers | Array, if_true: Values, if_false: Values) -> Values:
    if not isinstance(condition, Integers):
        condition = Integers(np.asarray(condition, bool), 1)
    if isinstance(if_true, Integers):
        return cast(Values, intrinsics.where(condition, if_true, if_false))
    if isinstance(if_true, Exact):
        return cast(Values, choose(condition, if_true, cast(Exact, if_false)))
    return cast(Values, if_true._where(condition, cast(Any, if_false)))


def _along(x: Values, axis: int, index: int | slice | None) -> Values:
    """Index one axis. None inserts it."""
    whole = slice(None)
    parts = (*[whole] * axis, index, ...) if axis >= 0 else (..., index, *[whole] * ~axis)
    return cast(Values, x[parts])


# Views


def reshape(x: Values, *shape: int) -> Values:
    return moved(x, Reshape(shape))


def squeeze(x: Values, axes: Sequence[int]) -> Values:
    """Remove these axes, which have size 1."""
    removed = {axis % len(x.shape) for axis in axes}
    return reshape(x, *[size for axis, size in enumerate(x.shape) if axis not in removed])


def transpose(x: Values, *order: int) -> Values:
    return moved(x, Transpose(order))


def move_axes(x: Values, sources: Sequence[int], targets: Sequence[int]) -> Values:
    """Put each source axis at its target. The others keep their order."""
    rank = len(x.shape)
    placed = {target % rank: source % rank for source, target in zip(sources, targets, strict=True)}
    others = (axis for axis in range(rank) if axis not in placed.values())
    return transpose(x, *[placed[axis] if axis in placed else next(others) for axis in range(rank)])


def move_axis(x: Values, source: int, target: int) -> Values:
    return move_axes(x, [source], [target])


def flip(x: Values, axis: int) -> Values:
    if are_open([size := x.shape[axis]]):  # which no view walks backwards
        return gathered(x, -1 - movement.positions(size), axis)
    return _along(x, axis, slice(None, None, -1))


def broadcast(x: Values, shape: Shape) -> Values:
    return x if are_alike(x.shape, shape) else moved(x, Broadcast(shape))


def zeros(like: Values, *shape: int) -> Values:
    """Zeros, or empty strings, that take no memory."""
    nothing = reshape(cast(Values, like[None][:0]), 0)
    return broadcast(reshape(pad(nothing, [(1, 0)])), shape)


def numbered(shape: Shape) -> Integers:
    """Each element's row-major position."""
    return reshape(movement.positions(math.prod(shape)), *shape)


def coordinates(shape: Shape, axis: int) -> Integers:
    """Each element's position along one axis, in an array that broadcasts to the shape."""
    return numbered((shape[axis], *[1] * (len(shape[axis:]) - 1)))


# Copies


def dense(x: Values) -> Values:
    """The same values, laid out row by row, for what is read many times."""
    return reshape(reshape(x, math.prod(x.shape)), *x.shape)


def stack(parts: Sequence[Values], axis: int = 0) -> Values:
    return concatenated([_along(part, axis, None) for part in parts], axis)


def tile(x: Values, counts: Sequence[int]) -> Values:
    """Repeat the whole along each axis."""
    shape = [count * size for count, size in zip(counts, x.shape, strict=True)]
    if 0 in shape:  # the other counts may then be too large for any array
        return zeros(x, *shape)
    for axis in reversed(range(len(shape))):
        if counts[axis] != 1:
            # Reshaping a broadcast would do, but copies short rows 25 times more slowly.
            outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
            firsts = broadcast(Integers.of(0), (counts[axis],))
            copies = gathered(reshape(x, outer, 1, inner), firsts, 1)
            x = reshape(copies, *x.shape[:axis], *shape[axis:])
    return x


def diagonal(x: Values, first: int, second: int) -> Values:
    """Replace two axes of one size by their diagonal, which comes last."""
    squares, size = move_axes(x, (first, second), (-2, -1)), x.shape[first]
    if second == first + 1:  # neighbours merge without a copy
        return _along(reshape(squares, *squares.shape[:-2], size * size), -1, np.s_[:: size + 1])
    return cast(Values, squares[..., np.arange(size), np.arange(size)])


def take_along(x: Values, indices: Array, axis: int) -> Values:
    """For each index, the element at its own place but for the coordinate along `axis`."""
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return cast(Values, x[*places])


def pad(x: Values, widths: Widths, fill: Values | None = None) -> Values:
    """Put zeros, or a 0-d `fill`, before and after each of the last axes."""
    if fill is None:
        return moved(x, Pad(tuple(widths)))
    for axis, margins in enumerate(widths, len(x.shape) - len(widths)):
        if any(margins):
            shapes = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in margins]
            before, after = (broadcast(fill, shape) for shape in shapes)
            x = concatenated([before, x, after], axis)
    return x


def pad_end(x: Values, axis: int, size: int) -> Values:
    """Fill an axis up to a size with zeros."""
    later = len(x.shape[axis:]) - 1
    return pad(x, [(0, size - x.shape[axis]), *[(0, 0)] * later])


def extend(x: Values, widths: Widths, mode: str) -> Values:
    """Pad the last axes with their own elements, in the mode edge, wrap or reflect.

    A reflection is shorter than its axis.
    """
    padded = {axis: pair for axis, pair in enumerate(widths, -len(widths)) if any(pair)}
    if len(padded) > 1 and math.prod(x.shape[: (first := min(padded))]) > 1:
        # One pass, with positions that all the images of a batch share.
        pixels = numbered(x.shape[first:])
        images = reshape(x, *x.shape[:first], math.prod(pixels.shape))
        return gathered(images, extend(pixels, widths[first:], mode), -1)
    for axis, (before, after) in padded.items():
        outside = np.arange(-before, after)  # negative indices spare knowing the axis's size
        if mode == "reflect":
            sources = np.where(outside < 0, -outside, -2 - outside)
        elif mode == "edge":
            sources = np.where(outside < 0, 0, -1)
        else:
            sources = outside if max(before, after) <= (n := x.shape[axis]) else outside % int(n)
        margins = gathered(x, sources, axis)
        head, tail = _along(margins, axis, np.s_[:before]), _along(margins, axis, np.s_[before:])
        x = concatenated([head, x, tail], axis)
    return x
