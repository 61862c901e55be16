"""Exact sums of products on BLAS.

A float64 product of integer matrices is exact, in any order and with or without fused
multiply-adds, when the sum of the terms' magnitudes is at most 2^53. Operands too wide for that are
cut into limbs that are not.
"""

import itertools
import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.formulas.settings import is_portable
from fixtensor.fixedpoint.formulas.storage import FLOAT_BITS
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.limbs import join, limb_spacing, split
from fixtensor.fixedpoint.integers.reductions import total
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.linalg.shortcuts import shortcut
from fixtensor.fixedpoint.memo import forget, once_per_constant
from fixtensor.fixedpoint.shapes import Array, Shape, broadcast_shape

_DOUBLE = np.dtype(np.float64)


def bilinear(
    a: Integers, b: Integers, b_axes: Shape, product: Callable[[Array, Array], Any]
) -> Integers:
    """Make a float64 `product` exact. Each of its outputs sums over the axes `b_axes` of b."""
    if is_portable():
        product = partial(_without_blas, product)
    terms = math.prod(b.shape[axis] for axis in b_axes)
    bound = terms << (a.bits + b.bits)
    if bound > 1 << FLOAT_BITS and b.memo is not None:
        bound = largest_norm(b, b_axes) << a.bits
    if bound <= 1 << FLOAT_BITS and max(a.bits, b.bits) <= FLOAT_BITS:
        sums = product(as_doubles(a), as_doubles(b))
        return Integers(np.asarray(sums), max(bound - 1, 0).bit_length())

    a_is_smaller = math.prod(a.shape) <= math.prod(b.shape)
    a_count, b_count = _limb_counts(a.bits, b.bits, terms, a_is_smaller)
    parts, shifts = [], []
    for (x, x_shift), (y, y_shift) in itertools.product(_limbs(a, a_count), _limbs(b, b_count)):
        bits = min((terms << (x.bits + y.bits)).bit_length(), FLOAT_BITS + 1)
        parts.append(Integers(np.asarray(product(x.array, y.array)), bits))
        shifts.append(x_shift + y_shift)
    joined: Integers = join(tuple(parts), tuple(shifts))
    return joined


def forget_doubles(weights: Integers) -> None:
    """Drop the forms that BLAS needs, of weights that are now packed for other kernels."""
    forget(weights, as_doubles, _limbs)


def _without_blas(product: Callable[[Array, Array], Any], a: Array, b: Array) -> Any:
    """NumPy multiplies integer matrices in a plain loop of its own."""
    return product(a.astype(np.int64), b.astype(np.int64))


@once_per_constant
def largest_norm(values: Integers, axes: Shape) -> int:
    """The largest sum of magnitudes along the axes: for weights, far below count times maximum."""
    return int(total(abs(values.whole()), axes, keepdims=True).objects().max(initial=0))


@once_per_constant
def as_doubles(values: Integers) -> Array:
    return values.whole().stored_as(_DOUBLE)


@lru_cache(maxsize=1024)
def _limb_counts(a_bits: int, b_bits: int, terms: int, a_is_smaller: bool) -> tuple[int, int]:
    """The cut with the fewest products; of those, the one that cuts the larger operand least."""
    budget = FLOAT_BITS - max(terms - 1, 0).bit_length()
    cuts = []
    for a_count in range(1, a_bits + 2):
        room = budget - (limb_spacing(a_bits, a_count) - 1)
        if room >= 0:
            cuts.append((a_count, -(-(b_bits + 1) // (room + 1))))
    return min(cuts, key=lambda cut: (cut[0] * cut[1], sum(cut), cut[a_is_smaller]))


@once_per_constant
def _limbs(values: Integers, count: int) -> tuple[tuple[Integers, int], ...]:
    if count == 1:
        return ((Integers(as_doubles(values), values.bits), 0),)
    spacing = limb_spacing(values.bits, count)
    limbs = split(values.whole(), count, spacing, _DOUBLE)
    return tuple((limb, number * spacing) for number, limb in enumerate(limbs))


def check_matmul_shapes(a: Shape, b: Shape) -> Shape:
    """Return the shape of the product."""
    if not a or not b or a[-1] != b[max(len(b) - 2, 0)]:
        raise InvalidValueError(
            f"cannot multiply matrices of shapes {a} and {b}: "
            "the first must have as many columns as the second has rows"
        )
    shape = (*broadcast_shape(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))
    check_size(shape)
    return shape


def matmul(a: Integers, b: Integers, int32_terms: int = 0) -> Integers:
    """NumPy's matmul, on integers of any size. `int32_terms` is for a program's `Contract`."""
    shape = check_matmul_shapes(a.shape, b.shape)
    if recorder := a.recorder or b.recorder:
        return recorder.contracted(a, b, shape, int32_terms=int32_terms)
    if (sums := shortcut.get()(a, b, None, 1)) is not None:
        return sums
    return bilinear(a, b, (max(len(b.shape) - 2, 0),), float_matmul)


def float_matmul(a: Array, b: Array) -> Any:
    if a.ndim > 2 and b.ndim == 2:  # one large product is faster than many small ones
        rows = a.reshape(math.prod(a.shape[:-1]), len(b))
        return (rows @ b).reshape(*a.shape[:-1], b.shape[1])
    return a @ b
