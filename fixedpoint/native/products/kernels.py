"""The micro-kernel for dense planes, and what it shares with those for sparse ones.

Each adds rows of limbs times a plane of weights to int64 sums, and takes a `Layout`. Its arrays are
the limbs, each row's offset in them, the sums, and then the plane's own. Sums are written in whole
panels, and limbs may be read a vector beyond their end.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from fixtensor.fixedpoint.compiler.llvm import BYTE, WORD, Builder, Value
from fixtensor.fixedpoint.native.memory import LINE
from fixtensor.fixedpoint.native.products.weights import VECTORS

HALF, LANE = ir.IntType(16), ir.IntType(32)
PAIR = 4  # bytes
_DOT_PRODUCTS = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}
_PREFETCH_DISTANCE = 2048  # bytes of weights


class Layout(NamedTuple):
    rows: Any
    columns: Any
    limb_stride: Any
    """In bytes, as is the next."""
    sums_stride: Any
    limb_bits: Any
    shift: Any
    """Applied to the products before they are added."""
    is_first: Any
    """Whether the sums start from zero."""
    is_mostly_zero: Any
    """Whether it pays to look for rows whose limbs are all zero. Never so for the first."""
    run_count: Any

    def encoded(self, runs: Sequence[tuple[int, int]]) -> bytes:
        """Each run is its offset from the start of a row, and its number of pairs."""
        return np.array([*self, *(word for run in runs for word in run)], np.int64).tobytes()


def rows_together(lanes: int) -> int:
    """As many as leave a few of the 2 * lanes vector registers free."""
    return 3 * lanes // 8


class Emitter:
    """`is_native` allows the processor's own instruction; else the code runs anywhere."""

    array_count: int

    def __init__(self, code: Builder, lanes: int, limbs: int, is_native: bool) -> None:
        code.allow_wide_vectors()
        self.code, self.lanes, self.limbs, self._is_native = code, lanes, limbs, is_native
        self.vector, self._wide = ir.VectorType(LANE, lanes), ir.VectorType(WORD, lanes)
        self.layout = Layout(*code.fields(len(Layout._fields)))
        self._left, self._offsets, self._sums, *self.plane = code.arrays(self.array_count)

    def emit(self) -> None:
        raise NotImplementedError

    @staticmethod
    def private_bytes(lanes: int, pairs: int, entries: int) -> int:
        return 0

    def starts(self, rows: list[Value]) -> list[list[Value]]:
        """Where each row's limbs begin."""
        code, stride = self.code, self.layout.limb_stride
        firsts = [code.offset(self._left, code.word(self._offsets, row)) for row in rows]
        return [[first, code.offset(first, stride)][: self.limbs] for first in firsts]

    def target(self, row: Value, column: Value) -> Value:
        start = self.code.offset(self._sums, self.code.mul(row, self.layout.sums_stride))
        return self.code.element(start, column, 8)

    @contextmanager
    def each_run(self) -> Iterator[tuple[Value, Value]]:
        code = self.code
        runs = code.offset(code.function.args[0], WORD(8 * len(Layout._fields)))
        with code.loop(self.layout.run_count) as number:
            run = code.element(runs, number, 16)
            yield code.word(run, 0), code.word(run, 1)

    @contextmanager
    def unless_zero(self, starts: list[list[Value]]) -> Iterator[None]:
        """What lies just beyond a run is seen too, which at worst wastes a product."""
        code = self.code
        seen = code.variable(self.vector([1] * self.lanes))
        with code.if_then(code.icmp_signed("!=", self.layout.is_mostly_zero, WORD(0))):
            code.store(self.vector(None), seen)
            with self.each_run() as (offset, pairs), code.steps(WORD(0), pairs, self.lanes) as pair:
                for start in (start for limbs in starts for start in limbs):
                    pairs = self.load(code.element(code.offset(start, offset), pair, PAIR))
                    code.store(code.or_(code.load(seen), pairs), seen)
        found = code.intrinsic(f"llvm.vector.reduce.or.v{self.lanes}i32", LANE, code.load(seen))
        with code.if_then(code.icmp_signed("!=", found, LANE(0))):
            yield

    def zeros(self, count: int) -> list[Value]:
        return [self.code.variable(self.vector(None)) for _ in range(count)]

    def load(self, address: Value) -> Value:
        return self.code.load(address, typ=self.vector, align=1)

    def add_products(self, total: Value, a: Value, b: Value) -> None:
        """Each lane gains the dot product of two pairs. LLVM makes this one vpdpwssd if it can."""
        code = self.code
        if self._is_native:
            halves = [code.bitcast(x, ir.VectorType(HALF, 2 * self.lanes)) for x in (a, b)]
            products = code.intrinsic(_DOT_PRODUCTS[self.lanes], self.vector, *halves)
        else:
            sixteen = self.vector([16] * self.lanes)
            lows = [code.ashr(code.shl(x, sixteen), sixteen) for x in (a, b)]
            highs = [code.ashr(x, sixteen) for x in (a, b)]
            products = code.add(code.mul(*lows), code.mul(*highs))
        code.store(code.add(code.load(total), products), total)

    def clear(self, targets: list[Value]) -> None:
        with self.code.if_then(self.code.icmp_signed("!=", self.layout.is_first, WORD(0))):
            for target in targets:
                self.code.store(self._wide(None), target, align=8)

    def flush(self, totals: list[Value], target: Value) -> None:
        """Add a vector of int32 sums for each limb to the int64 ones."""
        code, shift = self.code, self.layout.shift
        value = code.load(target, typ=self._wide, align=8)
        for total in totals:
            shifted = code.shl(code.sext(total, self._wide), code.splat(shift, self.lanes))
            value, shift = code.add(value, shifted), code.add(shift, self.layout.limb_bits)
        code.store(value, target, align=8)


class DenseEmitter(Emitter):
    """A few rows at a time stay in the nearest cache, while all panels pass by."""

    array_count = 4

    def emit(self) -> None:
        code, rows, together = self.code, self.layout.rows, rows_together(self.lanes)
        in_tiles = code.sub(rows, code.urem(rows, WORD(together)))
        for count, start, stop in [(together, WORD(0), in_tiles), (1, in_tiles, rows)]:
            with code.steps(start, stop, count) as first:
                self._rows([code.add(first, WORD(i)) for i in range(count)])

    def _rows(self, rows: list[Value]) -> None:
        code, lanes, width = self.code, self.lanes, VECTORS * self.lanes
        starts, cursor = self.starts(rows), code.variable(self.plane[0])
        with self.unless_zero(starts), code.steps(WORD(0), self.layout.columns, width) as left:
            columns = [code.add(left, WORD(i)) for i in range(0, width, lanes)]
            targets = [[self.target(row, column) for column in columns] for row in rows]
            self.clear([target for row in targets for target in row])
            with self.each_run() as (offset, pairs):
                totals = [[self.zeros(VECTORS) for _ in limbs] for limbs in starts]
                with code.loop(pairs) as pair:
                    self._pair(starts, code.add(offset, code.mul(pair, WORD(PAIR))), cursor, totals)
                for row_targets, by_limb in zip(targets, totals, strict=True):
                    for target, *cells in zip(row_targets, *by_limb, strict=True):
                        self.flush([code.load(cell) for cell in cells], target)

    def _pair(self, starts: list[list[Value]], offset: Value, cursor: Value, totals: Any) -> None:
        code, size, at = self.code, PAIR * self.lanes, self.code.load(cursor)
        weights = [self.load(code.offset(at, WORD(i * size))) for i in range(VECTORS)]
        for ahead in range(_PREFETCH_DISTANCE, _PREFETCH_DISTANCE + VECTORS * size, LINE):
            address = code.gep(at, [WORD(ahead)], source_etype=BYTE)
            code.intrinsic("llvm.prefetch.p0", ir.VoidType(), address, LANE(0), LANE(3), LANE(1))
        code.store(code.offset(at, WORD(VECTORS * size)), cursor)
        for limbs, by_limb in zip(starts, totals, strict=True):
            for start, cells in zip(limbs, by_limb, strict=True):
                pair = code.load(code.offset(start, offset), typ=LANE, align=1)
                for cell, vector in zip(cells, weights, strict=True):
                    self.add_products(cell, code.splat(pair, self.lanes), vector)
