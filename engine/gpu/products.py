"""Exact sums of products: operands are cut into limbs that cuBLAS can take, and its sums joined."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fixtensor.engine.gpu.blas import BYTES, DOUBLES, Limb, product_launch, stack_of
from fixtensor.engine.gpu.builder import LaunchBuilder
from fixtensor.engine.gpu.driver import the_gpu
from fixtensor.engine.gpu.resident import GpuArray
from fixtensor.engine.speculation import FACTOR
from fixtensor.engine.tape.buffers import Bounded, Buffer, Strided, words
from fixtensor.engine.tape.formulas import Function
from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.errors import RangeError
from fixtensor.fixedpoint.formulas.symbol import lift
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Ints, forbid
from fixtensor.fixedpoint.integers.intrinsics import assume_within
from fixtensor.fixedpoint.integers.limbs import join, limb_spacing, split
from fixtensor.fixedpoint.linalg.matmul import largest_norm, limb_counts
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.shapes import DType, Shape
from fixtensor.fixedpoint.sizes.expressions import Extent, Extents, ends, product

# How many products of bytes take the time of one of doubles, with the traffic for their sums.
_BYTES_A_FAST_DOUBLE, _BYTES_A_SLOW_DOUBLE = 6, 100
_USUAL_TERMS = 128  # where their number is open


class Factor(NamedTuple):
    """A stack of matrices. Its axes count the matrices, then their rows, and then their columns."""

    values: Bounded
    first_of_rows: int
    first_of_columns: int
    expected_bits: int
    """A plan may speculate that the values are this short."""

    @property
    def sizes(self) -> tuple[Extents, Extents, Extents]:
        shape, rows, columns = self.values.shape, self.first_of_rows, self.first_of_columns
        return shape[:rows], shape[rows:columns], shape[columns:]

    @property
    def shape(self) -> Extents:
        return tuple(map(product, self.sizes))


class Weights(NamedTuple):
    """A constant matrix, whose `terms` are the axes that are summed, from the outermost."""

    values: Integers
    terms: Shape


@dataclass(frozen=True)
class _Cut:
    """So many signed limbs."""

    count: int
    spacing: int

    @classmethod
    def in_bytes(cls, bits: int) -> "_Cut":
        """The top limb has a bit to spare, for what rounding the lower ones may add."""
        return cls(-(-(bits + 2) // 8) if bits > 7 else 1, 8)

    @property
    def largest(self) -> int:
        return 1 << self.spacing - 1


_Cuts = tuple[_Cut, _Cut]
_WHOLE = _Cut(1, 0)


def weighted_product(builder: LaunchBuilder, a: Factor, weights: Weights) -> Bounded:
    """`a` is one matrix."""
    shape, norm = weights.values.shape, max(largest_norm(*weights), 1)
    terms = math.prod(shape[axis] for axis in weights.terms)
    largest, limit = a.values.largest * norm, (DOUBLES.largest_sum - 1) // norm
    is_whole = limit >= max(min(a.values.largest, 1 << a.expected_bits), 1)
    bits = a.values.largest.bit_length(), weights.values.bits
    limb, cuts = _quickest(bits, terms, (_WHOLE, _WHOLE) if is_whole else _in_doubles(bits, terms))
    rights = _weight_planes(*weights, limb, cuts[1])
    if cuts[0] is _WHOLE:
        lefts, largest = _within(builder, a, limit), min(limit * norm, largest)
    else:
        lefts = builder.once(_planes, a, limb, cuts[0])
    sums = _joined_sums(builder, limb, lefts, rights, cuts, largest)
    return sums.at(sums.view.along(2, 0, math.prod(shape) // terms))


def matrix_product(builder: LaunchBuilder, a: Factor, b: Factor) -> Bounded:
    """Of two stacks of as many matrices."""
    terms, bits = a.shape[2], (a.values.largest.bit_length(), b.values.largest.bit_length())
    largest = ends(terms)[1] * a.values.largest * b.values.largest
    if limits := _limits_of_one_product(a, b):
        lefts, rights = map(functools.partial(_within, builder), (a, b), limits)
        cuts, largest = (_WHOLE, _WHOLE), min(largest, DOUBLES.largest_sum - 1)
    else:
        cuts = _in_doubles(bits, ends(terms)[1])
        lefts, rights = (
            builder.once(_planes, x, DOUBLES, cut) for x, cut in zip((a, b), cuts, strict=True)
        )
    return _joined_sums(builder, DOUBLES, lefts, rights, cuts, largest)


def _in_doubles(bits: tuple[int, int], terms: int) -> _Cuts:
    counts = limb_counts(*bits, terms, False)
    left, right = (_Cut(n, limb_spacing(x, n)) for x, n in zip(bits, counts, strict=True))
    return left, right


def _quickest(bits: tuple[int, int], terms: int, doubles: _Cuts) -> tuple[Limb, _Cuts]:
    left, right = map(_Cut.in_bytes, bits)
    rate = _BYTES_A_FAST_DOUBLE if the_gpu().has_fast_doubles else _BYTES_A_SLOW_DOUBLE
    is_quicker = left.count * right.count < rate * doubles[0].count * doubles[1].count
    fits = terms * left.largest * right.largest <= BYTES.largest_sum
    return (BYTES, (left, right)) if is_quicker and fits else (DOUBLES, doubles)


def _limits_of_one_product(a: Factor, b: Factor) -> tuple[Extent, Extent] | None:
    """Share out a double's bits, if that leaves both operands as many as are expected."""
    terms, most = a.shape[2], DOUBLES.largest_sum - 1
    left, right = (max(x.values.largest, 1) for x in (a, b))
    if ends(terms)[1] * left * right <= most:
        return left, right
    least = a.expected_bits, b.expected_bits
    spare = (most // (terms if isinstance(terms, int) else _USUAL_TERMS)).bit_length() - sum(least)
    if spare < 0 or least == (a.values.largest.bit_length(), b.values.largest.bit_length()):
        return None
    left = min(left, (1 << least[0] + spare // 2) - 1) or 1
    return left, most // left // terms


def _joined_sums(
    builder: LaunchBuilder,
    limb: Limb,
    lefts: Sequence[Strided],
    rights: Sequence[Strided],
    cuts: _Cuts,
    largest: int,
) -> Bounded:
    """Products of limbs that weigh alike add up in one array, as far as it can hold them."""
    (count, rows, _), (_, terms, columns) = lefts[0].shape, rights[0].shape
    is_whole = cuts[0] is _WHOLE
    each = largest if is_whole else ends(terms)[1] * cuts[0].largest * cuts[1].largest
    together, pairs = max(limb.largest_sum // max(each, 1), 1), defaultdict(list)
    for (i, left), (j, right) in itertools.product(enumerate(lefts), enumerate(rights)):
        padded = left._replace(shape=(count, rows, terms))  # the right one is zero there
        pairs[i * cuts[0].spacing + j * cuts[1].spacing].append((padded, right))
    parts, shifts = [], []
    for shift, alike in pairs.items():
        for some in (alike[first : first + together] for first in range(0, len(alike), together)):
            sums = Buffer((count, rows, columns), limb.sums).whole
            for number, (left, right) in enumerate(some):
                builder.launches.append(product_launch(limb, left, right, sums, adds=number > 0))
            parts.append(Bounded(sums, -each * len(some), each * len(some)))
            shifts.append(shift)
    if len(parts) == 1:
        return Bounded(parts[0].view, -min(largest, each), min(largest, each))
    return builder.elementwise(_joining(tuple(shifts), largest.bit_length()), parts, sums.shape)[0]


def _within(builder: LaunchBuilder, x: Factor, limit: Extent) -> list[Strided]:
    """One plane of doubles. A run speculates that the values lie within the limit."""
    if ends(limit)[0] >= x.values.largest:
        planes: list[Strided] = builder.once(_planes, x, DOUBLES, _WHOLE)
        return planes
    high = min(ends(limit)[1], DOUBLES.largest_sum)
    given = Bounded(Strided.of_table(words, (limit,)), 0, high)
    return _written(builder, _limited, x, [given], DOUBLES, 1, FACTOR)


def _planes(builder: LaunchBuilder, x: Factor, limb: Limb, cut: _Cut) -> list[Strided]:
    return _written(builder, _cutting(cut, limb.storage), x, [], limb, cut.count, None)


def _written(
    builder: LaunchBuilder,
    function: Function,
    x: Factor,
    others: Sequence[Bounded],
    limb: Limb,
    count: int,
    label: Hashable,
) -> list[Strided]:
    """Matrices that lie transposed stay so, unless they are bytes, for which cuBLAS has no way."""
    innermost = x.values.view.order[-1]
    is_transposed = limb is DOUBLES and x.first_of_rows <= innermost < x.first_of_columns
    order = (0, 2, 1) if is_transposed else None
    planes = [Buffer(x.shape, limb.storage, order, limb.padding).whole for _ in range(count)]
    builder.write(function, [x.values, *others], [_unmerged(each, x) for each in planes], label)
    return planes


def _unmerged(plane: Strided, x: Factor) -> Strided:
    """View a plane in the shape of the factor's values."""
    return plane.viewed(
        [
            (size, stride * product(sizes[axis + 1 :]))
            for sizes, stride in zip(x.sizes, plane.strides, strict=True)
            for axis, size in enumerate(sizes)
        ]
    )


@functools.cache
def _cutting(cut: _Cut, storage: DType) -> Function:
    return lambda value: (
        split(lift(value), cut.count, cut.spacing, storage) if cut.spacing else [value]
    )


def _limited(value: Ints, limit: Ints) -> list[Ints]:
    forbid(abs(value) > limit, lambda _: RangeError("a factor is longer than was expected"))
    return [assume_within(value, -limit.high, limit.high)]


@functools.cache
def _joining(shifts: tuple[int, ...], bits: int) -> Function:
    return lambda *parts: [assume_within(join(parts, shifts), 1 - (1 << bits), (1 << bits) - 1)]


@once_per_constant
def _weight_planes(weights: Integers, terms: Shape, limb: Limb, cut: _Cut) -> list[Strided]:
    """Each column lies densely on the GPU, and the CPU keeps no copy. Bytes are padded with 0."""
    (column_axis,) = set(range(len(weights.shape))) - set(terms)
    columns = weights.whole().moved(views.Transpose((column_axis, *terms)))
    columns = columns.moved(views.Reshape((1, weights.shape[column_axis], -1)))
    limbs = split(columns, cut.count, cut.spacing, limb.storage) if cut.spacing else [columns]
    padding, planes = limb.padding if limb is BYTES else 1, []
    for each in limbs:
        widths = [(0, 0), *((0, -n % padding) for n in each.shape[1:])]
        array = np.ascontiguousarray(np.pad(each.stored_as(limb.storage), widths))
        planes.append(stack_of(array, is_transposed=True))
        planes[-1].buffer.content = GpuArray.of(array)
    return planes
