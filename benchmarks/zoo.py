"""The models that benchmarks run. Pretrained weights come from Hugging Face, by name."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

FOLDER = Path(__file__).resolve().parents[1] / "build" / "models"


def saved(build):
    """Build a model once, and return its path from then on."""

    @functools.wraps(build)
    def path():
        file = FOLDER / f"{build.__name__}.onnx"
        if not file.exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            onnx.save(build(), partial := file.with_suffix(".partial"), format="protobuf")
            partial.replace(file)
        return file

    return path


def assembled(nodes, weights, input_shape, output_shape):
    used = {name for node in nodes for name in node.input}
    graph = helper.make_graph(
        nodes,
        "benchmark",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, output_shape)],
        [numpy_helper.from_array(np.float32(v), k) for k, v in weights.items() if k in used],
    )
    versions = {"": 17} | {node.domain: 3 for node in nodes if node.domain}
    opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


@saved
def resnet18():
    """timm/resnet18.a1_in1k (Apache-2.0), with BatchNormalization left unfolded."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes = []

    def apply(op_type, *inputs, **attributes):
        nodes.append(helper.make_node(op_type, inputs, [f"{op_type}_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def normalized_conv(x, conv, norm, stride):
        margin = weights[f"{conv}.weight"].shape[-1] // 2
        x = apply("Conv", x, f"{conv}.weight", strides=[stride, stride], pads=4 * [margin])
        roles = ["weight", "bias", "running_mean", "running_var"]
        return apply("BatchNormalization", x, *(f"{norm}.{role}" for role in roles))

    x = apply("Relu", normalized_conv("x", "conv1", "bn1", 2))
    x = apply("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=4 * [1])
    for block in (f"layer{1 + number // 2}.{number % 2}." for number in range(8)):
        shrinks = f"{block}downsample.0.weight" in weights
        inner = apply("Relu", normalized_conv(x, block + "conv1", block + "bn1", 1 + shrinks))
        inner = normalized_conv(inner, block + "conv2", block + "bn2", 1)
        if shrinks:
            x = normalized_conv(x, block + "downsample.0", block + "downsample.1", 2)
        x = apply("Relu", apply("Add", inner, x))
    apply("Gemm", apply("Flatten", apply("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    return assembled(nodes, weights, ["N", 3, 224, 224], ["N", 1000])


def minilm():
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


@saved
def minilm_in_4_bits():
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(minilm()))
    quantizer.process()
    return quantizer.model.model


@saved
def minilm_optimized_as_bert():
    from onnxruntime.transformers.optimizer import optimize_model

    return optimize_model(str(minilm()), "bert", opt_level=0).model


@saved
def minilm_extended():
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "extended.onnx"))
        onnxruntime.InferenceSession(minilm(), options)
        return onnx.load(options.optimized_model_filepath)


def minilm_int8():
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))


@saved
def product():
    weights = {"w": np.random.default_rng(0).normal(0, 0.05, (384, 1536))}
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    return assembled(nodes, weights, [128, 384], [128, 1536])


@saved
def mlp():
    rng = np.random.default_rng(0)
    shapes = {"w1": (128, 784), "b1": 128, "w2": (10, 128), "b2": 10}
    nodes = [
        helper.make_node("Gemm", ["x", "w1", "b1"], ["hidden"], transB=1),
        helper.make_node("Relu", ["hidden"], ["active"]),
        helper.make_node("Gemm", ["active", "w2", "b2"], ["y"], transB=1),
    ]
    weights = {name: rng.normal(0, 0.05, shape) for name, shape in shapes.items()}
    return assembled(nodes, weights, [1, 784], [1, 10])


@saved
def forest():
    """500 complete trees of depth 6 over 30 features, with random splits."""
    rng, trees, branches = np.random.default_rng(0), 500, 63
    tree, node = (axis.ravel() for axis in np.indices((trees, 2 * branches + 1)))
    is_leaf = node >= branches
    ensemble = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=tree,
        nodes_nodeids=node,
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=rng.integers(0, 30, len(node)),
        nodes_values=rng.standard_normal(len(node)),
        nodes_truenodeids=np.where(is_leaf, 0, 2 * node + 1),
        nodes_falsenodeids=np.where(is_leaf, 0, 2 * node + 2),
        target_treeids=tree[is_leaf],
        target_nodeids=node[is_leaf],
        target_ids=0 * node[is_leaf],
        target_weights=rng.normal(0, 0.1, is_leaf.sum()),
    )
    return assembled([ensemble], {}, ["N", 30], ["N", 1])


NAMES = {resnet18: "ResNet-18", minilm: "MiniLM", forest: "500 trees"}


def feeds(model, batch=1):
    """Seeded inputs for the model that a function of this module builds."""
    rng = np.random.default_rng(0)
    if model is minilm:
        tokens = rng.integers(1000, 30000, (batch, 128))
        return {"input_ids": tokens, "attention_mask": 0 * tokens + 1, "token_type_ids": 0 * tokens}
    shapes = {resnet18: (1, 3, 224, 224), product: (128, 384), mlp: (1, 784), forest: (10_000, 30)}
    rows, *others = shapes[model]
    return {"x": rng.standard_normal((batch * rows, *others), dtype=np.float32)}
