import math
import struct
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st
from onnx import TensorProto

import fixtensor as ft
from fixtensor import ops
from support.operators import Case, Row, integers, reals, shapes, sizes, table
from support.recipes import FORMATS, assert_rounds_from, function

WORD = 2**64
SEEDS = st.sampled_from([None, 1.0, -2.5, 354145.0])


def philox(counter, key):
    """Philox4x64-10, as its paper defines it."""
    (a, b, c, d), (first, second) = counter, key
    for _ in range(10):
        high_a, low_a = divmod(0xD2E7470EE14C6C93 * a, WORD)
        high_c, low_c = divmod(0xCA5A826395121157 * c, WORD)
        a, b, c, d = high_c ^ b ^ first, low_c, high_a ^ d ^ second, low_a
        first, second = (first + 0x9E3779B97F4A7C15) % WORD, (second + 0xBB67AE8584CAA73B) % WORD
    return a, b, c, d


def draws(shape, seed):
    (key,) = struct.unpack("<Q", struct.pack("<d", seed))
    blocks = [philox((i + 1, 0, 0, 0), (key, 0)) for i in range(math.prod(shape))]
    halves = ([Fraction(w[i] * WORD + w[i + 1], WORD**2) for w in blocks] for i in (0, 2))
    return [np.array(half, dtype=object).reshape(shape) for half in halves]


def uniform(shape, low, high, seed=0):
    return low + (high - low) * draws(shape, seed)[0].astype(float)


def normal(shape, mean, scale, seed=0):
    u, v = (half.astype(float) for half in draws(shape, seed))
    return mean + scale * np.sqrt(-2 * np.log1p(-u)) * np.cos(2 * np.pi * v)


def multinomial(x, sample_size, dtype, seed=0):
    shares = np.exp(x).cumsum(axis=1) / np.exp(x).sum(axis=1, keepdims=True)
    u = draws((len(x), sample_size), seed)[0].astype(float)
    classes = (shares[:, None] <= u[..., None]).sum(axis=2)
    return classes.astype(np.int32 if dtype == TensorProto.INT32 else np.int64)


def multinomial_cases(draw):
    x = draw(reals(shapes(2, 2, 1)))
    x[:, 1:][x[:, 1:] < -2] = -math.inf
    dtype = draw(st.sampled_from([TensorProto.INT32, TensorProto.INT64]))
    return Case(x, sample_size=draw(sizes(1, 9)), dtype=dtype, seed=draw(SEEDS))


def rows(name, oracle, units, parameters):
    def shaped(draw):
        return Case(shape=list(draw(shapes())), seed=draw(SEEDS), **parameters(draw))

    def alike(draw):
        x = draw(reals() | integers())
        return Case(x, seed=draw(SEEDS), **parameters(draw))

    yield Row(name, shaped, units=units, oracle=oracle)
    yield Row(f"{name}Like", alike, units=units, oracle=lambda x, **k: oracle(x.shape, **k))


test_against_floats = table(
    # The ends move up by less than a unit, and the result down by less than one.
    *rows("RandomUniform", uniform, 1, lambda d: {"low": d(sizes(-9, 2)) / 7, "high": 3.3}),
    *rows(
        "RandomNormal", normal, 0.51, lambda d: {"mean": d(sizes()) / 7, "scale": d(sizes()) / 3}
    ),
    Row(
        "Bernoulli",
        lambda draw: Case(draw(reals(None, 0, 1)), seed=draw(SEEDS)),
        units=0,
        oracle=lambda x, seed=0: np.asarray(draws(x.shape, seed)[0] < x, float),
    ),
    Row("Multinomial", multinomial_cases, units=0, oracle=multinomial),
)


@pytest.mark.parametrize("dtype", FORMATS)
def test_draws_follow_their_recipes(dtype):
    (u, v), one, bits = draws((2, 9), 7), 1 << dtype.frac_bits, dtype.frac_bits + 16
    first, end = math.ceil(Fraction(-0.1) * one), 300 * one
    y = ops.random_uniform(shape=(2, 9), low=-0.1, high=300, seed=7, dtype=dtype)
    assert y.raw.tolist() == (first + u * (end - first) // 1).tolist()

    radius = function("sqrt", -2 * function("log", 1 - u, 2 * bits), bits)
    cosine = function("cos", 2 * function("acos", Fraction(-1), bits) * v, bits)
    y = ops.random_normal(shape=(2, 9), mean=0.1, scale=99, seed=7, dtype=dtype)
    assert_rounds_from(y, radius * cosine * 99 + Fraction(0.1))


def test_uniform_values_exclude_the_upper_end():
    y = ops.random_uniform(shape=[200], low=-1, high=1, dtype=ft.fixed_format(1, 8))
    assert set(y.raw.tolist()) == {-2, -1, 0, 1}


def test_refusals():
    with pytest.raises(ValueError, match="low must not be above high"):
        ops.random_uniform(shape=[1], low=2)
    with pytest.raises(MemoryError, match="above the limit"):
        ops.random_normal(shape=[2**40])
    with pytest.raises(ArithmeticError, match=r"not defined for 1\.5 at index \[1\]"):
        ops.bernoulli(ft.Tensor([0, 1.5], ft.FP16x16))
