"""Appending in place, as to a language model's keys and values.

The result of an append is the start of a larger array. The next append to that result writes behind
it, so earlier results stay as they are. Only the first to ask gets the room; others get a copy.
"""

import numpy as np

from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.shapes import Array, DType, Shape


class Prefix(Integers):
    __slots__ = ("room",)

    def __init__(self, array: Array, bits: int, room: Array) -> None:
        super().__init__(array, bits)
        self.room = [room]  # popping is atomic, should threads append to one tensor


def with_room(values: Integers, shape: Shape, storage: DType, axis: int) -> Array:
    """Return an array that begins with these values along an axis. Its rest is the caller's."""
    try:
        room = values.room.pop() if isinstance(values, Prefix) else None
    except IndexError:
        room = None
    if room is None or room.shape != shape or room.dtype != storage:
        room = np.empty(shape, storage)
        room[(slice(None),) * axis + (slice(values.shape[axis]),)] = values.stored_as(storage)
    return room
