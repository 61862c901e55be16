"""Control flow. A body is any function of tensors that returns one value or a tuple of them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import (
    FixtensorError,
    InvalidTypeError,
    InvalidValueError,
    LimitError,
)
from fixtensor.fixedpoint.limits import check_size, current_limits
from fixtensor.ops.registry import ALL, EXACT, operator
from fixtensor.ops.support.arguments import IntList, int_list, one_int
from fixtensor.tensor.dtypes import BOOL, INT64
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

__all__ = ["if_", "loop", "scan", "sequence_map"]

Body: TypeAlias = Callable[..., Any]
Values: TypeAlias = tuple[Any, ...]


@operator("If", EXACT, ALL)
def if_(cond: AnyTensor | bool, *, then_branch: Body, else_branch: Body) -> Any:
    """Call one of two functions without arguments; the other is never run."""
    return then_branch() if _truth(cond) else else_branch()


@operator("Loop", EXACT, ALL)
def loop(
    trip_count: IntList | None = None,
    cond: AnyTensor | bool | None = None,
    *initial: Any,
    body: Body,
) -> Values:
    """Repeat `cond, *state, *items = body(i, cond, *state)`; give the state and the stacked items.

    It ends after `trip_count` rounds or once `cond` is false. Either has no say if it is None.
    """
    limit = current_limits().iterations
    trips = limit + 1 if trip_count is None else one_int(trip_count, "the trip count")
    if cond is None and trips > limit:
        raise _endless(limit)
    going = Tensor(True) if cond is None else Tensor(_truth(cond))
    state, rounds = initial, list[Values]()
    while len(rounds) < trips and (cond is None or _truth(going)):
        if len(rounds) == limit:
            raise _endless(limit)
        counter = wrap(INT64, np.array(len(rounds), np.int64))
        (going, *carried), items = _round(
            body, (counter, going, *state), 1 + len(state), len(rounds)
        )
        state = tuple(carried)
        rounds.append(items)
    if not rounds:
        return *state, *_empty_stacks(body, (Tensor(0), Tensor(True), *state), 1 + len(state))
    return *state, *_stacks(rounds)


@operator("Scan", EXACT, ALL, since=9)
def scan(
    *inputs: AnyTensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> Values:
    """Repeat `*state, *items = body(*state, *slices)`; give the state and the stacked items.

    The last `num_scan_inputs` inputs are sliced, and those before them are the first state.
    """
    state, scanned = _state_and_scanned(inputs, num_scan_inputs)
    axes = _each(scan_input_axes, "scan_input_axes", len(scanned))
    directions = _each(scan_input_directions, "scan_input_directions", len(scanned))
    scanned = tuple(
        _directed(_axis_moved(tensor, axis, 0), direction)
        for tensor, axis, direction in zip(scanned, axes, directions, strict=True)
    )
    rounds = list[Values]()
    for number in range(_common_length(scanned)):
        slices = [tensor[number] for tensor in scanned]
        state, items = _round(body, (*state, *slices), len(state), number)
        rounds.append(items)
    if rounds:
        stacks = _stacks(rounds)
    else:
        blanks = [_zero_padded(tensor, 1)[0] for tensor in scanned]
        stacks = _empty_stacks(body, (*state, *blanks), len(state))
    axes = _each(scan_output_axes, "scan_output_axes", len(stacks))
    directions = _each(scan_output_directions, "scan_output_directions", len(stacks))
    placed = zip(stacks, axes, directions, strict=True)
    return *state, *(_axis_moved(_directed(stack, back), 0, axis) for stack, axis, back in placed)


@operator("Scan", EXACT, ALL, since=8)
def _batched_scan(
    sequence_lens: IntList | None,
    *inputs: AnyTensor,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> Values:
    """One scan for each row of a batch, along axis 1; shorter rows' items end in zeros."""
    state, scanned = _state_and_scanned(inputs, num_scan_inputs)
    batch, longest = (
        _common_length(inputs),
        _common_length([x.transpose(1, 0, *range(2, x.ndim)) for x in scanned]),
    )
    lengths = (longest,) * batch if sequence_lens is None else int_list(sequence_lens, "lengths")
    if not batch or len(lengths) != batch or not all(0 <= n <= longest for n in lengths):
        raise InvalidValueError(
            f"lengths {list(lengths)} do not fit {batch} sequences of up to {longest} elements"
        )
    rows = []
    for row, length in enumerate(lengths):
        results = scan(
            *(tensor[row] for tensor in state),
            *(tensor[row, :length] for tensor in scanned),
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        padded = [_zero_padded(stack, longest) for stack in results[len(state) :]]
        rows.append((*results[: len(state)], *padded))
    return _stacks(rows)


@operator("SequenceMap", EXACT, ALL, since=17)
def sequence_map(
    sequence: list[AnyTensor], *others: list[AnyTensor] | AnyTensor, body: Body, outputs: int = 1
) -> Any:
    """Call `body` on the items at each position; a tensor among `others` goes to every call.

    The result is a sequence, or a tuple of them if the body has several `outputs`.
    """
    if not isinstance(sequence, list):
        raise InvalidTypeError(f"expected a list of tensors, not {type(sequence).__name__}")
    columns = [x if isinstance(x, list) else [x] * len(sequence) for x in (sequence, *others)]
    _common_length(columns)
    calls = enumerate(zip(*columns, strict=True))
    rows = [_round(body, items, outputs, number)[0] for number, items in calls]
    mapped = tuple([row[position] for row in rows] for position in range(outputs))
    return mapped[0] if outputs == 1 else mapped


def _truth(cond: AnyTensor | bool) -> bool:
    if not isinstance(cond, bool) and element(cond) is not BOOL:
        raise InvalidTypeError(f"a condition must be bool, not {element(cond).name}")
    return bool(cond)


def _endless(limit: int) -> LimitError:
    return LimitError(
        f"the loop does not end within {limit} iterations; "
        "raise the limit with fixtensor.limits(iterations=...) or --limit iterations=N"
    )


def _round(body: Body, inputs: Values, carried: int, number: int) -> tuple[Values, Values]:
    """Call a body, and split its results into the first `carried` and the items to be stacked."""
    try:
        results = body(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        if len(results) < carried:
            raise InvalidValueError(f"the body must give {carried} values, not {len(results)}")
        for item in results[carried:]:
            element(item)
            check_size((number + 1, *item.shape))
    except FixtensorError as error:
        error.locate(f"iteration {number}")
        raise
    return results[:carried], results[carried:]


def _stacks(rounds: Sequence[Values]) -> Values:
    stacks = []
    for items in zip(*rounds, strict=True):
        if len(shapes := dict.fromkeys(item.shape for item in items)) > 1:
            first, second, *_ = shapes
            raise InvalidValueError(
                f"cannot stack the body's outputs of shapes {first} and {second}"
            )
        stacks.append(moves.stack(items))
    return tuple(stacks)


def _empty_stacks(body: Body, inputs: Values, carried: int) -> Values:
    """With no rounds, a trial call shows the items' types and shapes. It may fail, as it was never
    meant to happen; a model's subgraph can then tell what the file declares."""
    try:
        return tuple(item[None][:0] for item in _round(body, inputs, carried, 0)[1])
    except FixtensorError:
        return tuple(getattr(body, "empty_stacks", tuple)())[carried:]


def _state_and_scanned(inputs: Values, count: int) -> tuple[Values, Values]:
    if not 1 <= count <= len(inputs):
        raise InvalidValueError(f"num_scan_inputs must be from 1 to {len(inputs)}, not {count}")
    return inputs[:-count], inputs[-count:]


def _common_length(values: Sequence[Any]) -> int:
    lengths = [len(value) for value in values]
    if min(lengths) < max(lengths):
        raise InvalidValueError(f"the inputs must be equally long, but have lengths {lengths}")
    if lengths[0] > current_limits().iterations:
        raise _endless(current_limits().iterations)
    return lengths[0]


def _each(values: Sequence[int] | None, name: str, count: int) -> Sequence[int]:
    if values is not None and len(values) != count:
        raise InvalidValueError(f"{name} must be {count} integers, not {list(values)}")
    return (0,) * count if values is None else values


def _axis_moved(tensor: AnyTensor, source: int, target: int) -> AnyTensor:
    source, target = (normalized_axis(axis, tensor.ndim) for axis in (source, target))
    return moves.move_axis(tensor, source, target)


def _directed(tensor: AnyTensor, direction: int) -> AnyTensor:
    if direction not in (0, 1):
        raise InvalidValueError(f"a direction is 0 for forward or 1 for back, not {direction}")
    return tensor[::-1] if direction else tensor


def _zero_padded(tensor: AnyTensor, length: int) -> AnyTensor:
    check_size((length - len(tensor), *tensor.shape[1:]))
    return moves.pad_end(tensor, 0, length)
