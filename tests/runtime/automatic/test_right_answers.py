"""With no options, ordinary models give ONNX Runtime's answers, and no warning."""

import numpy as np
import onnx.defs
import pytest

import fixtensor as ft
from fixtensor.ops.registry import FUSED_DOMAIN, all_operators, find_operator
from fixtensor.ops.sensitivities import RULES
from support.defaults import UNITS, check, f32, model, normal
from support.graphs import in_floats, stump
from support.plans import activity
from support.shared import SHARED, needs_shared

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(
    "nodes",
    [
        "s = Mul(x, gain)  y = Sub(s, two)",
        "d = Sub(x, mean)  y = Div(d, spread)",
        "y = BatchNormalization<epsilon = 0.0>(x, two, two, mean, variance)",
        "s = MatMul(x, matrix)  y = Tanh(s)",
        "y = Log(x)",
        "s = Sqrt(x)  y = Div(s, x)",
        "y = LpNormalization<p = 1>(x)",
    ],
)
def test_features_in_any_unit(nodes, unit):
    each = np.ones(3)
    constants = {"gain": each / unit, "mean": 2 * unit * each, "spread": unit * each / 3}
    constants |= {"two": 2 * each, "variance": unit**2 * each, "matrix": normal(3, 2) / unit / 5}
    graph = model(nodes, **{name: f32(x) for name, x in constants.items()})
    check(graph, x=f32(unit * (2 + normal(20, 3) / 3)))


def test_a_linear_model_on_features_of_every_unit_at_once():
    weights = ", ".join(f"{1 / unit:e}" for unit in UNITS)
    nodes = f"y = ai.onnx.ml.LinearRegressor<coefficients = [{weights}], intercepts = [0.5]>(x)"
    check(model(nodes), x=f32(UNITS * normal(30, 5)))


@pytest.mark.parametrize("unit", [1e-9, 1e-5, 1, 1e6, 1e13])
def test_a_target_in_any_unit(unit):
    graph = model("y = Gemm(x, w, b)", w=f32(unit * normal(4, 1)), b=f32([3 * unit]))
    check(graph, x=normal(30, 4))


@pytest.mark.parametrize("size", [1e-3, 400, 5e4, 1.7e12])
def test_a_normalisation_that_no_pattern_knows(size):
    nodes = """q = Mul(x, x)  m = ReduceMean<axes = [1]>(q)  v = Max(m, least)
        r = Sqrt(v)  i = Reciprocal(r)  k = Mul(i, gamma)  y = Mul(x, k)"""
    check(model(nodes, least=f32(1e-12), gamma=normal(8)), x=f32(size * normal(5, 8)))


@pytest.mark.parametrize("reader", ["Log", "LpNormalization<p = 1>", "Reciprocal"])
def test_small_probabilities_keep_their_relative_precision(reader):
    check(model(f"s = Exp(x)  y = {reader}(s)"), x=f32([[-17, -12.5, -15.25]]))
    found = ft.Session(model(f"s = Sigmoid(x)  y = {reader}(s)")).run(None, {"x": [[-30, -28.5]]})
    odds = np.exp([-30, -28.5])
    wanted = {"Log": np.log(odds), "Reciprocal": 1 / odds}.get(reader, odds / odds.sum())
    np.testing.assert_allclose(found[0].numpy()[0], wanted, rtol=1e-5)


@pytest.mark.parametrize("function", ["Sin", "Cos"])
def test_angles_far_into_a_text(function):
    nodes = f"p = Cast<to = 1>(x)  a = Mul(p, rates)  y = {function}(a)"
    rates = f32(1e5 ** -np.linspace(0.25, 1, 16))
    check(model(nodes, "int64[N, 1] x", rates=rates), x=np.int64([[3], [8191], [32000]]))


@pytest.mark.parametrize("mode", ["BRANCH_LEQ", "BRANCH_LT"])
@pytest.mark.parametrize("threshold", [*UNITS, 3e-10, -2.5e-6])
def test_trees_tell_a_threshold_from_its_neighbours(threshold, mode):
    cut = f32(threshold)
    x = f32([[np.nextafter(cut, -np.inf)], [cut], [np.nextafter(cut, np.inf)], [0.8]])
    check(model(stump("x", cut, mode)), x=x)


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("spelling", ["Scaler", "Sub and Mul", "Sub and Div"])
def test_a_threshold_that_is_a_scaled_feature_itself(spelling, unit):
    """XGBoost cuts at its data, so the last bit of a float32 decides the branch."""
    x, mean, gain = f32(unit * (2 + normal(12, 1))), f32(2.1 * unit), f32(0.9 / unit)
    nodes = {
        "Scaler": f"s = ai.onnx.ml.Scaler<offset = [{mean:.9e}], scale = [{gain:.9e}]>(x)",
        "Sub and Mul": "d = Sub(x, mean)  s = Mul(d, gain)",
        "Sub and Div": "d = Sub(x, mean)  s = Div(d, spread)",
    }[spelling]
    constants = {"mean": mean, "gain": gain, "spread": 1 / gain}
    for cut in in_floats(model(nodes, output="float[] s", **constants), x=x)[0].ravel():
        check(model(f"{nodes}  {stump('s', cut, 'BRANCH_LT')}", **constants), x=x)


def test_a_forest_whose_votes_tie():
    trees = range(10)
    listed = {
        "nodes_treeids": [tree for tree in trees for _ in range(3)],
        "nodes_nodeids": [0, 1, 2] * 10,
        "nodes_featureids": [0] * 30,
        "nodes_values": [value for tree in trees for value in (float(tree), 0.0, 0.0)],
        "nodes_truenodeids": [1, 0, 0] * 10,
        "nodes_falsenodeids": [2, 0, 0] * 10,
        "class_treeids": list(trees),
        "class_nodeids": [2] * 10,
        "class_ids": [0] * 10,
        "class_weights": [0.1] * 10,
        "classlabels_int64s": [0, 1],
    }
    modes = ", ".join(['"BRANCH_LEQ", "LEAF", "LEAF"'] * 10)
    attributes = ", ".join(f"{name} = {values}" for name, values in listed.items())
    nodes = f"y, p = ai.onnx.ml.TreeEnsembleClassifier<{attributes}, nodes_modes = [{modes}]>(x)"
    check(model(nodes, output="int64[N] y, float[N, 2] p"), x=f32([[3.5], [4.5], [5.5]]))


@pytest.mark.parametrize("nodes", ["y = Identity(x)", "y = Add(x, half)", "y = Gemm(x, w, b)"])
def test_ordinary_outputs_are_int64_and_hold_unix_times(nodes):
    graph = model(nodes, half=f32(0.5), w=normal(2, 2), b=normal(2))
    for x in (normal(3, 2), f32([[1.8e12, 5e4]])):
        assert check(graph, x=x)[0].raw.dtype == np.int64


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ReduceSum(x)",
        "y = ReduceL2(x)",
        "y = CumSum(x, axis)",
        'y = Einsum<equation = "ij->">(x)',
        "y = Sum(x, x, x, x, x, x, x, x, x, x, x, x)",
        "a = Add(x, x)  b = Add(a, a)  c = Add(b, b)  y = Add(c, c)",
        "s = ReduceSum(x)  y = Div(s, thousand)",
        "a = Mul(x, thousand)  y = Div(a, thousand)",
        "y = MatMul(x, ones)",
        "y = MatMul(x, positive)",
        "a = MatMul(x, w)  r = Relu(a)  y = MatMul(r, w)",
        "a = MatMul(x, w)  y = LayerNormalization(a, ones)",
        """y = Loop(steps, , x) <body = b (int64 i, bool c, float[N, M] s)
            => (bool d, float[N, M] t) { d = Identity(c)  t = Add(s, x) }>""",
    ],
)
def test_sums_of_unix_times(nodes):
    weights = {"w": normal(128, 128), "positive": abs(normal(128, 128)), "ones": np.ones(128, f32)}
    numbers = {"axis": np.int64(1), "steps": np.int64(30), "thousand": f32(1000)}
    check(model(nodes, **weights, **numbers), x=f32(1.7e12 + 3e10 * normal(4, 128)))


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Mul(x, gain)  y = Sub(a, x)",
        "a = Mul(x, gain)  b = Neg(a)  y = Add(x, b)",
        "m = ReduceMean(x)  d = Sub(x, m)  y = Abs(d)",
    ],
)
def test_features_that_cancel(nodes):
    check(model(nodes, gain=f32(1.001)), x=f32([[0.05, 0.05004, 0.04993]]))


def test_an_output_of_no_declared_type():
    check(model("y = Mul(x, small)", output="y", small=f32(1e-4)), x=normal(2, 3))


def test_the_loss_of_a_confident_classifier():
    graph = model("y = SoftmaxCrossEntropyLoss(x, labels)", labels=np.int64([0]))
    (found,) = ft.Session(graph).run(None, {"x": [[14, 0]]})
    assert found.numpy() == pytest.approx(np.log1p(np.exp(-14)), rel=1e-3)


def test_a_small_table_of_unix_times():
    graph = model("y = Gather(times, ids)", "int64[N] ids", times=f32([1.7e12, 0, 1.8e12]))
    check(graph, ids=np.int64([2, 0]))


def test_the_reciprocal_of_a_unix_time():
    check(model("y = Reciprocal(x)"), x=f32([[1.7e12, 3e12]]))


@pytest.mark.parametrize(
    ("nodes", "output"),
    [
        ("y = Floor(a)", "float[] y"),
        ("y = Ceil(a)", "float[] y"),
        ("y = Cast<to = 7>(a)", "int64[] y"),
        ("y = GreaterOrEqual(a, seven)", "bool[] y"),
        ("y = ai.onnx.ml.Binarizer<threshold = 3.0>(a)", "float[] y"),
    ],
)
def test_a_feature_falls_into_the_float_model_s_bucket(nodes, output):
    graph = model(f"a = Mul(x, ten)  {nodes}", output=output, ten=f32(10), seven=f32(7))
    check(graph, x=f32([np.arange(30) / 10]))


@pytest.mark.parametrize("scores", ["Identity(x)", "Softmax(x)", "MatMul(x, w)"])
def test_a_label_at_a_near_tie(scores):
    graph = model(f"s = {scores}  y = ArgMax<axis = 1>(s)", output="int64[] y", w=f32(np.eye(2)))
    check(graph, x=f32([[0.5, 0.500002]]))


def test_a_pool_s_indices_at_near_ties():
    graph = model("p, y = MaxPool<kernel_shape = [2]>(x)", "float[1, 1, N] x", "int64[] y")
    check(graph, x=f32([[[0.5, 0.500002, 0.1, 0.100001]]]))


def network(first="x"):
    nodes = f"""h = MatMul({first}, w)  n = LayerNormalization(h, one)  r = Relu(n)
        y = MatMul(r, v)"""
    return nodes, {"w": normal(128, 128) / 11, "v": normal(128, 4) / 11, "one": np.ones(128, f32)}


def test_a_large_layer_on_raw_features_loses_none():
    nodes, constants = network()
    units = np.resize(UNITS, 128)
    constants["w"] = f32(constants["w"] / units[:, None])
    check(model(nodes, **constants), x=f32(units * normal(4, 128)))


@pytest.mark.parametrize("size", [1e-3, 1e-2, 1, 300])
def test_a_large_layer_whose_results_are_normalised(size):
    nodes, constants = network()
    constants["w"] *= f32(size)
    check(model(nodes, **constants), x=normal(4, 128))


def test_raw_features_beside_an_embedding_lose_none():
    nodes = "e = Gather(table, ids)  both = Concat<axis = 1>(e, x)  y = MatMul(both, w)"
    units = np.array([1] * 200 + UNITS)
    constants = {"table": normal(100, 200), "w": f32(normal(205, 100) / units[:, None] / 9)}
    graph = model(nodes, "int64[N] ids, float[N, 5] x", **constants)
    check(graph, ids=np.arange(4), x=f32(UNITS * normal(4, 5)))


@pytest.mark.parametrize("test", ["Equal", "GreaterOrEqual", "Less"])
def test_a_decimal_equals_the_float32_that_stands_for_it(engine, test):
    x, graph = (
        np.array([[0.3, 0.7, 0.2]]),
        model(f"y = {test}(x, c)", output="bool[] y", c=f32([0.3, 0.7, 0.1])),
    )
    assert (
        ft.Session(graph).run(None, {"x": x})[0].tolist() == in_floats(graph, x=f32(x))[0].tolist()
    )


def test_small_results_that_a_later_layer_magnifies():
    nodes = "a = MatMul(x, w)  b = MatMul(a, w)  y = MatMul(b, v)"
    check(
        model(nodes, w=normal(128, 128) / 300, v=normal(128, 128, seed=1) * 100), x=normal(3, 128)
    )


def test_incomes_into_a_large_layer():
    nodes, constants = network()
    check(model(nodes, **constants), x=f32(3e8 * normal(4, 128)))


@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e20, np.finfo(f32).min])
def test_attention_to_thousands_of_keys(compiled, mask):
    nodes = """k = Gather(table, ids)  t = Transpose(k)  s = MatMul(x, t)
        out = Sub(one, keep)  m = Mul(out, mask)  a = Add(s, m)  p = Softmax(a)  y = MatMul(p, k)"""
    constants = {"table": normal(3000, 8), "one": f32(1), "mask": f32(mask)}
    graph = model(nodes, "float[N, 8] x, int64[L] ids, float[L] keep", **constants)
    with activity() as seen:
        check(graph, x=normal(3, 8) / 9, ids=np.arange(3000), keep=f32(np.arange(3000) < 2500))
    assert seen.compiled_runs == 1


def test_the_bulk_of_a_network_is_coarse():
    nodes, constants = network("s")
    nodes = f"m = MatMul(x, w)  s = Add(m, one)  {nodes}"
    formats = ft.Session(model(nodes, **constants)).formats
    assert {x.frac_bits for x in (formats.base, *formats.nodes.values())} == {16}
    assert list(formats.weight_bits.values()) == [16, 16]


def test_no_bit_depends_on_the_batch():
    nodes, constants = network("s")
    session = ft.Session(model(f"s = Log(x)  {nodes}", **constants))
    x = np.abs(normal(5, 128)) * np.array(UNITS, f32)[:, None]
    rows = [session.run(None, {"x": row[None]})[0].raw[0].tolist() for row in x]
    assert session.run(None, {"x": x})[0].raw.tolist() == rows


def test_every_sensitivity_is_of_an_operator():
    names = {name for _, name in all_operators()}
    assert [x for x in RULES if x not in names and not find_operator(FUSED_DOMAIN, x, 1)] == []


@needs_shared
@pytest.mark.parametrize(
    "path",
    [path for path in sorted(SHARED.glob("models/*.onnx")) if "qdq" not in path.name],
    ids=lambda path: path.stem,
)
def test_exported_models(path):
    check(onnx.load(path), **np.load(path.with_suffix(".input.npz")))
