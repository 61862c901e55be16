"""The definitions here take floats too, so that ties fall as the specification says."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st
from onnx import TensorProto, helper

import fixtensor as ft
from fixtensor import ops
from support.models import make_model
from support.operators import (
    FORMATS,
    Case,
    Parameter,
    Row,
    any_reals,
    axes_of,
    integers,
    reals,
    shapes,
    sizes,
    table,
)
from support.oracle import ROUND, each, rounded_raw, to_bits
from support.windows import correlated

BYTES = [np.int8, np.uint8]
TYPES = [
    *BYTES,
    np.int16,
    np.uint16,
    ml_dtypes.int4,
    ml_dtypes.uint4,
    ml_dtypes.int2,
    ml_dtypes.uint2,
]


def rationals(values):
    values = np.asarray(values)
    return values if values.dtype == object else each(Fraction, values.astype(np.float64))


def codes(draw, shape, dtype):
    limits = ml_dtypes.iinfo(dtype)
    return draw(integers(shape, max(limits.min, -250), min(limits.max, 255))).astype(dtype)


def scales(draw, shape=()):
    return draw(reals(shape, 0.01, 1)).astype(np.float32)


def granularity(draw, shape):
    """The shape of a scale, and the attributes that go with it."""
    axis, block = draw(axes_of(len(shape))), draw(sizes(1, 3))
    blocked = list(shape)
    blocked[axis] = -(-shape[axis] // block)
    choices = [
        ((), {}),
        ((shape[axis],), {"axis": axis}),
        (tuple(blocked), {"axis": axis, "block_size": block}),
    ]
    return draw(st.sampled_from(choices))


def spread(values, shape, axis=1, block_size=0):
    values = rationals(values)
    if block_size:
        return values.repeat(block_size, axis).take(range(shape[axis]), axis)
    return np.reshape(values, [-1] + [1] * (len(shape) - axis % len(shape) - 1))


def saturated(values, zero, dtype):
    limits = ml_dtypes.iinfo(dtype)
    steps = np.frompyfunc(round, 1, 1)(values) + zero
    return np.clip(np.array(steps, np.int64), limits.min, limits.max).astype(dtype)


def quantize(draw):
    x = draw(reals(shapes(1, 3, 1), -40, 40))
    shape, attributes = granularity(draw, x.shape)
    zero = codes(draw, shape, draw(st.sampled_from(TYPES)))
    return Case(x, Parameter(scales(draw, shape)), zero, **attributes)


def quantized(x, scale, zero, **attributes):
    scale, zeros = (spread(values, x.shape, **attributes) for values in (scale, zero))
    return saturated(rationals(x) / scale, zeros, zero.dtype)


def dequantize(draw):
    dtype = draw(st.sampled_from(TYPES))
    x = codes(draw, shapes(1, 3, 1), dtype)
    shape, attributes = granularity(draw, x.shape)
    return Case(x, Parameter(scales(draw, shape)), codes(draw, shape, dtype), **attributes)


def dequantized(x, scale, zero, **attributes):
    scale, zero = (spread(values, x.shape, **attributes) for values in (scale, zero))
    return (rationals(x) - zero) * scale


def whole_range(draw):
    """With a scale of a power of two, which every format holds."""
    low, step = draw(sizes(-255, 0)), 2.0 ** draw(sizes(-6, 0))
    values = np.append(draw(reals(shapes(1, 1), low, low + 255)), [low, low + 255])
    return Case(values * step, outputs=3)


def dynamically_quantized(x):
    scale = np.ptp(x) / 255
    zero = np.uint8(np.rint(-x.min() / scale))
    return quantized(x, scale, zero), scale, zero


def dynamic_recipe(x, fmt, arithmetic):
    low, high = min(x.min(), 0), max(x.max(), 0)
    rounded = to_bits(Fraction(high - low) / 255, fmt.frac_bits, arithmetic.rounding).item()
    scale = max(rounded, Fraction(1, 2**fmt.frac_bits)) if low < high else Fraction(1)
    zero = saturated(-low / scale, 0, np.uint8)
    return quantized(x, scale, zero), scale, zero


def operand(draw, shape, line=()):
    dtype, line = draw(st.sampled_from(BYTES)), draw(st.sampled_from([(), line]))
    return codes(draw, shape, dtype), Parameter(scales(draw, line)), codes(draw, line, dtype)


def output(draw):
    return Parameter(scales(draw) * np.float32(200)), codes(draw, (), draw(st.sampled_from(BYTES)))


def matrices(draw):
    n, k, m = (draw(sizes()) for _ in range(3))
    batch = draw(st.sampled_from([(), (2,)]))
    a = operand(draw, (*batch, n, k), (*batch, n, 1) if batch else (n,))
    return a, operand(draw, (k, m), (m,))


def real(x, scale, zero, is_per_row=False):
    scale, zero = (v[:, None] if is_per_row and np.ndim(v) == 1 else v for v in (scale, zero))
    return (rationals(x) - rationals(zero)) * rationals(scale)


def requantized(values, scale, zero):
    return saturated(values / rationals(scale), int(zero), zero.dtype)


def matmul_integer(draw):
    a, b = matrices(draw)
    return Case(a[0], b[0], a[2], b[2])


def convolution(draw):
    group, rank = draw(sizes(1, 2)), draw(sizes(1, 2))
    channels, filters = draw(sizes(1, 2)), group * draw(sizes(1, 2))
    x = operand(draw, (draw(sizes(1, 2)), group * channels, *[5] * rank))
    w = operand(draw, (filters, channels, *[draw(sizes(1, 3)) for _ in range(rank)]), (filters,))
    window = {
        "group": group,
        "strides": [draw(sizes(1, 2)) for _ in range(rank)],
        "dilations": [draw(sizes(1, 2)) for _ in range(rank)],
        "pads": [draw(sizes(0, 2)) for _ in range(2 * rank)],
    }
    return x, w, window


def conv_integer(draw):
    x, w, window = convolution(draw)
    return Case(x[0], w[0], x[2], w[2], **window)


def convolved(x, w, x_zero, w_zero, **window):
    x, w = rationals(x) - int(x_zero), (rationals(w).T - rationals(w_zero)).T
    return correlated(x, w, **window).astype(np.int32)


def qlinear_conv(draw):
    x, w, window = convolution(draw)
    bias = draw(st.none() | integers((len(w[0]),), -999, 999, np.int32))
    return Case(*x, *w, *output(draw), bias, **window)


def qlinear_convolved(x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias, **window):
    sums = convolved(x, w, x_zero, w_zero, **window)
    sums = rationals(sums) + (0 if bias is None else spread(bias, sums.shape))
    return requantized(sums * rationals(x_scale) * spread(w_scale, sums.shape), y_scale, y_zero)


def orion_operand(draw, shape):
    return codes(draw, shape, np.int8), draw(reals((), 0.01, 1)), codes(draw, (), np.int8)


def orion_pair(draw):
    a, b, y = (orion_operand(draw, shape) for shape in ((3, 2), (2,), ()))
    return Case(*a, *b, y[1] * 9, y[2])


def orion_concat(draw):
    parts = [orion_operand(draw, (2, draw(sizes()))) for _ in range(draw(sizes(1, 3)))]
    return Case(*map(list, zip(*parts, strict=True)), *orion_operand(draw, ())[1:], axis=-1)


def concatenated(tensors, scales, zeros, scale, zero, axis):
    return requantized(np.concatenate(list(map(real, tensors, scales, zeros)), axis), scale, zero)


def leaky(a, scale, zero, alpha):
    values = real(a, scale, zero)
    return requantized(np.where(values < 0, values * Fraction(alpha), values), scale, zero)


def row(name, cases, definition, **options):
    return Row(name, cases, units=0, oracle=definition, bits=definition, **options)


def orion_row(name, cases, definition):
    return row(name, cases, definition, domain="orion")


test_rows = table(
    row("QuantizeLinear", quantize, quantized),
    Row(
        "DequantizeLinear",
        dequantize,
        units=0.5,
        oracle=lambda *x, **attributes: dequantized(*x, **attributes).astype(np.float64),
        bits=dequantized,
    ),
    Row(
        "DynamicQuantizeLinear",
        whole_range,
        units=0,
        oracle=dynamically_quantized,
        bits=dynamic_recipe,
        bit_cases=lambda draw: Case(draw(any_reals(shapes(1, 2, 1, 6))), outputs=3),
    ),
    row(
        "MatMulInteger",
        matmul_integer,
        lambda a, b, az, bz: (real(a, 1, az, True) @ real(b, 1, bz)).astype(np.int32),
    ),
    row(
        "QLinearMatMul",
        lambda draw: Case(*sum(matrices(draw), ()), *output(draw)),
        lambda *x: requantized(real(*x[:3], True) @ real(*x[3:6]), *x[6:]),
    ),
    row("ConvInteger", conv_integer, convolved),
    row("QLinearConv", qlinear_conv, qlinear_convolved),
    orion_row(
        "qlinear_add", orion_pair, lambda *x: requantized(real(*x[:3]) + real(*x[3:6]), *x[6:])
    ),
    orion_row(
        "qlinear_mul", orion_pair, lambda *x: requantized(real(*x[:3]) * real(*x[3:6]), *x[6:])
    ),
    orion_row("qlinear_concat", orion_concat, concatenated),
    orion_row("qlinear_leakyrelu", lambda d: Case(*orion_operand(d, (5,)), alpha=0.3), leaky),
)


@pytest.mark.parametrize("rounding", sorted(ROUND))
def test_ties_go_to_even_whatever_the_rounding(rounding, engine):
    x, zero = (
        ft.Tensor([0.5, 1.5, 2.5, -2.5, math.inf, -math.inf], ft.FP16x16),
        ft.Tensor(0, np.int8),
    )
    with ft.arithmetic(rounding=rounding):
        assert ops.quantize_linear(x, 1, zero).tolist() == [0, 2, 2, -2, 127, -128]
        assert ops.quantize_linear(x, -1, zero).tolist() == [0, -2, -2, 2, -128, 127]


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("rounding", sorted(ROUND))
def test_a_constant_scale_is_not_rounded(dtype, rounding):
    x, scale = np.array([-(2**31), 12345, 2**31 - 1], np.int32), np.float32(3e-8)
    node = helper.make_node("DequantizeLinear", ["x", "scale"], ["y"])
    with ft.arithmetic(rounding=rounding):
        session = ft.Session(make_model([node], {"x": x}, ["y"], {"scale": scale}), dtype)
    expected = rounded_raw(rationals(x) * rationals(scale), dtype, rounding)
    assert session.run(None, {"x": x})[0].raw.tolist() == expected.tolist()


def test_a_dynamic_scale_is_never_zero():
    tiny = ft.Tensor.from_raw([0, 3], ft.FP16x16)
    assert [part.raw.tolist() for part in ops.dynamic_quantize_linear(tiny)] == [[0, 3], 1, 0]
    assert [part.tolist() for part in ops.dynamic_quantize_linear(tiny * 0)] == [[0, 0], 1, 0]


def test_output_types():
    x = ft.Tensor([-300, 300], ft.FP16x16)
    assert ops.quantize_linear(x, 1).tolist() == [0, 255]
    assert ops.quantize_linear(x, 1, output_dtype=TensorProto.INT4).tolist() == [-8, 7]
    assert ops.quantize_linear(x, x[1], ft.Tensor(3, ft.FP16x16)).identical(
        ft.Tensor([2, 4], np.int8)
    )


def test_a_vector_meets_scales_by_column_and_by_row():
    matrix, vector = ft.Tensor([[1, 2], [3, 4]], np.int8), ft.Tensor([1, 1], np.int8)
    scale = ft.Tensor([1, 2], ft.FP16x16)
    assert ops.qlinear_matmul(vector, 1, 0, matrix, scale, 0, 1, 0).tolist() == [4, 12]
    assert ops.qlinear_matmul(matrix, scale, 0, vector, 1, 0, 1, 0).tolist() == [3, 14]


def test_refusals():
    x, square = ft.Tensor([[1, 2, 3]], ft.FP16x16), ft.Tensor([[1, 2], [3, 4]], np.int8)
    with pytest.raises(ZeroDivisionError):
        ops.quantize_linear(x, 0)
    with pytest.raises(ValueError, match=r"y_scale of shape \(2,\) does not fit axis 1"):
        ops.quantize_linear(x, x[0, :2])
    with pytest.raises(ValueError, match="whole number"):
        ops.quantize_linear(x, 1, ft.Tensor(0.5, ft.FP16x16))
    with pytest.raises(ValueError, match="varies along the summed axis"):
        ops.matmul_integer(square, square, square)
    with pytest.raises(TypeError, match="quantised values are integers"):
        ops.dequantize_linear(x, 1)
