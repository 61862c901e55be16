"""Constant factors enter exactly, or by channel, as a format that holds them whole shows."""

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.ops.registry import all_operators
from support.defaults import f32, model, normal

MS = "com.microsoft."
# A node, the shapes of x and w, and the axes of w's output channels, if it has any.
CASES = [
    ("Mul(w, x)", (2, 3), (3,), None),
    ("Div(x, w)", (2, 3), (3,), None),
    ("PRelu(x, w)", (2, 3), (3,), None),
    ("LayerNormalization(x, w)", (2, 3), (3,), None),
    ("RMSNormalization(x, w)", (2, 3), (3,), None),
    ("SimplifiedLayerNormalization(x, w)", (2, 3), (3,), None),
    ("GroupNormalization<num_groups = 1>(x, w, ones)", (1, 3, 2), (3,), None),
    ("InstanceNormalization(x, w, ones)", (1, 3, 4), (3,), None),
    ("BatchNormalization(x, w, ones, ones, ones)", (2, 3), (3,), None),
    (MS + "SkipLayerNormalization(x, x, w)", (1, 2, 3), (3,), None),
    (MS + "SkipSimplifiedLayerNormalization(x, x, w)", (1, 2, 3), (3,), None),
    (MS + "EmbedLayerNormalization(ids, , x, x, , w, ones)", (2, 3), (3,), None),
    ("MatMul(x, w)", (2, 3), (3,), ()),
    ("MatMul(w, x)", (2, 3, 2), (4, 3), (0,)),
    ("MatMul(w, x)", (3,), (2, 4, 3), (1,)),
    ("Gemm<transA = 1>(w, x, ones)", (2, 3), (2, 4), (1,)),
    (MS + "FusedMatMul<transB = 1, alpha = 0.5>(x, w)", (2, 3), (4, 3), (0,)),
    (MS + "FusedMatMul<transBatchA = 1>(w, x)", (2, 3, 2), (4, 2, 3), (0,)),
    (MS + 'FusedGemm<activation = "Relu">(x, w)', (2, 3), (3, 4), (1,)),
    ('Einsum<equation = "bi,kih->hbk">(x, w)', (2, 3), (4, 3, 2), (0, 2)),
    ('Einsum<equation = "...oi,...i">(w, x)', (2, 3), (2, 4, 3), (0, 1)),
    ("Conv(w, x)", (2, 2, 2), (1, 2, 4), None),
    (MS + 'FusedConv<activation = "Relu">(x, w)', (1, 2, 4), (3, 2, 2), (0,)),
    ("ConvTranspose<strides = [2]>(x, w, ones)", (1, 2, 4), (2, 3, 2), (1,)),
    ("ConvTranspose<group = 2>(x, w)", (1, 2, 4), (2, 3, 2), (0, 1)),
    ("DeformConv(x, w, x)", (1, 2, 2, 2), (3, 2, 1, 1), (0,)),
    ("CausalConvWithState(x, w)", (1, 3, 4), (3, 1, 2), (0,)),
    ("GroupedMatMul(x, w, ids)", (1, 3), (2, 3, 4), (0, 2)),
    ("RNN(x, w, w)", (3, 1, 2), (1, 2, 2), (0, 1)),
    ("GRU(x, w, w)", (3, 1, 2), (1, 6, 2), (0, 1)),
    ("LSTM(x, w, w)", (3, 1, 2), (1, 8, 2), (0, 1)),
    (MS + "Attention<num_heads = 1>(x, w)", (1, 2, 3), (3, 6), (1,)),
]
FORMAT, BITS = "f12w40", 6
SEVERAL_OUTPUTS = ("CausalConvWithState",)


def graph_of(node, x, w):
    constants = {"w": w, "ones": np.ones(3, f32), "ids": np.int64([[1, 0]])}
    outputs = "y, more" if node.startswith(SEVERAL_OUTPUTS) else "y"
    return model(f"[node] {outputs} = {node}", f"float{list(x.shape)} x", opset=29, **constants)


def result(node, x, w, formats):
    return ft.Session(graph_of(node, x, w), formats).run(None, {"x": x})[0]


def drawn(x_shape, w_shape):
    return np.rint(normal(*x_shape) * 2**12) / 2**12, normal(*w_shape, seed=1)


@pytest.mark.parametrize(("node", "x_shape", "w_shape", "_"), CASES)
def test_a_factor_loses_nothing(node, x_shape, w_shape, _):
    x, w = drawn(x_shape, w_shape)
    session = ft.Session(graph_of(node, x, w), ft.Formats(FORMAT, exact_factors=True))
    (traced,) = session.trace({"x": x}).nodes
    assert traced.inputs["w"].numpy().tolist() == w.tolist()
    found, wanted = session.run(None, {"x": x})[0], result(node, x, w, "f40w80")
    assert found.dtype.__name__ == FORMAT
    np.testing.assert_allclose(found.numpy(), wanted.numpy(), rtol=0, atol=tolerance(node))


def tolerance(node):
    """Attention rounds its projections, and the others round once or within a recipe's unit."""
    return 2.0**-12 * (4 if "Attention" in node else 0.76)


@pytest.mark.parametrize(
    ("node", "x_shape", "w_shape", "axes"), [case for case in CASES if case[-1] is not None]
)
def test_each_channel_of_weights_has_its_own_unit(node, x_shape, w_shape, axes):
    x, w = drawn(x_shape, w_shape)
    summed = tuple(axis for axis in range(w.ndim) if axis not in axes)
    kept = np.abs(w).max(summed, keepdims=True)
    sizes = 2.0 ** -(np.arange(kept.size) % 3).reshape(kept.shape)
    w = f32(w / kept * 0.9 * sizes)  # a channel's largest is 28.8 of its units
    units = sizes / 2 ** (BITS - 1)
    found = result(node, x, w, ft.Formats(FORMAT, weight_bits={"node": BITS}))
    wanted = result(node, x, f32(np.rint(w / units) * units), FORMAT)
    assert found.raw.tolist() == wanted.raw.tolist()


@pytest.mark.parametrize("start", ["MatMul(w, x)", "Einsum", "ConvTranspose"])
def test_so_it_has_in_a_compiled_plan(compiled, start):
    test_each_channel_of_weights_has_its_own_unit(*next(x for x in CASES if x[0].startswith(start)))


def test_every_operator_with_factors_has_a_case():
    tried = {node.removeprefix(MS).split("(")[0].split("<")[0] for node, *_ in CASES}
    declared = {name for (_, name), found in all_operators().items() if found[-1].factors}
    assert declared == tried


def test_a_factor_beside_integers_is_refused():
    graph = model("y = PRelu(x, w)", "int64[2] x", w=f32([0.5]))
    with pytest.raises(TypeError, match="int64"):
        ft.Session(graph).run(None, {"x": [1, -2]})


def test_vectors_receipts_and_bounds_take_several_factors(tmp_path):
    nodes = """[left] a = MatMul(w, x)  [summed] b = Einsum<equation = "ij,kj->ik">(a, w)
        c = PRelu(b, slope)  y = Gemm(w, w, c)"""
    graph = model(nodes, "float[3, 3] x", w=normal(3, 3), slope=normal(3))
    formats = ft.Formats(FORMAT, exact_factors=True, weight_bits={"left": 8, "summed": 10})
    session, feed = ft.Session(graph, formats), {"x": normal(3, 3, seed=1)}
    ft.vectors.export(session, [feed], tmp_path / "vectors", trace=True)
    assert ft.vectors.verify(tmp_path / "vectors") == 1
    ft.receipts.verify(ft.receipts.run(session, feed, nodes=True)[1], graph, feed)
    assert ft.vectors.prove_bounds(session, {"x": (-4, 4)}).is_safe
