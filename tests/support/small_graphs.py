"""Random chains of layers on a small image, for the tests of proofs and circuits."""

import numpy as np
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import fixtensor as ft
from fixtensor.fixedpoint.arithmetic import ROUNDINGS
from support.graphs import parsed
from support.models import make_model

SHAPE = (1, 2, 3, 3)
_POOL = {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]}

# Each layer keeps the shape: an operator, its further inputs, and its attributes. An input is the
# shape of some weights, a number, or "any" for an earlier value.
LAYERS = {
    "Conv": ("Conv", [(2, 2, 2, 2), (2,)], {"pads": [1, 0, 0, 1]}),
    "depthwise": ("Conv", [(2, 1, 1, 1)], {"group": 2}),
    "MatMul": ("MatMul", [(3, 3)], {}),
    "MatMul of two": ("MatMul", ["any"], {}),
    **{name: (name, ["any"], {}) for name in ("Add", "Sub", "Mul", "Div", "Min", "Max")},
    "scale": ("Mul", [(3,)], {}),
    "divide": ("Div", [-0.75], {}),
    "Clip": ("Clip", [-0.5, 0.75], {}),
    "PRelu": ("PRelu", [(3,)], {}),
    "LeakyRelu": ("LeakyRelu", [], {"alpha": 0.3}),
    **{
        name: (name, [], {})
        for name in """Relu Abs Neg Sign Floor Ceil Round Sqrt Sigmoid Tanh Exp Gelu Elu Mish
        HardSigmoid Softsign Softmax LogSoftmax Hardmax""".split()  # noqa: SIM905
    },
    "Transpose": ("Transpose", [], {"perm": [0, 1, 3, 2]}),
    "MaxPool": ("MaxPool", [], _POOL),
    "AveragePool": ("AveragePool", [], _POOL),
    "BatchNormalization": ("BatchNormalization", [(2,), (2,), (2,), [0.5, 2]], {}),
    "LayerNormalization": ("LayerNormalization", [(3,), (3,)], {"epsilon": 0.01}),
}


def chain(layers, seed=0):
    """A model whose outputs are the results of all its layers."""
    random, nodes, constants, names = np.random.default_rng(seed), [], {}, ["x"]
    for number, layer in enumerate(layers):
        operator, extras, attributes = LAYERS[layer]
        inputs = [names[-1]]
        for extra in extras:
            if extra == "any":
                inputs.append(str(random.choice(names)))
                continue
            weights = random.uniform(-1.5, 1.5, extra) if isinstance(extra, tuple) else extra
            inputs.append(f"w{len(constants)}")
            constants[inputs[-1]] = np.array(weights, np.float32)
        names.append(f"y{number}")
        nodes.append(helper.make_node(operator, inputs, names[-1:], **attributes))
    image = helper.make_tensor_value_info("x", TensorProto.FLOAT, SHAPE)
    return make_model(nodes, [image], names[1:], constants)


@st.composite
def sessions_and_boxes(draw):
    """A session, and the mantissas between which each element of its input lies."""
    layers = draw(st.lists(st.sampled_from(list(LAYERS)), min_size=1, max_size=4))
    seed = draw(st.integers(0, 2**16))
    rounding, overflow = draw(st.sampled_from(ROUNDINGS)), draw(st.sampled_from(OVERFLOWS))
    with ft.arithmetic(rounding=rounding, overflow=overflow):
        session = ft.Session(chain(layers, seed), draw(st.sampled_from(["f3w7", "f4w12"])))
    return session, random_box(seed)


@st.composite
def mixed_sessions_and_boxes(draw):
    """The same, with a format for each node, and all else that `Formats` can say."""
    layers = draw(st.lists(st.sampled_from(list(LAYERS)), min_size=1, max_size=4))
    seed, dtypes = draw(st.integers(0, 2**16)), st.sampled_from(["f2w9", "f3w7", "f4w12", "f6w14"])
    model = chain(layers, seed)
    names = [f"{node.op_type}_{number}" for number, node in enumerate(model.graph.node)]
    weighted = [x for x, y in zip(names, layers, strict=True) if y in ("Conv", "MatMul")]
    formats = ft.Formats(
        draw(dtypes),
        nodes={name: draw(dtypes) for name in names},
        inputs={"x": draw(dtypes)},
        exact_factors=draw(st.booleans()),
        weight_bits={name: draw(st.integers(2, 9)) for name in weighted if draw(st.booleans())},
        as_floats=[name for name in names if draw(st.booleans())],
    )
    rounding, overflow = draw(st.sampled_from(ROUNDINGS)), draw(st.sampled_from(OVERFLOWS))
    with ft.arithmetic(rounding=rounding, overflow=overflow):
        return ft.Session(model, formats), random_box(seed)


def format_of_x(session):
    return session.formats.inputs.get("x", session.dtype)


def scaled_forest(**attributes):
    """Trees behind a Scaler, whose features have sizes from 1e-4 to 1e12."""
    model = forest("Classifier", trees=6, targets=1, classlabels_int64s=[0, 1], **attributes)
    model.graph.node[0].input[0] = "scaled"
    scaling = {"offset": SCALED_BOX.mean(0).tolist(), "scale": (4 / np.ptp(SCALED_BOX, 0)).tolist()}
    model.graph.node.insert(0, ml_node("Scaler", ["x"], ["scaled"], name="scaler", **scaling))
    return model


SCALED_BOX = np.array([[0, 1e4, 1.6e12], [3e-4, 3e5, 1.8e12]], np.float32)
OVERFLOWS = ["error", "error", "saturate"]


def random_box(seed):
    return np.sort(np.random.default_rng(seed).integers(-24, 32, (2, *SHAPE)), axis=0)


def outputs_or_none(session, mantissas):
    """Each output's mantissas, unless the run meets an arithmetic error."""
    try:
        outputs = session.run(None, {"x": ft.Tensor.from_raw(mantissas, format_of_x(session))})
    except ArithmeticError:
        return None
    return {info.name: y.raw for info, y in zip(session.get_outputs(), outputs, strict=True)}


def forest(kind, trees=4, depth=3, targets=2, seed=0, modes=("LEQ",), **attributes):
    """Random trees on three features in [-2, 2]. A classifier ends in a ZipMap."""
    random, count = np.random.default_rng(seed), 2 ** (depth + 1) - 1
    ids, tree_ids = np.tile(np.arange(count), trees), np.arange(trees).repeat(count)
    is_leaf = ids >= count // 2
    votes = "class" if kind == "Classifier" else "target"
    arrays = {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": ids,
        "nodes_featureids": random.integers(0, 3, len(ids)),
        "nodes_values": random.integers(-8, 8, len(ids)) / 4,
        "nodes_modes": np.where(
            is_leaf, "LEAF", np.char.add("BRANCH_", random.choice(modes, len(ids)))
        ),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * ids + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * ids + 2),
        f"{votes}_treeids": tree_ids[is_leaf],
        f"{votes}_nodeids": ids[is_leaf],
        f"{votes}_ids": random.integers(0, targets, is_leaf.sum()),
        f"{votes}_weights": random.uniform(-1, 1, is_leaf.sum()),
    }
    attributes |= {name: array.tolist() for name, array in arrays.items()}
    rows = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3])]
    if kind == "Regressor":
        node = ml_node("TreeEnsembleRegressor", ["x"], ["y"], n_targets=targets, **attributes)
        return make_model([node], rows, ["y"])
    labels = {name: value for name, value in attributes.items() if name.startswith("classlabels")}
    nodes = [
        ml_node("TreeEnsembleClassifier", ["x"], ["label", "scores"], **attributes),
        ml_node("ZipMap", ["scores"], ["y"], **labels),
    ]
    return make_model(nodes, rows, ["label", "y"])


def ml_node(*args, **attributes):
    return helper.make_node(*args, domain="ai.onnx.ml", **attributes)


def with_random_weights(graph, **shapes):
    model, random = parsed(graph), np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = random.uniform(-1, 1, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    return model


def perceptron():
    graph = """g (float[n, 6] x) => (float[n, 3] y, int64[n] label) {
        h = Gemm(x, w1, b1) r = Relu(h) z = Gemm(r, w2, b2) y = Softmax(z)
        label = ArgMax<axis = 1, keepdims = 0>(y) }"""
    return with_random_weights(graph, w1=(6, 5), b1=5, w2=(5, 3), b2=3)


def attention_block():
    graph = """g (float[n, 3, 4] x) => (float[n, 3, 4] y) <float root = {2}> {
        q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv) t = Transpose<perm = [0, 2, 1]>(k)
        s = MatMul(q, t) scaled = Div(s, root) p = Softmax(scaled) mixed = MatMul(p, v)
        sum = Add(x, mixed) normal = LayerNormalization(sum, gain, bias) y = Gelu(normal) }"""
    return with_random_weights(graph, wq=(4, 4), wk=(4, 4), wv=(4, 4), gain=4, bias=4)
