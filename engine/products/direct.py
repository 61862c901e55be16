"""A few rows times a matrix that varies, as where one token attends to its cache.

Packing the matrix would cost more than the products, so these are taken in 64-bit lanes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from fixtensor.engine.tape.buffers import Strided
from fixtensor.engine.tape.tasks import Call, Task, Tile, required_kernel
from fixtensor.fixedpoint.formulas.cpu.emit import SHORT_ROW_LANES
from fixtensor.fixedpoint.formulas.cpu.jit import PlainSource
from fixtensor.fixedpoint.formulas.cpu.layouts import encoded
from fixtensor.fixedpoint.formulas.llvm import WORD, Builder, Value
from fixtensor.fixedpoint.formulas.storage import capacity
from fixtensor.fixedpoint.shapes import DType
from fixtensor.fixedpoint.sizes.expressions import product

Dense = Literal["terms", "columns", "neither"]
_WORK_A_PRODUCT = 6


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
        (left, right, sums), layout = code.arrays(3), _Layout(*code.fields(len(_Layout._fields)))
        if self.dense == "terms":
            steps = WORD(self.left.itemsize), WORD(self.right.itemsize)
            layout = layout._replace(left_term=steps[0], right_term=steps[1])
        elif self.dense == "columns":
            layout = layout._replace(right_column=WORD(self.right.itemsize))

        def read(start: Value, storage: DType, *moves: tuple[Value, Value]) -> Value:
            address = code.offset(start, code.add(*(code.mul(*move) for move in moves)))
            return code.resize(code.read(address, storage, 64, is_small=False), 64)

        def add_product(total: Value, a: Value, term: Value, column: Value) -> None:
            b = read(right, self.right, (term, layout.right_term), (column, layout.right_column))
            code.store(code.add(code.load(total, typ=WORD), code.mul(a, b)), total)

        with code.loop(layout.rows) as row:
            targets = code.offset(sums, code.mul(row, layout.sums_row))

            def factor(term: Value) -> Value:
                return read(left, self.left, (row, layout.left_row), (term, layout.left_term))

            if self.dense == "columns":
                with code.loop(layout.columns) as column:
                    code.store(WORD(0), code.element(targets, column, 8))
                with code.loop(layout.terms) as term:
                    a = factor(term)
                    with code.loop(layout.columns, SHORT_ROW_LANES) as column:
                        add_product(code.element(targets, column, 8), a, term, column)
            else:
                with code.loop(layout.columns) as column:
                    total = code.variable(WORD(0))
                    with code.loop(
                        layout.terms, SHORT_ROW_LANES if self.dense == "terms" else 1
                    ) as term:
                        add_product(total, factor(term), term, column)
                    code.store(code.load(total), code.element(targets, column, 8))
        code.ret_void()
        return str(code.module)

    def difference(self, call: Callable[..., None]) -> str:
        """Operands fill their storages. NumPy's plain loop wraps as the kernel does."""
        rng = np.random.default_rng(0)
        for terms, columns in [(1, 1), (15, 16), (16, 15), (67, 35)]:
            a = rng.integers(*capacity(self.left), (3, terms), self.left, endpoint=True)
            b = rng.integers(*capacity(self.right), (terms, columns), self.right, endpoint=True)
            b = b if self.dense == "columns" else np.asfortranarray(b)
            found = np.full((3, columns), 0x55, np.int64)
            layout = 3, columns, terms, *a.strides, *b.strides, found.strides[0]
            call(encoded(layout), None, a, b, found)
            if (found != a.astype(np.int64) @ b.astype(np.int64)).any():
                return f"a direct product of {terms} terms and {columns} columns is wrong"
        return ""
