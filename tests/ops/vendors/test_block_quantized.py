import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from support.operators import (
    Case,
    Parameter,
    Weights,
    axes_of,
    integers,
    one_node_model,
    reals,
    shapes,
    sizes,
    table,
)
from support.vendors import (
    ROOMY_FORMATS,
    codes,
    in_format,
    maybe,
    microsoft,
    or_zero,
    run_node,
    scale,
    whole,
)

BITS = st.sampled_from([4, 8, 2])


def unpacked(packed, bits):
    digits = [whole(packed) // 2**shift % 2**bits for shift in range(0, 8, bits)]
    return np.stack(digits, -1).reshape(*packed.shape[:-1], -1)


def columns(draw, suits_onnx_runtime=True):
    depth, width, bits = draw(st.sampled_from([40, 16, 5, 64])), draw(sizes(1, 3)), draw(BITS)
    block = draw(st.sampled_from([16, 32]))
    blocks = -(-depth // block)
    zero_points = {
        "packed": lambda: Weights(codes(draw, (width, -(-blocks * bits // 8)), np.uint8)),
        "none": lambda: None,
        "real": lambda: Parameter(np.float32(draw(reals((width, blocks), 0, 15)))),
    }
    kind, may_reorder = draw(st.sampled_from(list(zero_points))), True
    if suits_onnx_runtime:
        # It has real zero points and g_idx only for four bits, and with g_idx drops packed ones.
        kind = kind if bits == 4 or kind != "real" else "packed"
        may_reorder = bits == 4 and depth % block == 0 and kind != "packed"
    groups = integers((depth,), 0, blocks - 1, np.int32).map(Weights)
    return Case(
        draw(reals((*draw(shapes(1, 2, 1, 2)), depth), -1, 1)),
        Weights(codes(draw, (width, blocks, block * bits // 8), np.uint8)),
        scale(draw, (width, blocks), 2.0**-bits, has_ties=True),
        zero_points[kind](),
        maybe(draw, groups) if may_reorder else None,
        maybe(draw, reals((width,))),
        K=depth,
        N=width,
        bits=bits,
        block_size=block,
    )


def product(a, b, scales, zeros, groups, bias, K, N, bits, block_size, fmt, arithmetic):
    groups = np.arange(K) // block_size if groups is None else groups
    if zeros is None:
        zeros = np.full(scales.shape, 2 ** (bits - 1), object)
    zeros = zeros if zeros.dtype == object else unpacked(zeros, bits)
    weights = (unpacked(b.reshape(N, -1), bits)[:, :K] - zeros[:, groups]) * scales[:, groups]
    return a @ in_format(weights, fmt, arithmetic).T + or_zero(bias)


def weights_error(case):
    return 0.5 + 0.5 * np.abs(case.inputs[0]).sum(-1, keepdims=True)


def picked(draw, shape, axis, **attributes):
    indices = draw(integers(shapes(0, 2, 1, 2), -shape[axis] - 1, shape[axis]))
    return indices, {"gather_axis": axis, "block_size": 16, **attributes}


def table_of_bytes(draw):
    outer, length, bits = draw(shapes(1, 2, 1, 3)), draw(st.sampled_from([48, 16, 24])), draw(BITS)
    blocks = -(-length // 16)
    indices, attributes = picked(draw, outer, 0, bits=bits, quantize_axis=len(outer))
    zeros = Weights(codes(draw, (*outer, -(-blocks * bits // 8)), np.uint8))
    data = Weights(codes(draw, (*outer, length * bits // 8), np.uint8))
    scales = scale(draw, (*outer, blocks), has_ties=True)
    return Case(data, indices, scales, maybe(draw, st.just(zeros)), **attributes)


def table_of_nibbles(draw):
    shape = list(draw(shapes(2, 3, 1, 2)))
    blocked, dtype = (
        draw(axes_of(len(shape))),
        draw(st.sampled_from([ml_dtypes.int4, ml_dtypes.uint4])),
    )
    by_block = shape.copy()
    shape[blocked], by_block[blocked] = 20, 2
    limits = ml_dtypes.iinfo(dtype)
    data, zeros = (
        Weights(draw(integers(tuple(s), limits.min, limits.max)).astype(dtype))
        for s in (shape, by_block)
    )
    indices, attributes = picked(draw, shape, draw(axes_of(len(shape))), quantize_axis=blocked)
    scales = scale(draw, tuple(by_block), has_ties=True)
    return Case(data, indices, scales, maybe(draw, st.just(zeros)), **attributes)


def gathered(data, indices, scales, zeros, gather_axis, quantize_axis, block_size, bits=4):
    is_packed = data.dtype == np.uint8
    read = (lambda values: unpacked(values, bits)) if is_packed else whole
    data = read(data)
    blocks = np.arange(data.shape[quantize_axis]) // block_size
    zeros = (
        is_packed * 2 ** (bits - 1) if zeros is None else read(zeros).take(blocks, quantize_axis)
    )
    values = (data - zeros) * scales.take(blocks, quantize_axis)
    size = values.shape[gather_axis]
    padded = np.concatenate([values, 0 * values.take([0], gather_axis)], gather_axis)
    return padded.take(np.where(abs(2 * indices + 1) < 2 * size, indices % size, size), gather_axis)


test_rows = table(
    microsoft(
        "MatMulNBits",
        columns,
        units=weights_error,
        bits=product,
        bit_cases=lambda draw: columns(draw, suits_onnx_runtime=False),
        bit_formats=ROOMY_FORMATS,
    ),
    microsoft("GatherBlockQuantized", table_of_bytes, units=0.5, bits=gathered, label="bytes"),
    microsoft("GatherBlockQuantized", table_of_nibbles, units=0.5, bits=gathered, label="nibbles"),
)


def sixteen_by_one(*changed, **attributes):
    inputs = [np.ones((1, 16)), Weights(np.full((1, 1, 8), 0xA9, np.uint8)), Parameter(np.ones(1))]
    for position, value in changed:
        inputs += [None] * (position + 1 - len(inputs))
        inputs[position] = value
    return Case(*inputs, **{"K": 16, "N": 1, "block_size": 16} | attributes)


def test_the_weights_are_one_constant_of_one_product():
    model, feed = one_node_model(microsoft("MatMulNBits", None), sixteen_by_one())
    session = ft.Session(model)
    steps = [line.split(" = ")[1] for line in session.explain(feed).splitlines() if " = " in line]
    assert [step.split("(")[0].split()[0] for step in steps[:3]] == [
        "input",
        "constant",
        "contract",
    ]
    assert session.run(None, feed)[0].tolist() == [[8 * 1 + 8 * 2]]


def test_weights_may_be_fed():
    case = sixteen_by_one((1, np.full((1, 1, 8), 0xA9, np.uint8)), (2, np.array([0.5])))
    assert run_node("MatMulNBits", case)[0].tolist() == [[12]]


def test_a_projection_that_is_left_out_gives_the_bias():
    case = sixteen_by_one((1, np.zeros((0, 1, 8), np.uint8)), (5, np.array([3.0])))
    assert run_node("MatMulNBits", case)[0].tolist() == [[3]]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (sixteen_by_one(bits=3), "bits must be 2, 4 or 8"),
        (sixteen_by_one(block_size=24), "a power of two"),
        (sixteen_by_one(K=15), "does not fit a matrix of 15 by 1"),
        (sixteen_by_one(N=2), "B of shape .* cannot fill"),
        (sixteen_by_one(weight_prepacked=1), "quantise without weight_prepacked"),
        (sixteen_by_one((1, np.ones((1, 1, 8)))), "packed into uint8"),
        (sixteen_by_one((2, np.ones(2))), "scales of shape"),
        (sixteen_by_one((3, np.ones(2, np.uint8))), "zero_points of shape"),
        (sixteen_by_one((4, np.ones(16, np.int32))), r"g_idx must lie in \[0, 1\)"),
    ],
)
def test_bad_blocks(case, message):
    with pytest.raises(ft.FixtensorError, match=message):
        run_node("MatMulNBits", case)
