"""`ft.inspect`, on models small enough to work out by hand."""

import json
import sys
import tracemalloc

import numpy as np
import onnxruntime
import pytest

import fixtensor as ft
from support.cli import DIGITS, SAMPLES
from support.graphs import parsed
from support.shared import SHARED, needs_shared

UNIT = 2.0**-16

NORM = """norm (float[N, 2] x) => (float[N, 2] y) <float epsilon = {1e-12}, int64[1] last = {-1}> {
    mean = ReduceMean(x, last)  d = Sub(x, mean)  square = Mul(d, d)
    variance = ReduceMean(square, last)  padded = Add(variance, epsilon)
    deviation = Sqrt(padded)  y = Div(d, deviation) }"""


def inspect(text, x, **options):
    return ft.inspect(parsed(text), {"x": x}, **{"dtype": "FP16x16", "compare": (), **options})


def by_output(run):
    return {node.output: node for node in run.nodes}


def test_range_bits_and_error_of_each_node():
    text = "m (float[N] x) => (float[N] y) <float k = {100}> { big = Mul(x, k)  y = Relu(big) }"
    run = inspect(text, [-3, 1 + UNIT / 4]).main
    figures = [(n.output, n.low, n.high, n.bits_used, n.bits_left, n.error) for n in run.nodes]
    high = 100 + 25 * UNIT
    assert figures == [
        ("x", -3, 1 + UNIT / 4, 2, 14, UNIT / 4),
        ("big", -300, high, 9, 7, 25 * UNIT),
        ("y", 0, high, 7, 9, 25 * UNIT),
    ]
    assert [node.output for node in run.nodes if node.jumps] == ["big"]
    assert (run.runs, run.bits_left, run.error, run.top1) == (True, 7, 25 * UNIT, None)


@pytest.mark.parametrize("arithmetic", ["nearest", "floor", "orion"])
def test_outputs_are_those_of_a_session_however_the_rows_are_cut(arithmetic, recwarn):
    feed = {"image": np.load(SAMPLES)}
    (floats,) = onnxruntime.InferenceSession(DIGITS).run(None, feed)
    ours = ft.Session(DIGITS, "f4w16", arithmetic).run(None, feed)[0].numpy()
    for batch_size in (None, 3):
        run = ft.inspect(DIGITS, feed, "f4w16", arithmetic, compare=(), batch_size=batch_size).main
        assert run.error == pytest.approx(np.abs(ours - floats).max(), abs=1e-4)
        assert run.top1 == np.mean(ours.argmax(1) == floats.argmax(1))


def test_the_last_element_of_a_large_value_counts():
    x = np.zeros((1, 200_000))
    x[0, -1] = 3 + UNIT / 4
    y = inspect("m (float[1, N] x) => (float[1, N] y) { y = Neg(x) }", x).main.nodes[-1]
    assert (y.low, y.high, y.error) == (-3 - UNIT / 4, 0, UNIT / 4)


def test_top1_counts_rows_that_change():
    text = (
        "m (float[N, 2] x) => (float[N, 2] y, int64[N, 1] i) { y = Relu(x) i = ArgMax<axis=1>(x) }"
    )
    report = inspect(text, [[1, 2], [1, 1 + UNIT / 4], [3, 2], [0, 1]], tolerance=1e-3)
    assert [(out.agreeing, out.compared) for out in report.main.outputs] == [(3, 4), (3, 4)]
    assert report.main.top1 == 0.75
    assert report.recommended.dtype == "f18w24"  # an index that differs is within no tolerance


def test_every_overflow_is_shown_even_one_that_saturation_hides():
    text = """m (float[N] x) => (float[N] a, float[N] b, float[N] c, float[N] d)
        <float half = {0.5}> { a = Mul(x, x)  b = Mul(a, half)  c = Neg(x)  d = Exp(c) }"""
    run = inspect(text, [1000, -20]).main
    assert [node.output for node in run.overflows] == ["a", "b", "d"]
    assert "1000000 at index [0] overflows FP16x16" in by_output(run)["a"].fault
    assert (by_output(run)["b"].fault, by_output(run)["b"].bits_left) == (None, -3)
    assert not run.runs


def test_inputs_and_weights_that_do_not_fit():
    text = """m (float[5] x) => (float[5] y) <float[5] w = {1e-7, 0, 1000, -3e38, 1}>
        { y = Max(x, w) }"""
    run = inspect(text, [600, 0, 0, 0, 0], dtype=ft.FP8x23).main
    (weight,) = run.weights
    assert (weight.size, weight.zeroed, weight.infinite, weight.overflowing) == (5, 0, 1, 1)
    assert "'w'" in run.load_fault
    assert by_output(run)["x"].overflows
    (weight,) = inspect(text, [600, 0, 0, 0, 0]).main.weights
    assert (weight.zeroed, weight.infinite, weight.overflowing) == (1, 1, 0)


@pytest.mark.parametrize("rows", [2, 20])
def test_it_carries_on_past_a_division_by_zero(rows):
    report = inspect(NORM, [[1, 1]] + [[0, 2]] * (rows - 1), tolerance=1e-3)
    y = by_output(report.main)["y"]
    assert "zero" in y.fault and "--fuse" in y.fault
    assert (y.low, y.high, y.overflows, report.main.runs) == (-1, 1, False, False)
    assert report.recommended.fuse is True


def test_a_fault_with_no_float_value_to_go_on_with():
    text = """m (float[N] x) => (float[N] y) { y = local.f(x) }
        <function> f (a) => (b) { ratio = Div(a, a)  b = Neg(ratio) }"""
    report = inspect(text, [1e-6], tolerance=1)
    assert (report.main.runs, report.main.complete, report.main.error) == (False, False, np.inf)
    assert "could not go on" in report.to_html()
    assert report.recommended.dtype == "f19w24"  # the first in which 1e-6 is not zero


def test_an_overflow_does_not_hide_a_limit():
    text = """m (float[1] x) => (float[N] y) <int64[1] size = {1000}>
        { square = Mul(x, x)  y = Expand(square, size) }"""
    with ft.limits(elements=100), pytest.raises(ft.FixtensorError, match="limit"):
        inspect(text, [1000])


def test_saturation_is_shown_but_runs():
    text = "m (float[N] x) => (float[N] y) { square = Mul(x, x)  y = Tanh(square) }"
    with ft.arithmetic(overflow="saturate"):
        report = inspect(text, [300.0], tolerance=1e-3)
    assert [node.output for node in report.main.overflows] == ["square"]
    assert report.main.meets(1e-3)
    assert not inspect(text, [300.0]).main.meets(1e-3)


@pytest.mark.parametrize("dtype", ["FP16x16", "FP32x32", "FP64x64"])
@pytest.mark.parametrize("mask", ["-3.4028234e38", "-1e9", "-inf"])
def test_masks_are_no_errors(dtype, mask):
    text = f"""m (float[N, 3] x) => (float[N, 3] y) <float[3] mask = {{0, 0, {mask}}}>
        {{ scores = Add(x, mask)  y = Softmax(scores) }}"""
    run = inspect(text, [[1, 2.5, 7]], dtype=dtype).main
    scores = by_output(run)["scores"]
    assert (scores.error, scores.high) == (0, 2.5)
    assert scores.low == (-1e9 if mask == "-1e9" and dtype != "FP16x16" else 1)
    assert run.error <= UNIT and not run.overflows and run.first_jump is None


GUARDED_LOG = """m (float[N] x) => (float[N] y) <float least = {%s}> {
    log = Log(x)  is_used = Greater(x, least)  y = Where(is_used, log, x) }"""


def test_a_discarded_element_is_no_error():
    run = inspect(GUARDED_LOG % 0, [0, 1, 2]).main
    log = by_output(run)["log"]
    assert (log.low, log.fault, run.runs, run.first_jump) == (0, None, True, None)
    assert log.error <= UNIT / 2


def test_a_kept_element_names_where_its_fault_arose():
    run = inspect(GUARDED_LOG % -1, [0, 1, 2]).main
    assert "(Log): log is not defined for 0" in by_output(run)["y"].fault and not run.runs


def test_index_arithmetic_need_not_fit_the_format():
    text = """m (float[N] x) => (int64[1] y) {
        k = Constant<value = float {1e6}>()  size = Shape(x)  real = Cast<to = 1>(size)
        scaled = Mul(real, k)  y = Cast<to = 7>(scaled) }"""
    run = inspect(text, [1, 2, 3]).main
    assert list(by_output(run)) == ["x", "size", "y"]
    assert run.meets(0) and not run.overflows


def test_a_different_shape_is_an_infinite_error():
    text = """m (float[N] x) => (float[M] y) <float zero = {0}>
        { keep = Greater(x, zero)  y = Compress(x, keep) }"""
    report = inspect(text, [1, 1e-6])
    assert report.main.error == np.inf
    assert json.loads(report.to_json())["formats"][0]["error"] == "inf"


def test_sequences_functions_and_tensors():
    text = """m (seq(float[2]) x) => (float[4] y) {
            joined = ConcatFromSequence<axis = 0>(x)  y = local.twice(joined) }
        <function> twice (a) => (b) { negated = Neg(a)  b = Sub(a, negated) }"""
    run = inspect(text, [ft.Tensor([1, 2], ft.FP32x32), np.array([3, -4])]).main
    figures = [(node.low, node.high, node.error) for node in run.nodes]
    assert figures == [(-4, 3, 0), (-4, 3, 0), (-3, 4, None), (-8, 6, 0)]


def test_memory_does_not_grow_with_the_samples():
    def peak(rows):
        x = np.ones((rows, 1000), np.float32)
        tracemalloc.start()
        inspect("m (float[N, 1000] x) => (float[N, 1000] y) { y = Relu(x) }", x, batch_size=50)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(100)  # compiles the kernels
    assert peak(2000) < 1.5 * peak(200)


@needs_shared
@pytest.mark.parametrize("name", ["lgbm_cancer", "sk_forest_wine", "xgb_cancer"])
def test_classifiers_with_labels_and_maps(name):
    feed = dict(np.load(SHARED / "models" / f"{name}.input.npz"))
    report = ft.inspect(SHARED / "models" / f"{name}.onnx", feed, "FP16x16", compare=["FP8x23"])
    labels, scores = report.main.outputs
    assert labels.error is None and labels.agreeing == labels.compared == len(feed["X"])
    assert 0 < scores.error < 0.06 and scores.compared == len(feed["X"])
    assert report.formats[1].overflows[0].op_type == "input"


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([[1, 2]], {"tolerance": -1}, "tolerance"),
        ([[1, 2]], {"tolerance": float("nan")}, "tolerance"),
        ([[1, 2]], {"compare": "FP1x1"}, "unknown format"),
        ([[1, 2, 3]], {}, "expects shape"),
        ([["one", "two"]], {}, "not a number"),
        (np.zeros((0, 2)), {}, "no samples"),
    ],
)
def test_bad_input_is_refused(x, options, message):
    with pytest.raises(ft.FixtensorError, match=message):
        inspect(NORM, x, **options)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ft.FixtensorError, match=r"install fixtensor\[report\]"):
        inspect(NORM, [[1, 2]])


def test_a_model_that_onnx_runtime_refuses():
    with pytest.raises(ft.FixtensorError, match="ONNX Runtime cannot run this"):
        inspect("m (float[N] x) => (int64[N] y) { y = Relu(x) }", [1])
