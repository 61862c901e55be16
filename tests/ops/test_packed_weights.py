import numpy as np
import pytest
from hypothesis import strategies as st
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import fixtensor as ft
from fixtensor import ops
from support.operators import Case, Row, integers, sizes, table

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


def blocks_of(name):
    def cases(draw):
        (elements, size), rows = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]], draw(sizes(0, 2))
        blocks = draw(integers((2 * rows, size), dtype=np.uint8))
        blocks[:, list(EXPONENTS.get(name[5:], (1,)))] &= 0b1011_1111  # finite, and below 2
        if name == "gguf:mxfp4":
            blocks[:, 0] = blocks[:, 0] % 32 + 105
        return Case(blocks.ravel(), format=name, shape=[rows, 2 * elements])

    return cases


def any_format(names):
    return lambda draw: blocks_of(draw(st.sampled_from(names)))(draw)


test_against_floats = table(
    *(
        Row("DequantizePacked", blocks_of(name), units=0.5, label=name, formats=(ft.FP16x16W,))
        for name in GGUF_FORMATS
        if name not in CODEBOOK_FORMATS
    ),
    Row("DequantizePacked", any_format(["gguf:q4_0", "gguf:q5_1"]), units=0.5),
)


def test_refusals():
    block = ft.Tensor(np.full(18, 255, np.uint8))
    for name in CODEBOOK_FORMATS:
        with pytest.raises(NotImplementedError, match=name):
            ops.dequantize_packed(block, format=name, shape=[256])
    with pytest.raises(ValueError, match="takes 36 bytes"):
        ops.dequantize_packed(block, format="gguf:q4_0", shape=[64])
    with pytest.raises(ValueError, match="infinite or NaN"):
        ops.dequantize_packed(block, format="gguf:q4_0", shape=[32])
