"""The kernel that calls kernels. Every thread of a run is in it, and takes the next part in turn.

All is in int64s. Its layout is a `_Head`, and then each `Part`. A call is a kernel's address, its
layout's address, the number of its operands, and for each of those a slot and an offset in bytes.

Its report is shared: see `State`. Slot 0 stands for the thread's own memory.
"""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from fixtensor.fixedpoint.compiler.cpu.threads import BELL, GIVE_WAY
from fixtensor.fixedpoint.compiler.llvm import POINTER, WORD, Builder, Value
from fixtensor.fixedpoint.shapes import Array

MOST_OPERANDS = 256
_SPINS = 5_000  # a few microseconds; then a waiting thread lets others have its core
_LINGERING_TURNS = 800  # a few tenths of a millisecond, if no other thread wants the core


class Part(NamedTuple):
    """The calls from `start` to `end` in their array. They wait until `needed` parts are done."""

    needed: int
    start: int
    end: int


class Role(IntEnum):
    """Waking a thread takes as long as a small layer. So a helper that is done lingers until the
    bell rings for other work. A leader rings it from here, when Python's lock is free to take."""

    ALONE, LEADER, HELPER = range(3)


class _Head(NamedTuple):
    """Numbers in a layout, and values in the kernel that reads it."""

    role: Any
    bell: Any
    give_way: Any
    part_count: Any


class State:
    """Positions in the report. The counters have cache lines of their own."""

    NEXT, DONE, FAULT, SLOTS = 0, 8, 16, 24
    """`FAULT` holds the layout of a call that met one. `SLOTS` are the ids of arrays."""


class Stretch:
    """Sweeps with no Python between them."""

    def __init__(self, parts: Sequence[Part], calls: Array, threads: int) -> None:
        roles = [Role.LEADER, Role.HELPER] if threads > 1 else [Role.ALONE]
        self._layouts = [_layout(role, parts) for role in roles]
        self.calls, self.threads = calls, threads

    def drive(self, driver: Callable[..., None], state: Any, own: Array, thread: int) -> None:
        """Return once all parts are done; or at a fault, when others may still be at work."""
        driver(self._layouts[thread > 0], state, self.calls, own)


def _layout(role: Role, parts: Sequence[Part]) -> bytes:
    never = Part(len(parts) + 1, 0, 0)  # where threads wait for the last parts to be done
    head = _Head(role, ctypes.addressof(BELL), GIVE_WAY, len(parts))
    return np.array([*itertools.chain(head, *parts, never)], np.int64).tobytes()


@dataclass(frozen=True)
class DriverSource:
    array_count = 2

    @property
    def description(self) -> object:
        return self

    @property
    def bounds(self) -> list[int]:
        return []

    def assembly(self, name: str) -> str:
        code = Builder.for_kernel(name, 2)
        layout, state, _ = code.function.args
        head = _Head(*code.fields(len(_Head._fields)))
        parts = code.element(layout, WORD(len(head)), 8)
        addresses = code.local_memory(8 * MOST_OPERANDS)
        fault, spins = code.variable(WORD(0)), code.variable(WORD(0))
        cursor, done, culprit = (
            code.offset(state, WORD(8 * at)) for at in (State.NEXT, State.DONE, State.FAULT)
        )

        def shared(counter: Value) -> Value:
            return code.load_atomic(counter, "acquire", 8, typ=WORD)

        this_work = code.ptrtoint(state, WORD)  # no other has that address while a helper holds it
        with code.if_then(code.icmp_signed("==", head.role, WORD(Role.LEADER))):
            code.atomic_rmw("xchg", code.inttoptr(head.bell, POINTER), this_work, "monotonic")
        with code.loop_while(lambda: ir.IntType(1)(True)):
            with code.if_then(code.icmp_signed(">", code.load(spins), WORD(_SPINS))):
                _give_way(code, head)
            code.store(code.add(code.load(spins), WORD(1)), spins)
            part, finished = shared(cursor), shared(done)
            record = code.element(parts, part, 8 * len(Part._fields))
            needed, start, end = (code.word(record, i) for i in range(len(Part._fields)))
            is_done = code.icmp_signed(">=", finished, head.part_count)
            has_failed = code.icmp_signed("!=", shared(culprit), WORD(0))
            with code.if_then(code.or_(is_done, has_failed)):
                with code.if_then(code.icmp_signed("==", head.role, WORD(Role.HELPER))):
                    _linger(code, head, this_work)
                code.ret_void()
            with code.if_then(code.icmp_signed(">=", finished, needed)):
                claim = code.cmpxchg(cursor, part, code.add(part, WORD(1)), "acq_rel", "acquire")
                with code.if_then(code.extract_value(claim, 1)):
                    at = code.variable(start)
                    with code.loop_while(lambda: code.icmp_signed("<", code.load(at), end)):
                        called = _make_call(code, at, addresses, fault)
                        with code.if_then(code.icmp_signed("!=", code.load(fault), WORD(0))):
                            code.atomic_rmw("xchg", culprit, code.ptrtoint(called, WORD), "release")
                            code.ret_void()
                    code.atomic_rmw("add", done, WORD(1), "acq_rel")
                    code.store(WORD(0), spins)
        code.unreachable()
        return str(code.module)

    def difference(self, call: Callable[..., None]) -> str:
        """It must make each call once, in order, with the right addresses, and stop at a fault."""
        seen, words = [], ctypes.POINTER(ctypes.c_int64)

        @ctypes.CFUNCTYPE(None, ctypes.c_int64, words, words)  # type: ignore[untyped-decorator]
        def probe(layout: int, report: Array, addresses: Array) -> None:
            seen.append((layout, *addresses[:2]))
            report[0] = layout == 4

        own, other = np.zeros(8, np.uint8), np.zeros(8, np.uint8)
        address = ctypes.cast(probe, ctypes.c_void_p).value
        calls = np.array([[address, n, 2, 0, n, 1, 7 - n] for n in range(1, 6)], np.int64)
        parts = [Part(0, 0, 14), Part(0, 14, 21), Part(2, 21, 28), Part(3, 28, 35)]
        state = (ctypes.c_int64 * (State.SLOTS + 2))(*[0] * State.SLOTS, id(own), id(other))
        call(_layout(Role.ALONE, parts), state, calls, own)
        wanted = [(n, own.ctypes.data + n, other.ctypes.data + 7 - n) for n in range(1, 5)]
        is_right = seen == wanted and [state[State.DONE], state[State.FAULT]] == [2, 4]
        return "" if is_right else "the driver does not make the calls of its tape"


def _linger(code: Builder, head: _Head, this_work: Value) -> None:
    with code.loop(WORD(_LINGERING_TURNS)):
        newest = code.load_atomic(code.inttoptr(head.bell, POINTER), "monotonic", 8, typ=WORD)
        with code.if_then(code.icmp_signed("!=", newest, this_work)):
            code.ret_void()
        _give_way(code, head)


def _give_way(code: Builder, head: _Head) -> None:
    signature = ir.FunctionType(ir.VoidType(), [])
    code.call(code.inttoptr(head.give_way, signature.as_pointer()), [])


def _make_call(code: Builder, at: Value, addresses: Value, fault: Value) -> Value:
    """Make the call that the cursor `at` points to, and move past it. Returns its layout."""
    calls, own = code.arrays(2)
    slots = code.offset(code.function.args[1], WORD(8 * State.SLOTS))
    record = code.element(calls, code.load(at), 8)
    count, layout = code.word(record, 2), code.word(record, 1, POINTER)
    with code.loop(count) as operand:
        pair = code.element(record, operand, 16)
        slot = code.word(pair, 3)
        given = code.data_of(code.word(slots, slot, POINTER))
        start = code.select(code.icmp_signed("==", slot, WORD(0)), own, given)
        address = code.gep(start, [code.word(pair, 4)], source_etype=ir.IntType(8))
        code.store(address, code.element(addresses, operand, 8))
    signature = ir.FunctionType(ir.VoidType(), [POINTER] * 3)
    kernel = code.inttoptr(code.word(record, 0), signature.as_pointer())
    code.call(kernel, [layout, fault, addresses])
    code.store(code.add(code.load(at), code.add(code.mul(count, WORD(2)), WORD(3))), at)
    return layout
