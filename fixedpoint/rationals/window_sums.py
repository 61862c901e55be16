"""Exact sums over a sliding window, and the reverse: adding taps back into an image."""

import math
from typing import Any

import numpy as np

from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.reductions import reduced, summed
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.rationals.array import Exact
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.views import Pad
from fixtensor.fixedpoint.window import Window


def window_sums(values: Exact, window: Window) -> Exact:
    return Exact(reduced("sum", values.numerator, window), values.denominator)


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

    if is_recorded_for_proofs(taps):  # each pixel gathers what each tap sends it, or else a zero
        sources = np.arange(count := math.prod(taps.shape[2:])).reshape(taps.shape[2:])
        picks = np.full((*window.kernel, *shape[2:]), count)
        for tap in np.ndindex(window.kernel):
            picks[tap][reached(tap)] = sources[tap]
        flat = taps.reshape(*shape[:2], count).moved(Pad(((0, 1),)))
        inside: Any = (..., *kept)
        parts = flat.gathered(Integers.of(picks[inside]), 2)
        return parts.sum(tuple(range(2, 2 + len(sizes))))

    def add_up(array: Array) -> Array:
        fits = taps.numerator.largest * math.prod(window.kernel) < 1 << 31
        canvas: Array = np.zeros(shape, np.int32 if fits else np.int64)
        for tap in np.ndindex(window.kernel):
            canvas[:, :, *reached(tap)] += array[:, :, *tap]
        return canvas[:, :, *kept]

    return Exact(summed(taps.numerator, math.prod(window.kernel), add_up), taps.denominator)
