"""Sums of rows, running or of squares, and their extremes and the indices of those, as a task."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from llvmlite import ir

from fixtensor.engine.tape.buffers import Axis, Bounded, Strided
from fixtensor.engine.tape.tasks import Call, Task, Tile, required_kernel
from fixtensor.fixedpoint.formulas.cpu.emit import SHORT_ROW_LANES, each_row
from fixtensor.fixedpoint.formulas.cpu.jit import PlainSource
from fixtensor.fixedpoint.formulas.cpu.layouts import encoded, layout_words, merged_axes
from fixtensor.fixedpoint.formulas.llvm import WORD, Builder, Value
from fixtensor.fixedpoint.formulas.storage import capacity, to_objects, to_storage, width_for
from fixtensor.fixedpoint.shapes import DType, Shape
from fixtensor.fixedpoint.sizes.expressions import product

How = Literal["sum", "cumsum", "min", "max", "argmin", "argmax", "squares"]

# A sum beyond a word is taken as a few sums of short pieces, which vectors can hold.
_PIECE_BITS, _BLOCK = 26, 1024  # so many products of two pieces fit a word
WIDEST_SQUARED = 2 * _PIECE_BITS

_Reader = Callable[[Value], Value]


def lie_evenly(view: Strided, axes: Shape) -> bool:
    """Whether the elements along these axes make one row."""
    return _row(view, axes) is not None


def reduction_task(how: How, x: Bounded, axes: Shape, results: Strided) -> Task:
    values, is_short = x.view, how == "squares" and x.largest.bit_length() <= _PIECE_BITS
    kept = [axis for axis in values.order if axis not in axes]
    # Private memory would be laid out for the tile, in which several axes need not lie evenly.
    is_one_axis = sum(values.shape[axis] != 1 for axis in axes) <= 1
    is_running, together = how == "cumsum", _rows_together(how, values, kept)
    if is_running and together > 1:  # its lanes are then stored as one vector
        is_across = results.storage.kind == "i" and results.order[-1] == kept[-1]
        together = together if is_across else 1

    def calls(tile: Tile) -> list[Call]:
        source, target = operands = tile.placed(values), tile.placed(results)
        row = _row(source._replace(shape=tile.sizes), axes)
        assert row is not None
        length, stride = row
        steps = [together if axis == kept[-1] else 1 for axis in kept]
        strides = [[x.strides[i] * n for i, n in zip(kept, steps, strict=True)] for x in operands]
        counts = [tile.sizes[i] // n for i, n in zip(kept, steps, strict=True)]
        outer = merged_axes(counts, strides)
        is_dense = together == 1 and (stride == source.storage.itemsize or length == 1)
        form = RowSource(how, source.storage, target.storage, is_dense, is_short, together)
        kernel = required_kernel(form)
        along = stride, target.strides[axes[0]] if is_running else 0
        return [Call(kernel, layout_words([*outer, (length, along)]), operands)]

    work = product(values.shape) * (values.storage.itemsize + results.storage.itemsize)
    task = Task(values.shape, [values], [results], calls, work, whole_axes=frozenset(axes))
    if is_one_axis and together == 1:
        return task
    tile = [n if i in axes or i in kept[-1:] else 1 for i, n in enumerate(values.shape)]
    if together > 1:
        tile[kept[-1]] = 4 * together if tile[kept[-1]] % (4 * together) == 0 else together
    return task._replace(reads=[], lookups=[values], tile=tuple(tile))


def _rows_together(how: How, values: Strided, kept: list[int]) -> int:
    """Rows that lie side by side, as an image's channels do, get a lane each."""
    size, stride = values.axes[kept[-1]] if kept else (1, 0)
    fills_lanes = isinstance(size, int) and size % SHORT_ROW_LANES == 0
    is_across = values.storage.kind == "i" and stride == values.storage.itemsize and fills_lanes
    return SHORT_ROW_LANES if is_across and not how.startswith("arg") else 1


def _row(view: Strided, axes: Shape) -> Axis | None:
    ordered = [axis for axis in view.order if axis in axes]
    *outer, (length, (stride,)) = merged_axes(
        [view.shape[axis] for axis in ordered], [[view.strides[axis] for axis in ordered]]
    )
    return (length, stride) if all(size == 1 for size, _ in outer) else None


@dataclass(frozen=True)
class RowSource(PlainSource):
    how: How
    storage: DType
    result: DType
    is_dense: bool
    is_short: bool = False
    """Whether each value is one piece."""
    together: int = 1
    """How many neighbouring rows it takes at once."""
    array_count = 2

    def assembly(self, name: str) -> str:
        code = Builder.for_kernel(name, 2)
        code.allow_wide_vectors()
        width = width_for(capacity(self.storage)[1].bit_length())  # with room for a sign
        with each_row(code, 2) as (length, (stride, result_stride), (source, target)):

            def value_at(index: Value) -> Value:
                step = WORD(self.storage.itemsize) if self.is_dense else stride
                address = code.offset(source, code.mul(index, step))
                if self.together == 1:
                    value = code.read(address, self.storage, width, is_small=False)
                else:
                    value = code.load(address, typ=self._kind(8 * self.storage.itemsize), align=1)
                return code.resize(value, width)

            if self.how == "cumsum":
                self._run(code, length, value_at, target, result_stride)
            else:
                reduce = self._totals if self.how in ("sum", "squares") else self._extremes
                for row, result in enumerate(reduce(code, length, value_at, width)):
                    code.write(
                        result, code.element(target, WORD(row), self.result.itemsize), self.result
                    )
        code.ret_void()
        return str(code.module)

    def _kind(self, width: int) -> Value:
        kind = ir.IntType(width)
        return kind if self.together == 1 else ir.VectorType(kind, self.together)

    def _by_row(self, code: Builder, value: Value) -> list[Value]:
        if self.together == 1:
            return [value]
        return [code.extract_element(value, WORD(row)) for row in range(self.together)]

    def _lanes(self, width: int) -> int:
        """Of the loop along a row."""
        return SHORT_ROW_LANES if width <= 64 and self.together == 1 else 1

    def _run(
        self, code: Builder, length: Value, value_at: _Reader, target: Value, stride: Value
    ) -> None:
        """Write each running sum."""
        width = 8 * self.result.itemsize
        so_far = code.variable(self._kind(width)(0))
        with code.loop(length, 1) as index:
            total = code.add(code.load(so_far), code.resize(value_at(index), width))
            code.store(total, so_far)
            code.write(total, code.offset(target, code.mul(index, stride)), self.result)

    def _extremes(self, code: Builder, length: Value, value_at: _Reader, width: int) -> list[Value]:
        is_least, half = self.how.endswith("min"), 1 << (width - 1)
        so_far = code.variable(self._kind(width)(half - 1 if is_least else -half))
        with code.loop(length, self._lanes(width)) as index:
            pair = code.load(so_far), value_at(index)
            code.store(code.extreme("<" if is_least else ">", *pair), so_far)
        result = code.load(so_far)
        if not self.how.startswith("arg"):
            return self._by_row(code, result)
        first = code.variable(WORD(0))
        with code.loop_while(lambda: code.icmp_signed("!=", value_at(code.load(first)), result)):
            code.store(code.add(code.load(first), WORD(1)), first)
        return [code.load(first)]

    def _totals(self, code: Builder, length: Value, value_at: _Reader, width: int) -> list[Value]:
        kind = ir.IntType(8 * self.result.itemsize)
        totals = [code.variable(kind(0)) for _ in range(self.together)]
        lane = 64 if width <= 64 < kind.width else kind.width
        with code.steps(WORD(0), length, _BLOCK) as first:
            count = code.extreme("<", code.sub(length, first), WORD(_BLOCK))
            sums = [code.variable(self._kind(lane)(0)) for _ in range(3)]
            with code.loop(count, self._lanes(lane)) as index:
                value = code.resize(value_at(code.add(first, index)), lane)
                terms = self._terms(code, value, is_cut=lane < kind.width and not self.is_short)
                for cell, term in zip(sums, terms, strict=False):
                    code.store(code.add(code.load(cell), term), cell)
            for piece, cell in enumerate(sums[: len(terms)]):
                for total, part in zip(totals, self._by_row(code, code.load(cell)), strict=True):
                    shifted = code.shl(code.resize(part, kind.width), kind(piece * _PIECE_BITS))
                    code.store(code.add(code.load(total), shifted), total)
        return [code.load(total) for total in totals]

    def _terms(self, code: Builder, value: Value, *, is_cut: bool) -> list[Value]:
        """What a value adds to the sum, in steps of one piece's length."""
        if not is_cut:
            return [code.mul(value, value) if self.how == "squares" else value]
        low = code.and_(value, value.type((1 << _PIECE_BITS) - 1))
        high = code.ashr(value, value.type(_PIECE_BITS))
        if self.how == "sum":
            return [low, high]
        high = code.resize(code.resize(high, 32), 64)  # for the cheaper product
        mixed = code.mul(low, high)
        return [code.mul(low, low), code.add(mixed, mixed), code.mul(high, high)]

    def difference(self, call: Callable[..., None]) -> str:
        """Both extremes pass through every place of rows of several lengths."""
        rng, spacing = random.Random(0), 1 if self.is_dense else 2
        for length in (1, 15, 16, 67, _BLOCK + 17):
            (low, high), (bottom, top) = capacity(self.storage), capacity(self.result)
            if self.how.endswith("sum"):
                low, high = max(low, -(-bottom // length)), min(high, top // length)
            elif self.how == "squares":
                bits = _PIECE_BITS if self.is_short else WIDEST_SQUARED
                high = min(high, (1 << bits) - 1, math.isqrt(top // length))
                low = max(low, -high)
            line = [low, high, *(rng.randint(low, high) for _ in range(length))]
            turns = [(line * 2)[start : start + length] for start in range(len(line))[:69]]
            wanted = np.array([*turns, [low] * length, [high] * length], object)
            wanted = np.resize(wanted, (len(wanted) + -len(wanted) % self.together, length))
            rows = to_storage(wanted.repeat(spacing, axis=1), self.storage)[:, ::spacing]
            rows = np.asfortranarray(rows) if self.together > 1 else rows
            is_running = self.how == "cumsum"
            found = np.zeros((length, len(rows)) if is_running else len(rows), self.result)
            steps = rows.strides[0] * self.together, found.itemsize * self.together
            along = rows.strides[1], found.strides[0] * is_running
            axes = [(len(rows) // self.together, steps), (length, along)]
            call(encoded(layout_words(axes)), None, rows, found)
            how, wanted = ("sum", wanted**2) if self.how == "squares" else (self.how, wanted)
            if (to_objects(found.T) != getattr(wanted, how)(axis=1)).any():
                return f"the {self.how} of a row of {length} in {self.storage} is wrong"
        return ""
