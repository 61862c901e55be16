"""3 x 3 convolution with 16 products for each 2 x 2 outputs, where the plain way takes 36.

This is Winograd's F(2 x 2, 3 x 3) with the weight transform doubled along each axis, so that it
holds only integers. Every step is exact, and the sums come out four times too large.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fixtensor.fixedpoint.compiler.storage import FLOAT_BITS
from fixtensor.fixedpoint.integers import Integers, fused
from fixtensor.fixedpoint.integers.array import Ints, common_arrays, stored
from fixtensor.fixedpoint.linalg.matmul import bilinear
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.window import Window

Tile = tuple[Ints, ...]  # a square of arrays, row by row

# Below these, the transforms and the larger weights cost more than the products that they save.
_LEAST_CHANNELS, _LEAST_OUTPUTS = 32, 144


def suits(images: Integers, weights: Integers, window: Window, groups: int) -> bool:
    return (
        (window.kernel, window.strides, window.dilations, groups) == ((3, 3), (1, 1), (1, 1), 1)
        and weights.memo is not None
        and min(weights.shape[:2]) >= _LEAST_CHANNELS
        and len(images.array) > 0
        and np.prod(window.output_sizes(images.shape[2:])).item() >= _LEAST_OUTPUTS
    )


def convolve(images: Integers, weights: Integers, window: Window) -> Integers:
    height, width = window.output_sizes(images.shape[2:])
    (top, bottom), (left, right) = window.pads
    tiling = Window((4, 4), (2, 2), (1, 1), ((top, bottom + height % 2), (left, right + width % 2)))
    phases = Integers(_phases(tiling.padded(images.array)), images.bits)
    transformed = _transformed_weights(weights)
    corners, bits = common_arrays(
        [corner for n in range(len(images.array)) for corner in _corners(phases[n], transformed)]
    )
    filters, (rows, columns) = weights.shape[0], tiling.output_sizes(images.shape[2:])
    sums = np.empty((len(images.array), filters, 2 * rows, 2 * columns), corners[0].dtype)
    for corner, (n, row, column) in zip(corners, np.ndindex(len(sums), 2, 2), strict=True):
        sums[n, :, row::2, column::2] = corner.reshape(filters, rows, columns)
    return Integers(sums[:, :, :height, :width], bits)


def _phases(images: Array) -> Array:
    """(batch, row parity, column parity, channels, ...), in which a tile's taps are dense rows."""
    batch, channels, height, width = images.shape
    split = images.reshape(batch, channels, height // 2, 2, width // 2, 2)
    return np.ascontiguousarray(split.transpose(0, 3, 5, 1, 2, 4))


def _corners(phases: Integers, weights: Tile) -> Tile:
    """The four outputs of each tile of one image."""
    spans = slice(None, -1), slice(1, None)
    taps = tuple(phases[i % 2, j % 2, :, spans[i // 2], spans[j // 2]] for i, j in np.ndindex(4, 4))
    inputs = _alike(_input_transform(taps, phases.bits + 2 <= FLOAT_BITS))
    products = tuple(
        bilinear(values, matrix, (1,), lambda x, w: w @ x.reshape(len(x), -1))
        for values, matrix in zip(inputs, weights, strict=True)
    )
    corners: Tile = _output_transform(_alike(products))
    return corners


def _alike(tile: Tile) -> Tile:
    """Give all one bound, so that the next formula is not traced for each mix of bounds."""
    bits = max(values.bits for values in tile)
    return tuple(Integers(values.array, bits) for values in tile)


def _on_both_axes(transform: Callable[..., Tile], tile: Tile, side: int) -> Tile:
    rows = [transform(*tile[start : start + side]) for start in range(0, len(tile), side)]
    columns: Any = [transform(*column) for column in zip(*rows, strict=True)]
    return tuple(value for row in zip(*columns, strict=True) for value in row)


@once_per_constant
def _transformed_weights(weights: Integers) -> Tile:
    taps = tuple(weights[:, :, row, column] for row, column in np.ndindex(3, 3))
    transformed: Tile = _weight_transform(taps, weights.bits + 4 <= FLOAT_BITS)
    return transformed


def _for_blas(tile: Tile, fits_float: bool) -> Tile:
    return tuple(stored(value, np.dtype(np.float64)) for value in tile) if fits_float else tile


@fused
def _weight_transform(taps: Tile, fits_float: bool) -> Tile:
    tile = _on_both_axes(lambda a, b, c: (2 * a, a + b + c, a - b + c, 2 * c), taps, 3)
    return _for_blas(tile, fits_float)


@fused
def _input_transform(taps: Tile, fits_float: bool) -> Tile:
    tile = _on_both_axes(lambda a, b, c, d: (a - c, b + c, c - b, b - d), taps, 4)
    return _for_blas(tile, fits_float)


@fused
def _output_transform(products: Tile) -> Tile:
    tile = _on_both_axes(lambda a, b, c, d: (a + b + c, b - c - d), products, 4)
    return tuple(value >> 2 for value in tile)
