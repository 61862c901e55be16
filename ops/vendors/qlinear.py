"""ONNX Runtime's QLinear family: dequantise exactly, apply an operator, and quantise once."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.functions import approximate
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose, count_of
from fixtensor.fixedpoint.rationals.window_sums import window_sums
from fixtensor.fixedpoint.recipes.softmax import EXTRA_BITS, softmax, softmax_of_bytes
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.ops.facts import hints
from fixtensor.ops.layout.joining import concat
from fixtensor.ops.nn.pooling import pooling_window, tap_counts
from fixtensor.ops.numeric.logic import where
from fixtensor.ops.quantized import arithmetic, linear
from fixtensor.ops.quantized.arithmetic import dequantized, requantized
from fixtensor.ops.quantized.linear import (
    Scale,
    ZeroPoint,
    exact_codes,
    exact_scales,
    exact_zero_point,
)
from fixtensor.ops.registry import (
    INTEGERS,
    MICROSOFT_DOMAIN,
    REALS,
    ROUNDED_ONCE,
    Function,
    operator,
)
from fixtensor.ops.specifications import Recipe
from fixtensor.ops.specifications.quantization import QUANTIZED, QUANTIZED_FUNCTION
from fixtensor.ops.support.arguments import float32, reduced_axes
from fixtensor.ops.support.images import spatial_sizes
from fixtensor.ops.support.plans import planned
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import element, integers
from fixtensor.tensor.tensor import AnyTensor, Tensor

# Results here are integers, so no format says how precise a function must be.
_BITS = 48
_BYTES = "int8", "uint8"
_SCALES = ("a_scale", "b_scale", "x_scale", "w_scale", "y_scale", "parts")


def _member(name: str, recipe: Recipe = QUANTIZED, **facts: Any) -> Callable[[Function], Function]:
    return operator(name, recipe, INTEGERS, domain=MICROSOFT_DOMAIN, parameters=_SCALES, **facts)


@_member("QLinearAdd", is_elementwise=True)
@planned
def qlinear_add(
    a: AnyTensor,
    a_scale: Scale,
    a_zero_point: ZeroPoint,
    b: AnyTensor,
    b_scale: Scale,
    b_zero_point: ZeroPoint,
    y_scale: Scale,
    y_zero_point: ZeroPoint = None,
    *,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """The sum of quantised tensors."""
    left = dequantized(a, a_scale, a_zero_point, fixed)
    total = left + dequantized(b, b_scale, b_zero_point, fixed)
    return requantized(total, y_scale, y_zero_point, a, fixed)


@_member("QLinearMul", is_elementwise=True)
@planned
def qlinear_mul(
    a: AnyTensor,
    a_scale: Scale,
    a_zero_point: ZeroPoint,
    b: AnyTensor,
    b_scale: Scale,
    b_zero_point: ZeroPoint,
    y_scale: Scale,
    y_zero_point: ZeroPoint = None,
    *,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """The elementwise product of quantised tensors."""
    left = dequantized(a, a_scale, a_zero_point, fixed)
    product = left * dequantized(b, b_scale, b_zero_point, fixed)
    return requantized(product, y_scale, y_zero_point, a, fixed)


@_member("QLinearLeakyRelu", is_elementwise=True)
@planned
def qlinear_leaky_relu(
    x: AnyTensor,
    x_scale: Scale,
    x_zero_point: ZeroPoint,
    y_scale: Scale,
    y_zero_point: ZeroPoint = None,
    *,
    alpha: float = float32(0.01),
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """LeakyRelu of a quantised tensor."""
    real, (slope,) = dequantized(x, x_scale, x_zero_point, fixed), exact_scales(fixed, alpha)
    return requantized(choose(real < 0, real * slope, real), y_scale, y_zero_point, x, fixed)


@_member("QLinearSigmoid", QUANTIZED_FUNCTION, hints=hints.lookup, is_elementwise=True)
def qlinear_sigmoid(
    x: AnyTensor,
    x_scale: Scale,
    x_zero_point: ZeroPoint,
    y_scale: Scale,
    y_zero_point: ZeroPoint = None,
    *,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """Sigmoid of a quantised tensor, from a table of all bytes."""
    if element(x).name not in _BYTES:
        raise InvalidTypeError(f"QLinearSigmoid takes int8 or uint8, not {element(x).name}")
    # In this order, a negative code finds its row by counting from the end.
    codes = Tensor(np.arange(256, dtype=np.uint8).view(x.dtype))
    results = approximate("sigmoid", dequantized(codes, x_scale, x_zero_point, fixed), _BITS)
    return moves.gathered(requantized(results, y_scale, y_zero_point, x, fixed), integers(x))


@_member("QLinearSoftmax", QUANTIZED_FUNCTION)
@planned
def qlinear_softmax(
    x: AnyTensor,
    x_scale: Scale,
    x_zero_point: ZeroPoint,
    y_scale: Scale,
    y_zero_point: ZeroPoint,
    *,
    opset: int,
    axis: int = -1,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """Softmax of a quantised tensor, with the axes that it has at `opset`."""
    first = normalized_axis(axis, x.ndim)
    axes = (first,) if opset >= 13 else tuple(range(first, x.ndim))
    codes, (step,) = exact_codes(x).numerator, exact_scales(fixed, x_scale)
    is_uniform = not step.shape and not exact_zero_point(x_zero_point).shape
    if codes.may_be_tuned and element(x).name in _BYTES and is_uniform and x.size:
        shares = softmax_of_bytes(codes, step, axes, _BITS - EXTRA_BITS)
    else:
        shares = softmax(dequantized(x, x_scale, x_zero_point, fixed), axes, _BITS - EXTRA_BITS)
    return requantized(shares, y_scale, y_zero_point, x, fixed)


@_member("QLinearWhere", is_elementwise=True)
def qlinear_where(
    condition: AnyTensor,
    a: AnyTensor,
    a_scale: Scale,
    a_zero_point: ZeroPoint,
    b: AnyTensor,
    b_scale: Scale,
    b_zero_point: ZeroPoint,
    y_scale: Scale,
    y_zero_point: ZeroPoint,
    *,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """Where, between quantised tensors."""
    parts = a, a_scale, a_zero_point, b, b_scale, b_zero_point
    return where(condition, *_in_one_scale(parts, y_scale, y_zero_point, fixed))


@_member("QLinearConcat")
def qlinear_concat(
    y_scale: Scale, y_zero_point: ZeroPoint, *parts: Scale, axis: int, fixed: type[Fixed] = FP16x16
) -> AnyTensor:
    """Join quantised tensors, each of which is followed by its scale and zero point."""
    if not parts or len(parts) % 3:
        raise InvalidValueError("give one or more tensors, and a scale and zero point after each")
    return concat(*_in_one_scale(parts, y_scale, y_zero_point, fixed), axis=axis)


def _in_one_scale(
    parts: Sequence[Any], y_scale: Scale, y_zero_point: ZeroPoint, fixed: type[Fixed]
) -> list[AnyTensor]:
    return [
        requantized(dequantized(x, scale, zero, fixed), y_scale, y_zero_point, x, fixed)
        for x, scale, zero in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    ]


def _channels_first(x: AnyTensor, channels_last: int) -> AnyTensor:
    spatial_sizes(x)
    return moves.move_axis(x, -1, 1) if channels_last else x


def _as_given(y: AnyTensor, channels_last: int) -> AnyTensor:
    return moves.move_axis(y, 1, -1) if channels_last else y


@_member("QLinearAveragePool")
def qlinear_average_pool(
    x: AnyTensor,
    x_scale: Scale,
    x_zero_point: ZeroPoint,
    y_scale: Scale,
    y_zero_point: ZeroPoint = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """AveragePool of a quantised tensor. With the pads, what `ceil_mode` adds counts too."""
    x = _channels_first(x, channels_last)
    declared, window = pooling_window(x, kernel_shape, strides, None, pads, auto_pad, ceil_mode)
    whole = Exact(math.prod(declared.kernel))
    counts = whole if count_include_pad else tap_counts(window, x.shape[2:])
    means = window_sums(dequantized(x, x_scale, x_zero_point, fixed), window) / counts
    return _as_given(requantized(means, y_scale, y_zero_point, x, fixed), channels_last)


def _mean(values: Exact, axes: Shape, keepdims: bool) -> Exact:
    terms = count_of(math.prod(values.shape[axis] for axis in axes))
    mean: Exact = values.sum(axes, keepdims) / terms
    return mean


@_member("QLinearGlobalAveragePool")
@planned
def qlinear_global_average_pool(
    x: AnyTensor,
    x_scale: Scale,
    x_zero_point: ZeroPoint,
    y_scale: Scale,
    y_zero_point: ZeroPoint,
    *,
    channels_last: int = 0,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """The mean of each channel of each quantised sample."""
    real = dequantized(_channels_first(x, channels_last), x_scale, x_zero_point, fixed)
    means = _mean(real, tuple(range(2, x.ndim)), keepdims=True)
    return _as_given(requantized(means, y_scale, y_zero_point, x, fixed), channels_last)


@_member("QLinearReduceMean")
def qlinear_reduce_mean(
    x: AnyTensor,
    x_scale: Scale,
    x_zero_point: ZeroPoint,
    y_scale: Scale,
    y_zero_point: ZeroPoint = None,
    *,
    axes: Sequence[int] | None = None,
    keepdims: int = 1,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """ReduceMean of a quantised tensor."""
    real = dequantized(x, x_scale, x_zero_point, fixed)
    means = _mean(real, reduced_axes(x.ndim, axes, 0), bool(keepdims))
    return requantized(means, y_scale, y_zero_point, x, fixed)


@_member("QLinearConv")
def qlinear_conv(
    x: AnyTensor,
    x_scale: Scale,
    x_zero_point: ZeroPoint,
    w: AnyTensor,
    w_scale: Scale,
    w_zero_point: ZeroPoint,
    y_scale: Scale,
    y_zero_point: ZeroPoint,
    b: AnyTensor | None = None,
    *,
    channels_last: int = 0,
    fixed: type[Fixed] = FP16x16,
    **attributes: Any,
) -> AnyTensor:
    """ONNX's QLinearConv, whose images may have their channels last."""
    others = x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, b
    x = _channels_first(x, channels_last)
    y = arithmetic.qlinear_conv(x, *others, fixed=fixed, **attributes)
    return _as_given(y, channels_last)


# Its quantiser writes these for 4-bit and 16-bit codes, at opsets where ONNX's lack them.
operator(
    "QuantizeLinear",
    QUANTIZED,
    REALS,
    domain=MICROSOFT_DOMAIN,
    parameters=("y_scale",),
)(linear.quantize_linear)
operator(
    "DequantizeLinear",
    ROUNDED_ONCE,
    INTEGERS,
    domain=MICROSOFT_DOMAIN,
    parameters=("x_scale",),
)(linear.dequantize_linear)
