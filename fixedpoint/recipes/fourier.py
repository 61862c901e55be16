"""Fourier transforms as exact products with rounded cosines, so no order of steps can matter."""

import math
from fractions import Fraction

import numpy as np

from fixtensor.fixedpoint.functions import argument_reduction
from fixtensor.fixedpoint.functions.balls import Ball, Enclosure, Goal
from fixtensor.fixedpoint.functions.correct_rounding import correctly_rounded
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.movement import concatenated
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array

EXTRA_BITS = 32
_BLOCK = 1 << 20  # entries of the transform's matrix that are held at once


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

    # An input part p reaches an output part q through cos(angle + (p - q) quarter turns).
    circle = cosines(np.arange(4 * length), 4 * length, frac_bits)
    quarters = np.arange(parts)[:, None, None] - np.arange(new_parts)
    width, blocks = max(_BLOCK // max(4 * samples, 1), 1), []
    for start in range(0, bins, width):
        outputs = np.arange(start, min(start + width, bins))
        angles = (4 if inverse else -4) * np.outer(inputs, outputs)[:, None, :, None]
        matrix = circle[(angles + quarters * length) % (4 * length)]
        blocks.append(rows @ matrix.reshape(samples * parts, len(outputs) * new_parts))
    sums = concatenated([block.numerator for block in blocks], axis=-1)
    denominator = blocks[0].denominator * (length if inverse else 1)
    return Exact(sums, denominator).reshape(*batch, bins, new_parts)
