"""Weights that are converted on demand are those that conversion at once gives."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from fixtensor.fixedpoint.mantissas import deferred
from fixtensor.fixedpoint.mantissas.deferred import Deferred
from fixtensor.tensor import operands
from fixtensor.tensor.operands import integers, model_constant, model_weights
from fixtensor.testing import assert_identical, formats, roundings

USES = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x.T.reshape(-1),
    lambda x: x.reshape(5, 2, 3).transpose(1, 2, 0)[::-1, 1:],
    lambda x: x[2, 3],
    lambda x: ops.gather(x, [[4, -1], [0, 0]], axis=1),
    lambda x: ops.gather(x.T, 2),
    lambda x: pickle.loads(pickle.dumps(x)),
]


@pytest.fixture(autouse=True, scope="module")
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operands, "_FEWEST_DEFERRED", 30)
        patch.setattr(deferred, "_PIECE", 7)
        yield


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize("kind", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
@given(formats(), roundings(), st.integers(0, 99))
def test_floats(kind, dtype, rounding, seed):
    reach = 2.0 ** min(dtype.magnitude_bits - dtype.frac_bits - 2, seed % 14 - 3)
    floats = np.random.default_rng(seed).uniform(-reach, reach, (6, 5)).astype(kind)
    for use in USES:
        with ft.arithmetic(ft.Arithmetic(conversion=rounding)):
            later, at_once = model_weights(unaligned(floats), dtype), model_constant(floats, dtype)
        assert isinstance(integers(later), Deferred)
        assert integers(later).bits == integers(at_once).bits
        assert_identical(use(later), use(at_once))


@pytest.mark.parametrize("kind", [np.int8, np.uint8])
@pytest.mark.parametrize("use", USES)
def test_bytes(kind, use):
    values = (np.arange(30) * 8).astype(kind).reshape(6, 5)
    later = model_weights(values, ft.FP16x16)
    assert integers(later).bits == 8
    assert_identical(use(later), use(ft.Tensor(values, kind)))


@pytest.mark.parametrize("place", [0, 13, 29])
def test_special_values_and_overflows_are_met_at_once(place):
    floats = np.ones(30, np.float32)
    for value, meaning in [(np.nan, np.nan), (-3e38, -np.inf), (np.inf, np.inf), (65535, 65535)]:
        floats[place] = value
        np.testing.assert_equal(model_weights(floats, ft.FP16x16).numpy()[place], meaning)
    floats[place] = -65536
    with pytest.raises(OverflowError, match=rf"-65536 at index \[{place}\]"):
        model_weights(floats, ft.FP16x16)


def test_views_share_one_array():
    weights = model_weights(np.ones((6, 5), np.float32), ft.FP16x16)
    first, second = integers(weights.T), integers(weights.reshape(30))
    assert np.shares_memory(first.array, second.array)
    assert np.shares_memory(first.array, integers(weights).array)
