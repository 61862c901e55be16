"""Where an operator puts the rows of a batch, if it treats them apart.

A rule raises `Unproven` for a call in which rows may meet. An operator without one is never split.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fixtensor.tensor.tensor import AnyTensor, Tensor


class Unproven(Exception):
    """The rows may meet."""


def require(condition: object) -> None:
    if not condition:
        raise Unproven


@dataclass(frozen=True)
class Call:
    """A node that is about to run on one row."""

    run: Callable[[Sequence[Any]], tuple[Any, ...]]
    inputs: Sequence[Any]
    keywords: Mapping[str, Any]
    has_further_outputs: bool
    axes: Mapping[int, int]
    """For each input that has rows, by position, the axis that holds them."""
    counts: Mapping[int, AnyTensor]
    """For each input made of sizes: 1 where it holds the number of rows, else 0."""

    @property
    def axis(self) -> int:
        """The rows' axis in the first input, which must be the only one that varies."""
        require(self.axes.keys() == {0} and not self.counts)
        return self.axes[0]

    @property
    def rank(self) -> int:
        return len(self.inputs[0].shape)

    def setting(self, name: str, default: Any = None, position: int | None = None) -> Any:
        """An attribute, or the input that stands for it in later opsets."""
        if position is not None and position < len(self.inputs):
            given = self.inputs[position]
            return default if given is None else given.raw.ravel().tolist()
        return self.keywords.get(name, default)

    def count_positions(self, position: int) -> list[int]:
        counts = self.counts.get(position)
        return [] if counts is None else np.flatnonzero(counts.raw).tolist()


# Gives the rows' axis in the outputs, from the end if negative, or one such axis for each output.
# For an output made of sizes it gives a tensor, with 1 where that holds the number of rows.
Rule: TypeAlias = Callable[[Call], int | tuple[int, ...] | AnyTensor]


def _moved_sizes(call: Call, pieces: int = 1) -> AnyTensor:
    """Where the number of rows ends up when the leading inputs, made of sizes, are moved."""
    require(all(position < pieces for position in call.counts))
    inputs = [call.counts.get(i, x * 0) if i < pieces else x for i, x in enumerate(call.inputs)]
    marks: AnyTensor = call.run(inputs)[0]
    return marks


def _or_sizes(rule: Rule) -> Rule:
    """Extend the rule of an operator with which models also take shapes apart."""
    return lambda call: rule(call) if call.axes else _moved_sizes(call)


def shape(call: Call) -> AnyTensor:
    marks = np.arange(call.rank) == call.axes.get(0, -1)
    return Tensor(marks[call.setting("start") : call.setting("end")].astype(np.int64))


def broadcast(call: Call) -> int:
    """Any elementwise operator."""
    places = {axis - call.inputs[position].ndim for position, axis in call.axes.items()}
    require(len(places) == 1 and not call.counts)
    place: int = places.pop()
    shapes = [value.shape for value in call.inputs if value is not None]
    require(all(len(sizes) < -place or sizes[place] == 1 for sizes in shapes))
    return place


identity = _or_sizes(broadcast)


def images(call: Call) -> int:
    # Further outputs and training modes bring in batch statistics, flat indices or random draws.
    require(not call.has_further_outputs and not call.setting("training_mode"))
    return records(call)


def dropout(call: Call) -> int:
    require(len(call.inputs) < 3)  # the third may turn training on
    return images(call)


def records(call: Call) -> int:
    """Each entry of the first axis is treated alone."""
    require(call.axis == 0 and call.rank > 1)
    return 0


def features(call: Call) -> int:
    if call.axes.keys() != {1}:
        return records(call)
    require(call.rank == call.inputs[1].size == 1 and not call.counts)
    return -1


def matmul(call: Call) -> int:
    require(min(call.rank, call.inputs[1].ndim) > 1)
    if call.axes == {0: call.rank - 2} and not call.counts:
        return -2
    require((place := broadcast(call)) < -2)
    return place


def turned_matmul(call: Call) -> int:
    """Transposing the matrices changes nothing for rows that lie on a batch axis."""
    require(not call.setting("transBatchA") and not call.setting("transBatchB"))
    place = matmul(call)
    require(place < -2 or not call.setting("transA"))
    return place


def gemm(call: Call) -> int:
    require(call.axis == call.setting("transA", 0))
    return 0


def along_axis(call: Call) -> int:
    require(call.axis != call.setting("axis", -1) % call.rank)
    return call.axis


def as_matrix(call: Call) -> int:
    """The axes from `axis` on are taken as one."""
    require(call.axis < call.setting("axis", 1) % call.rank)
    return call.axis


def from_axis_on(call: Call) -> int:
    normalized = call.setting("axes") or [call.setting("axis", -1)]  # a fused node has `axes`
    require(call.axis < min(axis % call.rank for axis in normalized))
    return broadcast(call)


def normalized_and_expanded(call: Call) -> int:
    """Normalised along `axes`, and broadcast to the shape that a second input may give."""
    require(0 in call.axes and call.axes[0] not in {a % call.rank for a in call.setting("axes")})
    return expand(call) if len(call.inputs) > 1 else call.axis


def across_last_axis(call: Call) -> int:
    """The inputs broadcast, and then elements meet only along the last axis."""
    require((place := broadcast(call)) < -1)
    return place


def batched(*positions: int) -> Rule:
    """The first axis is the batch in the outputs, and in the inputs at these positions."""

    def rule(call: Call) -> int:
        given = (i for i, value in enumerate(call.inputs) if value is not None and i in positions)
        require(call.axes == dict.fromkeys(given, 0) and not call.counts)
        return 0

    return rule


def _without(call: Call, axes: Sequence[int], keeps: bool) -> int:
    axis, reduced = call.axis, {other % call.rank for other in axes}
    require(reduced and axis not in reduced)
    return axis if keeps else axis - sum(other < axis for other in reduced)


def reduction(call: Call) -> int:
    return _without(call, call.setting("axes", (), 1), call.setting("keepdims", 1))


def search(call: Call) -> int:
    return _without(call, [call.setting("axis", 0)], call.setting("keepdims", 1))


@_or_sizes
def squeeze(call: Call) -> int:
    return _without(call, call.setting("axes", (), 1), keeps=False)


@_or_sizes
def unsqueeze(call: Call) -> int:
    axis, added = call.axis, call.setting("axes", (), 1)
    rank = call.rank + len(added)
    return sorted(set(range(rank)) - {new % rank for new in added})[axis]


def transpose(call: Call) -> int:
    order = call.setting("perm", range(call.rank)[::-1])
    return [axis % call.rank for axis in order].index(call.axis)


def flatten(call: Call) -> int:
    require(call.axis == 0 and call.setting("axis", 1) not in (0, -call.rank))
    return 0


@_or_sizes
def reshape(call: Call) -> int:
    require(call.axes.keys() == {0})
    axis, sizes, counts = call.axes[0], call.setting("shape", (), 1), call.count_positions(1)
    require(sizes and set(call.inputs[0].shape[:axis]) <= {1} and (axis == 0 or 0 not in sizes))
    require(counts == [0] or (not counts and sizes[0] in (0, -1)))
    return 0


def expand(call: Call) -> int:
    last = len(call.inputs) - 1
    sizes = call.inputs[last]
    places: set[int] = {place - sizes.size for place in call.count_positions(last)}
    require(call.counts.keys() <= {last} and last not in call.axes)
    places |= {axis - call.rank for axis in call.axes.values()}
    require(len(places) == 1)
    return places.pop()


def _beside_axis(call: Call, pieces: int) -> int:
    require(call.axes == dict.fromkeys(range(pieces), call.axes.get(0)) and not call.counts)
    require(call.axes[0] != call.setting("axis", 0) % call.rank)
    return call.axes[0]


def concat(call: Call) -> int | AnyTensor:
    return (_beside_axis if call.axes else _moved_sizes)(call, len(call.inputs))


def split(call: Call) -> int:
    return _beside_axis(call, 1)


@_or_sizes
def slice(call: Call) -> int:
    axis, leading = call.axis, range(len(call.setting("starts", (), 1)))
    require(axis not in {cut % call.rank for cut in call.setting("axes", leading, 3)})
    return axis


def pad(call: Call) -> int:
    axis, pads = call.axis, call.setting("pads", (), 1)
    require(len(call.inputs) < 4 and not any(pads[axis :: call.rank]))
    return axis


@_or_sizes
def gather(call: Call) -> int:
    taken: int = call.setting("axis", 0) % call.rank
    if call.axes.keys() == {1} and not call.counts:
        return taken + call.axes[1]
    require(call.axis != taken)
    return call.axis if call.axis < taken else call.axis - call.rank


def recurrent(call: Call) -> tuple[int, ...]:
    batched = {0: 1, 4: 0, 5: 1, 6: 1}  # the sequences, their lengths and the first states
    given = {i for i, value in enumerate(call.inputs) if value is not None}
    require(call.axes == {i: axis for i, axis in batched.items() if i in given})
    require(not call.counts and not call.setting("layout"))
    return 2, 1, 1
