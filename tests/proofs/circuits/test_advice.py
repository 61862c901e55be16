"""The setting that a refusal names has a circuit, and gives the float model's answer."""

import re

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import fixtensor as ft
from fixtensor.proofs.signals import as_table
from support.cli import fixtensor
from support.graphs import parsed
from support.small_graphs import perceptron, with_random_weights

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")  # of coarse formats


def gelu_network(activation="a = Gelu(h)"):
    graph = f"""g (float[n, 6] x) => (float[n, 3] y) <float one = {{1}}, float half = {{0.5}},
        float root = {{1.4142135}}> {{ h = Gemm(x, w1, b1)  {activation}  y = Gemm(a, w2, b2) }}"""
    return with_random_weights(graph, w1=(6, 5), b1=5, w2=(5, 3), b2=3)


SPELLED_GELU = "d = Div(h, root) e = Erf(d) s = Add(e, one) p = Mul(h, s) a = Mul(p, half)"
SMALL_FIELD = ["--field", "goldilocks"]
TINY_FEATURES = parsed("""g (float[n, 2] x) => (float[n, 2] y) <float[2] gain = {3e7, 1e7}>
    { s = Mul(x, gain)  y = Gelu(s) }""")


@pytest.mark.parametrize(
    ("model", "shape", "reach", "options", "words"),
    [
        (gelu_network(), [6], 1, SMALL_FIELD, "table of gelu"),
        (gelu_network(SPELLED_GELU), [6], 1, SMALL_FIELD, "--fuse-only"),
        (perceptron(), [6], 1, SMALL_FIELD, "table of weight"),
        (
            gelu_network("a = Relu(h)"),
            [6],
            1,
            ["--field", "goldilocks", "--dtype", "f40w60"],
            "wrap",
        ),
        (
            gelu_network("a = Relu(h)"),
            [6],
            1,
            ["--limit", "constraints=500", "--dtype", "f40w60"],
            "most of all",
        ),
        (TINY_FEATURES, [2], 1e-7, ["--limit", "constraints=700"], "a .json file"),
    ],
    ids=["gelu", "fused", "small field", "wrapping", "constraints", "tiny features"],
)
def test_following_it(tmp_path, model, shape, reach, options, words):
    onnx.save(model, path := tmp_path / "model.onnx")
    command = ["circuit", path, "--range", -reach, reach, "-o", tmp_path / "c", *options]
    command += ["--limit", "table_rows=20000"]  # for speed
    refusal = fixtensor(*command, status=1 if words == "wrap" else 2).stderr
    assert words in refusal
    setting = re.search(r"; (--dtype .*) would do", refusal)[1]
    if "{" in setting:
        (tmp_path / "formats.json").write_text(setting[setting.index("{") :])
        advised = {"--dtype": tmp_path / "formats.json"}
    else:
        advised = dict(re.findall(r"(--\S+) (\S+)", setting))
    fixtensor(*command, *(word for pair in advised.items() for word in pair))

    x = np.random.default_rng(0).uniform(-reach, reach, (50, *shape)).astype(np.float32)
    with ft.arithmetic(parameters=advised.get("--parameters", "exact")):
        session = ft.Session(model, advised["--dtype"], fuse=advised.get("--fuse-only"))
    got = as_table(session.run(None, {"x": x})[0]).numpy()
    wanted = ReferenceEvaluator(model).run(None, {"x": x})[0]
    assert abs(got - wanted).max() <= 0.01 * abs(wanted).max()


def test_no_format_is_named_that_would_ruin_the_result(tmp_path):
    model = parsed("g (float[n, 2] x) => (float[n, 2] y) { y = Gelu(x) }")
    refusal = pytest.raises(ft.errors.LimitError, match="no coarser format would do")
    with ft.limits(constraints=30), refusal:
        ft.vectors.write_circuit(ft.Session(model), (-0.1, 0.1), tmp_path)


def test_a_normalisation_gets_a_circuit_with_no_options(tmp_path):
    graph = "g (float[1, 4] x) => (float[1, 4] y) { y = LayerNormalization(x, gain, bias) }"
    onnx.save(model := with_random_weights(graph, gain=4, bias=4), path := tmp_path / "model.onnx")
    folder, x = tmp_path / "c", np.float32([[0.3, -1, 0.31, 0.9]])
    printed = fixtensor("circuit", path, "--range", -1, 1, "-o", folder).stdout
    session = ft.Session(model, folder / "formats.json")
    assert f"'y' holds mantissas of {session.dtype.__name__}" in printed
    wanted = ReferenceEvaluator(model).run(None, {"x": x})[0]
    assert abs(session.run(None, {"x": x})[0].numpy() - wanted).max() < 1e-6
    named = ft.vectors.write_circuit(session, (-1, 1), tmp_path / "named")
    assert named.files[0].read_text() == (folder / "circuit.circom").read_text()
    with pytest.raises(ft.errors.RangeError, match="would wrap"):  # formats that are named stay
        ft.vectors.write_circuit(ft.Session(model, "FP64x64"), (-1, 1), tmp_path / "wide")
