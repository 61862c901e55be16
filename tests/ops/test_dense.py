"""MatMul, Gemm and Conv, against floats and against Fractions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import testing
from support.operators import (
    Case,
    Row,
    Weights,
    broadcastable,
    integers,
    onnx_runtime,
    reals,
    sizes,
    table,
)
from support.oracle import fractions, rounded_raw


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


def conv(draw):
    rank, group = draw(sizes(1, 3)), draw(sizes(1, 2))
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


test_against_floats = table(
    Row("MatMul", matmul, units=0.5),
    Row("MatMul", integer_matmul, units=0, label="integers"),
    Row("Gemm", gemm, units=0.5),
    Row("Gemm", batched_gemm, units=0.5, label="batches"),
    Row("Conv", conv, units=0.5, oracle=onnx_runtime),
)


@given(st.data(), testing.formats(), testing.roundings())
def test_gemm_is_rounded_once(data, dtype, rounding):
    a, b, c = (data.draw(testing.tensors(dtype, s, max_value=8)) for s in [(2, 3), (3, 2), (2,)])
    with ft.arithmetic(rounding=rounding):
        result = ft.ops.gemm(a, b, c, alpha=0.75, beta=-1.5)
    expected = fractions(a) @ fractions(b) * 3 / 4 - fractions(c) * 3 / 2
    assert result.raw.tolist() == rounded_raw(expected, dtype, rounding).tolist()


@given(st.data(), testing.formats(), testing.roundings())
def test_conv_is_rounded_once(data, dtype, rounding):
    shapes = [(1, 2, 4), (2, 2, 2), (2,)]
    x, w, b = (data.draw(testing.tensors(dtype, shape, max_value=8)) for shape in shapes)
    with ft.arithmetic(rounding=rounding):
        result = ft.ops.conv(x, w, b)
    sums = [(fractions(x)[0, :, i : i + 2] * fractions(w)).sum((1, 2)) for i in range(3)]
    expected = rounded_raw(np.array(sums) + fractions(b), dtype, rounding).T
    assert result.raw[0].tolist() == expected.tolist()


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
