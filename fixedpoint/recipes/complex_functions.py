"""Functions of a complex argument, from real ones at 240 bits, to within 2^-100.

Branches are the principal ones of C and Python. There is no negative zero, so a point on a cut
belongs to the side that a positive zero would choose.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from fixtensor.fixedpoint.errors import DivisionByZeroError, DomainError, at_index
from fixtensor.fixedpoint.functions import by_name, elementary
from fixtensor.fixedpoint.functions.correct_rounding import correctly_rounded
from fixtensor.fixedpoint.integers.array import Ints, forbid
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import Rational, approximately, choose

# A step's error can grow by 2^130: in a pole of tan, or in a power with a large exponent.
_BITS = 240
_HALF = Fraction(1, 2)

# e^400 times any sine or cosine that is not zero overflows; tanh(400) is 1 to within 2^-1000.
_REACH = 400


@dataclass(frozen=True, eq=False)
class ExactComplex:
    """An array of complex numbers with rational parts."""

    real: Exact
    imag: Exact

    def __add__(self, other: ExactComplex) -> ExactComplex:
        return ExactComplex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: ExactComplex) -> ExactComplex:
        return ExactComplex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: ExactComplex) -> ExactComplex:
        return self.product(other, Exact.__mul__)

    def __truediv__(self, other: ExactComplex) -> ExactComplex:
        top, norm = self * other.conjugate(), other.norm()
        return ExactComplex(top.real / norm, top.imag / norm)

    def product(self, other: ExactComplex, times: Callable[[Exact, Exact], Exact]) -> ExactComplex:
        """Extend a bilinear product of real arrays."""
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return ExactComplex(times(a, c) - times(b, d), times(a, d) + times(b, c))

    def scaled(self, factor: Rational) -> ExactComplex:
        return ExactComplex(self.real * factor, self.imag * factor)

    def conjugate(self) -> ExactComplex:
        return ExactComplex(self.real, -self.imag)

    def swapped(self) -> ExactComplex:
        """i times the conjugate. It turns sinh, tanh, asinh and atanh into sin, tan and so on."""
        return ExactComplex(self.imag, self.real)

    def norm(self) -> Exact:
        """The square of the magnitude."""
        squares: Exact = self.real * self.real + self.imag * self.imag
        return squares


ONE = ExactComplex(Exact(1), Exact(0))
Recipe = Callable[[ExactComplex], ExactComplex]


def _real(name: str, x: Rational) -> Exact:
    return by_name.approximate(name, Exact.of(x), _BITS)


def _angle(y: Exact, x: Exact) -> Exact:
    return Exact(correctly_rounded(elementary.atan2, (y, x), _BITS), 1 << _BITS)


def _reachable(x: Exact) -> Exact:
    clamped: Exact = x.minimum(_REACH).maximum(-_REACH)
    return clamped


def _signed_like(value: Exact, model: Exact) -> Exact:
    return choose(model < 0, -value, value)


def _refuse(condition: Ints, name: str, z: ExactComplex) -> None:
    forbid(
        condition,
        lambda index: DomainError(
            f"{name} has a pole at ({approximately(z.real.item(index))}, "
            f"{approximately(z.imag.item(index))}){at_index(index)}; move the argument off it"
        ),
    )


def from_polar(magnitude: Exact, angle: Exact) -> ExactComplex:
    return ExactComplex(_real("cos", angle), _real("sin", angle)).scaled(magnitude)


def _exp(z: ExactComplex) -> ExactComplex:
    return from_polar(_real("exp", _reachable(z.real)), z.imag)


def _log(z: ExactComplex) -> ExactComplex:
    _refuse((norm := z.norm()) == 0, "log", z)
    return ExactComplex(_real("log", norm) * _HALF, _angle(z.imag, z.real))


def power(base: ExactComplex, exponent: ExactComplex) -> ExactComplex:
    """exp(exponent log base). 0^0 is 1; otherwise zero needs an exponent with a real part > 0."""
    is_zero, vanishes = base.norm() == 0, exponent.real > 0
    forbid(
        is_zero & (vanishes == 0) & (exponent.norm() != 0),
        lambda index: DivisionByZeroError(f"zero has no such power{at_index(index)}"),
    )
    result = _exp(exponent * _log(ExactComplex(choose(is_zero, 1, base.real), base.imag)))
    return result.scaled(choose(is_zero & vanishes, 0, 1))


def _sqrt(z: ExactComplex) -> ExactComplex:
    magnitude = z.norm().sqrt(_BITS)  # the roots below keep half of these bits at the least
    real, imag = (((magnitude + x) * _HALF).sqrt(_BITS) for x in (z.real, -z.real))
    return ExactComplex(real, _signed_like(imag, z.imag))


def _hyperbolic_parts(z: ExactComplex) -> tuple[Exact, Exact, Exact, Exact]:
    x, y = _reachable(z.real), z.imag
    return _real("sinh", x), _real("cosh", x), _real("sin", y), _real("cos", y)


def _sinh(z: ExactComplex) -> ExactComplex:
    sinh, cosh, sin, cos = _hyperbolic_parts(z)
    return ExactComplex(sinh * cos, cosh * sin)


def _cosh(z: ExactComplex) -> ExactComplex:
    sinh, cosh, sin, cos = _hyperbolic_parts(z)
    return ExactComplex(cosh * cos, sinh * sin)


def _tanh(z: ExactComplex) -> ExactComplex:
    sinh, cosh, sin, cos = _hyperbolic_parts(z)
    return ExactComplex(sinh * cosh, sin * cos).scaled(1 / (sinh * sinh + cos * cos))


def _asinh(z: ExactComplex) -> ExactComplex:
    """In the first quadrant nothing cancels; the others are its mirror images."""
    w = ExactComplex(abs(z.real), abs(z.imag))
    result = _log(w + _sqrt(w * w + ONE))
    return ExactComplex(_signed_like(result.real, z.real), _signed_like(result.imag, z.imag))


def _acos(z: ExactComplex) -> ExactComplex:
    return ExactComplex(_real("acos", 0), Exact(0)) - _asinh(z.swapped()).swapped()


def _acosh(z: ExactComplex) -> ExactComplex:
    angle = _acos(z)
    return ExactComplex(abs(angle.imag), _signed_like(angle.real, z.imag))


def _atanh(z: ExactComplex) -> ExactComplex:
    above, below = (ONE + z).norm(), (ONE - z).norm()
    _refuse((above == 0) | (below == 0), "atanh", z)
    real = (_real("log", above) - _real("log", below)) * _HALF
    return ExactComplex(real, _angle(z.imag * 2, 1 - z.norm())).scaled(_HALF)


def _atan(z: ExactComplex) -> ExactComplex:
    _refuse((z.real == 0) & (abs(z.imag) == 1), "atan", z)
    return _atanh(z.swapped()).swapped()


RECIPES: dict[str, Recipe] = {
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": lambda z: _exp(z.scaled(_real("log", 2))),
    "log": _log,
    "log2": lambda z: _log(z).scaled(1 / _real("log", 2)),
    "log10": lambda z: _log(z).scaled(1 / _real("log", 10)),
    "sin": lambda z: _sinh(z.swapped()).swapped(),
    "cos": lambda z: _cosh(z.swapped()).conjugate(),
    "tan": lambda z: _tanh(z.swapped()).swapped(),
    "asin": lambda z: _asinh(z.swapped()).swapped(),
    "acos": _acos,
    "atan": _atan,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
}
