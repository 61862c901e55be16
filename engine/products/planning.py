"""Matrix products and convolutions as tasks. Each returns None for what BLAS does better."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fixtensor.engine.products.codes import PackedCodes, packed_codes
from fixtensor.engine.products.direct import direct_task
from fixtensor.engine.products.instruction_sets import InstructionSet
from fixtensor.engine.products.tiling import Factor, Limbs, Term, instruction_set, product_task
from fixtensor.engine.products.weights import (
    WHOLE_LIMB,
    Dense,
    Matrix,
    Packed,
    largest_joined_sum,
    packed,
    packed_in_groups,
    runs_between,
    unpacked,
)
from fixtensor.engine.tape.buffers import Bounded, Buffer, Strided
from fixtensor.engine.tape.builder import MOST_TAPS, TaskBuilder, Widths, padded_shape, storage_of
from fixtensor.engine.tape.formulas import Function
from fixtensor.fixedpoint.formulas.storage import capacity, storage_for
from fixtensor.fixedpoint.formulas.symbol import lift
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.limbs import join, limb_spacing, split
from fixtensor.fixedpoint.linalg.matmul import forget_doubles
from fixtensor.fixedpoint.mantissas.deferred import Deferred
from fixtensor.fixedpoint.memo import evict_if_large, once_per_constant
from fixtensor.fixedpoint.recipes.block_codes import CodedMatrix
from fixtensor.fixedpoint.shapes import Array, DType, Shape
from fixtensor.fixedpoint.sizes.expressions import Extent, Extents, ceil_div, ends, least
from fixtensor.fixedpoint.window import Window

_HALF, _SUM = np.dtype(np.int16), np.dtype(np.int64)
_WIDEST_PLANE = 14  # bits, for a right operand that varies
WIDEST_OPERAND = 52  # bits; beyond it, BLAS's longer limbs take fewer products
# A product this slight takes less time than the way to BLAS, even with a wider left operand.
_MOST_SLIGHT_TERMS, _WIDEST_SLIGHT = 1 << 20, 77


class _Arrangement(NamedTuple):
    """How weights make a matrix of (segments, terms, columns)."""

    shape: Shape
    columns: Callable[[Integers, slice], Integers]
    arrange: Callable[[Array], Array]
    restore: Callable[[Array], Array]


class Right(NamedTuple):
    factors: list[Factor]
    limb_bits: int
    isa: InstructionSet
    int32_terms: int = 0
    """So many terms in a row are claimed to add up within int32."""


def weighted_product(
    builder: TaskBuilder, a: Bounded, weights: Integers, shape: Extents, int32_terms: int
) -> Bounded | None:
    """With a constant matrix. `a` has the rank of the sums, which is at least 2."""
    if not (isa := _kernels_for_rows(a, weights.bits, shape)):
        return None
    if isinstance(weights, CodedMatrix) and int32_terms and not isa.has_bytes:
        return _row_sums(builder, a, _coded_right(weights, isa, int32_terms), shape)
    right = _constant_right(_packed_matrix(weights, int32_terms, isa), isa, int32_terms)
    return _row_sums(builder, a, right, shape)


def matrix_product(
    builder: TaskBuilder, a: Bounded, b: Bounded, shape: Extents, repeats: int
) -> Bounded | None:
    """All have one rank. Each matrix of `b` serves so many `repeats` of those of `a`."""
    if not (isa := _kernels_for_rows(a, b.largest.bit_length(), shape)):
        return None
    return _row_sums(builder, a, builder.once(_varying_right, b, repeats, isa), shape)


def _row_sums(builder: TaskBuilder, a: Bounded, right: Right, shape: Extents) -> Bounded:
    if right.limb_bits == WHOLE_LIMB and (a.view.storage, a.view.strides[-1]) == (_HALF, 2):
        planes = [a.view]
    else:
        planes = builder.once(_cut, a, right.limb_bits, right.isa, (), None)
    limbs = Limbs(planes, (0,), a.shape[-1])
    return _sums(builder, a, limbs, right, shape, tuple(range(len(shape))))


def direct_product(
    builder: TaskBuilder, a: Bounded, b: Bounded, shape: Extents, repeats: int
) -> Bounded | None:
    """As `matrix_product`, in 64-bit lanes and with no packing. None if the sums might not fit."""
    if (largest := ends(a.shape[-1])[1] * a.largest * b.largest) >= 1 << 63:
        return None
    sums = Buffer(shape, _SUM).whole
    builder.tasks.append(direct_task(a.view, b.view._replace(repeats=repeats), sums))
    return _within(sums, largest)


def outer_product(builder: TaskBuilder, a: Bounded, b: Bounded, shape: Extents) -> Bounded:
    """Of a column and a row, of any lengths in bits: as of rotary frequencies and positions."""
    return builder.elementwise(_dot_product, [a, b], shape)[0]


def convolution(
    builder: TaskBuilder,
    x: Bounded,
    filters: Integers,
    window: Window,
    shape: Extents,
    int32_terms: int,
) -> Bounded | None:
    """With one group. Channels lie innermost, so a row of a patch is read where it lies."""
    if not (isa := kernels_for(x.largest.bit_length(), filters.bits)):
        return None
    spatial = len(window.kernel)
    order = (0, *range(2, 2 + spatial), 1)
    is_row = window.dilations[-1] == 1 and not 0 < int32_terms <= filters.shape[1]
    together = window.kernel[-1] if is_row else 1
    right = _constant_right(_packed_filters(filters, together, int32_terms, isa), isa, int32_terms)
    planes = builder.once(_cut, x, right.limb_bits, isa, window.pads, order)
    taps = [plane.along(1, 0, 1).taps(window) for plane in planes]
    rows = [each.sliced((slice(None), slice(None), *[0] * spatial)) for each in taps]
    segments = tuple(
        sum(index * stride for index, stride in zip(tap, taps[0].strides[2:], strict=False))
        for tap in np.ndindex(window.kernel)
        if tap[-1] % together == 0
    )
    return _sums(
        builder, x, Limbs(rows, segments, together * filters.shape[1]), right, shape, order
    )


def depthwise_convolution(
    builder: TaskBuilder, x: Bounded, filters: Bounded, window: Window
) -> Bounded | None:
    """With a filter for each channel. So few terms gain nothing from dot products."""
    if math.prod(window.kernel) > MOST_TAPS:
        return None
    taps, spatial = builder.taps(x, window), [None] * len(window.kernel)
    if x.view.order[-1] == 1:  # vectors run across channels, so each tap's weights must too
        storage = storage_of(filters.low, filters.high, [])
        by_tap = Buffer(filters.shape, storage, (*range(1, len(x.shape)), 0))
        builder.write_in_turn([filters], by_tap.whole, 0, 0)
        filters = filters.at(by_tap.whole)
    views = (
        filters.view.sliced((slice(None), 0, *tap, *spatial)) for tap in np.ndindex(window.kernel)
    )
    return builder.elementwise(_dot_product, [*taps, *map(filters.at, views)], taps[0].shape)[0]


def _dot_product(*values: Ints) -> list[Ints]:
    half = len(values) // 2
    return [sum(x * weight for x, weight in zip(values[:half], values[half:], strict=True))]


def kernels_for(left_bits: int, right_bits: int) -> InstructionSet | None:
    return instruction_set() if max(left_bits, right_bits) <= WIDEST_OPERAND else None


def _kernels_for_rows(a: Bounded, right_bits: int, shape: Extents) -> InstructionSet | None:
    bits, terms = a.largest.bit_length(), math.prod(ends(n)[1] for n in (*shape, a.shape[-1]))
    is_slight = bits <= _WIDEST_SLIGHT and terms <= _MOST_SLIGHT_TERMS
    return kernels_for(0 if is_slight else bits, right_bits)


def bits_that_beat_blas(left_bits: int, right_bits: int) -> tuple[int, int] | None:
    """Round the lengths of operands that vary up to whole limbs and planes, if those are so few
    that the kernels take less time than one product in float64."""
    if not (isa := instruction_set()):
        return None
    limb, plane = isa.limb_bits, min(_WIDEST_PLANE, isa.element_bits)
    spare = 1 + isa.has_bytes  # the sign, and what rounding the lower limbs may add
    limbs, planes = -(-(left_bits + spare) // limb), -(-(right_bits + spare) // plane)
    if limbs > isa.limbs or limbs * planes > isa.products_a_double:
        return None
    return limbs * limb - spare, min(planes * plane - spare, max(right_bits, planes * limb))


def _sums(
    builder: TaskBuilder, a: Bounded, limbs: Limbs, right: Right, shape: Extents, order: Shape
) -> Bounded:
    """One array of int64 takes all terms if their total fits, even should it wrap on the way."""
    count, limb_bits, isa = len(limbs.planes), right.limb_bits, right.isa
    pairs = [(x, taken) for x in right.factors for taken in _together(x, count, right)]
    shifts = tuple(factor.shift + taken.start * limb_bits for factor, taken in pairs)
    largest = a.largest * sum(factor.norm << factor.shift for factor in right.factors)
    if right.int32_terms:
        groups = len(limbs.segments) * -(-ends(limbs.terms)[1] // right.int32_terms)
        largest = (groups << 31) - 1

    def new_sums() -> Strided:
        return Buffer(shape, _SUM, order, isa.width).whole

    if largest < 1 << 63:
        sums = new_sums()
        terms = [Term(*pair, shift, sums) for pair, shift in zip(pairs, shifts, strict=True)]
        builder.tasks.append(product_task(limbs, limb_bits, terms, isa))
        return _within(sums, largest)
    terms = [Term(*pair, 0, new_sums()) for pair in pairs]
    builder.tasks.append(product_task(limbs, limb_bits, terms, isa))
    parts = [_within(term.sums, term.factor.norm << isa.limbs * limb_bits) for term in terms]
    return _within(builder.elementwise(_joining(shifts), parts, shape)[0].view, largest)


def _together(factor: Factor, count: int, right: Right) -> list[range]:
    """The limbs that each call takes. A sparse plane takes two, if its sums of them fit."""
    step = right.isa.limbs
    if factor.runs is None:
        step = 2 if factor.norm <= largest_joined_sum(right.limb_bits) else 1
    return [range(count)[first : first + step] for first in range(0, count, step)]


def _within(view: Strided, largest: int) -> Bounded:
    """One of a few bounds, so that layers share the traces of their epilogues."""
    bits = largest.bit_length()
    high = min((1 << (bits if bits > 60 else -(-bits // 5) * 5)) - 1, capacity(view.storage)[1])
    return Bounded(view, -high, high)


@functools.cache
def _joining(shifts: tuple[int, ...]) -> Function:
    return lambda *parts: [join(parts, shifts)]


def _cut(
    builder: TaskBuilder,
    x: Bounded,
    limb_bits: int,
    isa: InstructionSet,
    pads: Widths,
    order: Shape | None,
) -> list[Strided]:
    """Cut integers into a plane for each limb."""
    count = 1 if limb_bits == WHOLE_LIMB else isa.limb_count(x.largest, limb_bits)
    planes = [Buffer(padded_shape(x.shape, pads), isa.element, order).whole for _ in range(count)]
    cutting = _cutting(count, limb_bits, isa.element)
    builder.write(cutting, [x], builder.inside_borders(planes, pads, 0))
    return planes


@functools.cache
def _cutting(count: int, limb_bits: int, storage: DType) -> Function:
    return lambda value: split(lift(value), count, limb_bits, storage)


# The right operand


@once_per_constant
def _packed_matrix(matrix: Integers, int32_terms: int, isa: InstructionSet) -> Packed:
    shape = matrix.shape
    arrangement = _Arrangement(
        (1, *shape), lambda x, some: x[:, some], lambda x: x[None], lambda x: x.reshape(shape)
    )
    return _packed_alone(matrix, arrangement, int32_terms, isa)


@once_per_constant
def _packed_filters(
    filters: Integers, together: int, int32_terms: int, isa: InstructionSet
) -> Packed:
    count, channels, *kernel = filters.shape
    arrangement = _Arrangement(
        (math.prod(kernel) // together, together * channels, count),
        lambda x, some: x[some],
        lambda x: np.moveaxis(x, (0, 1), (-1, -2)).reshape(-1, together * channels, len(x)),
        lambda x: np.moveaxis(x.reshape(*kernel, channels, count), (-1, -2), (0, 1)),
    )
    return _packed_alone(filters, arrangement, int32_terms, isa)


def _packed_alone(
    weights: Integers, arrangement: _Arrangement, int32_terms: int, isa: InstructionSet
) -> Packed:
    """Pack weights, and let go of their other forms."""
    forget_doubles(weights)
    shape, columns, arrange, restore = arrangement
    storage = _HALF if weights.bits < 16 else storage_for(weights.bits)
    held = weights if isinstance(weights, Deferred) else weights.whole()
    matrix = Matrix(shape, weights.bits, lambda x: arrange(columns(held, x).stored_as(storage)))
    if int32_terms and not isa.has_bytes:
        result = packed_in_groups(matrix, int32_terms, isa)
    else:
        result = packed(matrix, isa)
    evict_if_large(weights, lambda: restore(unpacked(result, shape, isa)))
    return result


def _constant_right(weights: Packed, isa: InstructionSet, int32_terms: int) -> Right:
    factors = []
    for plane, shift, norm in weights.planes:
        if isinstance(plane, Dense):
            panels = Strided.of_constant(plane.panels.view(f"i{isa.step_bytes}")[..., 0])
            factors.append(Factor([panels], plane.runs, shift, norm))
        else:
            factors.append(Factor(list(map(Strided.of_constant, plane)), None, shift, norm))
    return Right(factors, weights.limb_bits, isa, int32_terms)


@once_per_constant
def _packed_codes(matrix: CodedMatrix, int32_terms: int, isa: InstructionSet) -> PackedCodes:
    forget_doubles(matrix)
    return packed_codes(matrix.codes, int32_terms, isa)


def _coded_right(matrix: CodedMatrix, isa: InstructionSet, int32_terms: int) -> Right:
    codes, scales, blocks = _packed_codes(matrix, int32_terms, isa)
    runs, norm = runs_between(1, matrix.shape[0], [int32_terms], isa), matrix.shape[0] << 15
    factor = Factor([Strided.of_constant(x) for x in (codes, scales)], runs, 0, norm, blocks)
    return Right([factor], WHOLE_LIMB, isa, int32_terms)


def _varying_right(builder: TaskBuilder, b: Bounded, repeats: int, isa: InstructionSet) -> Right:
    """Pack a matrix in each run, into planes whose limits are all that is known of them."""
    (*batch, terms, columns), width, depth = b.shape, isa.width, isa.depth
    count = isa.limb_count(b.largest, min(_WIDEST_PLANE, isa.element_bits))
    spacing = 8 if isa.has_bytes else limb_spacing(b.largest.bit_length(), count)
    shape = *batch, ceil_div(columns, width), ceil_div(terms, depth), width
    planes = [Buffer(shape, np.dtype(f"i{isa.step_bytes}")).whole for _ in range(count)]

    def pack(source: Strided, top: Extent, steps: Extent) -> None:
        """Whole panels, and then the last one. Either may turn out empty."""
        *outer, down, (_, across) = source.axes
        whole = columns // width
        for first, panels, size in [(0, whole, width), (whole, 1, columns % width)]:
            axes = [*outer, (panels, width * across), down, (size, across)]
            part = source.viewed(axes, first * width * across)
            rows = [b.at(part.along(-2, i, steps, depth)) for i in range(depth)]
            targets = [
                x.along(-3, first, panels).along(-2, top, steps).along(-1, 0, size) for x in planes
            ]
            builder.write(_interleaving(count, spacing, isa.element), rows, targets)

    pack(b.view, 0, terms // depth)
    if (rest := terms % depth) != 0:
        last = Buffer((*batch, depth, columns), b.view.storage).whole
        given = b.at(b.view.along(-2, terms - rest, rest))
        (inside,) = builder.inside_borders([last], [(0, depth - rest), (0, 0)], 0)
        builder.write_in_turn([given], inside, len(batch), 0)
        pack(last, terms // depth, least(rest, 1))
    half = 1 << (spacing - 1)
    longest, norm = isa.largest_run(isa.limb_bits) // (depth * half), ends(terms)[1] * half
    shared = [plane._replace(repeats=repeats) for plane in planes]
    factors = [Factor([x], longest, i * spacing, norm) for i, x in enumerate(shared)]
    return Right(factors, isa.limb_bits, isa)


@functools.cache
def _interleaving(count: int, spacing: int, element: DType) -> Function:
    """From the terms of a step, a word of their digits for each plane."""
    bits = 8 * element.itemsize

    def word(*digits: Ints) -> Ints:
        *lower, last = digits
        masked = ((digit & (1 << bits) - 1) << bits * i for i, digit in enumerate(lower))
        return sum(masked, last << bits * len(lower))

    return lambda *terms: list(map(word, *(split(lift(x), count, spacing, element) for x in terms)))
