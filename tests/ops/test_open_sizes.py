"""One recording of an operator serves all sizes of the axes that vary in networks.

The operator itself, called directly at each size, gives the expected bits.
"""

import re

import numpy as np
import pytest
from onnx import helper, numpy_helper, parser

import fixtensor as ft
from fixtensor.engine.rewrites import rewritten
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.fixedpoint.program.steps import Contract
from fixtensor.tensor.operands import integers
from support.plans import activity

pytestmark = pytest.mark.usefixtures("compiled")

# B is a batch, N and M are lengths, and T is their sum.
SIZES = [(3, 7, 5), (2, 4, 9), (5, 12, 12), (4, 9, 4), (6, 6, 21)]
MS, ML = "com.microsoft.", "ai.onnx.ml."


def weights(*shape):
    return np.random.default_rng(0).normal(0, 0.5, shape).astype(np.float32)


def codes(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def case(inputs, nodes, label="", **constants):
    name = re.search(r"\by\b[^=]*= ([\w.]+)", nodes)[1]
    return pytest.param(inputs, nodes, constants, id="-".join(filter(None, (name, label))))


ROWS, TOKENS, IMAGES = "float[B, 6] x", "float[B, N, 8] x", "float[B, 4, N, M] x"
FIXED_IMAGES, CODED_IMAGES = "float[B, 4, 5, 5] x", "uint8[B, 4, N, M] x"
QKV = "float[B, 4, N, 2] q, float[B, 2, N, 2] k, float[B, 2, N, 2] v"
PAST = "float[B, 2, M, 2] pk, float[B, 2, M, 2] pv"
PACKED = "float[B, N, 4] q, float[B, N, 4] k, float[B, N, 4] v"
ANGLES = {"cos": weights(40, 1), "sin": -weights(40, 1)}
CHANNELS = {"g": weights(4), "b": -weights(4)}
FEATURES = {"g": weights(8), "b": -weights(8)}
SCALE = {"s": np.float32(0.05), "z": np.uint8(120)}
FILTERS = {"w": weights(2, 4, 3, 3)}
TOTAL = "t = Size(row)  total = Cast<to = 6>(t)"
GROUPED = (
    f"float[B, N, 8] q, float[B, N, 4] k, float[B, N, 4] v, {PAST}, int32[B] last, float[T] row"
)

CASES = [
    case(QKV, "y = Attention(q, k, v)"),
    case(f"{QKV}, {PAST}", 'y, y1, y2 = Attention<is_causal = 1>(q, k, v, "", pk, pv)', "causal"),
    case(
        f"{QKV}, {PAST}, bool[N, T] m", "y = Attention<softcap = 2.0>(q, k, v, m, pk, pv)", "mask"
    ),
    case(f"{QKV}, float[B, 1, N, N] m", "y = Attention<scale = 0.5>(q, k, v, m)", "bias"),
    case(f"{QKV}, int64[B] n", 'y = Attention<is_causal = 1>(q, k, v, "", "", "", n)', "lengths"),
    case("float[B, 2, N, 2] x, int64[B, N] p", "y = RotaryEmbedding(x, cos, sin, p)", **ANGLES),
    case(
        f"{TOKENS}, float[B, N, 2] c",
        "y = RotaryEmbedding<num_heads = 2, interleaved = 1>(x, c, c)",
        "interleaved",
    ),
    case(f"{TOKENS}, int64[1] p", f"y = {MS}RotaryEmbedding(x, p, cos, sin)", **ANGLES),
    case(
        f"{TOKENS}, int32[B] n",
        f"y = {MS}Attention<num_heads = 2>(x, w, b, n)",
        w=weights(8, 12),
        b=weights(12),
    ),
    case(
        f"{TOKENS}, int32[B, T] m, float[2, B, 2, M, 2] p",
        f'y, y1 = {MS}Attention<num_heads = 2, unidirectional = 1>(x, w, "", m, p)',
        "past",
        w=weights(8, 12),
    ),
    case(
        f"{PACKED}, {PAST}, int32[B, T] m",
        f"y, y1, y2 = {MS}MultiHeadAttention<num_heads = 2, unidirectional = 1>"
        '(q, k, v, b, m, "", pk, pv)',
        b=weights(12),
    ),
    case(
        "float[B, N, 4] q, float[B, M, 4] k, int32[B, N, M] m, float[1, 2, N, M] a",
        f'y = {MS}MultiHeadAttention<num_heads = 2>(q, k, k, "", m, a)',
        "cross",
    ),
    case(
        GROUPED,
        f"y, y1, y2 = {MS}GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1>"
        f"(q, k, v, pk, pv, last, total, cos, sin)  {TOTAL}",
        **ANGLES,
    ),
    case(
        GROUPED,
        f"y = {MS}GroupQueryAttention<num_heads = 4, kv_num_heads = 2, smooth_softmax = 1,"
        f" local_window_size = 3>(q, k, v, pk, pv, last, total)  {TOTAL}",
        "sinks",
    ),
    case(
        TOKENS, f'y, "", "", y1 = {MS}SkipLayerNormalization<epsilon = 0.1>(x, x, g, b)', **FEATURES
    ),
    case(TOKENS, f"y = {MS}SkipSimplifiedLayerNormalization(x, x, g)", **FEATURES),
    case(
        "int32[B, N] i",
        f"y, y1 = {MS}EmbedLayerNormalization(i, i, w, w, w, g, b)",
        w=weights(40, 8),
        **FEATURES,
    ),
    case(
        TOKENS,
        f"y = {MS}MatMulNBits<K = 8, N = 3, bits = 4, block_size = 16>(x, w, s)",
        w=codes(3, 1, 8),
        s=weights(3),
    ),
    case(
        "int32[B, N] i",
        f'y = {MS}QEmbedLayerNormalization(i, i, w, w, w, g, g, "", s, s, s, s, s, z, z, z, z, z)',
        w=codes(40, 8),
        g=codes(8),
        **SCALE,
    ),
    case(
        "uint8[B, N, 8] x, int32[B] n",
        f"y = {MS}QAttention<num_heads = 2>(x, w, b, r, r, n, z, z)",
        w=codes(8, 12),
        b=weights(12),
        r=np.float32(0.01),
        **SCALE,
    ),
    case(TOKENS, f"y = {MS}FusedMatMul<transB = 1, alpha = 0.5>(x, x)"),
    case(TOKENS, f"y = {MS}BiasGelu(x, b)", **FEATURES),
    case(TOKENS, f"y = {MS}DynamicQuantizeMatMul(x, w, s, z)", w=codes(8, 3), **SCALE),
    case("uint8[B, N, 8] x", f"y = {MS}MatMulIntegerToFloat(x, w, s, s)", w=codes(8, 3), **SCALE),
    case("float[B, N, M] x", "y = Trilu(x)"),
    case("float[N, T] x, float[M] p", "k = Size(p)  y = Trilu<upper = 0>(x, k)", "past"),
    case("float[N, M] x", "y = EyeLike<k = 1>(x)"),
    case(f"{TOKENS}, float[B, M, 8] k", 'y = Einsum<equation = "bnd,bmd->bnm">(x, k)'),
    case(
        TOKENS, 'y = Einsum<equation = "...i,ij,j->...">(x, w, b)', "3", w=weights(8, 8), **FEATURES
    ),
    case(TOKENS, "y, y1, y2 = LayerNormalization(x, g, b)", **FEATURES),
    case(TOKENS, "y = RMSNormalization(x, g)", **FEATURES),
    case(TOKENS, "y = LpNormalization<axis = 1>(x)"),
    case(IMAGES, "y = BatchNormalization(x, g, b, b, v)", v=abs(weights(4)), **CHANNELS),
    case(IMAGES, "y = LRN<size = 3>(x)"),
    case("float[B, N, M] x", "y = LogSoftmax(x)"),
    case("float[B, N, M] x", "y = Hardmax(x)"),
    case(IMAGES, "y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)", **FILTERS),
    case(IMAGES, 'y = Conv<auto_pad = "SAME_UPPER">(x, w)', "same", **FILTERS),
    case(IMAGES, "y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(x)"),
    case(FIXED_IMAGES, "y, y1 = MaxPool<kernel_shape = [2, 2]>(x)", "indices"),
    case(IMAGES, "y = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(x)"),
    case(IMAGES, "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)", "padded"),
    case(IMAGES, "y = LpPool<kernel_shape = [2, 2]>(x)"),
    case(IMAGES, "y = GlobalAveragePool(x)"),
    case(IMAGES, "y = GlobalMaxPool(x)"),
    case(IMAGES, "y = DepthToSpace<blocksize = 2>(x)"),
    case(IMAGES, 'y = Resize(x, "", s)', s=np.float32([1, 1, 2, 3])),
    case(
        IMAGES,
        'y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'
        '(x, "", s)',
        "floor",
        s=np.float32([1, 1, 2, 2]),
    ),
    case(
        FIXED_IMAGES,
        'y = Resize<mode = "linear">(x, "", s)',
        "linear",
        s=np.float32([1, 1, 2, 1.5]),
    ),
    case(
        FIXED_IMAGES,
        'y = Resize<mode = "cubic">(x, "", "", s)'
        "  h = Shape<end = 2>(x)  s = Concat<axis = 0>(h, t)",
        "sizes",
        t=[7, 4],
    ),
    case(TOKENS, "y = Tile(x, r)", r=[2, 3, 1]),
    case(TOKENS, "r = Shape(x)  y = Tile(w, r)", "by sizes", w=weights(1, 2, 1)),
    case(TOKENS, "y, y1 = Split<axis = 2, num_outputs = 2>(x)"),
    case("float[T, 2] x, float[N, M] p", "s = Shape(p)  y, y1 = Split(x, s)", "by sizes"),
    case(TOKENS, "y = Pad(x, p, c)", p=[0, 2, 0, 0, -1, 1], c=np.float32(1)),
    case(IMAGES, 'y = Pad<mode = "reflect">(x, p)', "reflect", p=[0, 0, 1, 1] * 2),
    case(IMAGES, 'y = Pad<mode = "edge">(x, p)', "edge", p=[0, 0, 3, 0] * 2),
    case(IMAGES, 'y = Pad<mode = "wrap">(x, p)', "wrap", p=[0, 0, 1, 3] * 2),
    case("int64[B, N] x", "y = CumSum(x, a)", a=1),
    case(TOKENS, "y = CumSum<exclusive = 1, reverse = 1>(x, a)", "reverse", a=1),
    case(TOKENS, "y = Slice(x, a, e, one, a)", "reverse", a=[-1], e=[-(2**63)], one=[1]),
    case(TOKENS, "y = Slice(x, a, z, e, s)", "backwards", a=[-1], z=[0], e=[1], s=[-2]),
    case(f"{TOKENS}, int64[B, M, 8] i", "y = GatherElements<axis = 1>(x, i)"),
    case(f"{TOKENS}, int64[M, N, 2] i", "y = GatherND(x, i)"),
    case(f"{TOKENS}, int64[B, M, 1] i", "y = GatherND<batch_dims = 1>(x, i)", "batched"),
    case("int64[B, N] x", "y = OneHot(x, d, v)", d=4, v=weights(2)),
    case(TOKENS, "y, y1 = Dropout(x)"),
    case(TOKENS, "y = IsNaN(x)  y1 = IsInf(x)"),
    case(TOKENS, "y = ReduceL2(x, a)", a=[1]),
    case(TOKENS, "y = QuantizeLinear(x, s, z)", **SCALE),
    case(TOKENS, "y, y1, y2 = DynamicQuantizeLinear(x)"),
    case(CODED_IMAGES, "y = DequantizeLinear(x, g)", **CHANNELS),
    case("uint8[B, N, 8] x", "y = MatMulInteger(x, w, z, z)", w=codes(8, 3), **SCALE),
    case("uint8[B, N, 8] x", "y = QLinearMatMul(x, s, z, w, s, z, s, z)", w=codes(8, 3), **SCALE),
    case(CODED_IMAGES, "y = ConvInteger(x, w, z)", w=codes(2, 4, 1, 1), **SCALE),
    case(CODED_IMAGES, "y = QLinearConv(x, s, z, w, s, z, s, z)", w=codes(2, 4, 1, 1), **SCALE),
    case(CODED_IMAGES, f"y = {MS}QLinearAdd(x, s, z, x, s, z, s, z)", **SCALE),
    case(CODED_IMAGES, f"y = {MS}QLinearGlobalAveragePool(x, s, z, s, z)", **SCALE),
    case(
        CODED_IMAGES, f"y = {MS}QLinearAveragePool<kernel_shape = [2, 2]>(x, s, z, s, z)", **SCALE
    ),
    case(
        IMAGES,
        "y = ConvTranspose<strides = [2, 3], dilations = [1, 2], pads = [1, 0, 2, 1]>(x, w)",
        w=weights(4, 2, 3, 2),
    ),
    case(
        "float[B, 64, N] x",
        "y = ConvTranspose<strides = [8], pads = [4, 4]>(x, w, b)",
        "large",
        w=weights(64, 65, 16),
        b=weights(65),
    ),
    case(
        IMAGES,
        "u = Conv(x, w)  y = Conv<group = 24, pads = [1, 2, 1, 2]>(u, v)",
        "across channels",
        w=weights(24, 4, 1, 1),
        v=weights(24, 1, 3, 5),
    ),
    case("float[B, 260, N] x", "y = MatMul(w, x)", "left", w=weights(300, 260)),
    case(
        "float[N] x",
        "n = Shape(x)  widths = Concat<axis = 0>(n, n)  y = Pad(b, widths)",
        "constant",
        **FEATURES,
    ),
    case(ROWS, f"y = {ML}Scaler<offset = [1.0], scale = [0.5]>(x)"),
    case(ROWS, f'y = {ML}Normalizer<norm = "L2">(x)'),
    case(ROWS, f"y = {ML}Binarizer(x)"),
    case(ROWS, f"y = {ML}Imputer<imputed_value_floats = [1.0], replaced_value_float = 0.0>(x)"),
    case(ROWS, f"y = {ML}ArrayFeatureExtractor(x, i)", i=[4, 1]),
    case("int64[B] i", f"y = {ML}ArrayFeatureExtractor(b, i)", "labels", **FEATURES),
    case(ROWS, f"y = {ML}FeatureVectorizer<inputdimensions = [4, 7]>(x, x)"),
    case("float[B, 2] x", f"y = {ML}LinearRegressor<coefficients = [1.0, 0.5]>(x)"),
    case(
        "float[B, 1] x",
        f"y, y1 = {ML}LinearClassifier<coefficients = [1.0, 0.5], classlabels_ints = [3, 4],"
        ' post_transform = "SOFTMAX">(x)',
    ),
    case(
        "float[B, 2] x",
        f'y = {ML}SVMRegressor<kernel_type = "RBF", kernel_params = [0.5, 0.0, 3.0], rho = [0.1],'
        " n_supports = 2, coefficients = [1.0, 0.5], support_vectors = [1.0, 0.5, 0.0, 2.0]>(x)",
    ),
]


def model_of(inputs, nodes, constants):
    outputs = ", ".join(re.findall(r"\by\d?\b", nodes))
    model = parser.parse_model(
        '<ir_version: 10, opset_import: ["": 24, "com.microsoft": 1, "ai.onnx.ml": 3]>'
        f"g ({inputs}) => ({outputs}) {{ {nodes} }}"
    )
    named = next(i for i, node in enumerate(model.graph.node) if node.output[0] == "y")
    model.graph.node.append(model.graph.node.pop(named))  # it may be written first
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def feeds_of(model, batch, length, other):
    sizes, rng = (
        {"B": batch, "N": length, "M": other, "T": length + other},
        np.random.default_rng(0),
    )
    feeds = {}
    for info in model.graph.input:
        kind = info.type.tensor_type
        shape = [sizes.get(axis.dim_param, axis.dim_value) for axis in kind.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
        values = rng.normal(size=shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
        if info.name == "last":
            values = sizes["T"] - 1 - np.arange(batch) % 2
        feeds[info.name] = codes(*shape) if dtype == np.uint8 else values.astype(dtype)
    return feeds


def recordings_of(model, all_sizes, compiled_runs=None):
    session = ft.Session(model)
    with activity() as seen:
        for sizes in all_sizes:
            feeds = feeds_of(model, *sizes)
            with forced_engine("interpreted"):
                wanted = session.run(None, feeds)
            assert all(map(ft.Tensor.identical, session.run(None, feeds), wanted))
    assert seen.compiled_runs == (compiled_runs or len(all_sizes))
    return seen.recordings


@pytest.mark.parametrize(("inputs", "nodes", "constants"), CASES)
def test_one_recording_serves_all_sizes(inputs, nodes, constants):
    (recording,) = recordings_of(model_of(inputs, nodes, constants), SIZES)
    assert recording.opaque is None


@pytest.mark.parametrize(
    "node",
    [
        "InstanceNormalization(x, g, b)",
        "GroupNormalization<num_groups = 2>(x, g, b)",
        "MeanVarianceNormalization<axes = [2, 3]>(x)",
    ],
)
def test_a_normalization_is_recorded_for_each_bit_length_of_its_count(node):
    sizes = [(2, 4, 4), (3, 5, 6), (4, 2, 15), (2, 4, 8), (3, 9, 7), (5, 3, 7)]
    assert len(recordings_of(model_of(IMAGES, f"y = {node}", CHANNELS), sizes)) == 2


def test_a_strided_window_that_pads_itself_is_recorded_for_each_remainder():
    model = model_of(IMAGES, 'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 1]>(x, w)', FILTERS)
    assert len(recordings_of(model, [(2, n, n + 1) for n in range(4, 12)])) == 2


def test_so_is_one_that_may_hang_over_the_image():
    node = "y = MaxPool<kernel_shape = [3, 1], strides = [2, 1], ceil_mode = 1>(x)"
    recordings = recordings_of(model_of(IMAGES, node, {}), [(2, n, 3) for n in range(6, 14)])
    assert [x.opaque for x in recordings] == [None, None]


def test_a_mask_made_of_floats_leaves_the_other_nodes_open():
    nodes = "s = Shape(x)  e = Expand(one, s)  m = Cast<to = 9>(e)  y = Where(m, x, one)"
    model, lengths = model_of(TOKENS, nodes, {"one": np.float32(1)}), range(2, 22)
    assert len(recordings_of(model, [(2, n, 0) for n in lengths], 2 * len(lengths))) <= 5


def test_a_node_that_needs_a_changing_size_leaves_the_other_nodes_open():
    nodes = "n = Size(x)  f = Cast<to = 1>(n)  r = Range(zero, f, one)  y = Mul(x, r)"
    model = model_of("float[N] x", nodes, {"zero": np.float32(0), "one": np.float32(1)})
    session, lengths = ft.Session(model, ft.FP16x16), range(2, 22)
    with activity() as seen:
        for n in lengths:
            assert session.run(None, {"x": np.ones(n)})[0].numpy().tolist() == list(range(n))
    assert len(seen.recordings) <= 4


def test_so_does_one_that_needs_a_function_of_it():
    nodes = 'p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)  y = Resize(p, "", "", s)'
    model = model_of(IMAGES, nodes, {"s": [1, 4, 5, 5]})
    assert len(recordings_of(model, [(1, 2 * n, 8) for n in range(2, 12)])) == 2


def test_a_size_that_is_special_makes_no_node_opaque_for_others():
    model = model_of(
        TOKENS, "r = Slice(x, one, end, one)  y = Mul(r, r)", {"one": [1], "end": [99]}
    )
    assert [x.opaque for x in recordings_of(model, [(2, n, 0) for n in (1, 2, 3, 7)])] == [None] * 3


def named_model(name):
    return model_of(*next(each.values for each in CASES if each.id == name))


def test_attention_appends_to_its_cache():
    session = ft.Session(model := named_model("Attention-causal"), ft.FP16x16)
    first, second = feeds_of(model, 1, 1, 32), feeds_of(model, 1, 1, 33)
    first |= {name: ft.Tensor(first[name], ft.FP16x16) for name in ("pk", "pv")}
    _, second["pk"], second["pv"] = session.run(None, first)
    results = session.run(None, second)
    with forced_engine("interpreted"):
        assert all(map(ft.Tensor.identical, results, session.run(None, second)))
    assert np.shares_memory(integers(results[1]).array, integers(second["pk"]).array)


@pytest.mark.parametrize("name", ["Attention-causal", f"{MS}GroupQueryAttention"])
def test_attention_reads_shared_keys_in_place_token_by_token(name):
    (recording,) = recordings_of(named_model(name), [(1, 1, past) for past in (8, 9, 30)])
    steps = rewritten(recording.program).steps
    assert [step.operation for step in steps].count(Contract(groups=2)) == 2
