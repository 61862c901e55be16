"""Operators on large tensors come to run as plans, and keep their bits and their errors."""

import numpy as np
import pytest

import fixtensor as ft
from fixtensor import ops
from fixtensor.engine import calls
from fixtensor.fixedpoint.errors import RangeError
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.fixedpoint.hints import recorded_in
from fixtensor.ops.vendors import qlinear


@pytest.fixture(autouse=True)
def _small_calls_count(monkeypatch):
    monkeypatch.setattr(calls, "_LEAST_WORK", 1)
    calls._kinds_without_constants.cache_clear()


def reals(*shape, scale=1, seed=0):
    return ft.Tensor(np.random.default_rng(seed).standard_normal(shape) * scale, ft.FP16x16)


def codes(*shape, dtype=np.uint8):
    return ft.Tensor(np.random.default_rng(0).integers(0, 256, shape).astype(dtype))


def raws(results):
    return [(y.dtype, y.raw.tolist()) for y in (results if type(results) is tuple else [results])]


def assert_same(call):
    with forced_engine("interpreted"):
        wanted = raws(call())
    with forced_engine("compiled"):
        assert raws(call()) == wanted


def attention(mode):
    mask = ft.Tensor(np.tril(np.ones((5, 5), bool), -1))  # the first query sees no key
    q, k, v = (reals(1, heads, 5, 8, seed=seed) for seed, heads in enumerate([4, 2, 2]))
    return ops.attention(q, k, v, mask, outputs=4, qk_matmul_output_mode=mode)


CALLS = {
    "masks": lambda: ops.softmax(ft.Tensor([[1, -np.inf, 2], [-np.inf] * 3], ft.FP16x16)),
    "a view": lambda: ops.log_softmax(reals(3, 20).transpose(1, 0), axis=0),
    "a loss": lambda: ops.softmax_cross_entropy_loss(reals(2, 20), ft.Tensor([3, 19])),
    "scores": lambda: attention(2),
    "shares": lambda: attention(3),
    "by channel": lambda: ops.conv(reals(2, 3, 6, 6), reals(3, 1, 3, 3), group=3, pads=[1] * 4),
    "bytes": lambda: qlinear.qlinear_mul(codes(40), 0.02, 128, codes(40), 0.5, 3, 1.7, 100),
    "signed bytes": lambda: qlinear.qlinear_softmax(
        codes(2, 40, dtype=np.int8), -0.05, 0, 1 / 256, -128, opset=13
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_plan_gives_the_operator_s_bits(name, planned):
    assert_same(CALLS[name])
    assert planned == [True]


def test_a_plan_serves_one_arithmetic_and_grows_with_its_values(planned):
    for rounding, scale in [("half_even", 1), ("floor", 1), ("floor", 5000), ("floor", 1)]:
        with ft.arithmetic(rounding=rounding):
            assert_same(lambda scale=scale: ops.softmax(reals(3, 20, scale=scale)))
    assert planned == [True] * 4


def test_the_operator_words_the_error_of_a_failed_check(compiled, planned):
    with pytest.raises(RangeError, match="-120000 at index"):
        ops.log_softmax(ft.Tensor([60000, -60000], ft.FP16x16))
    assert planned == [False]


def test_planning_waits_until_it_pays(planned, monkeypatch):
    monkeypatch.setattr(calls, "PLANNING_WORK", 150)
    for _ in range(4):
        ops.softmax(reals(3, 20))
    assert planned == [True] * 2


def test_hints_and_arguments_that_can_be_no_key_take_the_operator_s_own_steps(compiled, planned):
    with recorded_in(divisions := []):
        ops.softmax(reals(3, 20))
    assert divisions
    assert_same(lambda: qlinear.qlinear_add(codes(2), [1, 2], 0, codes(2), 1, 0, 4))
    assert not planned
