"""Sums and extremes of rows, as a task."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from llvmlite import ir

from fixtensor.fixedpoint.compiler.cpu.emit import SHORT_ROW_LANES, each_row
from fixtensor.fixedpoint.compiler.cpu.launch import encoded, merged_axes
from fixtensor.fixedpoint.compiler.llvm import WORD, Builder
from fixtensor.fixedpoint.compiler.storage import capacity, to_objects, to_storage, width_for
from fixtensor.fixedpoint.native.places import Place
from fixtensor.fixedpoint.native.tasks import Call, Placer, Task, required_kernel
from fixtensor.fixedpoint.shapes import DType, Shape

How = Literal["sum", "min", "max"]


def lie_evenly(place: Place, axes: Shape) -> bool:
    """Whether the elements along these axes make one row."""
    return _row(place, axes) is not None


def reduction_task(how: How, values: Place, axes: Shape, results: Place) -> Task:
    kept = [axis for axis in values.order if axis not in axes]

    def calls(sizes: Shape, placed: Placer) -> list[Call]:
        source, target = operands = placed(values), placed(results)
        row = _row(source._replace(shape=sizes), axes)
        assert row is not None
        length, stride = row
        outer = merged_axes(
            [sizes[i] for i in kept], [[x.strides[i] for i in kept] for x in operands]
        )
        is_dense = stride == source.storage.itemsize or length == 1
        kernel = required_kernel(RowSource(how, source.storage, target.storage, is_dense))
        return [Call(kernel, encoded([*outer, (length, (stride, 0))]), operands)]

    # Private memory would be laid out for the tile, in which several axes need not lie evenly.
    is_one_axis = sum(values.shape[axis] > 1 for axis in axes) <= 1
    tile = (
        None
        if is_one_axis
        else tuple(n if i in axes or i in kept[-1:] else 1 for i, n in enumerate(values.shape))
    )
    work = math.prod(values.shape) * (values.storage.itemsize + results.storage.itemsize)
    return Task(values.shape, [values], [results], calls, work, frozenset(axes), tile)


def _row(place: Place, axes: Shape) -> tuple[int, int] | None:
    ordered = [axis for axis in place.order if axis in axes]
    *outer, (length, (stride,)) = merged_axes(
        [place.shape[axis] for axis in ordered], [[place.strides[axis] for axis in ordered]]
    )
    return (length, stride) if all(size == 1 for size, _ in outer) else None


@dataclass(frozen=True)
class RowSource:
    how: How
    storage: DType
    result: DType
    is_dense: bool
    array_count = 2

    @property
    def description(self) -> object:
        return self

    @property
    def bounds(self) -> list[int]:
        return []

    def assembly(self, name: str) -> str:
        code = Builder.for_kernel(name, 2)
        code.allow_wide_vectors()
        width = width_for(capacity(self.result)[1].bit_length())  # with room for a sign
        kind, half = ir.IntType(width), 1 << (width - 1)
        with each_row(code, 2) as (length, (stride, _), (source, target)):
            so_far = code.variable(kind({"sum": 0, "min": half - 1, "max": -half}[self.how]))
            with code.loop(length, SHORT_ROW_LANES if width <= 64 else 1) as index:
                step = WORD(self.storage.itemsize) if self.is_dense else stride
                address = code.offset(source, code.mul(index, step))
                value = code.resize(code.read(address, self.storage, width, is_small=False), width)
                if self.how == "sum":
                    value = code.add(code.load(so_far), value)
                else:
                    value = code.extreme(
                        "<" if self.how == "min" else ">", code.load(so_far), value
                    )
                code.store(value, so_far)
            code.write(code.load(so_far), target, self.result)
        code.ret_void()
        return str(code.module)

    def difference(self, call: Callable[..., None]) -> str:
        """Both extremes pass through every place of rows of several lengths."""
        rng, spacing = random.Random(0), 1 if self.is_dense else 2
        for length in (1, 15, 16, 67):
            terms = length if self.how == "sum" else 1
            (low, high), (bottom, top) = capacity(self.storage), capacity(self.result)
            low, high = max(low, -(-bottom // terms)), min(high, top // terms)
            line = [low, high, *(rng.randint(low, high) for _ in range(length))]
            turns = [(line * 2)[start : start + length] for start in range(len(line))]
            wanted = np.array([*turns, [low] * length, [high] * length], object)
            rows = to_storage(wanted.repeat(spacing, axis=1), self.storage)[:, ::spacing]
            found = np.zeros(len(rows), self.result)
            axes = [(len(rows), (rows.strides[0], found.itemsize)), (length, (rows.strides[1], 0))]
            call(encoded(axes), None, rows, found)
            if (to_objects(found) != getattr(wanted, self.how)(axis=1)).any():
                return f"the {self.how} of a row of {length} in {self.storage} is wrong"
        return ""
