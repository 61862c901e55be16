"""Where an operator that no program can hold puts the rows of a batch, if it treats them apart.

A rule raises `Unproven` for a call in which rows may meet.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias


class Unproven(Exception):
    """The rows may meet."""


def require(condition: object) -> None:
    if not condition:
        raise Unproven


@dataclass(frozen=True)
class Call:
    """A node that has run on one row."""

    inputs: Sequence[Any]
    keywords: Mapping[str, Any]
    axes: Mapping[int, int]
    """For each input that has rows, by position, the axis that holds them."""

    @property
    def axis(self) -> int:
        """The rows' axis in the first input, which must be the only one that varies."""
        require(self.axes.keys() == {0})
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


# Gives the rows' axis in the outputs, from the end if negative, or one such axis for each output.
Rule: TypeAlias = Callable[[Call], int | tuple[int, ...]]


def broadcast(call: Call) -> int:
    """The rule of every elementwise operator."""
    places = {axis - call.inputs[position].ndim for position, axis in call.axes.items()}
    require(len(places) == 1)
    place: int = places.pop()
    shapes = [value.shape for value in call.inputs if value is not None]
    require(all(len(sizes) < -place or sizes[place] == 1 for sizes in shapes))
    return place


def records(call: Call) -> int:
    """Each entry of the first axis is treated alone."""
    require(call.axis == 0 and call.rank > 1)
    return 0


def along_axis(call: Call) -> int:
    require(call.axis != call.setting("axis", -1) % call.rank)
    return call.axis


def reduction(call: Call) -> int:
    axis, reduced = call.axis, {other % call.rank for other in call.setting("axes", (), 1)}
    require(reduced and axis not in reduced)
    return axis if call.setting("keepdims", 1) else axis - sum(other < axis for other in reduced)


def recurrent(call: Call) -> tuple[int, ...]:
    batched = {0: 1, 4: 0, 5: 1, 6: 1}  # the sequences, their lengths and the first states
    given = {i for i, value in enumerate(call.inputs) if value is not None}
    require(call.axes == {i: axis for i, axis in batched.items() if i in given})
    require(not call.setting("layout"))
    return 2, 1, 1
