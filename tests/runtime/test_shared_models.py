"""Exported networks, beside the outputs that ONNX Runtime gave."""

import runpy

import numpy as np
import pytest

import fixtensor as ft
from support.shared import SHARED, needs_shared

pytestmark = needs_shared
MODELS = SHARED / "models"


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("FP16x16", 2e-3), ("FP8x23", 1e-4), ("FP64x64", 1e-4)]
)
def test_mnist_on_a_thousand_images(dtype, tolerance):
    data = np.load(MODELS / "mnist.test1000.npz")
    session = ft.Session(MODELS / "mnist.onnx", dtype)
    batches = session.run_batches({"Input3": data["pixels"] / 255})
    logits = np.concatenate([outputs[0].numpy() for outputs in batches])
    assert logits.shape == (1000, 10)
    assert (logits.argmax(1) == data["logits"].argmax(1)).all()
    assert np.abs(logits - data["logits"]).max() <= tolerance


@pytest.mark.parametrize("name", ["mnist", "torch_cnn"])
def test_a_network_is_one_program(name):
    feed = dict(np.load(MODELS / f"{name}.input.npz"))
    assert "opaque" not in ft.Session(MODELS / f"{name}.onnx").explain(feed)


def test_raw_pixels_overflow_the_narrow_format():
    pixels = np.load(MODELS / "mnist.test1000.npz")["pixels"][:1]
    with pytest.raises(OverflowError, match="overflows FP8x23"):
        ft.Session(MODELS / "mnist.onnx", ft.FP8x23).run(None, {"Input3": pixels})


@pytest.mark.parametrize("name", ["mnist", "torch_cnn", "torch_resize"])
def test_outputs_are_close(name):
    session = ft.Session(MODELS / f"{name}.onnx")
    expected = np.load(MODELS / f"{name}.output.npz")
    outputs = session.run(list(expected), dict(np.load(MODELS / f"{name}.input.npz")))
    for ours, theirs in zip(outputs, expected.values(), strict=True):
        assert ours.shape == theirs.shape
        assert np.abs(ours.numpy() - theirs).max() <= 2e-3


def test_resnet18_is_one_program():
    build = runpy.run_path(MODELS / "build_resnet18.py")["build"]
    try:
        model = build()
    except Exception as error:  # the client's errors share no base
        pytest.skip(f"cannot download ResNet-18's weights: {error}")
    text = ft.Session(model).explain({"input": np.zeros((1, 3, 32, 32), np.float32)})
    assert text.count("= contract(") == 21
    assert "opaque" not in text
