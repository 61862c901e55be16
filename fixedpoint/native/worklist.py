"""Collects tasks. Its methods look like operations on arrays, but only plan them."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint.compiler.storage import capacity, storage_for
from fixtensor.fixedpoint.compiler.symbol import Symbol
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.reductions import PAIRWISE
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.native.formulas import Function, traced
from fixtensor.fixedpoint.native.places import Buffer, Held, Place
from fixtensor.fixedpoint.native.reductions import How, lie_evenly, reduction_task
from fixtensor.fixedpoint.native.tasks import PythonTask, Task
from fixtensor.fixedpoint.shapes import DType, Shape, Widths
from fixtensor.fixedpoint.window import Window

MOST_TAPS = 49  # that one formula reads side by side
_USUAL_TERM_BITS = 12


class Worklist:
    def __init__(self) -> None:
        self.tasks: list[Task | PythonTask] = []
        self._done: dict[Hashable, Any] = {}

    def once(self, make: Callable[..., Any], *args: Hashable) -> Any:
        """`make(self, *args)`, unless that has been planned already."""
        if (key := (make, *args)) not in self._done:
            self._done[key] = make(self, *args)
        return self._done[key]

    def elementwise(
        self, function: Function, inputs: Sequence[Held], shape: Shape, label: Hashable = None
    ) -> list[Held]:
        """The results lie as the first input of their shape does."""
        trace = traced(function, inputs, None)
        full = (x.place for x in inputs if x.shape == shape and _fills(x.place))
        order = next((place.order for place in full), None)
        results = [_held(y, Buffer(shape, y.storage, order).whole) for y in trace.outputs]
        if 0 not in shape:
            self.tasks.append(
                trace.task([x.place for x in inputs], [y.place for y in results], label)
            )
        return results

    def write(self, function: Function, inputs: Sequence[Held], targets: Sequence[Place]) -> None:
        """Store a formula's results in places that are known to hold them."""
        if 0 not in targets[0].shape:
            trace = traced(function, inputs, tuple(target.storage for target in targets))
            self.tasks.append(trace.task([x.place for x in inputs], targets, None))

    def reshaped(self, x: Held, shape: Shape) -> Held:
        if (place := x.place.reshaped(shape)) is None:
            self.write(_same, [x], [copy := Buffer(x.shape, x.place.storage).whole])
            return self.reshaped(x.at(copy), shape)
        return x.at(place)

    def joined(self, parts: Sequence[Held], axis: int, shape: Shape) -> Held:
        low, high = min(part.low for part in parts), max(part.high for part in parts)
        whole, start = Buffer(shape, storage_of(low, high, parts)).whole, 0
        for part in parts:
            self.write(_same, [part], [whole.along(axis, start, start := start + part.shape[axis])])
        return Held(whole, low, high)

    def padded(self, x: Held, widths: Widths, fill: int = 0) -> Held:
        if not any(map(any, widths)):
            return x
        low, high = min(x.low, fill), max(x.high, fill)
        whole = Buffer(padded_shape(x.shape, widths), x.place.storage, x.place.order).whole
        self.write(_same, [x], [self.inside_border(whole, widths, fill)])
        return Held(whole, low, high)

    def inside_border(self, place: Place, widths: Widths, fill: int) -> Place:
        """Fill a place's border, and return the rest."""
        filler = Held(Place.of_constant(Integers.of(fill).array), -abs(fill), abs(fill))
        for axis, (before, after) in enumerate(widths, len(place.shape) - len(widths)):
            end = place.shape[axis] - after
            for strip in (place.along(axis, 0, before), place.along(axis, end, end + after)):
                self.write(_same, [filler], [strip])
            place = place.along(axis, before, end)
        return place

    def reduced(self, how: How, x: Held, axes: Shape) -> Held:
        terms = math.prod(x.shape[axis] for axis in axes)
        check_size(x.shape)  # a broadcast takes no memory, but its tiles do
        if not lie_evenly(x.place, axes):
            return functools.reduce(lambda y, axis: self.reduced(how, y, (axis,)), axes, x)
        # One bound for all usual lengths spares kernels, unless it would take a second word.
        room = max((terms - 1).bit_length(), min(_USUAL_TERM_BITS, 63 - x.largest.bit_length()))
        low, high = (min(x.low, 0) << room, max(x.high, 0) << room) if how == "sum" else x[1:]
        storage = storage_of(low, high, []) if how == "sum" else x.place.storage
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        results = Buffer(shape, storage, x.place.order).whole
        self.tasks.append(reduction_task(how, x.place, axes, results))
        return Held(results, low, high)

    def pooled(self, how: How, x: Held, window: Window) -> Held:
        fill = {"sum": 0, "min": x.high, "max": x.low}[how]  # so padding takes no part
        taps = self.taps(x, window, fill)
        return self.elementwise(_folding(how), taps, taps[0].shape)[0]

    def taps(self, x: Held, window: Window, fill: int = 0) -> list[Held]:
        """What each tap of a window sees, in row-major order."""
        x, outputs = self.padded(x, window.pads, fill), [slice(None)] * len(window.kernel)
        taps = x.place.taps(window)
        return [x.at(taps.sliced((..., *tap, *outputs))) for tap in np.ndindex(window.kernel)]


def storage_of(low: int, high: int, sources: Sequence[Held]) -> DType:
    """For values that are picked from these sources. Truth values stay such."""
    if sources and all(source.place.storage.kind == "b" for source in sources):
        return sources[0].place.storage
    return storage_for(max(-low, high).bit_length())


def padded_shape(shape: Shape, widths: Widths) -> Shape:
    leading = len(shape) - len(widths)
    grown = (size + sum(pads) for size, pads in zip(shape[leading:], widths, strict=True))
    return (*shape[:leading], *grown)


def _held(result: Symbol, place: Place) -> Held:
    """A trace's bounds are loose, and may exceed a chosen storage. Pooling pads with them."""
    bottom, top = capacity(place.storage)
    return Held(place, max(result.low, bottom), min(result.high, top))


def _fills(place: Place) -> bool:
    return all(stride or size == 1 for size, stride in place.axes)


def _same(value: Ints) -> list[Ints]:
    return [value]


@functools.cache
def _folding(how: How) -> Function:
    return lambda *values: [functools.reduce(PAIRWISE[how], values)]
