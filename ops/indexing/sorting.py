"""Operators that go by the order of elements."""

from collections.abc import Callable

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.integers import intrinsics, networks
from fixtensor.fixedpoint.integers.sorting import first_in_order
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts import rows
from fixtensor.ops.facts.discards import Discards
from fixtensor.ops.facts.samples import ROW, sample
from fixtensor.ops.registry import BOOLS, EXACT, REALS, operator
from fixtensor.ops.support.arguments import IntList, checked, one_int, tensor_of
from fixtensor.tensor import operands
from fixtensor.tensor.dtypes import INT64
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import element
from fixtensor.tensor.ordering import sort_keys
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

__all__ = ["arg_max", "arg_min", "argmax", "argmin", "top_k", "unique"]


def _indices(array: Array) -> AnyTensor:
    return wrap(INT64, np.asarray(array, np.int64))


def _position(
    first: Callable[..., AnyTensor], data: AnyTensor, axis: int, keepdims: int, is_last: int
) -> AnyTensor:
    axis = normalized_axis(axis, checked(data).ndim)
    if not is_last:
        return first(data, axis, bool(keepdims))
    flipped = moves.flip(data, axis)
    return data.shape[axis] - 1 - first(flipped, axis, bool(keepdims))


@operator("ArgMax", EXACT, REALS, discards=Discards.INFINITE)
@sample(ROW, axis=1)
def arg_max(
    data: AnyTensor, axis: int = 0, *, keepdims: int = 1, select_last_index: int = 0
) -> AnyTensor:
    """The index of the first maximum along an axis, or of the last."""
    return _position(Tensor.argmax, data, axis, keepdims, select_last_index)


@operator("ArgMin", EXACT, REALS, discards=Discards.INFINITE)
@sample(ROW, axis=1)
def arg_min(
    data: AnyTensor, axis: int = 0, *, keepdims: int = 1, select_last_index: int = 0
) -> AnyTensor:
    """The index of the first minimum along an axis, or of the last."""
    return _position(Tensor.argmin, data, axis, keepdims, select_last_index)


argmax, argmin = arg_max, arg_min


@operator("TopK", EXACT, REALS, rows=rows.along_axis)
def top_k(
    x: AnyTensor, k: IntList, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[AnyTensor, AnyTensor]:
    """The k largest or smallest along an axis, and their indices.

    They are always sorted, and among equals the lower index comes first.
    """
    count, axis = one_int(k, "k"), normalized_axis(axis, checked(x).ndim)
    if not 0 <= count <= x.shape[axis]:
        raise InvalidValueError(f"cannot take the top {count} of an axis of size {x.shape[axis]}")
    if is_recorded_for_proofs(operands.data(x)):
        return _top_by_network(x, count, axis, 1 if largest else -1)
    keys = sort_keys(x)
    order = first_in_order(~keys if largest else keys, count, axis)
    return moves.take_along(x, order, axis), _indices(order)


def _top_by_network(x: AnyTensor, count: int, axis: int, sign: int) -> tuple[AnyTensor, AnyTensor]:
    """With its position in its low bits no key equals another, and the earlier is the larger."""
    values = moves.move_axis(element(x).ordered(operands.data(x), "sorting"), axis, 0)
    room = 1 << (x.shape[axis] - 1).bit_length()
    keys = values * (sign * room) + (room - 1 - moves.coordinates(values.shape, 0))
    keys = moves.move_axis(networks.largest(keys, count), 0, axis)
    top = keys // room
    tags = intrinsics.assume_within(
        keys - top * room, room - x.shape[axis], room - 1, "it is a key's tag"
    )
    return tensor_of(top * sign, x), tensor_of(room - 1 - tags, _indices(np.zeros(())))


@operator("Unique", EXACT, (*REALS, *BOOLS, "string"), since=11)
def unique(
    x: AnyTensor, axis: int | None = None, *, sorted: int = 1
) -> tuple[AnyTensor, AnyTensor, AnyTensor, AnyTensor]:
    """The distinct elements, or slices along an axis, sorted or in order of appearance.

    With them come their first indices, the place among them of each input, and their counts.
    """
    x = checked(x).reshape(-1) if axis is None else checked(x)
    along = normalized_axis(axis or 0, x.ndim)
    _, firsts, inverse, counts = np.unique(sort_keys(x), True, True, True, along)
    inverse = inverse.ravel()
    if not sorted:
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
    values = moves.gathered(x, firsts, along)
    return values, _indices(firsts), _indices(inverse), _indices(counts)
