"""Runs neighbouring tasks a tile at a time, so that what they hand on stays in the cache.

That is how a rounding, a bias and an activation become a product's epilogue, and how a softmax
becomes one pass over its rows.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.native.places import Buffer, Place
from fixtensor.fixedpoint.native.tasks import Call, PythonTask, Task
from fixtensor.fixedpoint.shapes import Array, Shape

# In elements. Several tasks' values should fit the nearest cache; a lone task only needs sharing.
_SHARED_TILE, _LONE_TILE, _LONGEST_SHARED_ROW = 2048, 16384, 16384


class Tiles(NamedTuple):
    """Tiles of one size."""

    origins: Array
    """A row of indices for each."""
    calls: list[tuple[Task, Call]]


class Sweep:
    def __init__(self, task: Task) -> None:
        self.tasks, self._shape, self._whole = [task], task.shape, task.whole_axes
        self._written = {place.buffer: place for place in task.writes}

    @property
    def places(self) -> list[Place]:
        return [place for task in self.tasks for place in (*task.reads, *task.writes)]

    def take(self, task: Task) -> bool:
        """Add a task, if each of its tiles needs only the same tile of the earlier ones."""
        tile = self.tasks[0].tile
        if len(task.shape) != len(self._shape):
            return False
        handed_on = [place for place in task.reads if place.buffer in self._written]
        if any(self._written[place.buffer] != place for place in handed_on):
            return False
        if task.tile and (task.tile != tile or task.shape != self._shape or handed_on):
            return False
        pairs = list(zip(self._shape, task.shape, strict=True))
        if any(a != b and min(a, b) > 1 for a, b in pairs):
            return False
        shape = tuple(map(max, pairs))
        whole = self._whole | task.whole_axes | {i for i, (a, b) in enumerate(pairs) if a != b}
        if tile:
            if shape != self._shape or any(tile[axis] < shape[axis] for axis in whole):
                return False
        elif whole != self._whole and not self._suits(shape, whole, bool(handed_on)):
            return False
        self.tasks.append(task)
        self._shape, self._whole = shape, whole
        for place in task.writes:  # a buffer that is written in parts is never handed on
            is_first = place.buffer not in self._written
            self._written[place.buffer] = place if is_first else place._replace(offset=-1)
        return True

    @staticmethod
    def _suits(shape: Shape, whole: frozenset[int], is_dependent: bool) -> bool:
        row = math.prod(shape[axis] for axis in whole)
        return is_dependent and row <= _LONGEST_SHARED_ROW

    @property
    def wholly_written(self) -> list[Buffer]:
        return [buffer for buffer, place in self._written.items() if place == buffer.whole]

    def tiles(self, private: set[Buffer]) -> Iterator[Tiles]:
        order = max(self.tasks, key=lambda task: math.prod(task.shape)).writes[0].order
        tile = self.tasks[0].tile
        if tile:  # a product keeps its columns' weights while it goes through the rows
            order = [self.tasks[0].writes[0].buffer.order[-1], *order]
        else:
            size = _SHARED_TILE if len(self.tasks) > 1 else _LONE_TILE
            tile = tile_of(self._shape, order, size, self._whole)
        moved = {
            buffer: buffer.for_tile(tuple(map(min, buffer.whole.shape, tile))).whole
            for buffer in private.intersection(self._written)
        }

        def placed(place: Place) -> Place:
            return moved.get(place.buffer, place)

        order = list(dict.fromkeys(order))
        for cuts in itertools.product(*map(_cuts, self._shape, tile)):
            sizes = tuple(size for size, _ in cuts)
            origins = np.array([[starts[0] for _, starts in cuts]], np.int64)
            for axis in (axis for axis in order if len(cuts[axis][1]) > 1):
                starts, outer = cuts[axis][1], len(origins)
                origins = origins.repeat(len(starts), axis=0)
                origins[:, axis] = np.tile(np.arange(starts.start, starts.stop, starts.step), outer)
            calls = [
                (task, call)
                for task in self.tasks
                for call in task.calls(tuple(map(min, sizes, task.shape)), placed)
            ]
            yield Tiles(origins, calls)


def tile_of(shape: Shape, order: Sequence[int], elements: int, whole: Iterable[int] = ()) -> Shape:
    """About so many elements, which lie together: inner axes are whole, and at most one is cut."""
    tile = [size if axis in whole else 0 for axis, size in enumerate(shape)]
    room = elements // math.prod(filter(None, tile))
    for axis in reversed(order):
        if not tile[axis]:
            tile[axis] = max(min(shape[axis], room), 1)
            room = room // tile[axis] if tile[axis] == shape[axis] else 1
    return tuple(tile)


def _cuts(size: int, tile: int) -> list[tuple[int, range]]:
    """The lengths of an axis's pieces, each with where those pieces start."""
    end = size - size % tile
    return [
        (n, starts)
        for n, starts in [(tile, range(0, end, tile)), (size - end, range(end, size)[:1])]
        if starts
    ]


def sweeps_of(tasks: Iterable[Task | PythonTask]) -> list[Sweep | PythonTask]:
    sweeps: list[Sweep | PythonTask] = []
    for task in tasks:
        if isinstance(task, PythonTask):
            sweeps.append(task)
        elif not (sweeps and isinstance(sweeps[-1], Sweep) and sweeps[-1].take(task)):
            sweeps.append(Sweep(task))
    return sweeps
