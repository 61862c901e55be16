"""Models written in ONNX's text syntax."""

import numpy as np
import onnx.parser
import onnxruntime

import fixtensor as ft


def parsed(text, opset=21):
    """`text` is a graph, and then any functions, which are of the domain "local"."""
    imports = f'opset_import: ["": {opset}, "local": 1, "ai.onnx.preview": 1]'
    text = text.replace("<function", f'<domain: "local", {imports}')
    return onnx.parser.parse_model(f"<ir_version: 10, {imports}> {text}")


def with_constants(text, opset=21, **constants):
    """As `parsed`, with `ai.onnx.ml`, and with initializers of these arrays' own types."""
    model = parsed(text, opset)
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def stump(source, threshold, mode="BRANCH_LEQ"):
    """A node whose `y` is 10 where the test holds or the feature is missing, and else 20."""
    return f"""y = ai.onnx.ml.TreeEnsembleRegressor<
        n_targets = 1, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
        nodes_modes = ["{mode}", "LEAF", "LEAF"], nodes_featureids = [0, 0, 0],
        nodes_values = [{float(threshold)!r}, 0.0, 0.0], nodes_truenodeids = [1, 0, 0],
        nodes_falsenodeids = [2, 0, 0], nodes_missing_value_tracks_true = [1, 0, 0],
        target_treeids = [0, 0], target_nodeids = [1, 2], target_ids = [0, 0],
        target_weights = [10.0, 20.0]>({source})"""


def in_floats(model, **feeds):
    """ONNX Runtime's outputs, with each node run as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def in_fixed(model, dtype=ft.FP16x16, **feeds):
    return [value.numpy() for value in ft.Session(model, dtype).run(None, feeds)]


def run_text(text, dtype=ft.FP16x16, **feeds):
    """The outputs as nested lists."""
    return [_listed(value) for value in ft.Session(parsed(text), dtype).run(None, feeds)]


def _listed(value):
    return list(map(_listed, value)) if isinstance(value, list) else value.numpy().tolist()
