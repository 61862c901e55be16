"""Sampling images at positions that are data."""

from fractions import Fraction

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.interpolation import Beyond, Taps, folded, neighbours, sampled
from fixtensor.ops.facts.samples import KERNEL, sample
from fixtensor.ops.registry import FIXED, ROUNDED_ONCE, operator
from fixtensor.ops.support.arguments import IntList, int_list, one_of
from fixtensor.ops.support.images import check_shapes, spatial_sizes
from fixtensor.tensor.operands import element, exact, fixed_format_of, rounded
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["affine_grid", "grid_sample"]

_CUBIC_COEFFICIENT = Fraction(-3, 4)


@operator("GridSample", ROUNDED_ONCE, FIXED, since=16)
@sample(KERNEL, (1, 1, 1, 2))
def grid_sample(
    x: AnyTensor,
    grid: AnyTensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> AnyTensor:
    """Sample x `(batch, channels, *sizes)` at grid `(batch, *outputs, rank)`.

    The grid's coordinates run from -1 to 1, and list the last axis first.
    """
    element(x, grid)
    fixed_format_of(x)
    sizes = spatial_sizes(x)
    if grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), len(sizes)) or 0 in sizes:
        raise InvalidValueError(f"a grid of shape {grid.shape} does not fit an input of {x.shape}")
    one_of(mode, "mode", ("nearest", "linear", "cubic", "bilinear", "bicubic"))
    mirror: Beyond = "centre_mirror" if align_corners else "edge_mirror"
    paddings: dict[str, Beyond] = {"zeros": "zeros", "border": "border", "reflection": mirror}
    beyond = paddings[one_of(padding_mode, "padding_mode", tuple(paddings))]

    def taps(coordinates: Exact, size: int) -> Taps:
        positions = (coordinates * (size - 1 if align_corners else size) + (size - 1)) / 2
        if mode == "nearest":
            pixels = positions.mantissas(0, "half_even")[None]
            return folded(pixels, Exact(pixels * 0 + 1), size, beyond)
        cubic = _CUBIC_COEFFICIENT if mode.endswith("cubic") else None
        return neighbours(positions, size, beyond, cubic)

    axes = [taps(exact(grid)[..., -1 - axis], size) for axis, size in enumerate(sizes)]
    samples = sampled(exact(x), np.arange(len(x)).reshape(-1, *[1] * len(sizes)), axes)
    return rounded(moves.move_axis(samples, 0, 1), x)


@operator("AffineGrid", ROUNDED_ONCE, FIXED, since=20)
@sample((1, 2, 3), np.array([1, 1, 2, 2]))
def affine_grid(theta: AnyTensor, size: IntList, *, align_corners: int = 0) -> AnyTensor:
    """The grid at which GridSample applies the affine maps theta (batch, rank, rank + 1)."""
    fixed_format_of(theta)
    shape = int_list(size, "size")
    sizes, rank = shape[2:], len(shape) - 2
    if rank < 1 or min(shape) < 0:
        raise InvalidValueError(f"size must be that of a batch of images, not {list(shape)}")
    check_shapes((shape[0], rank, rank + 1), theta=theta)
    check_size((max(shape[0], 1), *[max(count, 1) for count in sizes], rank))
    maps = exact(theta).reshape(shape[0], *[1] * rank, rank, rank + 1)
    # The last axis is short, so it comes first until the end.
    maps = moves.move_axis(maps, -2, 0)
    grid = maps[..., rank]
    for axis, count in enumerate(sizes):
        span = max(count - 1 if align_corners else count, 1)
        centres = Exact.of(2 * np.arange(count) - (count - 1)) / span
        grid += maps[..., rank - 1 - axis] * centres.reshape(count, *[1] * (rank - 1 - axis))
    return rounded(moves.stack([grid[axis] for axis in range(rank)], -1), theta)
