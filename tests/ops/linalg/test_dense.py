"""MatMul, Gemm and Conv, against floats and against Fractions."""

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from support.operators import (
    Case,
    Parameter,
    Row,
    Weights,
    broadcastable,
    integers,
    onnx_runtime,
    reals,
    sizes,
    table,
)
from support.oracle import ROUND, to_bits
from support.windows import correlated


def matmul_shapes(draw):
    (a, b), (n, k, m) = draw(broadcastable()), (draw(sizes(0)) for _ in range(3))
    return draw(st.sampled_from([(*a, n, k), (k,)])), draw(st.sampled_from([(*b, k, m), (k,)]))


def matmul(draw):
    return Case(*(draw(reals(shape)) for shape in matmul_shapes(draw)))


def integer_matmul(draw):
    return Case(*(draw(integers(shape, dtype=np.int32)) for shape in matmul_shapes(draw)))


def gemm(draw):
    n, k, m = (draw(sizes()) for _ in range(3))
    trans_a, trans_b = draw(sizes(0, 1)), draw(sizes(0, 1))
    bias = draw(st.none() | reals(st.sampled_from([(), (m,), (n, 1), (n, m)])).map(Weights))
    factors = {name: draw(st.none() | st.floats(-2, 2, width=32)) for name in ("alpha", "beta")}
    a, b = draw(reals((k, n) if trans_a else (n, k))), draw(reals((m, k) if trans_b else (k, m)))
    return Case(a, Weights(b), bias, transA=trans_a, transB=trans_b, **factors)


def conv(draw, ranks=(1, 3)):
    rank, group = draw(sizes(*ranks)), draw(sizes(1, 2))
    batch, channels, filters = (draw(sizes(1, 2)) for _ in range(3))

    def each(low, high, count=rank):
        return [draw(sizes(low, high)) for _ in range(count)]

    auto_pad = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    explicit = {"pads": each(0, 2, 2 * rank), "dilations": each(1, 2)}
    return Case(
        draw(reals((batch, channels * group, *each(5, 6)), -1, 1)),
        Weights(draw(reals((filters * group, channels, *each(1, 3)), -1, 1))),
        draw(st.none() | reals((filters * group,)).map(Weights)),
        strides=each(1, 2),
        group=group,
        **(explicit if auto_pad == "NOTSET" else {"auto_pad": auto_pad}),
    )


def batched_gemm(draw):
    rows, trans_a = draw(st.sampled_from([(3,), (2, 3, 3)])), draw(sizes(0, 1))
    return Case(draw(reals(rows)), draw(reals((3, 2))), draw(reals((2,))), transA=trans_a)


def product_rule(fmt, arithmetic):
    if arithmetic.products == "exact":
        return np.multiply
    return lambda a, b: to_bits(a * b, fmt.frac_bits, arithmetic.rounding)


def biased(sums, bias, place, fmt, arithmetic):
    if place == "after":
        return sum(to_bits(term, fmt.frac_bits, arithmetic.rounding) for term in (sums, bias))
    return sums + bias


def multiplied(a, b, fmt, arithmetic):
    columns = b[:, None] if b.ndim == 1 else b
    terms = product_rule(fmt, arithmetic)(np.atleast_2d(a)[..., None], columns[..., None, :, :])
    return terms.sum(-2).reshape(np.matmul(np.empty(a.shape, bool), np.empty(b.shape, bool)).shape)


def affine(a, b, c, *, transA, transB=0, alpha=1, beta=1, fmt, arithmetic):
    a, b = a.mT if transA and a.ndim > 1 else a, b.T if transB else b
    sums = alpha * multiplied(a, b, fmt, arithmetic)
    return biased(sums, 0 if c is None else beta * c, arithmetic.gemm_bias, fmt, arithmetic)


def convolved(x, w, b, *, fmt, arithmetic, **window):
    sums = correlated(x, w, product_rule(fmt, arithmetic), **window)
    bias = 0 if b is None else b.reshape(-1, *[1] * (x.ndim - 2))
    return biased(sums, bias, arithmetic.conv_bias, fmt, arithmetic)


def wide_gemm(draw):
    bias = Parameter(draw(reals((3,))))
    return Case(draw(reals((4, 2))), Weights(draw(reals((2, 3)))), bias, transA=0)


def wide_conv(draw):
    x, w = draw(reals((1, 2, 5))), Weights(draw(reals((2, 2, 2))))
    return Case(x, w, Parameter(draw(reals((2,)))))


def with_wide_bias(definition):
    def bits(x, w, bias, *, fmt, arithmetic, **attributes):
        bias = to_bits(bias, 2 * fmt.frac_bits, arithmetic.conversion)
        return definition(x, w, bias, fmt=fmt, arithmetic=arithmetic, **attributes)

    return bits


PRODUCTS = {"products": ("exact", "exact", "rounded"), "conversion": tuple(ROUND)}
PLACES = ("before", "after")
GEMM, CONV = PRODUCTS | {"gemm_bias": PLACES}, PRODUCTS | {"conv_bias": PLACES}
WIDE = PRODUCTS | {"gemm_bias": ("wide",), "conv_bias": ("wide",)}

test_rows = table(
    Row("MatMul", matmul, units=0.5, bits=multiplied, choices=PRODUCTS),
    Row("MatMul", integer_matmul, units=0, label="integers"),
    Row("Gemm", gemm, units=0.5, bits=affine, choices=GEMM),
    Row("Gemm", batched_gemm, units=0.5, bits=affine, choices=GEMM, label="batches"),
    Row("Gemm", wide_gemm, bits=with_wide_bias(affine), choices=WIDE, label="wide"),
    Row(
        "Conv",
        conv,
        units=0.5,
        oracle=onnx_runtime,
        bits=convolved,
        bit_cases=lambda draw: conv(draw, ranks=(1, 2)),
        choices=CONV,
    ),
    Row("Conv", wide_conv, bits=with_wide_bias(convolved), choices=WIDE, label="wide"),
)


@pytest.mark.parametrize("arithmetic", ["nearest", "orion", "ezkl"])
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("matmul", [(2, 3), (2, 3)]),
        ("gemm", [(2, 3), (3,)]),
        ("gemm", [(1, 3), (3, 2), (2, 2)]),
        ("conv", [(1, 2, 4, 4), (1, 3, 2, 2)]),
        ("conv", [(1, 2, 4, 4), (1, 2, 2, 2), (2,)]),
    ],
)
def test_shapes_that_do_not_fit_are_refused(name, shapes, arithmetic):
    with ft.arithmetic(arithmetic), pytest.raises(ValueError) as caught:
        getattr(ft.ops, name)(*(ft.Tensor(np.ones(shape), ft.FP16x16) for shape in shapes))
    assert isinstance(caught.value, ft.FixtensorError)
