"""Operands for sums of products, and a convolution in Python integers."""

import itertools
import random

import numpy as np


def near_limit(shape, bits, seed=0, signs=(1,)):
    """Odd values just below 2^bits: sums of their products are large, and need every bit."""
    rng = random.Random(seed)
    values = [
        rng.choice(signs) * ((1 << bits) - 1 - 2 * rng.getrandbits(max(bits - 6, 0)))
        for _ in range(int(np.prod(shape)))
    ]
    return np.array(values, dtype=object).reshape(shape)


def plain_convolution(images, weights, window, groups):
    outputs = window.output_sizes(images.shape[2:])
    result = np.zeros((len(images), len(weights), *outputs), dtype=object)
    channels = weights.shape[1]
    for number, position in itertools.product(range(len(weights)), np.ndindex(outputs)):
        first = number // (len(weights) // groups) * channels
        for tap in np.ndindex(window.kernel):
            axes = zip(position, window.strides, tap, window.dilations, window.pads, strict=True)
            source = [
                at * stride + t * dilation - pads[0] for at, stride, t, dilation, pads in axes
            ]
            if all(0 <= i < size for i, size in zip(source, images.shape[2:], strict=True)):
                pixels = images[:, first : first + channels, *source]
                result[:, number, *position] += pixels @ weights[number, :, *tap]
    return result
