"""A few rows times a matrix that varies, as where one token attends to its cache.

Packing the matrix would cost more than the products, so these are taken in 64-bit lanes.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from llvmlite import ir

from fixtensor.engine.products.tiling import instruction_set
from fixtensor.engine.tape.allocation import LINE
from fixtensor.engine.tape.buffers import Strided
from fixtensor.engine.tape.tasks import Call, Task, Tile, required_kernel
from fixtensor.fixedpoint.formulas.cpu.jit import PlainSource
from fixtensor.fixedpoint.formulas.cpu.layouts import encoded
from fixtensor.fixedpoint.formulas.cpu.threads import thread_count
from fixtensor.fixedpoint.formulas.llvm import BYTE, WORD, Builder, Value
from fixtensor.fixedpoint.formulas.storage import capacity
from fixtensor.fixedpoint.shapes import DType
from fixtensor.fixedpoint.sizes.expressions import Extents, ends, product

Dense = Literal["terms", "columns", "neither"]
_WORK_A_PRODUCT = 6
_MOST_TOGETHER, _COLUMNS_IN_LANES, _FEWEST_LANES = 4, (32, 8, 1), 4
_STRIDES_AHEAD, _USUAL_TERMS = 32, 64


class _Layout(NamedTuple):
    """Three counts, and then strides in bytes."""

    rows: Any
    columns: Any
    terms: Any
    left_row: Any
    left_term: Any
    right_term: Any
    right_column: Any
    sums_row: Any


def direct_task(a: Strided, b: Strided, sums: Strided) -> Task:
    """All have one rank. The sums fit int64, and lie in C order."""
    heads = _heads_together(b.repeats, sums.shape)
    axis = -3 if heads > 1 else -2
    lanes = max(isa.lanes // 2 if (isa := instruction_set()) else 0, _FEWEST_LANES)

    def calls(tile: Tile) -> list[Call]:
        left, target, rows = tile.placed(a), tile.placed(sums), tile.sizes[axis]
        counts, steps = (rows, tile.sizes[-1], a.shape[-1]), (left.strides[axis], left.strides[-1])
        layout = _Layout._make((*counts, *steps, *b.strides[-2:], target.strides[axis]))
        dense: Dense = "columns" if layout.right_column == b.storage.itemsize else "neither"
        if (layout.left_term, layout.right_term) == (a.storage.itemsize, b.storage.itemsize):
            dense = "terms"
        together = rows if isinstance(rows, int) and rows <= _MOST_TOGETHER else 1
        kernel = required_kernel(DirectSource(a.storage, b.storage, dense, together, lanes))
        return [Call(kernel, layout, [left, b._replace(strides=(*b.strides[:-2], 0, 0)), target])]

    work = product(sums.shape) * a.shape[-1] * _WORK_A_PRODUCT
    task = Task(sums.shape, [a], [sums], calls, work, [b], frozenset([len(sums.shape) - 1]))
    return task._replace(rows_together=1, matrices_together=heads)


def _heads_together(repeats: int, shape: Extents) -> int:
    """Lone rows that share a matrix read it once, as the heads of a token's queries do its keys."""
    a_thread = ends(product(shape[:-2]))[1] // thread_count()
    counts = range(2, min(a_thread, _MOST_TOGETHER) + 1) if shape[-2] == 1 else ()
    return max((count for count in counts if repeats % count == 0), default=1)


class _DirectEmitter:
    def __init__(self, code: Builder, source: "DirectSource") -> None:
        self._code, self._source = code, source
        self._left, self._right, self._sums = code.arrays(3)
        layout = _Layout(*code.fields(len(_Layout._fields)))
        if source.dense == "terms":
            steps = WORD(source.left.itemsize), WORD(source.right.itemsize)
            layout = layout._replace(left_term=steps[0], right_term=steps[1])
        elif source.dense == "columns":
            layout = layout._replace(right_column=WORD(source.right.itemsize))
        self._layout = layout

    def emit(self) -> None:
        code, layout, together = self._code, self._layout, self._source.together
        with code.steps(WORD(0), layout.rows, together) as top:
            rows = [code.add(top, WORD(i)) for i in range(together)]
            lefts = [code.offset(self._left, code.mul(row, layout.left_row)) for row in rows]
            targets = [code.offset(self._sums, code.mul(row, layout.sums_row)) for row in rows]
            (self._across if self._source.dense == "columns" else self._along)(lefts, targets)

    def _across(self, lefts: list[Value], targets: list[Value]) -> None:
        """A lane for each column. A block of terms stays in the nearest cache for all columns."""
        code, terms = self._code, self._layout.terms
        with code.steps(WORD(0), terms, _STRIDES_AHEAD) as start:
            stop = code.extreme("<", code.add(start, WORD(_STRIDES_AHEAD)), terms)
            for first, count in code.groups(self._layout.columns, _COLUMNS_IN_LANES):
                wide = ir.VectorType(WORD, count)
                places = [code.element(target, first, 8) for target in targets]
                totals = [code.variable(wide(None)) for _ in targets]
                with code.if_then(code.is_nonzero(start)):
                    for total, place in zip(totals, places, strict=True):
                        code.store(code.load(place, typ=wide, align=8), total)
                with code.steps(start, stop) as term:
                    b = self._right_vector(term, first, count)
                    for left, total in zip(lefts, totals, strict=True):
                        a = self._read(left, self._source.left, term, self._layout.left_term)
                        products = code.mul(code.splat(a, count), b)
                        code.store(code.add(code.load(total), products), total)
                for total, place in zip(totals, places, strict=True):
                    code.store(code.load(total), place, align=8)

    def _right_vector(self, term: Value, first: Value, count: int) -> Value:
        code, storage, stride = self._code, self._source.right, self._layout.right_term
        row = code.offset(self._right, code.mul(term, stride))
        start = code.element(row, first, storage.itemsize)
        self._prefetch(start, stride, count * storage.itemsize)
        given, wide = (ir.VectorType(ir.IntType(n), count) for n in (8 * storage.itemsize, 64))
        extend = code.sext if storage.kind == "i" else code.zext
        return extend(code.load(start, typ=given, align=1), wide)

    def _along(self, lefts: list[Value], targets: list[Value]) -> None:
        """A sum for each column. LLVM puts the terms into lanes, if they lie together."""
        code, layout, source = self._code, self._layout, self._source
        for first, count in code.groups(layout.columns, (4 if len(lefts) == 1 else 2, 1)):
            columns = [code.add(first, WORD(i)) for i in range(count)]
            starts = [code.offset(self._right, code.mul(x, layout.right_column)) for x in columns]
            totals = [code.variable(WORD(0)) for _ in range(len(lefts) * count)]
            for start in starts:
                self._prefetch(start, layout.right_column, _USUAL_TERMS * source.right.itemsize)
            with code.loop(layout.terms, source.lanes if source.dense == "terms" else 1) as term:
                pairs = itertools.product(
                    [self._read(x, source.left, term, layout.left_term) for x in lefts],
                    [self._read(x, source.right, term, layout.right_term) for x in starts],
                )
                for total, pair in zip(totals, pairs, strict=True):
                    code.store(code.add(code.load(total), code.mul(*pair)), total)
            for total, place in zip(totals, itertools.product(targets, columns), strict=True):
                code.store(code.load(total), code.element(*place, 8), align=8)

    def _read(self, start: Value, storage: DType, index: Value, stride: Value) -> Value:
        code = self._code
        address = code.offset(start, code.mul(index, stride))
        return code.resize(code.read(address, storage, 64, is_small=False), 64)

    def _prefetch(self, address: Value, stride: Value, size: int) -> None:
        """Since the last token, the weights have pushed a model's cache out of the processor's."""
        code = self._code
        later = code.gep(address, [code.mul(stride, WORD(_STRIDES_AHEAD))], source_etype=BYTE)
        for line in range(0, size, LINE):
            code.prefetch(later, line)


@dataclass(frozen=True)
class DirectSource(PlainSource):
    left: DType
    right: DType
    dense: Dense
    """What lies together in memory, and so goes into the lanes of a vector."""
    together: int = 1
    """The rows that it takes at once. There must be a whole number of such groups."""
    lanes: int = _FEWEST_LANES
    """The terms that it takes at once. More than fill a register would spill the sums."""
    array_count = 3

    def assembly(self, name: str) -> str:
        code = Builder.for_kernel(name, self.array_count)
        code.allow_wide_vectors()
        _DirectEmitter(code, self).emit()
        code.ret_void()
        return str(code.module)

    def difference(self, call: Callable[..., None]) -> str:
        """Operands fill their storages. NumPy's plain loop wraps as the kernel does."""
        rng, rows = np.random.default_rng(0), 3 * self.together
        for terms, columns in [(1, 1), (15, 16), (16, 15), (67, 75)]:
            a = rng.integers(*capacity(self.left), (rows, terms), self.left, endpoint=True)
            b = rng.integers(*capacity(self.right), (terms, columns), self.right, endpoint=True)
            b = b if self.dense == "columns" else np.asfortranarray(b)
            found = np.full((rows, columns), 0x55, np.int64)
            layout = rows, columns, terms, *a.strides, *b.strides, found.strides[0]
            call(encoded(layout), None, a, b, found)
            if (found != a.astype(np.int64) @ b.astype(np.int64)).any():
                return f"a direct product of {terms} terms and {columns} columns is wrong"
        return ""
