"""QONNX's quantisers, which Brevitas and hls4ml write. They return real values, not codes.

Constant weights enter unrounded, so that the format cannot move one to another code. Their codes
come from float32, as QONNX's do: weights are often saved on their grid, and then lie a rounding
error to either side of a step, which float32's division hides and an exact one would not.
"""

from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import Rounding
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import clamp, where
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.program.recording import named
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.fixedpoint.shapes import Array, broadcast_shape
from fixtensor.ops.quantized.linear import Scale, exact_scales, real_value
from fixtensor.ops.registry import FIXED, QONNX_DOMAIN, ROUNDED_ONCE, operator
from fixtensor.ops.specifications.quantization import QONNX_QUANTIZED
from fixtensor.ops.support.arguments import one_of
from fixtensor.ops.support.recipes import format_among, zero_of
from fixtensor.tensor.operands import computed, exact
from fixtensor.tensor.tensor import AnyTensor

_WIDEST = 64
# Each mode is one of our roundings, mirrored about zero for negative or for positive values.
_MODES: dict[str, tuple[Rounding, bool, bool]] = {
    "ROUND": ("half_even", False, False),
    "HALF_EVEN": ("half_even", False, False),
    "HALF_UP": ("half_away", False, False),
    "HALF_DOWN": ("half_up", False, True),
    "FLOOR": ("floor", False, False),
    "CEIL": ("floor", True, True),
    "UP": ("floor", False, True),
    "DOWN": ("trunc", False, False),
}


def _levels(bitwidth: Scale) -> Integers:
    """2^bitwidth."""
    given = exact(bitwidth)
    widths = [given.item(index) for index in np.ndindex(given.shape)]
    if wrong := [w for w in widths if w.denominator != 1 or not 1 <= w <= _WIDEST]:
        raise InvalidValueError(
            f"bitwidth must be a whole number from 1 to {_WIDEST}, not {float(wrong[0])}"
        )
    return Integers.of(np.array([1 << int(w) for w in widths], object).reshape(given.shape))


def _singles(constant: Exact) -> Array:
    top = constant.numerator
    numerators = top.objects() if isinstance(top, Integers) else top
    return np.asarray(numerators / constant.denominator, np.float64).astype(np.float32)


def _steps_in_float32(weights: Exact, scale: Exact, zero: Exact) -> Exact | None:
    """x / scale + zeropt. None where float32 has no result, as for a scale of zero."""
    check_size(broadcast_shape(weights.shape, scale.shape, zero.shape))
    with np.errstate(all="ignore"):
        steps = np.asarray(_singles(weights) / _singles(scale) + _singles(zero))
    return Exact.of(steps) if np.isfinite(steps).all() else None


@formula
def _codes_of_data(x: Exact, scale: Exact, zero: Exact, *options: Any) -> Ints:
    return _codes(x / scale + zero, *options)


@formula
def _codes(steps: Exact, levels: Ints, signed: int, narrow: int, mode: str) -> Ints:
    rounding, *mirrors = _MODES[mode]
    below, above = (-1 if is_mirrored else 1 for is_mirrored in mirrors)
    sign = below if below == above else where(steps < 0, below, above)
    codes = named("code", (steps * Exact(sign)).mantissas(0, rounding)) * sign
    if not signed:
        return clamp(codes, 0, levels - 1 - narrow)
    half = levels >> 1
    return where(half == 1, where(steps < 0, -1, 1), clamp(codes, narrow - half, half - 1))


def int_quant(
    x: Scale,
    scale: Scale,
    zeropt: Scale,
    bitwidth: Scale,
    *,
    narrow: int = 0,
    rounding_mode: str = "ROUND",
    signed: int = 1,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """The nearest value that `bitwidth` bits can code. One signed bit codes -1 or 1."""
    fixed = format_among(x, scale, zeropt, default=fixed)
    mode = one_of(rounding_mode.upper(), "rounding_mode", tuple(_MODES))
    step, zero = exact_scales(fixed, scale, zeropt)
    options = _levels(bitwidth), signed, int(narrow != 0), mode
    is_constant = all(isinstance(operand, Exact) for operand in (x, scale, zeropt))
    steps = _steps_in_float32(exact(x), step, zero) if is_constant else None
    if steps is None:
        codes = _codes_of_data(exact(x), step, zero, *options)
    else:
        codes = _codes(steps, *options)
    return computed(real_value, Exact(codes), zero, step, like=zero_of(fixed))


for _name in ("IntQuant", "Quant"):
    operator(
        _name,
        QONNX_QUANTIZED,
        FIXED,
        domain=QONNX_DOMAIN,
        parameters=("x", "scale", "zeropt", "bitwidth"),
        is_elementwise=True,
    )(int_quant)


def _bipolar(x: Exact, scale: Exact) -> Exact:
    return choose(x < 0, -scale, scale)


@operator(
    "BipolarQuant",
    ROUNDED_ONCE,
    FIXED,
    domain=QONNX_DOMAIN,
    parameters=("x", "scale"),
    is_elementwise=True,
)
def bipolar_quant(x: Scale, scale: Scale, *, fixed: type[Fixed] = FP16x16) -> AnyTensor:
    """The scale from zero on, and its negative below."""
    fixed = format_among(x, scale, default=fixed)
    return computed(_bipolar, exact(x), *exact_scales(fixed, scale), like=zero_of(fixed))
