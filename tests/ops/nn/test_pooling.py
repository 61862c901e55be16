import itertools
import math

import gmpy2
import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from support import mpfr
from support.operators import Case, Row, integers, onnx_runtime, reals, shapes, sizes, table


def windows(draw, auto_pads=("NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")):
    """An input shape and attributes with which every window meets the image."""
    rank, auto_pad = draw(sizes(1, 3)), draw(st.sampled_from(auto_pads))
    kernel = [draw(sizes(1, 11 if rank == 1 else 3)) for _ in range(rank)]
    is_explicit = auto_pad == "NOTSET"
    # With automatic pads, ONNX Runtime ignores dilations and lets pads be negative.
    dilations = [draw(sizes(1, 2)) if is_explicit else 1 for _ in kernel]
    strides = [draw(sizes(1, 3 if is_explicit else taps)) for taps in kernel]
    spatial = [taps * gap + draw(sizes(0, 3)) for taps, gap in zip(kernel, dilations, strict=True)]
    attributes = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    if is_explicit:
        attributes["pads"] = [draw(sizes(0, taps - 1)) for taps in kernel * 2]
        attributes["ceil_mode"] = draw(sizes(0, 1))
    else:
        attributes["auto_pad"] = auto_pad
    return (draw(sizes(1, 2)), draw(sizes(1, 2)), *spatial), attributes


def max_case(draw, values=reals):
    shape, attributes = windows(draw)
    extras = {"outputs": draw(sizes(1, 2)), "storage_order": draw(sizes(0, 1))}
    return Case(draw(values(shape)), **attributes, **extras)


def byte_case(draw):
    # ONNX Runtime finds no index for a window that holds nothing but -128.
    return max_case(draw, lambda shape: integers(shape, -127, dtype=np.int8))


def average_case(draw, *auto_pads):
    shape, attributes = windows(draw, *auto_pads)
    return Case(draw(reals(shape)), **attributes, count_include_pad=draw(sizes(0, 1)))


def lp_case(draw, *auto_pads):
    shape, attributes = windows(draw, *auto_pads)
    return Case(draw(reals(shape)), **attributes, p=draw(sizes(1, 4)))


def global_case(draw):
    return Case(draw(reals(shapes(3, 5, 1, 3))))


def global_lp_case(draw):
    return Case(draw(reals(shapes(3, 5, 1, 3))), p=draw(sizes(1, 5)))


def unpool_case(draw):
    x = draw(reals(shapes(3, 4, 1, 3)))
    kernel, strides = ([draw(sizes(1, 3)) for _ in x.shape[2:]] for _ in range(2))
    shape = np.array([*x.shape[:2], *[9] * len(kernel)]) if draw(st.booleans()) else None
    indices = draw(integers(x.shape, 0, x.size - 1))
    return Case(x, indices, shape, kernel_shape=kernel, strides=strides)


def over_images(reduce):
    return lambda x, **attributes: reduce(x, tuple(range(2, x.ndim)), **attributes)


def global_norm(x, axes, p):
    return (abs(x) ** p).sum(axes, keepdims=True) ** (1 / p)


def pooled(reduce, x, kernel_shape, strides, dilations, pads, ceil_mode):
    """`reduce` gets each window's pixels, and its size with the declared pads."""
    axes = []
    for i, size in enumerate(x.shape[2:]):
        before, after, gap = pads[i], pads[i + x.ndim - 2], dilations[i]
        reach = (kernel_shape[i] - 1) * gap + 1
        overhang = strides[i] - 1 if ceil_mode else 0
        starts = range(-before, min(size + after - reach + overhang + 1, size), strides[i])
        axes.append([range(start, min(start + reach, size + after), gap) for start in starts])
    y = np.empty((*x.shape[:2], *map(len, axes)), object)
    for index in np.ndindex(y.shape):
        taps = list(itertools.product(*(axis[i] for axis, i in zip(axes, index[2:], strict=True))))
        inside = [t for t in taps if all(0 <= i < n for i, n in zip(t, x.shape[2:], strict=True))]
        y[index] = reduce([x[*index[:2], *tap] for tap in inside], len(taps))
    return y


def average(x, count_include_pad, **window):
    return pooled(lambda v, size: sum(v) / (size if count_include_pad else len(v)), x, **window)


def roots(powers, p):
    return mpfr.values(lambda value: gmpy2.rootn(value, p), powers)


def norm(x, p, **window):
    return roots(pooled(lambda values, _: sum(values), abs(x) ** p, **window), p)


def global_mean(x, axes):
    return x.sum(axes, keepdims=True) / math.prod(x.shape[2:])


def global_root(x, axes, p):
    return roots((abs(x) ** p).sum(axes, keepdims=True), p)


def pool_row(name, cases, bits):
    def with_explicit_pads(draw):
        return cases(draw, ["NOTSET"])

    options = {"bits": bits, "bit_cases": with_explicit_pads, "compiled": True}
    return Row(name, cases, units=0.5, oracle=onnx_runtime, **options)


test_rows = table(
    Row("MaxPool", max_case, units=0, oracle=onnx_runtime),
    Row("MaxPool", byte_case, units=0, oracle=onnx_runtime, label="int8"),
    pool_row("AveragePool", average_case, average),
    pool_row("LpPool", lp_case, norm),
    Row(
        "GlobalMaxPool",
        global_case,
        units=0,
        oracle=over_images(lambda x, a: x.max(a, keepdims=True)),
    ),
    Row("GlobalAveragePool", global_case, units=0.5, bits=over_images(global_mean), compiled=True),
    Row(
        "GlobalLpPool",
        global_lp_case,
        units=0.5,
        oracle=over_images(global_norm),
        bits=over_images(global_root),
        compiled=True,
    ),
    Row("MaxUnpool", unpool_case, units=0),
)


def line(*values, dtype=ft.FP16x16):
    return ft.Tensor([[values]], dtype)


@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP64x64])
def test_max_pool_takes_infinities_and_never_picks_padding(dtype, engine):
    x = line(-math.inf, -math.inf, -3, math.inf, dtype=dtype)
    y, indices = ops.max_pool(x, kernel_shape=[2], pads=[1, 1], outputs=2)
    assert y.identical(line(-math.inf, -math.inf, -3, math.inf, math.inf, dtype=dtype))
    assert indices.tolist() == [[[0, 0, 2, 3, 3]]]


def test_an_average_whose_sum_does_not_fit_is_right():
    x = line(60000, 60001, 60005)
    assert ops.average_pool(x, kernel_shape=[3]).identical(line(60002))


def test_automatic_pads_allow_for_dilations():
    y = ops.max_pool(line(1, 5, 2, 4), kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER")
    assert y.identical(line(5, 2, 5, 2))


def test_an_empty_batch_stays_empty():
    x, window = ft.Tensor(np.zeros((0, 2, 4)), ft.FP16x16), {"kernel_shape": [2], "pads": [1, 0]}
    results = *ops.max_pool(x, outputs=2, **window), ops.average_pool(x, **window)
    assert {y.shape for y in (*results, ops.lp_pool(x, p=3, **window))} == {x.shape}


X = line(1, 2, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.max_pool(X, kernel_shape=[2], pads=[2, 0]), "only padding"),
        (lambda: ops.average_pool(X, kernel_shape=[1], pads=[0, 1]), "only padding"),
        (lambda: ops.max_pool(X, kernel_shape=[9]), "does not fit"),
        (lambda: ops.max_pool(X, kernel_shape=[2, 2]), "kernel_shape must be 1"),
        (lambda: ops.max_pool(X[0], kernel_shape=[]), "at least 3 axes"),
        (lambda: ops.max_pool(line(1, math.nan), kernel_shape=[2]), "NaN at index"),
        (lambda: ops.average_pool(X, kernel_shape=[2], pads=[2**40, 0]), "above the limit"),
        (lambda: ops.lp_pool(X, kernel_shape=[2], p=0), "positive integer"),
        (lambda: ops.global_lp_pool(X, p=10**9), "above the limit"),
        (lambda: ops.max_unpool(X, ft.Tensor([[[0, 1, 4]]]), kernel_shape=[2]), r"in \[0, 4\)"),
        (lambda: ops.max_unpool(X, ft.Tensor([0]), kernel_shape=[2]), "must have the shape"),
        (lambda: ops.max_unpool(X, X, kernel_shape=[2]), "indices must be integers"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ft.FixtensorError, match=message):
        call()


def test_padding_loses_to_small_maxima_though_the_input_has_a_long_minimum(engine):
    """A window is reduced an axis at a time, and the first leaves only short values."""
    raw = np.full((1, 1, 4, 4), -5)
    raw[0, 0, 1, 1] = 1000 - 2**40
    x = ft.Tensor.from_raw(raw, ft.FP32x32)
    assert (ft.ops.max_pool(x, kernel_shape=[3, 3], pads=[1, 1, 1, 1]).raw == -5).all()


@pytest.mark.parametrize("counts_pads", [0, 1])
def test_a_window_may_be_far_larger_than_the_image(counts_pads):
    values = np.random.default_rng(0).integers(-99, 0, (1, 1280, 7, 6))
    x, window = ft.Tensor(values * 63, ft.FP16x16), {"ceil_mode": 1, "pads": [0, 0, 2, 1]}
    window |= {"kernel_shape": [1280, 1280], "strides": [1280, 1280]}
    means = ops.average_pool(x * 2, count_include_pad=counts_pads, **window)
    assert (means.numpy()[..., 0, 0] == values.sum((2, 3)) * (2 if counts_pads else 3)).all()
    largest, places = ops.max_pool(x, outputs=2, **window)
    assert (largest.numpy()[..., 0, 0] == values.max((2, 3)) * 63).all()
    assert (places.raw.ravel() % 42 == values.reshape(1280, 42).argmax(1)).all()
