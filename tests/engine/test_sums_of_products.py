"""Rounded products and the three places of a bias, against Fractions."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import fixtensor as ft
from fixtensor import testing
from fixtensor.fixedpoint import hints
from fixtensor.fixedpoint.arithmetic import ROUNDINGS
from support.models import make_model
from support.oracle import ROUND, fractions, largest_raw, rounded_raw

SHAPES = [
    ((3,), (3,)),
    ((2, 9), (9,)),
    ((8,), (2, 8, 3)),
    ((2, 1, 2, 3), (3, 3, 2)),
    ((2, 0), (0, 3)),
    ((0, 2), (2, 3)),
    ((1, 17), (17, 2)),
]


class Rounded:
    """A number whose products are rounded mantissas, so that NumPy's matmul is the oracle."""

    def __init__(self, value, dtype, rounding):
        self.value, self.one, self.round = value, 1 << dtype.frac_bits, ROUND[rounding]

    def __mul__(self, other):
        return self.round(self.value * other * self.one)


def sums_of_rounded(a, b, rounding):
    wrap = np.frompyfunc(lambda value: Rounded(value, a.dtype, rounding), 1, 1)
    return np.asarray(wrap(fractions(a)) @ fractions(b), dtype=object)


def random_tensor(rng, shape, dtype, bits):
    """Mantissas of `bits` bits, many of which end in zeros and so make ties."""
    raw = [
        int.from_bytes(rng.bytes(16), signed=True) >> (127 - bits) >> zeros << zeros
        for zeros in rng.choice([0, max(dtype.frac_bits - 1, 0)], int(np.prod(shape))).tolist()
    ]
    return ft.Tensor.from_raw(raw, dtype).reshape(shape)


@given(st.data(), testing.formats(custom=True), testing.roundings(), st.sampled_from(SHAPES))
def test_each_product_is_rounded_and_only_the_sum_can_overflow(data, dtype, rounding, shapes):
    a, b = (data.draw(testing.tensors(dtype, shape)) for shape in shapes)
    with ft.arithmetic(products="rounded", rounding=rounding, overflow="saturate"):
        result = a @ b
    expected, limit = sums_of_rounded(a, b, rounding), largest_raw(dtype)
    assert result.shape == expected.shape
    assert result.raw.ravel().tolist() == [max(-limit, min(x, limit)) for x in expected.flat]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP64x64])
def test_both_engines_round_products_alike(engine, dtype, rounding):
    rng = np.random.default_rng(1)
    a, b = (random_tensor(rng, s, dtype, dtype.frac_bits + 2) for s in [(5, 19), (19, 13)])
    with ft.arithmetic(products="rounded", rounding=rounding):
        assert (a @ b).raw.tolist() == sums_of_rounded(a, b, rounding).tolist()


@pytest.mark.parametrize(("rows", "terms", "columns"), [(300, 21, 300), (3, 70_001, 3)])
def test_large_products_take_several_passes(rows, terms, columns):
    rng = np.random.default_rng(2)
    a, b = (rng.integers(-(2**18), 2**18, s) for s in [(rows, terms), (terms, columns)])
    with ft.arithmetic(products="rounded", rounding="floor"):
        result = ft.Tensor.from_raw(a, ft.FP16x16) @ ft.Tensor.from_raw(b, ft.FP16x16)
    assert np.array_equal(result.raw, ((a[:, :, None] * b) >> 16).sum(1))


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_conv_rounds_each_product(rounding):
    rng, dtype = np.random.default_rng(3), ft.FP8x23
    x, w = (random_tensor(rng, s, dtype, 24) for s in [(2, 4, 5, 4), (6, 2, 2, 3)])
    with ft.arithmetic(products="rounded", rounding=rounding):
        y = ft.ops.conv(x, w, group=2, pads=[1, 0, 0, 1], strides=[1, 2], dilations=[2, 1])
    padded, weights = np.pad(fractions(x), [(0, 0), (0, 0), (1, 0), (0, 1)]), fractions(w)
    assert y.shape == (2, 6, 4, 2)
    for n, m, i, j in np.ndindex(y.shape):
        patch = padded[n, m // 3 * 2 : m // 3 * 2 + 2, i : i + 3 : 2, 2 * j : 2 * j + 3]
        assert y.raw[n, m, i, j] == rounded_raw(patch * weights[m], dtype, rounding).sum()


def test_every_rounded_product_has_a_hint():
    a = ft.Tensor.from_raw([[-3, 5], [7, 1], [0, 2]], ft.FP16x16)
    b = ft.Tensor.from_raw([[32768], [65536]], ft.FP16x16)
    with ft.arithmetic("orion"), hints.recorded_in(log := []):
        result = a @ b
    (hint,) = [hints.division_hint(*division) for division in log]
    assert hint.values["quotient"].tolist() == [[[-1, 5]], [[3, 1]], [[0, 2]]]
    assert hint.values["remainder"].tolist() == [[[-32768, 0]], [[32768, 0]], [[0, 0]]]
    assert result.raw.tolist() == [[4], [4], [2]]


def one_layer(op_type, x, weights, bias, **attributes):
    """The layer x @ weights + bias as a model, and its input."""
    if op_type == "Conv":
        x, weights = x[:, :, None], weights.T[:, :, None]
    node = helper.make_node(op_type, ["x", "w", "b"], ["y"], **attributes)
    return make_model([node], {"x": x}, ["y"], {"w": weights, "b": bias}), {"x": x}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("op_type", ["Gemm", "Conv"])
def test_the_bias_enters_where_it_is_told_to(op_type, rounding):
    rng, dtype, rule = np.random.default_rng(4), ft.fixed_format(2, 20), ROUND[rounding]
    x, weights = (rng.integers(-9, 9, shape) / 4 for shape in [(30, 3), (3, 8)])
    bias = rng.standard_normal(8)
    model, feeds = one_layer(op_type, x, weights, bias)
    sums = [[Fraction(value) * 4 for value in row] for row in x @ weights]
    formulas = {
        "before": lambda s, b: rule(s + round(b * 4)),
        "after": lambda s, b: rule(s) + round(b * 4),
        "wide": lambda s, b: rule(s + Fraction(round(b * 16), 4)),
    }
    for place, formula in formulas.items():
        arithmetic = ft.Arithmetic(rounding=rounding, **{f"{op_type.lower()}_bias": place})
        (y,) = ft.Session(model, dtype, arithmetic).run(None, feeds)
        assert y.raw.reshape(30, 8).tolist() == [list(map(formula, row, bias)) for row in sums]


def test_a_bias_added_after_is_scaled_and_rounded_alone():
    a, b, c = (ft.Tensor.from_raw([[raw]], ft.FP16x16) for raw in (1, 65536, 1))
    assert ft.ops.gemm(a, b, c, alpha=0.5, beta=0.5).raw.item() == 1
    with ft.arithmetic(gemm_bias="after"):
        assert ft.ops.gemm(a, b, c, alpha=0.5, beta=0.5).raw.item() == 0


def test_a_sum_that_the_bias_brings_back_into_range_does_not_overflow():
    a, c = ft.Tensor([[300]], ft.FP16x16), ft.Tensor([-60000], ft.FP16x16)
    with ft.arithmetic(gemm_bias="after", products="rounded"):
        assert ft.ops.gemm(a, a, c).item() == 30000


def test_a_bias_beyond_the_format_is_an_error():
    model, feeds = one_layer("Gemm", np.ones((1, 1)), np.ones((1, 1)), np.array([70000.0]))
    with pytest.raises(OverflowError, match="70000"):
        ft.Session(model, ft.FP16x16).run(None, feeds)
