"""Linear quantisation, and operators on quantised integers. Constant scales enter exactly."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.convolution import convolve
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.exact import Exact, choose
from fixtensor.fixedpoint.fusion.launch import broadcast_shape
from fixtensor.fixedpoint.fusion.storage import DType, Shape
from fixtensor.fixedpoint.integers import Ints, fused, stored
from fixtensor.fixedpoint.primitives import clamp, where
from fixtensor.fixedpoint.results import ExactFormula, unbounded
from fixtensor.fixedpoint.scalar import Fixed, FP16x16, format_of
from fixtensor.fixedpoint.special import split_infinities
from fixtensor.ops.arguments import dtype_of
from fixtensor.ops.dense import conv_window
from fixtensor.ops.registry import (
    EXACT,
    FIXED,
    INTEGERS,
    ORION_DOMAIN,
    REALS,
    ROUNDED_ONCE,
    operator,
)
from fixtensor.ops.wide import format_among, is_fixed, zero_of
from fixtensor.tensor.computing import (
    computed,
    element,
    exact,
    mantissas,
    parameter,
    rearranged,
    rounded,
)
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.integer_element import IntegerElement
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

__all__ = [
    "conv_integer",
    "dequantize_linear",
    "dynamic_quantize_linear",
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
    "quantize_linear",
]

Scale: TypeAlias = AnyTensor | Exact | float
ZeroPoint: TypeAlias = AnyTensor | int | None

_QUANTIZED = "y = the exact result over y_scale, rounded half to even, plus y_zero_point, saturated"
_SCALES = ("a_scale", "b_scale", "y_scale")
_INT32 = Tensor(0, np.int32)


def _scales(fixed: type[Fixed], *scales: Scale) -> list[Exact]:
    like = zero_of(format_among(*scales, default=fixed))
    return [parameter(scale, like) for scale in scales]


def _zero_point(value: ZeroPoint) -> Exact:
    """Orion's zero points are fixed-point numbers, so any whole numbers will do."""
    zero = exact(0 if value is None else value)
    wholes = zero.quantized(0)
    if zero.denominator > 1 and np.any(getattr(wholes != zero, "array", True)):
        raise InvalidValueError("a zero point must be a whole number; round it first")
    return wholes


def _integer_type(dtype: Any) -> IntegerElement:
    if not isinstance(kind := element_of(dtype), IntegerElement):
        raise InvalidTypeError(f"quantised values are integers, not {kind.name}; quantize them")
    return kind


def _output_type(zero_point: ZeroPoint, default: Any) -> IntegerElement:
    """That of the zero point; Orion's int8 if that is fixed-point."""
    if not isinstance(zero_point, Tensor):
        return _integer_type(default)
    return _integer_type(np.int8 if is_fixed(zero_point) else zero_point.dtype)


def _codes(x: AnyTensor) -> Exact:
    _integer_type(element(x))
    return exact(x)


@fused
def _saturated(steps: Ints, zero: Ints, signs: Ints, low: int, high: int, storage: DType) -> Ints:
    codes = where(signs == 0, clamp(steps + zero, low, high), where(signs < 0, low, high))
    return stored(codes, storage)


def _quantized(
    formula: ExactFormula,
    operands: tuple[Any, ...],
    zero: Exact,
    kind: IntegerElement,
    infinities: Ints = 0,
) -> AnyTensor:
    steps = unbounded(formula, operands, 0, "half_even")
    codes = _saturated(steps, zero.numerator, infinities, kind.low, kind.high, kind.storage)
    return wrap(kind, codes.array)


def _along(values: Exact, name: str, shape: Shape, axis: int, block_size: int = 0) -> Exact:
    """A scale or zero point for a tensor, an axis or its blocks, made to broadcast to `shape`."""
    given = values.shape
    if given in ((), (1,)):
        return values.reshape() if given else values
    if not block_size and len(given) > 1 and broadcast_shape(given, shape) == shape:
        return values
    axis = normalized_axis(axis, len(shape)) if len(shape) != 1 else 0
    if not block_size and given == (shape[axis],):
        return values.reshape(*given, *[1] * (len(shape) - axis - 1))
    if block_size > 0 and given == (
        *shape[:axis],
        -(-shape[axis] // block_size),
        *shape[axis + 1 :],
    ):
        return values.moved(lambda array: array.take(np.arange(shape[axis]) // block_size, axis))
    raise InvalidValueError(
        f"{name} of shape {given} does not fit axis {axis} of shape {shape}"
        + (f" in blocks of {block_size}" if block_size else "")
    )


@operator("QuantizeLinear", _QUANTIZED, REALS, since=10, parameters=("y_scale",))
def quantize_linear(
    x: AnyTensor,
    y_scale: Scale,
    y_zero_point: ZeroPoint = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Any = 0,
    precision: int = 0,
    saturate: int = 1,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """round(x / y_scale) + y_zero_point, saturated; infinity too. By default the type is uint8."""
    fixed = format_among(x, y_scale, default=fixed)
    if isinstance(output_dtype, int) and not output_dtype:
        kind = _output_type(y_zero_point, np.uint8)
    else:
        kind = _integer_type(dtype_of(output_dtype, fixed))
    scale = _along(*_scales(fixed, y_scale), "y_scale", x.shape, axis, block_size)
    zero = _along(_zero_point(y_zero_point), "y_zero_point", x.shape, axis, block_size)
    if not is_fixed(x):
        return _quantized(Exact.__truediv__, (exact(x), scale), zero, kind)
    fmt = format_of(fixed)
    finite, signs = split_infinities(mantissas(x), fmt, current_arithmetic())
    if not isinstance(signs, int):
        signs = where(scale < 0, -signs, signs)
    return _quantized(Exact.__truediv__, (Exact(finite, fmt.one), scale), zero, kind, signs)


def _real(codes: Exact, zero: Exact, scale: Exact) -> Exact:
    return (codes - zero) * scale


@operator("DequantizeLinear", ROUNDED_ONCE, INTEGERS, since=10, parameters=("x_scale",))
def dequantize_linear(
    x: AnyTensor,
    x_scale: Scale,
    x_zero_point: ZeroPoint = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """(x - x_zero_point) * x_scale, in the format of the scale, or else in `fixed`."""
    fixed = format_among(x_scale, default=fixed)
    scale = _along(*_scales(fixed, x_scale), "x_scale", x.shape, axis, block_size)
    zero = _along(_zero_point(x_zero_point), "x_zero_point", x.shape, axis, block_size)
    return computed(_real, _codes(x), zero, scale, like=zero_of(fixed))


@operator(
    "DynamicQuantizeLinear",
    "y_scale = (max(x, 0) - min(x, 0)) / 255, rounded once but at least one unit, or 1 if x is all "
    "zero; then y_zero_point and y are QuantizeLinear of -min(x, 0) and x with that scale",
    FIXED,
    since=11,
)
def dynamic_quantize_linear(x: AnyTensor) -> tuple[AnyTensor, AnyTensor, AnyTensor]:
    """x as uint8, with the scale and zero point that span its values and zero."""
    fixed, kind = format_among(x), _integer_type(np.uint8)
    low = high = exact(zero_of(fixed))
    if x.size:
        low, high = exact(x.min()).minimum(0), exact(x.max()).maximum(0)
    step = ((high - low) / kind.high).maximum(Exact(1, 1 << fixed.frac_bits))
    scale = rounded(choose(high == low, 1, step), x)
    zero = _quantized(Exact.__truediv__, (-low, exact(scale)), Exact(0), kind)
    return _quantized(Exact.__truediv__, (exact(x), exact(scale)), exact(zero), kind), scale, zero


def _per_line(values: Exact, name: str, matrix: AnyTensor, summed: int) -> Exact:
    """A scale or zero point of a matrix, which must not vary along the axis that is summed."""
    spread = _along(values, name, matrix.shape, -1 if summed == -2 else -2)
    if spread.shape and (matrix.ndim < 2 or spread.shape[summed] != 1):
        raise InvalidValueError(f"{name} of shape {values.shape} varies along the summed axis")
    return spread


def _matrix_sums(a: AnyTensor, b: AnyTensor, a_zero: ZeroPoint, b_zero: ZeroPoint) -> Exact:
    left = _codes(a) - _per_line(_zero_point(a_zero), "a_zero_point", a, -1)
    right = _codes(b) - _per_line(_zero_point(b_zero), "b_zero_point", b, -2)
    sums: Exact = left @ right
    return sums


@operator("MatMulInteger", EXACT, INTEGERS, since=10)
def matmul_integer(
    a: AnyTensor, b: AnyTensor, a_zero_point: ZeroPoint = None, b_zero_point: ZeroPoint = None
) -> AnyTensor:
    """(a - a_zero_point) @ (b - b_zero_point) as int32, which wraps."""
    return rounded(_matrix_sums(a, b, a_zero_point, b_zero_point), _INT32)


def _rescaled(sums: Exact, a_scale: Exact, b_scale: Exact, y_scale: Exact) -> Exact:
    return sums * a_scale * b_scale / y_scale


@operator("QLinearMatMul", _QUANTIZED, INTEGERS, since=10, parameters=_SCALES)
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
    left, right, output = _scales(fixed, a_scale, b_scale, y_scale)
    left, right = _per_line(left, "a_scale", a, -1), _per_line(right, "b_scale", b, -2)
    sums = _matrix_sums(a, b, a_zero_point, b_zero_point)
    # A vector's axis drops out of the product, so it must drop out of the other's scale too.
    left = left[..., 0] if b.ndim == 1 and left.shape else left
    right = right[..., 0, :] if a.ndim == 1 and right.shape else right
    output = _along(output, "y_scale", sums.shape, -1)
    zero = _along(_zero_point(y_zero_point), "y_zero_point", sums.shape, -1)
    kind = _output_type(y_zero_point, a.dtype)
    return _quantized(_rescaled, (sums, left, right, output), zero, kind)


def _one_value(values: Exact, name: str) -> Exact:
    if any(size != 1 for size in values.shape):
        raise InvalidValueError(f"{name} must be one number, not of shape {values.shape}")
    return values.reshape() if values.shape else values


def _convolution_sums(
    x: AnyTensor, w: AnyTensor, x_zero: ZeroPoint, w_zero: ZeroPoint, group: int = 1, **window: Any
) -> Exact:
    images = _codes(x) - _one_value(_zero_point(x_zero), "x_zero_point")
    weights = _codes(w) - _along(_zero_point(w_zero), "w_zero_point", w.shape, 0)
    sliding = conv_window(x, w.astype(x.dtype), group=group, **window)
    return Exact(convolve(images.numerator, weights.numerator, sliding, group))


@operator("ConvInteger", EXACT, INTEGERS, since=10)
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
    "QLinearConv", _QUANTIZED, INTEGERS, since=10, parameters=("x_scale", "w_scale", "y_scale")
)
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
    images, filters, output = _scales(fixed, x_scale, w_scale, y_scale)
    sums = _convolution_sums(x, w, x_zero_point, w_zero_point, **attributes)
    if b is not None:
        sums += _along(_codes(b), "the bias", sums.shape, 1)
    filters = _along(filters, "w_scale", sums.shape, 1)
    scales = _one_value(images, "x_scale"), filters, _one_value(output, "y_scale")
    zero = _one_value(_zero_point(y_zero_point), "y_zero_point")
    return _quantized(_rescaled, (sums, *scales), zero, _output_type(y_zero_point, x.dtype))


mat_mul_integer, q_linear_mat_mul, q_linear_conv = matmul_integer, qlinear_matmul, qlinear_conv


# Orion's own operators, whose scales and zero points broadcast.


def _dequantized(x: AnyTensor, scale: Scale, zero_point: ZeroPoint) -> Exact:
    return _real(_codes(x), _zero_point(zero_point), *_scales(FP16x16, scale))


def _requantized(value: Exact, scale: Scale, zero_point: ZeroPoint, like: AnyTensor) -> AnyTensor:
    operands = value, *_scales(FP16x16, scale)
    kind = _output_type(zero_point, like.dtype)
    return _quantized(Exact.__truediv__, operands, _zero_point(zero_point), kind)


@operator("qlinear_add", _QUANTIZED, INTEGERS, domain=ORION_DOMAIN)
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
    total = _dequantized(a, a_scale, a_zero_point) + _dequantized(b, b_scale, b_zero_point)
    return _requantized(total, y_scale, y_zero_point, a)


@operator("qlinear_mul", _QUANTIZED, INTEGERS, domain=ORION_DOMAIN)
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
    product = _dequantized(a, a_scale, a_zero_point) * _dequantized(b, b_scale, b_zero_point)
    return _requantized(product, y_scale, y_zero_point, a)


@operator("qlinear_concat", _QUANTIZED, INTEGERS, domain=ORION_DOMAIN)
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
        _requantized(_dequantized(*quantised), y_scale, y_zero_point, tensors[0])
        for quantised in zip(tensors, scales, zero_points, strict=True)
    ]
    return rearranged(lambda *arrays: np.concatenate(arrays, axis), *parts)


@operator("qlinear_leakyrelu", _QUANTIZED, INTEGERS, domain=ORION_DOMAIN)
def qlinear_leakyrelu(
    a: AnyTensor, a_scale: Scale, a_zero_point: ZeroPoint, alpha: Scale
) -> AnyTensor:
    """LeakyRelu of a quantised tensor; the result has the same scale and zero point."""
    real, (_, slope) = _dequantized(a, a_scale, a_zero_point), _scales(FP16x16, a_scale, alpha)
    return _requantized(choose(real < 0, real * slope, real), a_scale, a_zero_point, a)
