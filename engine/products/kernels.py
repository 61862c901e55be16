"""What the micro-kernels share.

Each adds rows of limbs times a plane of weights to int64 sums, and takes a `Layout`. Its arrays are
the planes of limbs, each row's offset in those, the runs, the sums, and then the plane's own. A run
is its offset from the start of a row, and its number of steps. Sums are written in whole panels,
and limbs may be read a vector beyond their end.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from fixtensor.engine.products.instruction_sets import InstructionSet
from fixtensor.fixedpoint.formulas.llvm import WORD, Builder, Value

HALF, LANE = ir.IntType(16), ir.IntType(32)
FEW_ROWS = 4  # fewer are not worth transposing, nor widening codes beforehand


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
    row_bytes: Any = 0
    """If given, the runs lie within so many of a row, and zeros at the end may be skipped."""


class Emitter:
    own_arrays: int

    def __init__(self, code: Builder, isa: InstructionSet, limbs: int) -> None:
        code.allow_wide_vectors()
        self.code, self.isa, self.lanes, self.limbs = code, isa, isa.lanes, limbs
        self.vector, self.wide = ir.VectorType(LANE, isa.lanes), ir.VectorType(WORD, isa.lanes)
        self.element, self.step = ir.IntType(isa.element_bits), ir.IntType(8 * isa.step_bytes)
        self.steps_a_vector = 4 * isa.lanes // isa.step_bytes
        self.layout = Layout(*code.fields(len(Layout._fields)))
        arrays = code.arrays(self.array_count(limbs))
        self._left, (self._offsets, self._runs, self._sums, *self.plane) = (
            arrays[:limbs],
            arrays[limbs:],
        )

    @classmethod
    def array_count(cls, limbs: int) -> int:
        return limbs + 3 + cls.own_arrays

    def emit(self) -> None:
        raise NotImplementedError

    @staticmethod
    def private_bytes(lanes: int, terms: int, entries: int) -> int:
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

    def after(self, offset: Value, steps: Value) -> Value:
        return self.code.add(offset, self.code.mul(steps, WORD(self.isa.step_bytes)))

    def nonzero_steps(self, starts: list[list[Value]], offset: Value) -> Value:
        """A bit for each of a vector of steps, set unless it is zero in all these rows' limbs."""
        code, steps = self.code, ir.VectorType(self.step, self.steps_a_vector)
        vectors = [self.load(code.offset(start, offset)) for limbs in starts for start in limbs]
        joined = code.bitcast(functools.reduce(code.or_, vectors), steps)
        found = code.icmp_signed("!=", joined, steps(None))
        return code.zext(code.bitcast(found, ir.IntType(steps.count)), WORD)

    def zeros(self, count: int) -> list[Value]:
        return [self.code.variable(self.vector(None)) for _ in range(count)]

    def load(self, address: Value) -> Value:
        return self.code.load(address, typ=self.vector, align=1)

    def clear(self) -> None:
        """Zero all sums, if this call is their first."""
        code, layout = self.code, self.layout
        with (
            code.steps(WORD(0), code.mul(layout.is_first, layout.rows)) as row,
            code.steps(WORD(0), layout.columns, self.lanes) as left,
        ):
            code.store(self.wide(None), self.target(row, left), align=8)

    def flush(
        self, totals: Sequence[Value], target: Value, carry: Value = None, *, adds: bool = True
    ) -> None:
        """Join a vector of int32 sums for each limb, and add them to the int64 ones or set those.

        A carry is int64, in the highest limb's unit.
        """
        code, layout = self.code, self.layout
        *lower, value = (code.sext(total, self.wide) for total in totals)
        value = value if carry is None else code.add(value, carry)
        for total in reversed(lower):
            value = code.add(code.shl(value, code.splat(layout.limb_bits, self.lanes)), total)
        value = code.shl(value, code.splat(layout.shift, self.lanes))
        if adds:
            value = code.add(value, code.load(target, typ=self.wide, align=8))
        code.store(value, target, align=8)
