"""Each habit is checked against NumPy itself, on values that floats and formats both hold."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import fixtensor as ft
from fixtensor.numpy_table import MEANINGS
from fixtensor.testing import assert_identical, formats, roundings, tensors
from support.numpy_functions import FUNCTIONS
from support.oracle import fractions, rounded_raw

A = np.array([[1.5, -0.25, 3], [0, 2.5, -4]])
B = np.array([[0.5, 2, -1.25], [3, 2.5, 0.75]])
COUNTS = np.array([1, 2, 3])

CALLS = {
    np.all: lambda f, a, b: [f(a), f(a, 1, keepdims=True)],
    np.any: lambda f, a, b: [f(a * 0), f(a[1:], axis=0)],
    np.argsort: lambda f, a, b: [f(a), f(b, None, kind="stable")],
    np.array_equal: lambda f, a, b: np.array([f(a, a), f(a, b), f(a, a[0])]).tolist(),
    np.array_split: lambda f, a, b: f(a, 2, axis=1),
    np.broadcast_to: lambda f, a, b: f(a[0], (2, 2, 3)),
    np.clip: lambda f, a, b: [f(a, 0, None), f(a, -1, b), f(a, 2, 1), f(1, a, b)],
    np.concatenate: lambda f, a, b: [f([a, b]), f((a, b), -1), f([COUNTS, a], axis=None)],
    np.cumsum: lambda f, a, b: [f(a), f(a, axis=-1), f(a[0, 0])],
    np.dot: lambda f, a, b: [f(a, b.T), f(a, COUNTS), f(2, a)],
    np.einsum: lambda f, a, b: f("ij,kj->ik", a, b),
    np.expand_dims: lambda f, a, b: [f(a, 1), f(a, (0, -1))],
    np.flip: lambda f, a, b: [f(a), f(a, axis=1), f(m=a)],
    np.full_like: lambda f, a, b: f(a, 0.75),
    np.hstack: lambda f, a, b: [f([a, b]), f([a[0], 7])],
    np.matmul: lambda f, a, b: [f(a, b.T), COUNTS @ a.T],
    np.moveaxis: lambda f, a, b: f(a[None], 0, -1),
    np.outer: lambda f, a, b: f(a, COUNTS),
    np.power: lambda f, a, b: [f(a, 2), f(2, b)],
    np.repeat: lambda f, a, b: f(a, COUNTS, axis=1),
    np.reshape: lambda f, a, b: f(a, (3, -1)),
    np.roll: lambda f, a, b: f(a, 1, axis=1),
    np.sort: lambda f, a, b: [f(a), f(a, 0), f(a, axis=None)],
    np.split: lambda f, a, b: f(a, [1], 1),
    np.squeeze: lambda f, a, b: [f(a[None, :1]), f(a[None, :1], 1)],
    np.stack: lambda f, a, b: [f([a, b]), f([a, b], axis=-1)],
    np.swapaxes: lambda f, a, b: f(a[None], 0, -1),
    np.take: lambda f, a, b: [f(a, [4, 0]), f(a, 1), f(a, np.argsort(b[0]), axis=1)],
    np.take_along_axis: lambda f, a, b: f(a, np.argsort(b), 1),
    np.tile: lambda f, a, b: f(a, 2),
    np.triu: lambda f, a, b: f(a, 1),
    np.vstack: lambda f, a, b: f([a, b[0]]),
    np.where: lambda f, a, b: [f(a > b, a, b), f(A > 0, 0.5, b), f(a, b, -1), *f(a)],
}
for name in ("sum", "mean", "prod", "var", "std", "min", "max", "amin", "amax", "argmin", "argmax"):
    CALLS[getattr(np, name)] = lambda f, a, b: [f(a), f(a, 0), f(a, axis=-1, keepdims=True)]
for name in ("sqrt", "log", "log2", "log10", "log1p", "acosh", "reciprocal"):
    CALLS[getattr(np, name)] = lambda f, a, b: f(abs(a) + 1)
for name in ("asin", "acos", "atanh"):
    CALLS[getattr(np, name)] = lambda f, a, b: f(a / 8)
for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "invert"):
    CALLS[getattr(np, name)] = lambda f, a, b: f(*[A > 0, b > 1][-f.nin :])
for name in ("left_shift", "right_shift"):
    CALLS[getattr(np, name)] = lambda f, a, b: f(a, COUNTS) if a is not A else a * f(8, COUNTS) / 8
for name in ("isnan", "isinf", "isfinite"):
    CALLS[getattr(np, name)] = lambda f, a, b: f(np.hstack([a[0], np.nan, -np.inf]))


def usual_call(f, a, b):
    return (
        [f(a, b), f(a, 2), f(COUNTS, b), f(np.float32(2), b)] if getattr(f, "nin", 1) == 2 else f(a)
    )


def assert_like(found, expected, tolerance=0.0):
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_like(*pair, tolerance)
    elif isinstance(expected, bool):
        assert found is expected
    else:
        values, expected = found.numpy(), np.asarray(expected)
        assert (values.shape, values.dtype.kind) == (expected.shape, expected.dtype.kind)
        np.testing.assert_allclose(values, expected, rtol=0, atol=tolerance)


# The others are compared on drawn cases, in test_numpy_functions.py.
@pytest.mark.parametrize(
    "function", [x for x in MEANINGS if x not in FUNCTIONS], ids=lambda function: function.__name__
)
def test_numpys_functions_give_numpys_values_as_tensors(function):
    call, a, b = CALLS.get(function, usual_call), ft.Tensor(A, ft.FP16x16), ft.Tensor(B, ft.FP16x16)
    assert_like(call(function, a, b), call(function, A, B), tolerance=2**-17)


@pytest.mark.parametrize(
    "make",
    [
        lambda xp, dtype: xp.zeros((2, 0, 3), dtype),
        lambda xp, dtype: xp.ones(3, dtype),
        lambda xp, dtype: xp.full((2, 2), [1.5, -2], dtype),
        lambda xp, dtype: xp.full((), 7),
        lambda xp, dtype: xp.eye(2, 4, -1, dtype),
        lambda xp, dtype: xp.arange(5),
        lambda xp, dtype: xp.arange(5, -4, -3),
        lambda xp, dtype: xp.arange(3, 1, dtype=dtype),
        lambda xp, dtype: xp.arange(-1, 1.1, 0.25, dtype=dtype),
        lambda xp, dtype: xp.stack([xp.ones(2, dtype), xp.zeros(2, dtype)], 1),
        lambda xp, dtype: xp.concatenate([xp.eye(2, dtype=dtype), xp.ones((1, 2), dtype)]),
        lambda xp, dtype: xp.eye(2, 3, dtype=dtype).T.flatten(),
        lambda xp, dtype: (xp.arange(4) > 1).cumsum(),
        lambda xp, dtype: (xp.arange(4) > -1).prod(),
        lambda xp, dtype: xp.zeros((0, 2), dtype).prod(0),
        lambda xp, dtype: xp.zeros((0, 2), dtype).cumsum(),
        lambda xp, dtype: xp.zeros((0, 2), dtype).argsort(0),
    ],
)
def test_making_tensors(make):
    assert_like(make(ft, ft.FP64x64), make(np, float))


@given(rounding=roundings())
def test_arange_converts_each_exact_value(rounding):
    with ft.arithmetic(conversion=rounding):
        expected = ft.Tensor([Fraction(i, 10) for i in range(-90, 90)], "f4w12")
        assert_identical(ft.arange(-9, 9, "0.1", "f4w12"), expected)
    assert [len(ft.arange(0, stop, 0.3, ft.FP16x16)) for stop in (0.9, 0.91)] == [3, 4]


@given(data=st.data(), dtype=formats(), rounding=roundings(), ddof=st.integers(0, 1))
def test_statistics_are_exact_and_rounded_once(data, dtype, rounding, ddof):
    t = data.draw(tensors(dtype, npst.array_shapes(min_side=2, max_side=3)))
    axis = data.draw(st.none() | st.integers(-t.ndim, t.ndim - 1))
    exact, count = fractions(t), t.size if axis is None else t.shape[axis]
    deviations = exact - exact.sum(axis, keepdims=True) / Fraction(count)
    variance = np.asarray((deviations**2).sum(axis) / Fraction(count - ddof))
    unit = 2 ** (dtype.frac_bits + 40)

    def root(value):  # its last bit says whether it is inexact
        lower = math.isqrt(math.floor(value * unit**2))
        return Fraction(2 * lower + (lower**2 != value * unit**2), 2 * unit)

    with ft.arithmetic(rounding=rounding, overflow="saturate"):
        for found, value in [
            (t.var(axis, ddof=ddof), variance),
            (t.std(axis, ddof=ddof), np.vectorize(root, [object])(variance)),
            (t.prod(axis), exact.prod(axis)),
            (t.cumsum(axis), exact.cumsum(axis)),
        ]:
            expected = np.clip(rounded_raw(value, dtype, rounding), -dtype.MAX.raw, dtype.MAX.raw)
            assert found.raw.tolist() == np.asarray(expected).tolist()


@given(data=st.data(), dtype=formats())
def test_sorting_and_replacing_keep_every_bit(data, dtype):
    t = data.draw(tensors(dtype, npst.array_shapes(max_side=4)))
    axis = data.draw(st.none() | st.integers(-t.ndim, t.ndim - 1))
    assert t.argsort(axis).tolist() == np.argsort(t.raw, axis, kind="stable").tolist()
    assert t.sort(axis).raw.tolist() == np.sort(t.raw, axis).tolist()
    index, before = data.draw(npst.basic_indices(t.shape)), t.raw.copy()
    expected = before.copy()
    expected[index] = -before[index]
    assert t.replace(index, -t[index]).raw.tolist() == expected.tolist()
    assert t.raw.tolist() == before.tolist()


def test_labels_are_sorted_and_replaced():
    assert ft.Tensor(["b", "c", "a"]).replace([1], "long").sort().tolist() == ["a", "b", "long"]


T = ft.Tensor(A, ft.FP16x16)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ft.zeros(2, 3), "cannot hold 3"),
        (lambda: ft.zeros(-1), "negative"),
        (lambda: ft.ones(1.5), "a shape is"),
        (lambda: ft.ones((2**20, 2**20)), "limit"),
        (lambda: ft.full(2, 0.5), "need a dtype"),
        (lambda: ft.full(2, [1, 2, 3]), "broadcast"),
        (lambda: ft.eye(2, 2, ft.FP16x16), "dtype="),
        (lambda: ft.arange(0, 1, 0.1), "need a dtype"),
        (lambda: ft.arange(0, 1, 0), "step by 0"),
        (lambda: ft.arange(0, math.inf, dtype=ft.FP16x16), "finite"),
        (lambda: ft.arange(300, dtype=np.uint8), "299"),
        (lambda: ft.arange(0, 1.1, 0.5, np.int8), "0.5|1/2"),
        (lambda: ft.stack([T, T[0]]), "one shape"),
        (lambda: ft.concatenate([]), "at least one"),
        (lambda: ft.concatenate([T, T.astype(ft.FP8x23)]), "cannot mix"),
        (lambda: T.squeeze(0), "size not equal"),
        (lambda: T.var(0, ddof=2), "ddof"),
        (lambda: T.clip("low"), "clip takes"),
        (lambda: T.replace(0, [1, 2]), "broadcast"),
        (lambda: T.replace(0, 1e6), "overflows"),
        (lambda: T.replace(0, np.nan).sort(), "NaN"),
        (lambda: T.__setitem__(0, 1), "replace"),
        (lambda: f"{T:.3f}", "0-d"),
        (lambda: np.ptp(T), "np.ptp does not"),
        (lambda: np.linalg.eigh(T), "^np.linalg.eigh does not"),
        (lambda: np.fft.fft2(T), "^np.fft.fft2 does not"),
        (lambda: np.cbrt(T.at([0, 0])), "^np.cbrt does not"),
        (lambda: np.add.reduce(T), "^np.add.reduce does not"),
        (lambda: np.sum(T, 0, float), "np.sum takes only a, axis, keepdims"),
        (lambda: np.take(T, [0], 0, np.zeros((1, 3), int)), "takes only a, indices"),
        (lambda: np.split(T, T[0, 0]), "integer indices"),
        (lambda: np.where(T, 1, 0), "no format"),
        (lambda: np.where(T > 0, T, A), "float64 array"),
    ],
)
def test_a_mistake_gets_our_error(mistake, message):
    with pytest.raises(ft.FixtensorError, match=message):
        mistake()


def test_a_0d_tensor_formats_like_a_number():
    assert f"{T[0, 0]:.3f} {T.min():>6} {T.sum()} {T.argmax():02d}" == "1.500   -4.0 2.75 02"
    assert f"{T}" == repr(T)


@pytest.mark.parametrize("value", [T, ft.FP16x16(1), ft.Complex64(1)])
def test_a_wrong_argument_names_the_method(value):
    with pytest.raises(TypeError, match=r"^exp\(\) takes"):
        value.exp(1)
    names = [getattr(getattr(type(value), x, None), "__qualname__", "") for x in dir(value)]
    assert [name for name in names if "<locals>" in name] == []


@pytest.mark.parametrize("n", [-2, -1, 3])
def test_a_stack_of_matrices_has_each_ones_power(n):
    stack = np.array([[[2, 1], [0, 4]], [[0, 1], [-0.5, 1]]])
    powers = np.linalg.matrix_power(ft.Tensor(stack, ft.FP16x16), n)
    assert powers.numpy().tolist() == np.linalg.matrix_power(stack, n).tolist()


def test_a_spectrum_has_parts_magnitudes_and_a_conjugate():
    spectrum = np.fft.rfft(ft.Tensor([3, 0, 0, 4], ft.FP16x16))
    assert (spectrum.real.tolist(), spectrum.imag.tolist()) == ([7, 3, -1], [0, 4, 0])
    assert np.abs(spectrum).identical(ft.Tensor([7, 5, 1], ft.FP64x64))
    assert np.conj(spectrum).numpy().tolist() == [7, 3 - 4j, -1]
    assert np.abs(spectrum[1].item()).identical(ft.FP64x64(5))
