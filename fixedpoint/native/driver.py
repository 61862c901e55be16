"""The kernel that calls kernels. Every thread of a run is in it, and takes the next part in turn.

All is in int64s. Its layout is the number of parts and, for each, how many must be done before it
begins, and where its calls begin and end in the array of calls. A call is a kernel's address, its
layout's address, the number of its operands, and for each of those a slot and an offset in bytes.

Its report is shared: see `State`. Slot 0 stands for the thread's own memory.
"""

import ctypes
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from fixtensor.fixedpoint.compiler.llvm import POINTER, WORD, Builder, Value
from fixtensor.fixedpoint.shapes import Array

MOST_OPERANDS = 256
_SPINS = 100_000  # then a waiting thread lets others have its core


class State:
    """Positions in the report. The counters have cache lines of their own."""

    NEXT, DONE, FAULT, PAUSES, SLOTS = 0, 8, 16, 17, 24
    """`FAULT` holds the layout of a call that met one. `PAUSES` counts how often the driver has
    returned from a long wait, with the work unfinished. `SLOTS` are the ids of arrays."""


class Stretch:
    """Sweeps with no Python between them."""

    def __init__(self, parts: Sequence[tuple[int, int, int]], calls: Array, threads: int) -> None:
        never = len(parts) + 1, 0, 0  # where threads wait for the last parts to be done
        self._layout = np.append(len(parts), [*parts, never]).astype(np.int64).tobytes()
        self.calls, self.threads = calls, threads

    def drive(self, driver: Callable[..., None], state: Any, own: Array) -> None:
        """Return once all parts are done; or at a fault, when others may still be at work."""
        pauses = state[State.PAUSES]
        driver(self._layout, state, self.calls, own)
        while pauses != (pauses := state[State.PAUSES]):
            time.sleep(0)
            driver(self._layout, state, self.calls, own)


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
        parts, state, _ = code.function.args
        addresses = code.local_memory(8 * MOST_OPERANDS)
        fault, spins, count = code.variable(WORD(0)), code.variable(WORD(0)), code.word(parts, 0)
        cursor, done, culprit = (
            code.offset(state, WORD(8 * at)) for at in (State.NEXT, State.DONE, State.FAULT)
        )

        def shared(counter: Value) -> Value:
            return code.load_atomic(counter, "acquire", 8, typ=WORD)

        with code.loop_while(lambda: code.icmp_signed("<", code.load(spins), WORD(_SPINS))):
            code.store(code.add(code.load(spins), WORD(1)), spins)
            part, finished = shared(cursor), shared(done)
            first = code.mul(part, WORD(3))
            needed, start, end = (code.word(parts, code.add(first, WORD(i))) for i in (1, 2, 3))
            has_failed = code.icmp_signed("!=", shared(culprit), WORD(0))
            with code.if_then(code.or_(code.icmp_signed(">=", finished, count), has_failed)):
                code.ret_void()
            with code.if_then(code.icmp_signed(">=", finished, needed)):
                claim = code.cmpxchg(cursor, part, code.add(part, WORD(1)), "acq_rel", "acquire")
                with code.if_then(code.extract_value(claim, 1)):
                    at = code.variable(start)
                    with code.loop_while(lambda: code.icmp_signed("<", code.load(at), end)):
                        layout = _make_call(code, at, addresses, fault)
                        with code.if_then(code.icmp_signed("!=", code.load(fault), WORD(0))):
                            code.atomic_rmw("xchg", culprit, code.ptrtoint(layout, WORD), "release")
                            code.ret_void()
                    code.atomic_rmw("add", done, WORD(1), "acq_rel")
                    code.store(WORD(0), spins)
        code.atomic_rmw("add", code.offset(state, WORD(8 * State.PAUSES)), WORD(1), "monotonic")
        code.ret_void()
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
        parts = np.array([4, 0, 0, 14, 0, 14, 21, 2, 21, 28, 3, 28, 35, 5, 0, 0], np.int64)
        state = (ctypes.c_int64 * (State.SLOTS + 2))(*[0] * State.SLOTS, id(own), id(other))
        call(parts.tobytes(), state, calls, own)
        wanted = [(n, own.ctypes.data + n, other.ctypes.data + 7 - n) for n in range(1, 5)]
        is_right = seen == wanted and [state[State.DONE], state[State.FAULT]] == [2, 4]
        return "" if is_right else "the driver does not make the calls of its tape"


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
