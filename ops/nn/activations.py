"""Activations. Each is its exact value, with exact parameters, rounded once."""

from fractions import Fraction
from typing import Any

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.functions import activations
from fixtensor.fixedpoint.functions.correct_rounding import Function, rounded_function
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.shapes import broadcast_shape
from fixtensor.ops.facts import factors, hints
from fixtensor.ops.numeric.elementary import method_operator
from fixtensor.ops.registry import EXACT, FIXED, REALS, ROUNDED_ONCE, operator
from fixtensor.ops.support.arguments import checked, float32, one_of
from fixtensor.tensor.operands import element, exact, fixed_format_of, parameter, pointwise
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

__all__ = [
    "celu",
    "elu",
    "ge_glu",
    "geglu",
    "gelu",
    "hard_sigmoid",
    "hard_swish",
    "leaky_relu",
    "mish",
    "p_relu",
    "prelu",
    "selu",
    "shrink",
    "sigmoid",
    "softplus",
    "softsign",
    "swi_glu",
    "swiglu",
    "swish",
    "thresholded_relu",
]

sigmoid = method_operator("Sigmoid", FIXED, hints=hints.lookup)
softplus = method_operator("Softplus", FIXED, hints=hints.lookup)


def _transcendental(function: Function, x: AnyTensor, *others: Any) -> AnyTensor:
    kind, fmt = element(x, *others), fixed_format_of(x)
    operands = tuple(exact(item) if isinstance(item, Tensor) else item for item in (x, *others))
    return wrap(kind, rounded_function(function, operands, fmt, current_arithmetic()))


def _number(value: float, name: str, like: AnyTensor) -> Fraction:
    number = parameter(value, like)
    if number.shape:
        raise InvalidValueError(f"{name} must be one number, not an array of shape {number.shape}")
    return number.item()


def _gelu_form(approximate: str) -> Function:
    is_exact = one_of(approximate, "approximate", ("none", "tanh")) == "none"
    return activations.gelu if is_exact else activations.gelu_tanh


@operator("Gelu", ROUNDED_ONCE, FIXED, since=20, hints=hints.lookup, is_elementwise=True)
def gelu(x: AnyTensor, *, approximate: str = "none") -> AnyTensor:
    """x (1 + erf(x / sqrt 2)) / 2, or x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2."""
    return _transcendental(_gelu_form(approximate), x)


@operator("Swish", ROUNDED_ONCE, FIXED, since=24, hints=hints.lookup, is_elementwise=True)
def swish(x: AnyTensor, *, alpha: float = 1) -> AnyTensor:
    """x sigmoid(alpha x)."""
    return _transcendental(activations.swish, x, _number(alpha, "alpha", x))


@operator("Mish", ROUNDED_ONCE, FIXED, since=18, hints=hints.lookup, is_elementwise=True)
def mish(x: AnyTensor) -> AnyTensor:
    """x tanh(softplus(x))."""
    return _transcendental(activations.mish, x)


def _check_gate(a: AnyTensor, b: AnyTensor) -> None:
    if checked(a).shape != checked(b).shape:
        raise InvalidValueError(f"a gate of shape {a.shape} needs the same shape, not {b.shape}")


@operator("SwiGLU", ROUNDED_ONCE, FIXED, since=28)
def swiglu(a: AnyTensor, b: AnyTensor, *, alpha: float = 1) -> AnyTensor:
    """swish(a) b."""
    _check_gate(a, b)
    return _transcendental(activations.swish, a, _number(alpha, "alpha", a), b)


@operator("GeGLU", ROUNDED_ONCE, FIXED, since=29)
def geglu(a: AnyTensor, b: AnyTensor, *, approximate: str = "none") -> AnyTensor:
    """gelu(a) b."""
    _check_gate(a, b)
    return _transcendental(_gelu_form(approximate), a, b)


@operator("Elu", ROUNDED_ONCE, FIXED, hints=hints.lookup, is_elementwise=True)
def elu(x: AnyTensor, *, alpha: float = 1) -> AnyTensor:
    """x from zero on, and alpha (e^x - 1) below."""
    return _transcendental(activations.exponential_unit, x, 1, _number(alpha, "alpha", x), 1)


@operator("Selu", ROUNDED_ONCE, FIXED, since=6, hints=hints.lookup, is_elementwise=True)
def selu(
    x: AnyTensor, *, alpha: float = float32(1.6732632), gamma: float = float32(1.050701)
) -> AnyTensor:
    """gamma elu(x)."""
    slope = _number(gamma, "gamma", x)
    scale = slope * _number(alpha, "alpha", x)
    return _transcendental(activations.exponential_unit, x, slope, scale, 1)


@operator("Celu", ROUNDED_ONCE, FIXED, since=12, hints=hints.lookup, is_elementwise=True)
def celu(x: AnyTensor, *, alpha: float = 1) -> AnyTensor:
    """x from zero on, and alpha (e^(x / alpha) - 1) below."""
    if not (scale := _number(alpha, "alpha", x)):
        raise InvalidValueError("Celu divides by alpha, which is zero; use Relu, its limit")
    return _transcendental(activations.exponential_unit, x, 1, scale, 1 / scale)


def _softsign(x: Exact) -> Exact:
    return x / (abs(x) + 1)


@operator("Softsign", ROUNDED_ONCE, FIXED, is_elementwise=True)
def softsign(x: AnyTensor) -> AnyTensor:
    """x / (1 + abs(x))."""
    fixed_format_of(x)
    return pointwise(_softsign, x)


def _ramp(x: Exact, alpha: Fraction, beta: Fraction) -> Exact:
    return (x * alpha + beta).maximum(0).minimum(1)


@operator("HardSigmoid", ROUNDED_ONCE, FIXED, is_elementwise=True)
def hard_sigmoid(x: AnyTensor, *, alpha: float = float32(0.2), beta: float = 0.5) -> AnyTensor:
    """alpha x + beta, clipped to [0, 1]."""
    fixed_format_of(x)
    return pointwise(_ramp, x, _number(alpha, "alpha", x), _number(beta, "beta", x))


def _hard_swish(x: Exact) -> Exact:
    return x * _ramp(x, Fraction(1, 6), Fraction(1, 2))


@operator("HardSwish", ROUNDED_ONCE, FIXED, since=14, is_elementwise=True)
def hard_swish(x: AnyTensor) -> AnyTensor:
    """x times x / 6 + 1 / 2, the latter clipped to [0, 1]."""
    fixed_format_of(x)
    return pointwise(_hard_swish, x)


def _leaky(x: Exact, slope: Exact | Fraction) -> Exact:
    return choose(x < 0, x * slope, x)


@operator("LeakyRelu", ROUNDED_ONCE, FIXED, hints=hints.sign_of_input, is_elementwise=True)
def leaky_relu(x: AnyTensor, *, alpha: float = float32(0.01)) -> AnyTensor:
    """x from zero on, and alpha x below."""
    fixed_format_of(x)
    return pointwise(_leaky, x, _number(alpha, "alpha", x))


@operator(
    "PRelu",
    ROUNDED_ONCE,
    REALS,
    since=7,
    hints=hints.sign_of_input,
    is_elementwise=True,
    factors=factors.SCALE,
)
def prelu(x: AnyTensor, slope: AnyTensor | Exact) -> AnyTensor:
    """x from zero on, and slope x below."""
    slope = slope if isinstance(slope, Exact) else checked(slope)
    if broadcast_shape(checked(x).shape, slope.shape) != x.shape:
        raise InvalidValueError(f"a slope of shape {slope.shape} does not fit an input {x.shape}")
    return pointwise(_leaky, x, slope)


def _thresholded(x: Exact, alpha: Fraction) -> Exact:
    return choose(x > alpha, x, 0)


@operator("ThresholdedRelu", EXACT, FIXED, since=10, is_elementwise=True)
def thresholded_relu(x: AnyTensor, *, alpha: float = 1) -> AnyTensor:
    """x above alpha, and 0 elsewhere."""
    return pointwise(_thresholded, x, _number(alpha, "alpha", x))


def _shrunk(x: Exact, bias: Fraction, lambd: Fraction) -> Exact:
    return choose(x < -lambd, x + bias, choose(x > lambd, x - bias, 0))


@operator("Shrink", ROUNDED_ONCE, REALS, since=9, is_elementwise=True)
def shrink(x: AnyTensor, *, bias: float = 0, lambd: float = 0.5) -> AnyTensor:
    """x + bias below -lambd, x - bias above lambd, and 0 between."""
    return pointwise(_shrunk, x, _number(bias, "bias", x), _number(lambd, "lambd", x))


p_relu, swi_glu, ge_glu = prelu, swiglu, geglu
