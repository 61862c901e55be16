"""Inspections with a format for each node, and the formats that they fit."""

import json
from itertools import pairwise

import numpy as np
import onnx
import pytest

import fixtensor as ft
from fixtensor.runtime.report.probe import Probe
from support.cli import DIGITS, SAMPLES
from support.graphs import in_fixed, in_floats, parsed, stump, with_constants

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")

ROWS = np.random.default_rng(0).uniform(0.5, 1, (30, 4))
GAINS = parsed("""m (double[N, 4] a, double[N, 4] b) => (double[N, 4] y) <double k = {4096}> {
    [delicate] p = Tanh(a)  [robust] q = Tanh(b)  [flip] r = Neg(q)
    [gain] s = Mul(p, k)  [sum] y = Add(s, r) }""")


def error_in(formats, model, **feed):
    return np.abs(in_fixed(model, formats, **feed)[0] - in_floats(model, **feed)[0]).max()


def test_each_node_is_measured_in_its_own_format():
    model = parsed("m (float[N] x) => (float[N] y) { [first] n = Neg(x)  [second] y = Abs(n) }")
    formats = ft.Formats("FP16x16", {"first": "f1w4"}, {"x": "f2w12"})
    run = ft.inspect(model, {"x": [2.3125]}, formats, compare=()).main
    figures = [(node.format, node.bits_left, node.error) for node in run.nodes]
    assert figures == [("f2w12", 8, 0.0625), ("f1w4", 1, 0.3125), ("FP16x16", 14, 0.3125)]
    assert (run.dtype, run.formats, run.is_uniform) == ("given", formats, False)
    run = ft.inspect(model, {"x": [9]}, formats, compare=()).main
    assert [node.name for node in run.overflows] == ["first"]


def test_the_default_is_a_session_s():
    feed = {"image": np.load(SAMPLES)}
    report = ft.inspect(DIGITS, feed, compare=())
    assert (report.main.dtype, report.main.formats) == ("auto", ft.Session(DIGITS).formats)
    assert report.main.error == error_in("auto", onnx.load(DIGITS), **feed)
    assert report.fitted is report.main


@pytest.mark.parametrize("start", ["auto", "f8w12", ft.Formats("f4w8", exact_factors=True)])
def test_bits_go_where_errors_are_magnified(start):
    feed = {"a": ROWS, "b": ROWS[::-1]}
    report = ft.inspect(GAINS, feed, start, compare=(), tolerance=1e-3)
    formats = ft.Formats(**json.loads(report.to_json())["fitted"]["formats"])
    assert error_in(formats, GAINS, **feed) == report.fitted.error <= 1e-3
    bits = {name: fixed.frac_bits for name, fixed in formats.nodes.items()}
    # Half a unit is within the tolerance from 9 bits on, and from 21 before the gain.
    assert 9 <= bits["robust"] <= 13 and 21 <= bits["delicate"] <= 25
    assert bits["flip"] == bits["robust"]
    assert report.recommended.is_uniform and report.recommended.formats.base.frac_bits >= 21


def test_weights_get_the_bits_that_their_share_of_the_error_asks_for():
    rng = np.random.default_rng(0)
    model = with_constants(
        """m (double[N, 4] x) => (double[N, 4] y) {
            [large] p = MatMul(x, v)  [small] q = MatMul(x, w)  y = Add(p, q) }""",
        v=rng.uniform(-1, 1, (4, 4)),
        w=rng.uniform(-1, 1, (4, 4)) / 64,
    )
    fitted = ft.inspect(model, {"x": ROWS}, compare=(), tolerance=1e-5).fitted
    bits = fitted.formats.weight_bits
    assert 16 <= bits["large"] <= 21 and 3 <= bits["large"] - bits["small"] <= 9
    assert [node.weight_bits for node in fitted.nodes] == [None, *bits.values(), None]
    assert error_in(fitted.formats, model, x=ROWS) <= 1e-5


def test_short_weights_are_counted_and_blamed():
    model = with_constants(
        "m (double[N, 2] x) => (double[N, 1] y) { [product] y = MatMul(x, w) }", w=[[0.5], [2**-6]]
    )
    formats = ft.Formats("FP16x16", weight_bits={"product": 4})
    report = ft.inspect(model, {"x": [[1, 1]]}, formats, compare=(), tolerance=1)
    assert [(x.name, x.zeroed) for x in report.main.weights] == [("w", 1)]
    assert (report.sources.weights, report.sources.inputs, report.sources.results) == (2**-6, 0, 0)


def test_a_tree_keeps_its_branches():
    model = with_constants(f"m (float[N, 1] x) => (float[N, 1] y) {{ {stump('x', 2e-6)} }}")
    x = np.float32([[1.9e-6], [2.1e-6], [1e9]])
    fitted = ft.inspect(model, {"x": x}, compare=(), tolerance=0).fitted
    assert in_fixed(model, fitted.formats, x=x)[0].ravel().tolist() == [10, 20, 20]


def test_without_a_tolerance_bits_are_only_added():
    start = ft.Formats("f20w24", {"robust": "f40w50"}, exact_factors=True)
    report = ft.inspect(GAINS, {"a": ROWS, "b": ROWS}, start, compare=())
    assert not report.main.runs and report.fitted.runs
    for node in report.fitted.nodes[2:]:
        old, new = start.nodes.get(node.name, start.base), report.fitted.formats.nodes[node.name]
        assert new.frac_bits >= old.frac_bits and new.magnitude_bits >= old.magnitude_bits


def test_a_division_by_zero_in_floats_too_has_no_cure():
    model = parsed("m (float[N] x) => (float[N] y) { y = Reciprocal(x) }")
    report = ft.inspect(model, {"x": [0]}, compare=())
    assert report.fitted is None and "More bits do not" in report.to_html()


@pytest.mark.parametrize("depth", [40, 200])
def test_the_runs_do_not_grow_with_the_model(depth, monkeypatch):
    names = ["x", *(f"v{i}" for i in range(depth - 1)), "y"]
    body = " ".join(f"{b} = Mul({a}, k)" for a, b in pairwise(names))
    model = parsed(f"m (double[N, 4] x) => (double[N, 4] y) <double k = {{0.97}}> {{ {body} }}")
    runs, excess = [], Probe.excess
    monkeypatch.setattr(Probe, "excess", lambda *args: runs.append(1) or excess(*args))
    fitted = ft.inspect(model, {"x": ROWS[:4]}, compare=(), tolerance=1e-5).fitted
    assert 0 < len(runs) <= 70 and error_in(fitted.formats, model, x=ROWS[:4]) <= 1e-5
    assert max(x.frac_bits for x in fitted.formats.nodes.values()) <= 24
