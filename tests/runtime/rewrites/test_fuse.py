import json
import pickle
from fractions import Fraction

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import fixtensor as ft
from fixtensor.runtime.sessions import bound_graph_of
from fixtensor.vectors import VectorFolder, export, verify
from support import mpfr
from support.cli import fixtensor
from support.graphs import parsed
from support.oracle import fractions, rationals, rounded_raw
from support.recipes import assert_rounds_from, function, layer_normalization

CONSTANTS = """float half = {0.5}, float one = {1}, float two = {2}, float three = {3},
    float minus_half = {-0.5},
    float root = {1.4142135}, float inverse = {0.70710677}, float k = {0.044715},
    float c = {0.7978846}, float eps = {1e-12}, int64[1] last = {-1},
    float[4] gamma = {1, -2, 0.5, 3}, float[4] beta = {0, 1, 2, -3}, float[3,1] tall = {1, 2, 3},
    float[2,1,1,1] deep = {1, 2}"""


def model(nodes, outputs="y", opset=17):
    return parsed(f"g (float[2,3,4] x) => ({outputs}) <{CONSTANTS}> {{ {nodes} }}", opset)


def standardized(mean="ReduceMean<axes = [-1]>({})", square="Pow(d, two)", second=None):
    return f"""m = {mean.format("x")}  d = Sub(x, m)  q = {square}
        v = {(second or mean).format("q")}  e = Add(v, eps)  s = Sqrt(e)  n = Div(d, s)  """


AFFINE = "g = Mul(n, gamma)  y = Add(g, beta)"
ERF = "a = Div(x, root)  b = Erf(a)  f = Add(b, one)  "
TANH = "u = Mul(p, k)  a = Add(x, u)  s = Mul(a, c)  b = Tanh(s)  f = Add(b, one)  "
GPT_GELU = f"h = Mul(x, half)  p = Pow(x, three)  {TANH} y = Mul(h, f)"


def rms(x="x", inverse="s = Sqrt(e)  i = Div(one, s)", axis=-1):
    return f"q = Pow({x}, two)  v = ReduceMean<axes = [{axis}]>(q)  e = Add(v, eps)  {inverse}  "


LLAMA = f"t = Cast<to = 1>(x)  {rms('t')} n = Mul(t, i)  u = Cast<to = 1>(n)  y = Mul(gamma, u)"
L2 = "n = ReduceL2<axes = [-1]>(x)  "
NORMALIZE = f"{L2} l = Clip(n, eps)  s = Shape(x)  e = Expand(l, s)  y = Div(x, e)"
SQUARES = "q = Mul(x, x)  u = ReduceSum(q, last)  "
LOGISTIC = "e = Exp(x)  d = Add(e, one)  y = Reciprocal(d)"
FIRST_FOUR = "layer_norm", "gelu", "gelu_tanh", "rescale"

FUSED = {
    "LayerNormalization": [
        model(standardized() + AFFINE),
        model(standardized("ReduceMean({}, last)") + AFFINE, opset=18),
        model(standardized(square="Mul(d, d)") + "y = Mul(gamma, n)"),
        model(standardized() + "y = Add(beta, n)"),
        model(standardized(), outputs="n"),
        model(standardized("ReduceMean<axes = [1]>({})") + "y = Mul(tall, n)"),
        model(standardized("ReduceMean<axes = [2, 0]>({})") + AFFINE),
        model(standardized() + "y = Mul(n, deep)"),
    ],
    "Gelu": [
        model(ERF + "p = Mul(x, f)  y = Mul(p, half)"),
        model(ERF + "p = Mul(half, f)  y = Mul(x, p)"),
        model("a = Mul(inverse, x)  b = Erf(a)  f = Add(one, b)  h = Mul(x, half)  y = Mul(f, h)"),
        model(GPT_GELU),
        model(f"q = Mul(x, x)  p = Mul(x, q)  {TANH} h = Mul(x, f)  y = Mul(half, h)"),
    ],
    "RMSNormalization": [
        model(rms() + "y = Mul(x, i)"),
        model(rms(inverse="s = Sqrt(e)  i = Reciprocal(s)") + "n = Mul(x, i)  y = Mul(gamma, n)"),
        model(f"t = Cast<to = 1>(x)  {rms('t')} n = Mul(x, i)  y = Mul(gamma, n)"),
        model(rms(inverse="s = Sqrt(e)", axis=1) + "n = Div(x, s)  y = Mul(n, tall)"),
        model(rms(inverse="i = Pow(e, minus_half)") + "y = Mul(i, x)"),
    ],
    "L2Normalization": [
        model(L2 + "y = Div(x, n)"),
        model(L2 + "l = Max(three, n)  y = Div(x, l)"),
        model(L2 + "l = Add(n, half)  y = Div(x, l)"),
        model(SQUARES + "l = Max(u, three)  s = Sqrt(l)  i = Reciprocal(s)  y = Mul(x, i)"),
        model(SQUARES + "l = Add(u, half)  s = Sqrt(l)  y = Div(x, s)"),
        model(
            "q = Pow(x, two)  t = Cast<to = 11>(q)  u = ReduceSum(t, last)  v = Cast<to = 1>(u)"
            "  s = Pow(v, half)  y = Div(x, s)"
        ),
        model(L2 + "l = Clip<min = 5.0>(n)  y = Div(x, l)", opset=10),
        model(
            "u = ReduceSumSquare<axes = [1]>(x)  l = Clip<min = 9.0>(u)  s = Sqrt(l)"
            "  y = Div(x, s)",
            opset=10,
        ),
    ],
    "Sigmoid": [
        model("o = Neg(x)  e = Exp(o)  d = Add(one, e)  y = Div(one, d)"),
        model("e = Exp(x)  d = Add(e, one)  y = Div(e, d)"),
    ],
    "SigmoidOfNegative": [model(LOGISTIC)],
    "Swish": [model("o = Neg(x)  e = Exp(o)  d = Add(one, e)  y = Div(x, d)")],
}
X = np.random.default_rng(0).integers(-300, 300, (2, 3, 4)).astype(np.float32) / 64


def operators(session):
    return [bound.node.op_type for bound in bound_graph_of(session).nodes]


@pytest.mark.parametrize(
    ("name", "fusable"), [(name, fusable) for name in FUSED for fusable in FUSED[name]]
)
def test_a_pattern_becomes_one_operator_that_rounds_once(name, fusable):
    session = ft.Session(fusable, ft.FP16x16, fuse=True)
    assert operators(session) == [name]
    (expected,), (actual,) = (
        ReferenceEvaluator(fusable).run(None, {"x": X}),
        session.run(None, {"x": X}),
    )
    assert actual.shape == expected.shape
    assert np.abs(actual.numpy() - expected).max() <= 2.0**-17 + 2e-6  # float32's own error


def layer_norm_along(axis, scale, bias=0, is_centred=True):
    def recipe(x, fmt):
        options = {"axis": -1, "epsilon": Fraction(float(np.float32(1e-12))), "fmt": fmt}
        y, *_ = layer_normalization(
            x.swapaxes(axis, -1),
            rationals(scale),
            rationals(bias),
            is_centred=is_centred,
            **options,
        )
        return y.swapaxes(axis, -1)

    return recipe


def over_norm_and_a_half(x, fmt):
    norms = function("sqrt", (x * x).sum(-1, keepdims=True), 2 * fmt.frac_bits + 2)
    return x / (norms + Fraction(1, 2))


def unit_rows(x, _):
    return np.sign(x) * mpfr.values("sqrt", x * x / (x * x).sum(-1, keepdims=True))


@pytest.mark.parametrize("dtype", [ft.fixed_format(6, 10), ft.FP64x64])
@pytest.mark.parametrize(
    ("fusable", "definition"),
    [
        (model(standardized() + AFFINE), layer_norm_along(2, [1, -2, 0.5, 3], [0, 1, 2, -3])),
        (FUSED["LayerNormalization"][5], layer_norm_along(1, [1, 2, 3])),
        (model(LLAMA), layer_norm_along(2, [1, -2, 0.5, 3], is_centred=False)),
        (model(LOGISTIC), lambda x, _: mpfr.values("sigmoid", -x)),
        (model(NORMALIZE), unit_rows),
        (model(L2 + "l = Add(n, half)  y = Div(x, l)"), over_norm_and_a_half),
        (FUSED["Gelu"][0], lambda x, _: mpfr.values("gelu", x)),
        (model(GPT_GELU), lambda x, _: mpfr.values("gelu_tanh", x)),
    ],
)
def test_a_fused_pattern_has_the_bits_of_its_operator(fusable, definition, dtype):
    with ft.arithmetic("floor"):
        (y,) = ft.Session(fusable, dtype=dtype, fuse=True).run(None, {"x": X})
    assert_rounds_from(y, definition(rationals(X), dtype), "floor")


@pytest.mark.parametrize(
    "other",
    [
        model(standardized() + AFFINE, outputs="y, v"),
        model(standardized(square="Pow(d, three)") + AFFINE),
        model(standardized("ReduceMean<axes = [0], keepdims = 0>({})") + AFFINE),
        model(ERF + "p = Mul(x, f)  y = Mul(p, two)"),
        model(ERF + "o = Neg(x)  p = Mul(o, f)  y = Mul(p, half)"),
        model(ERF + "p = Mul(x, f)  y = Mul(p, half)", outputs="y, b"),
        model("t = Cast<to = 1>(x)  y = Mul(t, half)"),
        model(LLAMA, outputs="y, v"),
        model(f"t = Cast<to = 6>(x)  u = Cast<to = 1>(t)  {rms('u')} y = Mul(x, i)"),
        model(f"{L2} l = Clip(n, eps, two)  y = Div(x, l)"),
        model(f"{L2} l = Max(n, gamma)  y = Div(x, l)"),
        model("n = ReduceL2<axes = [0], keepdims = 0>(x)  y = Div(x, n)"),
        model("e = Exp(x)  d = Add(e, two)  y = Reciprocal(d)"),
        model("e = Exp(x)  d = Add(e, one)  y = Div(x, d)"),
    ],
)
def test_what_only_resembles_a_pattern_is_left_alone(other):
    assert operators(ft.Session(other, ft.FP16x16, fuse=True)) == [
        node.op_type for node in other.graph.node
    ]


@pytest.mark.parametrize(
    "nodes",
    [standardized() + "y = Add(n, d)", standardized(second="ReduceMean<axes = [1]>({})") + AFFINE],
)
def test_what_is_no_layer_norm_may_still_hold_an_rms_norm(nodes):
    assert ft.Session(model(nodes), ft.FP16x16, fuse=True).patterns == ("rms_norm",)
    assert ft.Session(model(nodes), ft.FP16x16, fuse=FIRST_FOUR).patterns == ()


def test_a_use_within_a_subgraph_counts_and_subgraphs_are_fused():
    nodes = f"""{standardized()} z = Constant<value = bool {{1}}>()
        w = If(z) <then_branch = t () => (r) {{ o = Div(x, root)  b = Erf(o)  f = Add(b, one)
                                               p = Mul(x, f)  r = Mul(p, half) }},
                   else_branch = e () => (r) {{ r = Neg(v) }}>"""
    session = ft.Session(model(nodes, outputs="n, w"), ft.FP16x16, fuse=True)
    assert "LayerNormalization" not in operators(session)
    assert session.run(["w"], {"x": X})[0].identical(ft.ops.gelu(ft.Tensor(X, ft.FP16x16)))


@pytest.mark.parametrize(
    ("nodes", "x", "error", "expected"),
    [
        (standardized() + AFFINE, np.ones(4), ZeroDivisionError, [0, 1, 2, -3]),
        (standardized() + AFFINE, [300, -300] * 2, OverflowError, [1, 3, 2.5, -6]),
        (LLAMA, [300, -300] * 2, OverflowError, [1, 2, 0.5, -3]),
        (LLAMA, [2**-9] * 4, ZeroDivisionError, [1, -2, 0.5, 3]),
        (NORMALIZE, np.zeros(4), ZeroDivisionError, [0, 0, 0, 0]),
        (LOGISTIC, [13, 0, -13, 300], OverflowError, [0, 0.5, 1, 0]),
        (GPT_GELU, [50, -50, 0, 41], OverflowError, [50, 0, 0, 41]),
    ],
)
def test_a_failure_within_a_pattern_suggests_fusing_which_mends_it(nodes, x, error, expected):
    feeds = {"x": np.broadcast_to(x, (2, 3, 4))}
    with pytest.raises(error, match="fuse=True or --fuse"):
        ft.Session(model(nodes), ft.FP16x16).run(None, feeds)
    assert (
        ft.Session(model(nodes), ft.FP16x16, fuse=True).run(None, feeds)[0][0, 0].tolist()
        == expected
    )


def test_other_failures_do_not_suggest_it():
    with pytest.raises(OverflowError) as caught:
        ft.Session(model("y = Pow(x, three)"), ft.FP16x16).run(None, {"x": np.full((2, 3, 4), 50)})
    assert "fuse" not in str(caught.value)


@pytest.mark.filterwarnings("ignore:constant 'scales' loses")  # unfused, they are rounded
@pytest.mark.parametrize("scaling", ["s = Mul(live, scales)  y = Mul(f, s)", "y = Mul(scales, f)"])
def test_an_integer_product_is_rescaled_with_exact_scales(scaling):
    quantized = parsed(f"""g (uint8[1,3] a, float live) => (y) <
        int8[3,2] w = {{127, -3, 127, 5, 127, -128}}, float[2] scales = {{0.00001, 0.0003}}
    > {{ i = MatMulInteger(a, w)  f = Cast<to = 1>(i)  {scaling} }}""")
    feeds = {"a": [[255, 250, 201]], "live": ft.Tensor(0.02, ft.FP16x16)}
    with pytest.raises(OverflowError, match=r"\(Cast\).*--fuse"):
        ft.Session(quantized, ft.FP16x16).run(None, feeds)
    scales = fractions(ft.Tensor(np.float32([0.00001, 0.0003]), ft.FP64x64))
    live = fractions(feeds["live"]).item() if "live" in scaling else 1
    expected = rounded_raw(np.array([[89662, -25243]], object) * scales * live, ft.FP16x16)
    assert (
        ft.Session(quantized, ft.FP16x16, fuse=True).run(None, feeds)[0].raw.tolist()
        == expected.tolist()
    )


BOTH = model(f"{GPT_GELU}  n = ReduceL2<axes = [-1]>(y)  z = Div(y, n)", outputs="z")


@pytest.mark.parametrize(
    ("fuse", "patterns", "plainest"),
    [
        (True, ("gelu_tanh", "l2_norm"), True),
        ("l2_norm, gelu_tanh", ("gelu_tanh", "l2_norm"), True),
        (FIRST_FOUR, ("gelu_tanh",), ("gelu_tanh",)),
        (["sigmoid"], (), False),
        (False, (), False),
    ],
)
def test_patterns_can_be_named_and_a_pickle_keeps_them(fuse, patterns, plainest):
    session = ft.Session(BOTH, ft.FP16x16, fuse=fuse)
    for each in (session, pickle.loads(pickle.dumps(session))):
        assert (each.patterns, each.fuse) == (patterns, plainest)
        assert ("L2Normalization" in operators(each)) == ("l2_norm" in patterns)


def test_the_command_line_names_patterns(tmp_path):
    onnx.save(BOTH, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    files = tmp_path / "m.onnx", tmp_path / "x.npy"
    fixtensor("vectors", *files, "--fuse-only", "gelu,l2_norm", "--trace", "-o", tmp_path / "v")
    assert VectorFolder(tmp_path / "v").manifest.patterns == ("l2_norm",)
    assert verify(tmp_path / "v")
    assert (
        "FP16x16 --fuse-only l2_norm, "
        in fixtensor("inspect", *files, "--dtype", "FP16x16", "--fuse-only", "l2_norm").stdout
    )


def test_an_unknown_pattern_is_refused():
    with pytest.raises(ValueError, match="no pattern 'rmsnorm' to fuse; choose from layer_norm, "):
        ft.Session(BOTH, ft.FP16x16, fuse="rmsnorm")


def test_vectors_record_their_patterns_and_without_them_mean_the_first_four(tmp_path):
    for name, fuse in (("all", True), ("four", FIRST_FOUR)):
        export(ft.Session(BOTH, ft.FP16x16, fuse=fuse), {"x": X}, tmp_path / name)
        assert verify(tmp_path / name)
    assert VectorFolder(tmp_path / "all").manifest.patterns == ("gelu_tanh", "l2_norm")

    def amend(name, **changes):
        path = tmp_path / name / "manifest.json"
        document = json.loads(path.read_text())
        del document["patterns"]
        path.write_text(json.dumps(document | changes))
        path.with_name("SHA256SUMS").unlink()
        return path.parent

    assert verify(amend("four"))
    assert VectorFolder(tmp_path / "four").session.patterns == ("gelu_tanh",)
    with pytest.raises(ft.FixtensorError, match="no pattern 'later'; upgrade"):
        verify(amend("all", patterns=["later"]))


def test_a_norm_of_zero_with_no_floor_is_an_error():
    with pytest.raises(ZeroDivisionError, match="the norm is 0"):
        ft.Session(model(L2 + "y = Div(x, n)"), ft.FP16x16, fuse=True).run(None, {"x": 0 * X})


@pytest.mark.parametrize("fusable", [fusable for group in FUSED.values() for fusable in group])
def test_a_fused_operator_is_recorded(fusable):
    assert "opaque" not in ft.Session(fusable, ft.FP16x16, fuse=True).explain({"x": X})
