"""Linear quantisation. Constant scales enter exactly."""

from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.integers import formula
from fixtensor.fixedpoint.integers.array import Ints, forbid, stored
from fixtensor.fixedpoint.integers.intrinsics import clamp, where
from fixtensor.fixedpoint.mantissas.fitting import ExactFormula, unbounded
from fixtensor.fixedpoint.mantissas.infinities import split_infinities
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.scalar import Fixed, FP16x16, format_of
from fixtensor.fixedpoint.shapes import DType, Shape, broadcast_shape
from fixtensor.ops.facts.samples import ONE, ROW, ZERO_POINT, Int8, sample
from fixtensor.ops.registry import (
    FIXED,
    INTEGERS,
    REALS,
    ROUNDED_ONCE,
    operator,
)
from fixtensor.ops.specifications.quantization import DYNAMICALLY_QUANTIZED, QUANTIZED
from fixtensor.ops.support.arguments import dtype_of
from fixtensor.ops.support.recipes import format_among, is_fixed, zero_of
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.elements.integer import IntegerElement
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import computed, element, exact, mantissas, parameter, rounded
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

__all__ = ["dequantize_linear", "dynamic_quantize_linear", "quantize_linear"]

Scale: TypeAlias = AnyTensor | Exact | float
ZeroPoint: TypeAlias = AnyTensor | int | None


def exact_scales(fixed: type[Fixed], *scales: Scale) -> list[Exact]:
    like = zero_of(format_among(*scales, default=fixed))
    return [parameter(scale, like) for scale in scales]


def exact_zero_point(value: ZeroPoint) -> Exact:
    """Orion's zero points are fixed-point numbers, so any whole numbers will do."""
    zero = exact(0 if value is None else value)
    if zero.denominator == 1:
        return zero
    wholes = zero.quantized(0)
    forbid(
        wholes != zero,
        lambda _: InvalidValueError("a zero point must be a whole number; round it first"),
    )
    return wholes


def _integer_type(dtype: Any) -> IntegerElement:
    if not isinstance(kind := element_of(dtype), IntegerElement):
        raise InvalidTypeError(f"quantised values are integers, not {kind.name}; quantize them")
    return kind


def output_type(zero_point: ZeroPoint, default: Any) -> IntegerElement:
    """That of the zero point; Orion's int8 if that is fixed-point."""
    if not isinstance(zero_point, Tensor):
        return _integer_type(default)
    return _integer_type(np.int8 if is_fixed(zero_point) else zero_point.dtype)


def exact_codes(x: AnyTensor) -> Exact:
    _integer_type(element(x))
    return exact(x)


@formula
def _saturated(steps: Ints, zero: Ints, signs: Ints, low: int, high: int, storage: DType) -> Ints:
    codes = where(signs == 0, clamp(steps + zero, low, high), where(signs < 0, low, high))
    return stored(codes, storage)


def quantized(
    expression: ExactFormula,
    operands: tuple[Any, ...],
    zero: Exact,
    kind: IntegerElement,
    infinities: Ints = 0,
) -> AnyTensor:
    steps = unbounded(expression, operands, 0, "half_even")
    codes = _saturated(steps, zero.numerator, infinities, kind.low, kind.high, kind.storage)
    return wrap(kind, codes)


def along_axis(values: Exact, name: str, shape: Shape, axis: int, block_size: int = 0) -> Exact:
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
        return moves.gathered(values, np.arange(shape[axis]) // block_size, axis)
    raise InvalidValueError(
        f"{name} of shape {given} does not fit axis {axis} of shape {shape}"
        + (f" in blocks of {block_size}" if block_size else "")
    )


@operator("QuantizeLinear", QUANTIZED, REALS, since=10, parameters=("y_scale",))
@sample(ONE, np.array(1, np.float32), ZERO_POINT)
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
        kind = output_type(y_zero_point, np.uint8)
    else:
        kind = _integer_type(dtype_of(output_dtype, fixed))
    scale = along_axis(exact_scales(fixed, y_scale)[0], "y_scale", x.shape, axis, block_size)
    zero = along_axis(exact_zero_point(y_zero_point), "y_zero_point", x.shape, axis, block_size)
    if not is_fixed(x):
        return quantized(Exact.__truediv__, (exact(x), scale), zero, kind)
    fmt = format_of(fixed)
    finite, signs = split_infinities(mantissas(x), fmt, current_arithmetic())
    if not isinstance(signs, int):
        signs = where(scale < 0, -signs, signs)
    return quantized(Exact.__truediv__, (Exact(finite, fmt.one), scale), zero, kind, signs)


def real_value(codes: Exact, zero: Exact, scale: Exact) -> Exact:
    return (codes - zero) * scale


@operator("DequantizeLinear", ROUNDED_ONCE, INTEGERS, since=10, parameters=("x_scale",))
@sample(Int8(ONE), np.array(0.1, np.float32), ZERO_POINT)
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
    scale = along_axis(exact_scales(fixed, x_scale)[0], "x_scale", x.shape, axis, block_size)
    zero = along_axis(exact_zero_point(x_zero_point), "x_zero_point", x.shape, axis, block_size)
    return computed(real_value, exact_codes(x), zero, scale, like=zero_of(fixed))


@operator("DynamicQuantizeLinear", DYNAMICALLY_QUANTIZED, FIXED, since=11)
@sample(ROW)
def dynamic_quantize_linear(x: AnyTensor) -> tuple[AnyTensor, AnyTensor, AnyTensor]:
    """x as uint8, with the scale and zero point that span its values and zero."""
    fixed, kind = format_among(x), _integer_type(np.uint8)
    low = high = exact(zero_of(fixed))
    if x.size:
        low, high = exact(x.min()).minimum(0), exact(x.max()).maximum(0)
    step = ((high - low) / kind.high).maximum(Exact(1, 1 << fixed.frac_bits))
    scale = rounded(choose(high == low, 1, step), x)
    zero = quantized(Exact.__truediv__, (-low, exact(scale)), Exact(0), kind)
    return quantized(Exact.__truediv__, (exact(x), exact(scale)), exact(zero), kind), scale, zero
