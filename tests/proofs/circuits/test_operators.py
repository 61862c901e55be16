"""Operators whose indices depend on data, recurrences and support vector machines."""

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.vectors import prime_field, prove_bounds
from support.constraints import proved_outputs, synthesised
from support.graphs import with_constants

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")  # of the risks

BN254 = prime_field("bn254")


def agree(model, ranges, dtype="f4w16", cases=6):
    """At random points, the circuit has the run's outputs or, if that fails, no witness."""
    session, random = ft.Session(model, dtype), np.random.default_rng(0)
    bounds, (netlist, _) = prove_bounds(session, ranges), synthesised(session, ranges, None, BN254)
    succeeded = 0
    for _ in range(cases):
        feed = {}
        for name, x in netlist.inputs.items():
            low, high = ranges[name]
            if name in netlist.formats:  # halves make ties
                halves = random.integers(2 * low, 2 * high + 1, x.shape)
                feed[name] = ft.Tensor(halves / 2, netlist.formats[name])
            else:
                (kind,) = (info.type[7:-1] for info in session.get_inputs() if info.name == name)
                feed[name] = ft.Tensor(random.integers(low, high + 1, x.shape), kind)
        found = proved_outputs(netlist, {name: x.raw for name, x in feed.items()}, BN254.prime)
        try:
            outputs = session.run(None, feed)
        except IndexError:
            assert found is None and bounds.risks[0].kind == "index"
            continue
        succeeded += 1
        for (name, got), y in zip(found.items(), outputs, strict=True):
            assert got.tolist() == y.raw.tolist()
            assert bounds.values[name].low <= got.min() <= got.max() <= bounds.values[name].high
    assert succeeded
    return bounds


def indexed(body, x="float[2, 3]", i="2, 2", u="2, 2", outputs="y"):
    inputs = f"{x} x, int64[{i}] i, {x.partition('[')[0]}[{u}] u"
    constants = {"fixed": [[2, 0], [1, 1]], "two": [2], "three": 3, "pair": np.float32([-1, 5])}
    return with_constants(f"g ({inputs}) => ({outputs}) {{ {body} }}", 24, **constants)


def box(low=-2, high=1):
    return {"x": (-2, 2), "i": (low, high), "u": (-3, 3)}


@pytest.mark.parametrize(
    "model",
    [
        indexed("y = GatherElements<axis = 1>(x, i)"),
        indexed("y = GatherElements(x, i)", i="3, 2"),
        indexed("y = GatherElements<axis = 1>(x, fixed)"),
        indexed("y = GatherND(x, i)"),
        indexed("y = GatherND<batch_dims = 1>(x, i)", i="2, 1"),
        indexed("y = OneHot<axis = 1>(i, three, pair)"),
        indexed("y = OneHot(x, three, pair)"),
        indexed("y = ScatterND(x, i, u)", i="3, 1", u="3, 3"),
        indexed('y = ScatterND<reduction = "add">(x, i, u)', i="3, 2", u="3"),
        indexed('y = TensorScatter<mode = "circular">(x, u, i)', "float[2, 3, 2]", "2", "2, 2, 2"),
        indexed("y = TensorScatter(x, u)", "float[2, 3, 2]", "2", "2, 2, 2"),
    ],
    ids=lambda model: model.graph.node[0].op_type,
)
def test_indices(model):
    assert agree(model, box()).is_safe


@pytest.mark.parametrize("x", ["float[2, 3]", "int32[2, 3]"])
@pytest.mark.parametrize("indices", ["i", "fixed"])
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatter_elements(reduction, indices, x):
    body = f'y = ScatterElements<axis = 1, reduction = "{reduction}">(x, {indices}, u)'
    assert agree(indexed(body, x), box()).is_safe


@pytest.mark.parametrize(
    "model",
    [
        indexed("y = GatherElements(x, i)", i="1, 2"),
        indexed("y = GatherND(x, i)", i="1, 1"),
        indexed("y = ScatterElements(x, i, u)", i="1, 2", u="1, 2"),
        indexed("y = TensorScatter(x, u, i)", "float[1, 3, 2]", "1", "1, 2, 2"),
    ],
    ids=lambda model: model.graph.node[0].op_type,
)
def test_an_index_out_of_bounds_has_no_witness(model):
    assert not agree(model, box(-1, 3), cases=16).is_safe


@pytest.mark.parametrize("x", ["float[2, 5]", "int64[2, 4]"])
@pytest.mark.parametrize("options", ["", "<largest = 0>", "<axis = 0>"])
def test_top_k(options, x):
    bounds = agree(indexed(f"y, j = TopK{options}(x, two)", x, outputs="y, j"), box())
    assert bounds.is_safe and bounds.values["y"].decimals() == ("-2", "2")


@pytest.mark.parametrize(
    ("x", "exponent", "bases", "exponents"),
    [
        ("int64[2, 2]", "three", (-5, 5), (0, 0)),
        ("int64[2, 2]", "i", (-3, 3), (0, 70)),
        ("int32[2, 2]", "i", (-2, -1), (-3, 40)),
        ("float[2, 2]", "i", (1, 2), (-2, 5)),
    ],
)
def test_whole_exponents(x, exponent, bases, exponents):
    model = indexed(f"y = Pow(x, {exponent})", x)
    bounds = agree(model, {"x": bases, "i": exponents, "u": (0, 0)}, "f10w24")
    assert bounds.is_safe and (exponent == "i" or bounds.values["y"][:2] == (-125, 125))


def weights(*shape):
    return np.random.default_rng(1).uniform(-1, 1, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("layer", "gates", "dtype"),
    [
        ("RNN<hidden_size = 2>", 1, "FP16x16"),
        ('RNN<hidden_size = 2, activations = ["Relu"], direction = "reverse">', 1, "FP16x16"),
        ("GRU<hidden_size = 2>", 3, "FP16x16"),
        ("LSTM<hidden_size = 2>", 4, "auto"),
    ],
)
def test_recurrences(layer, gates, dtype):
    model = with_constants(
        f"g (float[3, 2, 2] x, int32[2] n) => (y, h) {{ y, h = {layer}(x, w, r, b, n) }}",
        w=weights(1, 2 * gates, 2),
        r=weights(1, 2 * gates, 2),
        b=weights(1, 4 * gates),
    )
    assert agree(model, {"x": (-2, 2), "n": (0, 3)}, dtype, cases=3).is_safe


def machine(kernel, more=""):
    attributes = f"""kernel_type = "{kernel}", kernel_params = [0.5, 0.25, 3.0], {more}
        classlabels_ints = [5, 3, 9], vectors_per_class = [1, 1, 1], rho = [0.25, -0.5, 0.1],
        coefficients = [1.0, -1.0, -0.5, 0.7, 0.3, -2.0],
        support_vectors = [0.2, 0.9, -0.8, 0.1, 0.5, -1.5]"""
    body = f"label, y = ai.onnx.ml.SVMClassifier<{attributes}>(x)"
    return with_constants(f"g (float[1, 2] x) => (label, y) {{ {body} }}")


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_machines(kernel):
    assert agree(machine(kernel), {"x": (-2, 2)}, "FP16x16", cases=10).is_safe


def test_a_kernel_by_default():
    assert agree(machine("RBF"), {"x": (-2, 2)}, "auto", cases=2).is_safe


def test_their_probabilities(monkeypatch):
    monkeypatch.setattr("fixtensor.ops.ml.svm._MOST_SWEEPS", 4)
    model = machine("LINEAR", "prob_a = [-2.0, -1.0, -3.0], prob_b = [0.1, 0.0, -0.2],")
    bounds = agree(model, {"x": (-2, 2)}, "FP16x16")
    assert bounds.is_safe and bounds.values["y"].decimals() == ("0", "1")


@pytest.mark.parametrize(
    "norm", ['ai.onnx.ml.Normalizer<norm = "L1">', "LpNormalization<p = 1>", "LpNormalization"]
)
def test_elements_over_their_norm(norm):
    model = with_constants(f"g (float[2, 3] x) => (y) {{ y = {norm}(x) }}")
    bounds = agree(model, {"x": (-1, 1)}, "f8w12")
    assert bounds.is_safe and bounds.values["y"].decimals() == ("-1", "1")


def test_a_softmax_over_three_classes_by_default():
    model = with_constants("""g (float[1, 2] x) => (label, y) {
        label, p = ai.onnx.ml.LinearClassifier<classlabels_ints = [0, 1, 2], multi_class = 1,
            post_transform = "SOFTMAX", coefficients = [1.5, -0.3, -2.0, 0.4, 0.6, 2.2],
            intercepts = [0.5, 3.0, -4.0]>(x)
        y = ai.onnx.ml.Normalizer<norm = "L1">(p) }""")
    assert agree(model, {"x": (0, 8)}, "auto").is_safe


@pytest.mark.parametrize("rounding", ["floor", "half_up", "half_even"])
def test_a_dense_layer_in_three_nodes_pays_for_one_sign(rounding):
    def layer(body):
        text = f"g (float[1, 4] x) => (y) {{ {body}  y = Relu(h) }}"
        return with_constants(text, w=weights(4, 8), b=weights(8))

    apart, whole = layer("m = MatMul(x, w)  h = Add(b, m)"), layer("h = Gemm(x, w, b)")
    with ft.arithmetic(rounding=rounding):
        agree(apart, {"x": (-2, 2)}, cases=60)
        counts = [
            sum(synthesised(ft.Session(model, "f4w16"), (-2, 2), None, BN254)[1].values())
            for model in (apart, whole)
        ]
    assert counts[0] <= counts[1] + 2
