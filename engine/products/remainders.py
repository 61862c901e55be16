"""The micro-kernels for sparse planes. They join a value's limbs again, and multiply it whole.

Their own arrays are the starts, the entries and some private memory. Each run is a whole segment.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from fixtensor.engine.products.kernels import LANE, Emitter
from fixtensor.fixedpoint.formulas.llvm import WORD, Value

_ROW_VECTORS = 2  # that share the work of reading an entry


class SparseEmitter(Emitter):
    own_arrays = 3

    def emit(self) -> None:
        self.clear()
        self.add_entries()

    def add_entries(self) -> None:
        raise NotImplementedError

    def start_of(self, column: Value) -> Value:
        code = self.code
        return code.zext(code.load(code.element(self.plane[0], column, 4), typ=LANE), WORD)

    def entry(self, number: Value) -> tuple[Value, Value]:
        """Its term and its weight."""
        code = self.code
        entry = code.element(self.plane[1], number, 8)
        term, weight = (code.load(code.offset(entry, WORD(at)), typ=LANE) for at in (0, 4))
        return code.zext(term, WORD), weight

    @contextmanager
    def unless_zero(self, starts: list[list[Value]]) -> Iterator[None]:
        """What lies just beyond a run is seen too, which at worst wastes a product."""
        code = self.code
        seen = code.variable(WORD(0))
        with self.each_run() as (offset, steps):
            step = code.variable(WORD(0))

            def is_open() -> Value:
                is_zero = code.icmp_signed("==", code.load(seen), WORD(0))
                return code.and_(is_zero, code.icmp_signed("<", code.load(step), steps))

            with code.loop_while(is_open):
                code.store(self.nonzero_steps(starts, self.after(offset, code.load(step))), seen)
                code.store(code.add(code.load(step), WORD(self.steps_a_vector)), step)
        with code.if_then(code.icmp_signed("!=", code.load(seen), WORD(0))):
            yield

    @contextmanager
    def each_vector_of_terms(self) -> Iterator[tuple[Value, Value]]:
        """Its offset in a row, and its first term's number. It may run into the next segment."""
        code, done = self.code, self.code.variable(WORD(0))
        with self.each_run() as (offset, steps):
            terms, first = code.mul(steps, WORD(self.isa.depth)), code.load(done)
            with code.steps(WORD(0), terms, self.lanes) as term:
                place = code.mul(term, WORD(self.isa.element.itemsize))
                yield code.add(offset, place), code.add(first, term)
            code.store(code.add(first, terms), done)

    def joined(self, starts: list[Value], offset: Value) -> Value:
        code, limbs = self.code, ir.VectorType(self.element, self.lanes)
        values, *higher = (
            code.sext(code.load(code.offset(start, offset), typ=limbs, align=1), self.vector)
            for start in starts
        )
        for limb in higher:
            shift = code.splat(code.trunc(self.layout.limb_bits, LANE), self.lanes)
            values = code.add(values, code.shl(limb, shift))
        return values


class ManyRowsEmitter(SparseEmitter):
    """A lane for each row, so the values are transposed first, and the sums afterwards."""

    @staticmethod
    def private_bytes(lanes: int, terms: int, entries: int) -> int:
        return 4 * _ROW_VECTORS * lanes * (terms + lanes)

    def add_entries(self) -> None:
        code, lanes, layout = self.code, self.lanes, self.layout
        held = code.local_memory(4 * _ROW_VECTORS * lanes * lanes)
        with code.steps(WORD(0), layout.rows, _ROW_VECTORS * lanes) as first:
            is_seen = code.variable(WORD(0))
            with code.loop(WORD(_ROW_VECTORS)) as part, self.unless_zero(self._starts(first, part)):
                code.store(WORD(1), is_seen)
            with code.if_then(code.icmp_signed("!=", code.load(is_seen), WORD(0))):
                with code.loop(WORD(_ROW_VECTORS)) as part:
                    starts = self._starts(first, part)
                    with self.each_vector_of_terms() as (offset, term):
                        vectors = self._transposed([self.joined(row, offset) for row in starts])
                        self._store(vectors, self._cell(self.plane[2], term, part))
                with code.steps(WORD(0), layout.columns, lanes) as left:
                    ends = self.start_of(left), self.start_of(code.add(left, WORD(lanes)))
                    with code.if_then(code.icmp_signed("<", *ends)):
                        with code.loop(WORD(lanes)) as lane:
                            for part, total in enumerate(self._column(code.add(left, lane))):
                                code.store(total, self._cell(held, lane, WORD(part)), align=4)
                        self._flush_columns(held, first, left)

    def _starts(self, first: Value, part: Value) -> list[list[Value]]:
        """Of one vector of rows. The last row stands in for any beyond it."""
        code = self.code
        top, last = (
            code.add(first, code.mul(part, WORD(self.lanes))),
            code.sub(self.layout.rows, WORD(1)),
        )
        return self.starts(
            [code.extreme("<", code.add(top, WORD(i)), last) for i in range(self.lanes)]
        )

    def _column(self, column: Value) -> list[Value]:
        code, totals = self.code, self.zeros(_ROW_VECTORS)
        with code.steps(self.start_of(column), self.start_of(code.add(column, WORD(1)))) as number:
            term, weight = self.entry(number)
            for part, total in enumerate(totals):
                values = self.load(self._cell(self.plane[2], term, WORD(part)))
                products = code.mul(values, code.splat(weight, self.lanes))
                code.store(code.add(code.load(total), products), total)
        return [code.load(total) for total in totals]

    def _flush_columns(self, held: Value, first: Value, left: Value) -> None:
        code, lanes = self.code, self.lanes
        count = code.extreme("<", code.sub(self.layout.rows, first), WORD(_ROW_VECTORS * lanes))
        with code.steps(WORD(0), count, lanes) as top:
            block = code.element(held, top, 4)
            columns = [self.load(self._cell(block, WORD(i), WORD(0))) for i in range(lanes)]
            self._store(self._transposed(columns), block)
            with code.loop(code.extreme("<", code.sub(count, top), WORD(lanes))) as row:
                target = self.target(code.add(code.add(first, top), row), left)
                self.flush([self.load(self._cell(block, row, WORD(0)))], target)

    def _transposed(self, vectors: list[Value]) -> list[Value]:
        """First within blocks of four lanes, which is cheap, and then the blocks themselves."""
        groups = [self._swapped(vectors[i : i + 4], 1) for i in range(0, self.lanes, 4)]
        columns = [self._swapped(list(blocks), 4) for blocks in zip(*groups, strict=True)]
        return [vector for row in zip(*columns, strict=True) for vector in row]

    def _swapped(self, vectors: list[Value], unit: int) -> list[Value]:
        """Transpose squares of units. Each round moves one bit of an index from vector to lane."""
        half, span = len(vectors) // 2, len(vectors) * unit
        lower = [
            source + start + lane
            for square in range(0, self.lanes, span)
            for start in range(square, square + span // 2, unit)
            for source in (0, self.lanes)
            for lane in range(unit)
        ]
        orders = lower, [lane + span // 2 for lane in lower]
        for _ in range(half.bit_length()):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [self.code.picked(a, b, order) for a, b in pairs for order in orders]
        return vectors

    def _store(self, vectors: list[Value], block: Value) -> None:
        for index, vector in enumerate(vectors):
            self.code.store(vector, self._cell(block, WORD(index), WORD(0)), align=4)

    def _cell(self, block: Value, index: Value, part: Value) -> Value:
        size = 4 * self.lanes
        return self.code.element(self.code.element(block, index, _ROW_VECTORS * size), part, size)


class FewRowsEmitter(SparseEmitter):
    """A running total over all entries has no branch to mispredict. Columns are its differences.

    The total may wrap, since each difference fits.
    """

    @staticmethod
    def private_bytes(lanes: int, terms: int, entries: int) -> int:
        return 4 * (entries + 1 + terms + lanes)

    def add_entries(self) -> None:
        code, layout = self.code, self.layout
        first, end = self.start_of(WORD(0)), self.start_of(layout.columns)

        def total_before(number: Value) -> Value:
            return code.element(self.plane[2], code.sub(number, first), 4)

        values = total_before(code.add(end, WORD(1)))
        with code.loop(layout.rows) as row, self.unless_zero(starts := self.starts([row])):
            with self.each_vector_of_terms() as (offset, term):
                code.store(self.joined(starts[0], offset), code.element(values, term, 4), align=4)
            code.store(LANE(0), total_before(first))
            total = code.variable(LANE(0))
            with code.steps(first, end) as number:
                term, weight = self.entry(number)
                product = code.mul(code.load(code.element(values, term, 4), typ=LANE), weight)
                code.store(so_far := code.add(code.load(total), product), total)
                code.store(so_far, total_before(code.add(number, WORD(1))))
            with code.loop(layout.columns) as column:
                ends = self.start_of(code.add(column, WORD(1))), self.start_of(column)
                own = code.sub(*(code.load(total_before(number), typ=LANE) for number in ends))
                target, shifted = (
                    self.target(row, column),
                    code.shl(code.sext(own, WORD), layout.shift),
                )
                code.store(code.add(code.word(target, 0), shifted), target)
