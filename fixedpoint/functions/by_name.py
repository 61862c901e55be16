"""The one-argument functions by name: for a format, and for the wide steps of recipes."""

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import RangeError, UnsupportedError
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.functions import activations, elementary
from fixtensor.fixedpoint.functions.correct_rounding import (
    Function,
    correctly_rounded,
    filtered_form,
    rounded_function,
)
from fixtensor.fixedpoint.functions.domains import checked_argument
from fixtensor.fixedpoint.functions.monotonicity import monotonicity_of
from fixtensor.fixedpoint.functions.series import MOST_BITS
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.intrinsics import where
from fixtensor.fixedpoint.integers.reductions import extreme
from fixtensor.fixedpoint.mantissas.fitting import fitted
from fixtensor.fixedpoint.mantissas.infinities import (
    finite_values,
    forbid_infinity,
    split_infinities,
)
from fixtensor.fixedpoint.program.recording import recorder_among
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.views import Reshape

FUNCTIONS: dict[str, Function] = {
    function.__name__: function
    for function in (
        *(elementary.exp, elementary.exp2, elementary.expm1, elementary.erf),
        *(elementary.log, elementary.log2, elementary.log10, elementary.log1p),
        *(elementary.sin, elementary.cos, elementary.tan),
        *(elementary.asin, elementary.acos, elementary.atan),
        *(elementary.sinh, elementary.cosh, elementary.tanh),
        *(elementary.asinh, elementary.acosh, elementary.atanh),
        *(activations.sigmoid, activations.softplus, activations.mish),
        *(activations.gelu, activations.gelu_tanh),
    )
}

# The finite limits, by the sign of the infinity. Those of atan are the sines of its limits.
LIMITS: dict[str, dict[int, int]] = {
    **{name: {-1: 0} for name in ("exp", "exp2", "softplus")},
    **{name: {-1: -1, 1: 1} for name in ("atan", "erf", "tanh")},
    "expm1": {-1: -1},
    "sigmoid": {-1: 0, 1: 1},
}


def _named(name: str) -> Function:
    if name not in FUNCTIONS:
        raise UnsupportedError(f"there is no function {name}; choose one of {', '.join(FUNCTIONS)}")
    return FUNCTIONS[name]


def evaluate(name: str, mantissas: Integers, fmt: Format, arithmetic: Arithmetic) -> Integers:
    """The function's exact value, rounded once. At infinity that is its limit, if it has one."""
    if name not in LIMITS:
        x = finite_values(mantissas, fmt, arithmetic)
        return rounded_function(_named(name), (x,), fmt, arithmetic)
    finite, signs = split_infinities(mantissas, fmt, arithmetic)
    if isinstance(signs, int):
        return rounded_function(_named(name), (Exact(finite, fmt.one),), fmt, arithmetic)
    limits = {sign: _limit(name, sign, fmt, arithmetic) for sign in LIMITS[name]}
    if 1 not in limits:
        forbid_infinity(signs > 0)
    finite = where(signs, -fmt.largest, finite)
    results = rounded_function(_named(name), (Exact(finite, fmt.one),), fmt, arithmetic)
    at_infinity = where(signs < 0, limits[-1], limits[1]) if 1 in limits else limits[-1]
    results = where(signs, at_infinity, results)
    is_held = all(abs(limit) <= fmt.largest for limit in limits.values())
    return results if is_held else fitted(results, fmt, arithmetic)


def _limit(name: str, sign: int, fmt: Format, arithmetic: Arithmetic) -> int:
    """The mantissa of a function's limit at the infinity of this sign."""
    value = LIMITS[name][sign]
    if name != "atan":
        return value * fmt.one
    angle = correctly_rounded(elementary.asin, (Exact(value),), fmt.frac_bits, arithmetic.rounding)
    mantissa: int = angle.item()
    return mantissa


def approximate(name: str, x: Exact, frac_bits: int) -> Exact:
    """The function rounded to `frac_bits` bits, half to even, with no format to limit its range."""
    if recorder := recorder_among((x,)):

        def compute(x: Exact) -> Integers:
            mantissas: Integers = approximate(name, x, frac_bits).numerator
            return mantissas

        if recorder.is_for_proofs:
            x = checked_argument(_named(name), x)
        is_hinted = not (recorder.is_for_runs or recorder.is_for_proofs)
        ceiling = MOST_BITS if is_hinted else _proved_ceiling(name, x)
        monotonicity = monotonicity_of(_named(name), (x,), frac_bits, ceiling)
        filtered = filtered_form(_named(name), x, frac_bits, "half_even", ceiling)
        mantissas = recorder.function(
            _named(name), frac_bits, "half_even", ceiling, compute, (x,), monotonicity, filtered
        )
        return Exact(mantissas, 1 << frac_bits)
    ceiling = 1 if name in ("sigmoid", "tanh") else MOST_BITS
    if name in ("exp", "exp2", "expm1", "sinh", "cosh"):
        ceiling = _exponential_ceiling(abs(x) if name.endswith("h") else x)
    return Exact(correctly_rounded(_named(name), (x,), frac_bits, ceiling=ceiling), 1 << frac_bits)


def _proved_ceiling(name: str, x: Exact) -> int:
    """An n with |f(x)| <= 2^n whatever the data. No kernel could take results of `MOST_BITS`."""
    low, high = getattr(x.numerator, "interval", None) or (x.numerator, x.numerator)
    whole_bits: int = (max(-low, high) // x.denominator).bit_length()
    match name:
        case "sigmoid" | "tanh" | "erf" | "sin" | "cos":
            return 0
        case "softplus":
            return whole_bits + 1
        case "exp" | "expm1":
            return min(_bits_of_exponential(high // x.denominator), MOST_BITS)
        case "log":  # x is at least one over its denominator and divisor
            divisor: int = x.divisor.largest if isinstance(x.divisor, Integers) else x.divisor
            return max(whole_bits, (x.denominator * divisor).bit_length()).bit_length()
    return MOST_BITS


def _bits_of_exponential(wholes: int) -> int:
    """An n with e^x < 2^n for all x below wholes + 1."""
    return (max(wholes + 1, 0) * 3 // 8 + 1) * 4


def _exponential_ceiling(x: Exact) -> int:
    """An n with e^x < 2^n. It sets the working precision, so it comes from the data."""
    wholes = x.mantissas(0, "floor")
    if not isinstance(wholes, int):
        flat = wholes.moved(Reshape((-1,)))
        wholes = extreme("max", flat, (0,), keepdims=False).item() if flat.shape[0] else 0
    if (ceiling := _bits_of_exponential(wholes)) > MOST_BITS:
        raise RangeError(f"the exponential of {wholes} overflows every format; scale the data")
    return ceiling
