"""Whole models with vendors' operators: as ONNX Runtime's tools write them, and split by rows."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import fixtensor as ft
from fixtensor.runtime.analysis.independence import row_width
from fixtensor.runtime.binding.feeds import converted_feeds
from fixtensor.runtime.sessions import bound_graph_of
from fixtensor.vectors import export, verify
from support.graphs import parsed

SHAPES = {"k": (4, 1, 3, 3), "w": (16, 16), "v": (16, 16), "b": (16,), "g": (16,), "u": (16, 48)}
SHAPES |= {"cos": (5, 8), "sin": (5, 8), "kinds": (2, 16), "shifts": (48,)}
SHAPES |= {"gates": (2, 16, 16), "loops": (2, 16, 4), "biases": (2, 32)}
NETWORK = """(float[N,1,4,4] x) => (float[N,16] y) {
    c = Conv(x, k)  r = LeakyRelu(c)  s = Sigmoid(c)  m = Mul(r, s)  a = Add(m, c)  f = Flatten(a)
    d = Gemm(f, w, b)  t = Tanh(d)  p = MatMul(t, v)  h = Mul(p, half)  q = Add(h, g)
    mean = ReduceMean<axes=[-1]>(q)  e = Sub(q, mean)  e2 = Pow(e, two)
    var = ReduceMean<axes=[-1]>(e2)  ve = Add(var, half)  sd = Sqrt(ve)  n = Div(e, sd)
    ng = Mul(n, g)  y = Add(ng, g) }"""
FEED = {"x": np.random.default_rng(1).uniform(-1, 1, (3, 1, 4, 4)).astype(np.float32)}


def model_of(text, opset=13):
    model, generator = parsed(f"g {text}", opset), np.random.default_rng(0)
    del model.opset_import[1:]
    arrays = {name: generator.normal(0, 0.3, shape) for name, shape in SHAPES.items()}
    used = {name for node in model.graph.node for name in node.input}
    for name, array in (arrays | {"half": 0.5, "two": 2}).items():
        if name in used:
            model.graph.initializer.append(numpy_helper.from_array(np.float32(array), name))
    return model


def runtime_session(model, level, path=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.intra_op_num_threads = str(path), 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def extended(path):
    runtime_session(model_of(NETWORK), "ORT_ENABLE_EXTENDED", path)
    return {"FusedGemm", "FusedMatMul", "LayerNormalization"}, 1e-3


def quantized(path):
    from onnxruntime import quantization

    class Samples:
        def __init__(self):
            self.get_next = iter([FEED, None]).__next__

    form = quantization.QuantFormat.QOperator
    types = dict.fromkeys(["activation_type", "weight_type"], quantization.QuantType.QUInt8)
    chosen = ["Add", "Conv", "Gemm", "LeakyRelu", "Mul", "Sigmoid"]
    quantization.quantize_static(model_of(NETWORK), path, Samples(), form, chosen, **types)
    return {"QGemm", "QLinearAdd", "QLinearLeakyRelu", "QLinearMul", "QLinearSigmoid"}, 1e-3


@pytest.mark.parametrize("tool", [extended, quantized])
def test_a_file_from_onnx_runtime_s_tools(tool, tmp_path):
    operators, tolerance = tool(path := tmp_path / "model.onnx")
    model, session = onnx.load(path), ft.Session(path)
    assert operators <= {node.op_type for node in model.graph.node}
    (expected,) = runtime_session(model, "ORT_DISABLE_ALL").run(None, FEED)
    np.testing.assert_allclose(session.run(None, FEED)[0].numpy(), expected, atol=tolerance)
    assert "opaque" not in session.explain(FEED)
    assert splits(session, FEED)
    export(session, FEED, tmp_path / "vectors", trace=True)
    verify(tmp_path / "vectors")


BERT = """(int32[N,S] ids, int32[N,S] segments, int32[N,S] mask) => (float[N,S,16] y) {
    e, lengths = com.microsoft.EmbedLayerNormalization<epsilon=1e-12>(
        ids, segments, w, v, kinds, g, b, mask)
    y = com.microsoft.Attention<num_heads=2>(e, u, shifts, lengths) }"""
RECURRENT = """(float[S,N,16] x, int32[N] lengths) => (float[S,2,N,4] y, float[2,N,4] h) {
    y, h = LSTM<hidden_size=4, direction="bidirectional">(x, gates, loops, biases, lengths) }"""
IDS = np.int32(np.random.default_rng(2).integers(0, 16, (2, 5)))
TOKENS = {"ids": IDS, "segments": IDS % 2, "mask": np.int32(np.arange(5) < [[5], [3]])}
STEPS = {
    "x": np.float32(np.random.default_rng(3).normal(size=(6, 3, 16))),
    "lengths": np.int32([5, 2, 4]),
}


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("text", "feed", "operators"),
    [
        (BERT, TOKENS, {"QEmbedLayerNormalization", "QAttention"}),
        (RECURRENT, STEPS, {"DynamicQuantizeLSTM"}),
    ],
    ids=["BERT", "LSTM"],
)
def test_a_file_from_its_dynamic_quantiser(text, feed, operators, per_channel, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    model, path = model_of(text), tmp_path / "model.onnx"
    model.opset_import.add(domain="com.microsoft", version=1)
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    # With seven bits, since some of ONNX Runtime's kernels saturate on eight.
    quantize_dynamic(model, path, per_channel=per_channel, reduce_range=True, extra_options=options)
    assert operators <= {node.op_type for node in onnx.load(path).graph.node}
    expected = runtime_session(onnx.load(path), "ORT_DISABLE_ALL").run(None, feed)
    for dtype, tolerance in (ft.FP16x16, 1e-2), (ft.FP32x32, 1e-5):
        session = ft.Session(path, dtype)
        for ours, theirs in zip(session.run(None, feed), expected, strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs, atol=tolerance)
    export(session, feed, tmp_path / "vectors", trace=True)
    verify(tmp_path / "vectors")


DECODER = """(float[N,S,48] x, int32[N,T] mask, float[N,1,P,16] keys, float[N,1,P,16] values)
    => (float[N,S,16] y, float[N,1,T,16] new_keys, float[N,1,T,16] new_values)
    <int64[1] axes = {1}, int32 one = {1}, int64 second = {1}> {
    counts = ReduceSum<keepdims=0>(mask, axes)  last = Sub(counts, one)
    sizes = Shape(mask)  length = Gather(sizes, second)  total = Cast<to=6>(length)
    y, new_keys, new_values = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1,
        do_rotary=1>(x, "", "", keys, values, last, total, cos, sin) }"""


def test_a_decoder_is_one_program_though_its_samples_differ_in_length():
    model, generator = model_of(DECODER), np.random.default_rng(0)
    sessions = ft.Session(model), runtime_session(model, "ORT_DISABLE_ALL")
    caches, mask = [[np.zeros((2, 1, 0, 16), np.float32)] * 2] * 2, np.int32([[1, 1, 1], [1, 1, 0]])
    for tokens in (3, 1, 1):
        x = generator.uniform(-1, 1, (2, tokens, 48)).astype(np.float32)
        feeds = [{"x": x, "mask": mask, "keys": keys, "values": values} for keys, values in caches]
        ours, theirs = (each.run(None, feed) for each, feed in zip(sessions, feeds, strict=True))
        assert "opaque" not in sessions[0].explain(feeds[0])
        is_token = mask[:, -tokens:] == 1
        np.testing.assert_allclose(ours[0].numpy()[is_token], theirs[0][is_token], atol=1e-4)
        caches, mask = [ours[1:], theirs[1:]], np.pad(mask, [(0, 0), (0, 1)], constant_values=1)


def splits(session, feed):
    bound_graph, row = bound_graph_of(session), {name: value[:1] for name, value in feed.items()}
    return (
        row_width(
            bound_graph, converted_feeds(row, bound_graph.inputs, session.formats), list(feed)
        )
        is not None
    )


@pytest.mark.parametrize(
    ("node", "are_apart"),
    [
        ("SkipLayerNormalization(x, x, g)", True),
        ('Attention<num_heads=2>(x, u, "", lengths)', True),
        ('Attention<num_heads=2>(x, u, "", pair)', False),  # lengths for two rows, or one's ends
        ('MultiHeadAttention<num_heads=2>(x, x, x, "", lengths)', True),
        ("FusedMatMul<transB=1>(x, x)", True),
        ("FusedMatMul<transBatchA=1>(x, w)", False),
    ],
)
def test_rows_are_split_only_where_that_changes_no_bit(node, are_apart):
    inputs = "(float[N,2,16] x, int32[N] lengths) => (y) <int32[2] pair = {2, 1}>"
    session = ft.Session(model_of(f"{inputs} {{ y = com.microsoft.{node} }}"))
    feed = {"x": np.random.default_rng(0).normal(size=(2, 2, 16)), "lengths": np.int32([1, 2])}
    assert splits(session, feed) == are_apart
    if are_apart:
        rows = [session.run(None, {k: v[[i]] for k, v in feed.items()})[0].raw[0] for i in (0, 1)]
        np.testing.assert_array_equal(rows, session.run(None, feed)[0].raw)
