"""A computation's launches, written down once and made at any sizes.

Faults are read at the end, and before the CPU is given any values. Until then, launches may work on
what a faulty one has left: no address and no count of steps depends on a value, but for an index,
which is checked.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fixtensor.engine.gpu.driver import Memory, the_gpu
from fixtensor.engine.gpu.launches import Launch, Report, Word
from fixtensor.engine.gpu.resident import GpuArray
from fixtensor.engine.tape.allocation import Allocation
from fixtensor.engine.tape.buffers import Buffer, Strided
from fixtensor.engine.tape.exits import FaultError, NoKernelError
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.sizes.evaluation import evaluator
from fixtensor.fixedpoint.sizes.expressions import Extent

_BINDINGS_KEPT = 16
_REPORTS, _NO_SLOT = -2, -1  # the last slots


class _Binding(NamedTuple):
    """All that depends on a run's sizes."""

    numbers: Array
    """Each word, less the address of its slot."""

    arena_size: int
    fresh_sizes: Shape
    tables: list[GpuArray]
    outputs: tuple[tuple[int, Shape, Shape], ...]
    """The offset, the shape and the strides of each."""


class GpuTape:
    """Threads may share it. Each input is the whole of a buffer in C order."""

    def __init__(
        self, launches: Sequence[Launch], inputs: Sequence[Buffer], outputs: Sequence[Strided]
    ) -> None:
        self.launches, self._allocation = launches, Allocation(launches, inputs, outputs)
        self._constants: dict[Buffer, GpuArray] = {}
        self._verdicts = list(
            {x.kernel.name: x.kernel.verdict for x in launches if x.kernel}.values()
        )
        placed = [self._placed(x, i) for i, launch in enumerate(launches) for x in launch.words]
        self._slots = np.array([slot for slot, _ in placed], np.intp)
        ends = itertools.accumulate((len(launch.words) for launch in launches), initial=0)
        self._spans = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self._outputs = [(view, self._placed(view)[0]) for view in outputs]
        geometries = tuple((self._placed(view)[1], view.shape, view.strides) for view in outputs)
        self._binding = _binder(self._allocation, [number for _, number in placed], geometries)

    def run(self, inputs: Sequence[GpuArray], sizes: Shape) -> list[GpuArray]:
        """Raises `FaultError` if a launch meets values that it forbids."""
        if any(verdict.failure for verdict in self._verdicts):
            raise NoKernelError  # one that passed its check here has since failed at wider bounds
        numbers, arena_size, fresh_sizes, tables, geometries = self._binding(sizes)
        reports = GpuArray.empty((len(self.launches),), np.dtype(np.int64))
        arena, fresh = Memory(arena_size), list(map(Memory, fresh_sizes))
        slots: list[Memory | GpuArray] = [arena, *inputs, *fresh, *tables, reports]
        addresses = [*(slot.address for slot in slots), 0]
        words = numbers + np.array(addresses)[self._slots]
        with the_gpu() as gpu:
            gpu.zero(reports.address, 8 * len(self.launches))
            first = words.ctypes.data
            for launch, span in zip(self.launches, self._spans, strict=True):
                if launch.is_on_cpu:
                    self._raise_first_fault(reports)
                launch.start(words[span], first + 8 * span.start)
            self._raise_first_fault(reports)
        results = []
        for (view, slot), (offset, shape, steps) in zip(self._outputs, geometries, strict=True):
            owner = self._constants[view.buffer] if slot == _NO_SLOT else slots[slot]
            memory = owner if isinstance(owner, Memory) else owner.memory
            results.append(GpuArray(memory, addresses[slot] + offset, shape, steps, view.storage))
        return results

    def _raise_first_fault(self, reports: GpuArray) -> None:
        if len(faulty := np.flatnonzero(reports.downloaded())):
            raise FaultError(self.launches[faulty[0]].label)

    def _placed(self, word: Word, launch: int = 0) -> tuple[int, Extent]:
        """Return a slot, and the number to add to its address."""
        if not isinstance(word, Strided):
            return (_REPORTS, 8 * launch) if isinstance(word, Report) else (_NO_SLOT, word)
        buffer, content = word.buffer, word.buffer.content
        if isinstance(content, np.ndarray | GpuArray):
            if buffer not in self._constants:
                self._constants[buffer] = (
                    content if isinstance(content, GpuArray) else GpuArray.of_constant(content)
                )
            return _NO_SLOT, self._constants[buffer].address + word.offset
        slot, start = self._allocation.of(buffer)
        return slot, start + word.offset


def _binder(
    allocation: Allocation, numbers: Sequence[Extent], geometries: tuple[object, ...]
) -> Callable[[Shape], _Binding]:
    template = np.array([x if isinstance(x, int) else 0 for x in numbers], np.int64)
    positions = np.flatnonzero([not isinstance(x, int) for x in numbers])
    varying = [x for x in numbers if not isinstance(x, int)]
    expressions = {x: at for at, x in enumerate(dict.fromkeys(varying))}
    picks = np.array([expressions[x] for x in varying], np.intp)
    tables, fresh_sizes = list(allocation.tables), tuple(x.size for x in allocation.fresh)
    arguments = tuple(table.arguments for table in tables)
    evaluate = evaluator(
        (tuple(expressions), allocation.arena_size, fresh_sizes, arguments, geometries)
    )

    @functools.lru_cache(maxsize=_BINDINGS_KEPT)
    def binding(sizes: Shape) -> _Binding:
        values, arena_size, fresh_sizes, arguments, geometries = evaluate(sizes)
        bound = template.copy()
        bound[positions] = np.array(values, np.int64)[picks]
        made = (x.function(*given) for x, given in zip(tables, arguments, strict=True))
        return _Binding(bound, arena_size, fresh_sizes, list(map(GpuArray.of, made)), geometries)

    return binding
