"""Collects tasks. Its methods look like operations on arrays, but only plan them."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from fixtensor.engine.tape.buffers import Bounded, Buffer, Strided
from fixtensor.engine.tape.formulas import Function, formula_task, traced
from fixtensor.engine.tape.gathers import gather_task
from fixtensor.engine.tape.reductions import WIDEST_SQUARED, How, lie_evenly, reduction_task
from fixtensor.engine.tape.tasks import Callback, Task
from fixtensor.fixedpoint.formulas.storage import capacity, storage_for
from fixtensor.fixedpoint.formulas.symbol import Symbol
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.reductions import PAIRWISE
from fixtensor.fixedpoint.shapes import DType, Shape
from fixtensor.fixedpoint.sizes.expressions import Extent, Extents, ends, product
from fixtensor.fixedpoint.window import Window

Widths = Sequence[tuple[Extent, Extent]]  # before and after each of the last axes

MOST_TAPS = 49  # that one formula reads side by side
_USUAL_TERM_BITS = 12


class TaskBuilder:
    def __init__(self) -> None:
        self.tasks: list[Task | Callback] = []
        self._done: dict[Hashable, Any] = {}

    def once(self, make: Callable[..., Any], *args: Hashable) -> Any:
        """`make(self, *args)`, unless that has been planned already."""
        if (key := (make, *args)) not in self._done:
            self._done[key] = make(self, *args)
        return self._done[key]

    def elementwise(
        self, function: Function, inputs: Sequence[Bounded], shape: Extents, label: Hashable = None
    ) -> list[Bounded]:
        """The results lie as the first input of their shape does."""
        trace = traced(function, inputs, None)
        full = (x.view for x in inputs if x.shape == shape and _fills(x.view))
        order = next((view.order for view in full), None)
        results = [_bounded(y, Buffer(shape, y.storage, order).whole) for y in trace.outputs]
        if 0 not in shape:
            self.tasks.append(
                formula_task(trace, [x.view for x in inputs], [y.view for y in results], label)
            )
        return results

    def write(
        self, function: Function, inputs: Sequence[Bounded], targets: Sequence[Strided]
    ) -> None:
        """Store a formula's results in views that are known to hold them."""
        if 0 not in targets[0].shape:
            trace = traced(function, inputs, tuple(target.storage for target in targets))
            self.tasks.append(formula_task(trace, [x.view for x in inputs], targets, None))

    def reshaped(self, x: Bounded, shape: Extents) -> Bounded:
        if (view := x.view.reshaped(shape)) is None:
            self.write(_same, [x], [copy := Buffer(x.shape, x.view.storage).whole])
            return self.reshaped(x.at(copy), shape)
        return x.at(view)

    def joined(self, parts: Sequence[Bounded], axis: int, shape: Extents) -> Bounded:
        low, high = min(part.low for part in parts), max(part.high for part in parts)
        order = parts[0].view.order if _fills(parts[0].view) and parts[0].shape[axis] != 1 else None
        whole = Buffer(shape, storage_of(low, high, parts), order).whole
        self.write_in_turn(parts, whole, axis, 0)
        return Bounded(whole, low, high)

    def write_in_turn(
        self, parts: Sequence[Bounded], target: Strided, axis: int, start: Extent
    ) -> None:
        for part in parts:
            self.write(_same, [part], [target.along(axis, start, part.shape[axis])])
            start += part.shape[axis]

    def gathered(self, x: Bounded, indices: Bounded, axis: int, shape: Extents) -> Bounded:
        results = Buffer(shape, x.view.storage).whole
        self.tasks.append(gather_task(x.view, indices.view, axis, results))
        return x.at(results)

    def padded(self, x: Bounded, widths: Widths, fill: int = 0) -> Bounded:
        if not any(map(any, widths)):
            return x
        low, high = min(x.low, fill), max(x.high, fill)
        whole = Buffer(padded_shape(x.shape, widths), x.view.storage, x.view.order).whole
        self.write(_same, [x], self.inside_borders([whole], widths, fill))
        return Bounded(whole, low, high)

    def inside_borders(self, views: list[Strided], widths: Widths, fill: int) -> list[Strided]:
        """Fill the borders of views of one shape, and return the rest of each."""
        filler = Bounded(Strided.of_constant(Integers.of(fill).array), -abs(fill), abs(fill))
        for axis, (before, after) in enumerate(widths, len(views[0].shape) - len(widths)):
            inside = views[0].shape[axis] - before - after
            for start, count in [(0, before), (before + inside, after)]:
                strips = [view.along(axis, start, count) for view in views]
                self.write(_same, [filler] * len(strips), strips)
            views = [view.along(axis, before, inside) for view in views]
        return views

    def reduced(self, how: How, x: Bounded, axes: Shape) -> Bounded:
        """Running sums and the index of an extreme are found along one axis only."""
        terms = ends(product(x.shape[axis] for axis in axes))[1]
        if not lie_evenly(x.view, axes):
            return functools.reduce(lambda y, axis: self.reduced(how, y, (axis,)), axes, x)
        # One bound for all usual lengths spares kernels, unless it would take a second word.
        low, high = (0, x.largest**2) if how == "squares" else x[1:]
        spare = 63 - max(-low, high).bit_length()
        room = max((terms - 1).bit_length(), min(_USUAL_TERM_BITS, spare))
        if how in ("sum", "cumsum", "squares"):
            low, high = min(low, 0) << room, max(high, 0) << room
        low, high = (0, terms - 1) if how.startswith("arg") else (low, high)
        storage = x.view.storage if how in ("min", "max") else storage_of(low, high, [])
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        results = Buffer(x.shape if how == "cumsum" else shape, storage, x.view.order).whole
        self.tasks.append(reduction_task(how, x, axes, results))
        return Bounded(results, low, high)

    def summed_squares(self, x: Bounded, axes: Shape) -> Bounded:
        if x.largest.bit_length() > WIDEST_SQUARED or not lie_evenly(x.view, axes):
            return self.reduced("sum", self.elementwise(_squared, [x], x.shape)[0], axes)
        return self.reduced("squares", x, axes)

    def pooled(self, how: How, x: Bounded, window: Window) -> Bounded:
        fill = {"sum": 0, "min": x.high, "max": x.low}[how]  # so padding takes no part
        taps = self.taps(x, window, fill)
        return self.elementwise(_folding(how), taps, taps[0].shape)[0]

    def taps(self, x: Bounded, window: Window, fill: int = 0) -> list[Bounded]:
        """What each tap of a window sees, in row-major order."""
        x, outputs = self.padded(x, window.pads, fill), [slice(None)] * len(window.kernel)
        taps = x.view.taps(window)
        return [x.at(taps.sliced((..., *tap, *outputs))) for tap in np.ndindex(window.kernel)]


def storage_of(low: int, high: int, sources: Sequence[Bounded]) -> DType:
    """For values that are picked from these sources. Truth values stay such."""
    if sources and all(source.view.storage.kind == "b" for source in sources):
        return sources[0].view.storage
    return storage_for(max(-low, high).bit_length())


def padded_shape(shape: Extents, widths: Widths) -> Extents:
    leading = len(shape) - len(widths)
    grown = (size + sum(pads) for size, pads in zip(shape[leading:], widths, strict=True))
    return (*shape[:leading], *grown)


def _bounded(result: Symbol, view: Strided) -> Bounded:
    """A trace's bounds are loose, and may exceed a chosen storage. Pooling pads with them."""
    bottom, top = capacity(view.storage)
    return Bounded(view, max(result.low, bottom), min(result.high, top))


def _fills(view: Strided) -> bool:
    return all(stride != 0 or size == 1 for size, stride in view.axes)


def _squared(value: Ints) -> list[Ints]:
    return [value * value]


def _same(*values: Ints) -> tuple[Ints, ...]:
    return values


@functools.cache
def _folding(how: How) -> Function:
    return lambda *values: [functools.reduce(PAIRWISE[how], values)]
