import math
import struct
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st
from onnx import TensorProto

import fixtensor as ft
from fixtensor import ops
from support import mpfr
from support.operators import Case, Row, integers, reals, shapes, sizes, table
from support.oracle import each, to_bits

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


def exact_uniform(shape, fmt, low, high, seed=0):
    one = 1 << fmt.frac_bits
    first, end = math.ceil(low * one), math.ceil(high * one)
    return (first + draws(shape, seed)[0] * (end - first) // 1) * Fraction(1, one)


def exact_normal(shape, fmt, mean, scale, seed=0):
    def at(bits, name, x):
        return to_bits(mpfr.values(name, x), bits)

    (u, v), p = draws(shape, seed), fmt.frac_bits + 16
    radius = at(p, "sqrt", -2 * at(2 * p, "log", 1 - u))
    return mean + scale * radius * at(p, "cos", 2 * at(p, "acos", -1) * v)


def exact_multinomial(x, sample_size, dtype, fmt, seed=0):
    def weight(gap):
        return 0 if gap == -math.inf else mpfr.value("exp", gap)

    sums = to_bits(each(weight, x - x.max(1, keepdims=True)), fmt.frac_bits + 16).cumsum(1)
    targets = draws((len(x), sample_size), seed)[0] * sums[:, -1:]
    classes = (sums[:, None] <= targets[..., None]).sum(axis=2)
    return classes.astype(np.int32 if dtype == TensorProto.INT32 else np.int64)


def bernoulli(x, seed=0):
    return np.asarray(draws(x.shape, seed)[0] < x).astype(int).astype(x.dtype)


def multinomial_cases(draw):
    x = draw(reals(shapes(2, 2, 1)))
    x[:, 1:][x[:, 1:] < -2] = -math.inf
    dtype = draw(st.sampled_from([TensorProto.INT32, TensorProto.INT64]))
    return Case(x, sample_size=draw(sizes(1, 9)), dtype=dtype, seed=draw(SEEDS))


def rows(name, oracle, bits, units, parameters):
    def shaped(draw):
        return Case(shape=list(draw(shapes())), seed=draw(SEEDS), **parameters(draw))

    def alike(draw):
        x = draw(reals() | integers())
        return Case(x, seed=draw(SEEDS), **parameters(draw))

    yield Row(name, shaped, units=units, oracle=oracle, bits=bits)
    yield Row(
        f"{name}Like",
        alike,
        units=units,
        oracle=lambda x, **k: oracle(x.shape, **k),
        bits=lambda x, fmt, **k: bits(x.shape, fmt, **k),
    )


def ends(draw):
    return {"low": draw(sizes(-9, 2)) / 7, "high": 3.3}


def moments(draw):
    return {"mean": draw(sizes()) / 7, "scale": draw(sizes()) / 3}


test_rows = table(
    # The ends move up by less than a unit, and the result down by less than one.
    *rows("RandomUniform", uniform, exact_uniform, 1, ends),
    *rows("RandomNormal", normal, exact_normal, 0.51, moments),
    Row(
        "RandomNormal",
        # So large a scale brings the roundings within the recipe into the result.
        lambda draw: Case(shape=[6], mean=0.1, scale=1e6, seed=draw(SEEDS)),
        bits=exact_normal,
        bit_formats=(ft.FP16x16W, ft.FP64x64),
        label="spread",
    ),
    Row(
        "Bernoulli",
        lambda draw: Case(draw(reals(None, 0, 1)), seed=draw(SEEDS)),
        units=0,
        oracle=bernoulli,
        bits=bernoulli,
    ),
    Row("Multinomial", multinomial_cases, units=0, oracle=multinomial, bits=exact_multinomial),
)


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


@pytest.mark.parametrize(
    ("dtype", "rounding", "line"),
    [
        (ft.FP16x16, "half_even", {}),
        (ft.FP16x16, "floor", {"scale": -37.3, "mean": 0.1}),
        (ft.FP32x32, "half_even", {"scale": 0.02}),
    ],
)
def test_many_normal_values_are_those_of_the_recipe_s_own_steps(monkeypatch, dtype, rounding, line):
    def drawn():
        with ft.arithmetic(rounding=rounding):
            return ops.random_normal(shape=[3, 10_000], seed=2.0, fixed=dtype, **line).raw

    estimated = drawn()
    monkeypatch.setattr("fixtensor.ops.numeric.random_numbers._FEWEST_ESTIMATED", math.inf)
    assert (estimated == drawn()).all()
