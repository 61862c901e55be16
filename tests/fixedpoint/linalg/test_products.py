"""BLAS products and limb sums against Python's integers, on both sides of each bound."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.fixedpoint.integers import Integers, reductions
from fixtensor.fixedpoint.linalg import convolution
from fixtensor.fixedpoint.linalg.convolution import convolve
from fixtensor.fixedpoint.linalg.matmul import matmul
from fixtensor.fixedpoint.memo import mark_constant
from fixtensor.fixedpoint.window import Window
from fixtensor.testing import formats, roundings, tensors
from support.oracle import fractions, largest_raw, rounded_raw
from support.products import near_limit, plain_convolution


def operand(values, is_constant=False):
    integers = Integers.of(values)
    if is_constant:
        mark_constant(integers)
    return integers


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("terms", [1, 63, 64, 65])
def test_matmul_around_every_change_of_limbs(terms, is_constant):
    for a_bits, b_bits in itertools.product([0, 1, 23, 24, 25, 27, 47, 48, 53, 128], repeat=2):
        a, b = near_limit((2, terms), a_bits), near_limit((terms, 2), b_bits, seed=1)
        result = matmul(operand(a), operand(b, is_constant))
        assert result.objects().tolist() == (a @ b).tolist()
        assert abs(a @ b).max().bit_length() <= result.bits


@pytest.mark.parametrize("bits", [20, 26, 35, 67])
def test_large_products_of_mixed_signs(bits):
    a, b = (near_limit((60, 60), bits, seed, signs=(1, -1)) for seed in (0, 1))
    assert matmul(operand(a), operand(b)).objects().tolist() == (a @ b).tolist()


SHAPES = [
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (2, 3, 2)),
    ((2, 2, 3), (3, 2)),
    ((2, 1, 1, 3), (2, 3, 2)),
    ((2, 0), (0, 3)),
    ((0, 2, 2), (2, 3)),
]


@pytest.mark.parametrize("shapes", SHAPES)
@given(data=st.data(), dtype=formats(custom=True), rounding=roundings())
def test_matmul_rounds_once(shapes, data, dtype, rounding):
    a, b = (data.draw(tensors(dtype, shape)) for shape in shapes)
    with ft.arithmetic(rounding=rounding, overflow="saturate"):
        result = a @ b
    expected = rounded_raw(fractions(a) @ fractions(b), dtype, rounding)
    limit = largest_raw(dtype)
    assert result.shape == expected.shape
    assert result.raw.ravel().tolist() == [max(-limit, min(limit, x)) for x in expected.ravel()]


@pytest.mark.parametrize(
    "dtype", [ft.FP8x23, ft.FP16x16, ft.FP32x32, ft.FP8x23W, ft.FP16x16W, ft.FP64x64]
)
def test_huge_terms_cancel(engine, dtype):
    top, one = largest_raw(dtype), 1 << dtype.frac_bits
    a = ft.Tensor.from_raw([top, 3, -top], dtype)
    b = ft.Tensor.from_raw([top - 1, one, top - 1], dtype)
    assert (a @ b).raw == 3
    assert ft.ops.gemm(a[None], b[:, None]).raw.item() == 3
    assert ft.ops.conv(a[None, None], b[None, None]).raw.item() == 3


@given(data=st.data(), bits=st.sampled_from([3, 24, 26, 40, 100]), is_constant=st.booleans())
def test_convolution(data, bits, is_constant):
    def sizes(count, low=1, high=2):
        return tuple(data.draw(st.integers(low, high)) for _ in range(count))

    rank = data.draw(st.integers(1, 3))
    pads = tuple(sizes(2, low=0) for _ in range(rank))
    window = Window(sizes(rank, high=3), sizes(rank), sizes(rank), pads)
    batch, groups, channels, filters = sizes(4)
    images = near_limit((batch, groups * channels, *sizes(rank, 5, 6)), bits, signs=(1, -1))
    weights = near_limit((groups * filters, channels, *window.kernel), bits, 1, signs=(1, -1))
    result = convolve(operand(images), operand(weights, is_constant), window, groups)
    assert result.objects().tolist() == plain_convolution(images, weights, window, groups).tolist()


@pytest.mark.parametrize("tile", [1, 400, 2500])
def test_patches_in_tiles(monkeypatch, tile):
    monkeypatch.setattr(convolution, "_TILE", tile)
    window = Window((3, 2), (1, 2), (1, 1), ((1, 1), (0, 1)))
    images, weights = near_limit((5, 4, 7, 9), 20), near_limit((6, 2, 3, 2), 20, 1)
    result = convolve(operand(images), operand(weights), window, 2)
    assert result.objects().tolist() == plain_convolution(images, weights, window, 2).tolist()


@pytest.mark.parametrize("bits", [31, 57, 58, 59, 60, 63, 64, 117, 128])
def test_sums_and_extremes(bits):
    values = near_limit((7, 15), bits, signs=(1, 1, 1, 1, -1))
    integers = operand(values)
    for axes in [(0,), (1,), (0, 1), ()]:
        sums = reductions.total(integers, axes, keepdims=True)
        assert sums.objects().tolist() == values.sum(axes, keepdims=True).tolist()
        for which in ("min", "max"):
            found = reductions.extreme(which, integers, axes, keepdims=False)
            assert found.objects().tolist() == np.array(getattr(values, which)(axes)).tolist()
    assert reductions.running_total(integers, 1).objects().tolist() == values.cumsum(1).tolist()
