"""Exact sums over a sliding window, and the reverse: adding taps back into an image."""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from fixtensor.fixedpoint.exact import Exact
from fixtensor.fixedpoint.fusion.storage import Array, Shape
from fixtensor.fixedpoint.integers import fused
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.reductions import summed
from fixtensor.fixedpoint.window import Window

# Up to this many taps, reading them side by side beats NumPy's strided reduction.
FEW_TAPS = 8


def passes(window: Window) -> Iterator[Callable[..., Array]]:
    """For each axis, a function of an array and a fill that gives its taps, as the first axis.

    Sums and maxima are separable, so a k x k kernel costs 2 k reads and not k^2.
    """
    axes = list(zip(window.kernel, window.strides, window.dilations, window.pads, strict=True))
    for axis, (taps, stride, dilation, pads) in enumerate(axes):
        if (taps, stride, pads) != (1, 1, (0, 0)):
            rest = len(axes) - axis - 1
            ones, unpadded = (1,) * rest, ((0, 0),) * rest
            part = Window((taps, *ones), (stride, *ones), (dilation, *ones), (pads, *unpadded))
            yield functools.partial(_taps_first, part)


def _taps_first(window: Window, array: Array, fill: Array | None = None) -> Array:
    leading, rank = array.ndim - len(window.kernel), len(window.kernel)
    taps = window.taps(array, fill).squeeze(tuple(range(leading + 1, leading + rank)))
    return np.moveaxis(taps, leading, 0)


def window_sums(values: Exact, window: Window) -> Exact:
    for taps_of in passes(window):
        taps = values.moved(taps_of)
        count = taps.shape[0]
        values = taps.sum((0,)) if count > FEW_TAPS else _total(*[taps[i] for i in range(count)])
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

    def reached(tap: Shape) -> list[slice]:
        return [
            slice(i * dilation, i * dilation + max((count - 1) * stride + 1, 0), stride)
            for i, (count, stride, dilation) in zip(tap, axes, strict=True)
        ]

    ends = zip(kept, reached(tuple(size - 1 for size in window.kernel)), strict=True)
    shape = *taps.shape[:2], *[max(image.stop, last.stop) for image, last in ends]
    check_size(shape)

    def add_up(array: Array) -> Array:
        canvas = np.zeros(shape, np.int64)
        for tap in np.ndindex(window.kernel):
            canvas[..., *reached(tap)] += array[:, :, *tap]
        return canvas[..., *kept]

    return Exact(summed(taps.numerator, math.prod(window.kernel), add_up), taps.denominator)
