"""The micro-kernels for dense planes, whose own array is the panels."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from fixtensor.engine.products.kernels import HALF, LANE, PAIR, Emitter
from fixtensor.engine.products.weights import UNCARRIED_BITS, VECTORS
from fixtensor.engine.tape.allocation import LINE
from fixtensor.fixedpoint.formulas.llvm import WORD, Value

_DOT_PRODUCTS = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}
_PREFETCH_DISTANCE = 2048  # bytes of weights
_MOST_LISTED = 256  # pairs
_MOST_CARRIES = 1 << UNCARRIED_BITS - 1  # each is below 2^(32 - UNCARRIED_BITS)

_Totals = list[list[list[Value]]]  # by row, limb and vector


def rows_together(lanes: int, limbs: int = 2) -> int:
    """As many as leave a few of the 2 * lanes vector registers free."""
    return 3 * lanes // 4 // limbs


class DenseEmitter(Emitter):
    """A few rows at a time stay in the nearest cache, while all panels pass by."""

    array_count = 6

    def emit(self) -> None:
        code, rows, start = self.code, self.layout.rows, WORD(0)
        for count in self._row_counts():
            stop = code.sub(rows, code.urem(code.sub(rows, start), WORD(count)))
            with code.steps(start, stop, count) as first:
                self._rows([code.add(first, WORD(i)) for i in range(count)])
            start = stop

    def _row_counts(self) -> list[int]:
        together = rows_together(self.lanes, self.limbs)
        return sorted({together, 2 * together // 3, together // 3, 2, 1}, reverse=True)

    def _rows(self, rows: list[Value]) -> None:
        code, starts, cursor = self.code, self.starts(rows), self.code.variable(self.plane[0])
        count, size = self.layout.run_count, VECTORS * self.lanes * PAIR
        with code.steps(WORD(0), self.layout.columns, VECTORS * self.lanes) as left:
            targets = self._targets(rows, left)
            self.clear([target for row in targets for target in row])
            with (
                code.steps(WORD(0), count, _MOST_CARRIES) as first,
                self._adding_to(targets) as totals,
                self._carrying(first, totals, targets) as (offset, pairs),
                code.loop(pairs) as pair,
            ):
                weights = code.load(cursor)
                for ahead in range(_PREFETCH_DISTANCE, _PREFETCH_DISTANCE + size, LINE):
                    code.prefetch(weights, ahead)
                code.store(code.offset(weights, WORD(size)), cursor)
                self._pair(starts, code.add(offset, code.mul(pair, WORD(PAIR))), weights, totals)

    @contextmanager
    def _carrying(
        self, first: Value, totals: _Totals, targets: list[list[Value]]
    ) -> Iterator[tuple[Value, Value]]:
        """Some runs. Between them, the totals' high bits move to words of their own, which costs a
        third of what widening them would."""
        code, limb_bits = self.code, self.layout.limb_bits
        count = code.extreme("<", code.sub(self.layout.run_count, first), WORD(_MOST_CARRIES))
        kept = [code.add(limb_bits, WORD(UNCARRIED_BITS)), WORD(UNCARRIED_BITS)][-self.limbs :]
        shifts = [code.splat(code.trunc(bits, LANE), self.lanes) for bits in kept]
        ones = self.vector([1] * self.lanes)
        masks = [code.sub(code.shl(ones, shift), ones) for shift in shifts]
        carries = [self.zeros(VECTORS) for _ in targets]
        with code.loop(count) as number:
            with code.if_then(code.icmp_signed(">", number, WORD(0))):
                for row_carries, by_limb in zip(carries, totals, strict=True):
                    for cells, shift, mask in zip(by_limb, shifts, masks, strict=True):
                        for carry, cell in zip(row_carries, cells, strict=True):
                            total = code.load(cell)
                            code.store(code.add(code.load(carry), code.ashr(total, shift)), carry)
                            code.store(code.and_(total, mask), cell)
            yield self.run(code.add(first, number))
        # Sums are modulo 2^64, and LLVM leaves a longer shift undefined.
        is_in_reach = code.icmp_signed("<", place := code.add(self.layout.shift, kept[0]), WORD(64))
        with code.if_then(code.and_(code.icmp_signed(">", count, WORD(1)), is_in_reach)):
            for row_carries, row_targets in zip(carries, targets, strict=True):
                for carry, target in zip(row_carries, row_targets, strict=True):
                    self.flush([code.load(carry)], target, place)

    def _targets(self, rows: list[Value], left: Value) -> list[list[Value]]:
        columns = [self.code.add(left, WORD(i * self.lanes)) for i in range(VECTORS)]
        return [[self.target(row, column) for column in columns] for row in rows]

    @contextmanager
    def _adding_to(self, targets: list[list[Value]]) -> Iterator[_Totals]:
        totals = [[self.zeros(VECTORS) for _ in range(self.limbs)] for _ in targets]
        yield totals
        for row_targets, by_limb in zip(targets, totals, strict=True):
            for target, *cells in zip(row_targets, *by_limb, strict=True):
                self.flush([self.code.load(cell) for cell in cells], target)

    def _pair(self, starts: list[list[Value]], offset: Value, at: Value, totals: _Totals) -> None:
        code = self.code
        weights = [self.load(code.offset(at, WORD(i * PAIR * self.lanes))) for i in range(VECTORS)]
        for limbs, by_limb in zip(starts, totals, strict=True):
            for start, cells in zip(limbs, by_limb, strict=True):
                pair = code.splat(
                    code.load(code.offset(start, offset), typ=LANE, align=1), self.lanes
                )
                for cell, vector in zip(cells, weights, strict=True):
                    code.store(code.add(code.load(cell), self._dot_products(pair, vector)), cell)

    def _dot_products(self, a: Value, b: Value) -> Value:
        """Of the two pairs in each lane. LLVM joins this and a sum in one vpdpwssd if it can."""
        code = self.code
        if self.is_native:
            halves = [code.bitcast(x, ir.VectorType(HALF, 2 * self.lanes)) for x in (a, b)]
            return code.intrinsic(_DOT_PRODUCTS[self.lanes], self.vector, *halves)
        sixteen = self.vector([16] * self.lanes)
        lows = [code.ashr(code.shl(x, sixteen), sixteen) for x in (a, b)]
        highs = [code.ashr(x, sixteen) for x in (a, b)]
        return code.add(code.mul(*lows), code.mul(*highs))


class OutliersEmitter(DenseEmitter):
    """For the higher limbs, which few values reach: it lists their pairs, and takes only those."""

    def _row_counts(self) -> list[int]:
        """The more rows share a list, the more zeros it has."""
        together = rows_together(self.lanes)
        return sorted({together, together // 2, 2, 1}, reverse=True)

    def _rows(self, rows: list[Value]) -> None:
        code, starts, width = self.code, self.starts(rows), VECTORS * self.lanes
        with code.steps(
            WORD(0), code.mul(self.layout.is_first, self.layout.columns), width
        ) as left:
            self.clear([target for row in self._targets(rows, left) for target in row])
        all_pairs, done = code.variable(WORD(0)), code.variable(WORD(0))
        with self.each_run() as (_, pairs):
            code.store(code.add(code.load(all_pairs), pairs), all_pairs)
        with self.each_run() as (offset, pairs):
            weights = code.element(self.plane[0], code.load(done), PAIR * width)
            code.store(code.add(code.load(done), pairs), done)
            with code.steps(WORD(0), pairs, _MOST_LISTED) as first:
                end = code.extreme("<", code.add(first, WORD(_MOST_LISTED)), pairs)
                listed, count = self._listed(starts, offset, first, end)
                columns = code.select(
                    code.icmp_signed(">", count, WORD(0)), self.layout.columns, count
                )
                with (
                    code.steps(WORD(0), columns, width) as left,
                    self._adding_to(self._targets(rows, left)) as totals,
                    code.loop(count) as number,
                ):
                    place = code.word(listed, number)
                    panel = code.element(weights, code.mul(left, code.load(all_pairs)), PAIR)
                    self._pair(
                        starts, code.add(offset, place), code.element(panel, place, width), totals
                    )

    def _listed(
        self, starts: list[list[Value]], offset: Value, first: Value, end: Value
    ) -> tuple[Value, Value]:
        """Where in a run the pairs lie that are not zero, in bytes; and how many there are."""
        code = self.code
        listed, count = code.local_memory(8 * (_MOST_LISTED + 1)), code.variable(WORD(0))
        with code.steps(first, end, self.lanes) as pair:
            bits = self.nonzero_pairs(starts, code.add(offset, code.mul(pair, WORD(PAIR))))
            rest = code.variable(bits)
            with code.loop_while(lambda: code.icmp_signed("!=", code.load(rest), WORD(0))):
                bits = code.load(rest)
                found, so_far = code.add(pair, code.cttz(bits, ir.IntType(1)(1))), code.load(count)
                code.store(code.mul(found, WORD(PAIR)), code.element(listed, so_far, 8))
                code.store(
                    code.add(so_far, code.zext(code.icmp_signed("<", found, end), WORD)), count
                )
                code.store(code.and_(bits, code.sub(bits, WORD(1))), rest)
        return listed, code.load(count)
