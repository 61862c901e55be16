"""Correctly rounded functions by MPFR, with none of fixtensor's code.

A definition returns an mpfr, or a pair (anchor, deviation) where it nears a rational asymptote: the
sum is then taken exactly, so that tanh(1000) is still seen to be below 1.
"""

from fractions import Fraction

import gmpy2
from gmpy2 import mpfr, mpq

from support.oracle import ROUND, Undefined, each

_HUGE, _TINY = 2**300, Fraction(1, 2**1000)


def precision():
    return gmpy2.context(precision=800)


def _exp(x):
    return gmpy2.exp(min(max(x, mpfr(-(10**6))), mpfr(10**6)))


def _tail(x):
    return 1 / (1 + _exp(abs(x)))


def _sigmoid(x):
    return (0, _tail(x)) if x < 0 else (1, -_tail(x))


def _normal(x):
    tail = gmpy2.erfc(min(abs(x), mpfr(1000)) / gmpy2.sqrt(mpfr(2))) / 2
    return (0, tail) if x < 0 else (1, -tail)


def _softplus(x):
    return max(x, 0), gmpy2.log1p(_exp(-abs(x)))


def _tanh(x):
    return gmpy2.sign(x), -2 * gmpy2.sign(x) * _tail(2 * x)


def times(factor, pair):
    return factor * pair[0], factor * pair[1]


def _gelu_tanh(x):
    inner = gmpy2.sqrt(2 / gmpy2.const_pi()) * (x + mpfr("0.044715") * x**3)
    return times(x, _sigmoid(2 * inner))


def _mish(x):
    return times(x, _tanh(sum(_softplus(x))) if x > 0 else (0, gmpy2.tanh(_softplus(x)[1])))


_PLAIN = "log log2 log10 log1p sin cos tan asin acos atan asinh acosh atanh sqrt"
DEFINITIONS = {name: getattr(gmpy2, name) for name in _PLAIN.split()} | {
    "exp": _exp,
    "exp2": lambda x: gmpy2.exp2(min(max(x, mpfr(-2000)), mpfr(2000))),
    "expm1": lambda x: (-1, _exp(x)),
    "sinh": lambda x: (_exp(x) - _exp(-x)) / 2,
    "cosh": lambda x: (_exp(x) + _exp(-x)) / 2,
    "tanh": _tanh,
    "erf": lambda x: (gmpy2.sign(x), -gmpy2.sign(x) * gmpy2.erfc(min(abs(x), mpfr(1000)))),
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "gelu": lambda x: times(x, _normal(x)),
    "gelu_tanh": _gelu_tanh,
    "mish": _mish,
}


def _fraction(x):
    """The exact value, unless it is so large or small that only its sign matters."""
    if abs(x) > _HUGE:
        return Fraction(_HUGE * gmpy2.sign(x))
    if x and abs(x) < mpq(_TINY):
        return _TINY * gmpy2.sign(x)
    return Fraction(*map(int, x.as_integer_ratio()))


def value(function, *arguments):
    """A Fraction that rounds as the function, given by name or as a definition, does."""
    with precision():
        result = DEFINITIONS.get(function, function)(*(mpfr(mpq(x)) for x in arguments))
        return sum(map(_fraction, result if isinstance(result, tuple) else (result,)))


def values(function, *arrays):
    """`value` of each element; raises Undefined outside the function's domain and at its poles."""

    def checked(*arguments):
        result = DEFINITIONS.get(function, function)(*arguments)
        if not isinstance(result, tuple) and not gmpy2.is_finite(result):
            raise Undefined(arguments)
        return result

    return each(lambda *arguments: value(checked, *arguments), *arrays)


def mantissa(function, *arguments, frac_bits, rounding="half_even"):
    return ROUND[rounding](value(function, *arguments) * (1 << frac_bits))
