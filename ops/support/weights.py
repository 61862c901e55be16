"""Weights with a power of two for each output channel."""

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import DomainError
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.mantissas.conversion import to_mantissas
from fixtensor.fixedpoint.mapped_files import release_pages
from fixtensor.fixedpoint.memo import mark_constant
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.fixedpoint.scalar import class_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.views import Reshape
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.operands import exact
from fixtensor.tensor.tensor import AnyTensor, wrap

# How much finer one channel's unit may be than another's. Dead channels would widen every sum.
_SPREAD = 16
_WHOLE_NUMBERS = Format(0, 128)
_PIECE = 2**18  # elements; few enough to stay in the cache


class Weights(Exact):
    """Its divisor holds the channels' powers of two."""

    __slots__ = ()


def by_channel(floats: Array, axis: int, bits: int) -> Weights:
    """Round each channel to the finest power of two at which it fits so many bits, with the sign.

    That unit is at most 1, and at least 2^-16 of the coarsest channel's.
    """
    peaks = _peaks(floats, axis % floats.ndim)
    if not np.isfinite(peaks).all():
        raise DomainError("a weight is infinite or NaN; use finite numbers")
    fractions, exponents = np.frexp(peaks)
    shifts = np.maximum(bits - 1 - exponents - (fractions > 1 - 2.0 ** (1 - bits)), 0)
    least = int(shifts[peaks > 0].min()) if peaks.any() else 0
    shifts = np.where(peaks > 0, np.minimum(shifts, least + _SPREAD), least)
    length = int(np.ceil(np.ldexp(peaks, shifts).max(initial=0))).bit_length()
    divisor = Integers.of(1 << shifts - least)
    weights = Weights(_scaled(floats, shifts, length), 1 << least, divisor)
    mark_constant(weights)
    return weights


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


def _peaks(floats: Array, axis: int) -> Array:
    others = tuple(i for i in range(floats.ndim) if i != axis)
    peaks = np.zeros([1 if i in others else size for i, size in enumerate(floats.shape)])
    for index in _in_pieces(floats):
        found = np.abs(_piece(floats, index)).max(others, keepdims=True, initial=0)
        np.maximum(part := _part(peaks, index), found, out=part)
    return peaks


def _scaled(floats: Array, shifts: Array, length: int) -> Integers:
    """Scaling by a power of two is exact, so the arithmetic's conversion is the only rounding."""
    arithmetic = current_arithmetic()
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


def matrix_of(weights: AnyTensor | Exact) -> Exact:
    """The weights without their channels' divisors, which `per_channel` applies to the sums."""
    values = exact(weights)
    return Exact(values.numerator, values.denominator)


def whole_numbers(weights: Weights) -> AnyTensor:
    """The mantissas as an integer tensor, since no one format holds those of all channels."""
    values = weights.numerator
    return wrap(element_of(np.int64 if values.bits < 64 else class_of(_WHOLE_NUMBERS)), values)


def per_channel(sums: Exact, weights: AnyTensor | Exact, axes_after: int = 0) -> Exact:
    if not isinstance(weights, Weights):
        return sums
    divisor = weights.divisor.moved(Reshape((-1, *[1] * axes_after)))
    return Exact(sums.numerator, sums.denominator, divisor)
