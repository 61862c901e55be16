"""Matrix products and convolutions as tasks. Each returns None for what BLAS does better."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.compiler.storage import capacity, storage_for
from fixtensor.fixedpoint.compiler.symbol import lift
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.limbs import join, limb_spacing, split
from fixtensor.fixedpoint.linalg.matmul import give_up_doubles
from fixtensor.fixedpoint.memo import once_per_constant, shed
from fixtensor.fixedpoint.native.formulas import Function
from fixtensor.fixedpoint.native.places import Buffer, Held, Place
from fixtensor.fixedpoint.native.products.tiling import (
    Factor,
    Limbs,
    Term,
    product_task,
    vector_lanes,
)
from fixtensor.fixedpoint.native.products.weights import (
    NARROW_LIMB,
    VECTORS,
    Dense,
    Packed,
    Run,
    largest_joined_sum,
    largest_sum,
    packed,
    unpacked,
)
from fixtensor.fixedpoint.native.worklist import MOST_TAPS, Worklist, padded_shape
from fixtensor.fixedpoint.shapes import Array, Shape, Widths, broadcast_shape
from fixtensor.fixedpoint.window import Window

_HALF, _WORD, _SUM = np.dtype(np.int16), np.dtype(np.int32), np.dtype(np.int64)
_WIDEST_PLANE = 14  # bits, for a right operand that varies
_WIDEST_OPERAND = 52  # bits; beyond it, BLAS's longer limbs take fewer products

_Move = Callable[[Array], Array]


class Right(NamedTuple):
    factors: list[Factor]
    limb_bits: int


def matrix_product(work: Worklist, a: Held, b: Held | Integers) -> Held | None:
    """Both have at least two axes. `b` is a constant matrix, or else varies."""
    bits = b.bits if isinstance(b, Integers) else b.largest.bit_length()
    if not _suits(a, bits):
        return None
    shape = (*broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if isinstance(b, Integers):
        right = _constant_right(_packed_matrix(b, vector_lanes()))
    else:
        right = work.once(_varying_right, b.at(b.place.with_rank(len(shape))))
    planes = work.once(_cut, a.at(a.place.with_rank(len(shape))), right.limb_bits, (), None)
    rows = planes.sliced((0, ..., slice(1)))
    limbs = Limbs(planes, _offsets(rows), [0], a.shape[-1])
    return _sums(work, a, limbs, right, shape, tuple(range(len(shape))))


def convolution(work: Worklist, x: Held, filters: Integers, window: Window) -> Held | None:
    """With one group. Channels lie innermost, so a row of a patch is read where it lies."""
    if not _suits(x, filters.bits):
        return None
    rank, channels = len(x.shape), x.shape[1]
    order = (0, *range(2, rank), 1)
    together = window.kernel[-1] if window.dilations[-1] == 1 else 1
    right = _constant_right(_packed_filters(filters, together, vector_lanes()))
    planes = work.once(_cut, x, right.limb_bits, window.pads, order)
    taps = planes.sliced((0, slice(None), slice(1))).taps(window)
    rows = taps.sliced((slice(None), slice(None), *[0] * (rank - 2)))
    segments = _offsets(taps.sliced((0, 0, ..., slice(None, None, together), *[0] * (rank - 2))))
    limbs = Limbs(planes, _offsets(rows), segments.ravel().tolist(), together * channels)
    return _sums(work, x, limbs, right, (x.shape[0], filters.shape[0], *rows.shape[2:]), order)


def depthwise_convolution(work: Worklist, x: Held, filters: Held, window: Window) -> Held | None:
    """With a filter for each channel. So few terms gain nothing from dot products."""
    if math.prod(window.kernel) > MOST_TAPS:
        return None
    taps, spatial = work.taps(x, window), [None] * len(window.kernel)
    places = (
        filters.place.sliced((slice(None), 0, *tap, *spatial)) for tap in np.ndindex(window.kernel)
    )
    return work.elementwise(_dot_product, [*taps, *map(filters.at, places)], taps[0].shape)[0]


def _dot_product(*values: Ints) -> list[Ints]:
    half = len(values) // 2
    return [sum(x * weight for x, weight in zip(values[:half], values[half:], strict=True))]


def _suits(a: Held, right_bits: int) -> bool:
    return max(a.largest.bit_length(), right_bits) <= _WIDEST_OPERAND and vector_lanes() > 0


def _offsets(place: Place) -> Array:
    """Of each element, in bytes from the first."""
    offsets = np.zeros((), np.int64)
    for size, stride in place.axes:
        offsets = offsets[..., None] + stride * np.arange(size)
    return offsets


def _sums(work: Worklist, a: Held, limbs: Limbs, right: Right, shape: Shape, order: Shape) -> Held:
    """One array of int64 takes all terms if their total fits, even should it wrap on the way."""
    count = limbs.planes.shape[0]
    pairs = [(x, taken) for x in right.factors for taken in _together(x, count, right.limb_bits)]
    shifts = tuple(factor.shift + taken.start * right.limb_bits for factor, taken in pairs)
    largest = a.largest * sum(factor.norm << factor.shift for factor in right.factors)

    lanes = vector_lanes()

    def new_sums() -> Place:
        return Buffer(shape, _SUM, order, VECTORS * lanes).whole

    if largest < 1 << 63:
        sums = new_sums()
        terms = [Term(*pair, shift, sums) for pair, shift in zip(pairs, shifts, strict=True)]
        work.tasks.append(product_task(limbs, right.limb_bits, terms, lanes))
        return _within(sums, largest)
    terms = [Term(*pair, 0, new_sums()) for pair in pairs]
    work.tasks.append(product_task(limbs, right.limb_bits, terms, lanes))
    parts = [_within(term.sums, term.factor.norm << 2 * right.limb_bits) for term in terms]
    return _within(work.elementwise(_joining(shifts), parts, shape)[0].place, largest)


def _together(factor: Factor, count: int, limb_bits: int) -> list[range]:
    """The limbs that each call takes: two, unless a sparse plane's sums of them might not fit."""
    step = 2 if factor.runs is not None or factor.norm <= largest_joined_sum(limb_bits) else 1
    return [range(count)[first : first + step] for first in range(0, count, step)]


def _within(place: Place, largest: int) -> Held:
    """One of a few bounds, so that layers share the traces of their epilogues."""
    bits = largest.bit_length()
    high = min((1 << (bits if bits > 60 else -(-bits // 10) * 10)) - 1, capacity(place.storage)[1])
    return Held(place, -high, high)


@functools.cache
def _joining(shifts: tuple[int, ...]) -> Function:
    return lambda *parts: [join(parts, shifts)]


def _cut(work: Worklist, x: Held, limb_bits: int, pads: Widths, order: Shape | None) -> Place:
    """Planes of limbs, along a new first axis."""
    count = -(-(x.largest.bit_length() + 1) // limb_bits)
    planes_order = order and (0, *(axis + 1 for axis in order))
    planes = Buffer((count, *padded_shape(x.shape, pads)), _HALF, planes_order).whole
    inside = work.inside_border(planes, pads, 0)
    work.write(_cutting(count, limb_bits), [x], [inside.sliced((i,)) for i in range(count)])
    return planes


@functools.cache
def _cutting(count: int, limb_bits: int) -> Function:
    return lambda value: split(lift(value), count, limb_bits, _HALF)


# The right operand


@once_per_constant
def _packed_matrix(matrix: Integers, lanes: int) -> Packed:
    shape = matrix.shape
    return _held_packed(matrix, lambda x: x[None], lambda x: x.reshape(shape), lanes)


@once_per_constant
def _packed_filters(filters: Integers, together: int, lanes: int) -> Packed:
    count, channels, *kernel = filters.shape
    return _held_packed(
        filters,
        lambda x: np.moveaxis(x, (0, 1), (-1, -2)).reshape(-1, together * channels, count),
        lambda x: np.moveaxis(x.reshape(*kernel, channels, count), (-1, -2), (0, 1)),
        lanes,
    )


def _held_packed(weights: Integers, arrange: _Move, restore: _Move, lanes: int) -> Packed:
    """Pack weights, and let go of their other forms."""
    give_up_doubles(weights)
    segments = arrange(weights.whole().stored_as(storage_for(weights.bits)))
    result, shape = packed(segments, weights.bits, lanes), segments.shape
    shed(weights, lambda: restore(unpacked(result, shape)))
    return result


def _constant_right(weights: Packed) -> Right:
    factors = []
    for plane, shift, norm in weights.planes:
        if isinstance(plane, Dense):
            panels = Place.of_constant(plane.panels.view(_WORD)[..., 0])
            factors.append(Factor([panels], plane.runs, shift, norm))
        else:
            factors.append(Factor(list(map(Place.of_constant, plane)), None, shift, norm))
    return Right(factors, weights.limb_bits)


def _varying_right(work: Worklist, b: Held) -> Right:
    """Packed in each run, into planes whose limits are all that is known of them."""
    *batch, terms, columns = b.shape
    bits, width = b.largest.bit_length(), VECTORS * vector_lanes()
    count = -(-(bits + 1) // _WIDEST_PLANE)
    spacing, pairs = limb_spacing(bits, count), -(-terms // 2)
    planes = [
        Buffer((*batch, -(-columns // width), pairs, width), _WORD).whole for _ in range(count)
    ]
    whole_panels, rank = columns // width, len(batch)
    *outer, down, (_, across) = b.place.axes
    for first, panels, size in [(0, whole_panels, width), (whole_panels, 1, columns % width)]:
        source = b.place.viewed(
            [*outer, (panels, width * across), down, (size, across)], first * width * across
        )
        even, odd = (
            source.sliced((..., slice(i, terms - terms % 2, 2), slice(None))) for i in (0, 1)
        )
        last = source.along(rank + 1, terms - terms % 2, terms)
        for halves, rows in [((even, odd), slice(terms // 2)), ((last,), slice(terms // 2, None))]:
            targets = [
                x.sliced((..., slice(first, first + panels), rows, slice(size))) for x in planes
            ]
            work.write(_pairing(count, spacing), list(map(b.at, halves)), targets)
    half = 1 << (spacing - 1)
    longest = largest_sum(NARROW_LIMB) // (2 * half)
    runs = [Run(0, start, min(longest, pairs - start)) for start in range(0, pairs, longest)]
    factors = [Factor([x], runs, i * spacing, terms * half) for i, x in enumerate(planes)]
    return Right(factors, NARROW_LIMB)


@functools.cache
def _pairing(count: int, spacing: int) -> Function:
    def pairs(even: Ints, odd: Ints = 0) -> list[Ints]:
        lows, highs = (split(lift(value), count, spacing, _HALF) for value in (even, odd))
        return [(low & 0xFFFF) + (high << 16) for low, high in zip(lows, highs, strict=True)]

    return pairs
