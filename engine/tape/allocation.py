"""Where a tape's buffers lie, as expressions in the sizes; and the memory that runs borrow."""

import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from fixtensor.engine.tape.buffers import Buffer, SizeTable, Strided
from fixtensor.engine.tape.loop_nests import LoopNest
from fixtensor.engine.tape.tasks import Callback
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.sizes.expressions import Extent, ceil_div, ends, greatest

ARENA = 0  # the slot of the memory that a run borrows
LINE = 64  # bytes. Buffers begin on one, and kernels may read that far past a buffer's end.
_LARGEST_KEPT = 256 << 20  # beyond this, fresh pages cost little beside the work done in them
_LARGEST_ON_HEAP = 32 << 20  # glibc reuses so much itself, and hands more back to the system
_BYTE = np.dtype(np.uint8)

_spare: list[Array] = []
_dropped_results: dict[int, Array] = {}  # by their sizes


class Allocation:
    """Gives a slot to each array that comes from Python or goes to it.

    Their order is: the arena, the inputs, the results that kernels write, those of callbacks, and
    tables. What only one loop nest needs is private to its tiles. The other buffers lie in
    the arena.
    """

    def __init__(
        self,
        steps: Sequence[LoopNest | Callback],
        inputs: Sequence[Buffer],
        outputs: Sequence[Strided],
    ) -> None:
        called = [step.write.buffer for step in steps if isinstance(step, Callback)]
        given = {*inputs, *called}
        made = (view.buffer for view in outputs if view.buffer.content is None)
        self.fresh = list(dict.fromkeys(buffer for buffer in made if buffer not in given))
        self._slots = {x: slot for slot, x in enumerate([*inputs, *self.fresh, *called], 1)}
        self.called_count = len(called)
        self.tables: dict[SizeTable, int] = {}

        used = [[view.buffer for view in views] for views in (*(x.views for x in steps), outputs)]
        uses = Counter(buffer for buffers in used for buffer in set(buffers))
        nests = (step for step in steps if isinstance(step, LoopNest))
        written = (buffer for nest in nests for buffer in nest.wholly_written)
        self.private = {x for x in written if uses[x] == 1 and x not in self._slots}
        last_uses = {buffer: time for time, buffers in enumerate(used) for buffer in buffers}
        self.deaths = [(last_uses[buffer], self._slots[buffer]) for buffer in called]
        """The last step that needs each callback's result."""

        def is_in_arena(x: Buffer) -> bool:
            return x.content is None and x not in self._slots and x not in self.private

        self._offsets, self.arena_size = packed([filter(is_in_arena, each) for each in used])

    def of(self, buffer: Buffer) -> tuple[int, Extent]:
        """Return the slot of a buffer that is not constant, and its offset in that slot's array."""
        if isinstance(buffer.content, SizeTable):
            slot = 1 + len(self._slots) + len(self.tables)
            return self.tables.setdefault(buffer.content, slot), 0
        return (self._slots[buffer], 0) if buffer in self._slots else (ARENA, self._offsets[buffer])


def packed(steps: Iterable[Iterable[Buffer]]) -> tuple[dict[Buffer, Extent], Extent]:
    """Give offsets to the buffers that each step uses, and return them with the size of all.

    Buffers that are never alive together share a region, which is as large as the largest. So no
    two open sizes need ever be compared.
    """
    used = [list(dict.fromkeys(buffers)) for buffers in steps]
    last_uses = {buffer: time for time, buffers in enumerate(used) for buffer in buffers}
    regions: dict[Buffer, int] = {}
    sizes: list[Extent] = []
    free = defaultdict[Extent, list[int]](list)  # by size
    for time, buffers in enumerate(used):
        for buffer in (buffer for buffer in buffers if buffer not in regions):
            if free:
                size = _best_fit(free, buffer.size)
                regions[buffer] = free[size].pop()
                sizes[regions[buffer]] = greatest(size, buffer.size)
                if not free[size]:
                    del free[size]
            else:
                regions[buffer] = len(sizes)
                sizes.append(buffer.size)
        for buffer in (buffer for buffer in buffers if last_uses[buffer] == time):
            free[sizes[regions[buffer]]].append(regions[buffer])
    starts: list[Extent] = [0]
    for size in sizes:
        starts.append(starts[-1] + (ceil_div(size, LINE) + 1) * LINE)
    return {buffer: starts[region] for buffer, region in regions.items()}, starts[-1]


def _best_fit(sizes: Iterable[Extent], wanted: Extent) -> Extent:
    """Choose the smallest that holds it, or else the largest, as they are at their bounds."""
    most = ends(wanted)[1]
    return min(sizes, key=lambda size: (ends(size)[1] < most, abs(ends(size)[1] - most)))


def aligned_bytes(size: int) -> Array:
    memory = np.empty(size + LINE, np.uint8)
    return memory[-memory.ctypes.data % LINE :][:size]


def borrowed(size: int) -> Array:
    """Take at least so many bytes, which no other run has."""
    try:
        memory = _spare.pop()
    except IndexError:
        return aligned_bytes(size)
    return memory if len(memory) >= size else aligned_bytes(size + size // 4)


def give_back(memory: Array) -> None:
    """Only once no thread can be writing to it, so not after an interrupt."""
    if len(memory) <= _LARGEST_KEPT:
        _spare.append(memory)


def result_bytes(size: int) -> Array:
    """Take so many bytes for a result. A large one's serve again once nothing views them, since
    fresh pages can take as long as the product that fills them."""
    if size <= _LARGEST_ON_HEAP:
        return np.empty(size, _BYTE)
    fitting = min((n for n in list(_dropped_results) if size <= n < 2 * size), default=0)
    if (memory := _dropped_results.pop(fitting, None)) is None:
        _dropped_results.clear()
        memory = np.empty(size, _BYTE)
    result = np.frombuffer(memory.data, _BYTE, size)  # its views hold it, and not the memory
    weakref.finalize(result, _keep_dropped, memory)
    return result


def _keep_dropped(memory: Array) -> None:
    if sum(list(_dropped_results)) + len(memory) <= _LARGEST_KEPT:
        _dropped_results[len(memory)] = memory
