"""With no options, the bulk of a network keeps small constants and small values."""

import numpy as np
import pytest

import fixtensor as ft
from support.defaults import UNITS, check, f32, model, normal

pytestmark = pytest.mark.filterwarnings("error")
WIDTH = 128
X, ONES = normal(4, WIDTH, seed=9), np.ones(WIDTH, f32)
LAYER = normal(WIDTH, WIDTH, seed=8) / 11
IMAGE = "i = Reshape(h, image)"


def after_a_layer(nodes, output="float[] y", **constants):
    """`h` is a normalised hidden state."""
    floats = {name: f32(x) for name, x in constants.items()}
    start = "first = MatMul(x, layer)  h = LayerNormalization(first, ones)"
    shapes = {"image": np.int64([1, 64, 2, 4]), "steps": np.int64([1, 4, WIDTH])}
    return model(f"{start}  {nodes}", output=output, layer=LAYER, ones=ONES, **floats, **shapes)


SCALED = {
    "y = LayerNormalization(h, w)": [WIDTH],
    "y = SimplifiedLayerNormalization(h, w)": [WIDTH],
    "s = Reshape(h, steps)  y = com.microsoft.SkipLayerNormalization(s, s, w, w)": [WIDTH],
    f"{IMAGE}  y = InstanceNormalization(i, w, w)": [64],
    "y = BatchNormalization(h, w, w, ones, ones)": [WIDTH],
    "y = Gemm(h, w)": [WIDTH, 2],
    "y = MatMul(w, h)": [3, 4],
    "t = Transpose(h)  y = MatMul(w, t)": [WIDTH, WIDTH],
    'y = Einsum<equation = "bi,ihk->bhk">(h, w)': [WIDTH, 32, 4],
    "y = com.microsoft.FusedMatMul<transB = 1>(h, w)": [WIDTH, WIDTH],
    f"{IMAGE}  y = ConvTranspose<group = 2>(i, w)": [64, 3, 2, 2],
    "a = MatMul(h, w)  r = Relu(a)  y = MatMul(r, layer)": [WIDTH, WIDTH],
    "a = Mul(h, w)  b = MatMul(a, layer)  y = Div(b, w)": [],
    "a = MatMul(h, w)  b = MatMul(h, layer)  y = Mul(a, b)": [WIDTH, WIDTH],
}


@pytest.mark.parametrize("size", [1e-5, 1e5])
@pytest.mark.parametrize("nodes", SCALED)
def test_weights_of_any_size(nodes, size):
    check(after_a_layer(nodes, w=size * normal(*SCALED[nodes])), x=X)


def test_attention_with_small_values():
    nodes = "s = Reshape(h, steps)  y = com.microsoft.Attention<num_heads = 2>(s, w, b)"
    weights = normal(WIDTH, 3 * WIDTH) / 11 * np.repeat([1, 1, 1e-5], WIDTH)
    check(after_a_layer(nodes, w=weights, b=np.zeros(3 * WIDTH)), x=X)


@pytest.mark.parametrize("features", [5, WIDTH])
@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrence_on_features_of_every_unit(operator, gates, features):
    units = np.resize(UNITS, features)
    w = f32(normal(1, gates * WIDTH, features) / units / features**0.5)
    nodes, r = f"y = {operator}<hidden_size = {WIDTH}>(x, w, r)", normal(1, gates * WIDTH, WIDTH)
    check(model(nodes, "float[T, N, M] x", w=w, r=r / 11), x=f32(units * normal(3, 1, features)))


def test_filters_on_signals_of_every_unit():
    units = np.array(UNITS)[:, None]
    graph = model("y = Conv(x, w)", "float[N, C, T] x", w=f32(normal(16, 5, 3) / units))
    check(graph, x=f32(units * normal(1, 5, 20)))


@pytest.mark.parametrize("rows", [20, 200])
@pytest.mark.parametrize("sizes", [[1e-6], [1e4], UNITS])
def test_a_table_of_any_size_before_a_layer(sizes, rows):
    units = np.resize(sizes, WIDTH)
    constants = {"table": f32(units * normal(rows, WIDTH))}
    constants["w"] = f32(LAYER / units[:, None]) if len(sizes) > 1 else LAYER
    graph = model("e = Gather(table, ids)  y = MatMul(e, w)", "int64[N] ids", **constants)
    check(graph, ids=np.arange(6))


@pytest.mark.parametrize(
    ("nodes", "output"),
    [
        ("y = Less(r, tiny)", "bool[] y"),
        ("a = Add(r, tiny)  y = Sign(a)", "float[] y"),
        ("a = Max(r, tiny)  y = Greater(a, zero)", "bool[] y"),
        ("y = Clip(r, tiny, small)", "float[] y"),
        ("c = Greater(r, zero)  y = Where(c, tiny, small)", "float[] y"),
        ("s = Sign(r)  a = Add(s, least)  y = Log(a)", "float[] y"),
    ],
)
def test_small_numbers_that_are_added_picked_or_compared(nodes, output):
    numbers = {"tiny": 1e-7, "small": 1e-6, "least": 1e-20, "zero": 0}
    check(after_a_layer(f"r = Relu(h)  {nodes}", output, **numbers), x=X)


@pytest.mark.parametrize(("head", "bias"), [("Sigmoid", -8), ("Softplus", -10), ("Exp", -11)])
def test_results_that_are_all_far_below_one(head, bias):
    nodes = f"a = Gemm(h, w, b)  y = {head}(a)"
    check(after_a_layer(nodes, w=normal(WIDTH, 1) / 20, b=[bias]), x=X)


def test_a_softmax_over_thousands_of_classes_that_are_all_alike():
    check(after_a_layer("a = MatMul(h, w)  y = Softmax(a)", w=normal(WIDTH, 3000) / 100), x=X)


@pytest.mark.parametrize("size", [0.005, 0.01, 0.1])
@pytest.mark.parametrize("between", ["Relu(a)", "Tanh(a)", "LayerNormalization(a, ones)"])
def test_small_features_through_layers_with_no_bias(between, size):
    nodes = f"a = MatMul(x, w)  b = {between}  c = MatMul(b, w)  d = Relu(c)  y = MatMul(d, w)"
    assert (
        check(model(nodes, w=LAYER * f32(0.6), ones=ONES), x=X * f32(size))[0].raw.dtype == np.int64
    )


@pytest.mark.parametrize("error", ["Mul(d, d)", "Abs(d)"])
def test_an_autoencoder_s_error_on_data_that_it_fits_well(error):
    basis = f32(np.linalg.qr(normal(2 * WIDTH, WIDTH))[0])
    nodes = f"h = MatMul(x, w)  r = MatMul(h, v)  d = Sub(r, x)  y = {error}"
    check(model(nodes, w=basis, v=basis.T), x=X @ basis.T + normal(4, 2 * WIDTH) / 300)


@pytest.mark.parametrize("compression", ["Log(m)", "Pow(m, root)"])
@pytest.mark.parametrize("height", [(), (1,)])
def test_the_faint_bands_of_a_spectrum(compression, height):
    angles = np.arange(WIDTH + 1)[:, None] * np.arange(2 * WIDTH) * np.pi / WIDTH
    waves = {"cos": np.cos(angles), "sin": np.sin(angles)}
    filters = {
        name: f32(x * np.hanning(2 * WIDTH)).reshape(-1, 1, *height, 2 * WIDTH)
        for name, x in waves.items()
    }
    bands = f32(np.maximum(1 - abs(np.arange(WIDTH + 1)[:, None] - np.arange(WIDTH)) / 3, 0))
    nodes = f"""a = Conv(x, cos)  b = Conv(x, sin)  c = Mul(a, a)  d = Mul(b, b)  p = Add(c, d)
        f = Flatten(p)  m = MatMul(f, bands)  y = {compression}"""
    sound = f32(0.3 * np.sin(0.3 * np.arange(2 * WIDTH)) + 3e-4 * normal(1, 1, *height, 2 * WIDTH))
    inputs = f"float{list(sound.shape)} x"
    check(model(nodes, inputs, bands=bands, root=f32(0.1), **filters), x=sound)


@pytest.mark.parametrize(
    "centring",
    [
        "a = Gemm(x, w, less)",
        "m = MatMul(x, w)  a = Add(m, less)",
        "m = MatMul(x, w)  a = BatchNormalization(m, ones, ones, mean, ones)",
    ],
)
def test_features_that_are_centred_only_after_a_layer(centring):
    mean = 300 * LAYER.sum(0)
    graph = model(
        f"{centring}  r = Relu(a)  y = MatMul(r, w)", w=LAYER, ones=ONES, mean=mean, less=-mean
    )
    check(graph, x=X + 300)


def test_a_layer_on_thousands_of_shares():
    graph = model("u = LpNormalization<p = 1>(x)  y = MatMul(u, w)", w=normal(5000, 4))
    check(graph, x=abs(normal(3, 5000)))


def test_a_long_sum_of_small_products():
    nodes = (
        """l = MatMul(h, w)  p = Softmax(l)  q = LogSoftmax(l)  m = Mul(p, q)  y = ReduceSum(m)"""
    )
    check(after_a_layer(nodes, w=normal(WIDTH, 20000) / 6), x=X[:1])


def test_only_large_weights_are_short():
    nodes = "[large] a = MatMul(h, layer)  [small] y = MatMul(a, w)"
    formats = ft.Session(after_a_layer(nodes, w=normal(WIDTH, 4))).formats
    assert formats.weight_bits == {"MatMul_0": 16, "large": 16}


def masked(making, inputs, guard=""):
    nodes = f"s = MatMul(x, layer)  {making}  a = Add(s, m)  p = Softmax(a)"
    ending = guard or "y = Identity(p)"
    numbers = {"zero": f32(0), "one": f32(1), "huge": f32(-1e9)}
    return model(f"{nodes}  {ending}", f"float[N, M] x, {inputs}", layer=LAYER, **numbers)


@pytest.mark.parametrize(
    "making",
    [
        "f = Cast<to = 1>(keep)  out = Sub(one, f)  m = Mul(out, huge)",
        "m = Where(keep, zero, huge)",
    ],
)
def test_a_huge_mask_swamps_the_scores_of_a_row(making):
    keep = np.arange(WIDTH) < np.array([[0], [1], [50], [WIDTH]])
    check(masked(making, "bool[N, M] keep"), x=X, keep=keep)


@pytest.mark.parametrize("huge", [-1e9, -1e12, np.finfo(f32).min])
def test_a_huge_mask_that_is_fed_swamps_them_too(engine, huge):
    is_masked = np.arange(WIDTH) >= np.array([[0], [1], [50], [WIDTH]])
    check(masked("", "float[N, M] m"), x=X, m=f32(is_masked * huge))


def test_a_guard_tells_a_fed_lowest_float_from_infinity(engine, tmp_path):
    graph = masked("", "float[N, M] m", "n = IsNaN(p)  y = Where(n, zero, p)")
    mask = np.full((4, WIDTH), np.finfo(f32).min)
    mask[1], mask[2, :100], mask[3, :5] = -np.inf, -np.inf, 0
    check(graph, **(feed := {"x": X, "m": mask}))
    session = ft.Session(graph)
    ft.receipts.verify(ft.receipts.run(session, feed)[1], graph, feed)
    ft.vectors.export(session, [feed], tmp_path / "vectors")
    assert ft.vectors.verify(tmp_path / "vectors") == 1
