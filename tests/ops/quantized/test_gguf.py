import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import fixtensor as ft
from fixtensor import ops
from support.operators import Case, Row, check_bits, integers, reference, sizes, table
from support.oracle import rationals

CODEBOOK_FORMATS = [
    name for name in GGUF_FORMATS if name[:8] in ("gguf:iq1", "gguf:iq2", "gguf:iq3")
]

# The bytes that hold the exponents of a block's scales, where these are not just byte 1.
EXPONENTS = {
    **dict.fromkeys(("q4_1", "q5_1", "q4_k", "q5_k"), (1, 3)),
    "q2_k": (81, 83),
    "q3_k": (109,),
    "q6_k": (209,),
    "q8_k": (3,),
    "tq1_0": (53,),
    "tq2_0": (65,),
    "mxfp4": (),
    "nvfp4": (),
}


def blocks_of(name, least_rows=0):
    def cases(draw):
        (elements, size), rows = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]], draw(sizes(least_rows, 2))
        blocks = draw(integers((2 * rows, size), dtype=np.uint8))
        blocks[:, list(EXPONENTS.get(name[5:], (1,)))] &= 0b1011_1111  # finite, and below 2
        if name == "gguf:mxfp4":
            blocks[:, 0] = blocks[:, 0] % 32 + 105
        return Case(blocks.ravel(), format=name, shape=[rows, 2 * elements])

    return cases


def any_format(names):
    return lambda draw: blocks_of(draw(st.sampled_from(names)))(draw)


def unpacked(x, format, shape):
    """Values are linear in a block's scales, and the reference is exact where those are 0 or 1."""

    def decoded(blocks):
        case = Case(blocks.ravel(), format=format, shape=shape)
        return rationals(reference(ANY_FORMAT, case)[0]).reshape(len(blocks), elements)

    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[format]]
    blocks, scale = x.reshape(-1, size), np.dtype("<f4" if format == "gguf:q8_k" else "<f2")
    fields = [slice(end + 1 - scale.itemsize, end + 1) for end in EXPONENTS.get(format[5:], (1,))]
    if not fields:  # its scales have so few bits that float32 holds every product
        return decoded(blocks).reshape(shape)
    values = 0
    for chosen in fields:
        unit = blocks.copy()
        for field in fields:
            unit[:, field] = np.array([field is chosen], scale).view(np.uint8)
        values = values + rationals(blocks[:, chosen].copy().view(scale)) * decoded(unit)
    return values.reshape(shape)


SUPPORTED = [name for name in GGUF_FORMATS if name not in CODEBOOK_FORMATS]
ANY_FORMAT = Row(
    "DequantizePacked",
    any_format(["gguf:q4_0", "gguf:q5_1"]),
    units=0.5,
    bits=unpacked,
    bit_cases=any_format(SUPPORTED),
)

test_rows = table(
    *(
        Row("DequantizePacked", blocks_of(name), units=0.5, label=name, formats=(ft.FP16x16W,))
        for name in SUPPORTED
    ),
    ANY_FORMAT,
)


@pytest.mark.parametrize("name", SUPPORTED)
@settings(max_examples=2)
@given(data=st.data())
def test_every_layout_bit_for_bit(name, data):
    check_bits(ANY_FORMAT, blocks_of(name, least_rows=1)(data.draw), ft.FP32x32, "floor")


def test_refusals():
    block = ft.Tensor(np.full(18, 255, np.uint8))
    for name in CODEBOOK_FORMATS:
        with pytest.raises(NotImplementedError, match=name):
            ops.dequantize_packed(block, format=name, shape=[256])
    with pytest.raises(ValueError, match="takes 36 bytes"):
        ops.dequantize_packed(block, format="gguf:q4_0", shape=[64])
    with pytest.raises(ValueError, match="infinite or NaN"):
        ops.dequantize_packed(block, format="gguf:q4_0", shape=[32])
