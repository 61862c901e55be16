"""Sums of rows, running or of squares, and their extremes, as launches.

Each lane folds its own elements of a row, and a later launch folds the lanes. So no thread ever
waits for another, and integers of any width go the same way.
"""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from fixtensor.engine.gpu import grid
from fixtensor.engine.gpu.grid import FULL_GRID, SECTOR_LANES, Thread, Walk
from fixtensor.engine.gpu.launches import Launch
from fixtensor.engine.tape.buffers import Buffer, Strided
from fixtensor.engine.tape.reductions import How, row_along
from fixtensor.fixedpoint.formulas.cpu.jit import PlainSource
from fixtensor.fixedpoint.formulas.cpu.layouts import merged_axes
from fixtensor.fixedpoint.formulas.storage import capacity, to_objects, to_storage, width_for
from fixtensor.fixedpoint.shapes import DType, Shape
from fixtensor.fixedpoint.sizes.expressions import Extent, ends, greatest, least, product

_LONGEST_ALONE = 64  # a row that one thread folds
_LONGEST_IN_TWO, _SHRINKING = 1 << 14, 128  # a longer row takes more launches than two
_FEWEST_A_LANE = 8


def fold_launches(how: How, values: Strided, axes: Shape, results: Strided) -> Iterator[Launch]:
    """The elements along the axes must make one row."""
    kept = [axis for axis in values.order if axis not in axes]
    row = row_along(values, axes)
    assert row
    (length, stride), target = row, results
    lanes: Extent = 1
    if how != "cumsum" and ends(length)[1] > _LONGEST_ALONE:
        rows = product(values.shape[axis] for axis in kept)
        lanes = _lanes_for(length, rows, is_dense=stride == values.storage.itemsize)
    if lanes != 1:
        shape = (*results.shape[: axes[0]], lanes, *results.shape[axes[0] + 1 :])
        target = Buffer(shape, results.storage, (*axes, *kept)).whole
    strides = [[view.strides[axis] for axis in kept] for view in (values, target)]
    *others, innermost = merged_axes([values.shape[axis] for axis in kept], strides)
    outer = [axis for axis in others if axis[0] != 1]
    along = length, (stride, target.strides[axes[0]] if axes else 0)
    walk = Walk([*outer, innermost, along], lanes, length)
    source = FoldSource(how, values.storage, target.storage, walk.rank)
    yield grid.launch(source, walk.words([values, target], []))
    if target is not results:
        yield from fold_launches("sum" if how == "squares" else how, target, axes[:1], results)


def _lanes_for(length: Extent, rows: Extent, *, is_dense: bool) -> Extent:
    longest = ends(length)[1]
    most = _LONGEST_ALONE if longest <= _LONGEST_IN_TWO else longest // _SHRINKING
    wanted = least(most, length // _FEWEST_A_LANE, FULL_GRID // rows)
    return greatest(wanted, SECTOR_LANES if is_dense else 1)


@dataclass(frozen=True)
class FoldSource(PlainSource):
    """The results' stride is that from lane to lane, or for running sums that along the row."""

    how: How
    storage: DType
    result: DType
    rank: int
    array_count = 2

    def assembly(self, name: str) -> str:
        thread, (low, high) = Thread(name, self.rank, 2), capacity(self.result)
        code, kind = thread.code, ir.IntType(width_for(high.bit_length()))
        so_far = code.variable(kind({"min": high, "max": low}.get(self.how, 0)))
        with thread.each_index() as index:
            value = code.read(thread.address(0, index), self.storage, kind.width, is_small=False)
            value = code.resize(value, kind.width)
            if self.how in ("min", "max"):
                total = code.extreme("<" if self.how == "min" else ">", code.load(so_far), value)
            else:
                term = code.mul(value, value) if self.how == "squares" else value
                total = code.add(code.load(so_far), term)
            code.store(total, so_far)
            if self.how == "cumsum":
                code.write(total, thread.address(1, index), self.result)
        if self.how != "cumsum":
            code.write(code.load(so_far), thread.address(1, thread.lane), self.result)
        return thread.finished()

    def difference(self, call: Callable[..., None]) -> str:
        """Both extremes pass through every place of rows of several lengths."""
        rng, is_running = random.Random(0), self.how == "cumsum"
        for length, lanes in [(1, 1), (19, 1), *[(67, 5)] * (not is_running)]:
            (low, high), (bottom, top) = capacity(self.storage), capacity(self.result)
            if self.how.endswith("sum"):
                low, high = max(low, -(-bottom // length)), min(high, top // length)
            elif self.how == "squares":
                high = min(high, math.isqrt(top // length))
                low = max(low, -high)
            line = [low, high, *(rng.randint(low, high) for _ in range(length))]
            turns = [(line * 2)[start : start + length] for start in range(len(line))]
            rows = np.array([*turns, [low] * length, [high] * length], object)
            picks = grid.trial_rows(len(rows), self.rank)
            given = to_storage(rows, self.storage)[picks]
            target = grid.unwritten((*picks.shape, length if is_running else lanes), self.result)
            operands = list(map(Strided.of_constant, (given, target)))
            words = Walk(grid.trial_axes([given, target]), lanes, length).words(operands, [])
            (found,), _ = grid.trial(call, words, operands[1:])
            how, terms = ("sum", rows**2) if self.how == "squares" else (self.how, rows)
            wanted = [getattr(terms[:, lane::lanes], how)(axis=1) for lane in range(lanes)]
            if (to_objects(found) != np.column_stack(wanted)[picks]).any():
                return f"the {self.how} of a row of {length} in {self.storage} is wrong"
        return ""
