"""Operators that ONNX Runtime and QONNX add to ONNX, each built from those that ONNX has.

Only models use them: `ft.ops` has the operators that they are made of. ONNX has no schemas for
them, so the loader checks a node against its function's annotations.
"""

from fixtensor.ops.vendors import (  # noqa: F401 (they only register themselves)
    activations,
    attention,
    block_quantized,
    grouped_attention,
    normalization,
    products,
    qlinear,
    qonnx,
    quantized_lstm,
    quantized_products,
)
