"""Cast between strings and numbers."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

import fixtensor as ft
from fixtensor import ops
from fixtensor.testing import assert_identical, formats, tensors
from support.operators import Case, Row, booleans, integers, onnx_runtime, reals, table
from support.oracle import each


def texts(draw):
    spelling = draw(st.sampled_from(["{:.9f}", "{:e}", "{:+.3E}", "{:.0f}"]))
    return Case(each(spelling.format, draw(reals((2, 3)))), to=TensorProto.FLOAT)


def texts_of_integers(draw):
    spelling = draw(st.sampled_from(["{}", "{}.75"]))
    return Case(each(spelling.format, draw(integers((4,)))), to=TensorProto.INT64)


def numbers(draw):
    eighths = integers(None, -99, 99).map(lambda n: np.asarray(n / 8))
    return Case(draw(integers() | booleans() | eighths), to=TensorProto.STRING)


test_rows = table(
    Row("Cast", texts, units=0.5, oracle=onnx_runtime, has_text=True, label="read"),
    Row(
        "Cast",
        texts_of_integers,
        units=0,
        oracle=onnx_runtime,
        has_text=True,
        label="read integers",
    ),
    Row("Cast", numbers, units=0, oracle=onnx_runtime, has_text=True, label="write"),
)


@given(st.data(), formats())
def test_text_reads_back_as_the_same_bits(data, dtype):
    x = data.draw(tensors(dtype))
    assert_identical(ops.cast(ops.cast(x, str), dtype), x)


def test_text_is_read_exactly_and_rounded_as_inputs_are():
    text = ft.Tensor(["0.1", "-0.1"], str)
    assert ops.cast(text, ft.FP64x64).raw.tolist() == [
        round(Fraction(s * 2**64, 10)) for s in (1, -1)
    ]
    with ft.arithmetic(conversion="floor"):
        assert ops.cast_like(text, ft.Tensor(0, ft.FP16x16)).raw.tolist() == [6553, -6554]


def test_infinity_and_nan_have_onnx_s_spellings():
    x = ops.cast(ft.Tensor(["+INF", "-inf", "nan", "0"], str), ft.FP16x16)
    np.testing.assert_array_equal(x.numpy(), [math.inf, -math.inf, math.nan, 0])
    assert ops.cast(x, str).tolist() == ["INF", "-INF", "NaN", "0"]


def test_text_is_true_unless_it_is_zero():
    assert ops.cast(ft.Tensor(["0", "2", "0.0"], str), bool).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("text", "dtype", "message"),
    [
        ("three", ft.FP16x16, "'three' is not a number"),
        ("", np.int64, "'' is not a number"),
        ("1e9", ft.FP16x16, "overflows FP16x16"),
        ("300", np.uint8, "uint8"),
        ("NaN", np.int64, "not a whole number"),
    ],
)
def test_text_that_is_no_number_of_the_type(text, dtype, message):
    with pytest.raises(ft.FixtensorError, match=message):
        ops.cast(ft.Tensor([text], str), dtype)
