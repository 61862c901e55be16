"""An honest prover gets the session's bits from a netlist, and nothing outside the box."""

import numpy as np
import pytest
from hypothesis import given, reject

import fixtensor as ft
from fixtensor.fixedpoint.errors import LimitError
from fixtensor.proofs.circuits.writing import synthesised
from fixtensor.proofs.signals import as_table
from fixtensor.vectors import prime_field
from support.constraints import proved_outputs
from support.graphs import parsed
from support.models import make_model
from support.small_graphs import LAYERS, chain, forest, ml_node, random_box, sessions_and_boxes

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")  # of coarse formats

BN254 = prime_field("bn254")


def check(session, box, cases=4):
    ranges, shapes = tuple(box / 2**session.dtype.frac_bits), {"x": box.shape[1:]}
    netlist, _ = synthesised(session, ranges, shapes, BN254)
    random, (low, high) = np.random.default_rng(0), box
    corner = np.where(random.random(low.shape) < 0.5, low, high)
    for x in [low, high, corner, *(random.integers(low, high + 1) for _ in range(cases))]:
        found = proved_outputs(netlist, {"x": x}, BN254.prime)
        try:
            outputs = session.run(None, {"x": ft.Tensor.from_raw(x, session.dtype)})
        except (ArithmeticError, IndexError):
            assert found is None
            continue
        assert [y.tolist() for y in found.values()] == [as_table(y).raw.tolist() for y in outputs]
    for x, step in (low, -1), (high, 1):
        x = x.copy()
        x.flat[-1] += step
        assert proved_outputs(netlist, {"x": x}, BN254.prime) is None


@given(sessions_and_boxes())
def test_small_graphs(drawn):
    try:
        check(*drawn, cases=2)
    except LimitError:
        reject()


@pytest.mark.parametrize("layer", [layer for layer in LAYERS if layer != "LogSoftmax"])
def test_each_layer(layer):
    box = abs(random_box(1)) + 1 if layer in ("Div", "Sqrt") else random_box(1)
    check(ft.Session(chain([layer]), "f4w12"), np.sort(box, axis=0), cases=1)


BODIES = """y = ArgMax<axis = 3>(x)
y = ArgMin<axis = 2, select_last_index = 1>(x)
y = ReduceMax(x)
y = ReduceMean<keepdims = 0>(x)
y = ReduceL2(x)
y = ReduceProd(x, axis)
y = CumSum(x, two)
y = GlobalAveragePool(x)
p, y = MaxPool<kernel_shape = [2, 2], pads = [1, 1, 1, 1]>(x)
c = Conv(x, w) r = Relu(c) y = MaxPool<kernel_shape = [2, 2]>(r)
t = Transpose<perm = [1, 0, 2, 3]>(x) y = ConvTranspose<strides = [2, 1], pads = [1,0,0,1]>(x, t)
c = Conv(x, x) y = Flatten(c)
t = Transpose(x) f = Flatten(t) y = Gemm<transB = 1, alpha = 0.3>(f, f)
p = Pad(x, pads) y = Concat<axis = 1>(p, p)
i = Cast<to = 7>(x) y = Gather<axis = 2>(x, i)
a = Greater(x, w) b = Equal(x, w) c = Xor(a, b) d = Or(a, c) y = Where(d, x, w)
y = Constant<value_float = 1.5>()"""
CONSTANTS = """<float[1, 2, 1, 1] w = {0.75, -1.25}, int64[1] axis = {3}, int64 two = {2},
int64[8] pads = {0, 0, 1, 0, 0, 1, 0, 2}>"""


@pytest.mark.parametrize("body", BODIES.splitlines())
def test_other_operators(body):
    model = parsed(f"g (float[1, 2, 3, 3] x) => (float[] y) {CONSTANTS} {{ {body} }}")
    check(ft.Session(model, "f3w16"), random_box(2), cases=2)


@pytest.mark.parametrize(
    "choices", [{"products": "rounded"}, {"conv_bias": "after"}, {"conv_bias": "wide"}]
)
def test_other_arithmetics(choices):
    with ft.arithmetic("floor", **choices):
        session = ft.Session(chain(["Conv", "Relu", "MatMul", "Mul"]))
    check(session, random_box(3) * 4001, cases=1)


@pytest.mark.parametrize("replaced", [0.5, float("nan")])
def test_a_linear_pipeline(replaced):
    nodes = [
        ml_node("Imputer", ["x"], ["a"], imputed_value_floats=[1.0], replaced_value_float=replaced),
        ml_node("Scaler", ["a"], ["b"], offset=[0.1], scale=[1.7]),
        ml_node(
            "LinearClassifier",
            ["b"],
            ["label", "y"],
            coefficients=[0.3, -1.1],
            classlabels_ints=[4, 9],
            post_transform="LOGISTIC",
        ),
    ]
    model = make_model(nodes, {"x": np.zeros((1, 2), np.float32)}, ["label", "y"])
    check(ft.Session(model, "f3w12"), np.array([[[3, -4]], [[4, 4]]]))


def test_a_label_that_is_text_becomes_its_position():
    session = ft.Session(forest("Classifier", targets=3, classlabels_strings=["a", "b", "c"]))
    netlist, _ = synthesised(session, (-2, 2), None, BN254)
    for x in np.random.default_rng(0).integers(-(2**17), 2**17, (10, 1, 3)):
        (label,) = session.run(["label"], {"x": x / 2**16})
        (position,) = proved_outputs(netlist, {"x": x}, BN254.prime)["label"]
        assert label.tolist() == ["abc"[position]]


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        *(("Regressor", {"aggregate_function": name}) for name in ("AVERAGE", "MIN", "MAX")),
        *(
            ("Classifier", {"classlabels_int64s": [7, -2], "post_transform": name, "targets": n})
            for name, n in [("LOGISTIC", 1), ("SOFTMAX", 2), ("NONE", 2)]
        ),
    ],
)
def test_trees(kind, attributes):
    model = forest(kind, modes=("LEQ", "LT", "GTE", "GT", "EQ", "NEQ"), **attributes)
    with ft.arithmetic(parameters="converted" if "SOFTMAX" in attributes.values() else "exact"):
        session = ft.Session(model, "f3w12")
    check(session, np.array([-16, 16]).repeat(6).reshape(2, 2, 3), cases=20)
