"""Exact sums, extremes and counts along axes."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.intrinsics import maximum, minimum
from fixtensor.fixedpoint.integers.limbs import join, limb_spacing, split
from fixtensor.fixedpoint.shapes import Array, Shape

Extreme = Literal["min", "max"]
_WORD = np.dtype(np.int64)


def summed(values: Integers, terms: int, add_up: Callable[[Array], Any]) -> Integers:
    """Apply a NumPy function whose every output is an int64 sum of at most `terms` elements."""
    room = 62 - terms.bit_length()
    if values.bits <= room:
        array = values.array if values.array.dtype.kind == "i" else values.stored_as(_WORD)
        return Integers(np.asarray(add_up(array)), (terms * ((1 << values.bits) - 1)).bit_length())
    count = -(-(values.bits + 1) // room)
    spacing = limb_spacing(values.bits, count)
    sums = tuple(summed(limb, terms, add_up) for limb in split(values, count, spacing, _WORD))
    joined: Integers = join(sums, tuple(range(0, count * spacing, spacing)))
    return joined


def total(values: Integers, axes: Shape, keepdims: bool) -> Integers:
    terms = math.prod(values.shape[axis] for axis in axes)
    sums = summed(values, terms, lambda array: array.sum(axes, _WORD, keepdims=keepdims))
    # Sums are few, and rarely near their bound: a scan narrows all that follows.
    return Integers.of(sums.array) if sums.array.dtype == _WORD else sums


def running_total(values: Integers, axis: int) -> Integers:
    return summed(values, values.shape[axis], lambda array: array.cumsum(axis, _WORD))


def extreme(which: Extreme, values: Integers, axes: Shape, keepdims: bool) -> Integers:
    if any(values.shape[axis] == 0 for axis in axes):
        raise InvalidValueError(f"there is no {which} along an empty axis of shape {values.shape}")
    if values.array.dtype.kind != "V":
        return values.moved(lambda array: getattr(array, which)(axes, keepdims=keepdims))
    pick = minimum if which == "min" else maximum
    for axis in axes:
        before = (slice(None),) * (axis % len(values.shape))
        while (size := values.shape[axis]) > 1:
            half = (size + 1) // 2
            values = pick(values[*before, :half], values[*before, size - half :])
    return values if keepdims else values.moved(lambda array: array.squeeze(axes))


def first_extreme(which: Extreme, values: Integers, axis: int, keepdims: bool) -> Integers:
    """The index of the first minimum or maximum along an axis."""
    is_extreme = values == extreme(which, values, (axis,), keepdims=True)
    indices = np.asarray(is_extreme.array.argmax(axis, keepdims=keepdims), _WORD)
    return Integers(indices, (values.shape[axis] - 1).bit_length())


def count_at_most(edges: Integers, values: Integers) -> Array:
    """How many of its row's sorted edges lie at or below each value. One row may serve all."""
    rows, size = edges.shape
    starts = np.arange(rows)[:, None] * size - 1
    flat, counts = edges.moved(np.ravel), np.zeros(values.shape, np.int64)
    for bit in reversed(range(size.bit_length())):
        probes = np.minimum(counts + (1 << bit), size)
        counts = np.where((flat[starts + probes] <= values).array, probes, counts)
    return np.ascontiguousarray(counts)
