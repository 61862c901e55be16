"""circom and Noir reproduce our outputs on the circuits that we write."""

import re

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.proofs.circuits.languages import circom
from support.circuits import needs_node, outcomes, run
from support.cli import DIGITS, SAMPLES
from support.graphs import parsed
from support.small_graphs import SCALED_BOX, attention_block, forest, perceptron, scaled_forest

pytestmark = [
    pytest.mark.circuits,
    needs_node,
    pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning"),
]
each_target = pytest.mark.parametrize("target", ["circom", "noir"])


def reproduce(folder, target, session, ranges, feed, counts_gates=False, **options):
    """Run the files of `export`, unchanged. Return circom's count of constraints."""
    circuit = ft.vectors.write_circuit(session, ranges, folder / "c", target=target, **options)
    ft.vectors.export(session, feed, folder / "v", target=target, ranges=ranges)
    command, count = ["noir/execute.mjs", folder / "c"], None
    if target == "circom":
        printed = run("circom2", "circuit.circom", "--r1cs", "--wasm", "--O2", cwd=folder / "c")
        count = sum(map(int, re.findall(r"linear constraints: (\d+)", printed.stdout)))
        assert 0.8 <= count / sum(circuit.constraints.values()) <= 1
        files = folder / "c/circuit.r1cs", folder / "c/circuit_js/circuit.wasm"
        command = ["circom/check.mjs", *files]
    if counts_gates and target == "noir":
        gates = int(run("node", "noir/gates.mjs", folder / "c").stdout.split()[-1])
        assert 0.85 <= gates / sum(circuit.constraints.values()) <= 1.15
    assert set(outcomes(command, folder / "v", target).values()) == {"accept"}
    return count


def rows(*shape, reach=1):
    random = np.random.default_rng(0)
    return reach * np.vstack(
        [random.uniform(-1, 1, (3, *shape)), random.choice([-1, 1], (2, *shape))]
    )


@each_target
def test_the_demo(tmp_path, target):
    session = ft.Session(DIGITS, ft.FP16x16, "floor")
    count = reproduce(tmp_path, target, session, (0, 1), {"image": np.load(SAMPLES)[:2]})
    assert target == "noir" or count <= 18_000


@each_target
@pytest.mark.parametrize(
    ("model", "ranges", "feed"),
    [
        (DIGITS, (0, 1), {"image": np.load(SAMPLES)[:2]}),
        (perceptron(), (-1, 1), {"x": rows(6)}),
        (
            scaled_forest(post_transform="LOGISTIC"),
            tuple(SCALED_BOX),
            {
                "x": np.vstack(
                    [SCALED_BOX, SCALED_BOX.mean(0) + rows(3) * np.ptp(SCALED_BOX, 0) / 3]
                )
            },
        ),
    ],
    ids=["demo", "perceptron", "scaler and boosted trees"],
)
def test_the_default_formats(tmp_path, target, model, ranges, feed):
    reproduce(tmp_path, target, ft.Session(model), ranges, feed)


@each_target
def test_short_weights_exact_factors_and_conversions(tmp_path, target):
    model = parsed("""g (float[n, 2] x) => (float[n, 3] y)
        <float[2, 3] w = {100, 0.01, -0.5, -70, 0.003, 0.25}, float[3] k = {0.003, 700, -1.1}>
        { [dense] h = MatMul(x, w)  [gain] g = Mul(h, k)  [squash] y = Tanh(g) }""")
    nodes = {"dense": "f14w30", "squash": "f24w26"}
    formats = ft.Formats("f20w40", nodes, {"x": "f7w9"}, True, weight_bits={"dense": 8})
    reproduce(tmp_path, target, ft.Session(model, formats, "floor"), (-1, 1), {"x": rows(2)})


@each_target
def test_a_perceptron_that_ends_in_softmax(tmp_path, target, monkeypatch):
    monkeypatch.setattr(circom, "_NUMBERS_A_FUNCTION", 100)  # so its table comes in pieces
    reproduce(tmp_path, target, ft.Session(perceptron(), "f7w16"), (-1, 1), {"x": rows(6)})


@each_target
def test_a_boosted_tree_classifier(tmp_path, target):
    options = {"classlabels_int64s": [3, -1], "post_transform": "LOGISTIC", "base_values": [0.1]}
    session = ft.Session(forest("Classifier", trees=8, targets=1, **options), "f10w16")
    reproduce(tmp_path, target, session, (-2, 2), {"x": rows(3, reach=2)}, True, public=["x"])


@each_target
def test_an_attention_block_with_layer_normalization(tmp_path, target):
    session = ft.Session(attention_block(), "f5w12")
    reproduce(tmp_path, target, session, (-1, 1), {"x": rows(3, 4)})


@pytest.mark.parametrize("rounding", ["trunc", "half_up", "half_away"])
def test_the_other_roundings_at_ties(tmp_path, rounding):
    model = parsed("""g (float[n, 9] x, float[n, 1] d) => (float[n, 9] y, float[n, 9] z)
        <float half = {0.5}> { y = Mul(x, half) z = Div(x, d) }""")
    with ft.arithmetic(rounding=rounding):
        session = ft.Session(model, "f2w8")
    feed = {"x": np.tile(np.arange(-4, 5) / 4, (2, 1)), "d": np.array([[2], [3]])}
    reproduce(tmp_path, "circom", session, {"x": (-1, 1), "d": (1, 3)}, feed)


@each_target
def test_uneven_loops_and_single_values(tmp_path, target):
    model = parsed("""g (float[1, 2, 3, 3] x)
        => (float[] a, int64[] b, float[] c, float[] d, float[] e)
        <int64[2] ends = {-1, -1}, int64[2] beyond = {-9, -9}, int64[2] axes = {2, 3},
         int64[3] picks = {2, 0, 1}, float[1, 2, 2, 2] w = {1, -0.5, 0.3, 2, -1, 0.7, 0.1, -2}> {
        flipped = Slice(x, ends, beyond, axes, ends) mixed = Gather<axis = 3>(flipped, picks)
        a, b = MaxPool<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>(mixed)
        turned = Transpose(x) c = Flatten(turned) d = Conv<pads = [1, 1, 0, 0]>(x, w)
        mean = ReduceMean<keepdims = 0>(x) e = Relu(mean) }""")
    feeds = [{"x": row[None]} for row in rows(2, 3, 3)]
    reproduce(tmp_path, target, ft.Session(model, "f4w12", "floor"), (-1, 1), feeds)


@each_target
def test_names_stay_names(tmp_path, target):
    names = ["signal", "Field", "n", "block_1_inputs", "a */ b\n}", "Model", "std", "u32", "Larger"]
    inputs = ", ".join(f"float[{'2' * (i > 0)}] x{i}".replace("[]", "") for i in range(len(names)))
    model = parsed(
        f"g ({inputs}) => (float[2] y) {{ y = Max({', '.join(re.findall('x.', inputs))}) }}"
    )
    (node,) = model.graph.node
    for i, name in enumerate(names):
        model.graph.input[i].name = node.input[i] = name
    node.name, node.output[0] = "x\n} assert(0); /*\u2028", "fn"
    model.graph.output[0].name = "fn"
    feed = {name: np.array([i / 8, 1 - i / 8]) for i, name in enumerate(names)} | {"signal": 0.5}
    reproduce(tmp_path, target, ft.Session(model), (0, 1), [feed])


@each_target
def test_functions_from_polynomials(tmp_path, target):
    model = parsed("""g (float[n, 2] x) => (float[n, 2] y, int64[n, 1] z) <int64[1] k = {1}> {
        e = Exp(x)  y = Log(e)  top, z = TopK(x, k) }""")
    feed = {"x": np.vstack([rows(2, reach=9), [[0, 2**-16]]])}
    reproduce(tmp_path, target, ft.Session(model, ft.FP16x16, "floor"), (-9, 9), feed, True)
