"""Homes for a tape's buffers, planned once, and the memory that runs borrow for them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint.native.places import Buffer, Place
from fixtensor.fixedpoint.native.sweeps import Sweep
from fixtensor.fixedpoint.native.tasks import PythonTask
from fixtensor.fixedpoint.shapes import Array

OWN, ARENA = 0, 1  # the slots of a thread's own memory, and of that which all share
LINE = 64  # bytes. Buffers begin on one, and kernels may read that far past a buffer's end.
_LARGEST_KEPT = 64 << 20  # beyond this, fresh pages cost little beside the work done in them

_spare: list[Array] = []


class Homes:
    """A constant, or an array that comes from Python or goes to it, has a slot to itself.

    What only one sweep needs is private to its tiles. The other buffers lie in the arena, where
    those that are never alive together overlap.
    """

    def __init__(
        self, steps: Sequence[Sweep | PythonTask], inputs: Sequence[Place], outputs: Sequence[Place]
    ) -> None:
        self.constants: list[Any] = [np.empty(0)] * 2
        """By slot."""
        self._slots: dict[Buffer, int] = {}
        self.inputs = [self.slot(place.buffer) for place in inputs]
        for step in steps:
            if isinstance(step, PythonTask):
                self.slot(step.write.buffer)
        made = {place.buffer: None for place in outputs if place.buffer not in self._slots}
        self.fresh = [(self.slot(buffer), buffer.size) for buffer in made]
        """The slots and sizes of the results that kernels write."""

        places = [*(step.places for step in steps), outputs]
        used = [dict.fromkeys(place.buffer for place in each) for each in places]
        uses = Counter(buffer for buffers in used for buffer in buffers)
        self.private = {
            buffer
            for step in steps
            if isinstance(step, Sweep)
            for buffer in step.wholly_written
            if uses[buffer] == 1
        }
        lives: dict[Buffer, tuple[int, int]] = {}
        for time, buffers in enumerate(used):
            for buffer in buffers:
                if buffer.constant is None and buffer not in self.private:
                    lives[buffer] = lives.get(buffer, (time,))[0], time
        self.deaths = [(lives[b][1], slot) for b, slot in self._slots.items() if b in lives]
        """The last step that needs each slot."""
        self._offsets = _offsets({b: life for b, life in lives.items() if b not in self._slots})
        self.arena_size = max((at + lines_for(b) for b, at in self._offsets.items()), default=0)

    def slot(self, buffer: Buffer) -> int:
        if buffer not in self._slots:
            self._slots[buffer] = len(self.constants)
            self.constants.append(buffer.constant)
        return self._slots[buffer]

    def of(self, buffer: Buffer) -> tuple[int, int]:
        """A slot, and an offset in its array."""
        return (ARENA, self._offsets[buffer]) if buffer in self._offsets else (self.slot(buffer), 0)


def lines_for(buffer: Buffer) -> int:
    """The bytes that it takes up."""
    return (buffer.size + 2 * LINE - 1) // LINE * LINE


def _offsets(lives: Mapping[Buffer, tuple[int, int]]) -> dict[Buffer, int]:
    """Each goes into the first gap that holds it. Lives come in order of birth."""
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, int]] = []  # a start, an end, and the last step that needs it
    for buffer, (birth, death) in lives.items():
        taken = sorted(span for span in taken if span[2] >= birth)
        offset, size = 0, lines_for(buffer)
        for start, end, _ in taken:
            if offset + size <= start:
                break
            offset = end
        offsets[buffer] = offset
        taken.append((offset, offset + size, death))
    return offsets


def aligned_bytes(size: int) -> Array:
    memory = np.empty(size + LINE, np.uint8)
    return memory[-memory.ctypes.data % LINE :][:size]


def borrowed(size: int) -> Array:
    """At least so many bytes, which no other run has."""
    try:
        memory = _spare.pop()
    except IndexError:
        return aligned_bytes(size)
    return memory if len(memory) >= size else aligned_bytes(size)


def give_back(memory: Array) -> None:
    """Only once no thread can be writing to it, so not after an interrupt."""
    if len(memory) <= _LARGEST_KEPT:
        _spare.append(memory)
