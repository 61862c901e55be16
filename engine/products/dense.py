"""The micro-kernels for dense planes, whose own array is the panels."""

import itertools
from collections.abc import Callable, Iterator

from llvmlite import ir

from fixtensor.engine.products.accumulators import Accumulators
from fixtensor.engine.products.instruction_sets import UNCARRIED_BITS, VECTORS
from fixtensor.engine.products.kernels import LANE, Emitter
from fixtensor.engine.tape.allocation import LINE
from fixtensor.fixedpoint.formulas.llvm import WORD, Value

_PREFETCH_DISTANCE = 4096  # bytes of weights
_MOST_LISTED = 256  # steps

NextWeights = Callable[[], list[Value]]


class DenseEmitter(Emitter):
    """A few rows at a time stay in the nearest cache, while all panels pass by."""

    own_arrays = 1

    def emit(self) -> None:
        for first, count in self.code.groups(self.layout.rows, self.row_counts()):
            self._rows([self.code.add(first, WORD(i)) for i in range(count)])

    def row_counts(self) -> list[int]:
        together = self.isa.rows_together(self.limbs)
        return sorted({together, 2 * together // 3, together // 3, 2, 1}, reverse=True)

    def start_run(self, cursors: list[Value], steps: Value) -> NextWeights:
        """Return what reads each step's weights. There is a cursor in each of the own arrays."""
        size = self.isa.width * self.isa.step_bytes
        stream = self.stream(cursors[0], steps, size)
        return lambda: self.weights_at(stream())

    def stream(self, cursor: Value, count: Value, size: int) -> Callable[[], Value]:
        """Move a cursor past some items of so many bytes. The function gives each one's address."""
        code, following = self.code, self.code.variable(start := self.code.load(cursor))
        code.store(code.element(start, count, size), cursor)

        def take() -> Value:
            address = code.load(following)
            for ahead in range(_PREFETCH_DISTANCE, _PREFETCH_DISTANCE + size, LINE):
                code.prefetch(address, ahead)
            code.store(code.offset(address, WORD(size)), following)
            return address

        return take

    def weights_at(self, address: Value) -> list[Value]:
        places = range(0, self.isa.width * self.isa.step_bytes, 4 * self.lanes)
        return [self.load(self.code.offset(address, WORD(place))) for place in places]

    def _rows(self, rows: list[Value]) -> None:
        code, layout, starts = self.code, self.layout, self.starts(rows)
        cursors, reach = [code.variable(array) for array in self.plane], self._reach(starts)
        with (
            code.steps(WORD(0), layout.columns, self.isa.width) as left,
            code.steps(WORD(0), layout.run_count, self.isa.runs_together) as first,
        ):
            end = code.add(first, WORD(self.isa.runs_together))
            count = code.sub(code.extreme("<", end, layout.run_count), first)
            sums = Accumulators(self, starts)
            carries = None if self.isa.has_bytes else _Carries(self, sums)
            with code.loop(count) as number:
                if carries:
                    carries.take(number)
                offset, steps = self.run(code.add(first, number))
                next_weights = self.start_run(cursors, steps)
                needed = code.sdiv(code.sub(reach, offset), WORD(self.isa.step_bytes))
                with code.loop(
                    code.extreme(">", code.extreme("<", steps, needed), WORD(1))
                ) as step:
                    sums.add_step(self.after(offset, step), next_weights())
            adds = code.or_(code.is_nonzero(first), code.not_(code.is_nonzero(layout.is_first)))
            has_carried = code.icmp_signed(">", count, WORD(1))
            for is_carried in self._both_ways(has_carried) if carries else [False]:
                for is_added in self._both_ways(adds):
                    for number, vector, target in self._targets(rows, left):
                        carry = carries.total(number, vector) if carries and is_carried else None
                        self.flush(sums.totals(number, vector), target, carry, adds=is_added)

    def _reach(self, starts: list[list[Value]]) -> Value:
        """An offset, rounded up to a step, from which these rows are all zero. Under a causal mask,
        that spares half of the products of attention's weights."""
        code, size, given = self.code, WORD(4 * self.lanes), self.layout.row_bytes
        end = code.variable(given)

        def ends_in_zeros() -> Value:
            last = code.extreme(">", code.sub(code.load(end), size), WORD(0))
            is_zero = code.not_(code.is_nonzero(self.nonzero_steps(starts, last)))
            return code.and_(code.is_nonzero(last), is_zero)

        with code.loop_while(ends_in_zeros):
            code.store(code.sub(code.load(end), size), end)
        reach = code.add(code.load(end), WORD(self.isa.step_bytes - 1))
        return code.select(code.is_nonzero(given), reach, WORD(1 << 62))

    def _both_ways(self, condition: Value) -> Iterator[bool]:
        """Write a loop's body once for each value of the condition, which then picks one."""
        with self.code.if_else(condition) as branches:
            for branch, value in zip(branches, (True, False), strict=True):
                with branch:
                    yield value

    def _targets(self, rows: list[Value], left: Value) -> Iterator[tuple[int, int, Value]]:
        """Each vector of a panel's int64 sums: its row and its place there, and its address."""
        for (number, row), vector in itertools.product(enumerate(rows), range(VECTORS)):
            yield number, vector, self.target(row, self.code.add(left, WORD(vector * self.lanes)))


class _Carries:
    """Between runs, the sums' high bits move to words of their own, which costs a third of what
    widening them would. A row's limbs share those words."""

    def __init__(self, emitter: Emitter, sums: Accumulators) -> None:
        self._emitter, self._code, self._sums = emitter, emitter.code, sums
        rows = len(sums.cells) // emitter.limbs
        self._memory = emitter.code.local_memory(rows * VECTORS * 4 * emitter.lanes)

    def take(self, run: Value) -> None:
        """Before each run. Nothing is written until the second."""
        code, emitter = self._code, self._emitter
        kept = [code.add(emitter.layout.limb_bits, WORD(UNCARRIED_BITS)), WORD(UNCARRIED_BITS)]
        shifts = [code.splat(code.trunc(x, LANE), emitter.lanes) for x in kept[-emitter.limbs :]]
        ones = emitter.vector([1] * emitter.lanes)
        with code.if_then(code.icmp_signed(">", run, WORD(0))):
            for line, cells in enumerate(self._sums.cells):
                row, limb = divmod(line, emitter.limbs)
                for vector, cell in enumerate(cells):
                    earlier = emitter.load(place := self._place(row, vector))
                    if limb == 0:
                        is_second = code.icmp_signed("==", run, WORD(1))
                        earlier = code.select(is_second, emitter.vector(None), earlier)
                    total = code.load(cell)
                    code.store(code.add(earlier, code.ashr(total, shifts[limb])), place)
                    code.store(code.and_(total, code.sub(code.shl(ones, shifts[limb]), ones)), cell)

    def total(self, row: int, vector: int) -> Value:
        """In the unit of the highest limb, as int64."""
        code, wide = self._code, self._emitter.wide
        carry = code.sext(self._emitter.load(self._place(row, vector)), wide)
        return code.shl(carry, wide([UNCARRIED_BITS] * wide.count))

    def _place(self, row: int, vector: int) -> Value:
        size = 4 * self._emitter.lanes
        return self._code.offset(self._memory, WORD((row * VECTORS + vector) * size))


class OutliersEmitter(DenseEmitter):
    """For the higher limbs, which few values reach: it lists their steps, and takes only those."""

    def emit(self) -> None:
        self.clear()
        super().emit()

    def row_counts(self) -> list[int]:
        """The more rows share a list, the more zeros it has."""
        together = self.isa.rows_together(self.isa.limbs)
        return sorted({together, together // 2, 2, 1}, reverse=True)

    def _rows(self, rows: list[Value]) -> None:
        code, starts, width = self.code, self.starts(rows), self.isa.width
        all_steps, done = code.variable(WORD(0)), code.variable(WORD(0))
        with self.each_run() as (_, steps):
            code.store(code.add(code.load(all_steps), steps), all_steps)
        with self.each_run() as (offset, steps):
            weights = code.element(self.plane[0], code.load(done), self.isa.step_bytes * width)
            code.store(code.add(code.load(done), steps), done)
            with code.steps(WORD(0), steps, _MOST_LISTED) as first:
                end = code.extreme("<", code.add(first, WORD(_MOST_LISTED)), steps)
                listed, count = self._listed(starts, offset, first, end)
                columns = code.select(code.is_nonzero(count), self.layout.columns, count)
                with code.steps(WORD(0), columns, width) as left:
                    before = code.mul(left, code.load(all_steps))
                    panel = code.element(weights, before, self.isa.step_bytes)
                    sums = Accumulators(self, starts)
                    with code.loop(count) as number:
                        place = code.word(listed, number)
                        vectors = self.weights_at(code.element(panel, place, width))
                        sums.add_step(code.add(offset, place), vectors)
                    for number, vector, target in self._targets(rows, left):
                        self.flush(sums.totals(number, vector), target)

    def _listed(
        self, starts: list[list[Value]], offset: Value, first: Value, end: Value
    ) -> tuple[Value, Value]:
        """Where in a run the steps lie that are not zero, in bytes; and how many there are."""
        code = self.code
        listed, count = code.local_memory(8 * (_MOST_LISTED + 1)), code.variable(WORD(0))
        with code.steps(first, end, self.steps_a_vector) as step:
            rest = code.variable(self.nonzero_steps(starts, self.after(offset, step)))
            with code.loop_while(lambda: code.is_nonzero(code.load(rest))):
                bits = code.load(rest)
                found, so_far = code.add(step, code.cttz(bits, ir.IntType(1)(1))), code.load(count)
                code.store(self.after(WORD(0), found), code.element(listed, so_far, 8))
                code.store(
                    code.add(so_far, code.zext(code.icmp_signed("<", found, end), WORD)), count
                )
                code.store(code.and_(bits, code.sub(bits, WORD(1))), rest)
        return listed, code.load(count)
