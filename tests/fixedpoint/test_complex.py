"""Complex64 and its tensors, against MPC and Fractions."""

import math
import pickle
from fractions import Fraction

import gmpy2
import numpy as np
import pytest

import fixtensor as ft
from fixtensor import Complex64
from fixtensor.fixedpoint.recipes.complex_functions import RECIPES
from support import mpfr
from support.oracle import rounded_raw

ONE, LIMIT = 1 << 64, ft.FP64x64.MAX.raw
POINTS = [
    *(complex(*pair) for pair in np.random.default_rng(0).normal(0, 2, (8, 2))),
    *(unit * size for unit in (1, -1, 1j, -1j) for size in (0.5, 2.5)),  # on and off the cuts
    *(1e18 - 3j, -3 - 1e18j, -40 + 1e-15j, 1e-15 - 1e-17j, math.pi / 2),
]
IN_MPC = {"exp2": lambda z: 2**z, "log2": lambda z: gmpy2.log(z) / gmpy2.const_log2()}


def as_mpc(number):
    return gmpy2.mpc(*(gmpy2.mpfr(raw) / ONE for raw in number.raw))


def nearest(function, *tensors):
    """Saturated mantissas. The points are far from ties, where a recipe might round otherwise."""
    with mpfr.precision():
        rows = zip(*(tensor.tolist() for tensor in tensors), strict=True)
        results = [function(*map(as_mpc, row)) for row in rows]
        parts = [[min(max(x * ONE, -LIMIT), LIMIT) for x in (z.real, z.imag)] for z in results]
        return [[int(gmpy2.rint(x)) for x in pair] for pair in parts]


@pytest.mark.parametrize("name", RECIPES)
def test_functions_against_mpc(name):
    grows = name in ("exp", "exp2", "sin", "cos", "tan", "sinh", "cosh", "tanh")
    z = ft.Tensor([point / 1e15 if grows and abs(point) > 99 else point for point in POINTS])
    with ft.arithmetic(overflow="saturate"):
        assert getattr(z, name)().raw.tolist() == nearest(
            IN_MPC.get(name) or getattr(gmpy2, name), z
        )
        assert getattr(z[0].item(), name)() == getattr(z, name)()[0].item()


def test_powers_against_mpc():
    z, w = ft.Tensor(POINTS), ft.Tensor((POINTS[:16] * 2)[3 : 3 + len(POINTS)])
    with ft.arithmetic(overflow="saturate"):
        assert (z**w).raw.tolist() == nearest(pow, z, w)


def test_exact_results_stay_exact_under_floor():
    with ft.arithmetic("floor"):
        assert Complex64(1, 2) ** 2 == -3 + 4j
        assert Complex64(-3, -4).sqrt() == 1 - 2j
        assert Complex64(1000).log10() == 3
        assert Complex64(0.5).asin().imag == 0
        assert (Complex64.zero() ** 0, Complex64.zero() ** 2) == (Complex64.one(), 0)


def parts(tensor):
    return np.moveaxis(tensor.raw * Fraction(1, ONE), -1, 0)


@pytest.mark.parametrize("rounding", ["half_even", "floor"])
def test_arithmetic_is_rounded_once(rounding):
    raws = np.random.default_rng(0).integers(-(2**62), 2**62, (2, 3, 3, 2)).astype(object) * 77
    z, w = (ft.Tensor.from_raw(raw, Complex64) for raw in raws)
    (a, b), (c, d) = parts(z), parts(w)
    norm = c * c + d * d
    with ft.arithmetic(rounding=rounding):
        for got, expected in [
            (z + w, (a + c, b + d)),
            (1j - z, (-a, 1 - b)),
            (z * w, (a * c - b * d, a * d + b * c)),
            (z / w, ((a * c + b * d) / norm, (b * c - a * d) / norm)),
            (w.reciprocal(), (c / norm, -d / norm)),
            (z * Fraction(1, 3), (a / 3, b / 3)),
            (z @ w, (a @ c - b @ d, a @ d + b @ c)),
            (z.mean(0), (a.sum(0) / 3, b.sum(0) / 3)),
        ]:
            wanted = rounded_raw(np.stack(expected, -1), ft.FP64x64, rounding)
            assert got.raw.tolist() == wanted.tolist()


def test_polar_form():
    z = Complex64(-3, 4)
    assert z.to_polar() == (5, z.arg())
    assert z.arg().raw == mpfr.mantissa(gmpy2.atan2, 4, -3, frac_bits=64)
    assert Complex64(-1).arg().raw == mpfr.mantissa("acos", -1, frac_bits=64)
    expected = (mpfr.mantissa(name, 1, frac_bits=65) for name in ("cos", "sin"))
    assert Complex64.from_polar(2, 1).raw == tuple(expected)
    assert (z.conjugate(), z.real, z.img, abs(z)) == (-3 - 4j, -3, 4, 5)


def test_scalars_behave_like_python_numbers():
    z = Complex64("1.5", -2)
    assert (complex(z), str(z), repr(z)) == (1.5 - 2j, "(1.5-2.0j)", "Complex64('1.5', '-2.0')")
    assert {z, Complex64(7)} == {1.5 - 2j, 7}
    assert pickle.loads(pickle.dumps(z)) == Complex64(z) == ft.FP64x64(1.5) - Complex64(2j)
    assert not Complex64.zero()


def test_tensors_move_convert_and_compare():
    values = np.array([[1 + 2j, 3], [0, -1j]])
    z = ft.Tensor(values)
    assert z.dtype is Complex64
    assert np.array_equal(
        ft.ops.concat([z.T, z * 2**40], axis=0).numpy(), [*values.T, *values * 2**40]
    )
    assert (z == 3).tolist() == [[False, True], [False, False]]
    assert (z != z.T).tolist() == [[False, True], [True, False]]
    assert ft.Tensor([1.5], ft.FP16x16).astype(Complex64).tolist() == [1.5]
    assert pickle.loads(pickle.dumps(z)).identical(ft.Tensor(z.tolist()))
    assert z.relative_eq(z * (1 + 2**-30))
    assert not z.relative_eq(z + 1j)


def test_errors():
    zero, z = Complex64.zero(), ft.Tensor([1j, 2])
    for call, message in [
        (zero.log, "log has a pole"),
        (z.atan, r"atan has a pole at \(0, 1\) at index \[0\]"),
        (zero.arg, "no angle"),
        (zero.reciprocal, "division by zero"),
        (lambda: zero**1j, "no such power"),
        (Complex64(10**18).exp, r"beyond 2\^256"),
        (Complex64(math.inf).sqrt, "infinity"),
        (zero.erf, "not defined for complex"),
        (lambda: z < z, "not defined for complex"),
        (lambda: z.astype(ft.FP64x64), r"ops\.real"),
        (lambda: zero + ft.FP16x16(1), "cannot mix"),
        (lambda: ft.Tensor.from_raw([1, 2, 3], Complex64), "pairs"),
    ]:
        with pytest.raises(ft.FixtensorError, match=message):
            call()
