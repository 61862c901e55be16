"""Fourier transforms, in which no order of steps can matter."""

import functools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.formulas.settings import is_portable
from fixtensor.fixedpoint.functions import argument_reduction
from fixtensor.fixedpoint.functions.balls import Ball, Enclosure, Goal
from fixtensor.fixedpoint.functions.correct_rounding import correctly_rounded
from fixtensor.fixedpoint.functions.series import root_of_unity
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.movement import concatenated
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.memo import mark_constant
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array

EXTRA_BITS = 32
_BLOCK = 1 << 20  # entries of the transform's matrix that are held at once

_Complex = tuple[Array, Array]  # Python ints for the real and the imaginary parts
_SNAPPED_BITS = 128
_LENGTH_BITS = 32  # a fast transform's error grows more slowly than the cube of its length


def _cosine_of_turns(goal: Goal, turns: Exact) -> Enclosure:
    # The rational cosines are multiples of a half, which are no boundaries of rounding to nearest.
    return goal.enclose(argument_reduction.sine_of_turns(Ball(turns + Fraction(1, 4)), goal.bits))


def cosines(steps: Array, period: int, frac_bits: int) -> Exact:
    """cos(2 pi steps / period), with EXTRA_BITS more bits than the result that it serves."""
    bits = frac_bits + EXTRA_BITS
    turns = Exact(Integers.of(steps), 1, Integers.of(period))  # one kernel for many periods
    return Exact(correctly_rounded(_cosine_of_turns, (turns,), bits), 1 << bits)


def transform(x: Exact, length: int, frac_bits: int, inverse: bool, onesided: bool) -> Exact:
    """The DFT of (..., samples, parts), with one or two parts, cut or zero-filled to `length`.

    It is an exact product with rounded cosines.
    One-sided, the forward transform gives half the spectrum; the inverse takes that and is real.
    """
    half, is_real = length // 2 + 1, inverse and onesided
    x = x[..., : half if is_real else length, :]
    *batch, samples, parts = x.shape
    bins, new_parts = half if onesided and not inverse else length, 1 if is_real else 2
    check_size((max(math.prod(batch), 1), length, 2))
    inputs = np.arange(samples)
    if is_real:  # each bin also stands for its mirror image, unless it is its own
        x *= Exact.of(np.where(2 * inputs % length == 0, 1, 2)[:, None])
    rows = x.reshape(*batch, samples * parts)

    width = max(_BLOCK // max(4 * samples, 1), 1)
    kind = length, frac_bits, inverse, samples, parts, new_parts, bins, width
    is_kept = not x.numerator.recorder and bins <= width
    matrices = _kept_matrix(is_portable(), *kind) if is_kept else _matrices(*kind)
    blocks = [rows @ matrix for matrix in matrices]
    sums = concatenated([block.numerator for block in blocks], axis=-1)
    denominator = blocks[0].denominator * (length if inverse else 1)
    return Exact(sums, denominator).reshape(*batch, bins, new_parts)


def _matrices(
    length: int,
    frac_bits: int,
    inverse: bool,
    samples: int,
    parts: int,
    new_parts: int,
    bins: int,
    width: int,
) -> Iterator[Exact]:
    """Yield the transform's matrix, for `width` bins at a time."""
    # An input part p reaches an output part q through cos(angle + (p - q) quarter turns).
    circle = cosines(np.arange(4 * length), 4 * length, frac_bits)
    quarters = np.arange(parts)[:, None, None] - np.arange(new_parts)
    for start in range(0, bins, width):
        outputs = np.arange(start, min(start + width, bins))
        angles = (4 if inverse else -4) * np.outer(np.arange(samples), outputs)[:, None, :, None]
        matrix = circle[(angles + quarters * length) % (4 * length)]
        yield matrix.reshape(samples * parts, len(outputs) * new_parts)


@functools.lru_cache(maxsize=2)
def _kept_matrix(is_portable: bool, *kind: Any) -> tuple[Exact, ...]:
    """Each build makes its own, so that one can check the other."""
    mark_constant(whole := tuple(_matrices(*kind)))
    return whole


def fast_transform(x: Exact, fmt: Format, inverse: bool, roots: int) -> Exact:
    """The DFT of mantissas (..., samples, 2), over this power of the root of their number.

    It errs by less than 2^-160 of a unit, and is then rounded to 2^-128 of one. So a result that
    is exact comes out so, and the order of the steps does not show.
    """
    length = x.shape[-2]
    guard = _SNAPPED_BITS + EXTRA_BITS + 4 * _LENGTH_BITS
    bits = fmt.magnitude_bits + guard
    real, imag = np.moveaxis(x.numerator.objects() << guard, -1, 0)
    sums = _split((real, imag), _roots_of_unity(length, bits, 1 if inverse else -1), bits)
    scale = math.isqrt((1 << 2 * bits) // length**roots)
    values = round_quotient(
        Integers.of(np.stack(sums, -1) * scale >> bits), 1 << guard - _SNAPPED_BITS, "half_even"
    )
    return Exact(values, fmt.one << _SNAPPED_BITS)


def _times(a: _Complex, b: _Complex, bits: int) -> _Complex:
    return (a[0] * b[0] - a[1] * b[1]) >> bits, (a[0] * b[1] + a[1] * b[0]) >> bits


def _roots_of_unity(count: int, bits: int, direction: int) -> _Complex:
    """Powers of the first root. Each errs by a few units of 2^-bits times its exponent."""
    cosine, sine = np.array(root_of_unity(count, bits), object)[:, None]
    step = cosine, sine * direction
    powers = np.array([1 << bits], object), np.array([0], object)
    while len(powers[0]) < count:
        later = _times(powers, step, bits)
        powers = np.append(powers[0], later[0]), np.append(powers[1], later[1])
        step = _times(step, step, bits)
    return powers[0][:count], powers[1][:count]


def _split(x: _Complex, roots: _Complex, bits: int) -> _Complex:
    """Cooley and Tukey's transform along the last axis, split by its least prime factor."""
    *batch, length = x[0].shape
    if length == 1:
        return x
    radix = next(n for n in range(2, length + 1) if length % n == 0)
    real, imag = (part.reshape(*batch, length // radix, radix).swapaxes(-1, -2) for part in x)
    real, imag = _split((real, imag), (roots[0][::radix], roots[1][::radix]), bits)
    bins = np.arange(length)
    inner = bins % (length // radix)
    sums = real[..., 0, inner], imag[..., 0, inner]
    for phase in range(1, radix):
        turn = phase * bins % length
        part = real[..., phase, inner], imag[..., phase, inner]
        terms = _times(part, (roots[0][turn], roots[1][turn]), bits)
        sums = sums[0] + terms[0], sums[1] + terms[1]
    return sums
