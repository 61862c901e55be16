"""Writes the model that the Circom and Noir examples prove, y = Relu(x @ w + b), and samples.

Usage: python dense_relu.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WEIGHTS = {"w": [[0.7, -1.2], [0.35, 0.9], [-0.6, 0.15]], "b": [0.1, -0.3]}
SAMPLES = [[1.1, 0.4, -0.7], [-0.9, 2.3, 0.05], [0.3, 1.9, -2.2], [-1.7, -2.6, 3.3]]


def dense_relu() -> onnx.ModelProto:
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["x", "w", "b"], ["h"], "dense"),
            helper.make_node("Relu", ["h"], ["y"], "relu"),
        ],
        "dense_relu",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 2])],
        [numpy_helper.from_array(np.array(v, np.float32), name) for name, v in WEIGHTS.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(dense_relu(), folder / "model.onnx")
    np.save(folder / "samples.npy", np.array(SAMPLES, np.float32))
