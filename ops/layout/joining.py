"""Joining tensors, and cutting them into parts."""

import builtins
import itertools
from collections.abc import Sequence
from typing import Any

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.shapes import broadcast_shape
from fixtensor.fixedpoint.sizes.guards import are_open
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.registry import ALL, EXACT, operator
from fixtensor.ops.support.arguments import IntList, checked, int_list, tensor_list
from fixtensor.tensor.indices import normalized_axes, normalized_axis
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["concat", "slice", "split"]

_WHOLE = builtins.slice(None)


@operator("Concat", EXACT, ALL, since=4, moves=Moves.ALL)
def concat(*inputs: Any, axis: int) -> AnyTensor:
    """Join one or more tensors along an axis."""
    parts = tensor_list(inputs)
    check_size([sum([checked(part).size for part in parts])])
    return moves.concatenated(parts, axis)


def stacked(tensors: Sequence[AnyTensor]) -> AnyTensor:
    """The tensors, broadcast together, along a new first axis."""
    shape = broadcast_shape(*[checked(tensor).shape for tensor in tensors])
    check_size((len(tensors), *shape))
    return moves.stack([moves.broadcast(tensor, shape) for tensor in tensors])


def pieces(data: AnyTensor, lengths: Sequence[int], axis: int) -> list[AnyTensor]:
    """Consecutive views along an axis that is counted from the front."""
    if any(length < 0 for length in lengths) or sum(lengths) != data.shape[axis]:
        raise InvalidValueError(
            f"cannot split an axis of size {data.shape[axis]} into parts of {list(lengths)}"
        )
    edges = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [data[*[_WHOLE] * axis, start:end] for start, end in edges]


@operator("Split", EXACT, ALL, since=2, moves=Moves.FIRST)
def split(
    data: AnyTensor,
    split: IntList | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    outputs: int | None = None,
) -> tuple[AnyTensor, ...]:
    """Parts of the sizes `split`, or `num_outputs` equal ones, the last of which may be smaller."""
    axis = normalized_axis(axis, checked(data).ndim)
    size, count = data.shape[axis], outputs if num_outputs is None else num_outputs
    if split is not None and num_outputs is None:
        lengths = int_list(split, "split")
    elif split is not None or count is None or count < 1:
        raise InvalidValueError("give either the sizes `split` or a positive `num_outputs`")
    elif outputs not in (None, count):
        raise InvalidValueError(f"num_outputs is {count}, but the node has {outputs} outputs")
    else:
        length = -(-size // count)
        last = length if num_outputs is None else size - length * (count - 1)
        lengths = (*[length] * (count - 1), last)
    if outputs not in (None, len(lengths)):
        raise InvalidValueError(f"{len(lengths)} sizes do not fit {outputs} outputs")
    return tuple(pieces(data, lengths, axis))


@operator("Slice", EXACT, ALL, moves=Moves.FIRST)
def slice(
    data: AnyTensor,
    starts: IntList,
    ends: IntList,
    axes: IntList | None = None,
    steps: IntList | None = None,
) -> AnyTensor:
    """data[start:end:step] along each of the axes, which are by default the leading ones."""
    shape = checked(data).shape
    starts, ends = int_list(starts, "starts"), int_list(ends, "ends")
    axes = range(len(starts)) if axes is None else int_list(axes, "axes")
    steps = (1,) * len(starts) if steps is None else int_list(steps, "steps")
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise InvalidValueError("starts, ends, axes and steps must be equally long")
    index = [_WHOLE] * len(shape)
    for i, axis in enumerate(normalized_axes(axes, len(shape))):
        start, end, step = starts[i], ends[i], steps[i]
        # Unlike Python, ONNX moves a start before the axis onto it even when stepping backwards.
        start = max(start, -shape[axis]) if step < 0 else start
        if step < 0 and are_open([shape[axis]]):  # which no view walks backwards
            data, start, end, step = moves.flip(data, axis), -1 - start, -1 - end, -step
        index[axis] = builtins.slice(start, end, step)
    return data[*index, ...]
