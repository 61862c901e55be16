"""The micro-kernels for sparse planes.

Their own arrays are the starts, the entries and some private memory. Each run is a whole segment.
"""

from fixtensor.fixedpoint.compiler.llvm import WORD, Value
from fixtensor.fixedpoint.native.products.kernels import HALF, LANE, PAIR, Emitter


class SparseEmitter(Emitter):
    array_count = 6

    def emit(self) -> None:
        code, layout = self.code, self.layout
        with (
            code.steps(WORD(0), code.mul(layout.is_first, layout.rows)) as row,
            code.steps(WORD(0), layout.columns, self.lanes) as left,
        ):
            self.clear([self.target(row, left)])
        self.add_entries()

    def add_entries(self) -> None:
        raise NotImplementedError

    def start_of(self, column: Value) -> Value:
        code = self.code
        return code.zext(code.load(code.element(self.plane[0], column, 4), typ=LANE), WORD)

    def entry(self, number: Value) -> tuple[Value, Value]:
        """Its term, and where its pair of weights lies."""
        code = self.code
        entry = code.element(self.plane[1], number, 8)
        return code.zext(code.load(entry, typ=LANE), WORD), code.offset(entry, WORD(4))


class ManyRowsEmitter(SparseEmitter):
    """A lane for each row, so the limbs are transposed first, and the sums afterwards."""

    @staticmethod
    def private_bytes(lanes: int, pairs: int, entries: int) -> int:
        return 2 * PAIR * lanes * (pairs + lanes)

    def add_entries(self) -> None:
        code, lanes, layout = self.code, self.lanes, self.layout
        last, held = code.sub(layout.rows, WORD(1)), code.local_memory(2 * PAIR * lanes * lanes)
        with code.steps(WORD(0), layout.rows, lanes) as first:
            rows = [code.extreme("<", code.add(first, WORD(i)), last) for i in range(lanes)]
            with self.unless_zero(starts := self.starts(rows)):
                self._transpose_limbs(starts)
                with code.steps(WORD(0), layout.columns, lanes) as left:
                    ends = self.start_of(left), self.start_of(code.add(left, WORD(lanes)))
                    with code.if_then(code.icmp_signed("<", *ends)):
                        with code.loop(WORD(lanes)) as lane:
                            for limb, total in enumerate(self._column(code.add(left, lane))):
                                code.store(total, self._cell(held, lane, limb), align=4)
                        self._flush_columns(held, first, left)

    def _transpose_limbs(self, starts: list[list[Value]]) -> None:
        code, done = self.code, self.code.variable(WORD(0))
        with self.each_run() as (offset, pairs):
            with code.steps(WORD(0), pairs, self.lanes) as pair:
                at = code.add(offset, code.mul(pair, WORD(PAIR)))
                block = self._cell(self.plane[2], code.add(code.load(done), pair), 0)
                for limb, rows in enumerate(zip(*starts, strict=True)):
                    self._transpose([code.offset(row, at) for row in rows], block, limb)
            code.store(code.add(code.load(done), pairs), done)

    def _column(self, column: Value) -> list[Value]:
        code, totals = self.code, self.zeros(self.limbs)
        with code.steps(self.start_of(column), self.start_of(code.add(column, WORD(1)))) as number:
            term, address = self.entry(number)
            weights = code.splat(code.load(address, typ=LANE), self.lanes)
            for limb, total in enumerate(totals):
                rows = self.load(self._cell(self.plane[2], code.lshr(term, WORD(1)), limb))
                self.add_products(total, rows, weights)
        return [code.load(total) for total in totals]

    def _flush_columns(self, held: Value, first: Value, left: Value) -> None:
        code = self.code
        for limb in range(self.limbs):
            self._transpose(
                [self._cell(held, WORD(i), limb) for i in range(self.lanes)], held, limb
            )
        count = code.extreme("<", code.sub(self.layout.rows, first), WORD(self.lanes))
        with code.loop(count) as row:
            totals = [self.load(self._cell(held, row, limb)) for limb in range(self.limbs)]
            self.flush(totals, self.target(code.add(first, row), left))

    def _transpose(self, sources: list[Value], block: Value, limb: int) -> None:
        """Each round of interleaving moves one bit of an index from the vector to the lane."""
        vectors, half = list(map(self.load, sources)), self.lanes // 2
        lower = [lane for i in range(half) for lane in (i, i + self.lanes)]
        orders = lower, [lane + half for lane in lower]
        for _ in range(half.bit_length()):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [self.code.picked(a, b, order) for a, b in pairs for order in orders]
        for index, vector in enumerate(vectors):
            self.code.store(vector, self._cell(block, WORD(index), limb), align=4)

    def _cell(self, block: Value, index: Value, limb: int) -> Value:
        size = PAIR * self.lanes
        return self.code.offset(
            self.code.element(block, index, self.limbs * size), WORD(limb * size)
        )


class FewRowsEmitter(SparseEmitter):
    """A running total over all entries has no branch to mispredict. Columns are its differences."""

    @staticmethod
    def private_bytes(lanes: int, pairs: int, entries: int) -> int:
        return 8 * (2 * pairs + entries + 1)

    def add_entries(self) -> None:
        code, layout = self.code, self.layout
        first, end = self.start_of(WORD(0)), self.start_of(layout.columns)
        with code.loop(layout.rows) as row, self.unless_zero(starts := self.starts([row])):
            totals = self._join_limbs(starts[0])

            def total_before(number: Value) -> Value:
                return code.element(totals, code.sub(number, first), 8)

            code.store(WORD(0), totals)
            total = code.variable(WORD(0))
            with code.steps(first, end) as number:
                term, address = self.entry(number)
                weight = code.add(*(self._half(address, WORD(i)) for i in (0, 1)))
                product = code.mul(code.word(self.plane[2], term), weight)
                code.store(so_far := code.add(code.load(total), product), total)
                code.store(so_far, total_before(code.add(number, WORD(1))))
            with code.loop(layout.columns) as column:
                ends = self.start_of(code.add(column, WORD(1))), self.start_of(column)
                own = code.sub(*(code.word(total_before(number), 0) for number in ends))
                target = self.target(row, column)
                code.store(code.add(code.word(target, 0), code.shl(own, layout.shift)), target)

    def _join_limbs(self, starts: list[Value]) -> Value:
        """Write the row as int64s to private memory. Returns where the rest of that begins."""
        code, cursor = self.code, self.code.variable(self.plane[2])
        with self.each_run() as (offset, pairs):
            terms, values = code.mul(pairs, WORD(2)), code.load(cursor)
            with code.loop(terms, self.lanes) as term:
                value, *higher = (self._half(code.offset(start, offset), term) for start in starts)
                for limb in higher:
                    value = code.add(value, code.shl(limb, self.layout.limb_bits))
                code.store(value, code.element(values, term, 8))
            code.store(code.element(values, terms, 8), cursor)
        return code.load(cursor)

    def _half(self, halves: Value, index: Value) -> Value:
        return self.code.sext(self.code.load(self.code.element(halves, index, 2), typ=HALF), WORD)
