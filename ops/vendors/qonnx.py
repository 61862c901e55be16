"""QONNX's quantisers, which Brevitas and hls4ml write. They return real values, not codes.

Constant weights enter unrounded, so that the format cannot move one to another code.
"""

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.integers import Integers, fused
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import clamp, where
from fixtensor.fixedpoint.integers.recording import named
from fixtensor.fixedpoint.integers.rounding import Rounding
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.ops.facts import rows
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


@fused
def _codes(
    x: Exact, scale: Exact, zero: Exact, levels: Ints, signed: int, narrow: int, mode: str
) -> Ints:
    steps, (rounding, *mirrors) = x / scale + zero, _MODES[mode]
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
    codes = _codes(exact(x), step, zero, _levels(bitwidth), signed, int(narrow != 0), mode)
    return computed(real_value, Exact(codes), zero, step, like=zero_of(fixed))


for _name in ("IntQuant", "Quant"):
    operator(
        _name,
        QONNX_QUANTIZED,
        FIXED,
        domain=QONNX_DOMAIN,
        parameters=("x", "scale", "zeropt", "bitwidth"),
        rows=rows.broadcast,
    )(int_quant)


def _bipolar(x: Exact, scale: Exact) -> Exact:
    return choose(x < 0, -scale, scale)


@operator(
    "BipolarQuant",
    ROUNDED_ONCE,
    FIXED,
    domain=QONNX_DOMAIN,
    parameters=("x", "scale"),
    rows=rows.broadcast,
)
def bipolar_quant(x: Scale, scale: Scale, *, fixed: type[Fixed] = FP16x16) -> AnyTensor:
    """The scale from zero on, and its negative below."""
    fixed = format_among(x, scale, default=fixed)
    return computed(_bipolar, exact(x), *exact_scales(fixed, scale), like=zero_of(fixed))
