"""Exact sums over a sliding window, and the reverse: adding taps back into an image."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fixtensor.fixedpoint.integers import fused
from fixtensor.fixedpoint.integers.reductions import summed
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals.array import Exact
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.views import Taps
from fixtensor.fixedpoint.window import Window

_WHOLE_TAPS = 4  # a window this small is done in one pass
_FEW_TAPS = 9  # up to here, reading taps side by side beats NumPy's strided reduction


class Pass(NamedTuple):
    """One step of a reduction, on the view that `window.taps` gives."""

    window: Window
    axes: Shape
    """Those of the taps."""
    each_tap: tuple[Any, ...]
    """An index for every tap, if they are few."""


@functools.lru_cache(maxsize=256)
def passes(window: Window) -> tuple[Pass, ...]:
    """Sums and maxima are separable, so a k x k kernel costs 2 k reads and not k^2."""
    if math.prod(window.kernel) <= _WHOLE_TAPS:
        return (_pass_over(window),)
    axes = list(zip(window.kernel, window.strides, window.dilations, window.pads, strict=True))
    parts = []
    for axis, (taps, stride, dilation, pads) in enumerate(axes):
        if (taps, stride, pads) != (1, 1, (0, 0)):
            rest = len(axes) - axis - 1
            ones, unpadded = (1,) * rest, ((0, 0),) * rest
            parts.append(
                Window((taps, *ones), (stride, *ones), (dilation, *ones), (pads, *unpadded))
            )
    return tuple(map(_pass_over, parts))


def _pass_over(window: Window) -> Pass:
    rank = len(window.kernel)
    few = np.ndindex(window.kernel) if math.prod(window.kernel) <= _FEW_TAPS else ()
    each_tap = tuple((..., *tap, *[slice(None)] * rank) for tap in few)
    return Pass(window, tuple(range(-2 * rank, -rank)), each_tap)


def window_sums(values: Exact, window: Window) -> Exact:
    for part, axes, each_tap in passes(window):
        taps = values.moved(Taps(part))
        values = _total(*[taps[tap] for tap in each_tap]) if each_tap else taps.sum(axes)
    return values


@fused
def _total(first: Exact, *others: Exact) -> Exact:
    return sum(others, first)


def overlap_added(taps: Exact, window: Window, sizes: Shape) -> Exact:
    """The adjoint of `Window.taps`: from (batch, channels, *kernel, *steps) to images of `sizes`.

    Only the window's leading pads count; `sizes` decides where an image ends.
    """
    steps = taps.shape[2 + len(sizes) :]
    axes = list(zip(steps, window.strides, window.dilations, strict=True))
    kept = [slice(pad, pad + size) for size, (pad, _) in zip(sizes, window.pads, strict=True)]

    def reached(tap: Shape) -> tuple[slice, ...]:
        return tuple(
            slice(i * dilation, i * dilation + max((count - 1) * stride + 1, 0), stride)
            for i, (count, stride, dilation) in zip(tap, axes, strict=True)
        )

    ends = zip(kept, reached(tuple(size - 1 for size in window.kernel)), strict=True)
    shape = *taps.shape[:2], *[max(image.stop, last.stop) for image, last in ends]
    check_size(shape)

    def add_up(array: Array) -> Array:
        canvas = np.zeros(shape, np.int64)
        for tap in np.ndindex(window.kernel):
            canvas[:, :, *reached(tap)] += array[:, :, *tap]
        return canvas[:, :, *kept]

    return Exact(summed(taps.numerator, math.prod(window.kernel), add_up), taps.denominator)
