import itertools
import math

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from support import mpfr
from support.operators import (
    Case,
    Row,
    Weights,
    integers,
    onnx_runtime,
    reals,
    shapes,
    sizes,
    table,
)
from support.oracle import to_bits


def maybe(draw, shape):
    return draw(reals(shape)) if draw(st.booleans()) else None


def geometry(draw, rank):
    """A kernel, image sizes that hold it, the attributes, and the window's steps."""
    kernel, strides, dilations = (np.array(draw(shapes(rank, rank, 1, n))) for n in (3, 3, 2))
    pads = np.array(draw(shapes(2 * rank, 2 * rank, 0, 1)))
    reach = (kernel - 1) * dilations + 1
    image = reach + draw(shapes(rank, rank, 0, 2))
    steps = (image + pads[:rank] + pads[rank:] - reach) // strides + 1
    window = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}
    return kernel.tolist(), image.tolist(), window, steps.tolist()


def transpose_case(draw):
    kernel, _, window, steps = geometry(draw, draw(sizes(1, 2)))
    group, inputs, filters = draw(shapes(3, 3, 1, 2))
    x = draw(reals((draw(sizes(1, 2)), group * inputs, *[count + 2 for count in steps])))
    w = Weights(draw(reals((group * inputs, filters, *kernel))))
    extra = [draw(sizes(0, stride - 1)) for stride in window["strides"]]
    return Case(x, w, maybe(draw, (group * filters,)), group=group, output_padding=extra, **window)


def automatic_transpose_case(draw):
    x, w = draw(reals((1, 2, 3, 4))), draw(reals((2, 2, *draw(shapes(2, 2, 2, 4)))))
    strides = list(draw(shapes(2, 2, 1, 2)))
    auto_pad = draw(st.sampled_from(["SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET"]))
    shape = [3 * strides[0], 4 * strides[1]] if auto_pad == "NOTSET" else None
    return Case(x, w, strides=strides, auto_pad=auto_pad, output_shape=shape)


def blocks_case(draw):
    block, image, window, steps = geometry(draw, draw(sizes(2, 3)))
    x = draw(reals((draw(sizes(1, 2)), draw(sizes(1, 2)) * math.prod(block), math.prod(steps))))
    return Case(x, np.array(image), np.array(block), **window)


def deform_case(draw, ranks=(1, 2)):
    rank = draw(sizes(*ranks))
    kernel, image, window, steps = geometry(draw, rank)
    batch, group, offset_group = draw(shapes(3, 3, 1, 2))
    taps = offset_group * math.prod(kernel)
    return Case(
        draw(reals((batch, 2, *image))),
        Weights(draw(reals((2, 2 // group, *kernel)))),
        draw(reals((batch, taps * rank, *steps), -2, 2)),
        maybe(draw, (2,)),
        maybe(draw, (batch, taps, *steps)),
        group=group,
        offset_group=offset_group,
        **window,
    )


def causal_case(draw):
    batch, channels, taps, dilation = draw(shapes(4, 4, 1, 3))
    return Case(
        draw(reals((batch, channels, draw(sizes(0, 4))))),
        Weights(draw(reals((channels, 1, taps)))),
        maybe(draw, (channels,)),
        maybe(draw, (batch, channels, (taps - 1) * dilation)),
        activation=draw(st.sampled_from(["none", "silu"])),
        dilation=dilation,
        outputs=2,
    )


def grouped_case(draw):
    tokens, picks, inner, width = draw(shapes(4, 4, 0, 3))
    groups, transposed = draw(sizes(1, 3)), draw(sizes(0, 1))
    weights = draw(reals((groups, width, inner) if transposed else (groups, inner, width)))
    indices, bias = draw(integers((tokens, picks), 0, groups - 1)), maybe(draw, (groups, width))
    return Case(draw(reals((tokens, inner))), Weights(weights), indices, bias, transB=transposed)


def grouped(x, weights, indices, bias, transB):
    y = np.zeros((*indices.shape, weights.shape[1 if transB else 2]), x.dtype)
    for (token, pick), group in np.ndenumerate(indices):
        y[token, pick] = x[token] @ (weights[group].T if transB else weights[group])
    return y if bias is None else y + bias[indices]


def with_bias(y, bias):
    return y if bias is None else (y.swapaxes(1, -1) + bias).swapaxes(1, -1)


def transposed(x, w, bias, group, output_padding, strides, dilations, pads):
    rank, kernel, filters = x.ndim - 2, w.shape[2:], w.shape[1]
    full = (np.array(x.shape[2:]) - 1) * strides + (np.array(kernel) - 1) * dilations + 1
    y = np.zeros((len(x), group * filters, *(full + output_padding)), object)
    for channel, *pixel in np.ndindex(x.shape[1:]):
        first = channel // (len(w) // group) * filters
        for tap in np.ndindex(kernel):
            place = np.multiply(pixel, strides) + np.multiply(tap, dilations)
            products = np.outer(x[:, channel, *pixel], w[channel, :, *tap])
            y[:, first : first + filters, *place] += products
    crop = [slice(pads[i], y.shape[2 + i] - pads[rank + i]) for i in range(rank)]
    return with_bias(y[..., *crop], bias)


def linear_sample(plane, position):
    corners = itertools.product(*[(math.floor(at), math.floor(at) + 1) for at in position])
    return sum(
        plane[corner] * math.prod(1 - abs(at - i) for at, i in zip(position, corner, strict=True))
        for corner in corners
        if all(0 <= i < size for i, size in zip(corner, plane.shape, strict=True))
    )


def deformed(x, w, offset, bias, mask, group, offset_group, strides, dilations, pads):
    rank, kernel, steps = x.ndim - 2, w.shape[2:], offset.shape[2:]
    offset = offset.reshape(len(x), offset_group, *kernel, rank, *steps)
    mask = np.ones(offset.size // rank, object) if mask is None else mask
    mask = mask.reshape(len(x), offset_group, *kernel, *steps)
    y = np.zeros((len(x), len(w), *steps), object)
    for image, output, *step in np.ndindex(y.shape):
        for member, *tap in np.ndindex(w.shape[1:]):
            channel = output // (len(w) // group) * w.shape[1] + member
            mover = image, channel // (x.shape[1] // offset_group), *tap
            usual = np.multiply(step, strides) + np.multiply(tap, dilations) - pads[:rank]
            value = linear_sample(
                x[image, channel], usual.astype(object) + offset[*mover, :, *step]
            )
            y[image, output, *step] += value * mask[*mover, *step] * w[output, member, *tap]
    return with_bias(y, bias)


def causal(x, weight, bias, past, activation, dilation, fmt):
    length, history = x.shape[2], (weight.shape[2] - 1) * dilation
    past = np.zeros((*x.shape[:2], history), object) if past is None else past
    signal = np.concatenate([past, x], 2)
    taps = range(weight.shape[2])
    z = with_bias(
        sum(signal[..., j * dilation :][..., :length] * weight[..., j] for j in taps), bias
    )
    if activation == "silu":
        z = z * to_bits(mpfr.values("sigmoid", z), fmt.magnitude_bits + 2)
    return z, signal[..., length:]


def summed_blocks(x, image, block, strides, dilations, pads):
    rank, taps = len(image), math.prod(block)
    steps = (image + pads[:rank] + pads[rank:] - (block - 1) * dilations - 1) // strides + 1
    blocks = x.reshape(len(x), x.shape[1] // taps, *block, *steps)
    y = np.zeros((*blocks.shape[:2], *image), object)
    for tap, step in itertools.product(np.ndindex(*block), np.ndindex(*steps)):
        place = np.multiply(step, strides) + np.multiply(tap, dilations) - pads[:rank]
        if np.all((place >= 0) & (place < image)):
            y[..., *place] += blocks[..., *tap, *step]
    return y


test_rows = table(
    Row(
        "ConvTranspose",
        transpose_case,
        units=0.5,
        oracle=onnx_runtime,
        bits=transposed,
        compiled=True,
    ),
    Row("ConvTranspose", automatic_transpose_case, units=0.5, oracle=onnx_runtime, label="auto"),
    Row("Col2Im", blocks_case, units=0, bits=summed_blocks),
    Row(
        "DeformConv",
        lambda draw: deform_case(draw, (2, 2)),
        units=0.5,
        oracle=onnx_runtime,
        noise=2e-4,
        bits=deformed,
        bit_cases=deform_case,
        compiled=True,
    ),
    # The oracle's silu is float32.
    Row("CausalConvWithState", causal_case, units=0.7, noise=1e-6, bits=causal, compiled=True),
    Row("GroupedMatMul", grouped_case, units=0.5, oracle=grouped, bits=grouped, compiled=True),
)


@pytest.mark.parametrize(("steps", "stride", "dilation"), [(9000, 1, 4096), (1, 2**30, 1)])
def test_conv_transpose_takes_memory_by_the_size_of_its_result(steps, stride, dilation):
    x, expected = np.arange(steps) % 7 + 1, np.zeros(steps + 2 * dilation)
    for tap, weight in enumerate([1, -2, 3]):
        expected[tap * dilation :][:steps] += weight * x
    x, w = ft.Tensor([[x]], ft.FP16x16), ft.Tensor([[[1, -2, 3]]], ft.FP16x16)
    with ft.limits(elements=6 * len(expected)):
        y = ops.conv_transpose(x, w, strides=[stride], dilations=[dilation])
    assert (y.numpy() == expected).all()


def test_conv_transpose_rounds_each_product_where_the_arithmetic_says_so():
    x, w = ft.Tensor.from_raw([[[1, 1]]], ft.FP16x16), ft.Tensor([[[0.5, 0.5]]], ft.FP16x16)
    assert ops.conv_transpose(x, w).raw.tolist() == [[[0, 1, 0]]]
    with ft.arithmetic(products="rounded"):
        assert ops.conv_transpose(x, w).raw.tolist() == [[[0, 0, 0]]]


X = ft.Tensor(np.ones((1, 1, 3)), ft.FP16x16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.conv_transpose(X, X, group=2), "do not fit"),
        (lambda: ops.conv_transpose(X, X, X[0, 0]), "bias must have the shape"),
        (lambda: ops.conv_transpose(X, X, pads=[3, 3]), "crop more"),
        (lambda: ops.conv_transpose(X, X, strides=[2**30]), "above the limit"),
        (lambda: ops.col2im(X, [4], [1]), "need an input of shape"),
        (lambda: ops.deform_conv(X, X, X), "offset must have the shape"),
        (lambda: ops.deform_conv(X, X, X, offset_group=2), "offset groups"),
        (lambda: ops.causal_conv_with_state(X, X, None, X), "past_state must have the shape"),
        (lambda: ops.causal_conv_with_state(X, X, dilation=2**30), "above the limit"),
        (lambda: ops.grouped_mat_mul(X[0], X, [[-1]], transB=1), "group_indices must lie in"),
        (lambda: ops.grouped_mat_mul(X[0], X, [[0]]), "do not fit"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ft.FixtensorError, match=message):
        call()
