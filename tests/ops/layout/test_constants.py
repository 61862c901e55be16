import math

import numpy as np
import pytest
from hypothesis import strategies as st
from onnx import TensorProto

import fixtensor as ft
from fixtensor import ops
from support.operators import Case, Row, booleans, integers, reals, shapes, table
from support.oracle import ROUND, to_bits

FLOATS = st.floats(-4, 4, width=32)


def constant(draw):
    forms = {
        "value": reals() | integers() | booleans(),
        "value_float": FLOATS,
        "value_floats": st.lists(FLOATS, max_size=3),
        "value_int": st.integers(-9, 9),
        "value_ints": st.lists(st.integers(-9, 9), max_size=3),
        "value_string": st.just("a"),
        "value_strings": st.just(["a", "bc"]),
    }
    form = draw(st.sampled_from(list(forms)))
    return Case(**{form: draw(forms[form])})


def constant_value(**attributes):
    ((form, value),) = attributes.items()
    return np.array(value, float if "float" in form else int if "int" in form else None)


def constant_of_shape(draw):
    value = draw(st.none() | reals((1,)) | integers((1,), dtype=np.int32) | booleans((1,)))
    return Case(np.array(draw(shapes()), np.int64), value=value)


def eye_like(draw):
    dtype = draw(st.sampled_from([None, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.BOOL]))
    return Case(draw(reals(shapes(2, 2))), dtype=dtype, k=draw(st.integers(-5, 5)))


def steps(draw):
    start, limit = (draw(st.integers(-20, 20)) for _ in range(2))
    delta = draw(st.integers(-7, 7).filter(bool))
    unit = draw(st.sampled_from([np.int64(1), np.int16(1), np.float64(0.125)]))
    return Case(*[np.asarray(unit * value) for value in (start, limit, delta)])


def converted(value, fmt, arithmetic):
    return to_bits(value, fmt.frac_bits, arithmetic.conversion)


def filled(shape, value, fmt, arithmetic):
    return np.full(shape, converted(value[0], fmt, arithmetic))


def real_steps(draw):
    start, limit = (draw(reals((), -9, 9)) for _ in range(2))
    return Case(start, limit, draw(reals((), 0.2, 2)) * (1 if start < limit else -1))


def stepped(start, limit, delta):
    return np.array([start + i * delta for i in range(math.ceil((limit - start) / delta))], object)


CONVERSIONS = {"conversion": tuple(ROUND)}
test_rows = table(
    Row("Constant", constant, units=0.5, oracle=constant_value),
    Row(
        "Constant",
        lambda draw: Case(value=draw(reals())),
        units=0.5,
        opset=9,
        bits=converted,
        choices=CONVERSIONS,
    ),
    Row(
        "ConstantOfShape",
        constant_of_shape,
        units=0.5,
        bits=filled,
        bit_cases=lambda draw: Case(np.array([2]), value=draw(reals((1,)))),
        choices=CONVERSIONS,
    ),
    Row("ConstantOfShape", constant_of_shape, units=0.5, opset=9),
    Row("EyeLike", eye_like, units=0),
    Row("Range", steps, units=0, bits=stepped, bit_cases=real_steps),
)


def test_a_huge_constant_is_a_mask():
    lowest = np.array([np.finfo(np.float32).min])
    assert ops.constant_of_shape([2], lowest).numpy().tolist() == [-math.inf] * 2
    assert ops.constant(sparse_value=lowest, fixed=ft.FP64x64).numpy().tolist() == [-math.inf]


def test_python_numbers_take_the_type_beside_them():
    assert ops.range(5, 0, -2).identical(ft.Tensor([5, 3, 1], np.int64))
    assert ops.range(0, 1, ft.FP8x23(0.5)).identical(ft.Tensor([0, 0.5], ft.FP8x23))
    assert ops.constant_of_shape([1], ft.FP8x23(2)).identical(ft.Tensor([2], ft.FP8x23))


def test_a_range_may_span_more_than_its_type():
    ends = [ft.Tensor(value, np.int16) for value in (-30000, 30001, 30000)]
    assert ops.range(*ends).tolist() == [-30000, 0, 30000]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.constant(), "exactly one .* got none"),
        (lambda: ops.constant(value_int=1, value_float=1.0), "got value_int, value_float"),
        (lambda: ops.constant(value_int=[1]), "plural forms"),
        (lambda: ops.constant_of_shape([2, -1]), "negative sizes"),
        (lambda: ops.constant_of_shape([2], np.zeros(2)), "one value"),
        (lambda: ops.constant_of_shape([2**40, 2**40]), "above the limit"),
        (lambda: ops.range(0, 2**62), "above the limit"),
        (lambda: ops.range(0, 1, ft.FP16x16(1e-9)), "step by 0"),
        (lambda: ops.eye_like(ft.Tensor([1])), "takes a matrix"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ft.FixtensorError, match=message):
        call()
