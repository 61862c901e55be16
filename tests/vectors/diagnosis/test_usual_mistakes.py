"""A small network in Python's integers, with one mistake at a time."""

import json

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper

import fixtensor as ft
from support.models import make_model

RNG = np.random.default_rng(5)
SHAPES = {"k": (3, 2, 2, 2), "kb": (3,), "w": (12, 4), "wb": (4,), "v": (4, 5), "vb": (5,)}
WEIGHTS = {name: RNG.normal(0, 0.5, shape).astype("f4") for name, shape in SHAPES.items()}
# Short biases, so that their place changes no bit.
WEIGHTS |= {name: np.rint(WEIGHTS[name] * 2**8) / 2**8 for name in ("kb", "wb")}
IMAGES = (RNG.integers(-16, 17, (4, 2, 3, 3)) / 16).astype("f4")
NODES = [
    helper.make_node("Conv", ["x", "k", "kb"], ["c"], "conv"),
    helper.make_node("Flatten", ["c"], ["f"], "flat"),
    helper.make_node("Gemm", ["f", "w", "wb"], ["h"], "dense"),
    helper.make_node("MatMul", ["h", "v"], ["p"], "product"),
    helper.make_node("Add", ["vb", "p"], ["y"], "add"),
]
MODEL = make_model(NODES, {"x": IMAGES[:1]}, ["y"], WEIGHTS)


def witness(one=2**16, is_flipped=False, is_channels_last=False, unshifted=()):
    def scaled(floats):
        return np.rint(floats.astype(float) * one).astype(int).astype(object)

    def rescaled(sums, bias):
        return (sums + scaled(WEIGHTS[bias]) * (1 if bias in unshifted else one)) // one

    x, k, w, v = map(scaled, (IMAGES[2], WEIGHTS["k"], WEIGHTS["w"], WEIGHTS["v"]))
    windows = sliding_window_view(x, (2, 2), (1, 2))
    sums = np.tensordot(windows, k[..., ::-1, ::-1] if is_flipped else k, ([0, 3, 4], [1, 2, 3]))
    image = rescaled(sums, "kb")
    row = (image if is_channels_last else image.transpose(2, 0, 1)).ravel()
    return {"x": x.tolist(), "y": rescaled(rescaled(row @ w, "wb") @ v, "vb").tolist()}


@pytest.fixture(scope="module", params=["before", "wide"])
def folder(request, tmp_path_factory):
    arithmetic = ft.Arithmetic(rounding="floor", gemm_bias=request.param, conv_bias=request.param)
    folder = tmp_path_factory.mktemp("mistakes") / "v"
    ft.vectors.export(ft.Session(MODEL, ft.FP16x16, arithmetic=arithmetic), {"x": IMAGES}, folder)
    return folder


def compared(folder, document):
    (path := folder.parent / "witness.json").write_text(json.dumps(document))
    return ft.vectors.diff_witness(folder, path)


def test_the_network_without_a_mistake_matches(folder):
    assert compared(folder, witness()).difference is None


UNSHIFTED = "a bias that is not shifted to the scale of the products, in"


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"one": 2**12}, "dtype=f12w28"),
        ({"one": 2**20}, "dtype=f20w36"),
        ({"one": 10**6}, "'x' at a scale of 10^6 and 'y' at a scale of 10^6, but only roughly"),
        ({"is_flipped": True}, "'k' flipped along the spatial axes"),
        ({"is_channels_last": True}, "node 'flat' flattened with the channels last"),
        ({"unshifted": ["kb"]}, f"{UNSHIFTED} 'conv'"),
        ({"unshifted": ["wb"]}, f"{UNSHIFTED} 'dense'"),
        ({"unshifted": ["vb"]}, f"{UNSHIFTED} 'product'"),
        ({"unshifted": ["kb", "wb", "vb"]}, f"{UNSHIFTED} 'conv' and 'dense' and 'product'"),
    ],
)
def test_a_mistake_is_named_in_the_right_case(folder, mistake, words):
    found = compared(folder, witness(**mistake))
    assert (found.case, found.difference.explanations) == ("2", (words,))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"is_flipped": True}, "'k' flipped along the spatial axes"),
        ({"unshifted": ["kb"]}, f"{UNSHIFTED} 'conv'"),
        ({"unshifted": ["wb"]}, f"{UNSHIFTED} 'dense'"),
    ],
)
def test_a_mistake_with_exact_factors_is_named(mistake, words, tmp_path, monkeypatch):
    for name in "kwv":  # odd multiples of 2^-16, whose exact format has the witness's scale
        monkeypatch.setitem(WEIGHTS, name, (np.rint(WEIGHTS[name] * 2**15) + 0.5) / 2**15)
    model = make_model(NODES, {"x": IMAGES[:1]}, ["y"], WEIGHTS)
    session = ft.Session(model, ft.Formats(ft.FP16x16, exact_factors=True), "floor")
    ft.vectors.export(session, {"x": IMAGES}, tmp_path / "v")
    assert compared(tmp_path / "v", witness(**mistake)).difference.explanations == (words,)


def test_outputs_that_were_not_rescaled_are_recognised_alone(folder):
    found = compared(folder, [(y << 16) + 12345 for y in witness()["y"]])
    assert found.case == "2"
    assert found.difference.explanations == ("'y' at a scale of 2^32, but only roughly",)


def test_values_that_are_merely_larger_suggest_no_scale(folder):
    document = witness()
    document["y"] = [4 * y for y in reversed(document["y"])]
    assert compared(folder, document).difference.explanations == ()
