"""A few rows times a matrix that varies, as where one token attends to its cache.

Packing the matrix would cost more than the products, so these are taken in 64-bit lanes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from llvmlite import ir

from fixtensor.engine.tape.allocation import LINE
from fixtensor.engine.tape.buffers import Strided
from fixtensor.engine.tape.tasks import Call, Task, Tile, required_kernel
from fixtensor.fixedpoint.formulas.cpu.jit import PlainSource
from fixtensor.fixedpoint.formulas.cpu.layouts import encoded
from fixtensor.fixedpoint.formulas.llvm import BYTE, WORD, Builder, Value
from fixtensor.fixedpoint.formulas.storage import capacity
from fixtensor.fixedpoint.shapes import DType
from fixtensor.fixedpoint.sizes.expressions import product

Dense = Literal["terms", "columns", "neither"]
_WORK_A_PRODUCT = 6
_COLUMNS_IN_LANES, _COLUMNS_TOGETHER, _TERMS_IN_LANES = (32, 8, 1), (4, 1), 8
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

    def calls(tile: Tile) -> list[Call]:
        left, target = tile.placed(a), tile.placed(sums)
        counts = *tile.sizes[-2:], a.shape[-1]
        layout = _Layout._make((*counts, *left.strides[-2:], *b.strides[-2:], target.strides[-2]))
        dense: Dense = "columns" if layout.right_column == b.storage.itemsize else "neither"
        if (layout.left_term, layout.right_term) == (a.storage.itemsize, b.storage.itemsize):
            dense = "terms"
        kernel = required_kernel(DirectSource(a.storage, b.storage, dense))
        return [Call(kernel, layout, [left, b._replace(strides=(*b.strides[:-2], 0, 0)), target])]

    work = product(sums.shape) * a.shape[-1] * _WORK_A_PRODUCT
    whole = frozenset([len(sums.shape) - 1])
    return Task(sums.shape, [a], [sums], calls, work, [b], whole, rows_together=1)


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
        code, layout, is_across = self._code, self._layout, self._source.dense == "columns"
        with code.loop(layout.rows) as row:
            left = code.offset(self._left, code.mul(row, layout.left_row))
            targets, start = code.offset(self._sums, code.mul(row, layout.sums_row)), WORD(0)
            for count in _COLUMNS_IN_LANES if is_across else _COLUMNS_TOGETHER:
                stop = code.sub(layout.columns, code.urem(layout.columns, WORD(count)))
                with code.steps(start, stop, count) as first:
                    right = code.offset(self._right, code.mul(first, layout.right_column))
                    sums = (self._across if is_across else self._along)(left, right, count)
                    for number, total in enumerate(sums):
                        target = code.element(targets, code.add(first, WORD(number)), 8)
                        code.store(total, target, align=8)
                start = stop

    def _across(self, left: Value, right: Value, count: int) -> list[Value]:
        """One vector of sums, with a lane for each column."""
        code, layout, storage = self._code, self._layout, self._source.right
        given, wide = (ir.VectorType(ir.IntType(n), count) for n in (8 * storage.itemsize, 64))
        total = code.variable(wide(None))
        with code.loop(layout.terms) as term:
            row = code.offset(right, code.mul(term, layout.right_term))
            self._prefetch(row, layout.right_term, count * storage.itemsize)
            b = (code.sext if storage.kind == "i" else code.zext)(
                code.load(row, typ=given, align=1), wide
            )
            a = self._read(left, self._source.left, term, layout.left_term)
            code.store(code.add(code.load(total), code.mul(code.splat(a, count), b)), total)
        return [code.load(total)]

    def _along(self, left: Value, right: Value, count: int) -> list[Value]:
        """A sum for each column. LLVM puts the terms into lanes, if they lie together."""
        code, layout, source = self._code, self._layout, self._source
        starts = [code.offset(right, code.mul(WORD(i), layout.right_column)) for i in range(count)]
        totals = [code.variable(WORD(0)) for _ in starts]
        for start in starts:
            self._prefetch(start, layout.right_column, _USUAL_TERMS * source.right.itemsize)
        with code.loop(layout.terms, _TERMS_IN_LANES if source.dense == "terms" else 1) as term:
            a = self._read(left, source.left, term, layout.left_term)
            for start, total in zip(starts, totals, strict=True):
                b = self._read(start, source.right, term, layout.right_term)
                code.store(code.add(code.load(total), code.mul(a, b)), total)
        return [code.load(total) for total in totals]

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
    array_count = 3

    def assembly(self, name: str) -> str:
        code = Builder.for_kernel(name, self.array_count)
        code.allow_wide_vectors()
        _DirectEmitter(code, self).emit()
        code.ret_void()
        return str(code.module)

    def difference(self, call: Callable[..., None]) -> str:
        """Operands fill their storages. NumPy's plain loop wraps as the kernel does."""
        rng = np.random.default_rng(0)
        for terms, columns in [(1, 1), (15, 16), (16, 15), (67, 75)]:
            a = rng.integers(*capacity(self.left), (3, terms), self.left, endpoint=True)
            b = rng.integers(*capacity(self.right), (terms, columns), self.right, endpoint=True)
            b = b if self.dense == "columns" else np.asfortranarray(b)
            found = np.full((3, columns), 0x55, np.int64)
            layout = 3, columns, terms, *a.strides, *b.strides, found.strides[0]
            call(encoded(layout), None, a, b, found)
            if (found != a.astype(np.int64) @ b.astype(np.int64)).any():
                return f"a direct product of {terms} terms and {columns} columns is wrong"
        return ""
