"""The few models that tests of vectors, batches and the command line share."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from support.models import make_model

WEIGHTS = np.array([[0.5, -1.25], [0.3, 2.0], [-0.75, 0.1]], np.float32)
BIAS = np.array([0.125, -0.2], np.float32)


def declared(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def dense(rows="N"):
    """y = Relu(x @ w + b), for x of three columns."""
    nodes = [
        helper.make_node("Gemm", ["x", "w", "b"], ["z"], name="gemm"),
        helper.make_node("Relu", ["z"], ["y"], name="relu"),
    ]
    return make_model(nodes, [declared("x", [rows, 3])], ["y"], {"w": WEIGHTS, "b": BIAS})


def one_node(op_type, *inputs, outputs=("y",), constants=None, **attributes):
    names = [*(info.name for info in inputs), *(constants or ())]
    node = helper.make_node(op_type, names, outputs, name="node", **attributes)
    return make_model([node], list(inputs), list(outputs), constants)


def echo(*inputs):
    """Each input comes out as it is, with "_out" after its name."""
    nodes = [helper.make_node("Identity", [i.name], [f"{i.name}_out"]) for i in inputs]
    return make_model(nodes, list(inputs), [node.output[0] for node in nodes])


def classifier(labels=("no", "yes")):
    """Gives a string label, and a sequence of maps."""
    ml = {"domain": "ai.onnx.ml", "classlabels_strings": labels}
    nodes = [
        helper.make_node(
            "LinearClassifier",
            ["x"],
            ["label", "scores"],
            coefficients=WEIGHTS.T.ravel().tolist(),
            intercepts=BIAS.tolist(),
            **ml,
        ),
        helper.make_node("ZipMap", ["scores"], ["by_label"], **ml),
    ]
    return make_model(nodes, [declared("x", ["N", 3])], ["label", "by_label"])


def samples(rows, columns=3):
    return np.random.default_rng(rows).normal(size=(rows, columns))


def saved(model, folder, name="model.onnx"):
    onnx.save(model, folder / name)
    return folder / name
