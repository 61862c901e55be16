"""The micro-kernels: rows of limbs times a plane of weights, added to int64 sums.

Both take a `Layout`. Their arrays are the limbs, each row's offset in them, and the sums, followed
by the panels of a dense plane, or by the starts, the entries and some private memory for a sparse
one. Sums are written in whole panels, and limbs may be read a vector beyond their end.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from fixtensor.fixedpoint.compiler.llvm import WORD, Builder, Value
from fixtensor.fixedpoint.native.products.weights import VECTORS

_HALF, _LANE = ir.IntType(16), ir.IntType(32)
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

    def __init__(self, code: Builder, lanes: int, limbs: int, is_native: bool) -> None:
        code.allow_wide_vectors()
        self._code, self._lanes, self._limbs, self._is_native = code, lanes, limbs, is_native
        self._vector, self._wide = ir.VectorType(_LANE, lanes), ir.VectorType(WORD, lanes)
        self._layout = Layout(*code.fields(len(Layout._fields)))
        self._left, self._offsets, self._sums = code.arrays(3)

    def dense(self) -> None:
        code, rows, together = self._code, self._layout.rows, rows_together(self._lanes)
        in_tiles = code.sub(rows, code.urem(rows, WORD(together)))
        for count, start, stop in [(together, WORD(0), in_tiles), (1, in_tiles, rows)]:
            with code.steps(start, stop, count) as first:
                self._dense_rows([code.add(first, WORD(i)) for i in range(count)])
        code.ret_void()

    def _dense_rows(self, rows: list[Value]) -> None:
        code, lanes, layout = self._code, self._lanes, self._layout
        starts, weights = self._starts(rows), code.variable(code.arrays(4)[3])
        with (
            self._unless_zero(starts),
            code.steps(WORD(0), layout.columns, VECTORS * lanes) as left,
        ):
            columns = [code.add(left, WORD(i * lanes)) for i in range(VECTORS)]
            targets = [[self._target(row, column) for column in columns] for row in rows]
            self._clear([target for row in targets for target in row])
            with self._each_run() as (offset, pairs):
                totals = [[self._zeros(VECTORS) for _ in limbs] for limbs in starts]
                with code.loop(pairs) as pair:
                    self._dense_pair(
                        starts, code.add(offset, code.mul(pair, WORD(PAIR))), weights, totals
                    )
                for row_targets, by_limb in zip(targets, totals, strict=True):
                    for target, cells in zip(row_targets, zip(*by_limb, strict=True), strict=True):
                        self._flush([code.load(cell) for cell in cells], target)

    def _dense_pair(
        self, starts: list[list[Value]], offset: Value, cursor: Value, totals: Any
    ) -> None:
        code, size, at = self._code, PAIR * self._lanes, self._code.load(cursor)
        weights = [self._load(code.offset(at, WORD(i * size))) for i in range(VECTORS)]
        for ahead in range(_PREFETCH_DISTANCE, _PREFETCH_DISTANCE + VECTORS * size, 64):
            address = code.gep(at, [WORD(ahead)], source_etype=ir.IntType(8))
            code.intrinsic("llvm.prefetch.p0", ir.VoidType(), address, _LANE(0), _LANE(3), _LANE(1))
        code.store(code.offset(at, WORD(VECTORS * size)), cursor)
        for limbs, by_limb in zip(starts, totals, strict=True):
            for start, cells in zip(limbs, by_limb, strict=True):
                pair = code.load(code.offset(start, offset), typ=_LANE, align=1)
                for cell, vector in zip(cells, weights, strict=True):
                    self._add_products(cell, code.splat(pair, self._lanes), vector)

    def sparse(self) -> None:
        """A lane for each row, so the limbs are transposed first, and the sums afterwards."""
        code, lanes, layout = self._code, self._lanes, self._layout
        starts, entries, block = code.arrays(6)[3:]
        held = code.local_memory(PAIR * lanes * lanes * self._limbs)

        def start_of(column: Value) -> Value:
            return code.zext(
                code.load(code.offset(starts, code.mul(column, WORD(4))), typ=_LANE), WORD
            )

        cleared = code.mul(layout.is_first, layout.rows)
        with (
            code.steps(WORD(0), cleared) as row,
            code.steps(WORD(0), layout.columns, lanes) as left,
        ):
            self._clear([self._target(row, left)])
        with code.steps(WORD(0), layout.rows, lanes) as first:
            last = code.sub(layout.rows, WORD(1))
            rows = [code.add(first, WORD(i)) for i in range(lanes)]
            limbs = self._starts([code.extreme("<", row, last) for row in rows])
            with self._unless_zero(limbs):
                self._transpose_rows(limbs, block)
                with code.steps(WORD(0), layout.columns, lanes) as left:
                    ends = start_of(left), start_of(code.add(left, WORD(lanes)))
                    with code.if_then(code.icmp_signed("<", *ends)):
                        with code.loop(WORD(lanes)) as lane:
                            column = code.add(left, lane)
                            ends = start_of(column), start_of(code.add(column, WORD(1)))
                            for limb, total in enumerate(self._column(entries, *ends, block)):
                                code.store(total, self._cell(held, lane, limb), align=4)
                        self._flush_columns(held, first, left)
        code.ret_void()

    def _transpose_rows(self, starts: list[list[Value]], block: Value) -> None:
        code, lanes, done = self._code, self._lanes, self._code.variable(WORD(0))
        with self._each_run() as (offset, pairs):
            with code.steps(WORD(0), pairs, lanes) as pair:
                at, first = (
                    code.add(offset, code.mul(pair, WORD(PAIR))),
                    code.add(code.load(done), pair),
                )
                for limb, rows in enumerate(zip(*starts, strict=True)):
                    square = self._transposed([self._load(code.offset(row, at)) for row in rows])
                    for i, vector in enumerate(square):
                        code.store(
                            vector, self._cell(block, code.add(first, WORD(i)), limb), align=4
                        )
            code.store(code.add(code.load(done), pairs), done)

    def _column(self, entries: Value, start: Value, end: Value, block: Value) -> list[Value]:
        code, totals = self._code, self._zeros(self._limbs)
        with code.steps(start, end) as index:
            entry = code.offset(entries, code.mul(index, WORD(8)))
            pair, weights = (code.load(code.offset(entry, WORD(i)), typ=_LANE) for i in (0, 4))
            for limb, total in enumerate(totals):
                rows = self._load(self._cell(block, code.zext(pair, WORD), limb))
                self._add_products(total, rows, code.splat(weights, self._lanes))
        return [code.load(total) for total in totals]

    def _flush_columns(self, held: Value, first: Value, left: Value) -> None:
        code = self._code
        for limb in range(self._limbs):
            cells = [self._cell(held, WORD(lane), limb) for lane in range(self._lanes)]
            for cell, row in zip(
                cells, self._transposed(list(map(self._load, cells))), strict=True
            ):
                code.store(row, cell, align=4)
        count = code.extreme("<", code.sub(self._layout.rows, first), WORD(self._lanes))
        with code.loop(count) as row:
            totals = [self._load(self._cell(held, row, limb)) for limb in range(self._limbs)]
            self._flush(totals, self._target(code.add(first, row), left))

    def _transposed(self, rows: list[Value]) -> list[Value]:
        """Each round of interleaving moves one bit of an index from the row to the lane."""
        half = self._lanes // 2
        orders = [
            [i + side * half + n * self._lanes for i in range(half) for n in (0, 1)]
            for side in (0, 1)
        ]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [self._code.picked(a, b, order) for a, b in pairs for order in orders]
        return rows

    def _cell(self, vectors: Value, index: Value, limb: int) -> Value:
        code = self._code
        position = code.add(code.mul(index, WORD(self._limbs)), WORD(limb))
        return code.offset(vectors, code.mul(position, WORD(PAIR * self._lanes)))

    def _starts(self, rows: list[Value]) -> list[list[Value]]:
        """Where each row's limbs begin."""
        code, stride = self._code, self._layout.limb_stride
        firsts = [code.offset(self._left, code.word(self._offsets, row)) for row in rows]
        return [[first, code.offset(first, stride)][: self._limbs] for first in firsts]

    def _target(self, row: Value, column: Value) -> Value:
        code = self._code
        offset = code.add(code.mul(row, self._layout.sums_stride), code.mul(column, WORD(8)))
        return code.offset(self._sums, offset)

    @contextmanager
    def _each_run(self) -> Iterator[tuple[Value, Value]]:
        code = self._code
        with code.loop(self._layout.run_count) as run:
            at = code.add(code.mul(run, WORD(2)), WORD(len(Layout._fields)))
            offset, pairs = (
                code.word(code.function.args[0], code.add(at, WORD(i))) for i in (0, 1)
            )
            yield offset, pairs

    @contextmanager
    def _unless_zero(self, starts: list[list[Value]]) -> Iterator[None]:
        """What lies just beyond a run is seen too, which at worst wastes a product."""
        code = self._code
        seen = code.variable(self._vector([1] * self._lanes))
        with code.if_then(code.icmp_signed("!=", self._layout.is_mostly_zero, WORD(0))):
            code.store(self._vector(None), seen)
            with (
                self._each_run() as (offset, pairs),
                code.steps(WORD(0), pairs, self._lanes) as pair,
            ):
                at = code.add(offset, code.mul(pair, WORD(PAIR)))
                for start in (start for limbs in starts for start in limbs):
                    code.store(code.or_(code.load(seen), self._load(code.offset(start, at))), seen)
        found = code.intrinsic(f"llvm.vector.reduce.or.v{self._lanes}i32", _LANE, code.load(seen))
        with code.if_then(code.icmp_signed("!=", found, _LANE(0))):
            yield

    def _zeros(self, count: int) -> list[Value]:
        return [self._code.variable(self._vector(None)) for _ in range(count)]

    def _load(self, address: Value) -> Value:
        return self._code.load(address, typ=self._vector, align=1)

    def _add_products(self, total: Value, a: Value, b: Value) -> None:
        """Each lane gains the dot product of two pairs. LLVM makes this one vpdpwssd if it can."""
        code = self._code
        if self._is_native:
            halves = [code.bitcast(x, ir.VectorType(_HALF, 2 * self._lanes)) for x in (a, b)]
            products = code.intrinsic(_DOT_PRODUCTS[self._lanes], self._vector, *halves)
        else:
            sixteen = self._vector([16] * self._lanes)
            lows = [code.ashr(code.shl(x, sixteen), sixteen) for x in (a, b)]
            highs = [code.ashr(x, sixteen) for x in (a, b)]
            products = code.add(code.mul(*lows), code.mul(*highs))
        code.store(code.add(code.load(total), products), total)

    def _clear(self, targets: list[Value]) -> None:
        with self._code.if_then(self._code.icmp_signed("!=", self._layout.is_first, WORD(0))):
            for target in targets:
                self._code.store(self._wide(None), target, align=8)

    def _flush(self, totals: list[Value], target: Value) -> None:
        code, layout = self._code, self._layout
        value = code.load(target, typ=self._wide, align=8)
        for total, shift in zip(
            totals, [layout.shift, code.add(layout.shift, layout.limb_bits)], strict=False
        ):
            shifted = code.shl(code.sext(total, self._wide), code.splat(shift, self._lanes))
            value = code.add(value, shifted)
        code.store(value, target, align=8)
