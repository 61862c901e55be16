"""The loop nests and callbacks of a computation, written down once and played at any sizes."""

import ctypes
import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fixtensor.engine.tape.allocation import (
    ARENA,
    LINE,
    Allocation,
    borrowed,
    give_back,
    result_bytes,
)
from fixtensor.engine.tape.buffers import Buffer, Strided
from fixtensor.engine.tape.driver import DriverSource, Head, Role, State
from fixtensor.engine.tape.encoding import Encoder
from fixtensor.engine.tape.exits import FaultError, NoKernelError
from fixtensor.engine.tape.loop_nests import LoopNest, fused_nests
from fixtensor.engine.tape.tasks import Callback, Task, required_kernel
from fixtensor.fixedpoint.formulas.cpu.jit import rejected_kernels
from fixtensor.fixedpoint.formulas.cpu.threads import offer, thread_count
from fixtensor.fixedpoint.shapes import Array, DType, Shape
from fixtensor.fixedpoint.sizes.evaluation import evaluator
from fixtensor.fixedpoint.sizes.expressions import Expression, Extent, greatest, least

_WORK_A_THREAD = 1 << 20  # in a nest; less is done sooner than its data reach another core
_SHARES_A_WAKING = 3  # of that size, in a segment
_WORK_A_PART, _WORK_A_CALL, _ENDLESS = 1 << 27, 1 << 29, 1 << 62  # about 1 ms, and 5 ms
_BINDINGS_KEPT = 16
_new_state = ctypes.c_int64 * State.LENGTH

Geometry = tuple[Shape, int, Shape]  # a view's shape, its offset in its array, and its strides


class _Source(NamedTuple):
    """Where Python finds a view: in a slot's array, or else in a constant."""

    storage: DType
    slot: int
    constant: Array | None = None

    def array(self, slots: Sequence[Array], shape: Shape, offset: int, strides: Shape) -> Array:
        if self.constant is None:
            return np.ndarray(shape, self.storage, slots[self.slot], offset, strides)
        # A constant need not be contiguous, and NumPy views only those that are as buffers.
        view = np.lib.stride_tricks.as_strided
        start = view(self.constant, (2,), (offset,))[1:]
        return view(start, shape, strides, writeable=False)


class _Segment(NamedTuple):
    """Loop nests with no Python between them."""

    records: Array
    head: Head
    alone: bytes


class _PythonStep(NamedTuple):
    function: Callable[..., Array]
    reads: list[_Source]
    slot: int
    finished: list[int]
    """The slots that nothing needs after it."""


class _Binding(NamedTuple):
    """All that depends on a run's sizes."""

    numbers: Array
    memory_size: int
    fresh_sizes: Shape
    later_slots: tuple[Any, ...]
    """Room for the results of callbacks, and then the tables."""
    steps: tuple[Any, ...]
    """For a segment its number of threads, and for a callback the geometries that it reads."""
    outputs: tuple[Geometry, ...]


class Tape:
    """Threads may share it. Each input is the whole of a buffer in C order."""

    def __init__(
        self, tasks: Sequence[Task | Callback], inputs: Sequence[Buffer], outputs: Sequence[Strided]
    ) -> None:
        steps = fused_nests(tasks)
        self._allocation = allocation = Allocation(steps, inputs, outputs)
        self._encoder = encoder = Encoder(allocation)
        self._driver = encoder.kernels.setdefault((x := required_kernel(DriverSource())).name, x)
        groups = [list(run) for _, run in itertools.groupby(steps, _kind_of)]
        records = [[encoder.encoded(x) for x in run if isinstance(x, LoopNest)] for run in groups]
        private_size = greatest(LINE, *encoder.private_sizes)
        sizes = encoder.position(allocation.arena_size), encoder.position(private_size)

        self._steps: list[_Segment | _PythonStep] = []
        varying, threads, time = list[Any](), list[Extent]([1]), 0
        for run, encoded in zip(groups, records, strict=True):
            time += len(run)
            if isinstance(callback := run[0], Callback):
                self._steps.append(self._python_step(callback, time))
                varying.append(tuple(map(self._geometry, callback.reads)))
                continue
            works = _WORK_A_THREAD, _WORK_A_PART, _WORK_A_CALL
            head = Head(Role.ALONE, 0, 1, len(run), *works, *sizes)
            words = np.fromiter(itertools.chain(*encoded), np.int64)
            self._steps.append(_Segment(words, head, head.encoded()))
            threads.append(_threads_for([x for x in run if isinstance(x, LoopNest)]))
            varying.append(threads[-1])
        self._outputs = list(map(self._source, outputs))
        memory_size = allocation.arena_size + greatest(*threads) * private_size
        geometries = tuple(map(self._geometry, outputs))
        self._binding = _binder(encoder, memory_size, tuple(varying), geometries)

    def run(self, inputs: Sequence[Array], sizes: Shape) -> list[Array]:
        """Raises `FaultError` if a task meets values that it forbids."""
        if (rejected := rejected_kernels()) and any(
            x.name in self._encoder.kernels for x in rejected
        ):
            raise NoKernelError  # one that passed its check here has since failed at wider bounds
        numbers, memory_size, fresh_sizes, later_slots, varying, outputs = self._binding(sizes)
        fresh = list(map(result_bytes, fresh_sizes))
        slots = (borrowed(memory_size), *inputs, *fresh, *later_slots)
        for step, details in zip(self._steps, varying):  # noqa: B905 (strict takes 100 ns)
            if isinstance(step, _PythonStep):
                slots = _after_callback(step, details, slots)
                continue
            # A helper may come after the work is done, so each segment has a state of its own.
            state = _new_state(id(slots))
            if details == 1:
                self._driver.call(step.alone, state, step.records, numbers)
            if (
                outcome := state[State.OUTCOME] or self._lead(step, details, state, numbers, slots)
            ) > 0:
                raise FaultError(self._encoder.labels[outcome])
        give_back(slots[ARENA])
        return [source.array(slots, *at) for source, at in zip(self._outputs, outputs)]  # noqa: B905

    def _lead(self, segment: _Segment, threads: int, state: Any, numbers: Array, slots: Any) -> int:
        """Run a segment to its end, with helpers if it has work for them. Return the outcome."""
        takes_signals = threading.current_thread() is threading.main_thread()
        layout, *others = _heads(segment.head, threads, takes_signals)
        try:
            for own in others:
                offer(self._help, own, state, segment.records, numbers, slots)
            while not state[State.OUTCOME]:
                self._driver.call(layout, state, segment.records, numbers)
        except BaseException:
            state[State.OUTCOME] = State.ENDED
            raise
        outcome: int = state[State.OUTCOME]
        return outcome

    def _help(self, head: bytes, state: Any, records: Array, numbers: Array, slots: Any) -> None:
        """Taking the slots, and the tape, keeps their arrays alive should the run end early."""
        self._driver.call(head, state, records, numbers)

    def _python_step(self, callback: Callback, time: int) -> _PythonStep:
        finished = [slot for death, slot in self._allocation.deaths if death < time]
        slot, _ = self._allocation.of(callback.write.buffer)
        return _PythonStep(
            callback.function, list(map(self._source, callback.reads)), slot, finished
        )

    def _source(self, view: Strided) -> _Source:
        if isinstance(view.buffer.content, np.ndarray):
            return _Source(view.storage, ARENA, view.buffer.content)
        return _Source(view.storage, self._allocation.of(view.buffer)[0])

    def _geometry(self, view: Strided) -> tuple[Any, ...]:
        is_constant = isinstance(view.buffer.content, np.ndarray)
        start = 0 if is_constant else self._allocation.of(view.buffer)[1]
        return view.shape, start + view.offset, view.strides


@functools.lru_cache(maxsize=256)
def _heads(head: Head, threads: int, takes_signals: bool) -> list[bytes]:
    """Encode that of the calling thread, and then those of its helpers."""
    head = head._replace(role=Role.LEADER if threads > 1 else Role.ALONE, threads=threads)
    endless = head._replace(work_a_call=_ENDLESS)
    helpers = (endless._replace(role=Role.HELPER, thread=i) for i in range(1, threads))
    return [x.encoded() for x in (head if takes_signals else endless, *helpers)]


def _kind_of(step: LoopNest | Callback) -> int:
    """Neighbouring nests are of one kind, and each callback of its own."""
    return id(step) if isinstance(step, Callback) else 0


def _threads_for(nests: Sequence[LoopNest]) -> Extent:
    works = [sum(task.work for task in nest.tasks) for nest in nests]
    widest = greatest(*dict.fromkeys(works))
    shares = least(widest, sum(works) // _SHARES_A_WAKING) // _WORK_A_THREAD
    return greatest(least(shares, thread_count()), 1)


def _binder(
    encoder: Encoder, memory_size: Extent, steps: tuple[Any, ...], outputs: tuple[Any, ...]
) -> Callable[[Shape], _Binding]:
    allocation = encoder.allocation
    template = np.array([x if isinstance(x, int) else 0 for x in encoder.numbers], np.int64)
    expressions = {x: at for x, at in encoder.numbers.items() if isinstance(x, Expression)}
    positions = np.fromiter(expressions.values(), np.intp)
    functions, blanks = [x.function for x in allocation.tables], (None,) * allocation.called_count
    arguments = tuple(table.arguments for table in allocation.tables)
    fresh_sizes = tuple(buffer.size for buffer in allocation.fresh)
    evaluate = evaluator((tuple(expressions), arguments, memory_size, fresh_sizes, steps, outputs))

    @functools.lru_cache(maxsize=_BINDINGS_KEPT)
    def binding(sizes: Shape) -> _Binding:
        values, arguments, memory_size, fresh_sizes, steps, outputs = evaluate(sizes)
        numbers = template.copy()
        numbers[positions] = values
        tables = (function(*given) for function, given in zip(functions, arguments, strict=True))
        return _Binding(numbers, memory_size, fresh_sizes, (*blanks, *tables), steps, outputs)

    return binding


def _after_callback(
    step: _PythonStep, geometries: Sequence[Geometry], slots: tuple[Any, ...]
) -> tuple[Any, ...]:
    reads = zip(step.reads, geometries, strict=True)
    result = step.function(*[source.array(slots, *geometry) for source, geometry in reads])
    changed = list(slots)
    is_in_arena = np.may_share_memory(result, slots[ARENA])  # which later tasks overwrite
    changed[step.slot] = result.copy() if is_in_arena else result
    for slot in step.finished:
        changed[slot] = None
    return tuple(changed)
