from fractions import Fraction

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import fixtensor as ft
from fixtensor.runtime.session import plan_of
from support import mpfr
from support.graphs import parsed
from support.oracle import fractions, rationals, rounded_raw
from support.recipes import assert_rounds_from, layer_normalization

CONSTANTS = """float half = {0.5}, float one = {1}, float two = {2}, float three = {3},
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
}
X = np.random.default_rng(0).integers(-300, 300, (2, 3, 4)).astype(np.float32) / 64


def operators(session):
    return [step.node.op_type for step in plan_of(session).steps]


@pytest.mark.parametrize(
    ("name", "fusable"), [(name, fusable) for name in FUSED for fusable in FUSED[name]]
)
def test_a_pattern_becomes_one_operator_that_rounds_once(name, fusable):
    session = ft.Session(fusable, fuse=True)
    assert operators(session) == [name]
    (expected,), (actual,) = (
        ReferenceEvaluator(fusable).run(None, {"x": X}),
        session.run(None, {"x": X}),
    )
    assert actual.shape == expected.shape
    assert np.abs(actual.numpy() - expected).max() <= 2.0**-17 + 2e-6  # float32's own error


def layer_norm_along(axis, scale, bias=0):
    def recipe(x, fmt):
        options = {"axis": -1, "epsilon": Fraction(float(np.float32(1e-12))), "fmt": fmt}
        y, *_ = layer_normalization(
            x.swapaxes(axis, -1), rationals(scale), rationals(bias), **options
        )
        return y.swapaxes(axis, -1)

    return recipe


@pytest.mark.parametrize("dtype", [ft.fixed_format(6, 10), ft.FP64x64])
@pytest.mark.parametrize(
    ("fusable", "definition"),
    [
        (model(standardized() + AFFINE), layer_norm_along(2, [1, -2, 0.5, 3], [0, 1, 2, -3])),
        (FUSED["LayerNormalization"][5], layer_norm_along(1, [1, 2, 3])),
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
        model(standardized() + "y = Add(n, d)"),
        model(standardized(square="Pow(d, three)") + AFFINE),
        model(standardized(second="ReduceMean<axes = [1]>({})") + AFFINE),
        model(standardized("ReduceMean<axes = [0], keepdims = 0>({})") + AFFINE),
        model(ERF + "p = Mul(x, f)  y = Mul(p, two)"),
        model(ERF + "o = Neg(x)  p = Mul(o, f)  y = Mul(p, half)"),
        model(ERF + "p = Mul(x, f)  y = Mul(p, half)", outputs="y, b"),
        model("t = Cast<to = 1>(x)  y = Mul(t, half)"),
    ],
)
def test_what_only_resembles_a_pattern_is_left_alone(other):
    assert operators(ft.Session(other, fuse=True)) == [node.op_type for node in other.graph.node]


def test_a_use_within_a_subgraph_counts_and_subgraphs_are_fused():
    nodes = f"""{standardized()} z = Constant<value = bool {{1}}>()
        w = If(z) <then_branch = t () => (r) {{ o = Div(x, root)  b = Erf(o)  f = Add(b, one)
                                               p = Mul(x, f)  r = Mul(p, half) }},
                   else_branch = e () => (r) {{ r = Neg(v) }}>"""
    session = ft.Session(model(nodes, outputs="n, w"), fuse=True)
    assert "LayerNormalization" not in operators(session)
    assert session.run(["w"], {"x": X})[0].identical(ft.ops.gelu(ft.Tensor(X, ft.FP16x16)))


@pytest.mark.parametrize(
    ("nodes", "x", "error", "expected"),
    [
        (standardized() + AFFINE, np.ones(4), ZeroDivisionError, [0, 1, 2, -3]),
        (standardized() + AFFINE, [300, -300] * 2, OverflowError, [1, 3, 2.5, -6]),
        (GPT_GELU, [50, -50, 0, 41], OverflowError, [50, 0, 0, 41]),
    ],
)
def test_a_failure_within_a_pattern_suggests_fusing_which_mends_it(nodes, x, error, expected):
    feeds = {"x": np.broadcast_to(x, (2, 3, 4))}
    with pytest.raises(error, match="fuse=True or --fuse"):
        ft.Session(model(nodes)).run(None, feeds)
    assert ft.Session(model(nodes), fuse=True).run(None, feeds)[0][0, 0].tolist() == expected


def test_other_failures_do_not_suggest_it():
    with pytest.raises(OverflowError) as caught:
        ft.Session(model("y = Pow(x, three)")).run(None, {"x": np.full((2, 3, 4), 50)})
    assert "fuse" not in str(caught.value)


@pytest.mark.parametrize("scaling", ["s = Mul(live, scales)  y = Mul(f, s)", "y = Mul(scales, f)"])
def test_an_integer_product_is_rescaled_with_exact_scales(scaling):
    quantized = parsed(f"""g (uint8[1,3] a, float live) => (y) <
        int8[3,2] w = {{127, -3, 127, 5, 127, -128}}, float[2] scales = {{0.00001, 0.0003}}
    > {{ i = MatMulInteger(a, w)  f = Cast<to = 1>(i)  {scaling} }}""")
    feeds = {"a": [[255, 250, 201]], "live": ft.Tensor(0.02, ft.FP16x16)}
    with pytest.raises(OverflowError, match=r"\(Cast\).*--fuse"):
        ft.Session(quantized).run(None, feeds)
    scales = fractions(ft.Tensor(np.float32([0.00001, 0.0003]), ft.FP64x64))
    live = fractions(feeds["live"]).item() if "live" in scaling else 1
    expected = rounded_raw(np.array([[89662, -25243]], object) * scales * live, ft.FP16x16)
    assert ft.Session(quantized, fuse=True).run(None, feeds)[0].raw.tolist() == expected.tolist()
