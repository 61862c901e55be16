"""Sequences, which are lists of tensors, and optionals, which are a value or None.

No operator changes the list that it is given.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from fixtensor.fixedpoint.errors import InvalidIndexError, InvalidTypeError, InvalidValueError
from fixtensor.ops.layout.joining import concat, pieces
from fixtensor.ops.layout.shapes import squeeze, unsqueeze
from fixtensor.ops.registry import ALL, EXACT, operator
from fixtensor.ops.support.arguments import IntList, checked, integer_array, one_int, tensor_list
from fixtensor.tensor.dtypes import BOOL, INT64
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, wrap

__all__ = [
    "concat_from_sequence",
    "optional",
    "optional_get_element",
    "optional_has_element",
    "sequence_at",
    "sequence_construct",
    "sequence_empty",
    "sequence_erase",
    "sequence_insert",
    "sequence_length",
    "split_to_sequence",
]

Value = TypeVar("Value")


def _length(sequence: Sequence[AnyTensor]) -> int:
    if not isinstance(sequence, list | tuple):
        raise InvalidTypeError(f"a sequence is a list of tensors, not {type(sequence).__name__}")
    return len(sequence)


def _place(position: IntList, length: int, last: int) -> int:
    """A position counted from the front, where `last` is the highest allowed."""
    if not -length <= (place := one_int(position, "position")) <= last:
        raise InvalidIndexError(f"position {place} is outside a sequence of {length} tensors")
    return place + length if place < 0 else place


@operator("SequenceEmpty", EXACT, ALL, since=11)
def sequence_empty(*, dtype: Any = None) -> list[AnyTensor]:
    """A sequence of no tensors; the first to be inserted sets its type."""
    return []


@operator("SequenceConstruct", EXACT, ALL, since=11)
def sequence_construct(*inputs: Any) -> list[AnyTensor]:
    """A sequence of one or more tensors of one element type."""
    tensors = [checked(tensor) for tensor in tensor_list(inputs)]
    element(*tensors)
    return tensors


@operator("SequenceLength", EXACT, ALL, since=11)
def sequence_length(sequence: Sequence[AnyTensor]) -> AnyTensor:
    """The number of tensors, as int64."""
    return wrap(INT64, np.array(_length(sequence), np.int64))


@operator("SequenceAt", EXACT, ALL, since=11)
def sequence_at(sequence: Sequence[AnyTensor], position: IntList) -> AnyTensor:
    """The tensor at a position; a negative one counts from the end."""
    length = _length(sequence)
    return sequence[_place(position, length, length - 1)]


@operator("SequenceInsert", EXACT, ALL, since=11)
def sequence_insert(
    sequence: Sequence[AnyTensor], tensor: AnyTensor, position: IntList | None = None
) -> list[AnyTensor]:
    """The sequence with a tensor before a position; by default, at the end."""
    length = _length(sequence)
    element(tensor, *sequence[:1])
    place = length if position is None else _place(position, length, length)
    return [*sequence[:place], tensor, *sequence[place:]]


@operator("SequenceErase", EXACT, ALL, since=11)
def sequence_erase(
    sequence: Sequence[AnyTensor], position: IntList | None = None
) -> list[AnyTensor]:
    """The sequence without the tensor at a position; by default, the last."""
    length = _length(sequence)
    place = _place(-1 if position is None else position, length, length - 1)
    return [*sequence[:place], *sequence[place + 1 :]]


@operator("SplitToSequence", EXACT, ALL, since=11)
def split_to_sequence(
    data: AnyTensor, split: IntList | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[AnyTensor]:
    """Parts of the sizes that `split` lists or, if it is a scalar, of that size but for the last.

    By default the parts have size 1, and lose the axis unless `keepdims` is set.
    """
    axis = normalized_axis(axis, checked(data).ndim)
    size, lengths = data.shape[axis], integer_array(1 if split is None else split, "split")
    if lengths.ndim:
        return pieces(data, lengths.ravel().tolist(), axis)
    if (length := int(lengths)) < 1:
        raise InvalidValueError(f"parts must have a positive size, not {length}")
    parts = pieces(data, [min(length, size - start) for start in range(0, size, length)], axis)
    return [squeeze(part, axis) for part in parts] if split is None and not keepdims else parts


@operator("ConcatFromSequence", EXACT, ALL, since=11)
def concat_from_sequence(sequence: Sequence[AnyTensor], axis: int, new_axis: int = 0) -> AnyTensor:
    """Join the tensors along an axis or, with `new_axis`, stack them."""
    _length(sequence)
    return concat([unsqueeze(part, axis) for part in sequence] if new_axis else sequence, axis=axis)


@operator("Optional", EXACT, ALL, since=15)
def optional(value: Value | None = None, *, type: Any = None) -> Value | None:
    """An optional that holds a tensor or sequence, or nothing."""
    return value


@operator("OptionalHasElement", EXACT, ALL, since=15)
def optional_has_element(value: Any = None) -> AnyTensor:
    """Whether the optional holds anything."""
    return wrap(BOOL, np.array(value is not None))


@operator("OptionalGetElement", EXACT, ALL, since=15)
def optional_get_element(value: Value | None) -> Value:
    """What the optional holds."""
    if value is None:
        raise InvalidValueError("the optional is empty; test it with OptionalHasElement first")
    return value
