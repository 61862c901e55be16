"""Integer tensors at the ends of their types, against Python's integers."""

import copy
import math
import operator
import pickle
from fractions import Fraction

import numpy as np
import pytest

import fixtensor as ft
from fixtensor import ops
from fixtensor.fixedpoint.formulas.traced import TracedFormula
from fixtensor.tensor.operands import element

ENDS = {"int4": (-8, 7), "int64": (-(2**63), 2**63 - 1), "uint64": (0, 2**64 - 1)}


def edges(dtype):
    low, high = ENDS[dtype]
    return [value for value in (low, low + 1, -3, -1, 0, 2, high - 1, high) if value >= low]


def wrapped(value, dtype):
    low, high = ENDS[dtype]
    return (value - low) % (high - low + 1) + low


@pytest.mark.parametrize("dtype", ENDS)
@pytest.mark.parametrize(
    ("function", "definition"),
    [
        (ops.sub, operator.sub),
        (ops.mul, operator.mul),
        (ops.div, lambda a, b: math.trunc(Fraction(a, b))),
        (ops.mod, operator.mod),
        (lambda a, b: ops.mod(a, b, fmod=1), lambda a, b: a - b * math.trunc(Fraction(a, b))),
    ],
    ids=["sub", "mul", "div", "mod", "fmod"],
)
def test_arithmetic_wraps(function, definition, dtype, engine):
    left, right = edges(dtype), [value for value in edges(dtype) if value]
    result = function(ft.Tensor(left, dtype)[:, None], ft.Tensor(right, dtype))
    assert result.tolist() == [[wrapped(definition(a, b), dtype) for b in right] for a in left]


@pytest.mark.parametrize("source", ENDS)
@pytest.mark.parametrize("target", ENDS)
def test_casts_wrap_and_conversions_saturate(source, target):
    tensor, (low, high) = ft.Tensor(edges(source), source), ENDS[target]
    assert tensor.astype(target).tolist() == [wrapped(value, target) for value in edges(source)]
    with ft.arithmetic(overflow="saturate"):
        saturated = ft.Tensor(tensor.raw, target)
    assert saturated.tolist() == [min(max(value, low), high) for value in edges(source)]


@pytest.mark.parametrize("dtype", ENDS)
@pytest.mark.parametrize("relation", [operator.lt, operator.ge, operator.eq, operator.ne])
def test_any_number_compares_exactly(relation, dtype):
    tensor, half = ft.Tensor(edges(dtype), dtype), Fraction(1, 2)
    for number in (2, 2.0, -0.1, ENDS[dtype][1] - half, 2**64, -1e300, math.inf, math.nan):
        expected = [relation(value, number) for value in edges(dtype)]
        assert relation(tensor, number).tolist() == expected


def test_small_values_need_no_wide_kernel(monkeypatch):
    widths, run = [], TracedFormula.run

    def watched(formula, inputs):
        widths.append(formula._plain.width)
        return run(formula, inputs)

    monkeypatch.setattr(TracedFormula, "run", watched)
    sizes = ft.Tensor([1, 12, -1, 2**30])
    assert ((sizes * sizes + 1) // sizes).astype(np.int32).tolist() == [2, 12, -2, 2**30]
    assert max(widths) == 64


@pytest.mark.parametrize("dtype", [bool, "int4", np.uint64, str, ft.FP8x23, ft.Complex64])
def test_copies_share_their_element(dtype):
    tensor = ft.Tensor(["a"] if dtype is str else [1], dtype)
    for again in (copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor))):
        assert element(again) is element(tensor) and again.identical(tensor)
