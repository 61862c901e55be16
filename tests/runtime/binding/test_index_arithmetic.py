"""Floats that come from shapes and constants alone, and decide something discrete, are ONNX's."""

import numpy as np
import pytest

import fixtensor as ft
from support.graphs import in_fixed, in_floats, with_constants

f32 = np.float32
FORMATS = ["FP8x23", "FP16x16", "FP32x32"]


def agrees(model, dtypes=FORMATS, **feeds):
    expected = in_floats(model, **feeds)
    for dtype in dtypes:
        for ours, theirs in zip(in_fixed(model, dtype, **feeds), expected, strict=True):
            assert ours.shape == theirs.shape
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-4)


def of_size(body, result="int64", **constants):
    """A model in which `n` is the length of the input, as a float."""
    return with_constants(
        f"g (float[N] x) => ({result}[] y) {{ s = Size(x)  n = Cast<to = 1>(s)  {body} }}",
        **constants,
    )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("size", [3, 7, 11, 13])
def test_scales_from_a_shape(size, mode):
    model = with_constants(
        f"""g (float[1, 1, H, W] x) => (float[1, 1, A, B] y) {{
            s = Shape(x)  a = Cast<to = 1>(s)  k = Div(size, a)
            y = Resize<mode = "{mode}">(x, "", k) }}""",
        size=f32([1, 1, 4, 17]),
    )
    agrees(model, x=np.random.default_rng(size).random((1, 1, size, size), f32))


UNARY = "Neg Abs Sign Floor Ceil Round Relu Reciprocal Sqrt ReduceMin ReduceMax Transpose Flatten"
BINARY = "Add Sub Mul Div Min Max Sum Mean Mod<fmod=1>"
STEPS = [
    *(f"t = {op}(u)" for op in UNARY.split()),
    *(f"t = {op}(u, c)" for op in BINARY.split()),
    "t = Clip(u, c)",
    "t = Pow(u, two)",
    "b = Less(u, c)  t = Where(b, c, u)",
    "t = Concat<axis = 0>(u, v)",
    "t, r = Split<num_outputs = 2>(u)",
    "t = Gather(u, first)",
    "h = Cast<to = 10>(u)  t = CastLike(h, u)",
    "d = Cast<to = 11>(u)  e = Mul(d, d)  t = Cast<to = 1>(e)",
    "z = ConstantOfShape<value = float[1] {0.3}>(pair)  t = Mul(z, u)",
    "w = Gather(u, first)  t = ReduceSum(w)",
    "w = Gather(u, first)  t = ReduceMean(w)",
    "t = ReduceProd(u)",
    "t = CumSum<exclusive = 1>(u, zero)",
    "p = Div(c, n)  t = Range(p, c, c)",
]


@pytest.mark.parametrize("step", STEPS)
def test_every_bit_of_each_step_is_onnx_runtime_s(step):
    model = of_size(
        f"u = Div(v, n)  {step}  m = Mul(t, huge)  y = Cast<to = 7>(m)",
        v=f32([1, 22.7]),
        c=f32(0.3),
        huge=f32(2**40),
        two=2,
        zero=0,
        first=[0, 1],
        pair=[2],
    )
    x = np.zeros(7, f32)
    assert in_fixed(model, "FP8x23", x=x)[0].tolist() == in_floats(model, x=x)[0].tolist()


@pytest.mark.parametrize("size", [10, 30, 70_000])
def test_sizes_and_comparisons(size):
    x = np.zeros(size, f32)
    agrees(of_size("m = Mul(n, c)  f = Floor(m)  y = Cast<to = 7>(f)", c=f32(0.7)), x=x)
    agrees(of_size("m = Mul(n, c)  y = Equal(m, one)", "bool", c=f32(0.1), one=f32(1)), x=x)


@pytest.mark.parametrize(
    "ends", [(0, 1, 0.01), (0, 1, 0.001), (0, 0.3, 0.1), (0.7, -1.3, -0.2), (0, 1e-5, 1e-6)]
)
def test_the_length_of_a_range(ends):
    constants = dict(zip("abc", f32(ends), strict=True))
    model = with_constants("g () => (float[N] y) { y = Range(a, b, c) }", **constants)
    for dtype in FORMATS:
        np.testing.assert_allclose(in_fixed(model, dtype), in_floats(model), atol=1e-3)


def test_a_range_of_the_right_length_steps_as_data_does():
    model = with_constants("g () => (float[N] y) { y = Range(a, b, c) }", a=0.0, b=1.0, c=0.1)
    assert ft.Session(model, ft.FP16x16).run(None, {})[0].raw.tolist() == list(
        range(0, 65536, 6554)
    )


def test_a_value_that_is_data_too_is_rounded_there():
    model = with_constants(
        """g (float[N] x) => (int64 y, float[N] z) { s = Size(x)  n = Cast<to = 1>(s)
            k = Mul(n, c)  y = Cast<to = 7>(k)  z = Mul(x, k) }""",
        c=f32(0.7),
    )
    y, z = ft.Session(model, ft.FP16x16).run(None, {"x": np.ones(10)})
    assert (y.item(), z.raw[0]) == (7, 10 * round(0.7 * 2**16))


def test_floats_that_data_reach_are_data():
    model = with_constants(
        "g (float x) => (int64 y) { k = Mul(x, c)  y = Cast<to = 7>(k) }", c=f32(0.7)
    )
    assert in_fixed(model, x=10.0)[0] == 6


def test_a_subgraph_takes_shapes_and_constants_from_around_it():
    branch = "b () => (int64 r) { f = Cast<to = 1>(s)  k = Mul(f, c)  r = Cast<to = 7>(k) }"
    body = f"y = If<then_branch = {branch}, else_branch = {branch}>(yes)"
    agrees(of_size(body, c=f32(0.7), yes=True), x=np.zeros(10, f32))


def test_users_see_index_arithmetic_in_the_format(tmp_path):
    body = """a = Constant<value_float = 0.7>()  c = Abs(b)  d = Mul(a, c)
        k = Mul(n, d)  f = Floor(k)  y = Cast<to = 7>(f)"""
    session = ft.Session(of_size(body, b=f32(-1)), ft.FP16x16)
    feed, seven = {"x": np.zeros(10)}, ft.Tensor(7, ft.FP16x16)
    assert session.run(["k"], feed)[0].identical(seven)
    assert session.trace(feed).nodes[-1].inputs["f"].identical(seven)
    ft.vectors.export(session, [feed], tmp_path / "v", trace=True)
    assert ft.vectors.verify(tmp_path / "v") == 1


def test_an_error_names_its_node():
    model = of_size("l = Log(n)  y = Cast<to = 7>(l)")
    with pytest.raises(ValueError, match=r"^node 'Log_2' \(Log\): log is not defined for 0"):
        in_fixed(model, x=np.zeros(0))
