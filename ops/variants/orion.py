"""Orion's composite operators. Each tensor operation here truncates and checks as Orion's does."""

import math
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import DomainError, InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.formats import BUILT_IN
from fixtensor.fixedpoint.mantissas.rounded_products import Factors
from fixtensor.fixedpoint.orion.panics import PANIC
from fixtensor.fixedpoint.orion.sums import check_dot_products
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.scalar import class_of
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.window import Window
from fixtensor.ops.nn import activations, normalization, softmax
from fixtensor.ops.nn.convolution import conv, conv_window
from fixtensor.ops.numeric import reductions
from fixtensor.ops.quantized import linear
from fixtensor.ops.support.biases import bias_values
from fixtensor.ops.variants import replaces, standard
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import binary, element, exact, fixed_format_of, parameter, rounded
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap


def _rows_from(axis: int, x: AnyTensor) -> AnyTensor:
    """The axes from `axis` on as one, since Orion adds their elements in one run."""
    first = normalized_axis(axis, x.ndim)
    return x.reshape(*x.shape[:first], math.prod(x.shape[first:]))


@replaces("orion", activations.softsign)
def _softsign(x: AnyTensor) -> AnyTensor:
    return x / (1 + abs(x))


@replaces("orion", activations.leaky_relu)
def _leaky_relu(x: AnyTensor, *, alpha: float) -> AnyTensor:
    if parameter(alpha, x).item() >= 1:
        raise DomainError(f"{PANIC} on an alpha of {alpha} in LeakyRelu; choose one below 1")
    return binary("max", x, 0) + binary("min", x, 0) * alpha


@replaces("orion", activations.hard_sigmoid)
def _hard_sigmoid(x: AnyTensor, *, alpha: float, beta: float) -> AnyTensor:
    return binary("max", binary("min", x * alpha + beta, 1), 0)


@replaces("orion", softmax.softmax)
def _softmax(x: AnyTensor, *, axis: int) -> AnyTensor:
    """The maximum is not subtracted. A 32-bit format takes the powers in its wide twin."""
    fmt = fixed_format_of(x)
    wide = class_of(BUILT_IN.get(f"{fmt.name}W", fmt))
    powers = wrap(element_of(wide), exact(x).numerator).exp()
    return rounded(exact(powers), x) / rounded(exact(powers.sum(axis, keepdims=True)), x)


@replaces("orion", softmax.softmax_1)
def _softmax_1(x: AnyTensor, *, axis: int) -> AnyTensor:
    return _softmax(_rows_from(axis, x), axis=-1).reshape(x.shape)


@replaces("orion", softmax.log_softmax)
def _log_softmax(x: AnyTensor, *, axis: int) -> AnyTensor:
    return _softmax(x, axis=axis).log()


@replaces("orion", softmax.log_softmax_1)
def _log_softmax_1(x: AnyTensor, *, axis: int) -> AnyTensor:
    return _softmax_1(x, axis=axis).log()


@replaces("orion", reductions.reduce_l2)
def _reduce_l2(data: AnyTensor, axes: Any, **attributes: int) -> AnyTensor:
    return reductions.reduce_sum(data * data, axes, **attributes).sqrt()


@replaces("orion", normalization.layer_normalization)
def _layer_normalization(
    x: AnyTensor,
    scale: AnyTensor,
    b: AnyTensor | None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    outputs: int,
) -> Any:
    rows = _rows_from(axis, x)
    mean = rows.mean(-1, keepdims=True)
    deviations = rows - mean
    factor = 1 / ((deviations * deviations).mean(-1, keepdims=True) + epsilon).sqrt()
    y = (deviations * factor).reshape(x.shape) * scale
    y = y if b is None else y + b
    if y.shape != x.shape:
        raise InvalidValueError(f"the scale and bias do not fit an input of shape {x.shape}")
    kept = (*rows.shape[:-1], *[1] * (x.ndim - rows.ndim + 1))
    return y if outputs == 1 else (y, mean.reshape(kept), factor.reshape(kept))[:outputs]


@replaces("orion", linear.quantize_linear)
def _quantize_linear(x: AnyTensor, y_scale: Any, y_zero_point: Any, **attributes: Any) -> Any:
    """x / y_scale + y_zero_point is truncated, and an int8 stops at -127."""

    def dequantized(code: int, scale: Any, zero_point: Any) -> AnyTensor:
        layout = {name: attributes[name] for name in ("axis", "block_size")}
        codes = Tensor(np.full(x.shape, code))
        return linear.dequantize_linear(codes, scale, zero_point, fixed=x.dtype, **layout)

    scales, zero_points = dequantized(1, y_scale, None), dequantized(0, -1, y_zero_point)
    steps = exact(x / scales + zero_points).quantized(0, "trunc") - exact(zero_points)
    # The steps are whole, so the standard operator only adds the zero point and saturates.
    codes = standard(linear.quantize_linear)(rounded(steps, x), 1, y_zero_point, **attributes)
    return binary("max", codes, -127) if codes.dtype == np.int8 else codes


@replaces("orion", conv)
def _orion_conv(x: AnyTensor, w: AnyTensor, b: AnyTensor | Exact | None, **attributes: Any) -> Any:
    """The bits are the preset's. This adds the panics, and refuses what Orion gets wrong."""
    element(x, w, b)
    window, groups = conv_window(x, w, b, **attributes), attributes["group"]
    if max(window.dilations) > 1:
        raise DomainError(f"{PANIC} on a dilation above 1; spread the kernel with zeros instead")
    if any(size < taps for size, taps in zip(x.shape[2:], window.kernel, strict=True)):
        raise DomainError(
            f"{PANIC} on an input of {x.shape[2:]}, smaller than the kernel {window.kernel} before "
            "padding; pad the input first"
        )
    if defect := _misreading(x.shape, window, groups, attributes["auto_pad"]):
        raise UnsupportedError(f"Orion's Conv reads the wrong elements {defect}")

    fmt, chosen = fixed_format_of(x), current_arithmetic()
    start = None
    if b is not None and groups == 1:  # with groups, the bias comes last
        bias = bias_values(b, chosen.conv_bias, x).reshape(len(w), *[1] * (x.ndim - 2))
        start = bias.mantissas(fmt.frac_bits, chosen.rounding)
    factors = Factors.of_convolution(exact(x), exact(w), window, groups)
    check_dot_products(factors, fmt, chosen, dots=w.shape[1], start=start)
    return standard(conv)(x, w, b, **attributes)


def _misreading(shape: Shape, window: Window, groups: int, auto_pad: str) -> str | None:
    """When Orion goes wrong on this convolution, and the remedy; None if it does not."""
    batch, channels, *sizes = shape
    if groups > 1:  # each image and group is convolved alone
        batch, channels = 1, channels // groups
    if auto_pad != "NOTSET":
        return f"with auto_pad={auto_pad}; give the pads"
    if any(max(pads) >= taps for pads, taps in zip(window.pads, window.kernel, strict=True)):
        return "with pads as large as the kernel; pad the input first"
    # It reads row (n, c) from n * batch + c * channels, not from (n * channels + c) * length.
    if len(sizes) == 1 and not (batch in (1, channels * sizes[0]) and channels in (1, sizes[0])):
        return "in one dimension with several rows; add an axis of size 1 and convolve in two"
    if len(sizes) == 3 and sizes[1] != sizes[2]:
        return "in three dimensions if the last two sizes differ; pad the input to make them equal"
    if len(sizes) > 3:
        return "in more than three dimensions; use another arithmetic"
    return None
