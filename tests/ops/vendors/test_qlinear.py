"""ONNX Runtime's operators on quantised integers."""

import itertools
import math
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from support.operators import (
    Case,
    Weights,
    axes_of,
    booleans,
    broadcastable,
    check_floats,
    integers,
    one_node_model,
    reals,
    shapes,
    sizes,
    some_axes,
    table,
)
from support.oracle import to_bits
from support.recipes import function, weights
from support.vendors import (
    coded,
    codes,
    in_floats,
    maybe,
    microsoft,
    or_zero,
    real,
    run_node,
    scale,
    whole,
)
from support.windows import correlated

HUNDREDTH = Fraction(float(np.float32(0.01)))


class Quantiser:
    """Draws tensors of one integer type, with their scales and zero points."""

    def __init__(self, draw, has_ties):
        self.draw, self.has_ties, self.drawn = draw, has_ties, itertools.count()
        self.dtype = draw(st.sampled_from([np.uint8, np.int8]))

    def scaling(self, size=0.02, shape=(), is_optional=False):
        zero_point = Weights(codes(self.draw, shape, self.dtype))
        if is_optional and self.has_ties:  # ONNX Runtime can crash without a zero point
            zero_point = maybe(self.draw, st.just(zero_point))
        size *= 1 + next(self.drawn) * math.pi / 100  # equal scales would make ties
        return scale(self.draw, shape, size, self.has_ties), zero_point

    def tensor(self, shape, **options):
        return codes(self.draw, shape, self.dtype), *self.scaling(**options)

    def weights(self, shape, count):
        """Of seven bits, since some of ONNX Runtime's kernels saturate on eight."""
        low = 0 if self.dtype == np.uint8 else -64
        array = self.draw(integers(shape, low, low + 127, self.dtype))
        return Weights(array), *self.scaling(shape=self.draw(st.sampled_from([(), (count,)])))


def row(name, cases, definition, units=0, **settings):
    """`cases` takes a Quantiser too."""
    return microsoft(
        name,
        lambda draw: cases(draw, Quantiser(draw, has_ties=False)),
        bit_cases=lambda draw: cases(draw, Quantiser(draw, has_ties=True)),
        units=units,
        bits=definition,
        **settings,
    )


def pair(draw, q):
    a, b = (q.tensor(shape, is_optional=True) for shape in draw(broadcastable(min_side=1)))
    return Case(*a, *b, *q.scaling(0.04, is_optional=True))


def binary(operation):
    return lambda *given: coded(
        operation(real(*given[:3]), real(*given[3:6])), *given[6:], given[0].dtype
    )


def unary(operation):
    return lambda *given, **attributes: coded(
        operation(real(*given[:3]), **attributes), *given[3:], given[0].dtype
    )


def leaky(draw, q):
    x = q.tensor((2, 5), is_optional=True)
    return Case(*x, *q.scaling(is_optional=True), alpha=maybe(draw, st.just(0.3)))


def leaky_relu(x, alpha=HUNDREDTH):
    return np.where(x < 0, alpha * x, x)


def logits(draw, q):
    return Case(*q.tensor((2, 5), is_optional=True), *q.scaling(1 / 256, is_optional=True))


def scores(draw, q):
    x, (y_scale, _) = q.tensor(shapes(2, 3, 1)), q.scaling(1 / 256)
    if not q.has_ties:  # the only scale that ONNX Runtime's kernel is meant for
        y_scale.array = np.float32(1 / 256)
    lowest = Weights(q.dtype(np.iinfo(q.dtype).min))
    opset = draw(st.sampled_from([13, 11]))
    return Case(*x, y_scale, lowest, axis=maybe(draw, axes_of(x[0].ndim)), opset=opset)


def softmax(x, opset, axis=-1):
    axes = axis if opset >= 13 else tuple(range(axis % x.ndim, x.ndim))
    e = weights(x, 32, axes)
    return e / e.sum(axes, keepdims=True)


def choice(draw, q):
    condition, a, b = draw(broadcastable(3, min_side=1))
    return Case(draw(booleans(condition)), *q.tensor(a), *q.tensor(b), *q.scaling())


def chosen(condition, *given):
    return binary(partial(np.where, condition))(*given)


def pieces(draw, q):
    parts = [value for _ in range(draw(sizes(1, 3))) for value in q.tensor((2, draw(sizes())))]
    return Case(*q.scaling(), *parts, axis=draw(st.sampled_from([1, -1])))


def joined(y_scale, y_zero_point, *parts, axis):
    values = [real(*parts[start : start + 3]) for start in range(0, len(parts), 3)]
    return coded(np.concatenate(values, axis), y_scale, y_zero_point, None)


def in_either_layout(operation):
    def pooled(x, channels_last, **attributes):
        y = operation(np.moveaxis(x, -1, 1) if channels_last else x, **attributes)
        return np.moveaxis(y, 1, -1) if channels_last else y

    return pooled


def images(draw, q, **attributes):
    x = q.tensor((draw(sizes(1, 2)), 3, 4, 3))
    return Case(*x, *q.scaling(), channels_last=draw(sizes(0, 1)), **attributes)


def windows(draw, q):
    strides, pads = [draw(sizes(1, 2)) for _ in range(2)], [draw(sizes(0, 1)) for _ in range(4)]
    counted = draw(sizes(0, 1))
    return images(
        draw, q, kernel_shape=[2, 3], strides=strides, pads=pads, count_include_pad=counted
    )


def average(x, kernel_shape, count_include_pad, **window):
    ones = np.ones((x.shape[1], 1, *kernel_shape), object)
    sums, counts = (correlated(v, ones, group=len(ones), **window) for v in (x, x * 0 + 1))
    return sums / (math.prod(kernel_shape) if count_include_pad else counts)


def mean(x, axes, keepdims):
    return x.sum(tuple(axes), keepdims=bool(keepdims)) / math.prod(x.shape[axis] for axis in axes)


def reduced(draw, q):
    x = q.tensor(shapes(1, 3, 1))
    return Case(*x, *q.scaling(), axes=draw(some_axes(x[0].ndim, 1)), keepdims=draw(sizes(0, 1)))


def convolution(draw, q):
    x, w = q.tensor((draw(sizes(1, 2)), 3, 4, 3)), q.weights((2, 3, 2, 2), 2)
    w[2].array = w[2].array * 0  # ONNX Runtime wants all filters to share it
    bias = maybe(draw, integers((2,), -999, 999, np.int32).map(Weights))
    return Case(*x, *w, *q.scaling(0.5), bias, channels_last=draw(sizes(0, 1)), pads=[1, 0, 0, 1])


def convolved(x, x_scale, x_zero, w, w_scale, _, y_scale, y_zero, bias, **attributes):
    def convolve(images, **window):
        sums = correlated(images, whole(w), **window) + np.reshape(whole(bias), (-1, 1, 1))
        return sums * np.reshape(w_scale, (-1, 1, 1))

    sums = in_either_layout(convolve)(real(x, 1, x_zero), **attributes)
    return coded(sums * x_scale, y_scale, y_zero, None)


def dense(draw, q):
    n, k, m = (draw(sizes()) for _ in range(3))
    trans_a, trans_b = draw(sizes(0, 1)), draw(sizes(0, 1))
    return Case(
        *q.tensor((k, n) if trans_a else (n, k)),
        *q.weights((m, k) if trans_b else (k, m), m),
        maybe(draw, integers(draw(st.sampled_from([(m,), (n, m)])), -999, 999, np.int32)),
        *(q.scaling(0.2) if draw(st.booleans()) else ()),
        alpha=maybe(draw, st.just(0.75)),
        transA=trans_a,
        transB=trans_b,
    )


def qgemm(a, a_scale, a_zero, b, b_scale, b_zero, c, *output, transA, transB, alpha=1):
    sums = real(a.T if transA else a, 1, a_zero) @ real(b.T if transB else b, 1, b_zero)
    y = (sums + whole(c)) * alpha * a_scale * b_scale
    return coded(y, *output, None) if output else y


def to_float(draw, q):
    k, m = draw(sizes()), draw(sizes())
    a, a_scale, a_zero = q.tensor((*draw(shapes(1, 2, 1)), k), is_optional=True)
    b, b_scale, b_zero = q.weights((k, m), m)
    return Case(a, b, a_scale, b_scale, a_zero, b_zero, maybe(draw, reals((m,))))


def scaled_product(a, b, a_scale, b_scale, a_zero, b_zero, bias):
    return real(a, a_scale, a_zero) @ real(b, b_scale, b_zero) + or_zero(bias)


def dynamic(draw, q):
    a, m = draw(reals((2, draw(sizes(2, 4))), -1, 2)), draw(sizes())
    if not q.has_ties:  # a scale of 1/64, which every format holds
        a[0, :2] = -1, 191 / 64
    return Case(a, *q.weights((a.shape[1], m), m), maybe(draw, reals((m,))))


def dynamic_product(a, b, b_scale, b_zero, bias, fmt, arithmetic):
    low, high = min(a.min(), 0), max(a.max(), 0)
    step = to_bits(Fraction(high - low) / 255, fmt.frac_bits, arithmetic.rounding).item()
    step = max(step, Fraction(1, 2**fmt.frac_bits)) if low < high else Fraction(1)
    zero = coded(-low, step, None, np.uint8)
    return scaled_product(coded(a, step, zero, None), b, step, b_scale, zero, b_zero, bias)


def wide_scaling(draw, q):
    return scale(draw, (), 0.01, q.has_ties), Weights(draw(integers((), 0, 99, np.int16)))


test_rows = table(
    row("QLinearAdd", pair, binary(np.add)),
    row("QLinearMul", pair, binary(np.multiply)),
    row("QLinearLeakyRelu", leaky, unary(leaky_relu)),
    row("QLinearSigmoid", logits, unary(lambda x: function("sigmoid", x, 48))),
    row("QLinearSoftmax", scores, unary(softmax)),
    row("QLinearWhere", choice, chosen),
    row("QLinearConcat", pieces, joined),
    row("QLinearAveragePool", windows, unary(in_either_layout(average))),
    row(
        "QLinearGlobalAveragePool",
        images,
        unary(in_either_layout(partial(mean, axes=[2, 3], keepdims=1))),
    ),
    row("QLinearReduceMean", reduced, unary(mean), oracle=in_floats(unary(mean))),
    row("QLinearConv", convolution, convolved),
    row("QGemm", dense, qgemm, units=0.5),
    row("MatMulIntegerToFloat", to_float, scaled_product, units=0.5),
    row("DynamicQuantizeMatMul", dynamic, dynamic_product, units=0.5),
    row(
        "QuantizeLinear",
        lambda draw, q: Case(draw(reals((2, 3))), *wide_scaling(draw, q)),
        partial(coded, dtype=None),
    ),
    row(
        "DequantizeLinear",
        lambda draw, q: Case(codes(draw, (2, 3), np.int16), *wide_scaling(draw, q)),
        real,
        units=0.5,
    ),
)

BYTES, ONE, SEVEN = np.uint8([[1, 2], [3, 4]]), Weights(np.float32(1)), Weights(np.uint8(7))


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("QGemm", Case(BYTES, ONE, SEVEN, Weights(BYTES), ONE, SEVEN, transB=1)),
        ("MatMulIntegerToFloat", Case(BYTES, Weights(BYTES), ONE, ONE, SEVEN, SEVEN)),
        ("DynamicQuantizeMatMul", Case(BYTES / 4, Weights(BYTES), ONE, SEVEN)),
    ],
)
def test_weights_reach_the_product_as_a_constant(name, case):
    model, feed = one_node_model(microsoft(name, None), case)
    lines = ft.Session(model).explain(feed).splitlines()
    (product,) = (line for line in lines if "contract(" in line)
    right = product.split(", ")[1].split(")")[0]
    assert any(line.split()[:3] == [right, "=", "constant"] for line in lines)


@pytest.mark.parametrize("count_include_pad", [0, 1])
def test_a_window_that_ceil_mode_adds_is_counted_as_in_onnx_runtime(count_include_pad):
    x, window = np.uint8([[[10, 50, 90, 200]]]), {"kernel_shape": [3], "strides": [2]}
    case = Case(
        x, ONE, SEVEN, ONE, SEVEN, ceil_mode=1, count_include_pad=count_include_pad, **window
    )
    check_floats(microsoft("QLinearAveragePool", None, units=0), case, ft.FP16x16)


def test_a_sum_that_is_halfway_goes_to_the_even_step():
    a, two = np.uint8([8, 10, 12]), Weights(np.float32(2))
    (y,) = run_node("QLinearAdd", Case(a, ONE, SEVEN, a * 0 + 7, ONE, SEVEN, two, SEVEN))
    assert y.tolist() == [7 + 0, 7 + 2, 7 + 2]


def test_scales_among_a_list_of_inputs_are_not_rounded():
    tiny = Weights(np.float32(1e-7))
    (y,) = run_node("QLinearConcat", Case(tiny, SEVEN, BYTES, tiny, SEVEN, axis=0))
    assert y.tolist() == BYTES.tolist()


@pytest.mark.parametrize(
    ("name", "case", "message"),
    [
        ("QLinearConcat", Case(ONE, SEVEN, BYTES, ONE, axis=0), "zero point after each"),
        ("QLinearSigmoid", Case(np.int32([1]), ONE, None, ONE), "int8 or uint8, not int32"),
        ("QLinearAdd", Case(BYTES / 2, ONE, None, BYTES, ONE, None, ONE), "are integers"),
        ("QGemm", Case(BYTES[0], ONE, SEVEN, BYTES, ONE, SEVEN), "takes matrices"),
        ("MatMulIntegerToFloat", Case(BYTES, BYTES, ONE, np.ones(3)), "b_scale of shape"),
    ],
)
def test_bad_nodes(name, case, message):
    with pytest.raises(ft.FixtensorError, match=message):
        run_node(name, case)
