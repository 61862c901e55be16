"""The kernel that calls kernels. Every thread of a run is in it, and takes one part after another.

Its layout is a `Head`, and its report the shared `State`. Its arrays are the `Record`s of some loop
nests, and the run's table of numbers. A part is a range of one nest's tiles, and waits until all
parts of the earlier nests are done. Each thread begins with a share of neighbouring parts, whose
weights and rows so stay in its own cache, and then helps with the others' shares.
"""

import ctypes
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from fixtensor.engine.tape.allocation import ARENA, LINE
from fixtensor.fixedpoint.formulas.cpu.jit import PlainSource
from fixtensor.fixedpoint.formulas.cpu.threads import CURRENT_JOB, YIELD_CORE
from fixtensor.fixedpoint.formulas.llvm import BYTE, POINTER, WORD, Builder, Value
from fixtensor.fixedpoint.shapes import Array

PRIVATE = -1  # in place of a slot: the thread's own memory, behind its cells
_SPINS = 5_000  # a few microseconds; then a waiting thread lets others have its core
_LINGERING_TURNS = 800  # a few tenths of a millisecond, if no other thread wants the core
_PARTS_A_THREAD = 12  # enough to end together
_MOST_SHARES = 16


class Role(IntEnum):
    """The calling thread is `ALONE` or a `LEADER`. It does all the work that is not shared."""

    ALONE, LEADER, HELPER = range(3)


class Head(NamedTuple):
    """Numbers in a layout, and values in the kernel that reads it."""

    role: Any
    thread: Any
    threads: Any
    nests: Any
    work_a_thread: Any
    """A nest with less for each is not shared."""
    work_a_part: Any
    """The most, unless one tile has more."""
    work_a_call: Any
    """After so much the driver returns, so that Python can handle signals and call it again."""
    arena_size: Any
    """Its position in the table, as for the next. Each thread's own memory follows the arena."""
    private_size: Any
    current_job: Any = ctypes.addressof(CURRENT_JOB)
    yield_core: Any = YIELD_CORE

    def encoded(self) -> bytes:
        return np.array(self, np.int64).tobytes()


class State:
    """Positions in the report. The counters have cache lines of their own."""

    SLOTS, DONE, OUTCOME, TAKEN = 0, 8, 16, 24
    """`SLOTS` is the id of a tuple of arrays. `OUTCOME` is 0, `ENDED`, or the label of a fault.
    From `TAKEN` on, each share has the number that follows its latest part."""
    LENGTH = TAKEN + 8 * _MOST_SHARES
    ENDED = -1


class Record(NamedTuple):
    """A loop nest. Its kernels' layouts and addresses lie in cells, in the thread's own memory.

    The first cells are the origin and the size of the present tile, for each loop in turn.
    """

    work: Any
    """A position in the table."""
    loops: Any
    """The innermost first: the positions in the table of its extent, and of its tiles' size."""
    cells: Any
    """For each, the position in the table of its first value."""
    slots: Any
    """A cell, and the slot whose array's address is added to it."""
    quotients: Any
    """For each tile, a = b // c, on cells."""
    products: Any
    """And then a = b + c * d."""
    calls: Any
    """A kernel's address, the first cells of its layout and of its addresses, and a label."""

    def encoded(self) -> list[int]:
        lists = [[(cell,) for cell in x] if x is self.cells else x for x in self[1:]]
        return [self.work, *map(len, lists), *itertools.chain(*itertools.chain(*lists))]


_ROW_WORDS = Record(0, loops=2, cells=1, slots=2, quotients=3, products=4, calls=4)


@dataclass(frozen=True)
class DriverSource(PlainSource):
    array_count = 2

    def assembly(self, name: str) -> str:
        code = Builder.for_kernel(name, self.array_count)
        _Emitter(code).emit()
        return str(code.module)

    def difference(self, call: Callable[..., None]) -> str:
        """It must make each call once, in order, with the right words, and stop at a fault."""
        seen, words = [], ctypes.POINTER(ctypes.c_int64)

        @ctypes.CFUNCTYPE(None, words, words, words)  # type: ignore[untyped-decorator]
        def probe(layout: Array, report: Array, addresses: Array) -> None:
            seen.append((*layout[:4], *addresses[:2]))
            report[0] = len(seen) == 20

        # The table holds each number at its own position. Cells 4 and 5 are addresses.
        record = Record(
            work=90,
            loops=[(7, 3), (4, 1)],
            cells=[0, 0, 0, 0, 0, 5, 10, 11, 2, 0],
            slots=[(5, PRIVATE), (6, 1)],
            quotients=[(9, 2, 8)],
            products=[(4, 6, 7, 9), (4, 4, 8, 0)],
            calls=[(ctypes.cast(probe, ctypes.c_void_p).value, 0, 4, 77)],
        )
        records, table = np.array(record.encoded() * 2, np.int64), np.arange(512)
        slots = np.zeros(512, np.uint8), np.zeros(8, np.uint8)
        state, calls = (ctypes.c_int64 * State.LENGTH)(id(slots)), 0
        while not state[State.OUTCOME] and (calls := calls + 1) < 9:
            call(Head(Role.ALONE, 1, 1, 2, 1, 30, 40, 64, 192).encoded(), state, records, table)
        private, given = slots[0].ctypes.data + 64 + 192 + 128, slots[1].ctypes.data
        wanted = [
            (
                column,
                min(3, 7 - column),
                row,
                1,
                given + 10 + row // 2 * 11 + 2 * column,
                private + 5,
            )
            for row in range(4)
            for column in (0, 3, 6)
        ]
        is_right = seen == (2 * wanted)[:20] and (calls, state[State.OUTCOME]) == (3, 77)
        return "" if is_right else "the driver does not make the calls of its tape"


class _Emitter:
    def __init__(self, code: Builder) -> None:
        self.code, self.head = code, Head(*code.fields(len(Head._fields)))
        self._records, self._table = code.arrays(2)
        self._state = state = code.function.args[1]
        self._taken, self._done, self._outcome = (
            code.offset(state, WORD(8 * at)) for at in (State.TAKEN, State.DONE, State.OUTCOME)
        )
        self._slots = code.offset(code.word(state, State.SLOTS, POINTER), WORD(tuple.__basicsize__))
        self._spins, self._spent, self._fault = (code.variable(WORD(0)) for _ in range(3))
        self._is_helper = code.icmp_signed("==", self.head.role, WORD(Role.HELPER))

    def emit(self) -> None:
        code, head = self.code, self.head
        with code.if_then(code.icmp_signed("==", head.role, WORD(Role.LEADER))):
            code.atomic_rmw(
                "xchg", code.inttoptr(head.current_job, POINTER), self._job, "monotonic"
            )
        earlier = code.mul(head.thread, self._number(head.private_size))
        own = code.add(self._number(head.arena_size), earlier)
        self._cells = code.offset(self._address_in(WORD(ARENA)), own)

        cursor, first_part = code.variable(self._records), code.variable(WORD(0))
        with code.loop(head.nests):
            record = self._read(cursor)
            first = code.load(first_part)
            code.store(code.add(first, self._take_parts(record, first)), first_part)
        with code.if_then(code.not_(self._is_helper)):
            with code.loop_while(lambda: self._is_below(self._done, code.load(first_part))):
                self._wait()
            code.atomic_rmw("xchg", self._outcome, WORD(State.ENDED), "release")
        self._leave()

    @property
    def _job(self) -> Value:
        """No other job has the address of this one's state while a helper holds it."""
        return self.code.ptrtoint(self._state, WORD)

    def _read(self, cursor: Value) -> Record:
        """Move past a record. Each of its lists comes as its address and its length."""
        code = self.code
        start, lists = code.load(cursor), []
        at = code.offset(start, WORD(8 * len(Record._fields)))
        for field, row_words in enumerate(_ROW_WORDS[1:], 1):
            lists.append((at, count := code.word(start, field), row_words))
            at = code.element(at, count, 8 * row_words)
        code.store(at, cursor)
        return Record(self._number(code.word(start, 0)), *lists)

    @contextmanager
    def _each(self, rows: tuple[Value, Value, int]) -> Iterator[tuple[Value, list[Value]]]:
        """Yield the number and the words of each row of one of a record's lists."""
        code, (start, count, row_words) = self.code, rows
        with code.steps(WORD(0), count) as number:
            row = code.element(start, number, 8 * row_words)
            yield number, [code.word(row, i) for i in range(row_words)]

    def _take_parts(self, record: Record, first: Value) -> Value:
        """Run parts of a nest until none is left, and return how many it has."""
        code, head = self.code, self.head
        tiles = code.variable(WORD(1))
        with self._each(record.loops) as (_, loop):
            code.store(code.mul(code.load(tiles), self._tile_count(*loop)), tiles)
        tiles = code.load(tiles)
        sharers = code.extreme("<", code.udiv(record.work, head.work_a_thread), head.threads)
        is_shared = code.icmp_signed(">", code.extreme("<", sharers, tiles), WORD(1))
        parts = code.select(is_shared, code.mul(sharers, WORD(_PARTS_A_THREAD)), WORD(1))
        parts = code.extreme(">", parts, code.udiv(record.work, head.work_a_part))
        parts = code.extreme("<", parts, tiles)

        shares = code.select(is_shared, code.extreme("<", sharers, WORD(_MOST_SHARES)), WORD(1))
        may_take, is_loaded = (
            code.or_(is_shared, code.not_(self._is_helper)),
            code.variable(WORD(0)),
        )
        with code.loop(code.select(may_take, shares, WORD(0))) as turn:
            share = code.urem(code.add(head.thread, turn), shares)
            ends = (code.add(first, x) for x in self._portion(share, shares, parts))
            with self._each_claimed(code.element(self._taken, share, LINE), first, *ends) as part:
                with code.if_then(code.not_(code.is_nonzero(code.load(is_loaded)))):
                    self._load_cells(record)
                    code.store(WORD(1), is_loaded)
                with code.steps(*self._portion(code.sub(part, first), parts, tiles)) as tile:
                    self._run_tile(record, tile)
                self._finish_part(code.udiv(record.work, parts))
        return parts

    def _portion(self, number: Value, count: Value, total: Value) -> tuple[Value, Value]:
        """The start and the stop of one of some even portions."""
        code = self.code
        start, stop = (
            code.udiv(code.mul(x, total), count) for x in (number, code.add(number, WORD(1)))
        )
        return start, stop

    @contextmanager
    def _each_claimed(
        self, taken: Value, first: Value, start: Value, stop: Value
    ) -> Iterator[Value]:
        """Yield the parts of a share that no other thread has, once all below `first` are done."""
        code = self.code

        def following(seen: Value) -> Value:
            return code.extreme(">", seen, start)  # a lower number is left from an earlier nest

        with code.loop_while(lambda: code.icmp_signed("<", following(self._shared(taken)), stop)):
            self._wait()
            part = following(seen := self._shared(taken))
            is_ready = code.not_(self._is_below(self._done, first))
            with code.if_then(code.and_(is_ready, code.icmp_signed("<", part, stop))):
                claim = code.cmpxchg(taken, seen, code.add(part, WORD(1)), "acq_rel", "acquire")
                with code.if_then(code.extract_value(claim, 1)):
                    yield part

    def _tile_count(self, extent_at: Value, tile_at: Value) -> Value:
        code, tile = self.code, self._number(tile_at)
        return code.udiv(code.add(self._number(extent_at), code.sub(tile, WORD(1))), tile)

    def _load_cells(self, record: Record) -> None:
        code = self.code
        with self._each(record.cells) as (cell, (position,)):
            self._set(cell, self._number(position))
        size = code.and_(code.add(code.mul(record.cells[1], WORD(8)), WORD(LINE - 1)), WORD(-LINE))
        with self._each(record.slots) as (_, (cell, slot)):
            is_private = code.icmp_signed("==", slot, WORD(PRIVATE))
            given = self._address_in(code.select(is_private, WORD(ARENA), slot))
            start = code.select(is_private, code.offset(self._cells, size), given)
            address = code.gep(start, [self._get(cell)], source_etype=BYTE)
            self._set(cell, code.ptrtoint(address, WORD))

    def _run_tile(self, record: Record, number: Value) -> None:
        code = self.code
        rest = code.variable(number)
        with self._each(record.loops) as (loop, (extent_at, tile_at)):
            count, tile = self._tile_count(extent_at, tile_at), self._number(tile_at)
            origin = code.mul(code.urem(so_far := code.load(rest), count), tile)
            code.store(code.udiv(so_far, count), rest)
            self._set(cell := code.mul(loop, WORD(2)), origin)
            remaining = code.sub(self._number(extent_at), origin)
            self._set(code.add(cell, WORD(1)), code.extreme("<", tile, remaining))
        with self._each(record.quotients) as (_, (a, b, c)):
            self._set(a, code.udiv(self._get(b), self._get(c)))
        with self._each(record.products) as (_, (a, b, c, d)):
            self._set(a, code.add(self._get(b), code.mul(self._get(c), self._get(d))))
        signature = ir.FunctionType(ir.VoidType(), [POINTER] * 3).as_pointer()
        with self._each(record.calls) as (_, (kernel, layout, addresses, label)):
            layout, addresses = (code.element(self._cells, cell, 8) for cell in (layout, addresses))
            code.call(code.inttoptr(kernel, signature), [layout, self._fault, addresses])
            with code.if_then(code.is_nonzero(code.load(self._fault))):
                code.atomic_rmw("xchg", self._outcome, label, "release")
                code.ret_void()

    def _finish_part(self, work: Value) -> None:
        code = self.code
        code.atomic_rmw("add", self._done, WORD(1), "acq_rel")
        code.store(WORD(0), self._spins)
        code.store(spent := code.add(code.load(self._spent), work), self._spent)
        with code.if_then(code.icmp_signed(">", spent, self.head.work_a_call)):
            code.ret_void()

    def _wait(self) -> None:
        """Take one turn of a loop that spins, or leave if the run has ended."""
        code = self.code
        with code.if_then(code.is_nonzero(self._shared(self._outcome))):
            self._leave()
        with code.if_then(code.icmp_signed(">", code.load(self._spins), WORD(_SPINS))):
            self._yield_core()
        code.store(code.add(code.load(self._spins), WORD(1)), self._spins)

    def _leave(self) -> None:
        """Waking a thread takes as long as a small layer. So a helper lingers, until a leader
        has posted the next job, and Python's lock is therefore free."""
        code = self.code
        with code.if_then(self._is_helper), code.loop(WORD(_LINGERING_TURNS)):
            current = code.inttoptr(self.head.current_job, POINTER)
            newest = code.load_atomic(current, "monotonic", 8, typ=WORD)
            with code.if_then(code.icmp_signed("!=", newest, self._job)):
                code.ret_void()
            self._yield_core()
        code.ret_void()

    def _yield_core(self) -> None:
        signature = ir.FunctionType(ir.VoidType(), []).as_pointer()
        self.code.call(self.code.inttoptr(self.head.yield_core, signature), [])

    def _shared(self, counter: Value) -> Value:
        return self.code.load_atomic(counter, "acquire", 8, typ=WORD)

    def _is_below(self, counter: Value, limit: Value) -> Value:
        return self.code.icmp_signed("<", self._shared(counter), limit)

    def _number(self, position: Value) -> Value:
        return self.code.word(self._table, position)

    def _address_in(self, slot: Value) -> Value:
        return self.code.data_of(self.code.word(self._slots, slot, POINTER))

    def _get(self, cell: Value) -> Value:
        return self.code.word(self._cells, cell)

    def _set(self, cell: Value, value: Value) -> None:
        self.code.store(value, self.code.element(self._cells, cell, 8))
