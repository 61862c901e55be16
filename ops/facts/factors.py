"""The inputs that an operator multiplies or divides by, and can take at any precision."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from fixtensor.fixedpoint.shapes import Shape

Attributes: TypeAlias = Mapping[str, Any]

MOST_INPUTS = 64  # that a fact speaks of, where an operator takes any number


class Channels(NamedTuple):
    """How the weights of a sum of products lie."""

    outputs: Shape
    """The axes that tell one output channel from another."""
    features: int
    """The axis that meets the other operand's features."""
    groups: int = 1
    """If several, the first axis is cut into so many parts, each with its own output channels."""
    are_filters: bool = False


class Factors(NamedTuple):
    positions: Sequence[int]
    """These inputs may come as Exacts, as long as some input is a tensor."""
    channels: Callable[[int, Shape, Attributes], Channels | None] = lambda *_: None
    """Given a position and a shape, for an input that may come as `Weights` too."""
    can_narrow: Callable[[Shape, Attributes], bool] | None = None
    """Whether it takes `NarrowWeights` of this shape, at the first of the positions."""


def _of_matrix(position: int, shape: Shape, attributes: Attributes) -> Channels:
    if len(shape) < 2:
        return Channels((), 0)
    side = "AB"[position]
    rows, columns = 0 if attributes.get(f"transBatch{side}") else -2, -1
    if attributes.get(f"trans{side}"):
        rows, columns = columns, rows
    return Channels((columns,), rows) if position else Channels((rows,), columns)


def _of_filters(position: int, shape: Shape, attributes: Attributes) -> Channels | None:
    return Channels((0,), 1, are_filters=True) if position == 1 and len(shape) > 2 else None


def _of_spreading_filters(position: int, shape: Shape, attributes: Attributes) -> Channels | None:
    if len(shape) < 3 or (groups := attributes.get("group", 1)) < 1 or shape[0] % groups:
        return None
    return Channels((1,), 0, groups, are_filters=True)


def _of_stacked_rows(position: int, shape: Shape, attributes: Attributes) -> Channels | None:
    return Channels((0, 1), 2) if len(shape) == 3 else None


def _of_experts(position: int, shape: Shape, attributes: Attributes) -> Channels | None:
    if len(shape) != 3 or attributes.get("transB"):
        return _of_stacked_rows(position, shape, attributes)
    return Channels((0, 2), 1)


def at(*positions: int) -> Factors:
    return Factors(positions)


EITHER, SCALE = at(1, 0), at(1)
MATRICES = Factors((1, 0), _of_matrix, lambda shape, attributes: len(shape) == 2)
PROJECTION = MATRICES._replace(positions=(1,))
FILTERS = Factors(
    (1, 0),
    _of_filters,
    lambda shape, attributes: len(shape) > 2 and attributes.get("group", 1) == 1,
)
OTHER_FILTERS = Factors((1,), _of_filters)
SPREADING_FILTERS = Factors((1,), _of_spreading_filters)
EXPERTS = Factors((1,), _of_experts)
RECURRENT = Factors((1, 2, 7), _of_stacked_rows)  # the last are LSTM's peepholes
