"""What a table of polynomials rests on: where each function is analytic, and how large it is there.

Each bound is crude, since a factor of two costs only a fraction of one more sample.
"""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from fixtensor.fixedpoint.functions.series import constant

Real: TypeAlias = Fraction | int

_HALF, _MOST = Fraction(1, 2), Fraction(9, 10)
_SLOW_BITS = 16  # hold logarithms and inverse functions, at any argument that a field can hold
_MOST_ROOTS = 4096
_PI_BITS = 160


class Disc(NamedTuple):
    """Around a real point, the function is analytic within this radius, and below 2^bits."""

    radius: Real
    bits: int


class Line(NamedTuple):
    """From `start` to `stop`, the function's distance from this line is monotonic.

    Where that distance is tiny, as near a tangent or an asymptote, no enclosure could tell on
    which side of a rounding boundary the function lies.
    """

    slope: Real
    intercept: Real
    start: Real | None
    stop: Real | None
    touches_at: int | None = None


class Smoothness(NamedTuple):
    disc: Callable[[Fraction], Disc]
    lines: tuple[Line, ...] = ()
    rational_at: Callable[[int, int], Iterable[Real]] = lambda bits, argument_bits: (0, 1)
    """The arguments of so many fraction bits at which its value may be a multiple of 2^-bits."""
    is_logarithm: bool = False


def _bits(bound: Real) -> int:
    return math.ceil(bound).bit_length()


def _exponential(exponent: Real, rate: Real = 1) -> Disc:
    """|e^z| is e^Re(z), and e < 2^1.5. One more bit has room for e^z - 1."""
    return Disc(8 / abs(Fraction(rate)), math.ceil(3 * max(exponent + 8, 0) / 2) + 1)


def _logistic(c: Fraction) -> Disc:
    """|1 + e^z| is at least sin(3) > 1/8 where |Im z| <= 3, and above 1/2 where |Re z| >= 1."""
    return Disc(max(Fraction(3), abs(c) - 1), 3)


def _times_argument(c: Fraction, gate: Disc) -> Disc:
    return Disc(gate.radius, gate.bits + _bits(abs(c) + gate.radius))


def _erf(_: Fraction) -> Disc:
    """Going straight up from the real axis adds at most 2 y e^(y^2) / sqrt(pi)."""
    return Disc(4, 26)


def _gelu_tanh(c: Fraction) -> Disc:
    """The logistic function's argument has |Im| <= 1.6 y (1 + 0.135 x^2), which stays below 3."""
    radius = Fraction(18, 10) / (1 + Fraction(135, 1000) * (abs(c) + 1) ** 2)
    return _times_argument(c, Disc(min(radius, Fraction(1)), 3))


def _between_poles(c: Fraction) -> Disc:
    """|tan z| is at most 1 or |tan Re z|, which is below 1 over the distance to a pole."""
    bits = _PI_BITS + _bits(abs(c))
    pi = constant("pi", bits).center.item()
    radius = max(abs(c % pi - pi / 2) - Fraction(2, 1 << _PI_BITS), Fraction()) / 2
    return Disc(radius, _bits(1 / radius) if radius else 0)


def _singular(distance: Callable[[Fraction], Real]) -> Callable[[Fraction], Disc]:
    return lambda c: Disc(_MOST * distance(c), _SLOW_BITS)


def _tangent(slope: Real, intercept: Real = 0, at: int = 0) -> tuple[Line, Line]:
    return Line(slope, intercept, at - _HALF, at, at), Line(slope, intercept, at, at + _HALF, at)


def _powers(base: int) -> Callable[[int, int], Iterable[Real]]:
    return lambda *_: (Fraction(base) ** n for n in range(-256, 256))


_RAMP = Line(1, 0, 2, None)
_NEAR_IMAGINARY_UNIT = _singular(lambda c: max(abs(c), Fraction(1)))
_WITHIN_ONE = _singular(lambda c: 1 - abs(c))

_PLAIN = {
    "exp": Smoothness(_exponential, _tangent(1, 1)),
    "weight": Smoothness(lambda gap: _exponential(-gap), _tangent(-1, 1)),
    "expm1": Smoothness(_exponential, _tangent(1)),
    "exp2": Smoothness(_exponential, rational_at=lambda bits, _: range(-bits, 256)),
    "sinh": Smoothness(lambda c: _exponential(abs(c)), _tangent(1)),
    "cosh": Smoothness(lambda c: _exponential(abs(c)), _tangent(0, 1)),
    "sin": Smoothness(lambda _: _exponential(0), _tangent(1)),
    "cos": Smoothness(lambda _: _exponential(0), _tangent(0, 1)),
    "tan": Smoothness(_between_poles, _tangent(1)),
    "log": Smoothness(_singular(lambda c: c), _tangent(1, -1, at=1), is_logarithm=True),
    "log2": Smoothness(_singular(lambda c: c), (), _powers(2), is_logarithm=True),
    "log10": Smoothness(_singular(lambda c: c), (), _powers(10), is_logarithm=True),
    "log1p": Smoothness(_singular(lambda c: c + 1), _tangent(1)),
    "asin": Smoothness(_WITHIN_ONE, _tangent(1)),
    "acos": Smoothness(_WITHIN_ONE),
    "atanh": Smoothness(_WITHIN_ONE, _tangent(1)),
    "acosh": Smoothness(_singular(lambda c: c - 1)),
    "atan": Smoothness(_NEAR_IMAGINARY_UNIT, _tangent(1)),
    "asinh": Smoothness(_NEAR_IMAGINARY_UNIT, _tangent(1)),
    "erf": Smoothness(_erf),
    "sigmoid": Smoothness(_logistic, _tangent(Fraction(1, 4), _HALF)),
    "tanh": Smoothness(lambda c: Disc(Fraction(_logistic(2 * c).radius, 2), 5), _tangent(1)),
    # Its slope is the logistic function.
    "softplus": Smoothness(lambda c: Disc(3, _bits(abs(c) + 25)), (_RAMP,)),
    "gelu": Smoothness(lambda c: _times_argument(c, _erf(c)), (*_tangent(_HALF), _RAMP)),
    "gelu_tanh": Smoothness(_gelu_tanh, (*_tangent(_HALF), _RAMP)),
    # Its gate is 1 - 2 / (w^2 + 1) for w = 1 + e^z, and Re w > 1 where |Im z| <= 3/2.
    "mish": Smoothness(lambda c: _times_argument(c, Disc(Fraction(3, 2), 2)), (_RAMP,)),
}


def _swish(alpha: Fraction) -> Smoothness | None:
    if not alpha:
        return None
    near, far = _HALF / abs(alpha), 2 / alpha
    ramp = Line(1, 0, far, None) if alpha > 0 else Line(1, 0, None, far)
    lines = Line(_HALF, 0, -near, 0, 0), Line(_HALF, 0, 0, near, 0), ramp
    return Smoothness(
        lambda c: _times_argument(c, Disc(_logistic(alpha * c).radius / abs(alpha), 3)), lines
    )


def _exponential_unit(slope: Real, scale: Fraction, rate: Real) -> Smoothness:
    """No row crosses zero. From there on it is a line, which has no ties if its slope is 1."""

    def disc(c: Fraction) -> Disc:
        radius, bits = _exponential(rate * c, rate)
        return Disc(radius, bits + _bits(abs(scale))) if c < 0 else Disc(0, 0)

    ramp = (Line(1, 0, 0, None),) if slope == 1 else ()
    return Smoothness(disc, (Line(scale * rate, 0, None, 0, 0), *ramp))


def _power_by(exponent: Fraction) -> Smoothness:
    """Within half of c, z^y is at most 2^|y| times c^y."""

    def disc(c: Fraction) -> Disc:
        if not c:
            return Disc(0, 0)
        most = _bits(abs(c)) * exponent if exponent > 0 else _bits(1 / abs(c)) * -exponent
        return Disc(abs(c) / 2, math.ceil(most + abs(exponent)))

    def rational_at(bits: int, argument_bits: int) -> Iterable[Real]:
        """A root of the argument is rational, and has so few fraction bits that its power fits."""
        top, degree = abs(exponent.numerator), exponent.denominator
        if degree > 256:
            return -1, 0, 1
        one = 1 << min(bits // top, argument_bits // degree)
        whole = (Fraction(n, one) for n in range(_MOST_ROOTS * (exponent > 0)))
        roots = {*whole, *(Fraction(2) ** n for n in range(-256 // degree, 256 // degree + 1))}
        return (sign * root**degree for root in roots for sign in (1, -1))

    return Smoothness(disc, rational_at=rational_at)


def _power_of(base: Fraction) -> Smoothness:
    """|log(base)| is below `rate`. A rational result needs a root of the base, of few bits."""
    rate = _bits(max(base, 1 / base))
    return Smoothness(
        lambda c: _exponential(max(c if base > 1 else -c, Fraction()) * rate, rate),
        rational_at=lambda *_: (Fraction(n, 16) for n in range(-_MOST_ROOTS, _MOST_ROOTS)),
    )


_WITH_CONSTANTS: dict[str, Callable[..., Smoothness | None]] = {
    "swish": _swish,
    "exponential_unit": _exponential_unit,
    "power_by": _power_by,
    "power_of": _power_of,
}


def smoothness_of(name: str, constants: tuple[Real, ...]) -> Smoothness | None:
    if name in _WITH_CONSTANTS:
        return _WITH_CONSTANTS[name](*constants)
    return None if constants else _PLAIN.get(name)
