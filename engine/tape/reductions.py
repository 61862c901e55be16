"""Sums of rows, their extremes and the indices of those, as a task."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from llvmlite import ir

from fixtensor.engine.tape.buffers import Axis, Strided
from fixtensor.engine.tape.tasks import Call, Task, Tile, required_kernel
from fixtensor.fixedpoint.formulas.cpu.emit import SHORT_ROW_LANES, each_row
from fixtensor.fixedpoint.formulas.cpu.jit import PlainSource
from fixtensor.fixedpoint.formulas.cpu.layouts import encoded, layout_words, merged_axes
from fixtensor.fixedpoint.formulas.llvm import WORD, Builder, Value
from fixtensor.fixedpoint.formulas.storage import capacity, to_objects, to_storage, width_for
from fixtensor.fixedpoint.shapes import DType, Shape
from fixtensor.fixedpoint.sizes.expressions import product

How = Literal["sum", "min", "max", "argmin", "argmax"]


def lie_evenly(view: Strided, axes: Shape) -> bool:
    """Whether the elements along these axes make one row."""
    return _row(view, axes) is not None


def reduction_task(how: How, values: Strided, axes: Shape, results: Strided) -> Task:
    kept = [axis for axis in values.order if axis not in axes]
    # Private memory would be laid out for the tile, in which several axes need not lie evenly.
    is_one_axis = sum(values.shape[axis] != 1 for axis in axes) <= 1

    def calls(tile: Tile) -> list[Call]:
        source, target = operands = tile.placed(values), tile.placed(results)
        row = _row(source._replace(shape=tile.sizes), axes)
        assert row is not None
        length, stride = row
        strides = [[view.strides[axis] for axis in kept] for view in operands]
        outer = merged_axes([tile.sizes[axis] for axis in kept], strides)
        is_dense = stride == source.storage.itemsize or length == 1
        kernel = required_kernel(RowSource(how, source.storage, target.storage, is_dense))
        return [Call(kernel, layout_words([*outer, (length, (stride, 0))]), operands)]

    work = product(values.shape) * (values.storage.itemsize + results.storage.itemsize)
    task = Task(values.shape, [values], [results], calls, work, whole_axes=frozenset(axes))
    if is_one_axis:
        return task
    tile = tuple(n if i in axes or i in kept[-1:] else 1 for i, n in enumerate(values.shape))
    return task._replace(reads=[], lookups=[values], tile=tile)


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
    array_count = 2

    def assembly(self, name: str) -> str:
        code = Builder.for_kernel(name, 2)
        code.allow_wide_vectors()
        how = self.how.removeprefix("arg")
        largest = capacity(self.result if how == "sum" else self.storage)[1]
        width = width_for(largest.bit_length())  # with room for a sign
        kind, half = ir.IntType(width), 1 << (width - 1)
        with each_row(code, 2) as (length, (stride, _), (source, target)):

            def value_at(index: Value) -> Value:
                step = WORD(self.storage.itemsize) if self.is_dense else stride
                address = code.offset(source, code.mul(index, step))
                return code.resize(code.read(address, self.storage, width, is_small=False), width)

            so_far = code.variable(kind({"sum": 0, "min": half - 1, "max": -half}[how]))
            with code.loop(length, SHORT_ROW_LANES if width <= 64 else 1) as index:
                pair = code.load(so_far), value_at(index)
                relation = "<" if how == "min" else ">"
                code.store(
                    code.add(*pair) if how == "sum" else code.extreme(relation, *pair), so_far
                )
            result = code.load(so_far)
            if how != self.how:
                first = code.variable(WORD(0))
                with code.loop_while(
                    lambda: code.icmp_signed("!=", value_at(code.load(first)), result)
                ):
                    code.store(code.add(code.load(first), WORD(1)), first)
                result = code.load(first)
            code.write(result, target, self.result)
        code.ret_void()
        return str(code.module)

    def difference(self, call: Callable[..., None]) -> str:
        """Both extremes pass through every place of rows of several lengths."""
        rng, spacing = random.Random(0), 1 if self.is_dense else 2
        for length in (1, 15, 16, 67):
            (low, high), (bottom, top) = capacity(self.storage), capacity(self.result)
            if self.how == "sum":
                low, high = max(low, -(-bottom // length)), min(high, top // length)
            line = [low, high, *(rng.randint(low, high) for _ in range(length))]
            turns = [(line * 2)[start : start + length] for start in range(len(line))]
            wanted = np.array([*turns, [low] * length, [high] * length], object)
            rows = to_storage(wanted.repeat(spacing, axis=1), self.storage)[:, ::spacing]
            found = np.zeros(len(rows), self.result)
            axes = [(len(rows), (rows.strides[0], found.itemsize)), (length, (rows.strides[1], 0))]
            call(encoded(layout_words(axes)), None, rows, found)
            if (to_objects(found) != getattr(wanted, self.how)(axis=1)).any():
                return f"the {self.how} of a row of {length} in {self.storage} is wrong"
        return ""
