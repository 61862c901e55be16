import math
import operator

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from fixtensor.fixedpoint.formats import format_named
from fixtensor.fixedpoint.scalar import class_of
from support.operators import Case, Row, any_reals, broadcastable, integers, reals, run, table
from support.oracle import each

INF = math.inf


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


def mean(*terms):
    return sum(terms) / len(terms)


def modulo(x, y, fmod):
    return x - y * each(math.trunc if fmod else math.floor, x / y)


def row(name, function, low=1, high=None, units=0, **options):
    """Of so many operands, and a function of their elements."""
    counts, bits = (low, high or low), lambda *operands: each(function, *operands)
    options = {"cases": several(*counts), "bit_cases": several(*counts, any_reals)} | options
    return Row(name, units=units, bits=bits, **options)


test_rows = table(
    row("Add", operator.add, 2),
    row("Sub", operator.sub, 2),
    *(Row(name, several(2, 2, integers), units=0, label="int") for name in ("Add", "Sub", "Mul")),
    row("Mul", operator.mul, 2, units=0.5),
    row("Div", operator.truediv, 2, units=0.5, cases=quotient),
    Row("Mod", remainder, units=0, bits=modulo),
    Row("Mod", integer_remainder, units=0, label="int"),
    row("Neg", operator.neg),
    row("Abs", abs),
    row("Sign", lambda x: (x > 0) - (x < 0)),
    row("Floor", math.floor),
    row("Ceil", math.ceil),
    row("Round", round),
    row("Relu", lambda x: max(x, 0)),
    row("Min", lambda *terms: min(terms), 1, 4),
    row("Max", lambda *terms: max(terms), 1, 4),
    Row("Max", several(1, 4, integers), units=0, label="int"),
    row("Sum", lambda *terms: sum(terms), 1, 4),
    row("Mean", mean, 1, 4, units=0.5, oracle=mean),
    Row("Clip", clip_by_inputs, units=0, oracle=clipped, bits=clipped),
    Row("Clip", clip_by_attributes, units=0.5, opset=6, oracle=clipped, bits=clipped),
)


def test_only_the_whole_sum_must_fit():
    x = ft.Tensor([60000], ft.FP16x16)
    assert ops.sum([x, x, -x]).identical(x)
    with pytest.raises(OverflowError, match="FP16x16W would hold it"):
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


@pytest.mark.parametrize(
    ("narrow", "x", "wide"),
    [
        ("FP16x16", 300, "FP16x16W"),
        ("FP8x23", 30, "FP8x23W"),
        ("f16w20", 5, "FP16x16"),
        ("f20w40", 2000, "f20w64"),
        ("FP32x32", 70000, "f32w128"),
    ],
)
def test_an_overflow_suggests_a_format_that_keeps_the_bits_that_were_right(narrow, x, wide):
    def squares(values, name):
        tensor = ft.Tensor(values, class_of(format_named(name)))
        return (tensor * tensor).raw.tolist()

    with pytest.raises(OverflowError, match=f"; {wide} would hold it"):
        squares([0.3, x], narrow)
    assert squares([0.3, x], wide)[0] == squares([0.3], narrow)[0]
