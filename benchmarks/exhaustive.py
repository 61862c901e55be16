"""Check exp, log, tanh, sigmoid and erf on every FP16x16 input where the result is not constant.

float64 decides each result that is far from a rounding boundary, and MPFR decides the rest.
Run it as `python benchmarks/exhaustive.py [FUNCTION ...]`; log alone has 2^32 inputs.
"""

import math
import sys

import gmpy2
import numpy as np

import fixtensor as ft

ONE = ft.FP16x16.ONE.raw
CHUNK = 1 << 16

# The float64 function, the MPFR one, and the first and last mantissa. exp overflows after its last.
FUNCTIONS = {
    "exp": (np.exp, gmpy2.exp, -13 * ONE, math.floor(math.log(ONE) * ONE)),
    "tanh": (np.tanh, gmpy2.tanh, -7 * ONE, 7 * ONE),
    "sigmoid": (
        lambda x: 1 / (1 + np.exp(-x)),
        lambda x: 1 / (1 + gmpy2.exp(-x)),
        -13 * ONE,
        13 * ONE,
    ),
    "erf": (np.vectorize(math.erf), gmpy2.erf, -4 * ONE, 4 * ONE),
    "log": (np.log, gmpy2.log, 1, ft.FP16x16.MAX.raw),
}

# These functions meet no tie, so the three roundings to nearest agree.
ROUNDINGS = ("half_even", "floor")


def half_units(name, mantissas):
    """floor(2 f(x)) in units of the last place, which decides both roundings; and MPFR's share."""
    in_float, in_mpfr, *_ = FUNCTIONS[name]
    halves = in_float(mantissas / ONE) * (2 * ONE)
    margin = np.abs(halves).max() * 2.0**-46  # 64 times float64's own rounding
    close = np.flatnonzero(np.abs(halves - np.rint(halves)) <= margin)
    floors = np.floor(halves).astype(np.int64)
    with gmpy2.context(precision=256):
        for i in close:
            floors[i] = int(gmpy2.floor(in_mpfr(gmpy2.mpfr(int(mantissas[i])) / ONE) * (2 * ONE)))
    return floors, len(close)


def check(name):
    *_, first, last = FUNCTIONS[name]
    wrong = close_calls = 0
    for start in range(first, last + 1, CHUNK):
        mantissas = np.arange(start, min(start + CHUNK, last + 1))
        halves, close = half_units(name, mantissas)
        close_calls += close
        x = ft.Tensor.from_raw(mantissas, ft.FP16x16)
        for rounding in ROUNDINGS:
            with ft.arithmetic(rounding=rounding):
                expected = (halves + (rounding != "floor")) >> 1
                wrong += np.count_nonzero(getattr(x, name)().raw != expected)
    print(
        f"{name}: {last - first + 1:,} inputs, {close_calls:,} by MPFR, {wrong} wrong", flush=True
    )
    return wrong


if __name__ == "__main__":
    sys.exit(1 if sum(map(check, sys.argv[1:] or FUNCTIONS)) else 0)
