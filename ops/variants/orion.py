"""Orion's composite operators. Each tensor operation here truncates and checks as Orion's does."""

import math
from typing import Any

import numpy as np

from fixtensor.fixedpoint.errors import DomainError, InvalidValueError
from fixtensor.fixedpoint.formats import BUILT_IN
from fixtensor.fixedpoint.orion.panics import PANIC
from fixtensor.fixedpoint.scalar import class_of
from fixtensor.ops.nn import activations, normalization, softmax
from fixtensor.ops.numeric import reductions
from fixtensor.ops.quantized import linear
from fixtensor.ops.variants import replaces, standard
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import binary, exact, fixed_format_of, parameter, rounded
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
