"""Picking slices by their indices, as a launch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from fixtensor.engine.gpu import grid
from fixtensor.engine.gpu.grid import Thread, Walk
from fixtensor.engine.gpu.launches import Launch
from fixtensor.engine.tape.buffers import Strided
from fixtensor.engine.tape.gathers import checked_index, gather_operands
from fixtensor.fixedpoint.formulas.cpu.jit import PlainSource
from fixtensor.fixedpoint.formulas.cpu.layouts import merged_axes
from fixtensor.fixedpoint.shapes import DType


def gather_launch(values: Strided, indices: Strided, axis: int, results: Strided) -> Launch:
    """It reports a fault for an index that is out of bounds."""
    operands = *gather_operands(values, indices, axis), results
    walk = Walk.elementwise(merged_axes(results.shape, [view.strides for view in operands]))
    source = GridGather(values.storage.itemsize, indices.storage, walk.rank)
    return grid.launch(source, walk.words(operands, values.axes[axis]))


@dataclass(frozen=True)
class GridGather(PlainSource):
    """Its other words are the size and the stride of the axis that is indexed."""

    item_size: int
    index_storage: DType
    rank: int
    array_count = 3

    def assembly(self, name: str) -> str:
        thread = Thread(name, self.rank, self.array_count, 2)
        code, (size, stride) = thread.code, thread.others
        with thread.each_index() as place:
            first, pick, target = (thread.address(operand, place) for operand in range(3))
            index = checked_index(code, pick, self.index_storage, size, thread.report)
            source = code.offset(first, code.mul(index, stride))
            code.store_element(code.load_element(source, ir.IntType(8 * self.item_size)), target)
        return thread.finished()

    def difference(self, call: Callable[..., None]) -> str:
        """Every index is taken, and one beyond each end is refused."""
        rng, size, length, item = np.random.default_rng(0), 5, 21, np.dtype(f"V{self.item_size}")
        lowest = 0 if self.index_storage.kind == "u" else -size
        values = rng.integers(0, 256, (size, length * self.item_size), np.uint8).view(item)
        shape = (*grid.trial_rows(3, self.rank).shape, length)
        for stray in (None, size, *[lowest - 1] * (lowest < 0)):
            picks = rng.permutation(np.resize(range(lowest, size), shape), axis=-1)
            picks = picks.astype(self.index_storage)
            if stray is not None:
                picks.flat[-1] = stray
            arrays = [np.broadcast_to(values[0], shape), picks, grid.unwritten(shape, item)]
            operands = list(map(Strided.of_constant, (values, *arrays[1:])))
            walk = Walk(grid.trial_axes(arrays), 4, 8)
            words = walk.words(operands, [size, values.strides[0]])
            (found,), has_faulted = grid.trial(call, words, operands[2:])
            if has_faulted != (stray is not None) or (
                stray is None and (found != values[picks, range(length)]).any()
            ):
                return f"a gather of {self.item_size} bytes by {self.index_storage} is wrong"
        return ""
