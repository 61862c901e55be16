"""No operator or method of an integer tensor drops a fraction that Python and NumPy would keep."""

import operator

import numpy as np
import pytest

import fixtensor as ft
from fixtensor import ops

QUOTIENTS = {
    "by a number": lambda t: t / 4,
    "by a float": lambda t: t / 4.0,
    "by a fraction": lambda t: t / 2.5,
    "by a tensor": lambda t: t / t,
    "by an array": lambda t: t / np.array([1, 2, 3]),
    "of a number": lambda t: 1 / t,
    "of a NumPy scalar": lambda t: np.int64(1) / t,
    "of an array": lambda t: np.array([1, 2, 3]) / t,
    "in place": lambda t: operator.itruediv(t, 4),
    "of a sum": lambda t: t.sum() / 4,
    "np.divide": lambda t: np.divide(t, 4),
    "np.true_divide": lambda t: np.true_divide(4, t),
    "mean": lambda t: t.mean(),
    "mean of an axis": lambda t: t.mean(0, keepdims=True),
    "var": lambda t: t.var(),
    "std": lambda t: t.std(ddof=1),
}


@pytest.mark.parametrize("route", QUOTIENTS)
@pytest.mark.parametrize("dtype", ["int64", "uint8", "int4", bool])
def test_a_quotient_of_whole_numbers_is_refused_with_the_remedies(route, dtype):
    with pytest.raises(ft.errors.InvalidTypeError, match=r"astype\(\).*//.*ops\.div"):
        QUOTIENTS[route](ft.Tensor([1, 2, 4]).astype(dtype))


def test_each_remedy_gives_what_it_says():
    count = (ft.Tensor([5, -2, 0.5, 7, 1], ft.FP16x16) > 0.75).sum()
    assert (count.astype(ft.FP16x16) / 8).item() == 0.375
    assert ((-count // 2).item(), ops.div(-count, 2).item()) == (-2, -1)


@pytest.mark.parametrize(
    "power",
    [
        lambda t: t**-1,
        lambda t: t.pow(-2),
        lambda t: t**-t,
        lambda t: 2**-t,
        lambda t: t ** np.array([1, -1]),
        lambda t: np.power(t, -1),
    ],
)
def test_a_negative_power_is_refused(power):
    with pytest.raises(ft.errors.InvalidTypeError, match=r"astype\(\).*ops\.pow"):
        power(ft.Tensor([2, 3]))


def test_other_powers_are_whole():
    t = ft.Tensor([2, 3])
    assert (((-t) ** t).tolist(), ((-2) ** t).tolist()) == ([4, -27], [4, -8])


def test_onnx_operators_truncate():
    t = ft.Tensor([-1, -2])
    assert ops.reduce_mean(t, keepdims=0).item() == -1
    assert ops.mean(t, t - 1).tolist() == ops.div(2 * t - 1, 2).tolist() == [-1, -2]
    assert ops.pow(t, -1).tolist() == [-1, 0]


@pytest.mark.parametrize("statistic", [np.mean, np.average, np.var, np.std, np.median])
@pytest.mark.parametrize("values", [[1, 2, 5, 6], [True, False, True, False]])
def test_numpy_s_own_statistics_keep_their_fractions(statistic, values):
    assert statistic(ft.Tensor(values)) == statistic(values) != int(statistic(values))
