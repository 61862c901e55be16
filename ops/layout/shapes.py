"""Operators that read or change a tensor's shape. They return views wherever NumPy does."""

import math

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.program.size_arrays import array_of
from fixtensor.fixedpoint.shapes import Shape, broadcast_shape
from fixtensor.fixedpoint.sizes.guards import are_alike
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.registry import ALL, EXACT, operator
from fixtensor.ops.support.arguments import IntList, checked, int_list, one_of, per_axis
from fixtensor.tensor.dtypes import INT64
from fixtensor.tensor.indices import normalized_axes, normalized_axis
from fixtensor.tensor.tensor import AnyTensor, wrap

__all__ = [
    "depth_to_space",
    "expand",
    "flatten",
    "reshape",
    "shape",
    "size",
    "space_to_depth",
    "squeeze",
    "tile",
    "transpose",
    "unsqueeze",
]


@operator("Shape", EXACT, ALL, floats=Floats.MEASURES)
def shape(data: AnyTensor, *, start: int = 0, end: int | None = None) -> AnyTensor:
    """The sizes of the axes from `start` up to `end`, as int64."""
    sizes = checked(data).shape[start:end]
    return wrap(INT64, array_of(sizes, (len(sizes),)))


@operator("Size", EXACT, ALL, floats=Floats.MEASURES)
def size(data: AnyTensor) -> AnyTensor:
    """The number of elements, as int64."""
    return wrap(INT64, array_of([checked(data).size], ()))


@operator("Reshape", EXACT, ALL, moves=Moves.FIRST)
def reshape(data: AnyTensor, shape: IntList, *, allowzero: int = 0) -> AnyTensor:
    """A size of -1 is inferred; 0 keeps the input's size, unless `allowzero` is set."""
    old, new = checked(data).shape, int_list(shape, "shape")
    keeps_sizes = 0 in new and not allowzero
    if any(size < -1 for size in new) or (keeps_sizes and 0 in new[len(old) :]):
        raise InvalidValueError(f"cannot reshape {old} to {list(new)}")
    return data.reshape(_with_kept_sizes(old, new) if keeps_sizes else new)


def _with_kept_sizes(old: Shape, new: Shape) -> Shape:
    sizes = [n or old[axis] for axis, n in enumerate(new)]
    if 0 in sizes and -1 in sizes:  # an empty batch: NumPy cannot infer a size, but the rest can
        free = math.prod(n for axis, n in enumerate(old) if new[axis : axis + 1] != (0,))
        sizes[sizes.index(-1)] = free // math.prod(n for n in new if n > 0)
    return tuple(sizes)


@operator("Flatten", EXACT, ALL, moves=Moves.FIRST)
def flatten(data: AnyTensor, axis: int = 1) -> AnyTensor:
    """A matrix whose rows are the axes before `axis`."""
    axis = axis if axis == checked(data).ndim else normalized_axis(axis, data.ndim)
    return data.reshape(math.prod(data.shape[:axis]), math.prod(data.shape[axis:]))


@operator("Squeeze", EXACT, ALL, moves=Moves.FIRST)
def squeeze(data: AnyTensor, axes: IntList | None = None) -> AnyTensor:
    """Remove axes of size 1; all of them if none is named."""
    listed = () if axes is None else int_list(axes, "axes")
    return checked(data).squeeze(listed or None)


@operator("Unsqueeze", EXACT, ALL, moves=Moves.FIRST)
def unsqueeze(data: AnyTensor, axes: IntList) -> AnyTensor:
    """Insert axes of size 1 at these positions of the result."""
    sizes, listed = list(checked(data).shape), int_list(axes, "axes")
    for axis in sorted(normalized_axes(listed, len(sizes) + len(listed))):
        sizes.insert(axis, 1)
    return data.reshape(sizes)


@operator("Transpose", EXACT, ALL, moves=Moves.FIRST)
def transpose(data: AnyTensor, perm: IntList | None = None) -> AnyTensor:
    """Permute the axes; by default, reverse them."""
    return checked(data).T if perm is None else checked(data).transpose(int_list(perm, "perm"))


@operator("Expand", EXACT, ALL, since=8, moves=Moves.FIRST)
def expand(data: AnyTensor, shape: IntList) -> AnyTensor:
    """Broadcast the tensor and the shape together."""
    sizes = int_list(shape, "shape")
    if any(size < 0 for size in sizes):
        raise InvalidValueError(f"a shape cannot have negative sizes, as {list(sizes)} does")
    check_size(sizes)
    if are_alike(sizes := broadcast_shape(checked(data).shape, sizes), data.shape):
        return data
    check_size(sizes)
    return moves.broadcast(data, sizes)


@operator("Tile", EXACT, ALL, since=6, moves=Moves.FIRST)
def tile(data: AnyTensor, repeats: IntList) -> AnyTensor:
    """Repeat the whole tensor along each axis."""
    counts = per_axis(int_list(repeats, "repeats"), "repeats", checked(data).ndim, 0)
    check_size([n * count for n, count in zip(data.shape, counts, strict=True)])
    return moves.tile(data, counts)


# Where each mode puts (batch, channel, row, row in block, column, column in block).
_BLOCK_ORDERS = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}


def _block_order(x: AnyTensor, blocksize: int, mode: str) -> Shape:
    if checked(x).ndim != 4 or blocksize < 1:
        raise InvalidValueError(
            f"a 4-d tensor and a positive blocksize are needed, not shape {x.shape} and {blocksize}"
        )
    return _BLOCK_ORDERS[one_of(mode, "mode", tuple(_BLOCK_ORDERS))]


@operator("SpaceToDepth", EXACT, ALL)
def space_to_depth(x: AnyTensor, blocksize: int, mode: str = "DCR") -> AnyTensor:
    """Move square blocks of pixels into the channels."""
    order = _block_order(x, blocksize, mode)
    batch, channels, height, width = x.shape
    if height % blocksize or width % blocksize:
        raise InvalidValueError(f"blocks of {blocksize} do not tile {height} x {width} pixels")
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    return blocks.transpose(order).reshape(batch, channels * blocksize**2, rows, columns)


@operator("DepthToSpace", EXACT, ALL)
def depth_to_space(x: AnyTensor, blocksize: int, mode: str = "DCR") -> AnyTensor:
    """Move channels into square blocks of pixels."""
    order = _block_order(x, blocksize, mode)
    batch, depth, rows, columns = x.shape
    channels, spare = divmod(depth, blocksize**2)
    if spare:
        raise InvalidValueError(f"{depth} channels do not fill blocks of {blocksize} x {blocksize}")
    sizes = (batch, channels, rows, blocksize, columns, blocksize)
    blocks = x.reshape([sizes[axis] for axis in order]).transpose(np.argsort(order).tolist())
    return blocks.reshape(batch, channels, rows * blocksize, columns * blocksize)
