"""A guard sees the NaN that floats hold after a softmax of nothing but minus infinity."""

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.formulas.settings import forced_engine
from support.constraints import proved_outputs, synthesised
from support.graphs import in_fixed, in_floats, with_constants
from support.plans import activity

f32 = np.float32
LOWEST = np.finfo(f32).min
DRAW = np.random.default_rng(0)
KEEP = np.array([[[0, 0, 0], [1, 0, 1], [1, 1, 1]], [[0, 1, 0], [1, 1, 0], [0, 0, 0]]], bool)
FEED = {"s": f32(DRAW.uniform(-2, 2, KEEP.shape)), "keep": KEEP}
CONSTANTS = {
    "zero": f32(0),
    "half": f32(0.5),
    "top": -LOWEST,
    "bottom": LOWEST,
    "v": f32(DRAW.uniform(-1, 1, (3, 4))),
    "u": f32([1, 2, -1]),
    "last": [-1],
    "flat": [-1, 3],
    "order": [2, 0],
}


def masked(body, low=-np.inf, opset=21, softmax="Softmax"):
    model = with_constants(
        f"""g (float[N, 3, 3] s, bool[N, 3, 3] keep) => (float[] y) {{
            m = Where(keep, zero, low)  a = Add(s, m)  p = {softmax}(a)  {body} }}""",
        opset,
        low=f32(low),
        **CONSTANTS,
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def guarded(path):
    return f"{path}  n = IsNaN(r)  y = Where(n, half, r)"


def agrees(model, feed=FEED, dtypes=(ft.FP16x16, ft.FP8x23, ft.FP64x64, "auto")):
    (expected,) = in_floats(model, **feed)
    assert np.isfinite(expected).all()
    for dtype in dtypes:
        session = ft.Session(model, dtype)
        (result,) = session.run(None, feed)
        np.testing.assert_allclose(result.numpy(), expected, atol=1e-3)
        assert session.trace(feed).outputs["y"].identical(result)


def is_one_plan(model, feeds, dtype=ft.FP16x16):
    session = ft.Session(model, dtype)
    with forced_engine("compiled"), activity() as seen:
        results = [session.run(None, feed)[0] for feed in feeds]
    for result, feed in zip(results, feeds, strict=True):
        assert np.array_equal(result.numpy(), in_fixed(model, dtype, **feed)[0])
    return [each.is_whole for each in seen.recordings] == [True] and seen.compiled_runs == len(
        feeds
    )


SDPA = "n = IsNaN(p)  q = Where(n, zero, p)  y = MatMul(q, v)"
GUARDS = [
    SDPA,
    "e = Equal(p, p)  y = Where(e, p, zero)",
    "e = Equal(p, p)  n = Not(e)  y = Where(n, half, p)",
    "c = Greater(p, zero)  y = Where(c, p, half)",
    "n = IsNaN(p)  y = Cast<to = 1>(n)",
    """n = IsNaN(p)  q = Where(n, zero, p)  i = IsInf(q)  g = Greater(q, zero)  b = And(i, g)
    w = Where(b, top, q)  j = IsInf<detect_positive = 0>(w)  y = Where(j, bottom, w)""",
    """e = Equal(a, low)  i = Cast<to = 7>(e)  k = ReduceMin(i, last)  b = Cast<to = 9>(k)
    y = Where(b, zero, p)""",
    guarded("d = Dropout(p)  c = Cast<to = 11>(d)  e = Cast<to = 1>(c)  r = Mul(e, s)"),
    guarded("t = Transpose(p)  g = Gather(t, order)  r = Concat<axis = 0>(g, g)"),
    guarded("b, r = Split<axis = 1, num_outputs = 2>(p)"),
    guarded("c = Greater(s, zero)  r = Where(c, p, s)"),
    guarded("r = MatMul(p, v)"),
    guarded("r = MatMul(s, p)"),
    guarded("r = MatMul(p, u)"),
    guarded("t = Transpose<perm = [0, 2, 1]>(p)  r = MatMul(u, t)"),
    guarded("f = Reshape(p, flat)  r = Gemm(f, v, half)"),
    guarded("f = Reshape(p, flat)  r = Gemm<transA = 1, transB = 1>(v, f)"),
    guarded('r = Einsum<equation = "bqk,kd->qbd">(p, v)'),
    guarded("w = Mul(p, s)  r = ReduceMean<keepdims = 0>(w, last)"),
    guarded("w = Add(p, s)  l = LayerNormalization(w, u)  r = Softmax<axis = 0>(l)"),
]


@pytest.mark.parametrize("body", GUARDS)
def test_a_guard_gives_the_float_model_s_result(body):
    agrees(masked(body))


@pytest.mark.parametrize("body", [GUARDS[i] for i in (0, 2, 8, 11, 15, 17, 19)])
def test_so_does_its_compiled_plan(body):
    assert is_one_plan(masked(body), [FEED, FEED | {"keep": KEEP | True}, FEED | {"keep": ~KEEP}])


@pytest.mark.parametrize(
    ("opset", "softmax"), [(21, "Softmax<axis = 0>"), (11, "Softmax"), (21, "LogSoftmax")]
)
def test_each_softmax_has_its_own_rows(opset, softmax):
    keep = np.stack(
        [KEEP[0] & False, KEEP[0] if opset == 21 and "Log" not in softmax else ~KEEP[0]]
    )
    model = masked(guarded("r = Exp(p)"), opset=opset, softmax=softmax)
    agrees(model, FEED | {"keep": keep})


@pytest.mark.parametrize("low", [LOWEST, -1e30])
def test_a_row_of_finite_masks_is_uniform_as_in_floats(low):
    agrees(masked(SDPA, low))


def test_a_mask_may_be_fed_or_constant():
    mask = f32(np.where(KEEP, 0, -np.inf))
    fed = with_constants(f"g (float[2, 3, 3] a) => (y) {{ p = Softmax(a)  {SDPA} }}", **CONSTANTS)
    agrees(fed, {"a": mask})
    text = f"g () => (float[] y) {{ p = Softmax(a)  {SDPA} }}"
    agrees(with_constants(text, a=mask, **CONSTANTS), {})


@pytest.mark.parametrize(
    "body", ["y = Identity(p)", "r = Mul(p, half)  c = Greater(r, zero)  y = Where(c, p, s)"]
)
def test_an_unguarded_row_is_uniform(body):
    assert (in_fixed(masked(body), ft.FP16x16, **FEED)[0][0, 0] == 21845 / 2**16).all()


def test_a_guard_after_onnx_runtime_s_attention():
    model = with_constants(
        f"""g (float[2, 3, 4] x, float[1, 2, 3, 3] bias) => (float[] y) {{
            {guarded('r = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, "", "", bias)')}
        }}""",
        half=f32(0.5),
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    feed = {"x": f32(DRAW.normal(size=(2, 3, 4))), "bias": f32(np.where(KEEP, 0, -np.inf))[None]}
    agrees(model, feed)


def transformer(layers):
    def layer(i):
        return f"""k{i} = Transpose<perm = [0, 2, 1]>(x{i})  s{i} = MatMul(x{i}, k{i})
            a{i} = Add(s{i}, m)  p{i} = Softmax(a{i})  n{i} = IsNaN(p{i})
            q{i} = Where(n{i}, zero, p{i})  o{i} = MatMul(q{i}, x{i})  r{i} = Add(o{i}, x{i})
            x{i + 1} = LayerNormalization(r{i}, u)"""

    return with_constants(
        f"""g (float[N, T, 3] x0, bool[N, T, T] keep) => (float[N, T, 3] y) {{
            m = Where(keep, zero, low)  {" ".join(map(layer, range(layers)))}
            y = Identity(x{layers}) }}""",
        zero=f32(0),
        low=f32(-np.inf),
        u=f32([1, 0.5, -1]),
    )


def left_padded(length):
    keep = np.tri(length, dtype=bool) & (np.arange(length) >= np.array([0, 2])[:, None, None])
    return {"x0": f32(np.random.default_rng(length).normal(size=(2, length, 3))), "keep": keep}


@pytest.mark.parametrize("dtype", [ft.FP16x16, "auto"])
def test_a_transformer_whose_every_softmax_is_guarded_is_one_plan_for_all_lengths(dtype):
    agrees(transformer(3), left_padded(5), [ft.FP32x32, "auto"])
    assert is_one_plan(transformer(3), [left_padded(length) for length in (5, 7, 6)], dtype)


def test_marks_cross_from_one_program_to_the_next():
    model = masked(
        "z = NonZero(keep)  n = IsNaN(p)  q = Where(n, zero, p)  y = Gather<axis = 1>(q, z)"
    )
    with forced_engine("compiled"):
        agrees(model, dtypes=[ft.FP16x16])


def test_vectors_and_receipts_hold_the_guard_s_result(tmp_path):
    session = ft.Session(masked(SDPA), ft.FP16x16)
    ft.vectors.export(session, [FEED], tmp_path / "whole", trace=True)
    assert ft.vectors.verify(tmp_path / "whole") == 1
    (y,), receipt = ft.receipts.run(session, FEED, nodes=True)
    assert y.identical(session.run(None, FEED)[0])
    ft.vectors.export(*ft.receipts.cut_node(session, FEED, "IsNaN_3"), tmp_path / "guard")
    assert ft.receipts.diff(receipt, tmp_path / "guard") == []


@pytest.mark.parametrize(
    ("keep", "low", "high"), [((0, 1), -1, 2), ((0, 0), -1, 2), ((1, 1), 0, 1)]
)
def test_the_proved_bounds_hold_what_a_guard_puts_in_and_it_adds_no_risk(keep, low, high):
    plain, bounds = (
        ft.vectors.prove_bounds(ft.Session(masked(body), ft.FP16x16), {"s": (-2, 2), "keep": keep})
        for body in ("y = Identity(p)", "n = IsNaN(p)  y = Where(n, u, p)")
    )
    assert bounds.risks == plain.risks
    assert (bounds.values["y"].low >> 16, bounds.values["y"].high / 2**16) == (low, high)


def test_a_circuit_has_the_guard_too():
    model = with_constants(
        """g (float[1, 2] s, bool[1, 2] keep) => (float[1, 2] y) {
            a = Where(keep, s, low)  p = Softmax(a)  n = IsNaN(p)  y = Where(n, low_weight, p) }""",
        low=f32(-np.inf),
        low_weight=f32(0.25),
    )
    session, field = ft.Session(model, "f4w12"), ft.vectors.prime_field("bn254")
    netlist, _ = synthesised(session, {"s": (-1, 1), "keep": (0, 1)}, None, field)
    for keep, expected in [([0, 0], [4, 4]), ([0, 1], [0, 16]), ([1, 1], [8, 8])]:
        inputs = {"s": np.array([[3, 3]]), "keep": np.array([keep])}
        assert proved_outputs(netlist, inputs, field.prime)["y"].tolist() == [expected]
