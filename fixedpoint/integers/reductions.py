"""Exact sums and extremes, along axes or over a sliding window."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.integers.array import Integers, Ints, formula, stored
from fixtensor.fixedpoint.integers.intrinsics import maximum, minimum
from fixtensor.fixedpoint.integers.limbs import join, limb_spacing, split
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.shapes import Array, DType, Shape
from fixtensor.fixedpoint.views import Reshape, Transpose
from fixtensor.fixedpoint.window import Window

Reduction = Literal["sum", "cumsum", "min", "max", "argmin", "argmax"]
Extreme = Literal["min", "max"]
INDEX_OF: dict[Extreme, Reduction] = {"min": "argmin", "max": "argmax"}
_WORD = np.dtype(np.int64)
_MOST_PLANES, _SMALLEST_PLANE = 8, 1 << 12
PAIRWISE: dict[str, Callable[[Ints, Ints], Ints]] = {
    "sum": operator.add,
    "min": minimum,
    "max": maximum,
}


def total(values: Integers, axes: Shape, keepdims: bool) -> Integers:
    return _along("sum", values, axes, keepdims)


def running_total(values: Integers, axis: int) -> Integers:
    return _along("cumsum", values, (axis,), keepdims=True)


def extreme(which: Extreme, values: Integers, axes: Shape, keepdims: bool) -> Integers:
    return _along(which, values, axes, keepdims)


def first_extreme(which: Extreme, values: Integers, axis: int, keepdims: bool) -> Integers:
    """The index of the first minimum or maximum along an axis."""
    return _along(INDEX_OF[which], values, (axis,), keepdims)


def _along(how: Reduction, values: Integers, axes: Shape, keepdims: bool) -> Integers:
    rank = len(values.shape)
    axes = tuple(sorted(axis % rank for axis in axes))
    result = reduced(how, values, axes)
    if keepdims:
        return result
    return result.moved(Reshape(tuple(n for i, n in enumerate(values.shape) if i not in axes)))


def reduced(how: Reduction, values: Integers, over: Shape | Window) -> Integers:
    """What the step `Reduce` means. Axes are in order, and counted from the front."""
    shape = values.shape
    terms = term_count(shape, over)
    if not terms and not how.endswith("sum"):
        which = how.removeprefix("arg")
        raise InvalidValueError(f"there is no {which} along an empty axis of shape {shape}")
    if how == "sum" and (planes := few_planes(values, over)):
        added: Integers = _combined(how, None, *planes)
        return added
    if values.recorder:
        return values.recorder.reduced(how, values, over)
    if how in ("argmin", "argmax"):
        return _first_indices("min" if how == "argmin" else "max", values, over)
    if isinstance(over, Window):
        return _over_window(how, values, over)
    if how == "cumsum":
        return summed(values, terms, lambda array: array.cumsum(over[0], _WORD))
    if how == "sum":
        sums = summed(values, terms, lambda array: array.sum(over, _WORD, keepdims=True))
        # Sums are few, and rarely near their bound: a scan narrows all that follows.
        return Integers.of(sums.array) if sums.array.dtype == _WORD else sums
    return _extremes(how, values, over)


def few_planes(values: Integers, over: Shape | Window) -> list[Integers]:
    """Slice along axes so short that one formula had better read all the slices."""
    is_fixed = all(type(n) is int for n in values.shape)
    if isinstance(over, Window) or not values.may_be_tuned or not is_fixed:
        return []
    count = term_count(values.shape, over)
    if not 1 < count <= min(_MOST_PLANES, math.prod(values.shape) // _SMALLEST_PLANE):
        return []
    cuts = (
        [slice(i, i + 1) for i in range(size)] if axis in over else [slice(None)]
        for axis, size in enumerate(values.shape)
    )
    return [values[index] for index in itertools.product(*cuts)]


def term_count(shape: Shape, over: Shape | Window) -> int:
    return math.prod(over.kernel if isinstance(over, Window) else [shape[axis] for axis in over])


def summed(values: Integers, terms: int, add_up: Callable[[Array], Any]) -> Integers:
    """Apply a NumPy function whose every output is an int64 sum of at most `terms` elements."""
    room = 62 - terms.bit_length()
    if values.bits <= room:
        array = values.array if values.array.dtype.kind == "i" else values.stored_as(_WORD)
        return Integers(np.asarray(add_up(array)), (terms * values.largest).bit_length())
    count = -(-(values.bits + 1) // room)
    spacing = limb_spacing(values.bits, count)
    sums = tuple(summed(limb, terms, add_up) for limb in split(values, count, spacing, _WORD))
    joined: Integers = join(sums, tuple(range(0, count * spacing, spacing)))
    return joined


def _extremes(which: str, values: Integers, axes: Shape) -> Integers:
    if values.array.dtype.kind != "V":
        return Integers(np.asarray(getattr(values.array, which)(axes, keepdims=True)), values.bits)
    for axis in axes:
        before = (slice(None),) * axis
        while (size := values.shape[axis]) > 1:
            half = (size + 1) // 2
            values = PAIRWISE[which](values[*before, :half], values[*before, size - half :])
    return values


def _over_window(how: Reduction, values: Integers, window: Window) -> Integers:
    is_filled = how != "sum" and values.array.size and window.is_padded
    everywhere = tuple(range(len(values.shape)))
    # Padding that loses to every element, or ties with the worst, takes no part.
    fill = _extremes("min" if how == "max" else "max", values, everywhere) if is_filled else None
    for part in window.separated:
        storage = values.array.dtype
        filler = None if fill is None else fill.stored_as(storage).reshape(())
        bits = values.bits if fill is None else max(values.bits, fill.bits)
        taps = Integers(part.taps(values.array, filler), bits)
        if each_tap := part.each_tap:
            kept = None if how == "sum" else storage
            values = _combined(how, kept, *[taps[tap] for tap in each_tap])
        else:
            values = _along(how, taps, part.tap_axes, keepdims=False)
    return values


@formula
def _combined(how: str, storage: DType | None, *taps: Ints) -> Ints:
    result = functools.reduce(PAIRWISE[how], taps)
    return result if storage is None else stored(result, storage)


def _first_indices(which: Extreme, values: Integers, over: Shape | Window) -> Integers:
    extremes = reduced(which, values, over)
    shape, rank = extremes.shape, len(values.shape)
    if isinstance(over, Window):
        leading, spatial = rank - len(over.kernel), len(over.kernel)
        check_size((*shape, *over.kernel))
        taps = Integers(over.taps(values.array), values.bits)
        is_inside = over.taps(np.ones(values.shape[leading:], bool))
        is_extreme = (taps == extremes[..., *[None] * spatial, *[slice(None)] * spatial]).array
        is_extreme, over = is_extreme & is_inside, tuple(range(leading, rank))
    else:
        is_extreme = (values == extremes).array
    terms = math.prod(is_extreme.shape[axis] for axis in over)
    rows = Transpose((*(i for i in range(is_extreme.ndim) if i not in over), *over))(is_extreme)
    indices = np.asarray(rows.reshape(*shape, terms).argmax(-1), _WORD)
    return Integers(indices, (terms - 1).bit_length())


def count_at_most(edges: Integers, values: Integers) -> Array:
    """How many of its row's sorted edges lie at or below each value. One row may serve all."""
    rows, size = edges.shape
    starts = np.arange(rows)[:, None] * size - 1
    flat, counts = edges.moved(Reshape((rows * size,))), np.zeros(values.shape, np.int64)
    for bit in reversed(range(size.bit_length())):
        probes = np.minimum(counts + (1 << bit), size)
        counts = np.where((flat[starts + probes] <= values).array, probes, counts)
    return np.ascontiguousarray(counts)
