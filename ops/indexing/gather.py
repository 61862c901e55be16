"""Picking elements by their indices."""

import math
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidIndexError, InvalidValueError
from fixtensor.fixedpoint.integers.array import forbid
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.ops.facts import rows
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.registry import ALL, BOOLS, EXACT, REALS, operator
from fixtensor.ops.support.arguments import (
    checked,
    integer_array,
    integer_values,
    one_int,
    truth_array,
)
from fixtensor.tensor.dtypes import INT64
from fixtensor.tensor.indices import normalized_axes, normalized_axis
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

__all__ = [
    "compress",
    "gather",
    "gather_elements",
    "gather_nd",
    "non_zero",
    "nonzero",
    "one_hot",
    "onehot",
    "reverse_sequence",
]


def _out_of_bounds(index: int, size: int, axis: int) -> InvalidIndexError:
    return InvalidIndexError(f"index {index} is out of bounds for axis {axis} of size {size}")


def check_indices(indices: Array, size: int, axis: int) -> None:
    for index in (indices.min(), indices.max()) if indices.size else ():
        if not -size <= index < size:
            raise _out_of_bounds(index, size, axis)


def element_coordinates(shape: Shape, indices: Array, axis: int) -> tuple[Array, ...]:
    """Each index's own coordinates, with the one along `axis` replaced by the index."""
    if indices.ndim != len(shape) or any(
        n > shape[other] for other, n in enumerate(indices.shape) if other != axis
    ):
        raise InvalidValueError(
            f"indices of shape {indices.shape} do not fit data of shape {shape}: the ranks must "
            f"agree, and only axis {axis} may be longer"
        )
    check_indices(indices, shape[axis], axis)
    grid = np.indices(indices.shape, sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


def tuple_positions(shape: Shape, indices: Array, batch_dims: int) -> tuple[Array, Shape]:
    """The row-major number of the slice that each index tuple names, and the shape of a slice."""
    depth = batch_dims + indices.shape[-1] if indices.ndim else 0
    fits = 0 <= batch_dims < indices.ndim and depth <= len(shape)
    if not fits or indices.shape[:batch_dims] != shape[:batch_dims]:
        raise InvalidValueError(
            f"indices of shape {indices.shape} with {batch_dims} batch axes do not fit data of "
            f"shape {shape}"
        )
    positions = np.zeros(indices.shape[:-1], np.int64)
    batches = np.indices(positions.shape, sparse=True)[:batch_dims]
    for axis, coordinate in enumerate((*batches, *np.moveaxis(indices, -1, 0))):
        check_indices(coordinate, shape[axis], axis)
        positions = positions * shape[axis] + np.where(coordinate < 0, shape[axis], 0) + coordinate
    return np.asarray(positions), shape[depth:]


@operator("Gather", EXACT, ALL, rows=rows.gather, moves=Moves.FIRST)
def gather(data: AnyTensor, indices: Any, axis: int = 0) -> AnyTensor:
    """The slices along an axis at these indices."""
    shape, picks = checked(data).shape, integer_values(indices, "indices")
    axis = normalized_axis(axis, len(shape))
    if picks.shape:
        check_size((*shape[:axis], *picks.shape, *shape[axis + 1 :]))
        if 0 in shape:  # NumPy checks no index where it has nothing to copy
            size = shape[axis]
            is_stray = (picks < -size) | (picks >= size)
            forbid(is_stray, lambda index: _out_of_bounds(picks.item(index), size, axis))
    return moves.gathered(data, picks, axis)


@operator("GatherElements", EXACT, ALL, since=11, moves=Moves.FIRST)
def gather_elements(data: AnyTensor, indices: Any, axis: int = 0) -> AnyTensor:
    """For each index, the element at its own place but for the coordinate along `axis`."""
    axis = normalized_axis(axis, checked(data).ndim)
    return data[element_coordinates(data.shape, integer_array(indices, "indices"), axis)]


@operator("GatherND", EXACT, ALL, since=11, moves=Moves.FIRST)
def gather_nd(data: AnyTensor, indices: Any, batch_dims: int = 0) -> AnyTensor:
    """The slices named by the tuples along the last axis of `indices`, batch by batch."""
    shape = checked(data).shape
    positions, rest = tuple_positions(shape, integer_array(indices, "indices"), batch_dims)
    check_size((*positions.shape, *rest))
    return data.reshape(math.prod(shape[: len(shape) - len(rest)]), *rest)[positions, ...]


@operator("Compress", EXACT, ALL, since=9)
def compress(data: AnyTensor, condition: Any, axis: int | None = None) -> AnyTensor:
    """The slices along an axis where the condition holds; with no axis, the elements."""
    truths = truth_array(condition)
    if truths.ndim != 1:
        raise InvalidValueError(f"the condition must be a vector, not of shape {truths.shape}")
    data = checked(data).reshape(-1) if axis is None else checked(data)
    return moves.gathered(data, np.flatnonzero(truths), axis or 0)


@operator("NonZero", EXACT, REALS + BOOLS, since=9)
def non_zero(x: AnyTensor) -> AnyTensor:
    """The indices of the elements that are not zero, one row for each axis."""
    return wrap(INT64, np.argwhere(truth_array(x)).T.astype(np.int64, order="C"))


nonzero = non_zero


@operator("OneHot", EXACT, ALL, since=11)
def one_hot(indices: Any, depth: Any, values: AnyTensor, *, axis: int = -1) -> AnyTensor:
    """values[1] at each index along a new axis of size `depth`, and values[0] elsewhere."""
    return _one_hot(indices, depth, values, axis, wraps=True)


@operator("OneHot", EXACT, ALL, since=9)
def _one_hot_from_zero(indices: Any, depth: Any, values: AnyTensor, *, axis: int = -1) -> AnyTensor:
    return _one_hot(indices, depth, values, axis, wraps=False)


def _one_hot(indices: Any, depth: Any, values: AnyTensor, axis: int, *, wraps: bool) -> AnyTensor:
    classes = Tensor(indices).astype(INT64).raw
    count = one_int(Tensor(depth).astype(INT64), "depth")
    if count < 1 or checked(values).shape != (2,):
        raise InvalidValueError(
            f"OneHot takes a positive depth and two values, not {count} and shape {values.shape}"
        )
    check_size((count, max(classes.size, 1)))
    if wraps:
        classes = np.where(classes < 0, count, 0) + classes
    axis = normalized_axis(axis, classes.ndim + 1)
    is_on = np.moveaxis(classes[..., None] == np.arange(count), -1, axis)
    return moves.gathered(values, is_on)


onehot = one_hot


@operator("ReverseSequence", EXACT, ALL, since=10)
def reverse_sequence(
    x: AnyTensor, sequence_lens: Any, *, batch_axis: int = 1, time_axis: int = 0
) -> AnyTensor:
    """Reverse the first sequence_lens[i] steps of each item i of the batch."""
    axes = normalized_axes((batch_axis, time_axis), checked(x).ndim)
    batch, steps = (x.shape[axis] for axis in axes)
    lengths = integer_array(sequence_lens, "sequence_lens")
    if lengths.shape != (batch,) or ((lengths < 0) | (lengths > steps)).any():
        raise InvalidValueError(
            f"sequence_lens must be {batch} lengths from 0 to {steps}, not {lengths.tolist()}"
        )
    items, times = np.ogrid[:batch, :steps]
    sources = np.where(times < lengths[items], lengths[items] - 1 - times, times)
    return moves.move_axes(moves.move_axes(x, axes, (0, 1))[items, sources], (0, 1), axes)
