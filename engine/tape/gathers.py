"""Picking slices by their indices, as a task."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from fixtensor.engine.tape.buffers import Axis, Strided
from fixtensor.engine.tape.tasks import Call, Task, Tile, required_kernel
from fixtensor.fixedpoint.formulas.cpu.emit import SHORT_ROW_LANES, each_row
from fixtensor.fixedpoint.formulas.cpu.jit import PlainSource
from fixtensor.fixedpoint.formulas.cpu.layouts import (
    accesses_along,
    encoded,
    layout_words,
    merged_axes,
)
from fixtensor.fixedpoint.formulas.llvm import WORD, Builder, Value
from fixtensor.fixedpoint.shapes import DType
from fixtensor.fixedpoint.sizes.expressions import product


def gather_task(values: Strided, indices: Strided, axis: int, results: Strided) -> Task:
    """The task reports a fault for an index that is out of bounds."""
    still: list[Axis] = [(1, 0)]
    before, after = values.axes[:axis], values.axes[axis + 1 :]
    firsts = values.viewed(before + still * len(indices.shape) + after)
    picks = indices.viewed(still * len(before) + indices.axes + still * len(after))
    item_size = values.storage.itemsize

    def calls(tile: Tile) -> list[Call]:
        operands = firsts, tile.placed(picks), tile.placed(results)
        axes = merged_axes(tile.sizes, [view.strides for view in operands])
        accesses = accesses_along(axes[-1], [view.storage.itemsize for view in operands])
        source = GatherSource(item_size, picks.storage, accesses == ("dense", "repeated", "dense"))
        return [Call(required_kernel(source), [*values.axes[axis], *layout_words(axes)], operands)]

    work = product(results.shape) * 4 * item_size
    return Task(results.shape, [picks], [results], calls, work, lookups=[values])


@dataclass(frozen=True)
class GatherSource(PlainSource):
    """Its layout begins with the size and the stride of the axis that is indexed."""

    item_size: int
    index_storage: DType
    has_dense_rows: bool
    """Whether one index serves a row, which lies together in the values and in the results."""
    array_count = 3

    def assembly(self, name: str) -> str:
        code = Builder.for_kernel(name, self.array_count)
        code.allow_wide_vectors()
        size, stride = code.fields(2)
        item = ir.IntType(8 * self.item_size)

        def offset_for(address: Value) -> Value:
            index = code.resize(code.read(address, self.index_storage, 64, is_small=False), 64)
            index = code.select(code.icmp_signed("<", index, WORD(0)), code.add(index, size), index)
            with code.if_then(code.icmp_unsigned(">=", index, size)):
                code.store(WORD(1), code.function.args[1])
                code.ret_void()
            return code.mul(index, stride)

        with each_row(code, 3, skipped=2) as (length, steps, starts):
            if self.has_dense_rows:
                steps, shared = (
                    [WORD(self.item_size), WORD(0), WORD(self.item_size)],
                    offset_for(starts[1]),
                )
            is_vectorized = self.has_dense_rows and self.item_size <= 8
            with code.loop(length, SHORT_ROW_LANES if is_vectorized else 1) as place:
                source, index, target = (
                    code.offset(start, code.mul(place, step))
                    for start, step in zip(starts, steps, strict=True)
                )
                source = code.offset(source, shared if self.has_dense_rows else offset_for(index))
                code.store(code.load(source, typ=item, align=1), target, align=1)
        code.ret_void()
        return str(code.module)

    def difference(self, call: Callable[..., None]) -> str:
        """Every index is taken, in rows of several lengths, and one beyond each end is refused."""
        rng, size = np.random.default_rng(0), 5
        lowest = 0 if self.index_storage.kind == "u" else -size
        for length in (1, 15, 16, 67):
            values = rng.integers(0, 256, (size, length, self.item_size), np.uint8)
            for stray in ([], [size], [lowest - 1] * (lowest < 0)):
                picks = np.array([*range(lowest, size), *stray], self.index_storage)[:, None]
                if not self.has_dense_rows:
                    picks = rng.permuted(picks.repeat(length, axis=1), axis=0)
                found = np.zeros((len(picks), length, self.item_size), np.uint8)
                spread = np.broadcast_to(picks, found.shape[:2])
                axes = [
                    (len(picks), (0, picks.strides[0], found.strides[0])),
                    (length, (self.item_size, spread.strides[1], self.item_size)),
                ]
                report = np.zeros(1, np.int64)
                layout = encoded([size, values.strides[0], *layout_words(axes)])
                call(layout, report.ctypes.data, values, picks, found)
                if report[0] != len(stray) or not (
                    stray or (found == values[spread, range(length)]).all()
                ):
                    return f"a gather of rows of {length} by {self.index_storage} is wrong"
        return ""
