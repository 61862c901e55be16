import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops, testing
from support.operators import (
    Case,
    Row,
    axes_of,
    booleans,
    integers,
    ints,
    reals,
    shapes,
    some_axes,
    table,
)
from support.oracle import fractions, largest_raw, rounded_raw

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


def row(name, values, units, function, label=""):
    return Row(name, reduction(values), units=units, oracle=reduced(function), label=label)


test_against_floats = table(
    row("ReduceSum", reals(), 0, np.sum),
    row("ReduceSum", integers(), 0, np.sum, "int"),
    row("ReduceMean", reals(shapes(min_side=1)), 0.5, np.mean),
    row("ReduceL1", reals(), 0, lambda x, **how: np.sum(abs(x), **how)),
    row("ReduceL2", reals(), 0.5, lambda x, **how: np.sqrt(np.sum(x * x, **how))),
    row("ReduceSumSquare", reals(), 0.5, lambda x, **how: np.sum(x * x, **how)),
    row("ReduceSumSquare", integers(), 0, lambda x, **how: np.sum(np.square(x), **how), "int"),
    row("ReduceProd", reals(), 0.5, np.prod),
    row("ReduceProd", integers(), 0, np.prod, "int"),
    row("ReduceMin", reals(), 0, lambda x, **how: np.min(x, initial=math.inf, **how)),
    row("ReduceMax", reals(), 0, lambda x, **how: np.max(x, initial=-math.inf, **how)),
    row("ReduceMax", integers(), 0, lambda x, **how: np.max(x, initial=-(2**63), **how), "int"),
    row("ReduceMin", booleans(), 0, np.all, "bool"),
    Row("ReduceMean", by_attribute, units=0.5, opset=11),
    Row("CumSum", running(reals(shapes(1)) | integers(shapes(1))), units=0, oracle=scanned(np.sum)),
    Row(
        "CumProd",
        running(reals(shapes(1)) | integers(shapes(1))),
        units=0.5,
        oracle=scanned(np.prod),
    ),
)


def root(square, dtype):
    """A rational that rounds as the root does: it is the root, or no tie lies between them."""
    one = 1 << (dtype.frac_bits + 1)
    below = Fraction(math.isqrt(math.floor(square * one**2)), one)
    return below if below**2 == square else below + Fraction(1, 3 * one)


EXACT_ANSWERS = {
    "reduce_sum": lambda x, _: x.sum(1),
    "reduce_mean": lambda x, _: x.sum(1) / x.shape[1],
    "reduce_l1": lambda x, _: abs(x).sum(1),
    "reduce_sum_square": lambda x, _: (x * x).sum(1),
    "reduce_l2": lambda x, dtype: [root(square, dtype) for square in (x * x).sum(1)],
    "reduce_prod": lambda x, _: x.prod(1),
    "cum_sum": lambda x, _: x.cumsum(1),
    "cum_prod": lambda x, _: x.cumprod(1),
}


@pytest.mark.parametrize("name", EXACT_ANSWERS)
@given(data=st.data(), dtype=testing.formats(), rounding=testing.roundings())
def test_the_exact_answer_is_rounded_once(name, data, dtype, rounding):
    shape, largest = (2, data.draw(st.integers(1, 7))), data.draw(st.sampled_from([2, None]))
    x = data.draw(testing.tensors(dtype, shape, max_value=largest))
    expected = rounded_raw(EXACT_ANSWERS[name](fractions(x), dtype), dtype, rounding).ravel()
    with ft.arithmetic(rounding=rounding, overflow="saturate"):
        actual = getattr(ops, name)(x, 1).raw.ravel()
    assert actual.tolist() == np.clip(expected, -largest_raw(dtype), largest_raw(dtype)).tolist()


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
