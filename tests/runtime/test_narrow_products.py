"""`products="narrow"`, held to the recipe of docs/arithmetic.md in Python's integers."""

import gc
import math
import pickle
import tracemalloc
from fractions import Fraction

import numpy as np
import onnx
import pytest

import fixtensor as ft
from fixtensor.engine.products import planning, slabs
from fixtensor.engine.products.instruction_sets import INSTRUCTION_SETS
from fixtensor.engine.products.tiling import instruction_set
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.fixedpoint.window import Window
from support.plans import activity
from support.products import plain_convolution
from support.tunings import runnable

ONE = 2**16
ENGINES = pytest.mark.parametrize("engine", ["interpreted", "automatic", "compiled"])


def groups_of(terms):
    count = math.ceil(len(terms) / 512)
    size = len(terms) if count == 1 else 2 * math.ceil(len(terms) / count / 2)
    return [terms[start : start + size] for start in range(0, len(terms), size)]


def largest_square(groups):
    return max(sum(int(term) ** 2 for term in group) for group in groups)


def narrowed(mantissas, square):
    unit = math.isqrt(square) // 32512 + 1
    return (2 * mantissas.astype(object) + unit) // (2 * unit) * unit


def taps_in_a_group(filters):
    return filters.shape[-1] if filters.shape[1] * filters.shape[-1] <= 512 else 1


def narrow_weights(channels):
    """Those of each output channel along the first axis, as Fractions."""

    def in_units(channel, bits):
        return np.frompyfunc(lambda w: round(float(w) * 2**bits), 1, 1)(channel)

    def groups(channel):
        if channel.ndim == 1:
            return groups_of(channel)
        terms = np.moveaxis(channel, 0, -1).reshape(-1, taps_in_a_group(channels) * len(channel))
        return [group for row in terms for group in groups_of(row)]

    for channel in channels:
        peak = Fraction(float(np.abs(channel).max()))
        bits = max(bits for bits in range(40) if peak * 2**bits <= 32767)
        square = largest_square(groups(in_units(channel, bits)))
        bits -= next(coarser for coarser in range(9) if square <= 2**32 * 4**coarser)
        yield in_units(channel, bits), bits


def rounded_sums(sums, bits, axis):
    sums = np.moveaxis(sums, axis, -1) * [Fraction(1, 2**each) for each in bits]
    return np.moveaxis(np.frompyfunc(round, 1, 1)(sums), -1, axis).tolist()


def wanted_product(x, matrix):
    columns, bits = zip(*narrow_weights(matrix.T), strict=True)
    rows = [narrowed(row, largest_square(groups_of(row))) for row in x.reshape(-1, x.shape[-1])]
    return rounded_sums((np.array(rows) @ np.array(columns).T).reshape(*x.shape[:-1], -1), bits, -1)


def wanted_convolution(x, filters, window):
    def square(image):
        pixels = image.reshape(len(image), -1).T
        return taps_in_a_group(filters) * max(largest_square(groups_of(each)) for each in pixels)

    weights, bits = zip(*narrow_weights(filters), strict=True)
    images = np.array([narrowed(image, square(image)) for image in x])
    return rounded_sums(plain_convolution(images, np.array(weights), window, 1), bits, 1)


def model_of(node, weights, rank):
    sizes = ", ".join(["N", *"?" * (rank - 1)])
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[{sizes}] x) => (float[{sizes}] y) {{ y = {node} (x, w) }}""")
    model.opset_import.add(domain="com.microsoft", version=1)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(weights), "w"))
    return model


def run(model, x, engine="automatic", dtype="f16w60"):
    with forced_engine(engine), activity() as seen:
        session = ft.Session(model, dtype, "fast")
        (y,) = session.run(None, {"x": ft.Tensor.from_raw(x, session.dtype)})
    assert seen.compiled_runs or engine != "compiled"
    return y.raw.tolist()


def drawn(shape, weights_shape, seed=0):
    """Each row or image has a size of its own, from a few units to far beyond a word."""
    rng = np.random.default_rng(seed)
    sizes = 2.0 ** np.resize([16, 3, 22, 0, 30, 40], shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    x = (rng.standard_t(3, shape) * sizes).astype(np.int64)
    return x, np.float32(rng.standard_t(5, weights_shape) / 20)


@ENGINES
@pytest.mark.parametrize(
    ("shape", "columns"),
    [((3, 128), 128), ((27, 511), 33), ((2, 3, 513), 35), ((3, 1024), 130), ((6, 1031), 17)],
)
def test_a_matrix_product_follows_the_recipe(shape, columns, engine):
    x, matrix = drawn(shape, (shape[-1], columns))
    assert run(model_of("MatMul", matrix, len(shape)), x, engine) == wanted_product(x, matrix)


@ENGINES
@pytest.mark.parametrize("node", ["Gemm", "com.microsoft.FusedGemm", "com.microsoft.FusedMatMul"])
def test_the_weights_may_be_transposed(node, engine):
    x, matrix = drawn((3, 600), (600, 30))
    assert run(model_of(f"{node} <transB = 1>", matrix.T, 2), x, engine) == wanted_product(
        x, matrix
    )


@ENGINES
@pytest.mark.parametrize(
    ("shape", "filters", "stride", "dilation"),
    [
        ((3, 3, 9, 8), (5, 3, 3, 3), 2, 1),
        ((2, 16, 7, 7), (33, 16, 3, 3), 1, 2),
        ((2, 171, 4, 4), (3, 171, 3, 3), 1, 1),
        ((3, 515, 5), (2, 515, 2), 1, 1),
        ((3, 40, 3, 3), (9, 40, 1, 1), 1, 1),
    ],
)
def test_a_convolution_follows_the_recipe(shape, filters, stride, dilation, engine):
    (x, weights), axes = drawn(shape, filters), len(shape) - 2
    window = Window(filters[2:], (stride,) * axes, (dilation,) * axes, ((1, 1),) * axes)
    strides, dilations, pads = [stride] * axes, [dilation] * axes, [1] * 2 * axes
    node = f"Conv <{strides=}, {dilations=}, {pads=}>"
    assert run(model_of(node, weights, len(shape)), x, engine) == wanted_convolution(
        x, weights, window
    )


@ENGINES
@pytest.mark.parametrize("terms", [512, 2048])
def test_sums_that_fill_32_bits_are_right(terms, engine):
    """Every row is parallel to a column, and both are as long as the recipe allows."""
    signs = np.random.default_rng(0).choice([-1, 1], (32, terms))
    matrix = np.float32(signs.T * 2896 / 2**15)
    x = np.concatenate([signs, -signs]) * math.isqrt((1000 * 32512) ** 2 // 512 - 1)
    wanted = wanted_product(x, matrix)
    assert wanted[0][0] * 2**15 // 1000 // (terms // 512) > 0.99 * 2**31
    assert run(model_of("MatMul", matrix, 2), x, engine) == wanted


def test_a_fused_convolution_is_narrow_too():
    x, filters = drawn((2, 8, 5, 5), (4, 8, 3, 3))
    fused, plain = (
        run(model_of(node, filters, 4), x) for node in ("com.microsoft.FusedConv", "Conv")
    )
    assert fused == plain


def test_a_row_s_result_depends_on_no_other_row():
    x, matrix = drawn((6, 700), (700, 40))
    model = model_of("MatMul", matrix, 2)
    assert run(model, x) == [run(model, row[None])[0] for row in x]


@pytest.mark.parametrize(
    ("node", "weights", "rank"),
    [
        ("MatMul", (128, 127), 2),
        ("MatMul", (2, 128, 128), 3),
        ("Conv <group = 2>", (8, 64, 1), 3),
    ],
)
def test_other_products_stay_exact(node, weights, rank):
    x, weights = drawn((2, 128, 128)[-rank:], weights)
    sessions = (ft.Session(model_of(node, weights, rank), "f16w60", x) for x in ("fast", "nearest"))
    fast, exact = (each.run(None, {"x": x % ONE / 99})[0].raw for each in sessions)
    assert (fast == exact).all()


def test_weights_beyond_the_recipe_s_reach_lose_no_activation_s_bit():
    x, matrix = drawn((3, 128), (128, 128))
    matrix = np.clip(np.rint(matrix * 1000), -2000, 2000)
    matrix[0, 0] = 2048
    assert run(model_of("MatMul", matrix, 2), x) == (x @ matrix.astype(np.int64)).tolist()


def test_fast_keeps_a_layer_on_features_in_unlike_units_exact():
    rng, units = np.random.default_rng(0), np.float32([1e6, *[1] * 199])
    x, matrix = rng.normal(size=(4, 200)) * units, rng.normal(size=(200, 100)) / units[:, None]
    sessions = (ft.Session(model_of("MatMul", matrix, 2), "auto", x) for x in ("fast", "nearest"))
    fast, exact = (each.run(None, {"x": x})[0].raw for each in sessions)
    assert (fast == exact).all()


@pytest.fixture
def layer():
    _, matrix = drawn((1, 1), (600, 30))
    model = model_of("MatMul", matrix, 2)
    feed = {"x": np.random.default_rng(1).uniform(-2, 2, (3, 600))}
    return model, ft.Session(model, arithmetic="fast"), feed


def test_fast_is_auto_with_narrow_products(layer):
    model, session, feed = layer
    (fast,), (exact,) = session.run(None, feed), (usual := ft.Session(model)).run(None, feed)
    assert session.formats == usual.formats
    assert 0 < np.abs(fast.numpy() - exact.numpy()).max() < 1e-3 * np.abs(exact.numpy()).max()
    assert (pickle.loads(pickle.dumps(session)).run(None, feed)[0].raw == fast.raw).all()


def test_traces_vectors_and_receipts_take_it(layer, tmp_path):
    model, session, feed = layer
    (y,), receipt = ft.receipts.run(session, feed)
    assert (session.trace(feed).outputs["y"].raw == y.raw).all()
    ft.receipts.verify(receipt, model, feed)
    ft.vectors.export(session, feed, tmp_path / "vectors")
    assert ft.vectors.verify(tmp_path / "vectors")


def test_its_bounds_hold_and_are_nearly_those_of_exact_products(layer):
    model, session, _ = layer
    weights, shapes = onnx.numpy_helper.to_array(model.graph.initializer[0]), {"x": (1, 600)}
    (worst,) = session.run(None, {"x": 2 * np.sign(weights.T)})
    proved = ft.vectors.prove_bounds(session, (-2, 2), shapes=shapes).values["y"]
    assert worst.raw.max() <= proved.high < 1.01 * worst.raw.max()


@pytest.mark.parametrize("preset", ["ezkl", "orion", "jstprove"])
def test_it_is_refused_in_another_tool_s_arithmetic(preset, layer):
    with (
        ft.arithmetic(preset, products="narrow"),
        pytest.raises(ValueError, match="arithmetic fast"),
    ):
        ft.Session(layer[0])


def coded_columns(offsets, scales, bits, block):
    """From each column's codes less their zero points: its weights, and its unit's bits."""
    spans = np.float64(scales) * 2**bits
    for column, span in zip(offsets.astype(object), spans, strict=True):

        def weights(multipliers, column=column):
            by_term = np.array(multipliers, object).repeat(block)[: len(column)]
            return (2 * column * by_term + 2**bits) // 2 ** (bits + 1)

        unit_bits = max(n for n in range(40) if np.abs(span).max() * 2**n <= 32767)
        multipliers = [round(float(x) * 2**unit_bits) for x in span]
        square = largest_square(groups_of(weights(multipliers)))
        s = next(s for s in range(9) if square <= 2**32 * 4**s)
        yield weights([(2 * m + 2**s) // 2 ** (s + 1) for m in multipliers]), unit_bits - s


def in_bytes(codes, bits):
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % (8 // bits))])
    return np.uint8(sum(codes[:, i :: 8 // bits] << bits * i for i in range(8 // bits)))


def coded_model(terms, columns, bits, block, *, has_zeros=True, largest_scale=0.3):
    """Also return the codes less their zero points, and the scales."""
    rng, blocks = np.random.default_rng(bits), -(-terms // block)
    codes = rng.integers(2**bits, size=(columns, blocks * block))
    zeros = rng.integers(2**bits, size=(columns, blocks)) if has_zeros else 2 ** (bits - 1)
    zeros = np.broadcast_to(zeros, (columns, blocks)).copy()
    scales = np.float32(rng.uniform(-1, 1, zeros.shape) ** 5 * largest_scale / 2**bits)
    codes[0], scales[0] = 0, largest_scale / 2**bits
    zeros[0] = 2**bits - 1 if has_zeros else zeros[0]
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float[N, {terms}] x) => (float[N, {columns}] y) {{
            y = com.microsoft.MatMulNBits <K = {terms}, N = {columns}, bits = {bits},
                block_size = {block}> (x, codes, scales {", zeros" * has_zeros}) }}""")
    arrays = {"codes": in_bytes(codes, bits).reshape(columns, blocks, -1), "scales": scales}
    for name, array in (arrays | {"zeros": in_bytes(zeros, bits)}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model, (codes - zeros.repeat(block, 1))[:, :terms], scales


def wanted_coded_product(x, *codes):
    columns, bits = zip(*coded_columns(*codes), strict=True)
    rows = [narrowed(row, largest_square(groups_of(row))) for row in x]
    return rounded_sums(np.array(rows) @ np.array(columns).T, bits, -1)


@pytest.mark.parametrize("name", INSTRUCTION_SETS)
@pytest.mark.parametrize(
    ("terms", "columns", "bits", "block", "has_zeros"),
    [
        (576, 70, 8, 32, False),
        (1031, 17, 8, 16, True),
        (515, 35, 4, 128, True),
        (99, 170, 2, 16, True),
    ],
)
def test_codes_follow_the_recipe(terms, columns, bits, block, has_zeros, name, monkeypatch):
    monkeypatch.setattr(planning, "instruction_set", lambda: runnable(name))
    model, offsets, scales = coded_model(terms, columns, bits, block, has_zeros=has_zeros)
    x = drawn((14, terms), (1,))[0] >> 16
    wanted = wanted_coded_product(x, offsets, scales, bits, block)
    assert run(model, x, "interpreted") == run(model, x, "compiled") == wanted
    assert run(model, x[4:5], "compiled") == wanted[4:5]


def test_tiny_and_dead_scales_do_no_harm():
    model, offsets, scales = coded_model(128, 128, 8, 32)
    scales[3, 1], scales[7] = 1e-40, 0
    model.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(scales, "scales"))
    x = drawn((2, 128), (1,))[0]
    assert run(model, x) == wanted_coded_product(x, offsets, scales, 8, 32)


def test_codes_that_fill_32_bits_are_right():
    model, offsets, scales = coded_model(512, 32, 8, 32, largest_scale=2907 / 2**12)
    x = np.full((1, 512), -math.isqrt((1000 * 32512) ** 2 // 512 - 1))
    wanted = wanted_coded_product(x, offsets, scales, 8, 32)
    assert wanted[0][0] * 2**12 // 1000 > 0.99 * 2**31
    assert run(model, x, "compiled") == wanted


@pytest.mark.parametrize(("columns", "largest_scale"), [(127, 1), (128, 2048)])
def test_other_codes_stay_exact(columns, largest_scale):
    model, offsets, scales = coded_model(128, columns, 4, 32, largest_scale=largest_scale)
    x = np.random.default_rng(0).integers(-ONE, ONE, (3, 128))
    weights = np.rint(offsets * np.float64(scales).repeat(32, 1) * ONE).astype(np.int64)
    assert run(model, x) == rounded_sums((x @ weights.T).astype(object), [16] * columns, -1)


@pytest.mark.parametrize("bits", [4, 8])
def test_codes_stay_packed(bits, monkeypatch):
    monkeypatch.setattr(slabs, "_SHARING", range(0))  # or its untouched pages would count
    if not (isa := instruction_set()) or isa.has_bytes:
        pytest.skip("this processor widens codes beforehand")
    model, offsets, _ = coded_model(1024, 2048, bits, 128, has_zeros=False)
    feeds = [{"x": np.ones((rows, 1024))} for rows in (1, 20)]

    def used_session():
        with forced_engine("compiled"):
            session = ft.Session(model, arithmetic="fast")
            return [session, *(session.run(None, feed) for feed in feeds)]

    used_session()  # so that kernels and tables are there already
    tracemalloc.start()
    kept = used_session()
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept
    assert held < offsets.size * (2 * bits / 8 + 0.6)  # the model's own bytes, and the packed ones


def test_traces_bounds_and_receipts_take_codes():
    model, offsets, _ = coded_model(600, 30, 4, 32)
    session, feed = ft.Session(model, arithmetic="fast"), {"x": 2.0 * np.sign(offsets[:3])}
    (y,), receipt = ft.receipts.run(session, feed)
    assert (session.trace(feed).outputs["y"].raw == y.raw).all()
    ft.receipts.verify(receipt, model, feed)
    proved = ft.vectors.prove_bounds(session, (-2, 2), shapes={"x": (1, 600)}).values["y"]
    assert y.raw.max() <= proved.high < 1.01 * y.raw.max()
