"""Pooling over sliding windows, and over whole images."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError, LimitError
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints, forbid, stored
from fixtensor.fixedpoint.integers.intrinsics import clamp
from fixtensor.fixedpoint.integers.movement import gathered
from fixtensor.fixedpoint.integers.reductions import reduced
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.mantissas.infinities import forbid_nan
from fixtensor.fixedpoint.program.recording import named
from fixtensor.fixedpoint.program.size_arrays import scalar_of
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.roots import root, whole_power
from fixtensor.fixedpoint.rationals.window_sums import window_sums
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.sizes.guards import cached_unless_open
from fixtensor.fixedpoint.window import Window
from fixtensor.ops.facts import rows
from fixtensor.ops.facts.samples import IMAGE, sample
from fixtensor.ops.registry import EXACT, FIXED, REALS, ROUNDED_ONCE, operator
from fixtensor.ops.support.arguments import IntList, int_list, sliding_window
from fixtensor.ops.support.images import index_array, spatial_sizes
from fixtensor.ops.support.recipes import is_fixed
from fixtensor.tensor.dtypes import INT64
from fixtensor.tensor.operands import (
    computed,
    data,
    element,
    exact,
    fixed_format_of,
    integers,
    rounded,
)
from fixtensor.tensor.tensor import AnyTensor, wrap

__all__ = [
    "average_pool",
    "global_average_pool",
    "global_lp_pool",
    "global_max_pool",
    "lp_pool",
    "max_pool",
    "max_unpool",
]

_MOST_IDLE = 256  # pixels. Short of that, a trace numbers the taps as they are declared.
_HIGHEST_NORM = 64  # exact powers are p times as wide as the data


def pooling_window(
    x: AnyTensor,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: str,
    ceil_mode: int,
) -> tuple[Window, Window]:
    """The window as declared, and with the trailing pads that `ceil_mode` calls for.

    EfficientNet pools a whole image with a far larger window, which therefore loses its idle taps.
    """
    sizes = spatial_sizes(x)
    declared = window = sliding_window(sizes, kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode and auto_pad == "NOTSET":
        padding, kernel = [], list(window.kernel)
        for axis, (size, (before, after)) in enumerate(zip(sizes, window.pads, strict=True)):
            stride, reach = window.strides[axis], window.dilations[axis] * (window.kernel[axis] - 1)
            slack = before + size + after - reach - 1
            extra = -slack % stride  # what one more window would hang over the pads
            if extra + after >= reach + 1:  # no window starts in the trailing padding
                extra -= stride
            overhang = int(max(after + extra, 0))
            if extra > _MOST_IDLE and slack + extra == 0:
                kernel[axis] -= (idle := (overhang - after) // window.dilations[axis])
                overhang -= idle * window.dilations[axis]
            padding.append((before, overhang))
        window = replace(window, kernel=tuple(kernel), pads=tuple(padding))
    padded = [size + sum(pads) for size, pads in zip(sizes, window.pads, strict=True)]
    check_size((max(math.prod(x.shape[:2]), 1), *padded))
    return declared, window


@cached_unless_open
def tap_counts(window: Window, sizes: Shape, counted_pads: Window | None = None) -> Exact:
    """How many taps of each window fall on the image, or on it and the pads of `counted_pads`."""
    if not window.is_padded or window == counted_pads:
        return Exact(math.prod(window.kernel))
    counts = Integers.of(1)
    for axis in range(len(outputs := window.output_sizes(sizes))):
        before, after = counted_pads.pads[axis] if counted_pads else (0, 0)
        starts = moves.coordinates(outputs, axis) * window.strides[axis]
        starts += before - window.pads[axis][0]
        length = scalar_of(before + sizes[axis] + after)
        counts *= _taps_within(starts, length, window.dilations[axis], window.kernel[axis])
    forbid(
        counts == 0,
        lambda _: InvalidValueError(
            f"with pads {window.pads}, a window over {sizes} holds only padding; use smaller pads"
        ),
    )
    is_even = not counts.recorder and len(distinct := np.unique(counts.array)) == 1
    return Exact(int(distinct[0]) if is_even else counts)


@formula
def _taps_within(start: Ints, length: Ints, dilation: int, taps: int) -> Ints:
    first, end = (clamp(-((start - edge) // dilation), 0, taps) for edge in (0, length))
    return end - first


@operator("MaxPool", EXACT, REALS)
@sample(IMAGE, kernel_shape=[2, 2], strides=[2, 2])
def max_pool(
    x: AnyTensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
    outputs: int = 1,
) -> Any:
    """The maximum of each window; padding takes no part.

    With `outputs=2`, also where in the flattened x each window's first maximum lies.
    """
    _, window = pooling_window(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    axes = zip(x.shape[2:], window.kernel, window.dilations, window.pads, strict=True)
    if any(not size or gap > 1 or max(margins) >= taps for size, taps, gap, margins in axes):
        tap_counts(window, x.shape[2:])  # refuses windows that have no maximum
    values = integers(x)
    if is_fixed(x):
        forbid_nan(values, fixed_format_of(x))
    y = wrap(element(x), reduced("max", values, window))
    return y if outputs == 1 else (y, _positions_of_maxima(values, window, storage_order))


def _positions_of_maxima(values: Integers, window: Window, storage_order: int) -> AnyTensor:
    batch, channels, *sizes = values.shape
    first_taps = named("position", reduced("argmax", values, window))
    outputs = first_taps.shape[2:]
    pixels = np.arange(math.prod(sizes)).reshape(sizes, order="F" if storage_order else "C")
    by_tap = Integers.of(window.taps(pixels).ravel())
    windows = Integers.of(np.arange(math.prod(outputs)).reshape(outputs))
    images = moves.numbered((batch, channels, *[1] * len(sizes)))
    within = gathered(by_tap, first_taps * math.prod(outputs) + windows, 0)
    return wrap(INT64, stored(within + images * scalar_of(pixels.size), np.dtype(np.int64)))


@operator("AveragePool", ROUNDED_ONCE, FIXED)
@sample(IMAGE, kernel_shape=[2, 2], strides=[2, 2], has_sums=True)
def average_pool(
    x: AnyTensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> AnyTensor:
    """The mean of each window. What `ceil_mode` adds beyond the pads is never counted."""
    fixed_format_of(x)
    declared, window = pooling_window(
        x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode
    )
    counts = tap_counts(window, x.shape[2:], declared if count_include_pad else None)
    return computed(Exact.__truediv__, window_sums(exact(x), window), counts, like=x)


def _norm(x: AnyTensor, p: int, add_up: Callable[[Exact], Exact]) -> AnyTensor:
    frac_bits, values = fixed_format_of(x).frac_bits, exact(x)
    if p < 1 or p != int(p):
        raise InvalidValueError(f"p must be a positive integer, not {p}")
    if p > _HIGHEST_NORM:
        raise LimitError(f"p is {p}, above the limit of {_HIGHEST_NORM}; pool by the maximum")
    degree = int(p)
    powers = Exact(whole_power(abs(values.numerator), degree), values.denominator**degree)
    return rounded(root(add_up(powers), degree, frac_bits), x)


@operator("LpPool", ROUNDED_ONCE, FIXED, since=2, rows=rows.records)
@sample(IMAGE, kernel_shape=[2, 2], strides=[2, 2])
def lp_pool(
    x: AnyTensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    p: int = 2,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> AnyTensor:
    """The p-norm of each window."""
    _, window = pooling_window(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return _norm(x, p, lambda powers: window_sums(powers, window))


def _spatial_axes(x: AnyTensor) -> Shape:
    return tuple(range(2, 2 + len(spatial_sizes(x, least=0))))


@operator("GlobalMaxPool", EXACT, REALS)
@sample(IMAGE)
def global_max_pool(x: AnyTensor) -> AnyTensor:
    """The maximum of each channel of each sample."""
    axes = _spatial_axes(x)
    return x.max(axes, keepdims=True)


@operator("GlobalAveragePool", ROUNDED_ONCE, FIXED)
@sample(IMAGE, has_sums=True)
def global_average_pool(x: AnyTensor) -> AnyTensor:
    """The mean of each channel of each sample."""
    fixed_format_of(x)
    return x.mean(_spatial_axes(x), keepdims=True)


@operator("GlobalLpPool", ROUNDED_ONCE, FIXED, since=2, rows=rows.records)
@sample(IMAGE)
def global_lp_pool(x: AnyTensor, *, p: int = 2) -> AnyTensor:
    """The p-norm of each channel of each sample."""
    return _norm(x, p, lambda powers: powers.sum(_spatial_axes(x), keepdims=True))


@operator("MaxUnpool", EXACT, REALS, since=9)
def max_unpool(
    x: AnyTensor,
    indices: AnyTensor,
    output_shape: IntList | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> AnyTensor:
    """Put each value at its index in the flattened result, among zeros; the last one wins."""
    sizes = spatial_sizes(x)
    window = sliding_window(sizes, kernel_shape, strides, None, pads, "NOTSET")
    axes = zip(sizes, window.strides, window.kernel, window.pads, strict=True)
    shape = x.shape[:2] + tuple((n - 1) * step + taps - sum(pad) for n, step, taps, pad in axes)
    if output_shape is not None:
        shape = int_list(output_shape, "output_shape")
    if len(shape) != x.ndim or min(shape) < 0:
        raise InvalidValueError(f"an input of shape {x.shape} cannot be unpooled to {shape}")
    check_size(shape)
    targets = index_array(indices, "indices", x.shape, math.prod(shape))
    kind, zeros = element(x), moves.zeros(x, math.prod(shape))
    return wrap(kind, kind.scattered(data(zeros), targets, data(x))).reshape(shape)
