"""Weights with a power of two for each output channel."""

import math
from collections.abc import Callable

import numpy as np

from fixtensor.engine.sums_of_products import narrow_convolution_sums, narrow_matrix_sums
from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import DomainError
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.mantissas.conversion import to_mantissas
from fixtensor.fixedpoint.mapped_files import release_pages
from fixtensor.fixedpoint.memo import mark_constant, once_per_constant
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.fixedpoint.recipes import narrowing
from fixtensor.fixedpoint.scalar import class_of
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.views import Reshape
from fixtensor.fixedpoint.window import Window
from fixtensor.ops.facts.factors import Channels
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.operands import element, exact
from fixtensor.tensor.tensor import AnyTensor, wrap

NARROW_BITS = 16
LARGE_MATRIX, _LARGE_FILTERS = 2**14, 2**7  # elements
# How much finer one channel's unit may be than another's. Dead channels would widen every sum.
_SPREAD = 16
LARGEST_NARROW = 2**11  # so that no norm can ask for a unit above 1
_WHOLE_NUMBERS = Format(0, 128)
_PIECE = 2**18  # elements; few enough to stay in the cache


class Weights(Exact):
    """Its divisor holds the channels' powers of two."""

    __slots__ = ()


class NarrowWeights(Weights):
    """Those of a narrow product, which therefore rounds its other operand too."""

    __slots__ = ()


def is_large(shape: Shape, channels: Channels | None = None) -> bool:
    """Whether weights are those of a network's bulk. Filters meet every pixel, so few are many."""
    are_filters = channels.are_filters if channels else len(shape) > 2
    return math.prod(shape) >= (_LARGE_FILTERS if are_filters else LARGE_MATRIX)


def by_channel(floats: Array, channels: Channels, bits: int, *, is_narrow: bool = False) -> Weights:
    """Round each channel to the finest power of two at which it fits so many bits, with the sign.

    That unit is at most 1, and at least 2^-16 of the coarsest channel's. For a narrow product it is
    then doubled, as often as the norms of the channel's groups demand.
    """
    peaks = channel_peaks(floats, channels)
    if not np.isfinite(peaks).all():
        raise DomainError("a weight is infinite or NaN; use finite numbers")
    fractions, exponents = np.frexp(peaks)
    shifts = np.maximum(bits - 1 - exponents - (fractions > 1 - 2.0 ** (1 - bits)), 0)
    least = int(shifts[peaks > 0].min()) if peaks.any() else 0
    shifts = np.where(peaks > 0, np.minimum(shifts, least + _SPREAD), least)
    mantissas = _scaled(floats, shifts, peaks)
    if is_narrow := is_narrow and bool(peaks.max() < LARGEST_NARROW):
        rows = np.moveaxis(mantissas.array, channels.outputs, (0,))
        shifts = shifts - excess_bits(rows).reshape(shifts.shape)
        least, mantissas = int(shifts.min()), _scaled(floats, shifts, peaks)
    kind = NarrowWeights if is_narrow else Weights
    weights = kind(mantissas, 1 << least, Integers.of(1 << shifts - least))
    mark_constant(weights)
    return weights


def excess_bits(channels: Array) -> Array:
    """For each channel along the first axis, by how many bits a group's norm is too long."""
    taps = narrowing.taps_together(channels.shape) if channels.ndim > 2 else 1
    size, largest = narrowing.group_size(channels.shape[1]), np.zeros(len(channels), np.int64)
    for start in range(0, channels.shape[1], size):
        squares = np.square(channels[:, start : start + size], dtype=np.int32).sum(1, np.int64)
        np.maximum(largest, squares.reshape(len(channels), -1, taps).sum(2).max(1), out=largest)
    excess = np.frexp(np.maximum(largest - 1, 0))[1] - 2 * narrowing.WEIGHT_NORM_BITS
    return np.asarray(np.maximum(-(-excess // 2), 0))


def _in_pieces(floats: Array) -> list[tuple[slice, ...]]:
    """Slices along the axis that is outermost in memory."""
    axis = int(np.argmax(np.abs(floats.strides) * (np.array(floats.shape) > 1)))
    step = max(_PIECE * floats.shape[axis] // max(floats.size, 1), 1)
    starts = range(0, floats.shape[axis], step)
    return [(*[slice(None)] * axis, slice(start, start + step)) for start in starts]


def _piece(floats: Array, index: tuple[slice, ...]) -> Array:
    piece = as_array(floats[index])
    return piece.astype(np.promote_types(piece.dtype, np.float32), copy=False)


def _part(by_channel: Array, index: tuple[slice, ...]) -> Array:
    return by_channel[index] if by_channel.shape[len(index) - 1] > 1 else by_channel


def channel_peaks(floats: Array, channels: Channels) -> Array:
    """The largest magnitude of each output channel, in an array that broadcasts to the weights."""
    kept = {axis % floats.ndim for axis in channels.outputs + (0,) * (channels.groups > 1)}
    others = tuple(i for i in range(floats.ndim) if i not in kept)
    peaks = np.zeros([size if i in kept else 1 for i, size in enumerate(floats.shape)])
    for index in _in_pieces(floats):
        found = np.abs(_piece(floats, index)).max(others, keepdims=True, initial=0)
        np.maximum(part := _part(peaks, index), found, out=part)
    if channels.groups > 1:
        grouped = peaks.reshape(channels.groups, -1, *peaks.shape[1:])
        grouped[:] = grouped.max(1, keepdims=True)
    return peaks


def _scaled(floats: Array, shifts: Array, peaks: Array) -> Integers:
    """Scaling by a power of two is exact, so the arithmetic's conversion is the only rounding."""
    arithmetic = current_arithmetic()
    length = int(np.ceil(np.ldexp(peaks, shifts).max(initial=0))).bit_length()
    if length > 31:
        return to_mantissas(np.ldexp(np.float64(floats), shifts), _WHOLE_NUMBERS, arithmetic)
    result = np.empty_like(floats, np.int16 if length < 16 else np.int32)
    fmt = Format(length, 64)  # floats below 1 take the fewest passes
    factors = np.ldexp(1.0, shifts - length)
    for index in _in_pieces(floats):
        scaled = _piece(floats, index) * _part(factors, index)
        result[index] = to_mantissas(scaled, fmt, arithmetic).array
    release_pages(floats)
    return Integers(result, length)


def whole_numbers(weights: Weights) -> AnyTensor:
    """The mantissas as an integer tensor, since no one format holds those of all channels."""
    values = weights.numerator
    return wrap(element_of(np.int64 if values.bits < 64 else class_of(_WHOLE_NUMBERS)), values)


@once_per_constant
def transposed(matrix: Integers) -> Integers:
    return moves.move_axis(matrix, -1, -2)


def rearranged(factor: AnyTensor | Exact, move: Callable[[Integers], Integers]) -> Exact:
    """Transpose or index a factor. Weights stay weights, and each channel keeps its divisor."""
    values = exact(factor)
    divisor = move(values.divisor) if isinstance(values, Weights) else 1
    return type(values)(move(values.numerator), values.denominator, divisor)


def matrix_of(factor: AnyTensor | Exact, is_transposed: int) -> Exact:
    return rearranged(factor, transposed) if is_transposed else exact(factor)


def without_divisors(factor: AnyTensor | Exact) -> Exact:
    values = exact(factor)
    return Exact(values.numerator, values.denominator)


@once_per_constant
def in_one_unit(values: Exact) -> Exact:
    """The same values with no divisor, for sums that go on to meet those of other channels."""
    if not isinstance(values, Weights):
        return values
    finest = int((divisors := values.divisor.objects()).max())
    return Exact(values.numerator * Integers.of(finest // divisors), values.denominator * finest)


def matrix_sums(like: AnyTensor, a: AnyTensor | Exact, b: AnyTensor | Exact) -> Exact:
    """The sums of products in `a @ b`, as the arithmetic and the weights have them."""
    left, right = without_divisors(a), without_divisors(b)
    if isinstance(b, NarrowWeights):
        sums = narrow_matrix_sums(left, right)
    else:
        sums = element(like).matrix_sums(left, right, current_arithmetic())
    return per_channel(per_channel(sums, b), a, min(b.ndim - 1, 1))


def convolution_sums(
    like: AnyTensor, x: AnyTensor | Exact, w: AnyTensor | Exact, window: Window, groups: int
) -> Exact:
    images, filters, arithmetic = exact(x), without_divisors(w), current_arithmetic()
    if isinstance(w, NarrowWeights):
        sums = narrow_convolution_sums(images, filters, window)
    else:
        sums = element(like).convolution_sums(images, filters, window, groups, arithmetic)
    return per_channel(sums, w, x.ndim - 2)


def per_channel(sums: Exact, weights: AnyTensor | Exact, axes_after: int = 0) -> Exact:
    """Divide the sums of the weights' mantissas, whose channels lie along one axis."""
    if not isinstance(weights, Weights):
        return sums
    shape = (-1, *[1] * axes_after) if weights.ndim > 1 else ()
    return divided(sums, weights.divisor.moved(Reshape(shape)))


def divided(sums: Exact, divisor: Integers) -> Exact:
    is_first = isinstance(sums.divisor, int)
    return Exact(sums.numerator, sums.denominator, divisor if is_first else sums.divisor * divisor)
