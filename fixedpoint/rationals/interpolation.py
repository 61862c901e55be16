"""Exact interpolation: the neighbours of a position, their weights, and the weighted sums."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import clamp, minimum
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals.array import Exact, choose
from fixtensor.fixedpoint.shapes import Array, broadcast_shape

# What lies beyond the ends of an axis: zeros, the last pixel, or a mirror at that pixel's outer
# edge or at its centre.
Beyond: TypeAlias = Literal["zeros", "border", "edge_mirror", "centre_mirror"]
Combine: TypeAlias = Callable[[tuple[Exact, ...], tuple[Exact, ...]], Exact]

_TAPS_A_PASS = 4


class Taps(NamedTuple):
    """Pixels along one axis and their weights, both of shape (taps, *positions)."""

    pixels: Array
    weights: Exact


def neighbours(
    positions: Exact,
    size: int,
    beyond: Beyond,
    cubic: Fraction | None = None,
    stretch: Fraction = Fraction(1),
) -> Taps:
    """The taps of a linear filter, or of Keys's with the coefficient `cubic`, widened by `stretch`.

    Weights add up to 1 unless the filter is stretched or meets zeros.
    """
    reach = math.ceil((1 if cubic is None else 2) * stretch)
    check_size((2 * reach, *positions.shape))
    steps = np.arange(1 - reach, reach + 1).reshape(-1, *[1] * len(positions.shape))
    pixels = positions.mantissas(0, "floor") + Integers.of(steps)
    weights = _filter(abs(positions - Exact(pixels)) / stretch, cubic)
    return folded(pixels, weights, size, beyond)


@formula
def _filter(distance: Exact, cubic: Fraction | None) -> Exact:
    if cubic is None:
        return (1 - distance).maximum(0)
    near = (distance * (cubic + 2) - (cubic + 3)) * distance * distance + 1
    far = (distance - 1) * (distance - 2) * (distance - 2) * cubic
    return choose(distance <= 1, near, choose(distance < 2, far, 0))


def folded(pixels: Integers, weights: Exact, size: int, beyond: Beyond) -> Taps:
    """Bring pixels that may lie anywhere onto an axis of `size`."""
    if beyond == "zeros":
        weights = choose((pixels >= 0) & (pixels < size), weights, 0)
    return Taps(_inside(pixels, size, beyond).stored_as(np.dtype(np.intp)), weights)


@formula
def _inside(pixel: Ints, size: int, beyond: Beyond) -> Ints:
    if beyond in ("zeros", "border") or size == 1:
        return clamp(pixel, 0, size - 1)
    repeated = int(beyond == "edge_mirror")
    period = 2 * (size - 1 + repeated)
    return minimum(pixel % period, period - repeated - pixel % period)


@formula
def weighted_sum(values: tuple[Exact, ...], weights: tuple[Exact, ...]) -> Exact:
    first, *others = (value * weight for value, weight in zip(values, weights, strict=True))
    return sum(others, first)


def resampled(values: Exact, axis: int, taps: Taps) -> Exact:
    """Replace an axis by the weighted sums at a vector of positions."""
    weights = taps.weights.reshape(*taps.pixels.shape, *[1] * (len(values.shape) - axis - 1))
    total = None
    for start in range(0, len(taps.pixels), _TAPS_A_PASS):
        chunk = range(len(taps.pixels))[start : start + _TAPS_A_PASS]
        part = weighted_sum(
            tuple(moves.gathered(values, taps.pixels[tap], axis) for tap in chunk),
            tuple(weights[tap] for tap in chunk),
        )
        total = part if total is None else total + part
    assert total is not None
    return total


def sampled(
    images: Exact, which: Array, axes: Sequence[Taps], combine: Combine = weighted_sum
) -> Exact:
    """Interpolate images (batch, channels, *sizes), giving (channels, *positions).

    `which` picks an image for each position; it and each axis's positions broadcast together.
    """
    batch, channels, *sizes = images.shape
    check_size((channels, *broadcast_shape(which.shape, *(a.pixels.shape[1:] for a in axes))))
    planes = moves.move_axis(images, 0, 1).reshape(channels, batch * math.prod(sizes))

    def from_axis(axis: int, offsets: Any) -> Exact:
        if axis == len(axes):
            return moves.gathered(planes, offsets, axis=1)
        pixels, weights = axes[axis]
        values = tuple(from_axis(axis + 1, offsets * sizes[axis] + pixel) for pixel in pixels)
        return combine(values, tuple(weights[tap] for tap in range(len(pixels))))

    return from_axis(0, which)
