"""Decimals in bulk give what each gives alone, in Fractions."""

import random
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.mantissas.decimals import exact_decimals
from fixtensor.fixedpoint.rationals.floats import nearest_floats
from support.oracle import HALF, ROUND


def around(values):
    """Each value's text, and those of neighbours that a float cannot tell from it."""
    with localcontext(prec=200):
        exact = [Decimal(x.numerator) / x.denominator for x in values]
        return [str(x + Decimal(step)) for x in exact for step in ("0", "1e-90", "-1e-90", "3e-7")]


@pytest.mark.parametrize("rounding", ROUND)
@pytest.mark.parametrize("fixed", [ft.FP16x16, ft.FP32x32, ft.FP64x64])
@pytest.mark.parametrize("kind", [str, Decimal])
def test_decimals_beside_every_boundary_round_exactly(kind, fixed, rounding):
    rng, one = random.Random(0), 1 << fixed.frac_bits
    halves = [*range(-5, 6), *(rng.randrange(-one * one, one * one) for _ in range(40))]
    texts = [*around(Fraction(n, 2 * one) for n in halves), "1e-400", "-1e-400", "-0.0"]
    with ft.arithmetic(conversion=rounding):
        got = ft.Tensor(np.array(list(map(kind, texts)), object), fixed)
    assert got.raw.tolist() == [ROUND[rounding](Fraction(x) * one) for x in texts]


def test_special_and_faulty_texts_among_many():
    got = ft.Tensor(["0.1"] * 40 + ["nan", "-inf"], ft.FP16x16).numpy()
    np.testing.assert_array_equal(got[-3:], [6554 / 2**16, np.nan, -np.inf])
    assert ft.Tensor(["0.1"] * 40 + ["1/4"], ft.FP16x16).raw[-2:].tolist() == [6554, 2**14]
    with pytest.raises(ft.FixtensorError, match="'one' is not a number"):
        ft.Tensor(["0.1"] * 40 + ["one"], ft.FP16x16)
    with pytest.raises(ft.FixtensorError, match="overflows"):
        ft.Tensor(["0.1"] * 40 + ["1e400"], ft.FP16x16)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_texts_beside_a_tie_of_floats_round_once(dtype):
    unit = Fraction(float(np.finfo(dtype).eps))
    texts = around(1 + (n + HALF) * unit for n in range(12))
    wanted = [float(round(Fraction(x) / unit) * unit) for x in texts]
    assert nearest_floats(texts, dtype).tolist() == wanted


@pytest.mark.parametrize("frac_bits", [0, 1, 16, 64])
def test_exact_decimals_are_exact_and_end_in_no_spare_zero(frac_bits):
    fmt, mantissas = Format(frac_bits, 100), [0, 1, -1, 10, -(3 << 70), 12345678901234567]
    texts = exact_decimals(mantissas, fmt)
    assert [Fraction(text) * fmt.one for text in texts] == mantissas
    assert all(text.endswith(".0") or ("." in text and text[-1] != "0") for text in texts)
    assert exact_decimals([fmt.nan, -fmt.infinity], fmt) == ["nan", "-inf"]
