import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from support import mpfr
from support.operators import (
    Case,
    Row,
    any_reals,
    axes_of,
    booleans,
    integers,
    ints,
    reals,
    shapes,
    some_axes,
    table,
)
from support.oracle import fractions, rounded_raw

FLAGS = st.integers(0, 1)


def reduction(values):
    def case(draw):
        x = draw(values)
        axes = draw(st.none() | some_axes(x.ndim).map(ints))
        return Case(x, axes, keepdims=draw(FLAGS), noop_with_empty_axes=draw(FLAGS))

    return case


def reduced(function):
    def oracle(x, axes, keepdims, noop_with_empty_axes):
        axes = () if axes is None else tuple(axes)
        return function(x, axis=axes if axes or noop_with_empty_axes else None, keepdims=keepdims)

    return oracle


def by_attribute(draw):
    x = draw(reals(shapes(1, min_side=1)))
    return Case(x, axes=draw(st.none() | some_axes(x.ndim, 1)), keepdims=draw(FLAGS))


def running(values):
    def case(draw):
        x = draw(values)
        axis = ints(draw(axes_of(x.ndim))).reshape(draw(st.sampled_from([(), (1,)])))
        return Case(x, axis, exclusive=draw(FLAGS), reverse=draw(FLAGS))

    return case


def scanned(fold):
    def oracle(x, axis, exclusive, reverse):
        lines = np.moveaxis(x, axis.item(), 0)
        results = np.empty_like(lines)
        for i in range(len(lines)):
            results[i] = fold(lines[i + exclusive :] if reverse else lines[: i + 1 - exclusive], 0)
        return np.moveaxis(results, 0, axis.item())

    return oracle


def sum_of_magnitudes(x, **how):
    return np.sum(abs(x), **how)


def sum_of_squares(x, **how):
    return np.sum(np.square(x), **how)


def least(x, **how):
    return np.min(x, initial=math.inf, **how)


def greatest(x, **how):
    return np.max(x, initial=-math.inf, **how)


def row(name, units, function, exact=None, min_side=0):
    """NumPy's reductions serve Fractions as well as floats, unless `exact` is given."""
    sides = shapes(min_side=min_side)
    bits = {"bits": reduced(exact or function), "bit_cases": reduction(any_reals(sides))}
    return Row(name, reduction(reals(sides)), units=units, oracle=reduced(function), **bits)


def whole_row(name, values, function, label="int"):
    return Row(name, reduction(values), units=0, oracle=reduced(function), label=label)


def running_row(name, units, fold):
    cases = running(reals(shapes(1)) | integers(shapes(1)))
    bits = {"bits": scanned(fold), "bit_cases": running(any_reals(shapes(1, 2, 1, 7)))}
    return Row(name, cases, units=units, oracle=scanned(fold), **bits)


def mean(x, **how):
    sums = np.asarray(np.sum(x, **how), x.dtype)
    return sums * sums.size / x.size


test_rows = table(
    row("ReduceSum", 0, np.sum),
    whole_row("ReduceSum", integers(), np.sum),
    row("ReduceMean", 0.5, np.mean, mean, min_side=1),
    Row("ReduceMean", by_attribute, units=0.5, opset=11),
    row("ReduceL1", 0, sum_of_magnitudes),
    row(
        "ReduceL2",
        0.5,
        lambda x, **how: np.sqrt(sum_of_squares(x, **how)),
        lambda x, **how: mpfr.values("sqrt", sum_of_squares(x, **how)),
    ),
    row("ReduceSumSquare", 0.5, sum_of_squares),
    whole_row("ReduceSumSquare", integers(), sum_of_squares),
    row("ReduceProd", 0.5, np.prod),
    whole_row("ReduceProd", integers(), np.prod),
    row("ReduceMin", 0, least),
    whole_row("ReduceMin", booleans(), np.all, "bool"),
    row("ReduceMax", 0, greatest),
    whole_row("ReduceMax", integers(), lambda x, **how: np.max(x, initial=-(2**63), **how)),
    running_row("CumSum", 0, np.sum),
    running_row("CumProd", 0.5, np.prod),
)


def test_no_partial_result_need_fit():
    x = ft.Tensor([60000, 60000, 2**-16], ft.FP16x16)
    assert ops.reduce_prod(x, keepdims=0).item() == Fraction(60000**2, 2**16)
    assert ops.reduce_mean(x[:2], keepdims=0).item() == 60000
    assert ops.reduce_l2(ft.Tensor([30000, 40000], ft.FP16x16), keepdims=0).item() == 50000
    assert ops.cumsum(x[:2], 0, exclusive=1).tolist() == [0, 60000]


def test_a_long_product_is_exact(engine):
    x = ft.Tensor(np.linspace(0.98, 0.9999, 1000), ft.FP32x32)
    expected = rounded_raw(fractions(x).cumprod(), ft.FP32x32).tolist()
    assert ops.cum_prod(x, 0).raw.tolist() == expected
    assert ops.reduce_prod(x).raw.tolist() == expected[-1:]


def test_complex_numbers_are_summed_and_measured():
    z = ft.Tensor([[1 + 2j, 3j], [2 - 4j, 4]])
    assert ops.reduce_l2(z, 0).numpy().tolist() == [[5, 5]]
    assert ops.cumsum(z, -1, reverse=1).numpy().tolist() == [[1 + 5j, 3j], [6 - 4j, 4]]
    assert ops.mean(z[0], z[1]).numpy().tolist() == [1.5 - 1j, 2 + 1.5j]


def test_extremes_of_a_whole_tensor_are_scalars():
    x = ft.Tensor([[1.5, -2], [7, 0]], ft.FP64x64)
    assert (ops.min_in_tensor(x), ops.max_in_tensor(x)) == (ft.FP64x64(-2), ft.FP64x64(7))
    assert isinstance(ops.min_in_tensor(x), ft.FP64x64)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.reduce_sum(x, [0, -1]), "name an axis twice"),
        (lambda x: ops.reduce_max(x, [1]), "axis 1 is out of bounds"),
        (lambda x: ops.reduce_mean(x[:0]), "division by zero"),
        (lambda x: ops.reduce_prod(x), "90000 at index .0. overflows"),
        (lambda x: ops.cum_prod(x, 0), "90000 at index .1. overflows"),
        (lambda x: ops.cumsum(x, [0, 0]), "axis must be one integer"),
        (lambda x: ops.reduce_l1(x * math.inf), "infinity"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ft.FixtensorError, match=message):
        call(ft.Tensor([300, 300], ft.FP16x16))
