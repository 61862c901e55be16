"""Every path that the Cairo target imports is one that Orion has."""

import re

import numpy as np
import pytest

import fixtensor as ft
from support.small_models import declared, echo, one_node

TENSOR, NN = "orion::operators::tensor", "orion::operators::nn"
NARROW = {"FP8x23": "fp8x23", "FP16x16": "fp16x16", "FP32x32": "fp32x32", "FP64x64": "fp64x64"}
WIDE = {"FP8x23W": "fp8x23wide", "FP16x16W": "fp16x16wide"}
OPERATIONS = ("", "Add", "Sub", "Mul", "Div")

# From Orion's numbers.cairo, operators/tensor.cairo, operators/nn.cairo and their implementations.
IN_ORION = {
    *(f"{TENSOR}::{{TensorTrait, Tensor}}", f"{TENSOR}::BoolTensor", f"{NN}::NNTrait"),
    *(f"orion::numbers::{name}" for name in NARROW),
    *(f"orion::numbers::fixed_point::implementations::{m}::core::{n}" for n, m in WIDE.items()),
    *(f"{NN}::implementations::nn_{module}::{name}NN" for name, module in NARROW.items()),
    *(
        f"{TENSOR}::{name}Tensor{operation}"
        for name in ("FP8x23", "FP16x16", "FP32x32", "I8", "I32", "U32")
        for operation in OPERATIONS
    ),
    *(
        f"{TENSOR}::implementations::tensor_{module}::{name}Tensor{operation}"
        for name, module in (NARROW | WIDE).items()
        for operation in OPERATIONS
    ),
}
INPUTS = {"Add": 2, "Sub": 2, "Mul": 2, "Div": 2, "MatMul": 2, "Gemm": 3, "Abs": 1, "Relu": 1}


def imports(model, feed, dtype, folder):
    ft.vectors.export(ft.Session(model, dtype, "orion"), [feed], folder, target="cairo")
    texts = (path.read_text() for path in folder.rglob("*.cairo"))
    return {path for text in texts for path in re.findall(r"use (orion::.*);", text)}


@pytest.mark.parametrize("dtype", NARROW | WIDE)
def test_operators_in_each_format(dtype, tmp_path):
    found = set()
    for operator, count in INPUTS.items():
        feed = dict.fromkeys("abc"[:count], ((0.5,),))
        model = one_node(operator, *(declared(name, [1, 1]) for name in feed))
        found |= imports(model, feed, dtype, tmp_path / operator)
    assert found <= IN_ORION
    assert (f"{NN}::NNTrait" in found) == (dtype in NARROW)


def test_integers_and_bools(tmp_path):
    kinds = {"a": 2, "b": 3, "c": 7, "d": 9}  # ONNX's uint8, int8, int64 and bool
    model = echo(*(declared(name, [1], kind) for name, kind in kinds.items()))
    found = imports(model, dict.fromkeys(kinds, np.ones(1, bool)), "FP16x16", tmp_path / "v")
    assert len(found) == 5 and found <= IN_ORION
