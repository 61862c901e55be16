"""Every call that a computation makes, written down once and played for each run."""

import ctypes
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fixtensor.fixedpoint.compiler.cpu.jit import Kernel, rejected_kernels
from fixtensor.fixedpoint.compiler.cpu.threads import offer, thread_count
from fixtensor.fixedpoint.native.driver import MOST_OPERANDS, DriverSource, Part, State, Stretch
from fixtensor.fixedpoint.native.exits import FaultError, NoKernelError
from fixtensor.fixedpoint.native.memory import ARENA, OWN, Homes, borrowed, give_back, lines_for
from fixtensor.fixedpoint.native.places import Buffer, Place
from fixtensor.fixedpoint.native.sweeps import Sweep, Tiles, sweeps_of
from fixtensor.fixedpoint.native.tasks import PythonTask, Task, required_kernel
from fixtensor.fixedpoint.shapes import Array

_PARTS_A_THREAD = 6  # in a sweep: few enough to keep data in one cache, and enough to end together
_WORK_A_THREAD = 1 << 20  # in a sweep; less is done sooner than its data reach another core
_SHARES_A_WAKING = 3  # of that size, in a stretch


class _Detour(NamedTuple):
    task: PythonTask
    finished: list[int]
    """The slots that nothing needs after it."""


class Tape:
    """Threads may share it. Inputs are the whole of buffers in C order."""

    def __init__(
        self, tasks: Sequence[Task | PythonTask], inputs: Sequence[Place], outputs: Sequence[Place]
    ) -> None:
        steps = sweeps_of(tasks)
        self._homes = homes = Homes(steps, inputs, outputs)
        self._outputs = [(place, homes.slot(place.buffer)) for place in outputs]
        self._driver = required_kernel(DriverSource())
        self._kernels: dict[str, Kernel] = {self._driver.name: self._driver}
        self._layouts: dict[int, tuple[Array, Hashable]] = {}  # and labels, by address
        self._own_size = 0
        self._script: list[Stretch | _Detour] = []
        start = 0
        for time, step in enumerate([*steps, None]):
            if not isinstance(step, Sweep):
                if sweeps := [x for x in steps[start:time] if isinstance(x, Sweep)]:
                    self._script.append(self._stretch(sweeps))
                if step:
                    finished = [slot for death, slot in homes.deaths if start <= death <= time]
                    self._script.append(_Detour(step, finished))
                start = time + 1
        threads = max((x.threads for x in self._script if isinstance(x, Stretch)), default=1)
        self._memory_size = homes.arena_size + threads * self._own_size
        self._new_state = ctypes.c_int64 * (State.SLOTS + len(homes.constants))
        self._first_state = bytes(self._new_state(*[0] * State.SLOTS, *map(id, homes.constants)))

    @property
    def is_trusted(self) -> bool:
        """A kernel that passed its check here may since have failed one at wider bounds."""
        return not any(kernel.name in self._kernels for kernel in rejected_kernels())

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        homes, state = self._homes, self._new_state.from_buffer_copy(self._first_state)
        arrays, arena = homes.constants.copy(), borrowed(self._memory_size)
        fresh = [(slot, np.empty(size, np.uint8)) for slot, size in homes.fresh]
        for slot, array in [(ARENA, arena), *zip(homes.inputs, inputs, strict=True), *fresh]:
            arrays[slot], state[State.SLOTS + slot] = array, id(array)
        for entry in self._script:
            if isinstance(entry, _Detour):
                self._call_python(entry, state, arrays)
                continue
            # A helper may come after the work is done, so each stretch has counters of its own.
            # Helpers hold on to the arrays, in case the run ends early.
            shared = self._new_state.from_buffer_copy(state)
            for thread in range(1, entry.threads):
                offer(self._drive, entry, shared, arrays, thread)
            self._drive(entry, shared, arrays, 0)
            if shared[State.FAULT]:
                raise FaultError(self._layouts[shared[State.FAULT]][1])
        give_back(arena)
        return [place.within(arrays[slot]) for place, slot in self._outputs]

    def _drive(self, stretch: Stretch, state: Any, arrays: list[Any], thread: int) -> None:
        own = arrays[ARENA][self._homes.arena_size + thread * self._own_size :]
        stretch.drive(self._driver.call, state, own, thread)

    def _call_python(self, detour: _Detour, state: Any, arrays: list[Any]) -> None:
        function, reads, write = detour.task
        homes = [(place, *self._homes.of(place.buffer)) for place in reads]
        result = function(*[place.within(arrays[slot], start) for place, slot, start in homes])
        if np.may_share_memory(result, arrays[ARENA]):  # which later tasks overwrite
            result = result.copy()
        slot = self._homes.slot(write.buffer)
        arrays[slot], state[State.SLOTS + slot] = result, id(result)
        for slot in detour.finished:
            arrays[slot] = None

    def _stretch(self, sweeps: Sequence[Sweep]) -> Stretch:
        parts, calls = list[Part](), list[Array]()
        position, all_shares, widest = 0, 0, 1
        for sweep in sweeps:
            needed, own = len(parts), dict[Buffer, int]()
            kinds = [self._words(tiles, own) for tiles in sweep.tiles(self._homes.private)]
            calls += (words.ravel() for words in kinds)
            shares = sum(task.work for task in sweep.tasks) // _WORK_A_THREAD
            if (threads := min(thread_count(), sum(map(len, kinds)), shares)) > 1:
                parts += (Part(needed, *span) for span in _spans(kinds, position, threads))
                all_shares, widest = all_shares + shares, max(widest, threads)
            else:
                # Unshared sweeps that follow one another are one part, so data stay in one cache.
                is_continued = parts and parts[-1].needed == needed - 1
                part = parts.pop() if is_continued else Part(needed, position, position)
                parts.append(part._replace(end=position + sum(words.size for words in kinds)))
            position = parts[-1].end
        threads = max(min(widest, all_shares // _SHARES_A_WAKING), 1)
        return Stretch(parts, np.concatenate(calls), threads)

    def _words(self, tiles: Tiles, own: dict[Buffer, int]) -> Array:
        """A row of calls for each tile. `own` has the offsets of the sweep's private buffers."""
        first: list[int] = []
        moving, strides = [], []
        for task, (kernel, layout, operands) in tiles.calls:
            if len(operands) > MOST_OPERANDS:
                raise NoKernelError
            kept = np.frombuffer(layout, np.int64)
            self._layouts[address := kept.ctypes.data] = kept, task.label
            first += self._kernels.setdefault(kernel.name, kernel).address, address, len(operands)
            for place in operands:
                if place.buffer.is_private:
                    slot, start = OWN, own.setdefault(place.buffer, sum(map(lines_for, own)))
                    self._own_size = max(self._own_size, start + lines_for(place.buffer))
                else:
                    slot, start = self._homes.of(place.buffer)
                    if any(place.strides):
                        moving.append(len(first) + 1)
                        strides.append(place.strides)
                first += slot, start + place.offset
        words = np.array([first], np.int64)
        if tiles.origins.any():
            words = words.repeat(len(tiles.origins), axis=0)
            words[:, moving] += tiles.origins @ np.array(strides, np.int64).T
        return words


def _spans(kinds: Sequence[Array], start: int, threads: int) -> Iterator[tuple[int, int]]:
    """Cut a sweep's calls between tiles, into a few parts for each thread."""
    together = -(-sum(map(len, kinds)) // (_PARTS_A_THREAD * threads))
    for words in kinds:
        end, step = start + words.size, together * words.shape[1]
        yield from ((at, min(at + step, end)) for at in range(start, end, step))
        start = end
