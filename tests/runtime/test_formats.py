"""A format for each node. The expected values come from Fractions, and from NumPy's float32."""

import json
import pickle
from fractions import Fraction

import numpy as np
import pytest

import fixtensor as ft
from support.cli import DIGITS, SAMPLES, fixtensor, run_json
from support.graphs import parsed, with_constants

RNG = np.random.default_rng(0)
CHAIN = parsed("""g (float[N] x, float[N] z) => (float[N] y) {
    [product] p = Mul(x, z)  [total] y = Add(p, x) }""")
fractions = np.vectorize(lambda x: Fraction(float(x)), otypes=[object])


def nearest(values, frac_bits):
    return np.vectorize(lambda x: Fraction(round(x * 2**frac_bits), 2**frac_bits))(values)


def values_of(tensor):
    return tensor.raw.astype(object) * Fraction(1, 2**tensor.dtype.frac_bits)


def only_output(model, formats, **feeds):
    return ft.Session(model, formats).run(None, feeds)[0]


def test_a_node_computes_in_the_finest_format_that_it_meets(engine):
    x, z = RNG.normal(size=(2, 50))
    formats = ft.Formats("f8w20", {"product": "f12w30", "total": "f5w9"}, {"x": "f20w24"})
    y = only_output(CHAIN, formats, x=x, z=z)
    held, other = nearest(fractions(x), 20), nearest(fractions(z), 8)
    product = nearest(nearest(held * other, 20), 12)
    assert y.dtype is ft.fixed_format(5, 9)
    assert (values_of(y) == nearest(product + held, 5)).all()


def test_a_result_overflows_its_own_format(engine):
    with pytest.raises(OverflowError, match=r"'product'.* 12 .*overflows f8w11"):
        only_output(CHAIN, ft.Formats("FP32x32", {"product": "f8w11"}), x=[3.0], z=[4.0])


def test_infinity_and_nan_pass_between_formats(engine):
    formats = ft.Formats("f8w20", {"product": "f30w70", "total": "f5w9"})
    y = only_output(CHAIN, formats, x=[-np.inf, np.nan, 1], z=[2.0, 1, 1])
    np.testing.assert_array_equal(y.numpy(), [-np.inf, np.nan, 2])


@pytest.mark.parametrize("node", ["Mul(x, c)", "Mul(c, x)", "Div(x, c)", "Div(c, x)"])
@pytest.mark.parametrize("source", ["c = Identity(k)", "t = Unsqueeze(k, zero)  c = Squeeze(t)"])
def test_a_factor_is_exact(engine, node, source):
    k, x = np.float32([1 / 14500, 3e-7, -7.3]), np.array([60000.5, -0.125, 1e-3 // 2**-16 * 2**-16])
    text = f"g (float[3] x) => (float[3] y) {{ {source}  y = {node} }}"
    model = with_constants(text, k=k, zero=np.int64([0]))
    a, b = (fractions(x), fractions(k))[:: 1 if "(x" in node else -1]
    y = only_output(model, ft.Formats("f16w60", exact_factors=True), x=x)
    assert (values_of(y) == nearest(a * b if "Mul" in node else a / b, 16)).all()


def test_one_constant_serves_nodes_of_several_formats(engine):
    text = """g (float[1] x) => (float[1] a, float[1] b, float[1] c) {
        [coarse] a = Add(x, k)  [fine] b = Add(x, k)  c = Mul(x, k) }"""
    model = with_constants(text, k=np.float32(0.3))
    formats = ft.Formats("f4w20", {"fine": "f20w30"}, exact_factors=True)
    session, feed, k = ft.Session(model, formats), {"x": [100.0]}, Fraction(float(np.float32(0.3)))
    wanted = [100 + nearest(k, 4), 100 + nearest(k, 20), nearest(100 * k, 4)]
    for outputs in (session.run(None, feed), session.trace(feed).outputs.values()):
        assert [values_of(y)[0] for y in outputs] == wanted


def by_channel(weights, bits):
    """Each row at the finest unit that holds it, by trial."""
    rows = fractions(weights).reshape(len(weights), -1)
    largest = 2 ** (bits - 1) - 1
    fits = [max(k for k in range(80) if abs(row).max() * 2**k <= largest) for row in rows]
    units = [min(k, min(fits) + 16) for k in fits]
    return np.reshape([nearest(*pair) for pair in zip(rows, units, strict=True)], weights.shape)


@pytest.mark.parametrize("bits", [4, 16, 24])
@pytest.mark.parametrize("kind", ["MatMul", "Gemm", "Conv", "Transposed"])
def test_weights_have_a_power_of_two_for_each_channel(engine, kind, bits):
    weights = np.float32(RNG.normal(size=(5, 6)) * np.array([[2, 0.3, 1e-3, 1e-9, 0.03]]).T)
    weights[1, 0] = 1 - 2.0**-20  # it would round up to one bit more
    x, bias = RNG.integers(-2000, 2000, (3, 6)) / 2**10, RNG.integers(-9, 9, 5) / 8
    node, stored, shape = {
        "MatMul": ("s = MatMul(x, w)", weights.T, (3, 6)),
        "Transposed": ("s = MatMul(x, t)", weights, (3, 6)),
        "Gemm": ("s = Gemm<transB = 1>(x, w, b)", weights, (3, 6)),
        "Conv": ("s = Conv(x, w, b)", weights.reshape(5, 2, 3), (3, 2, 3)),
    }[kind]
    turn = "t = Transpose(w)" * (kind == "Transposed")
    text = f"g (float{list(shape)} x) => (float[3, 5] y) {{ {turn} [dense] {node} y = Flatten(s) }}"
    model = with_constants(text, w=stored, b=np.float32(bias))
    formats = ft.Formats("f30w60", inputs={"x": "f10w20"}, weight_bits={"dense": bits})
    sums = fractions(x) @ by_channel(weights, bits).T + fractions(bias) * ("b)" in node)
    assert (values_of(only_output(model, formats, x=x.reshape(shape))) == nearest(sums, 30)).all()


def test_a_coarser_input_gives_the_bits_of_its_conversion(engine):
    model = parsed("""g (float[2, 40] x, float[40, 3] v) => (float[2, 3] y) {
        p = Softmax(x)  y = MatMul(p, v) }""")
    feed = {"x": RNG.integers(-9000, 9000, (2, 40)) / 2**10, "v": RNG.integers(-9, 9, (40, 3)) / 4}
    feed["x"][0, :5] = -np.inf
    mixed = ft.Formats("f20w50", inputs={"x": "f10w20", "v": "f2w9"}, exact_factors=True)
    found, wanted = (only_output(model, formats, **feed) for formats in (mixed, "f20w50"))
    assert found.raw.tolist() == wanted.raw.tolist()


@pytest.mark.parametrize(
    "nodes",
    [
        "[a] y = ai.onnx.ml.Scaler<offset = [0.1], scale = [37.7]>(x)",
        "[a] d = Sub(x, offset)  [b] y = Mul(d, scale)",
    ],
)
def test_nodes_can_round_as_float32_does(engine, nodes):
    offset, scale, x = np.float32(0.1), np.float32(37.7), RNG.normal(size=200) * 1e3
    text = f"g (float[N] x) => (float[N] y) {{ {nodes} }}"
    model = with_constants(text, offset=offset, scale=scale)
    names = [node.name for node in model.graph.node]
    y = only_output(model, ft.Formats("f64w100", exact_factors=True, as_floats=names), x=x)
    assert y.numpy().tolist() == ((np.float32(x) - offset) * scale).tolist()


def test_a_subgraph_takes_its_node_s_format_and_has_its_own_names(engine):
    model = parsed("""g (float[1] x) => (float[1] y, float[2, 1] all) <int64 n = {2}> {
        [loop] y, all = Loop(n, , x) <body = b (int64 i, bool c, float[1] s)
            => (bool c, float[1] t, float[1] u) { [step] t = Mul(s, x)  u = Neg(t) }> }""")
    formats = ft.Formats("f4w10", {"loop": "f12w20", "loop/body/step": "f6w12"}, {"x": "f8w12"})
    y, steps = ft.Session(model, formats).run(None, {"x": [1.3]})
    x = nearest(Fraction(1.3), 8)
    first = nearest(nearest(x * x, 12), 6)
    assert values_of(y).tolist() == [nearest(nearest(first * x, 12), 6)]
    assert values_of(steps)[0] == -first
    assert y.dtype is steps.dtype is ft.fixed_format(12, 20)


def test_a_tensor_of_another_format_is_converted():
    tensors = {"x": ft.Tensor([1.5], ft.FP16x16), "z": ft.Tensor([-2], ft.FP8x23)}
    assert ft.Session(CHAIN).run(None, tensors)[0].numpy() == -1.5


def test_the_choice_is_read_back_stored_and_given_again(tmp_path):
    session, feed = ft.Session(DIGITS), {"image": np.load(SAMPLES)}
    session.formats.save(file := tmp_path / "formats.json")
    wanted = session.run(None, feed)[0].raw.tolist()
    assert ft.Formats.load(file) == session.formats
    for again in (ft.Session(DIGITS, file), pickle.loads(pickle.dumps(session))):
        assert again.formats == session.formats
        assert again.run(None, feed)[0].raw.tolist() == wanted
    assert run_json(DIGITS, SAMPLES, "--dtype", file) == run_json(DIGITS, SAMPLES)


def test_a_pickle_keeps_the_choice_whatever_a_later_rule_makes(monkeypatch):
    session = ft.Session(DIGITS)
    stored = pickle.dumps(session)
    monkeypatch.setattr("fixtensor.runtime.sessions.automatic_formats", None)
    assert pickle.loads(stored).formats == session.formats


def test_a_command_says_in_one_line_what_it_chose():
    assert fixtensor("run", DIGITS, SAMPLES).stderr == f"auto: {ft.Session(DIGITS).formats}\n"
    assert fixtensor("run", DIGITS, SAMPLES, "--dtype", "FP16x16").stderr == ""


@pytest.mark.parametrize("preset", ["orion", "ezkl", "jstprove", "circomlib-ml"])
def test_another_tool_s_arithmetic_keeps_its_one_format(preset):
    assert ft.Session(CHAIN, arithmetic=preset).formats == ft.Formats("FP16x16")
    with pytest.raises(ValueError, match="take the arithmetic nearest or floor"):
        ft.Session(CHAIN, ft.Formats("FP16x16", exact_factors=True), preset)


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ([], "an object with the key base"),
        ({"nodes": {}}, "an object with the key base"),
        ({"base": "FP16x16", "node": {}}, "any of nodes, inputs"),
        ({"base": 16}, "not a fixed-point format"),
        ({"base": "FP16x16", "nodes": ["total"]}, "nodes as a mapping"),
        ({"base": "FP16x16", "nodes": {"total": "wide"}}, "unknown format 'wide'"),
        ({"base": "FP16x16", "nodes": {"sum": "f8w16"}}, "a node 'sum', which the model lacks"),
        ({"base": "FP16x16", "inputs": {"y": "f8w16"}}, r"an input 'y', but .*\['x', 'z'\]"),
        ({"base": "FP16x16", "weight_bits": {"total": 1}}, "from 2 to 32"),
        ({"base": "FP16x16", "weight_bits": {"total": 8}}, "such as a MatMul, Gemm or Conv"),
        ({"base": "FP16x16", "exact_factors": "no"}, "true or false"),
        ({"base": "FP16x16", "fuse": "gelu"}, "a list of names"),
        ({"base": "FP16x16", "fuse": ["glue"]}, "no pattern 'glue'"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, document, words):
    (file := tmp_path / "formats.json").write_text(json.dumps(document))
    with pytest.raises(ft.FixtensorError, match=words):
        ft.Session(CHAIN, file)
