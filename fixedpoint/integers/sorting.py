"""The order of integers, in a form that NumPy can sort."""

import numpy as np

from fixtensor.fixedpoint.formulas.storage import magnitude_bits
from fixtensor.fixedpoint.integers.array import Integers
from fixtensor.fixedpoint.shapes import Array

_WORD_BITS = 63


def ranks(array: Array) -> Array:
    return np.unique(array, return_inverse=True)[1].reshape(array.shape)


def word_keys(values: Integers) -> Array:
    """NumPy integers that are ordered as the values are, however wide those may be."""
    if values.bits <= _WORD_BITS:
        return values.array if values.array.dtype.kind == "i" else values.stored_as(np.dtype("i8"))
    low_bits = _WORD_BITS - 1
    high = ranks(word_keys(values >> low_bits))
    low = ranks(word_keys(values & ((1 << low_bits) - 1)))
    # Ranks lie below the number of elements, whose square fits a word up to 3e9 of them.
    return np.asarray(high * low.size + low)


def first_in_order(keys: Array, count: int, axis: int) -> Array:
    """The positions of the `count` lowest keys along an axis, in order; ties go by position."""
    position_bits = keys.shape[axis].bit_length()
    if magnitude_bits(keys) + position_bits > _WORD_BITS:
        keys = ranks(keys)
    # With its position in its low bits no key equals another, so any selection is stable.
    tagged = np.moveaxis(keys, axis, -1).astype(np.int64, order="C") << position_bits
    tagged |= np.arange(keys.shape[axis])
    if 0 < count < keys.shape[axis]:
        tagged.partition(count - 1)
    positions: Array = np.sort(tagged[..., :count]) & ((1 << position_bits) - 1)
    return np.moveaxis(positions, -1, axis)
