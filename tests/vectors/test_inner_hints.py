"""The hints inside a recipe are stored, verified and chosen by name, and change nothing else."""

import json
from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

import fixtensor as ft
from fixtensor.fixedpoint.hints import division_hint, make_hint
from fixtensor.fixedpoint.integers import Integers
from fixtensor.proofs.signals import named_values, signal_from
from fixtensor.runtime.running import trace
from fixtensor.vectors import MismatchError, VectorFolder, diff_witness, export, verify
from support.circuits import read_json
from support.models import make_model, value_info
from support.small_models import dense

FEED = {"x": np.float32([[1.5, -0.3, 0.7]])}
INNER = {
    "peak": make_hint("extreme", value=[-5, 7], index=[2, 0]),
    "factor": division_hint(Integers.of([2**100 + 1]), 2**50, Integers.of([2**50])),
}


def export_with(monkeypatch, inner, folder, **options):
    """From here on, every node has these inner hints."""
    monkeypatch.undo()
    plain = trace.NodeTrace
    monkeypatch.setattr(trace, "NodeTrace", lambda *x: replace(plain(*x), inner_hints=inner))
    export(ft.Session(dense(), ft.FP16x16), FEED, folder, **options)


def test_they_are_stored_apart_and_in_order(tmp_path, monkeypatch):
    export(ft.Session(dense(), ft.FP16x16), FEED, tmp_path / "without", trace=True)
    export_with(monkeypatch, INNER, tmp_path / "v", trace=True)
    stored = read_json(tmp_path / "v" / "cases.jsonl")
    inner = [node.pop("inner_hints") for node in stored["trace"]]
    assert stored == read_json(tmp_path / "without" / "cases.jsonl")
    values = {"value": ["-5", "7"], "index": ["2", "0"]}
    assert inner[0]["peak"] == {"kind": "extreme", "shape": [2], "values": values}
    (case,) = VectorFolder(tmp_path / "v")
    assert list(case.trace[0].inner_hints) == ["peak", "factor"]
    assert case.trace[0].inner_hints["factor"].values["numerator"].tolist() == [2**100 + 1]
    assert case.trace[0].accumulator_bits < 64
    assert verify(tmp_path / "v") == verify(tmp_path / "without") == 1


@pytest.mark.parametrize(
    ("peak", "message"),
    [
        (None, "node 'gemm', inner hint 'peak' is not computed"),
        (make_hint("root", value=[-5, 7], index=[2, 0]), "the kind of .*'peak'"),
        (make_hint("extreme", value=[-5, 7]), "'peak' has no 'index'"),
        (make_hint("extreme", value=[-5, 7], index=[2, 1]), r"'peak', index at index \[1\]"),
    ],
)
def test_verify_compares_those_that_are_stored(tmp_path, monkeypatch, peak, message):
    export_with(monkeypatch, {"peak": INNER["peak"]}, tmp_path / "v", trace=True)
    export_with(monkeypatch, {"peak": peak} if peak else {}, tmp_path / "other")
    with pytest.raises(MismatchError, match=message):
        verify(tmp_path / "v")


def test_they_matter_to_a_field_only_when_chosen(tmp_path, monkeypatch):
    options = {"target": "circom", "field": "goldilocks", "signals": ["x", "gemm.remainder"]}
    export(ft.Session(dense(), ft.FP16x16), FEED, tmp_path / "without", **options)
    export_with(monkeypatch, INNER, tmp_path / "v", **options)
    sums = [(tmp_path / name / "SHA256SUMS").read_text() for name in ("v", "without")]
    assert sums[0] == sums[1]
    options["signals"] = ["gemm.factor.numerator"]
    with pytest.raises(OverflowError, match=r"'gemm\.factor\.numerator'.* would wrap"):
        export_with(monkeypatch, INNER, tmp_path / "w", **options)


def test_they_are_signals_that_diff_can_name(tmp_path, monkeypatch):
    signals = {"top": "gemm.peak.value"}
    export_with(monkeypatch, INNER, tmp_path / "v", target="circom", signals=signals, signed=True)
    assert read_json(tmp_path / "v/circom/case_0/input.json") == {"top": ["-5", "7"]}
    (witness := tmp_path / "witness.json").write_text(json.dumps({"top": ["-5", "8"]}))
    first = diff_witness(tmp_path / "v", witness).difference
    assert (first.node, first.source, first.index) == ("gemm", "gemm.peak.value", (1,))


def test_a_rows_hints_do_not_depend_on_its_batch(tmp_path):
    x = np.float32([[1, -np.inf, 2], [1, 2, 3], [1, 30000, 3]])
    node = helper.make_node("Softmax", ["x"], ["y"])
    session = ft.Session(make_model([node], [value_info("x", x, ["n", 3])], ["y"]), ft.FP16x16)
    export(session, {"x": ft.Tensor(x, ft.FP16x16)}, tmp_path / "v", trace=True)
    masked = ["finite" in case.trace[0].inner_hints for case in VectorFolder(tmp_path / "v")]
    assert masked == [True, False, False]
    assert verify(tmp_path / "v") == 3


@pytest.mark.parametrize("names", [("a", "a.b"), ("a.b", "a")])
def test_they_take_no_name_from_another_hint(names):
    nodes = [helper.make_node("Relu", ["x"], [f"y{i}"], name) for i, name in enumerate(names)]
    run = ft.Session(make_model(nodes, FEED, ["y0", "y1"]), ft.FP16x16).trace(FEED)
    inner = {"b": make_hint("sign", is_negative=[1], is_zero=[0])}
    run = replace(run, nodes=[replace(node, inner_hints=inner) for node in run.nodes])
    assert signal_from("a.b.is_negative", named_values(run)).values.tolist() == [[0, 1, 0]]
