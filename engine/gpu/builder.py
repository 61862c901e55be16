"""Collects launches, where the CPU's builder collects tasks."""

import functools
from collections.abc import Hashable, Sequence

from fixtensor.engine.gpu.driver import the_gpu
from fixtensor.engine.gpu.folds import fold_launches
from fixtensor.engine.gpu.formulas import formula_launch
from fixtensor.engine.gpu.gathers import gather_launch
from fixtensor.engine.gpu.launches import Launch, Word
from fixtensor.engine.gpu.resident import GpuArray
from fixtensor.engine.tape.buffers import Bounded, Strided, offsets
from fixtensor.engine.tape.builder import TaskBuilder
from fixtensor.engine.tape.formulas import Function
from fixtensor.engine.tape.reductions import How
from fixtensor.engine.tape.tasks import Callback
from fixtensor.fixedpoint.formulas.traced import TracedFormula
from fixtensor.fixedpoint.integers.intrinsics import where
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.sizes.expressions import ends


class LaunchBuilder(TaskBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.launches: list[Launch] = []

    def reduced(self, how: How, x: Bounded, axes: Shape) -> Bounded:
        """The index of an extreme is the least of the positions that hold it."""
        if not how.startswith("arg"):
            return super().reduced(how, x, axes)
        (axis,) = axes
        length, last = x.shape[axis], ends(x.shape[axis])[1] - 1
        table = Strided.of_table(offsets, (length, 1), (length, *[1] * len(x.shape[axis + 1 :])))
        extreme = self.reduced("min" if how == "argmin" else "max", x, axes)
        operands = [x, extreme, Bounded(table, 0, last)]
        (positions,) = self.elementwise(_position_or(last), operands, x.shape)
        return Bounded(self.reduced("min", positions, axes).view, 0, last)

    def add_callback(self, callback: Callback) -> None:
        def start(words: Array, _: int) -> None:
            target, *rest = words.tolist()
            arrays = []
            for view in callback.reads:
                rank = len(view.shape)
                (address, *geometry), rest = rest[: 1 + 2 * rank], rest[1 + 2 * rank :]
                shape, strides = tuple(geometry[:rank]), tuple(geometry[rank:])
                arrays.append(GpuArray(None, address, shape, strides, view.storage).downloaded())
            result = callback.function(*arrays)
            the_gpu().upload(target, result.ctypes.data, result.nbytes)

        words: list[Word] = [callback.write]
        for view in callback.reads:
            words += view, *view.shape, *view.strides
        self.launches.append(Launch(start, words, is_on_cpu=True))

    def _add_formula(
        self,
        trace: TracedFormula,
        reads: Sequence[Strided],
        writes: Sequence[Strided],
        label: Hashable,
    ) -> None:
        self.launches.append(formula_launch(trace, reads, writes, label))

    def _add_gather(self, values: Strided, indices: Strided, axis: int, results: Strided) -> None:
        self.launches.append(gather_launch(values, indices, axis, results))

    def _add_reduction(self, how: How, x: Bounded, axes: Shape, results: Strided) -> None:
        self.launches += fold_launches(how, x.view, axes, results)


@functools.cache
def _position_or(last: int) -> Function:
    return lambda value, extreme, position: [where(value == extreme, position, last)]
