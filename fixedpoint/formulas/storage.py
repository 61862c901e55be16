"""How integers of any size lie in NumPy arrays.

Up to 64 bits they use NumPy's own integer types, or float64 on their way to and from BLAS. Wider
ones are two's-complement runs of 64-bit limbs in a void dtype, which NumPy moves and indexes like
any other.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fixtensor.fixedpoint.shapes import Array, DType

FLOAT_BITS = 53  # float64 holds every integer up to 2^53
MAGIC_BITS = 51  # below this, adding 1.5 * 2^52 converts between int64 and float64 in SIMD


def width_for(bits: int) -> int:
    """The machine width that holds a sign and a magnitude of `bits` bits."""
    return 32 if bits < 32 else (bits // 64 + 1) * 64


@cache
def storage_for(bits: int) -> DType:
    size = width_for(bits) // 8
    return np.dtype(f"i{size}" if size <= 8 else f"V{size}")


def capacity(storage: DType) -> tuple[int, int]:
    """The ends of the run of integers that a storage holds."""
    bits = 8 * storage.itemsize
    if storage.kind == "f":
        return -(1 << FLOAT_BITS), 1 << FLOAT_BITS
    if storage.kind in "bu":
        return 0, 1 if storage.kind == "b" else (1 << bits) - 1
    return -(1 << (bits - 1)), (1 << (bits - 1)) - 1


def to_objects(array: Array) -> Array:
    """Return the same integers as Python ints."""
    if array.dtype.kind == "V":
        values = [
            int.from_bytes(item, sys.byteorder, signed=True) for item in array.ravel().tolist()
        ]
        return np.array(values, dtype=object).reshape(array.shape)
    return (array if array.dtype.kind in "iuO" else array.astype(np.int64)).astype(object)


def to_storage(values: Array, storage: DType) -> Array:
    """Copy integers, Python's or NumPy's, into a storage that holds them."""
    if storage.kind != "V":
        return values.astype(storage, order="C")
    size = storage.itemsize
    items = (value.to_bytes(size, sys.byteorder, signed=True) for value in values.ravel().tolist())
    return np.frombuffer(b"".join(items), dtype=storage).reshape(values.shape)


def magnitude_bits(array: Array) -> int:
    """The bit length of the largest magnitude."""
    if array.size == 0:
        return 0
    if array.dtype.kind == "V":  # only those whose highest limb is an extreme need a closer look
        limbs = np.ascontiguousarray(array).reshape(-1, 1).view(np.int64)
        if sys.byteorder == "big":
            limbs = limbs[:, ::-1]
        array = to_objects(
            array.ravel()[[_extreme_row(limbs, np.min), _extreme_row(limbs, np.max)]]
        )
    return max(-int(array.min()), int(array.max())).bit_length()


def _extreme_row(limbs: Array, pick: Callable[[Array], Any]) -> int:
    rows = np.arange(len(limbs))
    for position, column in enumerate(limbs.T[::-1]):
        values = (column.view(np.uint64) if position else column)[rows]
        rows = rows[values == pick(values)]
    return int(rows[0])


def as_float64(floats: Array) -> Array:
    with np.errstate(invalid="ignore"):  # a signalling NaN is a NaN like any other
        return floats.astype(np.float64)
