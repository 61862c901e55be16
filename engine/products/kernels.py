"""What the micro-kernels share.

Each adds rows of limbs times a plane of weights to int64 sums, and takes a `Layout`. Its arrays are
two planes of limbs, each row's offset in those, the runs, the sums, and then the plane's own. A run
is its offset from the start of a row, and its number of pairs. Sums are written in whole panels,
and limbs may be read a vector beyond their end.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from fixtensor.fixedpoint.formulas.llvm import WORD, Builder, Value

HALF, LANE = ir.IntType(16), ir.IntType(32)
PAIR = 4  # bytes


class Layout(NamedTuple):
    rows: Any
    columns: Any
    sums_stride: Any
    """In bytes."""
    limb_bits: Any
    shift: Any
    """Applied to the products before they are added."""
    is_first: Any
    """Whether the sums start from zero."""
    run_count: Any


class Emitter:
    """`is_native` allows the processor's own instruction; else the code runs anywhere."""

    array_count: int

    def __init__(self, code: Builder, lanes: int, limbs: int, is_native: bool) -> None:
        code.allow_wide_vectors()
        self.code, self.lanes, self.limbs, self.is_native = code, lanes, limbs, is_native
        self.vector, self._wide = ir.VectorType(LANE, lanes), ir.VectorType(WORD, lanes)
        self.layout = Layout(*code.fields(len(Layout._fields)))
        arrays = code.arrays(self.array_count)
        self._left, (self._offsets, self._runs, self._sums, *self.plane) = (
            arrays[:limbs],
            arrays[2:],
        )

    def emit(self) -> None:
        raise NotImplementedError

    @staticmethod
    def private_bytes(lanes: int, pairs: int, entries: int) -> int:
        return 0

    def starts(self, rows: list[Value]) -> list[list[Value]]:
        """Where each row's limbs begin."""
        offsets = [self.code.word(self._offsets, row) for row in rows]
        return [[self.code.offset(plane, offset) for plane in self._left] for offset in offsets]

    def target(self, row: Value, column: Value) -> Value:
        start = self.code.offset(self._sums, self.code.mul(row, self.layout.sums_stride))
        return self.code.element(start, column, 8)

    def run(self, number: Value) -> tuple[Value, Value]:
        run = self.code.element(self._runs, number, 16)
        return self.code.word(run, 0), self.code.word(run, 1)

    @contextmanager
    def each_run(self) -> Iterator[tuple[Value, Value]]:
        with self.code.loop(self.layout.run_count) as number:
            yield self.run(number)

    def nonzero_pairs(self, starts: list[list[Value]], offset: Value) -> Value:
        """A bit for each of a vector of pairs, set unless it is zero in all these rows' limbs."""
        code = self.code
        vectors = [self.load(code.offset(start, offset)) for limbs in starts for start in limbs]
        found = code.icmp_signed("!=", functools.reduce(code.or_, vectors), self.vector(None))
        return code.zext(code.bitcast(found, ir.IntType(self.lanes)), WORD)

    def zeros(self, count: int) -> list[Value]:
        return [self.code.variable(self.vector(None)) for _ in range(count)]

    def load(self, address: Value) -> Value:
        return self.code.load(address, typ=self.vector, align=1)

    def clear(self, targets: list[Value]) -> None:
        with self.code.if_then(self.code.icmp_signed("!=", self.layout.is_first, WORD(0))):
            for target in targets:
                self.code.store(self._wide(None), target, align=8)

    def flush(self, totals: list[Value], target: Value, place: Value = None) -> None:
        """Add a vector of int32 sums for each limb to the int64 ones, by default at `shift`."""
        code, shift = self.code, self.layout.shift if place is None else place
        value = code.load(target, typ=self._wide, align=8)
        for total in totals:
            shifted = code.shl(code.sext(total, self._wide), code.splat(shift, self.lanes))
            value, shift = code.add(value, shifted), code.add(shift, self.layout.limb_bits)
        code.store(value, target, align=8)
