"""Picking elements by their indices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidIndexError, InvalidValueError
from fixtensor.fixedpoint.integers import Integers, formula, intrinsics
from fixtensor.fixedpoint.integers.array import Ints, forbid
from fixtensor.fixedpoint.integers.movement import positions
from fixtensor.fixedpoint.integers.networks import last_marked
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.program.size_arrays import scalar_of
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.ops.facts import hints
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.registry import ALL, BOOLS, EXACT, REALS, operator
from fixtensor.ops.support.arguments import (
    checked,
    integer_array,
    integer_values,
    one_int,
    tensor_of,
    truth_array,
)
from fixtensor.tensor.dtypes import INT64
from fixtensor.tensor.indices import normalized_axes, normalized_axis
from fixtensor.tensor.operands import integers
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


def _check_indices(indices: Integers, size: int, axis: int) -> Integers:
    if indices.recorder and is_recorded_for_proofs(indices):
        return indices.recorder.checked(indices, -size, size - 1, InvalidIndexError)
    forbid(
        (indices < scalar_of(-size)) | (indices >= scalar_of(size)),
        lambda at: InvalidIndexError(
            f"index {indices.item(at)} is out of bounds for axis {axis} of size {size}"
        ),
    )
    return indices


@formula
def _on_next_axis(number: Ints, index: Ints, size: Ints, most: int) -> Ints:
    """The index has been checked, and `most` bounds the size."""
    index = intrinsics.assume_within(index, -most, most, "it has been checked")
    return number * size + intrinsics.where(index < 0, index + size, index)


def _raveled(shape: Shape, places: Sequence[Integers]) -> Integers:
    """The row-major numbers of places on the leading axes, which are given axis by axis."""
    numbers = Integers.of(0)
    for axis, indices in enumerate(places):
        indices = _check_indices(indices, shape[axis], axis)
        size = scalar_of(shape[axis])
        numbers = _on_next_axis(numbers, indices, size, size.largest)
    return numbers


def element_positions(shape: Shape, indices: Integers, axis: int) -> Integers:
    """The row-major number of each index's own place, but for the coordinate along `axis`."""
    if len(indices.shape) != len(shape) or any(
        n > shape[other] for other, n in enumerate(indices.shape) if other != axis
    ):
        raise InvalidValueError(
            f"indices of shape {indices.shape} do not fit data of shape {shape}: the ranks must "
            f"agree, and only axis {axis} may be longer"
        )
    places = [
        indices if other == axis else moves.coordinates(indices.shape, other)
        for other in range(len(shape))
    ]
    return _raveled(shape, places)


def tuple_positions(shape: Shape, indices: Integers, batch_dims: int) -> tuple[Integers, Shape]:
    """The row-major number of the slice that each index tuple names, and the shape of a slice."""
    depth = batch_dims + indices.shape[-1] if indices.shape else 0
    fits = 0 <= batch_dims < len(indices.shape) and depth <= len(shape)
    if not fits or indices.shape[:batch_dims] != shape[:batch_dims]:
        raise InvalidValueError(
            f"indices of shape {indices.shape} with {batch_dims} batch axes do not fit data of "
            f"shape {shape}"
        )
    tuples = indices.shape[:-1]
    places = [moves.coordinates(tuples, axis) for axis in range(batch_dims)]
    places += [indices[..., part] for part in range(indices.shape[-1])]
    return moves.broadcast(_raveled(shape, places), tuples), shape[depth:]


@operator("Gather", EXACT, ALL, moves=Moves.FIRST)
def gather(data: AnyTensor, indices: Any, axis: int = 0) -> AnyTensor:
    """The slices along an axis at these indices."""
    shape, picks = checked(data).shape, integer_values(indices, "indices")
    axis = normalized_axis(axis, len(shape))
    if picks.shape:
        check_size((*shape[:axis], *picks.shape, *shape[axis + 1 :]))
        if 0 in shape:  # NumPy checks no index where it has nothing to copy
            _check_indices(picks, shape[axis], axis)
    return moves.gathered(data, picks, axis)


@operator("GatherElements", EXACT, ALL, since=11, hints=hints.none, moves=Moves.FIRST)
def gather_elements(data: AnyTensor, indices: Any, axis: int = 0) -> AnyTensor:
    """For each index, the element at its own place but for the coordinate along `axis`."""
    axis = normalized_axis(axis, checked(data).ndim)
    picks = integer_values(indices, "indices")
    numbers = element_positions(data.shape, picks, axis)
    if is_recorded_for_proofs(picks) and data.size:
        return _chosen_along(data, _raveled(data.shape[axis:], [picks]), axis)
    return moves.gathered(data.flatten(), numbers)


def _chosen_along(data: AnyTensor, picks: Integers, axis: int) -> AnyTensor:
    """Each index chooses among its own line's elements, where a gather would go through all."""
    lines = tuple(slice(None if other == axis else n) for other, n in enumerate(picks.shape))
    options = moves.move_axis(integers(data)[lines][..., None], -1, 0)
    options = moves.move_axes(options, (0, axis + 1), (axis + 1, 0))
    marks = picks == moves.coordinates(shape := (data.shape[axis], *picks.shape), 0)
    return tensor_of(last_marked(moves.broadcast(options, shape), marks), data)


@operator("GatherND", EXACT, ALL, since=11, hints=hints.none, moves=Moves.FIRST)
def gather_nd(data: AnyTensor, indices: Any, batch_dims: int = 0) -> AnyTensor:
    """The slices named by the tuples along the last axis of `indices`, batch by batch."""
    shape = checked(data).shape
    numbers, rest = tuple_positions(shape, integer_values(indices, "indices"), batch_dims)
    check_size((*numbers.shape, *rest))
    return moves.gathered(data.reshape(math.prod(shape[: len(shape) - len(rest)]), *rest), numbers)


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


@operator("OneHot", EXACT, ALL, since=11, hints=hints.none)
def one_hot(indices: Any, depth: Any, values: AnyTensor, *, axis: int = -1) -> AnyTensor:
    """values[1] at each index along a new axis of size `depth`, and values[0] elsewhere."""
    return _one_hot(indices, depth, values, axis, wraps=True)


@operator("OneHot", EXACT, ALL, since=9, hints=hints.none)
def _one_hot_from_zero(indices: Any, depth: Any, values: AnyTensor, *, axis: int = -1) -> AnyTensor:
    return _one_hot(indices, depth, values, axis, wraps=False)


def _one_hot(indices: Any, depth: Any, values: AnyTensor, axis: int, *, wraps: bool) -> AnyTensor:
    classes = integers(Tensor(indices).astype(INT64))
    count = one_int(Tensor(depth).astype(INT64), "depth")
    if count < 1 or checked(values).shape != (2,):
        raise InvalidValueError(
            f"OneHot takes a positive depth and two values, not {count} and shape {values.shape}"
        )
    check_size((count, max(math.prod(classes.shape), 1)))
    if wraps:
        classes = intrinsics.where(classes < 0, classes + scalar_of(count), classes)
    axis = normalized_axis(axis, len(classes.shape) + 1)
    return moves.gathered(values, moves.move_axis(classes[..., None] == positions(count), -1, axis))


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
