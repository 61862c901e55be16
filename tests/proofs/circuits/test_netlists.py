"""An honest prover gets the session's bits from a netlist, and nothing outside the box."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.fixedpoint.arithmetic import ROUNDINGS
from fixtensor.fixedpoint.errors import LimitError
from fixtensor.proofs.circuits import gadgets
from fixtensor.proofs.signals import as_table
from fixtensor.vectors import prime_field
from support.constraints import proved_outputs, synthesised
from support.graphs import parsed
from support.models import make_model
from support.shared import SHARED, needs_shared
from support.small_graphs import (
    LAYERS,
    SCALED_BOX,
    chain,
    forest,
    format_of_x,
    mixed_sessions_and_boxes,
    ml_node,
    perceptron,
    random_box,
    scaled_forest,
    sessions_and_boxes,
)

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")  # of coarse formats

BN254 = prime_field("bn254")


def check(session, box, cases=4):
    fixed, box = format_of_x(session), box.astype(object)
    ranges, shapes = tuple(box * Fraction(1, 2**fixed.frac_bits)), {"x": box.shape[1:]}
    netlist, _ = synthesised(session, ranges, shapes, BN254)
    random, (low, high) = np.random.default_rng(0), box
    corner = np.where(random.random(low.shape) < 0.5, low, high)
    shares = random.integers(0, 2**62, (cases, *low.shape)).astype(object)
    for x in [low, high, corner, *(low + ((high - low + 1) * shares >> 62))]:
        found = proved_outputs(netlist, {"x": x}, BN254.prime)
        try:
            outputs = session.run(None, {"x": ft.Tensor.from_raw(x, fixed)})
        except (ArithmeticError, IndexError):
            assert found is None
            continue
        assert [y.tolist() for y in found.values()] == [as_table(y).raw.tolist() for y in outputs]
    for x, step in (low, -1), (high, 1):
        x = x.copy()
        x.flat[-1] += step
        assert proved_outputs(netlist, {"x": x}, BN254.prime) is None


def box_of(session, low, high, shape):
    """The mantissas of the ends."""
    ends = (np.broadcast_to(np.float32(end), shape) for end in (low, high))
    return np.stack([ft.Tensor(end, format_of_x(session)).raw for end in ends])


@given(st.one_of(sessions_and_boxes(), mixed_sessions_and_boxes()))
def test_small_graphs(drawn):
    try:
        check(*drawn, cases=2)
    except LimitError:
        reject()


NEEDS_FEWER_BITS = ["LayerNormalization", "Div", "Sqrt"]


@pytest.mark.parametrize("layer", [layer for layer in LAYERS if layer not in NEEDS_FEWER_BITS])
def test_each_layer_by_default(layer):
    session = ft.Session(chain([layer]))
    check(session, box_of(session, -1.5, 2, (1, 2, 3, 3)), cases=1)


@pytest.mark.parametrize(
    ("model", "low", "high", "shape"),
    [
        (perceptron(), -1, 1, (1, 6)),
        (scaled_forest(post_transform="LOGISTIC"), *SCALED_BOX, (1, 3)),
        (forest("Classifier", classlabels_int64s=[0, 1], post_transform="SOFTMAX"), -2, 2, (1, 3)),
    ],
    ids=["perceptron", "scaler and boosted trees", "trees and a softmax"],
)
def test_models_by_default(model, low, high, shape):
    session = ft.Session(model)
    check(session, box_of(session, low, high, shape), cases=12)


def test_the_attention_operator():
    model = parsed("g (float[1, 2, 3, 3] x) => (float[] y) { y = Attention(x, x, x) }", opset=23)
    check(ft.Session(model, "FP16x16"), random_box(1) * 4001, cases=1)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_channels_with_their_own_powers_of_two(rounding):
    model = parsed("""g (float[1, 2] x) => (float[] y)
        <float[2, 3] w = {100, 0.01, -0.5, -70, 0.003, 0.25}, float[3] b = {0.3, 0, -1}>
        { [dense] y = Gemm(x, w, b) }""")
    with ft.arithmetic(rounding=rounding):
        session = ft.Session(model, ft.Formats("f4w20", weight_bits={"dense": 6}))
    box = np.array([[[-40, -40]], [[40, 40]]])
    check(session, box, cases=40)
    netlist, _ = synthesised(session, (-2.5, 2.5), None, BN254)
    used = {getattr(x, "gadget", None) for block in netlist.blocks for x in block.statements}
    assert not used & set(gadgets.DIVIDES.values())


def test_rounding_as_floats_is_numpys_at_every_tie_and_power_of_two():
    model = parsed("g (float16[n] x) => (float16[n] y) { [copy] y = Identity(x) }")
    session = ft.Session(model, ft.Formats("f0w20", as_floats=["copy"]))
    near = (np.array([[0], [2**11], [2**12], [2**13], [2**14]]) + np.arange(-25, 26)).ravel()
    x = np.concatenate([near, -near])
    netlist, _ = synthesised(session, (-20000, 20000), {"x": x.shape}, BN254)
    (y,) = proved_outputs(netlist, {"x": x}, BN254.prime).values()
    assert y.tolist() == x.astype(np.float16).tolist() != x.tolist()


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        *("sk_linreg_diabetes", "sk_logreg_cancer", "sk_scaler_logreg_cancer", "sk_mlp_digits"),
        *("sk_forest_wine", "xgb_cancer", "mnist"),
    ],
)
def test_trained_models_by_default(name):
    session = ft.Session(SHARED.joinpath(f"models/{name}.onnx"))
    ((key, rows),) = np.load(SHARED.joinpath(f"models/{name}.input.npz")).items()
    ranges = rows.min(0), rows.max(0)
    assert ft.vectors.prove_bounds(session, ranges).is_safe
    netlist, _ = synthesised(session, ranges, None, BN254)
    x = ft.Tensor(rows[:1], netlist.formats[key])
    found = proved_outputs(netlist, {key: x.raw}, BN254.prime)
    outputs = session.run(None, {key: rows[:1]})
    assert [y.tolist() for y in found.values()] == [as_table(y).raw.tolist() for y in outputs]


@pytest.mark.parametrize("layer", LAYERS)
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
        session = ft.Session(chain(["Conv", "Relu", "MatMul", "Mul"]), "FP16x16")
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
    for x in np.random.default_rng(0).uniform(-2, 2, (10, 1, 3)).astype(np.float32):
        (label,) = session.run(["label"], {"x": x})
        mantissas = ft.Tensor(x, netlist.formats["x"]).raw
        (position,) = proved_outputs(netlist, {"x": mantissas}, BN254.prime)["label"]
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
