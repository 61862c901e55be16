"""Fuses neighbouring tasks into one loop over tiles, so that what they hand on stays in the cache.

That is how a rounding, a bias and an activation become a product's epilogue, how a softmax becomes
one pass over its rows, and how attention goes a few queries at a time.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from fixtensor.engine.tape.buffers import Buffer, Strided
from fixtensor.engine.tape.tasks import Call, Callback, Task, Tile
from fixtensor.fixedpoint.sizes.expressions import (
    Expression,
    Extent,
    Extents,
    ends,
    greatest,
    least,
    product,
    variable,
)

# In elements. Several tasks' values should fit the nearest cache; a lone task only needs sharing.
_SHARED_TILE, _LONE_TILE, _LONGEST_SHARED_ROW = 2048, 16384, 16384
_MATRIX_TILE = 4096
_MOST_TASKS = 96


class Loop(NamedTuple):
    """An axis that is cut into tiles."""

    axis: int
    extent: Extent
    tile: Extent
    size: Expression
    """The variable for a tile's own size."""


class LoopNest:
    def __init__(self, task: Task) -> None:
        self.tasks, self._shape, self._whole = [task], task.shape, task.whole_axes
        self._written: dict[Buffer, Strided | None] = {}
        self.rows_together = task.rows_together
        self._note_writes(task)

    @property
    def views(self) -> list[Strided]:
        return [x for task in self.tasks for x in (*task.reads, *task.lookups, *task.writes)]

    @property
    def wholly_written(self) -> list[Buffer]:
        return [buffer for buffer, view in self._written.items() if view == buffer.whole]

    @property
    def _matrices_together(self) -> int:
        return max(task.matrices_together for task in self.tasks)

    def feeds(self, task: Task) -> bool:
        return any(view.buffer in self._written for view in (*task.reads, *task.lookups))

    def take(self, task: Task) -> bool:
        """Add a task, if each of its tiles needs only the same tile of the earlier ones."""
        handed_on = [view for view in task.reads if view.buffer in self._written]
        if (
            len(task.shape) != len(self._shape)
            or len(self.tasks) == _MOST_TASKS
            or any(view.buffer in self._written for view in task.lookups)
            or any(self._written[view.buffer] != view for view in handed_on)
        ):
            return False
        whole, pairs = (
            self._whole | task.whole_axes,
            list(zip(self._shape, task.shape, strict=True)),
        )
        differing = {axis for axis, (a, b) in enumerate(pairs) if a != b}
        if any(1 not in pairs[axis] and not (handed_on and axis in whole) for axis in differing):
            return False
        shape = tuple(greatest(a, b) for a, b in pairs)
        if not self._suits(task, shape, whole | differing, bool(handed_on)):
            return False
        self.tasks.append(task)
        self._shape, self._whole = shape, whole | differing
        self.rows_together = max(self.rows_together, task.rows_together)
        self._note_writes(task)
        return True

    def _suits(self, task: Task, shape: Extents, whole: frozenset[int], is_dependent: bool) -> bool:
        tile, is_by_rows = self.tasks[0].tile, whole == {len(shape) - 1}
        if task.tile and (task.tile != tile or task.shape != self._shape):
            return False
        if tile:
            is_whole = all(tile[axis] == shape[axis] for axis in whole)
            return is_whole and shape == self._shape and not task.rows_together
        if task.rows_together and self.rows_together:
            return is_by_rows and is_dependent and task.matrices_together == self._matrices_together
        if task.rows_together or self.rows_together:
            return is_by_rows and is_dependent
        row = product(shape[axis] for axis in whole)
        is_short = row <= _LONGEST_SHARED_ROW if isinstance(row, int) else is_by_rows
        return whole == self._whole or (is_dependent and is_short)

    def _note_writes(self, task: Task) -> None:
        for view in task.writes:  # a buffer that is written in parts is never handed on
            self._written[view.buffer] = None if view.buffer in self._written else view

    def tiled(self, private: Collection[Buffer]) -> tuple[list[Loop], list[tuple[Task, Call]]]:
        """Return its loops, the outermost first, and the calls within them."""
        tile, order = self._tile_and_order()
        loops = [
            Loop(axis, self._shape[axis], size, variable(f"tile{axis}", 1, ends(size)[1]))
            for axis in order
            if axis not in self._whole and (size := tile[axis]) != self._shape[axis]
        ]
        largest = {loop.axis: loop.tile for loop in loops}
        sizes = largest | {loop.axis: loop.size for loop in loops if loop.extent % loop.tile != 0}

        def cut(shape: Extents, to: dict[int, Extent]) -> Extents:
            return tuple(to.get(axis, size) for axis, size in enumerate(shape))

        moved = {
            buffer: buffer.for_tile(cut(buffer.whole.shape, largest)).whole
            for buffer in self._written
            if buffer in private
        }
        return loops, [
            (task, call)
            for task in self.tasks
            for call in task.calls(Tile(cut(task.shape, sizes), cut(task.shape, largest), moved))
        ]

    def _tile_and_order(self) -> tuple[Extents, Sequence[int]]:
        first = self.tasks[0]
        if together := self.rows_together:
            *batch, rows, row = self._shape
            groups = greatest(_MATRIX_TILE // together // greatest(row, 1), 1)
            matrices = [*[1] * len(batch), self._matrices_together][1:]
            return (*matrices, least(rows, groups * together), row), range(len(batch) + 2)
        widest = max(self.tasks, key=lambda task: ends(product(task.shape))[1])
        order = widest.writes[0].order
        if first.tile:  # a product keeps its columns' weights while it goes through the rows
            return first.tile, list(dict.fromkeys([first.writes[0].buffer.order[-1], *order]))
        elements = _SHARED_TILE if len(self.tasks) > 1 else _LONE_TILE
        return tile_of(self._shape, order, elements, self._whole), order


def tile_of(
    shape: Extents, order: Sequence[int], elements: int, whole: Collection[int] = ()
) -> Extents:
    """Take about so many elements that lie together: within an axis of several, all are whole."""
    tile = list(shape)
    room = elements // greatest(product(shape[axis] for axis in whole), 1)
    for axis in reversed(order):
        if axis not in whole:
            tile[axis] = greatest(least(shape[axis], room), 1)
            room //= greatest(shape[axis], 1)
    return tuple(tile)


def fused_nests(tasks: Iterable[Task | Callback]) -> list[LoopNest | Callback]:
    """Keep the tasks in order, but for those that would come between attention's two products."""
    nests: list[LoopNest | Callback] = []

    def is_taken(task: Task) -> bool:
        return bool(nests) and isinstance(nests[-1], LoopNest) and nests[-1].take(task)

    for task in tasks:
        if isinstance(task, Callback):
            nests.append(task)
        elif not is_taken(task):
            last = nests[-1] if nests else None
            may_pass = isinstance(last, LoopNest) and last.rows_together and not last.feeds(task)
            held_back = [nests.pop()] if may_pass and not task.rows_together else []
            if not held_back or not is_taken(task):
                nests.append(LoopNest(task))
            nests += held_back
    return nests
