"""Convolution: plain, transposed, deformable and causal."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fixtensor.fixedpoint import functions, moves
from fixtensor.fixedpoint.arithmetic import Arithmetic, BiasPlace, current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.hints import Hint
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.interpolation import Taps, neighbours, sampled
from fixtensor.fixedpoint.rationals.window_sums import overlap_added
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.window import Window
from fixtensor.ops.facts import factors
from fixtensor.ops.facts.hints import Keywords, Values
from fixtensor.ops.facts.samples import IMAGE, KERNEL, ONE, sample
from fixtensor.ops.registry import EXACT, FIXED, REALS, ROUNDED_ONCE, operator, varies
from fixtensor.ops.specifications.sequences import CAUSAL_CONVOLUTION
from fixtensor.ops.support.arguments import IntList, int_list, one_of, per_axis, sliding_window
from fixtensor.ops.support.biases import bias_values, wide_bias_hints, with_bias
from fixtensor.ops.support.images import check_shapes, spatial_sizes
from fixtensor.ops.support.plans import planned
from fixtensor.ops.support.recipes import like_result
from fixtensor.ops.support.weights import convolution_sums, in_one_unit
from fixtensor.tensor.operands import (
    computed,
    element,
    exact,
    fixed_format_of,
    rounded,
)
from fixtensor.tensor.tensor import AnyTensor, Tensor

__all__ = [
    "causal_conv_with_state",
    "col2_im",
    "col2im",
    "conv",
    "conv_transpose",
    "deform_conv",
]

_SAMPLES_A_BLOCK, _FEWEST_PIXELS = 1 << 17, 64  # of DeformConv, which then stay in the cache


def _wide_conv_bias(arithmetic: Arithmetic) -> tuple[str, ...]:
    return ("b",) if arithmetic.conv_bias == "wide" else ()


@varies
def conv_bias_place(x: AnyTensor, w: AnyTensor, **attributes: Any) -> BiasPlace:
    return current_arithmetic().conv_bias


def _bias_hints(inputs: Values, keywords: Keywords, outputs: Values) -> list[Hint]:
    if current_arithmetic().conv_bias != "wide":
        return []
    return wide_bias_hints(inputs, conv_bias_place(*inputs[:2], **keywords))


@operator(
    "Conv",
    ROUNDED_ONCE,
    FIXED,
    parameters=_wide_conv_bias,
    hints=_bias_hints,
    factors=factors.FILTERS,
    takes_coarser=1,
)
@sample(IMAGE, KERNEL, ONE, strides=[1, 1], has_sums=True)
def conv(
    x: AnyTensor | Exact,
    w: AnyTensor | Exact,
    b: AnyTensor | Exact | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    fixed: type[Fixed] | None = None,
) -> AnyTensor:
    """Correlate x `(batch, channels, *sizes)` with w `(filters, channels / group, *kernel)`."""
    like = like_result(fixed, x, w, b)
    window = conv_window(x, w, b, auto_pad, dilations, group, kernel_shape, pads, strides)
    arithmetic, one = current_arithmetic(), exact(1)
    sums = convolution_sums(like, x, w, window, group)
    bias = bias_values(b, arithmetic.conv_bias, x if isinstance(x, Tensor) else like)
    if b is not None:
        bias = bias.reshape(*b.shape, *[1] * (x.ndim - 2))
    return with_bias(sums, one, bias, one, arithmetic.conv_bias, like)


def conv_window(
    x: AnyTensor | Exact,
    w: AnyTensor | Exact,
    b: AnyTensor | Exact | None = None,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Window:
    """Check the shapes of Conv's arguments, and return the window that they describe."""
    if not (3 <= x.ndim == w.ndim and group > 0 and x.shape[1] == w.shape[1] * group):
        raise InvalidValueError(
            f"weights of shape {w.shape} in {group} group(s) do not fit an input of shape {x.shape}"
        )
    if (count := w.shape[0]) % group or (b is not None and b.shape != (count,)):
        raise InvalidValueError(f"{count} filters need whole groups, and one bias each")
    return sliding_window(
        x.shape[2:], _kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad
    )


def _kernel_of(w: AnyTensor | Exact, kernel_shape: Sequence[int] | None) -> Shape:
    if kernel_shape is not None and tuple(kernel_shape) != w.shape[2:]:
        raise InvalidValueError(f"kernel_shape {kernel_shape} is not that of weights {w.shape}")
    return w.shape[2:]


def _channel_bias(bias: AnyTensor | None, rank: int) -> Exact:
    return Exact(0) if bias is None else exact(bias).reshape(len(bias), *[1] * (rank - 2))


@once_per_constant
def _spreading_matrices(weights: Exact, groups: int) -> Exact:
    """For each group, the matrix from a pixel's channels to every tap of every filter."""
    shape = groups, weights.shape[0] // groups, math.prod(weights.shape[1:])
    return moves.transpose(in_one_unit(weights).reshape(*shape), 0, 2, 1)


def _transposed_geometry(
    sizes: Shape, window: Window, auto_pad: str, extra: Shape, output_shape: Sequence[int] | None
) -> tuple[Window, Shape]:
    """The window with the pads that crop the result, and the result's sizes."""
    axes = zip(sizes, window.strides, window.kernel, window.dilations, extra, strict=True)
    full = [(n - 1) * stride + (k - 1) * gap + 1 + more for n, stride, k, gap, more in axes]
    if output_shape is not None:
        # Some exporters list the batch and channels too.
        outputs = per_axis(output_shape[-len(sizes) :], "output_shape", len(sizes), 0)
    elif auto_pad.startswith("SAME"):
        outputs = tuple(n * stride for n, stride in zip(sizes, window.strides, strict=True))
    else:
        outputs = tuple(n - sum(pads) for n, pads in zip(full, window.pads, strict=True))
        if any(size < 0 for size in outputs):
            raise InvalidValueError(f"pads {window.pads} crop more than a result of {full} holds")
        return window, outputs
    totals = [max(n - output, 0) for n, output in zip(full, outputs, strict=True)]
    halves = [(total // 2, total - total // 2) for total in totals]
    pads = tuple((a, b) if auto_pad == "SAME_UPPER" else (b, a) for a, b in halves)
    return replace(window, pads=pads), outputs


@operator("ConvTranspose", ROUNDED_ONCE, FIXED, factors=factors.SPREADING_FILTERS)
@sample(KERNEL, KERNEL, ONE)
def conv_transpose(
    x: AnyTensor,
    w: AnyTensor | Exact,
    b: AnyTensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> AnyTensor:
    """The adjoint of Conv; w is `(channels, filters / group, *kernel)`."""
    element(x, w, b)
    sizes = spatial_sizes(x)
    fixed_format_of(x)
    if w.ndim != x.ndim or w.shape[0] != x.shape[1] or group < 1 or w.shape[0] % group:
        raise InvalidValueError(
            f"weights of shape {w.shape} in {group} group(s) do not fit an input of shape {x.shape}"
        )
    check_shapes((filters := w.shape[1] * group,), bias=b)
    kernel = _kernel_of(w, kernel_shape)
    window, outputs = _transposed_geometry(
        sizes,
        sliding_window(sizes, kernel, strides, dilations, pads, auto_pad),
        auto_pad,
        per_axis(output_padding, "output_padding", len(sizes), 0),
        output_shape,
    )
    check_size((x.shape[0], filters, *kernel, *sizes))
    return _spread(
        x, _spreading_matrices(exact(w), group), _channel_bias(b, x.ndim), window, outputs
    )


@planned
def _spread(
    x: AnyTensor, matrices: Exact, bias: Exact, window: Window, outputs: Shape
) -> AnyTensor:
    (groups, rows, channels), (batch, _, *sizes) = matrices.shape, x.shape
    pixels = exact(x).reshape(batch, groups, channels, math.prod(sizes))
    taps = element(x).matrix_sums(matrices, pixels, current_arithmetic())
    taps = taps.reshape(batch, groups * rows // math.prod(window.kernel), *window.kernel, *sizes)
    return computed(Exact.__add__, overlap_added(taps, window, outputs), bias, like=x)


@operator("Col2Im", EXACT, REALS, since=18)
@sample((1, 2, 2), np.array([1, 3]), np.array([1, 2]))
def col2im(
    x: AnyTensor,
    image_shape: IntList,
    block_shape: IntList,
    *,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> AnyTensor:
    """Add blocks (batch, channels * block size, blocks) into the images that they were cut from."""
    element(x)
    sizes, block = int_list(image_shape, "image_shape"), int_list(block_shape, "block_shape")
    per_axis(sizes, "image_shape", len(sizes), 0)
    window = sliding_window(sizes, block, strides, dilations, pads, "NOTSET")
    steps, volume = window.output_sizes(sizes), math.prod(block)
    if x.ndim != 3 or x.shape[1] % volume or x.shape[2] != math.prod(steps):
        raise InvalidValueError(
            f"blocks of {block} in an image of {sizes} need an input of shape "
            f"(batch, channels * {volume}, {math.prod(steps)}), not {x.shape}"
        )
    taps = exact(x).reshape(len(x), x.shape[1] // volume, *block, *steps)
    return rounded(overlap_added(taps, window, sizes), x)


col2_im = col2im


@operator("DeformConv", ROUNDED_ONCE, FIXED, since=19, factors=factors.OTHER_FILTERS)
@sample(KERNEL, KERNEL, (1, 8, 1, 1), ONE)
def deform_conv(
    x: AnyTensor,
    w: AnyTensor | Exact,
    offset: AnyTensor,
    b: AnyTensor | None = None,
    mask: AnyTensor | None = None,
    *,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> AnyTensor:
    """Conv, with each tap moved by `offset`, interpolated linearly and weighted by `mask`."""
    element(x, offset, mask)
    fixed_format_of(x)
    element(x, w, b)
    window = conv_window(x, w, b, "NOTSET", dilations, group, kernel_shape, pads, strides)
    batch, channels, sizes = len(x), x.shape[1], x.shape[2:]
    if offset_group < 1 or channels % offset_group:
        raise InvalidValueError(f"{channels} channels do not make {offset_group} offset groups")
    outputs, rank = window.output_sizes(sizes), len(sizes)
    taps, pixels = math.prod(window.kernel), math.prod(outputs)
    check_shapes((batch, offset_group * taps * rank, *outputs), offset=offset)
    check_shapes((batch, offset_group * taps, *outputs), mask=mask)

    # Each offset group of each sample counts as an image.
    count = batch * offset_group
    images = exact(x).reshape(count, channels // offset_group, *sizes)
    offsets = exact(offset).reshape(count, taps, rank, pixels)
    tap_at = np.indices(window.kernel).reshape(rank, taps, 1)
    output_at = np.indices(outputs).reshape(rank, 1, pixels)
    axes = []
    for i, size in enumerate(sizes):
        usual = tap_at[i] * window.dilations[i] + output_at[i] * window.strides[i]
        positions = offsets[:, :, i] + Exact.of(usual) - window.pads[i][0]
        axes.append(neighbours(positions, size, "zeros"))
    terms = w.shape[1] * taps
    filters = in_one_unit(exact(w)).reshape(group, w.shape[0] // group, terms)

    def sums_at(block: slice) -> Exact:
        own = [Taps(axis.pixels[..., block], axis.weights[..., block]) for axis in axes]
        samples = sampled(images, np.arange(count)[:, None, None], own)
        if mask is not None:
            samples *= exact(mask).reshape(count, taps, pixels)[..., block]
        columns = moves.move_axis(samples, 0, 1).reshape(batch, group, terms, samples.shape[-1])
        return filters @ columns

    step = max(_SAMPLES_A_BLOCK // max(batch * channels * taps, 1), _FEWEST_PIXELS)
    blocks = [slice(first, first + step) for first in range(0, max(pixels, 1), step)]
    sums = moves.concatenated(list(map(sums_at, blocks)), -1)
    return computed(
        Exact.__add__, sums.reshape(batch, w.shape[0], *outputs), _channel_bias(b, x.ndim), like=x
    )


@operator("CausalConvWithState", CAUSAL_CONVOLUTION, FIXED, since=27, factors=factors.OTHER_FILTERS)
@sample((1, 1, 4), (1, 1, 2), ONE)
def causal_conv_with_state(
    x: AnyTensor,
    weight: AnyTensor | Exact,
    bias: AnyTensor | None = None,
    past_state: AnyTensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[AnyTensor, AnyTensor]:
    """Convolve each channel of x (batch, channels, length) with its past; also the new state."""
    element(x, weight, bias, past_state)
    fmt = fixed_format_of(x)
    one_of(activation, "activation", ("none", "silu", "swish"))
    if x.ndim != 3 or weight.ndim != 3 or weight.shape[:2] != (x.shape[1], 1):
        raise InvalidValueError(
            "expected an input (batch, channels, length) and weights (channels, 1, taps), "
            f"not {x.shape} and {weight.shape}"
        )
    batch, channels, length = x.shape
    window = sliding_window((length,), weight.shape[2:], None, [dilation], None, "NOTSET")
    history = (weight.shape[2] - 1) * dilation
    check_shapes((channels,), bias=bias)
    check_shapes((batch, channels, history), past_state=past_state)
    check_size((batch, channels, history + length))
    if past_state is None:
        signal = moves.pad(x, [(history, 0)])
    else:
        signal = moves.concatenated([past_state, x], axis=2)
    state = signal[:, :, length:]
    if not x.size:
        return x, state
    sums = convolution_sums(x, signal, in_one_unit(exact(weight)), window, channels)
    sums += _channel_bias(bias, 3)
    if activation == "none":
        return rounded(sums, x), state
    gate = functions.approximate("sigmoid", sums, fmt.magnitude_bits + 2)
    return computed(Exact.__mul__, sums, gate, like=x), state
