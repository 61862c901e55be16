"""Comparisons, truth values, bits and casts."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

import fixtensor as ft
from fixtensor import ops, testing
from fixtensor.ops.support.arguments import dtype_of
from support.operators import Case, Row, booleans, broadcastable, integers, reals, shapes, table
from support.oracle import each

INTEGER_TYPES = st.sampled_from([np.int8, np.uint8, np.int16, np.int32, np.int64, np.uint64])


@st.composite
def with_specials(draw, shape=None):
    values = draw(reals(shape))
    specials = [math.inf, -math.inf, math.nan, values]
    return np.choose(np.minimum(draw(integers(values.shape, 0, 7)), 3), specials)


def operands(values, count=2):
    return lambda draw: Case(*[draw(values(shape)) for shape in draw(broadcastable(count))])


def words(count):
    def case(draw):
        dtype = draw(INTEGER_TYPES)
        return operands(lambda shape: integers(shape, dtype=dtype), count)(draw)

    return case


def shift(draw):
    dtype, (left, right) = draw(INTEGER_TYPES), draw(broadcastable())
    amounts = draw(integers(right, max(np.iinfo(dtype).min, -2), np.iinfo(dtype).bits + 1, dtype))
    direction = draw(st.sampled_from(["LEFT", "RIGHT"]))
    return Case(draw(integers(left, dtype=dtype)), amounts, direction=direction)


def is_inf(draw):
    flags = {name: draw(st.integers(0, 1)) for name in ("detect_negative", "detect_positive")}
    return Case(draw(with_specials()), **flags)


def where(draw):
    condition, left, right = draw(broadcastable(3))
    return Case(draw(booleans(condition)), draw(with_specials(left)), draw(reals(right)))


def source_and_target(draw):
    """Any but a float outside an integer type's range, which ONNX leaves undefined."""
    return draw(
        st.tuples(reals(None, 0, 100) | booleans(), INTEGER_TYPES)
        | st.tuples(reals(None, -100, 100) | integers(), st.sampled_from([np.int8, np.int64, bool]))
        | st.tuples(with_specials() | integers(None, -600, 600), st.just(np.float64))
    )


def cast(draw):
    values, dtype = source_and_target(draw)
    return Case(values, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def cast_like(draw):
    values, dtype = source_and_target(draw)
    return Case(values, np.zeros(draw(shapes()), dtype))


def dropout(draw):
    return Case(draw(reals()), draw(st.none() | reals((), 0, 0.9)), outputs=draw(st.integers(1, 2)))


def converted(x, dtype):
    """To an integer type, fixed point truncates and integers wrap."""
    if dtype.kind in "Of":
        return x if x.dtype == object else each(int, x)
    is_truncated = x.dtype == object and dtype.kind != "b"
    return (each(math.trunc, x) if is_truncated else x).astype(dtype)


def cast_to(x, to):
    return converted(x, helper.tensor_dtype_to_np_dtype(to))


def neighbours(draw):
    """Equal, or so close that only the last bits of a wide format tell them apart."""
    x = draw(reals((6,)))
    return Case(x, x + draw(integers((6,), -1, 1)) * np.spacing(x))


def comparison(name, relation):
    return Row(name, operands(with_specials), units=0, bits=relation, bit_cases=neighbours)


test_rows = table(
    comparison("Equal", operator.eq),
    comparison("Less", operator.lt),
    comparison("LessOrEqual", operator.le),
    comparison("Greater", operator.gt),
    comparison("GreaterOrEqual", operator.ge),
    Row("Less", words(2), units=0, label="int"),
    *(Row(name, operands(booleans), units=0) for name in ("And", "Or", "Xor")),
    Row("Not", operands(booleans, 1), units=0),
    *(Row(f"Bitwise{name}", words(2), units=0) for name in ("And", "Or", "Xor")),
    Row("BitwiseNot", words(1), units=0),
    Row("BitShift", shift, units=0),
    Row("IsNaN", operands(with_specials, 1), units=0),
    Row("IsInf", is_inf, units=0),
    Row("Where", where, units=0),
    Row("Identity", operands(with_specials, 1), units=0),
    Row("Cast", cast, units=0, bits=cast_to),
    Row("CastLike", cast_like, units=0, bits=lambda x, like: converted(x, like.dtype)),
    Row("Dropout", dropout, units=0),
    Row(
        "Dropout",
        lambda draw: Case(draw(reals()), ratio=0.25, outputs=2),
        units=0,
        opset=7,
        oracle=lambda x, ratio: (x, np.ones_like(x)),
    ),
)


@pytest.mark.parametrize("name", ["and", "or", "xor"])
@given(data=st.data(), dtype=testing.formats())
def test_fixed_point_signs_and_magnitudes_combine_separately(name, data, dtype):
    gate = getattr(operator, f"__{name}__")
    a, b = (data.draw(testing.tensors(dtype, (4,), max_value=200)) for _ in range(2))
    expected = [
        (-1 if gate(x < 0, y < 0) else 1) * gate(abs(x), abs(y))
        for x, y in zip(a.raw.tolist(), b.raw.tolist(), strict=True)
    ]
    assert getattr(ops, f"bitwise_{name}")(a, b).raw.tolist() == expected


def test_both_engines_shift_and_combine_wide_values(engine):
    x, y = ft.Tensor([-3, 2**62, -(2**63), 5]), ft.Tensor([62, 1, 63, -1])
    assert ops.bit_shift(x, y, direction="LEFT").tolist() == [2**62, -(2**63), 0, 0]
    assert ops.bit_shift(x, y, direction="RIGHT").tolist() == [-1, 2**61, -1, 0]
    a, b = (ft.Tensor.from_raw(raw, ft.FP64x64) for raw in ([-(3 << 99), 6], [-(1 << 99), -3]))
    assert ops.bitwise_xor(a, b).raw.tolist() == [2 << 99, -5]


def test_any_number_but_zero_is_true():
    x, y = ft.Tensor([0, 0.25, -3, 0], ft.FP32x32), ft.Tensor([0, 0, 2, 1], ft.FP32x32)
    assert ops.xor(x, y).tolist() == [False, True, False, True]
    assert ops.where(x, y, -math.inf).numpy().tolist() == [-math.inf, 0, 2, -math.inf]


def test_type_codes_are_those_of_onnx():
    for name, code in TensorProto.DataType.items():
        if name in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16"):
            assert dtype_of(code, ft.FP8x23) is ft.FP8x23
        elif name.startswith("FLOAT"):
            with pytest.raises(NotImplementedError, match=name.lower()):
                dtype_of(code, ft.FP8x23)
        elif "INT" in name or name == "BOOL":
            assert dtype_of(code, ft.FP8x23) == helper.tensor_dtype_to_np_dtype(code)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.cast(x, 0), "not the code"),
        (lambda x: ops.cast(x * 100, np.int8), "200 at index .1. overflows int8"),
        (lambda x: ops.cast(x * math.inf, np.int64), "infinity"),
        (lambda x: ops.equal(x, [1, 2]), "cannot mix a tensor and a list"),
        (lambda x: ops.bit_shift(x, x, direction="LEFT"), "not defined for FP16x16"),
        (lambda x: ops.dropout(x, None, ft.Tensor(True)), "training mode"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ft.FixtensorError, match=message):
        call(ft.Tensor([1, 2], ft.FP16x16))
