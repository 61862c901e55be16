"""Functions in floats, for a kernel's filter."""

import math
from collections.abc import Sequence

from fixtensor.fixedpoint.formulas.floats import Estimate, Float
from fixtensor.fixedpoint.formulas.symbol import lift

_LOG_2_HIGH = float.fromhex("0x1.62e42fee00000p-1")  # so short that its multiples are exact
_LOG_2_LOW, _OVER_LOG_2 = (
    float.fromhex("0x1.a39ef35793c76p-33"),
    float.fromhex("0x1.71547652b82fep0"),
)
_TAYLOR = [1 / math.factorial(n) for n in range(13)]

# Interpolates a Phi(-a) at Chebyshev's points on [0, 6], in powers of a / 3 - 1.
_GELU_DIP = (
    0.00404969400368, -0.03583694152256, 0.13960325123903, -0.29914979375382,
    0.32906349376198, 0.00000124427618, -0.56536975190004, 0.79614225354271,
    -0.30311322658983, -0.48439227482406, 0.72387492193976, -0.21163423636125,
    -0.38369022091081, 0.41676830533683, -0.01502652111028, -0.24297728351057,
    0.12920083269256, 0.06511026608967, -0.07915988840399, -0.00009288106107,
    0.02362503031222, -0.00497097658588, -0.00305761216130, 0.00103232139803,
)  # fmt: skip


def exp_of_negative(x: Float, frac_bits: int) -> Estimate:
    """exp(-x) 2^frac_bits, where x lies in [0, 32] and has at most 32 fraction bits.

    The reduced argument is below 0.35. In roundoffs of 2^-53 of the result, its error costs under
    1, the terms that are left out under 3, and the polynomial's own under 11.
    """
    k = (x * _OVER_LOG_2).nearest()
    r = Float.of(k) * _LOG_2_HIGH - x + Float.of(k) * _LOG_2_LOW
    value = _polynomial(_TAYLOR, r) * Float.power_of_two(frac_bits - k)
    return Estimate(value, value * 2.0**-49)


def gelu(x: Float, frac_bits: int) -> Estimate:
    """Gelu(x) 2^frac_bits, where x lies in [-6, 6]. The polynomial is within 2^-32.5."""
    dip = _polynomial(_GELU_DIP, abs(x) * (1 / 3) - 1.0)
    value = ((x + abs(x)) * 0.5 - dip) * 2.0**frac_bits
    return Estimate(value, Float.power_of_two(lift(frac_bits - 32)))


def _polynomial(coefficients: Sequence[Float | float], x: Float) -> Float:
    """By Estrin's scheme, whose chains are short. The constant comes first."""
    pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
    halved = [x * high + low for low, high in pairs]
    if len(coefficients) == 2:
        return halved[0]
    return _polynomial([*halved, *coefficients[2 * len(halved) :]], x * x)
