"""Data that are too small for auto's formats are an error if that matters, and else get no word."""

import pickle
import re

import numpy as np
import onnx
import pytest

import fixtensor as ft
from support.cli import fixtensor
from support.defaults import normal
from support.graphs import in_floats, stump, with_constants

pytestmark = pytest.mark.filterwarnings("error")
f32 = np.float32
ORDINARY = {"x": f32([[1, 2, 3], [4, 5, 6]]), "z": f32([[7e4]])}


def model(nodes):
    head = "g (float[N, 3] x, float[1, 1] z) => (float[] y, float[] other)"
    return with_constants(
        f"{head} {{ {nodes}  other = Neg(z) }}",
        two=f32(2),
        one=f32(1),
        first=np.int64([0]),
        ones=np.ones(3, f32),
    )


def feed(*row):
    return {"x": f32([row, row]), "z": f32([[1.7e12]])}


HARMFUL = {
    "a whole input that rounds away": ("y = Mul(x, two)", feed(1e-7, 3e-7, -2e-7)),
    "the same, only moved": ("y = Relu(x)", feed(1e-5, 3e-5, -2e-5)),
    "one feature under a logarithm": ("y = Log(x)", feed(1e-19, 3, 5)),
    "one that becomes zero there": ("y = Log(x)", feed(1e-21, 3, 5)),
    "a cut at zero": (stump("x", 0), feed(1e-17, 3, 5)),
    "a small column that is picked": ("y = Gather<axis = 1>(x, first)", feed(1e-6, 3, 5)),
    "densities that are all tiny": ("y = Exp(x)", feed(-30, -31, -29.5)),
    "squares": (
        "q = Mul(x, x)  s = ReduceSum(q)  r = Sqrt(s)  k = Neg(r)  y = Div(x, k)",
        feed(1e-6, 3e-6, -2e-6),
    ),
}


@pytest.mark.parametrize("name", HARMFUL)
def test_the_error_names_a_format_that_is_right_for_all_inputs(engine, name):
    graph, given = model(HARMFUL[name][0]), HARMFUL[name][1]
    session = ft.Session(graph)
    session.run(None, ORDINARY)
    with pytest.raises(
        ValueError, match=r"(input 'x' has values|output 'y' is) so small"
    ) as caught:
        session.run(None, given)
    (dtype,) = re.findall(r"--dtype (\w+)", str(caught.value))
    found = ft.Session(graph, dtype).run(None, given)
    for ours, theirs in zip(found, in_floats(graph, **given), strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs, rtol=1e-4)


@pytest.mark.parametrize(
    ("nodes", "given"),
    [
        ("y = Sigmoid(x)", feed(1e-12, 3e-12, 0)),
        ("y = Mul(x, two)", feed(1e-12, 3, 0)),
        ("y = Mul(x, two)", feed(0, 0, -0.0)),
        ("s = Add(x, one)  y = Log(s)", feed(1e-25, 3, 5)),
        (stump("x", 0.5), feed(1e-30, 3, 5)),
        ("y = Sigmoid(x)", feed(-30, -40, -35)),
        ("y = Relu(x)", feed(-1, -2, -3)),
        ("y = MatMul(x, ones)", feed(0.1, 0.2, -0.30001)),
    ],
)
def test_a_harmless_loss_gets_no_word(engine, nodes, given):
    ours, theirs = ft.Session(model(nodes)).run(None, given)[0], in_floats(model(nodes), **given)[0]
    np.testing.assert_allclose(ours.numpy(), theirs, atol=1e-5)


@pytest.mark.parametrize("ending", ["LayerNormalization<epsilon = 0.0>(h, ones)", "Mul(h, gain)"])
def test_a_faint_input_is_tried_though_the_outputs_are_large(ending):
    nodes = f"h = MatMul(x, w)  y = {ending}"
    constants = {"w": normal(128, 128) / 11, "ones": np.ones(128, f32), "gain": f32(15)}
    graph = with_constants(f"g (float[N, 128] x) => (float[] y) {{ {nodes} }}", **constants)
    with pytest.raises(ValueError, match="input 'x' has values so small"):
        ft.Session(graph).run(None, {"x": normal(2, 128) * f32(2e-5)})


@pytest.mark.parametrize(
    "name", ["a whole input that rounds away", "a small column that is picked"]
)
def test_every_way_to_run_is_guarded(tmp_path, name):
    nodes, given = HARMFUL[name]
    session = ft.Session(graph := model(nodes))
    runs = [
        lambda: session.trace(given),
        lambda: list(session.run_batches(given)),
        lambda: ft.receipts.run(session, given),
        lambda: ft.vectors.export(session, [given], tmp_path / "vectors"),
        lambda: pickle.loads(pickle.dumps(session)).run(None, given),
    ]
    for run in runs:
        with pytest.raises(ValueError, match="so small"):
            run()
    onnx.save(graph, tmp_path / "model.onnx")
    np.savez(tmp_path / "feed.npz", **given)
    result = fixtensor("run", tmp_path / "model.onnx", tmp_path / "feed.npz", status=2)
    assert "so small" in result.stderr
