"""The order of elements, in a form that NumPy can sort."""

import math

import numpy as np

from fixtensor.fixedpoint.compiler.storage import magnitude_bits
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.reductions import Extreme
from fixtensor.fixedpoint.shapes import Array
from fixtensor.tensor.dtypes import STRING
from fixtensor.tensor.elements.real import WholeElement
from fixtensor.tensor.operands import data, element
from fixtensor.tensor.tensor import AnyTensor, Tensor

_WORD_BITS = 63


def sort_keys(tensor: AnyTensor) -> Array:
    """NumPy integers or bools that are ordered as the elements are. NaN is an error."""
    if (kind := element(tensor)) is STRING:
        return _ranks(tensor.raw)
    keys = kind.ordered(data(tensor), "sorting")
    return tensor.raw if isinstance(kind, WholeElement) else _mantissa_keys(keys)


def _ranks(array: Array) -> Array:
    return np.unique(array, return_inverse=True)[1].reshape(array.shape)


def _mantissa_keys(values: Integers) -> Array:
    if values.bits <= _WORD_BITS:
        return values.array if values.array.dtype.kind == "i" else values.stored_as(np.dtype("i8"))
    low_bits = _WORD_BITS - 1
    high = _ranks(_mantissa_keys(values >> low_bits))
    low = _ranks(_mantissa_keys(values & ((1 << low_bits) - 1)))
    # Ranks lie below the number of elements, whose square fits a word up to 3e9 of them.
    return np.asarray(high * low.size + low)


def first_in_order(keys: Array, count: int, axis: int) -> Array:
    """The positions of the `count` lowest keys along an axis, in order; ties go by position."""
    position_bits = keys.shape[axis].bit_length()
    if magnitude_bits(keys) + position_bits > _WORD_BITS:
        keys = _ranks(keys)
    # With its position in its low bits no key equals another, so any selection is stable.
    tagged = np.moveaxis(keys, axis, -1).astype(np.int64, order="C") << position_bits
    tagged |= np.arange(keys.shape[axis])
    if 0 < count < keys.shape[axis]:
        tagged.partition(count - 1)
    positions: Array = np.sort(tagged[..., :count]) & ((1 << position_bits) - 1)
    return np.moveaxis(positions, -1, axis)


def extreme_of_nothing(which: Extreme, like: AnyTensor) -> AnyTensor:
    """The value that loses to every other: for `max`, minus infinity or the type's lowest."""
    kind = element(like)
    lowest, highest = (
        (kind.low, kind.high) if isinstance(kind, WholeElement) else (-math.inf, math.inf)
    )
    return Tensor(lowest if which == "max" else highest, kind)
