"""The format that an inspection recommends, and what it blames for the error."""

import json
from fractions import Fraction

import numpy as np
import pytest
from onnx import numpy_helper

import fixtensor as ft
from fixtensor.fixedpoint.formats import format_named
from fixtensor.runtime.loading import stored_model
from support.graphs import parsed

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")

NEG = parsed("m (double[N] x) => (double[N] y) { y = Neg(x) }")
UNIT_ROWS = parsed("""m (float[N, 2] x) => (float[N, 2] y) <int64[1] last = {-1}> {
    square = Mul(x, x)  sum = ReduceSum(square, last)  norm = Sqrt(sum)  y = Div(x, norm) }""")
# Whatever the format, a third is a third of a unit from the nearest value.
THIRD = Fraction(1, 3)


def inspect(model, x, tolerance, **options):
    return ft.inspect(
        model, {"x": x}, tolerance=tolerance, **{"dtype": "FP16x16", "compare": (), **options}
    )


@pytest.mark.parametrize("start", ["FP16x16", "f2w4", "FP64x64"])
@pytest.mark.parametrize(
    ("whole", "frac_bits", "expected"),
    [
        (0, 11, "f11w16"),
        (0, 16, "FP16x16"),
        (2**12, 16, "FP16x16W"),
        (2**12, 20, "f20w40"),
        (2**4, 23, "FP8x23"),
        (2**4, 41, "f41w56"),
    ],
)
def test_the_fewest_fraction_bits_with_range_to_spare(whole, frac_bits, expected, start):
    report = inspect(NEG, [float(whole + THIRD)], 1.1 * THIRD / 2**frac_bits, dtype=start)
    best = format_named(report.recommended.dtype)
    assert best.frac_bits == frac_bits
    # A format that the user names needs no bits to spare.
    assert best.name == expected or (best.name == start and report.main.runs)
    assert len(report.formats) <= 6


def test_no_fewer_than_eight_fraction_bits_unless_they_are_named():
    assert inspect(NEG, [1e30], 1).recommended.dtype == "f8w112"
    assert inspect(NEG, [1.5], 1, compare=["f1w4", "f1w3"]).recommended.dtype == "f1w3"


@pytest.mark.parametrize(("x", "tolerance"), [(1e300, 1), (1e-30, 0)])
def test_no_format_may_do(x, tolerance):
    report = inspect(NEG, [x], tolerance)
    assert report.recommended is None and len(report.formats) <= 5


def test_a_weight_that_no_node_shows_widens_the_range():
    model = parsed("m (float[N] x) => (float[N] y) <float top = {1e6}> { y = Min(x, top) }")
    assert inspect(model, [0.5], 1e-3).recommended.dtype == "f8w32"


@pytest.mark.parametrize(("row", "fuse"), [([3 / 256, 4 / 256], True), ([0, 1], False)])
def test_fusing_is_recommended_only_where_it_saves_bits(row, fuse):
    best = inspect(UNIT_ROWS, [row], 2e-3).recommended
    assert (best.dtype, best.fuse) == ("f8w16", fuse)


@pytest.mark.parametrize("as_node", [False, True])
@pytest.mark.parametrize(
    ("x", "w", "source", "error"),
    [
        (1000, THIRD, "weights", 1000 * THIRD),
        (THIRD, 1000, "inputs", 1000 * THIRD),
        (3 * 2**-9, 2**-9, "results", Fraction(1, 4)),
    ],
)
def test_the_source_of_the_error_is_named(x, w, source, error, as_node):
    weight = f"<double w = {{{float(w)}}}> {{"
    if as_node:
        weight = f"{{ w = Constant<value = double {{{float(w)}}}>()"
    model = parsed(f"m (double[N] x) => (double[N] y) {weight} y = Mul(x, w) }}")
    report = inspect(model, [float(x)], 1e-9)
    expected = {"weights": 0, "inputs": 0, "results": 0, source: pytest.approx(error / 2**16, 1e-6)}
    assert json.loads(report.to_json())["sources"] == {
        "dtype": "FP16x16",
        "fuse": False,
        **expected,
    }
    assert f"mostly from rounding the {source}" in report.to_html()


def test_a_mask_is_no_source_of_error():
    model = parsed("""m (float[N, 3] x) => (float[N, 3] y) <float[3] mask = {0, 0, -3.4e38}>
        { scores = Add(x, mask)  y = Softmax(scores) }""")
    sources = inspect(model, [[1, 2, 3]], 1e-3).sources
    assert (sources.weights, sources.inputs) == (0, 0) and 0 < sources.results < 2**-16


def test_roundings_that_cancel_are_not_blamed():
    model = parsed("""m (float[N] x) => (float[N] y) <float cut = {0.1}, float far = {100}> {
        is_cut = Equal(x, cut)  y = Where(is_cut, x, far) }""")
    report = inspect(model, np.float32([0.1]), 1e-3)
    assert report.main.error < 2**-16 and report.sources is None


def test_onnx_runtime_may_differ_from_itself():
    """Optimised, it multiplies by the reciprocal within the product, which moves some roundings."""
    rng = np.random.default_rng(0)
    model = parsed("""m (float[N, 64] x) => (float[N, 64] y) <float step = {0.0001}> {
        product = MatMul(x, w)  scaled = Div(product, step)  y = Round(scaled) }""")
    weights = rng.standard_normal((64, 64), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    report = inspect(model, rng.standard_normal((50, 64), np.float32), 0.5)
    assert report.float_spread == 1
    assert "ONNX Runtime differs from itself by 1.0e+00" in report.to_html()
    assert "differs from itself" not in inspect(NEG, [0.1], 0.5).to_html()


def test_a_model_too_large_for_protobuf_is_inspected(monkeypatch):
    model = parsed("m (float[N, 64] x) => (float[N, 64] y) { y = MatMul(x, w) }")
    weights = np.full((64, 64), 1 / 3, np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    whole = inspect(model, np.eye(64)[:2], 1e-3)
    monkeypatch.setattr(stored_model, "_INLINE_WEIGHT_BYTES", 0)
    assert inspect(model, np.eye(64)[:2], 1e-3) == whole and whole.sources.weights > 0
