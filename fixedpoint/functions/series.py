"""The one approximation: a table of Taylor polynomials, evaluated in integers at any precision."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from fixtensor.fixedpoint.errors import LimitError
from fixtensor.fixedpoint.formulas.formula import LookupTable
from fixtensor.fixedpoint.formulas.symbol import lift
from fixtensor.fixedpoint.functions.balls import Ball, unit
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import clamp, lookup
from fixtensor.fixedpoint.rationals import Exact

MOST_BITS = 4096  # far beyond what any argument in a format needs

# Coefficients come from mpmath with this many bits to spare, so each is within a unit once rounded.
_SPARE_BITS = 48
_lock = threading.Lock()


@cache
def _context() -> Any:
    import mpmath  # only programs that take functions pay for loading it

    return mpmath.MPContext()


@contextmanager
def _mpmath(bits: int) -> Iterator[Any]:
    with _lock, _context().workprec(bits + _SPARE_BITS):
        yield _context()


def _scaled(value: Any, bits: int) -> int:
    """The integer nearest to an mpmath number times 2^bits."""
    return (int(value.to_fixed(bits + 1)) + 1) >> 1


_CONSTANTS: dict[str, Callable[[Any], Any]] = {
    "pi": lambda mp: +mp.pi,
    "log(2)": lambda mp: +mp.ln2,
    "1/log(2)": lambda mp: 1 / mp.ln2,
    "1/log(10)": lambda mp: 1 / mp.ln10,
    "1/(2 pi)": lambda mp: 1 / (2 * mp.pi),
    "1/sqrt(2)": lambda mp: 1 / mp.sqrt(2),
    "sqrt(8/pi)": lambda mp: mp.sqrt(8 / mp.pi),
}


@lru_cache(maxsize=256)
def constant(name: str, bits: int) -> Ball:
    with _mpmath(bits) as mp:
        return Ball(Exact(_scaled(_CONSTANTS[name](mp), bits), 1 << bits), unit(bits))


@lru_cache(maxsize=256)
def root_of_unity(order: int, bits: int) -> tuple[int, int]:
    """The cosine and sine of 2 pi / order, each within a unit of 2^-bits."""
    with _mpmath(bits) as mp:
        root = mp.expjpi(mp.mpf(2) / order)
        return _scaled(root.real, bits), _scaled(root.imag, bits)


@lru_cache(maxsize=256)
def cosines_of_half_turns(parts: int, bits: int) -> list[int]:
    """cos(pi n / parts) times 2^bits, each within a unit, for the n of one whole turn."""
    with _mpmath(bits) as mp:
        return [_scaled(mp.cospi(mp.mpf(n) / parts), bits) for n in range(2 * parts)]


@dataclass(frozen=True, eq=False)
class Series:
    """A smooth function g on [0, end], cut into rows of width 2^-row_bits."""

    taylor: Callable[[Any, Any], Iterator[Any]]
    """Yields g(c), g'(c), g''(c) / 2! and so on, given an mpmath context and c."""

    bound: Callable[[int], Fraction]
    """For n >= 1, a bound on the nth of those coefficients, anywhere in the table."""

    row_bits: int

    end: Callable[[int], int] = lambda bits: 1
    """Either no argument lies beyond it, or g moves by less than 2^-bits from there on."""

    def __call__(self, t: Ball, bits: int) -> Ball:
        """g(t) for t >= 0, within 8 units of 2^-bits plus what the radius of t can move it.

        Each step of Horner's rule errs by under 3 units: the coefficient, the shortened offset and
        the floor. Later steps halve that, as |offset| <= 1/2, so all steps give under 6. Lagrange's
        remainder adds at most 1, and so does stopping at `end`.
        """
        t = t.trimmed(bits + self.row_bits)
        offset_bits = max(t.center.denominator.bit_length() - 1 - self.row_bits, 1)
        point = self.row_bits + offset_bits
        position = clamp(t.center.mantissas(point, "floor"), 0, self.end(bits) << point)
        row = position >> offset_bits
        offset = (position & ((1 << offset_bits) - 1)) - (1 << (offset_bits - 1))

        *columns, highest = _columns(self, bits)
        total = lookup(highest, row)
        for column in reversed(columns):
            kept = min(offset_bits, max(lift(total).bits, 1))
            total = lookup(column, row) + _share(total, offset >> (offset_bits - kept), kept)
        return Ball(Exact(total, 1 << bits), 8 * unit(bits) + self.bound(1) * t.radius)


def _share(whole: Ints, fraction: Ints, bits: int) -> Ints:
    """whole * fraction >> bits, in two halves if that keeps it within a word, and so in SIMD."""
    upper, lower = divmod(whole, 1 << bits)
    product, halves = whole * fraction, (upper * fraction, lower * fraction)
    if lift(product).width > 64 >= max(lift(half).width for half in halves):
        return halves[0] + (halves[1] >> bits)
    return product >> bits


@lru_cache(maxsize=256)
def _columns(series: Series, bits: int) -> list[LookupTable]:
    """For each power of the offset from a row's middle, in row widths, its coefficients."""
    if bits > MOST_BITS:
        raise LimitError(
            f"rounding this result needs more than {MOST_BITS} bits; "
            "convert extreme arguments to the format first"
        )
    k = series.row_bits
    terms = next(n for n in itertools.count(1) if series.bound(n) <= unit(bits) * (2 << k) ** n)
    rows = []
    with _mpmath(bits) as mp:
        for row in range((series.end(bits) << k) + 1):
            coefficients = series.taylor(mp, mp.ldexp(2 * row + 1, -k - 1))
            rows.append([_scaled(next(coefficients), bits - k * n) for n in range(terms)])
    return [LookupTable(column) for column in zip(*rows, strict=True)]


def _exp2(mp: Any, c: Any) -> Iterator[Any]:
    log_two = +mp.ln2
    term = mp.exp(c * log_two)
    for n in itertools.count(1):
        yield term
        term = term * log_two / n


def _log1p(mp: Any, c: Any) -> Iterator[Any]:
    yield mp.ln(1 + c)
    power, ratio = -1, -1 / (1 + c)
    for n in itertools.count(1):
        power *= ratio
        yield power / n


def _sine_of_turns(mp: Any, c: Any) -> Iterator[Any]:
    turn = 2 * mp.pi
    cosine, sine = mp.cos_sin(turn * c)
    for n in itertools.count(1):
        yield sine
        sine, cosine = cosine * turn / n, -sine * turn / n


def _atan(mp: Any, c: Any) -> Iterator[Any]:
    """The derivative y has (1 + x^2) y = 1."""
    yield mp.atan(c)
    scale = 1 / (1 + c * c)
    before, term = 0, scale
    for n in itertools.count(1):
        yield term / n
        before, term = term, -(2 * c * term + before) * scale


def _erf(mp: Any, c: Any) -> Iterator[Any]:
    """The derivative y has y' = -2xy."""
    yield mp.erf(c)
    before, term = 0, 2 * mp.exp(-c * c) / mp.sqrt(mp.pi)
    for n in itertools.count(1):
        yield term / n
        before, term = term, -2 * (c * term + before) / n


def _logistic_tail(mp: Any, c: Any) -> Iterator[Any]:
    """q = 1 / (1 + e^x) has q' = q^2 - q."""
    terms = [1 / (1 + mp.exp(c))]
    for n in itertools.count(1):
        yield terms[-1]
        terms.append((mp.fdot(terms, terms[::-1]) - terms[-1]) / n)


def _erf_bound(n: int) -> Fraction:
    """Cramer's inequality, |H_m(x)| exp(-x^2 / 2) < 1.09 sqrt(2^m m!), with m = n - 1."""
    root = math.isqrt((math.factorial(n - 1) << (n - 1)) - 1) + 1
    return Fraction(5 * root, 4 * math.factorial(n))


EXP2 = Series(_exp2, lambda n: 3 * Fraction(7, 10) ** n / math.factorial(n), 8)
LOG1P = Series(_log1p, lambda n: Fraction(1, n), 8)
SINE_OF_TURNS = Series(_sine_of_turns, lambda n: Fraction(63, 10) ** n / math.factorial(n), 8)
ATAN = Series(_atan, lambda n: Fraction(1, n), 7)

# 1 - erf(t) < exp(-t^2), and 0.7 > log 2.
ERF = Series(_erf, _erf_bound, 5, lambda bits: math.isqrt(7 * bits // 10) + 1)

# 1 / (1 + e^z) is at most 1 within 3/2 of the real axis; Cauchy's estimate does the rest.
LOGISTIC_TAIL = Series(
    _logistic_tail, lambda n: Fraction(2, 3) ** n, 4, lambda bits: 7 * bits // 10 + 1
)
