import operator
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import fixtensor as ft
from fixtensor.testing import assert_close, assert_identical, formats, roundings, tensors
from support.oracle import fractions, rounded_raw

MATRIX = ft.Tensor([[1.5, -0.25, 3], [0, 2, -4]], ft.FP16x16)


def test_views_of_the_values():
    assert (MATRIX.shape, MATRIX.ndim, MATRIX.size, len(MATRIX)) == ((2, 3), 2, 6, 2)
    assert MATRIX.dtype is ft.FP16x16
    assert MATRIX.raw.dtype == np.int64 and MATRIX.raw[0].tolist() == [98304, -16384, 196608]
    assert MATRIX.astype(ft.FP32x32).raw.dtype == object
    assert MATRIX.numpy().tolist() == MATRIX.tolist() == [[1.5, -0.25, 3], [0, 2, -4]]
    assert_identical(ft.Tensor(list(MATRIX)), MATRIX)


@pytest.mark.parametrize("dtype", [ft.FP16x16, np.int64])
def test_tensors_are_immutable(dtype):
    source = np.array([1, 2])
    t, u = ft.Tensor(source, dtype), ft.Tensor.from_raw(source, dtype)
    source[0] = 9
    t.numpy()[0] = 9
    assert t.tolist() == [1, 2] and u.raw.tolist() == [1, 2]
    with pytest.raises(ValueError, match="read-only"):
        t.raw[0] = 9
    with pytest.raises(TypeError):
        t[0] = 9


@given(data=st.data(), dtype=formats())
def test_indexing_follows_numpy(data, dtype):
    t = data.draw(tensors(dtype))
    index = data.draw(npst.basic_indices(t.shape, allow_newaxis=True))
    assert t[index].raw.tolist() == np.asarray(t.raw[index]).tolist()
    assert t[t > 0].raw.tolist() == t.raw[t.raw > 0].tolist()
    assert t.T.reshape(-1).raw.tolist() == t.raw.T.ravel().tolist()
    assert_identical(pickle.loads(pickle.dumps(t)), t)


def test_integer_tensors_are_indices():
    assert MATRIX[ft.Tensor([1, 0]), ft.Tensor(2)].tolist() == [-4, 3]


@given(data=st.data(), dtype=formats(), rounding=roundings(), keepdims=st.booleans())
def test_reductions(data, dtype, rounding, keepdims):
    t = data.draw(tensors(dtype, npst.array_shapes(max_side=3)))
    axis = data.draw(st.none() | st.integers(-t.ndim, t.ndim - 1))
    exact, options = fractions(t), {"axis": axis, "keepdims": keepdims}
    count = t.size if axis is None else t.shape[axis]
    with ft.arithmetic(rounding=rounding):
        expected = rounded_raw(exact.sum(**options) / Fraction(count), dtype, rounding)
        assert t.mean(**options).raw.tolist() == expected.tolist()
    for name in ("min", "max", "argmin", "argmax"):
        expected = np.asarray(getattr(t.raw, name)(**options))
        assert getattr(t, name)(**options).raw.tolist() == expected.tolist()
    small = t / 32
    assert small.sum(**options).raw.tolist() == np.asarray(small.raw.sum(**options)).tolist()


def test_only_the_result_of_a_reduction_can_overflow():
    t = ft.Tensor([60000, 60000, -60000], ft.FP16x16)
    assert (t.sum().item(), t[:2].mean().item()) == (60000, 60000)
    with pytest.raises(OverflowError):
        t[:2].sum()


def test_empty_reductions():
    empty = ft.Tensor(np.zeros((0, 2)), ft.FP64x64)
    assert empty.sum(0).tolist() == [0, 0] and empty.max(1).shape == (0,)
    for reduce in (empty.max, empty.mean, empty.argmin):
        with pytest.raises(ft.FixtensorError):
            reduce()


def test_orions_index_arithmetic():
    t = ft.Tensor(np.arange(24).reshape(2, 3, 4), ft.FP8x23)
    assert t.stride() == (12, 4, 1)
    assert (t.ravel_index([1, 2, 1]), t.unravel_index(21)) == (21, (1, 2, 1))
    assert t.at([1, 2, 1]).identical(ft.FP8x23(21))


@given(*[st.lists(st.integers(-2, 2), max_size=3)] * 2)
def test_lexicographic_comparison(a, b):
    assert ft.Tensor(a, ft.FP16x16).compare(ft.Tensor(b, ft.FP16x16)) == (a > b) - (a < b)


def test_identical_compares_format_shape_and_bits():
    nan = ft.Tensor([np.nan], ft.FP16x16)
    assert nan.identical(nan) and not (nan == nan).any()
    for other in (MATRIX.astype(ft.FP16x16W), MATRIX[None], MATRIX + 2**-16, MATRIX.raw):
        assert not MATRIX.identical(other)
    assert MATRIX.relative_eq(MATRIX * 1.005) and not MATRIX.relative_eq(MATRIX[None])
    assert not MATRIX.astype(ft.FP64x64).relative_eq(MATRIX.astype(ft.FP64x64) * 1.005)


@pytest.mark.parametrize(
    "leak",
    [
        np.asarray,
        np.cbrt,
        np.add.reduce,
        np.cov,
        lambda t: np.sum(t, dtype=float),
        lambda t: np.exp(t, out=np.ones((2, 3))),
        lambda t: np.array_equiv(t, t),
        np.linalg.svd,
        lambda t: np.array([t, t], dtype=float),
        lambda t: np.concatenate([t, np.ones((1, 3))]),
        lambda t: np.dot(t, np.ones(3)),
        lambda t: t * np.ones(3),
        lambda t: np.ones(3) * t,
        lambda t: np.ones(3) < t,
        lambda t: np.ones(2) @ t,
    ],
)
def test_floats_never_leak(leak):
    with pytest.raises(TypeError, match=r"\.numpy\(\).*\.raw"):
        leak(MATRIX)


def test_numpy_functions_take_shapes_and_integers():
    assert (np.shape(MATRIX), np.ndim(MATRIX), np.size(MATRIX, 1)) == ((2, 3), 2, 3)
    joined = np.concatenate([ft.Tensor([1]), ft.Tensor([2])])
    assert isinstance(joined, np.ndarray) and joined.tolist() == [1, 2]


def test_numpy_numbers_and_integer_arrays_are_exact():
    assert_identical(np.float32(0.5) * MATRIX, MATRIX / 2)
    assert_identical(np.array([2, 2, 2]) * MATRIX, MATRIX * ft.FP16x16(2))
    assert_identical(ft.FP16x16(1) - MATRIX, -MATRIX + np.int8(1))


@pytest.mark.parametrize(
    ("mistake", "builtin"),
    [
        (lambda: MATRIX + MATRIX.astype(ft.FP8x23), TypeError),
        (lambda: MATRIX + ft.Tensor(1), TypeError),
        (lambda: MATRIX * ft.FP8x23(1), TypeError),
        (lambda: MATRIX == [1, 2, 3], TypeError),
        (lambda: MATRIX.sum(0.5), TypeError),
        (lambda: MATRIX.at(0), TypeError),
        (lambda: MATRIX & MATRIX, TypeError),
        (lambda: MATRIX + MATRIX.T, ValueError),
        (lambda: MATRIX @ MATRIX, ValueError),
        (lambda: MATRIX.reshape(4), ValueError),
        (lambda: bool(MATRIX), ValueError),
        (lambda: MATRIX[2], IndexError),
        (lambda: MATRIX.at([0]), IndexError),
        (lambda: MATRIX.sum(2), IndexError),
        (lambda: MATRIX.unravel_index(6), IndexError),
        (lambda: ft.Tensor([1.5]), TypeError),
        (lambda: ft.Tensor([1], np.float32), TypeError),
        (lambda: ft.Tensor([1.5], np.int32), ValueError),
        (lambda: ft.Tensor([300], np.int8), OverflowError),
        (lambda: ft.Tensor([2], bool), ValueError),
        (lambda: ft.Tensor([1]) * 0.5, TypeError),
        (lambda: ft.Tensor([1]) // 0, ZeroDivisionError),
        (lambda: ft.Tensor([1]).exp(), TypeError),
        (lambda: (MATRIX * 100).astype(np.int8), OverflowError),
    ],
)
def test_errors_are_ours_and_pythons(mistake, builtin):
    with pytest.raises(builtin) as caught:
        mistake()
    assert isinstance(caught.value, ft.FixtensorError)


INTEGER_TYPES = [(bits, sign) for bits in (4, 8, 16, 32, 64) for sign in ("", "u")]


@pytest.mark.parametrize(("bits", "unsigned"), INTEGER_TYPES)
@given(data=st.data())
def test_integers_wrap_and_truncate(bits, unsigned, data):
    low, dtype = 0 if unsigned else -(2 ** (bits - 1)), f"{unsigned}int{bits}"
    values = st.integers(low, low + 2**bits - 1) | st.sampled_from([low, low + 2**bits - 1])
    a, b = data.draw(values), data.draw(values.filter(bool))
    x, y = ft.Tensor([a, a], dtype), ft.Tensor([b, b], dtype)

    def wrapped(value):
        return (int(value) - low) % 2**bits + low

    for op in (operator.add, operator.sub, operator.mul, operator.mod, operator.xor):
        assert op(x, y).tolist() == [wrapped(op(a, b))] * 2
    assert ft.ops.div(x, y).tolist() == [wrapped(Fraction(a, b))] * 2
    assert ((x @ y).item(), x.sum().item(), ft.ops.reduce_mean(x).item()) == (
        wrapped(2 * a * b),
        wrapped(2 * a),
        a,
    )
    assert (x < b + 0.5).all() == (a < b + 0.5) and (x < 2**70).all()
    assert x.astype(ft.fixed_format(8, 100)).astype(dtype).identical(x)


def test_casts_and_logic():
    assert MATRIX.astype(np.int32).tolist() == [[1, 0, 3], [0, 2, -4]]
    assert ft.Tensor([200]).astype(np.int8).tolist() == [-56]
    mask = MATRIX.astype(bool) & ~(MATRIX < 0)
    assert np.asarray(mask).tolist() == [[True, False, True], [False, True, False]]
    assert mask.sum().item() == 3 and mask.astype(ft.FP8x23).sum().item() == 3


def test_repr():
    assert repr(MATRIX) == "Tensor([[1.5, -0.25, 3.0],\n        [0.0, 2.0, -4.0]], FP16x16)"
    assert repr(ft.Tensor(["a"])) == "Tensor(['a'], string)"
    assert repr(MATRIX[:0]) == "Tensor([], FP16x16, shape=(0, 3))"
    assert repr(ft.Tensor(np.arange(2000))).endswith(
        "..., 1997, 1998, 1999], int64, shape=(2000,))"
    )


def test_the_published_assertions_can_fail():
    with pytest.raises(AssertionError, match=r"at \[0, 0\] the raw is 98305, not 98304"):
        assert_identical(MATRIX + 2**-16, MATRIX)
    with pytest.raises(AssertionError, match="dtype"):
        assert_identical(MATRIX.astype(ft.FP16x16W), MATRIX)
    with pytest.raises(AssertionError, match="5 of 6"):
        assert_close(MATRIX, MATRIX.numpy() * 1.02)
    with pytest.raises(AssertionError, match="shape"):
        assert_close(MATRIX[0], [MATRIX[0].numpy()])
    assert_close(MATRIX, MATRIX.numpy() * 1.005)
