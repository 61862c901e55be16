"""Functions of floats are correctly rounded, right up to the ends of each type's range."""

import gmpy2
import ml_dtypes
import numpy as np
import pytest

from fixtensor.fixedpoint.operations import float_elementwise

TYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
COMPOSITES = {
    "sigmoid": lambda x: 1 / (1 + gmpy2.exp(-x)),
    "softplus": lambda x: max(x, 0) + gmpy2.log1p(gmpy2.exp(-abs(x))),
}


def by_mpfr(name, row, dtype):
    layout, arguments = ml_dtypes.finfo(dtype), list(map(gmpy2.mpfr, row))
    limits = {"emin": layout.minexp - layout.nmant + 1, "emax": layout.maxexp}
    oracle = gmpy2.context(precision=layout.nmant + 1, subnormalize=True, **limits)
    if name not in COMPOSITES:
        return float(getattr(oracle, name)(*arguments))
    with gmpy2.context(precision=400):
        return float(oracle.mul(COMPOSITES[name](*arguments), 1))


def check(name, *operands):
    rows = zip(*(operand.astype(np.float64).tolist() for operand in operands), strict=True)
    expected = [by_mpfr(name, row, operands[0].dtype) for row in rows]
    found = float_elementwise.evaluate(name, *operands).astype(np.float64).tolist()
    assert list(map(repr, found)) == list(map(repr, expected))  # which tells -0.0 from 0.0


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", ["log", "exp", "sin", "pow"])
def test_usual_arguments(name, dtype):
    draws = np.random.default_rng(0).uniform(-8, 8, (2, 12))
    x = np.array([1, 4097, 1e-7, 0.5, *draws[0] ** 2], dtype)
    check(name, x, *[np.array([3, 2, 6, -130, *draws[1]], dtype)] * (name == "pow"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name", ["exp", "expm1", "sinh", "log", "log1p", "acos", "atanh", "erf", *COMPOSITES]
)
def test_arguments_at_which_results_vanish_or_overflow(name, dtype):
    layout = np.finfo(dtype)
    turns = np.log(2) * np.array(
        [layout.maxexp, layout.maxexp + 1, layout.nmant - layout.minexp + 1]
    )
    turns = turns.astype(dtype)
    ends = [0, 1, 720, layout.smallest_subnormal, layout.max, np.inf]
    x = np.array([*ends, *turns, *np.nextafter(turns, 0), *np.nextafter(turns, np.inf)], dtype)
    check(name, np.concatenate([x, -x]))


def test_powers_that_vanish_or_overflow():
    bases = [2, 2, 2, 2, -2, -2, 0.375, -1e-200, 1e300, 5e-324, 0.0, -0.0]
    exponents = [-1030, -1075, -1203, 1024, -1075, 1025, 401, 3, 1e300, 5e-324, -1, -3]
    check("pow", np.array(bases), np.array(exponents))
