"""Running products that floats settle, beside those that they must leave alone."""

import itertools
import operator
from fractions import Fraction

import numpy as np
import pytest

import fixtensor as ft

ONE = 1 << 16


@pytest.mark.parametrize("shape", [(5, 4000), (1200, 3)])
def test_running_products_round_as_fractions_do(shape):
    raw = np.random.default_rng(0).integers(-ONE - 2000, ONE + 2000, shape)
    raw[:, 0] = ONE // 2  # ties, and then less than any float
    got = ft.Tensor.from_raw(raw, ft.FP16x16).cumprod(0).raw.T.tolist()
    for column, results in zip(raw.T.tolist(), got, strict=True):
        products = itertools.accumulate((Fraction(x, ONE) for x in column), operator.mul)
        assert results == [round(x * ONE) for x in products]


def test_a_product_that_a_float_takes_for_a_tie():
    """(1 + 2^-32) (1 - 2^-32) is 1 in floats. Times 3/2 units, it is just short of a tie."""
    raw = [(1 << 32) + 1, (1 << 32) - 1, 3, 1 << 31]
    assert ft.Tensor.from_raw(raw, ft.FP32x32).cumprod().raw.tolist()[-1] == 1


@pytest.mark.parametrize("keepdims", [False, True])
def test_products_of_a_few_large_planes(keepdims):
    """Halves put some of them on ties."""
    raw = np.random.default_rng(0).integers(-(1 << 18), 1 << 18, (2, 4100, 3))
    raw[0, :500], raw[1, :500, :2] = 1 << 16, (1 << 15, 1 << 16)
    found = ft.Tensor.from_raw(raw, ft.FP16x16).prod((0, 2), keepdims=keepdims).raw
    products = raw.astype(object).prod((0, 2))
    assert found.shape == ((1, 4100, 1) if keepdims else (4100,))
    assert found.ravel().tolist() == [round(Fraction(x, 1 << 80)) for x in products]
