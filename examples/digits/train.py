"""Train the demo's CNN on handwritten digits, and write model.onnx, samples.npy and labels.npy.

The data is the test set of "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak,
UCI Machine Learning Repository, CC BY 4.0), as bundled with scikit-learn. The samples are images
that training never sees, as pixels / 16.
"""

from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits

HERE = Path(__file__).parent
FILTERS, HELD_OUT, SAMPLES = 8, 297, 20
EPOCHS, BATCH, RATE, MOMENTUM, DECAY = 60, 50, 0.05, 0.9, 1e-3


def forward(weights, images):
    """Conv 3x3, Relu, MaxPool 2x2, Gemm. Returns the logits and what `gradients` needs."""
    patches = sliding_window_view(images[:, 0], (3, 3), axis=(1, 2))
    maps = np.einsum("nhwij,fij->nfhw", patches, weights["filters"][:, 0])
    blocks = np.maximum(maps + weights["filter_bias"][:, None, None], 0)
    blocks = blocks.reshape(-1, FILTERS, 3, 2, 3, 2)
    pooled = blocks.max(axis=(3, 5), keepdims=True)
    features = pooled.reshape(len(images), -1)
    logits = features @ weights["dense"].T + weights["dense_bias"]
    return logits, (patches, (blocks == pooled) & (blocks > 0), features)


def gradients(weights, images, labels):
    logits, (patches, is_winner, features) = forward(weights, images)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    errors = (odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[labels]) / len(images)
    pooled_errors = (errors @ weights["dense"]).reshape(-1, FILTERS, 3, 1, 3, 1)
    map_errors = (pooled_errors * is_winner).reshape(-1, FILTERS, 6, 6)
    return {
        "filters": np.einsum("nfhw,nhwij->fij", map_errors, patches)[:, None],
        "filter_bias": map_errors.sum(axis=(0, 2, 3)),
        "dense": errors.T @ features,
        "dense_bias": errors.sum(axis=0),
    }


def train(images, labels, rng):
    weights = {
        "filters": rng.normal(0, 0.4, (FILTERS, 1, 3, 3)),
        "filter_bias": np.zeros(FILTERS),
        "dense": rng.normal(0, 0.1, (10, FILTERS * 9)),
        "dense_bias": np.zeros(10),
    }
    velocity = dict.fromkeys(weights, 0)
    for _ in range(EPOCHS):
        for batch in rng.permutation(len(images)).reshape(-1, BATCH):
            for name, gradient in gradients(weights, images[batch], labels[batch]).items():
                velocity[name] = MOMENTUM * velocity[name] + gradient + DECAY * weights[name]
                weights[name] -= RATE * velocity[name]
    return weights


def to_onnx(weights):
    node = helper.make_node
    nodes = [
        node("Conv", ["image", "filters", "filter_bias"], ["maps"], "conv", strides=[1, 1]),
        node("Relu", ["maps"], ["active"], "relu"),
        node("MaxPool", ["active"], ["pooled"], "pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", ["pooled"], ["features"], "flatten"),
        node("Gemm", ["features", "dense", "dense_bias"], ["logits"], "classify", transB=1),
    ]
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["N", 1, 8, 8])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["N", 10])],
        [
            numpy_helper.from_array(array.astype(np.float32), name)
            for name, array in weights.items()
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main():
    rng = np.random.default_rng(0)
    digits = load_digits()
    order = rng.permutation(len(digits.target))
    images, labels = digits.images[order, None] / 16, digits.target[order]
    weights = train(images[HELD_OUT:], labels[HELD_OUT:], rng)
    guesses = forward(weights, images[:HELD_OUT])[0].argmax(axis=1)
    print(f"{np.sum(guesses == labels[:HELD_OUT])} of {HELD_OUT} held-out digits are right")
    onnx.save(to_onnx(weights), HERE / "model.onnx")
    np.save(HERE / "samples.npy", images[:SAMPLES].astype(np.float32))
    np.save(HERE / "labels.npy", labels[:SAMPLES])


if __name__ == "__main__":
    main()
