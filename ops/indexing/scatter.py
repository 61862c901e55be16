"""Copies of a tensor with some elements replaced, or combined with updates."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidIndexError, InvalidValueError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.networks import last_marked
from fixtensor.fixedpoint.integers.reductions import total
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.ops.facts.samples import ONE, sample
from fixtensor.ops.indexing.gather import element_positions, tuple_positions
from fixtensor.ops.layout.joining import concat
from fixtensor.ops.numeric.arithmetic import absorbing
from fixtensor.ops.numeric.reductions import reduce_prod
from fixtensor.ops.registry import ALL, EXACT, ROUNDED_ONCE, operator
from fixtensor.ops.support.arguments import (
    checked,
    integer_array,
    integer_values,
    one_of,
    tensor_like,
    tensor_of,
)
from fixtensor.tensor import operands
from fixtensor.tensor.elements.integer import IntegerElement
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import element, exact, integers, rounded
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

__all__ = ["scatter", "scatter_elements", "scatter_nd", "tensor_scatter"]


def _mean(groups: AnyTensor) -> AnyTensor:
    if isinstance(element(groups), IntegerElement):  # here alone, ONNX floors an integer mean
        return rounded((exact(groups).sum((0,)) / len(groups)).quantized(0, "floor"), groups)
    return absorbing(Tensor.mean, groups)


# Each reduces the first axis.
_REDUCTIONS: dict[str, Callable[[AnyTensor], AnyTensor]] = {
    "add": lambda groups: absorbing(Tensor.sum, groups).astype(groups.dtype),
    "mul": functools.partial(reduce_prod, axes=0, keepdims=0),
    "max": functools.partial(Tensor.max, axis=0),
    "min": functools.partial(Tensor.min, axis=0),
    "mean": _mean,
}


def _combined(
    rows: AnyTensor, targets: Array, updates: AnyTensor, reduction: str
) -> tuple[Array, AnyTensor]:
    """Each distinct target, and the reduction of its row with all its updates at once."""
    order = np.argsort(targets, kind="stable")
    distinct, starts, counts = np.unique(targets[order], return_index=True, return_counts=True)
    places, results = [], []
    # Targets with equally many updates make one rectangle; n updates make at most sqrt(2n) such.
    for count in np.unique(counts):
        alike = counts == count
        members = order[starts[alike] + np.arange(count)[:, None]]
        groups = concat(rows[distinct[alike][None]], updates[members], axis=0)
        places.append(distinct[alike])
        results.append(_REDUCTIONS[reduction](groups))
    return np.concatenate(places), concat(results, axis=0)


def _scattered(
    data: AnyTensor, positions: Integers, rest: Shape, updates: AnyTensor, reduction: str
) -> AnyTensor:
    """Update the slices of shape `rest` that have these row-major numbers."""
    one_of(reduction, "reduction", ("none", *_REDUCTIONS))
    element(data, updates)
    if checked(updates).shape != (wanted := (*positions.shape, *rest)):
        raise InvalidValueError(
            f"these indices need updates of shape {wanted}, not {updates.shape}"
        )
    if not updates.size:
        return data
    rows, updates = data.reshape(-1, math.prod(rest)), updates.reshape(-1, math.prod(rest))
    if is_recorded_for_proofs(positions):
        return _by_selections(rows, moves.reshape(positions, -1), updates, reduction).reshape(
            data.shape
        )
    targets = positions.stored_as(np.dtype(np.intp)).ravel()
    if reduction != "none":
        targets, updates = _combined(rows, targets, updates, reduction)
    return _replaced(rows, targets, updates).reshape(data.shape)


def _by_selections(
    rows: AnyTensor, targets: Integers, updates: AnyTensor, reduction: str
) -> AnyTensor:
    """Each row meets all updates, of which those for other rows change nothing."""
    hits = moves.reshape(targets, -1, 1, 1) == moves.numbered((len(rows), 1))
    marks = moves.concatenated([moves.broadcast(Integers.of(1), (1, len(rows), 1)), hits])
    offered = moves.broadcast(updates[:, None], (len(updates), *rows.shape))
    if reduction == "none":
        return tensor_of(last_marked(integers(concat(rows[None], offered, axis=0)), marks), rows)
    neutral = rows if reduction in ("max", "min") else tensor_like(int(reduction == "mul"), rows)
    groups = concat(rows[None], moves.where(hits, offered, neutral), axis=0)
    if reduction != "mean":
        return _REDUCTIONS[reduction](groups)
    means = exact(groups).sum((0,)) / Exact(total(marks, (0,), keepdims=False))
    is_whole = isinstance(element(rows), IntegerElement)
    return rounded(means.quantized(0, "floor") if is_whole else means, rows)


def _replaced(old: AnyTensor, index: Any, updates: AnyTensor) -> AnyTensor:
    kind = element(old, updates)
    return wrap(kind, kind.scattered(operands.data(old), index, operands.data(updates)))


@operator("ScatterElements", ROUNDED_ONCE, ALL, since=11)
@sample(ONE, np.array([0]), ONE, reduction="mul")
def scatter_elements(
    data: AnyTensor, indices: Any, updates: AnyTensor, *, axis: int = 0, reduction: str = "none"
) -> AnyTensor:
    """The inverse of `gather_elements`.

    `reduction` is none (the last update wins), add, mul, max, min or mean.
    """
    axis = normalized_axis(axis, checked(data).ndim)
    positions = element_positions(data.shape, integer_values(indices, "indices"), axis)
    return _scattered(data, positions, (), updates, reduction)


scatter = operator("Scatter", EXACT, ALL, since=9)(scatter_elements)  # its older name


@operator("ScatterND", ROUNDED_ONCE, ALL, since=11)
@sample(ONE, np.array([[0]]), ONE, reduction="mul")
def scatter_nd(
    data: AnyTensor, indices: Any, updates: AnyTensor, *, reduction: str = "none"
) -> AnyTensor:
    """The inverse of `gather_nd`, with the reductions of `scatter_elements`."""
    positions, rest = tuple_positions(checked(data).shape, integer_values(indices, "indices"), 0)
    return _scattered(data, positions, rest, updates, reduction)


@operator("TensorScatter", EXACT, ALL, since=24)
def tensor_scatter(
    past_cache: AnyTensor,
    update: AnyTensor,
    write_indices: Any = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> AnyTensor:
    """Write each item's update into its cache from its own index on; `circular` wraps around."""
    one_of(mode, "mode", ("linear", "circular"))
    old, new = checked(past_cache).shape, checked(update).shape
    axis = normalized_axis(axis, len(old))
    fits = len(old) == len(new) and (*new[:axis], old[axis], *new[axis + 1 :]) == old
    if axis == 0 or not fits or new[axis] > old[axis]:
        raise InvalidValueError(f"cannot write shape {new} into a cache {old} along axis {axis}")
    given = np.zeros(old[0], np.int64) if write_indices is None else write_indices
    if (firsts := integer_values(given, "write_indices")).shape != old[:1]:
        raise InvalidValueError(f"a batch of {old[0]} needs as many write_indices")
    if firsts.recorder and firsts.recorder.is_for_proofs:
        if mode == "linear":
            firsts = firsts.recorder.checked(firsts, 0, old[axis] - new[axis], InvalidIndexError)
        places = moves.reshape(firsts, -1, *[1] * axis) + moves.numbered((new[axis],))
        lines = moves.numbered((*old[:axis], 1)) * old[axis]
        places = places if mode == "linear" else places % old[axis]
        return _scattered(past_cache, lines + places, old[axis + 1 :], update, "none")
    starts = integer_array(given, "write_indices")
    if mode == "linear" and ((starts < 0) | (starts > old[axis] - new[axis])).any():
        raise InvalidIndexError(
            f"{new[axis]} steps from {starts.tolist()} do not fit a cache of {old[axis]}"
        )
    *outer, steps = np.indices(new[: axis + 1], sparse=True)
    length = max(old[axis], 1)
    return _replaced(past_cache, (*outer, (starts[outer[0]] % length + steps) % length), update)
