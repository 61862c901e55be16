import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops, testing
from support.operators import Case, Row, broadcastable, integers, reals, run, table
from support.oracle import fractions, rounded_raw

INF = math.inf


def one(draw):
    return Case(draw(reals()))


def several(low, high, values=reals):
    def case(draw):
        return Case(*[draw(values(s)) for s in draw(broadcastable(draw(st.integers(low, high))))])

    return case


def quotient(draw):
    top, bottom = draw(broadcastable())
    sign = draw(st.sampled_from([-1, 1]))
    return Case(draw(reals(top)), sign * draw(reals(bottom, 0.25, 4)))


def remainder(draw):
    return Case(*quotient(draw).inputs, fmod=draw(st.integers(0, 1)))


def integer_remainder(draw):
    top, bottom = draw(broadcastable())
    divisors = draw(st.sampled_from([-1, 1])) * draw(integers(bottom, 1, 9))
    return Case(draw(integers(top)), divisors, fmod=draw(st.integers(0, 1)))


def clip_by_inputs(draw):
    return Case(draw(reals()), draw(st.none() | reals(())), draw(st.none() | reals(())))


def clip_by_attributes(draw):
    bounds = st.none() | st.floats(-4, 4)
    return Case(draw(reals()), min=draw(bounds), max=draw(bounds))


def clipped(x, min=None, max=None):
    return np.minimum(np.maximum(x, -INF if min is None else min), INF if max is None else max)


test_against_floats = table(
    *(Row(name, several(2, 2), units=0) for name in ("Add", "Sub")),
    *(Row(name, several(2, 2, integers), units=0, label="int") for name in ("Add", "Sub", "Mul")),
    Row("Mul", several(2, 2), units=0.5),
    Row("Div", quotient, units=0.5),
    Row("Mod", remainder, units=0),
    Row("Mod", integer_remainder, units=0, label="int"),
    *(Row(name, one, units=0) for name in ("Neg", "Abs", "Sign", "Floor", "Ceil", "Round")),
    Row("Relu", one, units=0),
    *(Row(name, several(1, 4), units=0) for name in ("Min", "Max", "Sum")),
    Row("Max", several(1, 4, integers), units=0, label="int"),
    Row("Mean", several(1, 4), units=0.5, oracle=lambda *terms: sum(terms) / len(terms)),
    Row("Clip", clip_by_inputs, units=0, oracle=clipped),
    Row("Clip", clip_by_attributes, units=0.5, opset=6, oracle=clipped),
)


@given(st.data(), testing.formats(), testing.roundings(), st.integers(1, 5))
def test_mean_is_rounded_once_even_if_the_sum_does_not_fit(data, dtype, rounding, count):
    terms = [data.draw(testing.tensors(dtype, (3,))) for _ in range(count)]
    with ft.arithmetic(rounding=rounding):
        mean = ops.mean(*terms)
    expected = rounded_raw(sum(map(fractions, terms)) / count, dtype, rounding)
    assert mean.raw.tolist() == expected.tolist()


def test_only_the_whole_sum_must_fit():
    x = ft.Tensor([60000], ft.FP16x16)
    assert ops.sum([x, x, -x]).identical(x)
    with pytest.raises(OverflowError, match="FP32x32 would hold it"):
        ops.sum(x, x, x)


@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP64x64])
def test_infinity_absorbs_in_sums_and_is_clipped(dtype):
    x, y = ft.Tensor([-INF, 60000, INF, 1], dtype), ft.Tensor([-INF, -INF, 60000, 4], dtype)
    assert ops.sum(x, x, y).numpy().tolist() == [-INF, -INF, INF, 6]
    assert ops.mean(x, x, y).numpy().tolist() == [-INF, -INF, INF, 2]
    assert ops.min(x, y, 2).numpy().tolist() == [-INF, -INF, 2, 1]
    assert ops.max(x, y).numpy().tolist() == [-INF, 60000, INF, 4]
    assert ops.clip(x, -2, 3).numpy().tolist() == [-2, 3, 3, 1]
    assert ops.clip(x, max=3).numpy().tolist() == [-INF, 3, 3, 1]
    with pytest.raises(ValueError, match="infinity from infinity"):
        ops.sum(x, x, -x)


@pytest.mark.parametrize("bound", [None, 3.4e38, 1e30])
def test_huge_clip_attributes_are_no_overflow(bound):
    x = np.array([-INF, -1.5, 60000, INF])
    case = Case(x, min=bound and -bound, max=bound)
    assert run(Row("Clip", None, units=0, opset=6), case, ft.FP16x16)[0].numpy().tolist() == list(x)


def test_crossed_bounds_give_the_upper_one():
    assert ops.clip(ft.Tensor([-5, 0, 5], np.int8), 2, 1).tolist() == [1, 1, 1]


def test_round_ties_to_even():
    assert ops.round(ft.Tensor([0.5, 1.5, 2.5, -2.5], ft.FP16x16)).tolist() == [0, 2, 2, -2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.max(), "at least one tensor"),
        (lambda x: ops.clip(x, x), "must be one value"),
        (lambda x: ops.floor([1.5]), "expected a Tensor"),
        (lambda x: ops.sum(x, x, x.astype(ft.FP8x23)), "cannot mix"),
        (lambda x: ops.mod(x, 0), "modulo zero"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ft.FixtensorError, match=message):
        call(ft.Tensor([1, 2], ft.FP16x16))
