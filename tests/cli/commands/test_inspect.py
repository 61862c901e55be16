"""`fixtensor inspect`: its table, JSON, CSV and page."""

import csv
import json
import re
import sys
from html.parser import HTMLParser
from itertools import pairwise

import numpy as np
import onnx
import pytest

import fixtensor as ft
from support.cli import DIGITS, SAMPLES, fixtensor
from support.graphs import in_floats, parsed

NAMES = ["=1+1", '<img src="x">$\\frac$\x1b[0m', "@SUM(A1)</svg><script>日本"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts, self.plotted = set(), [], [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, text):
        (self.plotted if self.lasttag == "text" else self.texts).append(text.strip())


@pytest.fixture
def odd_names(tmp_path):
    """The first node is exact, the second jumps, the third overflows."""
    model = parsed(
        """m (float[N] x) => (float[N] y) <float k = {100}, float tiny = {1e-9}>
        { a = Max(x, tiny)  b = Mul(a, k)  y = Mul(b, b) }"""
    )
    for node, name in zip(model.graph.node, NAMES, strict=True):
        node.name = name
    onnx.save(model, tmp_path / "<b>.onnx")
    (tmp_path / "x.json").write_text("[0.1, 3.3]")
    return tmp_path / "<b>.onnx", tmp_path / "x.json", "--dtype", "FP16x16"


def test_the_table_has_every_node_of_a_small_model():
    lines = fixtensor("inspect", DIGITS, SAMPLES, "--tolerance", "1e-4").stdout.splitlines()
    rows = [line.split() for line in lines if line]
    operators = [node.op_type for node in onnx.load(DIGITS).graph.node]
    assert [row[1] for row in rows[3 : 3 + len(operators)]] == operators
    assert [row[0] for row in rows if row[-1] == "recommended"] == ["f18w32"]
    assert lines[-1].startswith("For a tolerance of 0.0001, use --dtype f18w32")


def test_a_large_report_fits_a_screen_unless_all_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    names = [f"v{n}" for n in range(60)]
    nodes = " ".join(f"{b} = Mul({a}, k)" for a, b in pairwise(["x", *names]))
    outputs = ", ".join(f"float[N] {name}" for name in names)
    model = parsed(f"m (float[N] x) => ({outputs}) <float k = {{1.3}}> {{ {nodes} }}")
    for number, node in enumerate(model.graph.node):
        node.name = f"/model/layers.{number}/post_attention_layernorm/Mul"
    onnx.save(model, tmp_path / "m.onnx")
    (tmp_path / "x.json").write_text("[0.1, 3.3]")
    command = "inspect", tmp_path / "m.onnx", tmp_path / "x.json", "--tolerance", "100"
    chosen = fixtensor(*command).stdout.splitlines()
    assert len(chosen) <= 40 and max(map(len, chosen)) <= 80
    command += "--dtype", "FP16x16"

    lines = fixtensor(*command, "--html", tmp_path / "report.html").stdout.splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 80
    summary = " ".join(lines)
    assert "/model/layers.37/post_attention_layernorm/Mul (Mul): " in summary  # the first overflow
    assert "8 of 61 nodes, 1 of 23 faults, 2 of 60 outputs" in summary

    everything = fixtensor(*command, "--all").stdout
    assert all(node.name in everything for node in model.graph.node)
    formats = set(re.findall(r"^(\w+) +(?:yes|no) ", everything, re.MULTILINE))
    assert len(formats) > 3 == len(formats.intersection(Page(tmp_path / "report.html").plotted))


def test_the_default_is_a_session_s_and_is_said_in_one_line():
    result, formats = fixtensor("inspect", DIGITS, SAMPLES), ft.Session(DIGITS).formats
    assert result.stderr == f"auto: {formats}\n"
    shown = {row[0]: row[2] for row in map(str.split, result.stdout.splitlines()[3:9])}
    for node in onnx.load(DIGITS).graph.node:
        assert shown[node.name].startswith(formats.nodes.get(node.name, formats.base).__name__)


def test_all_lists_each_name_that_formats_may_have(tmp_path):
    model = parsed("""m (float[N] x, bool c) => (float[N] y) {
        [half] k = Constant<value = float {0.5}>()
        [choose] y = If(c) <then_branch = a () => (float[N] p) { [scale] p = Mul(x, k) },
                            else_branch = b () => (float[N] q) { [flip] q = Neg(x) }> }""")
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", x=np.float32([1]), c=True)
    ft.Formats("FP16x16", {"choose/then_branch/scale": "f8w16"}).save(tmp_path / "f.json")
    files = tmp_path / "m.onnx", tmp_path / "x.npz"
    text = fixtensor("inspect", *files, "--all", "--dtype", tmp_path / "f.json").stdout
    rows = [line.split()[:3] for line in text.splitlines()]
    assert ["choose", "If", "FP16x16"] in rows and ["half", "Constant", "FP16x16"] in rows
    assert ["choose/then_branch/scale", "Mul", "f8w16"] in rows
    assert ["choose/else_branch/flip", "Neg", "FP16x16"] in rows


@pytest.mark.parametrize("options", [(), ("--dtype", "f4w8"), ("--arithmetic", "orion")])
def test_saved_formats_meet_the_tolerance_in_a_run(options, tmp_path):
    saved, output = tmp_path / "formats.json", tmp_path / "y.npz"
    fixtensor("inspect", DIGITS, SAMPLES, *options, "--tolerance", "0.01", "--save-formats", saved)
    fixtensor("run", DIGITS, SAMPLES, *options, "--dtype", saved, "-o", output)
    (floats,) = in_floats(onnx.load(DIGITS), image=np.load(SAMPLES))
    assert np.abs(np.load(output)["logits"] - floats).max() <= 0.01
    assert ft.Formats.load(saved).is_uniform == ("orion" in options)


@pytest.mark.parametrize(
    ("name", "options", "status", "message"),
    [
        ("f.txt", (), 2, "name it FILE.json"),
        ("f.json", ("--dtype", "FP16x16"), 2, "needs --tolerance"),
        ("f.json", ("--tolerance", "1e-12"), 1, "No format meets"),
    ],
)
def test_formats_that_cannot_be_saved(name, options, status, message, tmp_path):
    saving = "--save-formats", tmp_path / name
    result = fixtensor("inspect", DIGITS, SAMPLES, *saving, *options, status=status)
    assert message in result.stdout + result.stderr and not list(tmp_path.iterdir())


def test_json_is_the_python_report():
    options = "--dtype", "f8w16", "--compare", "FP64x64", "--arithmetic", "floor", "--json"
    printed = json.loads(fixtensor("inspect", DIGITS, SAMPLES, *options).stdout)
    report = ft.inspect(DIGITS, {"image": np.load(SAMPLES)}, "f8w16", "floor", compare="FP64x64")
    assert printed == json.loads(report.to_json())
    assert [run["dtype"] for run in printed["formats"]] == ["f8w16", "FP64x64"]
    assert printed["arithmetic"]["rounding"] == "floor"


def test_a_tolerance_that_nothing_meets_exits_1():
    result = fixtensor("inspect", DIGITS, SAMPLES, "--tolerance", "1e-12", status=1)
    assert "No format meets a tolerance of 1e-12" in result.stdout


def test_overflows_are_reported_and_names_cannot_steer_the_terminal(odd_names):
    text = fixtensor("inspect", *odd_names).stdout
    assert "overflows FP16x16" in text and "Give --tolerance" in text
    assert "\x1b" not in text and "first jumps at <img" in text


def test_names_are_no_formulas_in_csv(odd_names, tmp_path):
    fixtensor("inspect", *odd_names, "--csv", tmp_path / "nodes.csv", "--compare", "FP32x32")
    with (tmp_path / "nodes.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == 2 * ["x", f"'{NAMES[0]}", NAMES[1], f"'{NAMES[2]}"]
    assert [row["bits_left"] for row in rows] == ["14", "14", "7", "-1", "30", "30", "23", "15"]


def test_the_page_is_self_contained_and_escapes_names(odd_names, tmp_path):
    fixtensor("inspect", *odd_names, "--html", tmp_path / "report.html", "--tolerance", "1")
    page = Page(tmp_path / "report.html")
    assert "svg" in page.tags and page.tags.isdisjoint({"img", "script", "link"})
    assert {"<b>.onnx", "tiny", *NAMES} <= set(page.texts)
    assert 'first jump: <img src="x">$\\frac$?[0m' in page.plotted
    anchors = {f"#{value}" for key, value in page.attributes if key == "id"}
    links = {value for key, value in page.attributes if key.endswith(("href", "src"))}
    assert "#node-3" in links and links <= anchors


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["float", "int64"])
def test_a_page_with_nothing_to_plot(kind):
    model = parsed(f"m ({kind}[N] x) => ({kind}[N] y) {{ y = Neg(x) }}")
    assert "does not jump" in ft.inspect(model, {"x": [0]}).to_html()


def test_a_missing_plotting_library_is_named(monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "fixtensor.runtime.report.page", raising=False)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    result = fixtensor("inspect", DIGITS, SAMPLES, "--html", tmp_path / "r.html", status=2)
    assert "install fixtensor[report]" in result.stderr
    assert not list(tmp_path.iterdir())


def test_an_input_is_not_overwritten(odd_names):
    result = fixtensor("inspect", *odd_names, "--csv", odd_names[1], status=2)
    assert "also an input" in result.stderr
