"""Operators on quantised integers. Each result is requantised once, from its exact value."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.linalg.convolution import convolve
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.ops.facts.samples import IMAGE, KERNEL, SCALING, Int8, sample
from fixtensor.ops.nn.convolution import conv_window
from fixtensor.ops.quantized.linear import (
    Scale,
    ZeroPoint,
    along_axis,
    exact_codes,
    exact_scales,
    exact_zero_point,
    output_type,
    quantized,
    real_value,
)
from fixtensor.ops.registry import (
    EXACT,
    FUSED_DOMAIN,
    INTEGERS,
    ORION_DOMAIN,
    ROUNDED_ONCE,
    operator,
)
from fixtensor.ops.specifications.quantization import QUANTIZED
from fixtensor.ops.support.recipes import zero_of
from fixtensor.tensor.operands import computed, exact, parameter, rounded
from fixtensor.tensor.tensor import AnyTensor, Tensor

__all__ = [
    "conv_integer",
    "mat_mul_integer",
    "matmul_integer",
    "q_linear_conv",
    "q_linear_mat_mul",
    "qlinear_add",
    "qlinear_concat",
    "qlinear_conv",
    "qlinear_leakyrelu",
    "qlinear_matmul",
    "qlinear_mul",
]

_SCALES = ("a_scale", "b_scale", "y_scale")
_INT32 = Tensor(0, np.int32)


def _per_line(values: Exact, name: str, shape: Shape, summed: int) -> Exact:
    """A scale or zero point of a matrix, which must not vary along the axis that is summed."""
    spread = along_axis(values, name, shape, -1 if summed == -2 else -2)
    if len(spread.shape) == 1:
        spread = spread[None]
    if spread.shape and (len(shape) < 2 or spread.shape[summed] != 1):
        raise InvalidValueError(f"{name} of shape {values.shape} varies along the summed axis")
    return spread


@once_per_constant
def _centred_matrix(codes: Exact, zero: Exact, name: str, summed: int) -> Exact:
    return codes - _per_line(zero, name, codes.shape, summed)


def centred_product(a: AnyTensor, b: AnyTensor, a_zero: ZeroPoint, b_zero: ZeroPoint) -> Exact:
    left = _centred_matrix(exact_codes(a), exact_zero_point(a_zero), "a_zero_point", -1)
    right = _centred_matrix(exact_codes(b), exact_zero_point(b_zero), "b_zero_point", -2)
    sums: Exact = left @ right
    return sums


@operator("MatMulInteger", EXACT, INTEGERS, since=10)
@sample(Int8((1, 3)), Int8((3, 2)))
def matmul_integer(
    a: AnyTensor, b: AnyTensor, a_zero_point: ZeroPoint = None, b_zero_point: ZeroPoint = None
) -> AnyTensor:
    """(a - a_zero_point) @ (b - b_zero_point) as int32, which wraps."""
    return rounded(centred_product(a, b, a_zero_point, b_zero_point), _INT32)


def _rescaled(sums: Exact, a_scale: Exact, b_scale: Exact, y_scale: Exact) -> Exact:
    return sums * a_scale * b_scale / y_scale


@operator("QLinearMatMul", QUANTIZED, INTEGERS, since=10, parameters=_SCALES)
@sample(Int8((1, 3)), *SCALING, Int8((3, 2)), *SCALING, *SCALING)
def qlinear_matmul(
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
    """The product of quantised matrices; a may be quantised by rows, and b by columns."""
    left, right, output = exact_scales(fixed, a_scale, b_scale, y_scale)
    left, right = _per_line(left, "a_scale", a.shape, -1), _per_line(right, "b_scale", b.shape, -2)
    sums = centred_product(a, b, a_zero_point, b_zero_point)
    # A vector's axis drops out of the product, so it must drop out of the other's scale too.
    left = left[..., 0] if b.ndim == 1 and left.shape else left
    right = right[..., 0, :] if a.ndim == 1 and right.shape else right
    output = along_axis(output, "y_scale", sums.shape, -1)
    zero = along_axis(exact_zero_point(y_zero_point), "y_zero_point", sums.shape, -1)
    kind = output_type(y_zero_point, a.dtype)
    return quantized(_rescaled, (sums, left, right, output), zero, kind)


def _one_value(values: Exact, name: str) -> Exact:
    if any(size != 1 for size in values.shape):
        raise InvalidValueError(f"{name} must be one number, not of shape {values.shape}")
    return values.reshape() if values.shape else values


@once_per_constant
def _centred_filters(codes: Exact, zero: Exact) -> Exact:
    return codes - along_axis(zero, "w_zero_point", codes.shape, 0)


def _convolution_sums(
    x: AnyTensor, w: AnyTensor, x_zero: ZeroPoint, w_zero: ZeroPoint, group: int = 1, **window: Any
) -> Exact:
    images = exact_codes(x) - _one_value(exact_zero_point(x_zero), "x_zero_point")
    weights = _centred_filters(exact_codes(w), exact_zero_point(w_zero))
    sliding = conv_window(x, w.astype(x.dtype), group=group, **window)
    return Exact(convolve(images.numerator, weights.numerator, sliding, group))


@operator("ConvInteger", EXACT, INTEGERS, since=10)
@sample(Int8(IMAGE), Int8(KERNEL))
def conv_integer(
    x: AnyTensor,
    w: AnyTensor,
    x_zero_point: ZeroPoint = None,
    w_zero_point: ZeroPoint = None,
    **attributes: Any,
) -> AnyTensor:
    """Conv of x and w less their zero points as int32, which wraps. The attributes are Conv's."""
    return rounded(_convolution_sums(x, w, x_zero_point, w_zero_point, **attributes), _INT32)


@operator(
    "QLinearConv",
    QUANTIZED,
    INTEGERS,
    since=10,
    parameters=("x_scale", "w_scale", "y_scale"),
)
@sample(Int8(IMAGE), *SCALING, Int8(KERNEL), *SCALING, *SCALING)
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
    fixed: type[Fixed] = FP16x16,
    **attributes: Any,
) -> AnyTensor:
    """Conv of quantised tensors; the bias has the scale x_scale * w_scale."""
    images, filters, output = exact_scales(fixed, x_scale, w_scale, y_scale)
    sums = _convolution_sums(x, w, x_zero_point, w_zero_point, **attributes)
    if b is not None:
        sums += along_axis(exact_codes(b), "the bias", sums.shape, 1)
    filters = along_axis(filters, "w_scale", sums.shape, 1)
    scales = _one_value(images, "x_scale"), filters, _one_value(output, "y_scale")
    zero = _one_value(exact_zero_point(y_zero_point), "y_zero_point")
    return quantized(_rescaled, (sums, *scales), zero, output_type(y_zero_point, x.dtype))


mat_mul_integer, q_linear_mat_mul, q_linear_conv = matmul_integer, qlinear_matmul, qlinear_conv


def dequantized(
    x: AnyTensor, scale: Scale, zero_point: ZeroPoint, fixed: type[Fixed] = FP16x16
) -> Exact:
    return real_value(exact_codes(x), exact_zero_point(zero_point), *exact_scales(fixed, scale))


def requantized(
    value: Exact, scale: Scale, zero_point: ZeroPoint, like: AnyTensor, fixed: type[Fixed] = FP16x16
) -> AnyTensor:
    operands = value, *exact_scales(fixed, scale)
    kind = output_type(zero_point, like.dtype)
    return quantized(Exact.__truediv__, operands, exact_zero_point(zero_point), kind)


# Orion's own operators, whose scales and zero points broadcast.


@operator("qlinear_add", QUANTIZED, INTEGERS, domain=ORION_DOMAIN)
def qlinear_add(
    a: AnyTensor,
    a_scale: Scale,
    a_zero_point: ZeroPoint,
    b: AnyTensor,
    b_scale: Scale,
    b_zero_point: ZeroPoint,
    y_scale: Scale,
    y_zero_point: ZeroPoint,
) -> AnyTensor:
    """The sum of quantised tensors."""
    total = dequantized(a, a_scale, a_zero_point) + dequantized(b, b_scale, b_zero_point)
    return requantized(total, y_scale, y_zero_point, a)


@operator("qlinear_mul", QUANTIZED, INTEGERS, domain=ORION_DOMAIN)
def qlinear_mul(
    a: AnyTensor,
    a_scale: Scale,
    a_zero_point: ZeroPoint,
    b: AnyTensor,
    b_scale: Scale,
    b_zero_point: ZeroPoint,
    y_scale: Scale,
    y_zero_point: ZeroPoint,
) -> AnyTensor:
    """The elementwise product of quantised tensors."""
    product = dequantized(a, a_scale, a_zero_point) * dequantized(b, b_scale, b_zero_point)
    return requantized(product, y_scale, y_zero_point, a)


@operator("qlinear_concat", QUANTIZED, INTEGERS, domain=ORION_DOMAIN)
def qlinear_concat(
    tensors: Sequence[AnyTensor],
    scales: Sequence[Scale],
    zero_points: Sequence[ZeroPoint],
    y_scale: Scale,
    y_zero_point: ZeroPoint,
    axis: int,
) -> AnyTensor:
    """Join quantised tensors, each with its own scale and zero point."""
    if not 0 < len(tensors) == len(scales) == len(zero_points):
        raise InvalidValueError("give one or more tensors, and a scale and zero point for each")
    parts = [
        requantized(dequantized(*quantised), y_scale, y_zero_point, tensors[0])
        for quantised in zip(tensors, scales, zero_points, strict=True)
    ]
    return moves.concatenated(parts, axis)


@operator("qlinear_leakyrelu", QUANTIZED, INTEGERS, domain=ORION_DOMAIN)
def qlinear_leakyrelu(
    a: AnyTensor, a_scale: Scale, a_zero_point: ZeroPoint, alpha: Scale
) -> AnyTensor:
    """LeakyRelu of a quantised tensor; the result has the same scale and zero point."""
    real, (_, slope) = dequantized(a, a_scale, a_zero_point), exact_scales(FP16x16, a_scale, alpha)
    return requantized(choose(real < 0, real * slope, real), a_scale, a_zero_point, a)


@operator(
    "Rescale", ROUNDED_ONCE, INTEGERS, domain=FUSED_DOMAIN, parameters=("scale", "other_scale")
)
def _rescale(sums: AnyTensor, scale: Any, other_scale: Any = 1, *, fixed: type[Fixed]) -> AnyTensor:
    like = zero_of(fixed)
    scales = parameter(scale, like) * parameter(other_scale, like)
    return computed(Exact.__mul__, exact(sums), scales, like=like)
