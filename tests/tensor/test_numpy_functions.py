"""NumPy's linear algebra, signals and statistics, beside NumPy in floats and bit for bit."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.numpy_table import MEANINGS
from fixtensor.testing import assert_identical, formats, roundings, tensors
from support import exact_numpy
from support.numpy_functions import FUNCTIONS, results_of, with_arrays
from support.oracle import fractions, rounded_raw

F = ft.FP16x16
each_function = pytest.mark.parametrize("function", FUNCTIONS, ids=lambda x: x.__name__)


def drawn(data, function, dtype):
    case = FUNCTIONS[function][0](data.draw)
    return with_arrays(lambda array: ft.Tensor(array, dtype), case)


def with_tensors(change, case):
    if isinstance(case, dict):
        return {key: with_tensors(change, item) for key, item in case.items()}
    if isinstance(case, list | tuple):
        return type(case)(with_tensors(change, item) for item in case)
    return change(case) if isinstance(case, ft.Tensor) else case


@each_function
@given(data=st.data(), dtype=st.sampled_from([F, ft.FP8x23, ft.FP32x32]))
def test_results_are_within_half_a_unit_of_numpys(function, data, dtype):
    args, keywords = case = drawn(data, function, dtype)
    floats, float_keywords = with_tensors(ft.Tensor.numpy, case)
    results = results_of(function(*args, **keywords))
    for found, expected in zip(
        results, results_of(function(*floats, **float_keywords)), strict=True
    ):
        found = found.numpy() if isinstance(found, ft.Tensor) else np.asarray(found)
        assert (found.shape, found.dtype.kind) == (
            np.shape(expected),
            np.asarray(expected).dtype.kind,
        )
        np.testing.assert_allclose(
            found, expected, rtol=0, atol=2 ** -(dtype.frac_bits + 1) + 1e-12
        )


@each_function
@given(data=st.data(), dtype=st.sampled_from(["f3w14", F, ft.FP64x64]), rounding=roundings())
def test_results_are_exact_and_rounded_once(function, data, dtype, rounding):
    args, keywords = case = drawn(data, function, dtype)
    exact, exact_keywords = with_tensors(fractions, case)
    with ft.arithmetic(rounding=rounding):
        results = results_of(function(*args, **keywords))
    definition = FUNCTIONS[function][1] or function
    for found, expected in zip(
        results, results_of(definition(*exact, **exact_keywords)), strict=True
    ):
        if isinstance(found, bool) or isinstance(found.dtype, np.dtype):
            assert np.array_equal(found, expected)
        else:
            held = ft.FP64x64 if found.dtype is ft.Complex64 else found.dtype
            assert found.raw.tolist() == rounded_raw(expected, held, rounding).tolist()


def test_only_results_need_fit():
    big = ft.Tensor([60000, -60000, 60000], F)
    assert (
        np.hypot(big[0] / 2, 40000).item() == np.linalg.norm(ft.Tensor([3e4, 4e4], F)).item() == 5e4
    )
    assert np.diff(ft.Tensor([-60000, 6000, 65000], F), 2).tolist() == [-7000]
    assert np.median(big[:2]).item() == np.polyval([1, -60000, 0], big[0]).item() == 0
    assert np.cross(big, big).tolist() == [0, 0, 0]
    assert np.linalg.solve(np.diag(big), big).tolist() == [1, 1, 1]
    x, residuals, rank, _ = np.linalg.lstsq(ft.ones((3, 1)), big, rcond=None)
    assert (x.tolist(), residuals.tolist(), rank) == ([20000], [9.6e9], 1)


def test_a_matrix_that_floats_cannot_invert_is_inverted_exactly():
    unit = Fraction(1, 2**60)
    inverse = np.linalg.inv(ft.Tensor([[1, 1], [1, 1 + unit]], ft.FP64x64))
    assert inverse.tolist() == [[2**60 + 1, -(2**60)], [-(2**60), 2**60]]


@given(data=st.data(), order=st.integers(1, 4))
def test_stacks_of_sparse_matrices_are_solved_or_found_singular(data, order):
    entries = st.lists(st.sampled_from([0, 0, 1, -2]), min_size=2 * order**2, max_size=2 * order**2)
    a = ft.Tensor(data.draw(entries), F).reshape(2, order, order)
    b = ft.arange(order, dtype=F)
    singular = [i for i, matrix in enumerate(fractions(a)) if not exact_numpy.det(matrix)]
    if singular:
        with pytest.raises(np.linalg.LinAlgError, match=rf"index \[{singular[0]}\] is singular"):
            np.linalg.solve(a, b)
    else:
        expected = [exact_numpy.solve(matrix, fractions(b)) for matrix in fractions(a)]
        assert np.linalg.solve(a, b).raw.tolist() == rounded_raw(expected, F).tolist()


def test_numbers_lists_and_float_arrays_enter_exactly():
    x = ft.Tensor([1000, 3], F)
    assert np.polyval([1e-7, 0, 0], x).raw.tolist() == [round(0.1 * 2**16), 0]
    assert np.interp(x, np.array([0, 3000.0]), [0, 1]).raw.tolist() == [21845, 66]
    assert np.searchsorted([2.9999999, 3.0000001, 1e9], x).tolist() == [2, 1]
    assert np.searchsorted(ft.Tensor([1, np.inf], F), 1e9).item() == 1
    assert np.linalg.solve([[1e7, 0], [0, 3]], x).raw.tolist() == [7, 65536]
    assert np.convolve(x, [0.5, 0.25]).tolist() == [500, 251.5, 0.75]
    assert np.append(x, [1, x[1]]).tolist() == [1000, 3, 1, 3]


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "nearest", "midpoint"])
def test_quantiles_methods_and_axes(method):
    a, q = np.random.default_rng(0).permutation(66).reshape(2, 3, 11), [[0, 30], [25, 87.5]]
    for options in [{"axis": -1}, {"axis": (0, 1), "keepdims": True}]:
        found = np.percentile(ft.Tensor(a, F), q, method=method, **options).numpy()
        assert found.tolist() == np.percentile(a, q, method=method, **options).tolist()


@pytest.mark.parametrize("equal_nan", [False, True])
def test_closeness_of_special_and_complex_values(equal_nan):
    reals = np.array([0, 1, 1.0625, np.inf, -np.inf, np.nan])
    for floats, dtype in [(reals, F), (np.array([0, 1j, 1.0625j, 1 + 1j, np.nan]), ft.Complex64)]:
        options = {"rtol": 0.05, "atol": 0.011, "equal_nan": equal_nan}
        expected = np.isclose(floats[:, None], floats, **options).tolist()
        tensor = ft.Tensor(floats, dtype)
        for other in (tensor, floats, floats.tolist()):
            assert np.isclose(tensor[:, None], other, **options).tolist() == expected


@pytest.mark.parametrize("length", [1, 7, 60, 64])
def test_transforms_of_complex_rows_and_their_inverses(length):
    floats = np.random.default_rng(0).normal(size=(length, 2, 2)) @ [1, 1j]
    z = ft.Tensor(floats)
    for transform in (np.fft.fft, np.fft.ifft, np.fft.irfft):
        assert np.allclose(transform(z, length, 0), transform(floats, length, 0), 0, 1e-13)
    assert np.allclose(np.fft.ifft(np.fft.fft(z, axis=0), axis=0), z, 0, 2**-62)
    with ft.arithmetic("floor"):
        assert np.fft.fft(ft.ones(length)).tolist() == [length, *[0] * (length - 1)]


@given(data=st.data(), dtype=formats(), rounding=roundings(), count=st.integers(0, 140))
def test_a_shift_multiplies_or_divides_by_a_power_of_two(data, dtype, rounding, count):
    t = data.draw(tensors(dtype, (2,)))
    with ft.arithmetic(rounding=rounding, overflow="saturate"):
        for shift, factor in [
            (operator.lshift, 2**count),
            (operator.rshift, Fraction(1, 2**count)),
        ]:
            raw = rounded_raw(fractions(t) * factor, dtype, rounding)
            expected = np.clip(raw, -dtype.MAX.raw, dtype.MAX.raw).tolist()
            assert (
                shift(t, count).raw.tolist()
                == [shift(x, count).raw for x in t.tolist()]
                == expected
            )
            assert shift(t, ft.full(2, count)).raw.tolist() == expected


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
def test_integers_shift_as_numpys_do(dtype):
    a, counts = np.array([[-77], [5]]).astype(dtype), np.array([0, 1, 6, 70], dtype)
    for shift in (operator.lshift, operator.rshift):
        assert shift(ft.Tensor(a), counts).tolist() == shift(a, counts).tolist()
        assert shift(3, ft.Tensor(counts)).tolist() == shift(3, counts).tolist()


UFUNCS = [x for x in MEANINGS if isinstance(x, np.ufunc)]
NOT_OF_SCALARS = np.matmul, np.invert, np.bitwise_and, np.bitwise_or, np.bitwise_xor


@pytest.mark.parametrize("ufunc", [x for x in UFUNCS if x not in NOT_OF_SCALARS], ids=repr)
def test_a_ufunc_of_scalars_is_the_scalar_that_tensors_give(ufunc):
    x, y = F(1.5 if ufunc is np.acosh else 0.75), 2 if "shift" in ufunc.__name__ else F(-0.5)
    cases = [(x, y)[: ufunc.nin], *[(np.float64(3), x), (x, 2)] * (ufunc.nin == 2 and y != 2)]
    for operands in cases:
        expected = ufunc(*[ft.Tensor(x) if isinstance(x, F) else x for x in operands])
        for found, tensor in zip(results_of(ufunc(*operands)), results_of(expected), strict=True):
            assert found == tensor.item()
            assert isinstance(found, F if tensor.dtype is F else bool | np.bool_)


def test_scalars_beside_arrays_and_other_formats():
    assert_identical(np.arange(3) * F(0.5), ft.Tensor([0, 0.5, 1], F))
    assert (np.array([0.5, 0.1]) == F(0.5)).tolist() == [True, False]
    assert np.equal(F(0.5), ft.FP8x23(0.5))
    assert np.sqrt(ft.Complex64(-4)) == np.float64(2) * ft.Complex64(0, 1) == 2j


def test_linspace_converts_each_exact_value():
    with ft.arithmetic(conversion="floor"):
        expected = ft.Tensor([Fraction(i, 3) for i in range(-3, 3)], ft.FP8x23)
        assert_identical(ft.linspace(ft.FP8x23(-1), 1, 6, endpoint=False), expected)
    assert [ft.linspace(2, 3, n).tolist() for n in range(3)] == [[], [2], [2, 3]]


V, M = ft.Tensor([3, 1, 2], F), ft.Tensor([[1, 2], [2, 4]], F)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: np.linalg.inv(M), "the matrix is singular"),
        (lambda: np.linalg.matrix_power(M, -2), "singular"),
        (lambda: np.linalg.matrix_power(M, 10**7), "power of a power"),
        (lambda: np.linalg.matrix_power(M, 0.5), "integer"),
        (lambda: np.linalg.lstsq(M, V[:2]), "lacks full rank"),
        (lambda: np.linalg.cholesky(M), "not positive definite"),
        (lambda: np.linalg.det(V), "square"),
        (lambda: np.linalg.solve(M, V), "as many rows"),
        (lambda: np.linalg.solve(M, M.astype(ft.FP8x23)), "cannot mix"),
        (lambda: np.linalg.inv(ft.eye(2) * 2**-16), "overflows"),
        (lambda: np.linalg.inv(M.replace((0, 0), math.nan)), "NaN"),
        (lambda: np.linalg.norm(M, 2), "no norm of order 2"),
        (lambda: np.linalg.norm(M, "nuc"), "no norm 'nuc'"),
        (lambda: np.linalg.norm(V, 0.5), "no norm of order 0.5"),
        (lambda: np.convolve(V, [0.1]), "cannot hold the 0.1"),
        (lambda: np.convolve(V, M), "two vectors"),
        (lambda: np.correlate(V, V, "wide"), "mode cannot be"),
        (lambda: np.interp(V, V, V), "falls after index 0"),
        (lambda: np.interp(V, [0, 1], [1]), "one length"),
        (lambda: np.searchsorted(V, 1), "sort it first"),
        (lambda: np.percentile(V, 101), "from 0 to 100"),
        (lambda: np.median(V[:0]), "empty"),
        (lambda: np.cross(V, V[:2]), "vectors of 3"),
        (lambda: np.tensordot(M, V, 1), "do not match"),
        (lambda: np.pad(V, 1, "mean"), "mode cannot be"),
        (lambda: np.pad(M, 2**20), "limit"),
        (lambda: np.diff(V, -1), "-1 times"),
        (lambda: np.fft.fft(V, 0), "at least one sample"),
        (lambda: np.fft.rfft(np.fft.fft(V)), "real values"),
        (lambda: np.hypot(V, ft.FP8x23(1)), "cannot mix"),
        (lambda: np.allclose(V, V, -1), "negative"),
        (lambda: V << -1, "shift the other way"),
        (lambda: V >> V, "counts in integers"),
        (lambda: F(1) << 0.5, "counts in integers"),
        (lambda: 1 << V, "counts in integers"),
        (lambda: F(1) << 16, "overflows"),
        (lambda: ft.linspace(0, math.inf), "finite"),
    ],
)
def test_a_mistake_gets_our_error(mistake, message):
    with pytest.raises(ft.FixtensorError, match=message):
        mistake()
