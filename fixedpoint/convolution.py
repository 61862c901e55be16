"""Exact convolution, as products of weights and gathered patches."""

import math

import numpy as np

from fixtensor.fixedpoint.fusion.storage import Array
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.products import bilinear
from fixtensor.fixedpoint.window import Window


def convolve(images: Integers, weights: Integers, window: Window, groups: int) -> Integers:
    """Correlate (batch, channels, *sizes) with (filters, channels / groups, *kernel)."""
    summed_axes = tuple(range(1, len(weights.shape)))
    return bilinear(images, weights, summed_axes, lambda x, w: _convolve(x, w, window, groups))


def _convolve(images: Array, weights: Array, window: Window, groups: int) -> Array:
    outputs = window.output_sizes(images.shape[2:])
    terms, filters = math.prod(weights.shape[1:]), len(weights)
    matrices = weights.reshape(groups, filters // groups, terms)
    sums = np.empty((len(images), groups, filters // groups, math.prod(outputs)))
    for image, image_sums in zip(window.taps(images), sums, strict=True):
        np.matmul(matrices, image.reshape(groups, terms, sums.shape[-1]), out=image_sums)
    return sums.reshape(len(images), filters, *outputs)
