"""Exact convolution, as products of weights and gathered patches."""

import math

import numpy as np

from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.linalg.matmul import bilinear
from fixtensor.fixedpoint.linalg.shortcuts import shortcut
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.window import Window

# Patches are gathered about this many elements at a time, and so stay in the cache.
_TILE = 2**19


def convolve(
    images: Integers, weights: Integers, window: Window, groups: int, int32_terms: int = 0
) -> Integers:
    """Correlate (batch, channels, *sizes) with (filters, channels / groups, *kernel)."""
    shape = images.shape[0], weights.shape[0], *window.output_sizes(images.shape[2:])
    check_size(shape)
    if recorder := images.recorder or weights.recorder:
        return recorder.contracted(images, weights, shape, window, groups, int32_terms)
    if (sums := shortcut.get()(images, weights, window, groups)) is not None:
        return sums
    summed_axes = tuple(range(1, len(weights.shape)))
    return bilinear(images, weights, summed_axes, lambda x, w: _convolve(x, w, window, groups))


def _convolve(images: Array, weights: Array, window: Window, groups: int) -> Array:
    outputs = window.output_sizes(images.shape[2:])
    terms, filters = math.prod(weights.shape[1:]), len(weights)
    matrices = weights.reshape(groups, filters // groups, terms)
    sums = np.empty((len(images), groups, filters // groups, math.prod(outputs)), images.dtype)

    # A tile is some rows of one image, or several whole images.
    row_length = math.prod(outputs[1:])
    rows = max(_TILE // max(groups * terms * row_length, 1), 1)
    batch = max(rows // max(outputs[0], 1), 1)
    taps, whole_axes = window.taps(images), [slice(None)] * len(weights.shape[1:])
    for first in range(0, len(images), batch):
        for row in range(0, outputs[0], rows):
            tile = sums[first : first + batch, ..., row * row_length : (row + rows) * row_length]
            patches = taps[first : first + batch, *whole_axes, row : row + rows]
            np.matmul(matrices, patches.reshape(len(tile), groups, terms, tile.shape[-1]), out=tile)
    return sums.reshape(len(images), filters, *outputs)
