import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from support.operators import Case, Row, onnx_runtime, reals, shapes, sizes, table
from support.oracle import HALF

PADDINGS = st.sampled_from(["zeros", "border", "reflection"])


def sample_case(draw, modes=("linear", "nearest", "cubic"), ranks=(1, 3), smallest=1):
    rank, batch = draw(sizes(*ranks)), draw(sizes(1, 2))
    x = draw(reals((batch, draw(sizes(1, 2)), *draw(shapes(rank, rank, smallest, 4)))))
    reach = draw(st.sampled_from([1.25, 4]))
    grid = draw(reals((batch, *draw(shapes(rank, rank, 1, 2)), rank), -reach, reach))
    mode, align_corners = draw(st.sampled_from(modes)), draw(sizes(0, 1))
    return Case(x, grid, mode=mode, padding_mode=draw(PADDINGS), align_corners=align_corners)


def plane_case(draw):
    return sample_case(draw, ("bilinear", "nearest", "bicubic"), (2, 2), smallest=2)


def volume_case(draw):
    return sample_case(draw, ("linear", "nearest"), (3, 3), smallest=2)


def affine_case(draw):
    rank, batch = draw(sizes(2, 3)), draw(sizes(1, 2))
    size = np.array([batch, 3, *draw(shapes(rank, rank, 2, 4))])
    return Case(draw(reals((batch, rank, rank + 1))), size, align_corners=draw(sizes(0, 1)))


def weighted_pixels(coordinate, size, mode, padding_mode, align_corners):
    low, high = (0, size - 1) if align_corners else (-HALF, size - HALF)
    at = low + (coordinate + 1) / 2 * (high - low)
    first, t, a = math.floor(at), at % 1, Fraction(-3, 4)
    weights = {
        "nearest": {round(at): 1},
        "linear": {first: 1 - t, first + 1: t},
        "cubic": {
            first - 1: a * (t**3 - 2 * t**2 + t),
            first: (a + 2) * t**3 - (a + 3) * t**2 + 1,
            first + 1: -(a + 2) * t**3 + (2 * a + 3) * t**2 - a * t,
            first + 2: a * (t**2 - t**3),
        },
    }[mode]
    for pixel, weight in weights.items():
        while padding_mode == "reflection" and low < high and not low <= pixel <= high:
            pixel = int(2 * (low if pixel < low else high) - pixel)
        if padding_mode != "zeros" or 0 <= pixel < size:
            yield min(max(pixel, 0), size - 1), weight


def sampled(x, grid, **options):
    y = np.zeros((*x.shape[:2], *grid.shape[1:-1]), object)
    for image, *place in np.ndindex(grid.shape[:-1]):
        axes = zip(grid[image, *place][::-1], x.shape[2:], strict=True)
        for taps in itertools.product(*(weighted_pixels(*axis, **options) for axis in axes)):
            pixels, weights = zip(*taps, strict=True)
            y[image, :, *place] += x[image, :, *pixels] * math.prod(weights)
    return y


def mapped(theta, size, align_corners):
    def centre(i, n):
        return Fraction(2 * i, n - 1) - 1 if align_corners else Fraction(2 * i + 1, n) - 1

    spatial = size[2:].tolist()
    grid = np.empty((len(theta), *spatial, len(spatial)), object)
    for place in np.ndindex(*spatial):
        grid[:, *place] = theta @ np.array([*map(centre, place[::-1], spatial[::-1]), 1])
    return grid


test_rows = table(
    # Float32 positions of up to 10 pixels are multiplied by steps of up to 8 between pixels.
    Row("GridSample", plane_case, units=0.5, opset=16, oracle=onnx_runtime, noise=1e-4),
    Row(
        "GridSample",
        volume_case,
        units=0.5,
        oracle=onnx_runtime,
        noise=1e-4,
        bits=sampled,
        bit_cases=sample_case,
        compiled=True,
    ),
    Row("AffineGrid", affine_case, units=0.5, bits=mapped, compiled=True),
)

X = ft.Tensor([[[1, 2, 4]]], ft.FP64x64)


@pytest.mark.parametrize(("padding", "value"), [("zeros", 0), ("border", 4), ("reflection", 2)])
def test_positions_beyond_int64_are_padded(padding, value):
    grid = ft.Tensor([[[2**64 - 4]]], ft.FP64x64)
    assert ops.grid_sample(X, grid, padding_mode=padding).item() == value


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.grid_sample(X, X), "does not fit"),
        (lambda: ops.grid_sample(X, X[..., :1], padding_mode="wrap"), "choose one of"),
        (lambda: ops.affine_grid(X, [1, 1, 2, 2]), "theta must have the shape"),
        (lambda: ops.affine_grid(X, [1, 1]), "batch of images"),
        (lambda: ops.affine_grid(X[:, [0, 0]], [1, 1, 2**20, 2**20]), "above the limit"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ft.FixtensorError, match=message):
        call()
