"""Small ONNX models made on the spot."""

import numpy as np
from onnx import helper, numpy_helper


def value_info(name, array, shape=None):
    array = np.asarray(array)
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, kind, array.shape if shape is None else shape)


def make_model(nodes, inputs, outputs, constants=None, opset=21, ml_opset=3):
    """`inputs` maps names to sample arrays, or is a list of ValueInfoProtos; so is `outputs`,
    which may also list bare names."""
    if isinstance(inputs, dict):
        inputs = [value_info(name, array) for name, array in inputs.items()]
    if isinstance(outputs, dict):
        outputs = [value_info(name, array) for name, array in outputs.items()]
    outputs = [helper.make_empty_tensor_value_info(o) if isinstance(o, str) else o for o in outputs]
    weights = [numpy_helper.from_array(np.asarray(v), k) for k, v in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, weights)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", ml_opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)
