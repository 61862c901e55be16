"""The rounding of a narrow product's activations, to one limb of 16 bits.

By Cauchy and Schwarz, products add up to less than the product of two Euclidean norms. In each
group of terms the activations' is kept below 2^15 - 2^7, and the weights' near 2^16 at most. So a
group's sum fits 32 bits.
"""

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints, stored
from fixtensor.fixedpoint.integers.intrinsics import assume_within, clamp, isqrt
from fixtensor.fixedpoint.integers.reductions import extreme, total
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.program.recording import named
from fixtensor.fixedpoint.shapes import Shape

WEIGHT_NORM_BITS = 16
_LONGEST_GROUP = 512
_NORM = 2**15 - 2**8  # before rounding, which adds at most sqrt(512) / 2


def group_size(terms: int) -> int:
    """Of the fewest groups that hold so many terms. It is even, unless there is only one."""
    count = -(-terms // _LONGEST_GROUP)
    return terms if count == 1 else 2 * -(-terms // (2 * count))


def taps_together(filters: Shape) -> int:
    """How many taps share a group: a row of the kernel, if that is short enough, or else one."""
    return filters[-1] if filters[1] * filters[-1] <= _LONGEST_GROUP else 1


def row_units(rows: Integers) -> Integers:
    """The unit of each row along the last axis, which stays."""
    units: Integers = _unit(_largest_square(rows, len(rows.shape) - 1), 1)
    return units


def image_units(images: Integers, filters: Shape) -> Integers:
    """The unit of each image, with all axes kept."""
    pixels = tuple(range(2, len(images.shape)))
    squares = extreme("max", _largest_square(images, 1), pixels, keepdims=True)
    units: Integers = _unit(squares, taps_together(filters))
    return units


def _largest_square(values: Integers, axis: int) -> Integers:
    """The largest sum of squares in any group along an axis."""
    before, terms, after = values.shape[:axis], int(values.shape[axis]), values.shape[axis + 1 :]
    if (size := group_size(terms)) == terms:
        return total(_squared(values), (axis,), keepdims=True)
    count = -(-terms // size)
    values = moves.pad_end(values, axis, count * size) if terms % size else values
    groups = moves.reshape(values, *before, count, size, *after)
    squares = total(_squared(groups), (axis + 1,), keepdims=True)
    return moves.squeeze(extreme("max", squares, (axis,), keepdims=True), [axis])


@formula
def _squared(value: Ints) -> Ints:
    return value * value


@formula
def _unit(square: Ints, taps: int) -> Ints:
    return named("unit", round_quotient(isqrt(square * taps), _NORM, "floor")) + 1


@formula
def in_units(value: Ints, unit: Ints) -> Ints:
    count = named("narrowed", round_quotient(value, unit, "half_up"))
    why = f"no value exceeds its vector's norm, which is less than {_NORM} units"
    return stored(assume_within(count, -_NORM, _NORM, why), np.dtype(np.int16))


@formula
def nearest_multiple(value: Ints, unit: Ints) -> Ints:
    """`in_units` times the unit. The limits never bind, but they let intervals follow the value."""
    return clamp(in_units(value, unit) * unit, value - unit, value + unit)
