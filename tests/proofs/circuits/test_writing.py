"""The files of a circuit, its report, and what it refuses."""

import re

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.vectors import write_circuit
from support.circuits import read_json
from support.cli import DIGITS, SAMPLES, fixtensor
from support.graphs import parsed
from support.small_graphs import perceptron


def session_of(body, dtype=ft.FP16x16):
    return ft.Session(parsed(f"g (float[n, 4] x) => (float[] y) {{ {body} }}"), dtype)


def test_the_command_reports_each_node_and_writes_loops(tmp_path):
    arguments = "circuit", DIGITS, "--range", 0, 1, "--arithmetic", "floor", "-o", tmp_path
    lines = fixtensor(*arguments, "--dtype", "FP16x16").stdout.splitlines()[1:-3]
    *counts, total = (int(line.split()[-1].replace(",", "")) for line in lines)
    assert len(counts) == 6 and sum(counts) == total <= 18_000
    text = (tmp_path / "circuit.circom").read_text()
    assert "// node 'classify' (Gemm)" in text and "[-59.99163, 48.67229]" in text
    assert text.count("<==") < 50
    assert text.endswith("component main = Model();\n")


def test_the_scale_of_each_input_and_output_is_stated(tmp_path):
    formats = ft.Formats("f9w30", {"Softmax_3": "f7w9"}, {"x": "f5w8"})
    circuit = write_circuit(ft.Session(perceptron(), formats), (-1, 1), tmp_path)
    assert {x: y.__name__ for x, y in circuit.formats.items()} == {"x": "f5w8", "y": "f7w9"}
    text = circuit.files[0].read_text()
    assert "// Input x holds mantissas of f5w8, that is values times 2^5." in text
    assert "// Output y holds mantissas of f7w9, that is values times 2^7." in text
    assert "// Output label holds integers." in text


def test_the_command_needs_no_format_and_states_those_of_a_run(tmp_path):
    printed = fixtensor("circuit", DIGITS, "--range", 0, 1, "-o", tmp_path).stdout
    (logits,) = ft.Session(DIGITS).run(None, {"image": np.load(SAMPLES)})
    assert f"'logits' holds mantissas of {logits.dtype.__name__}," in printed


def test_the_header_names_the_model_as_a_receipt_does_and_the_version(tmp_path):
    fixtensor("run", DIGITS, SAMPLES, "--receipt", tmp_path / "receipt.json")
    (path,) = write_circuit(ft.Session(DIGITS, ft.FP16x16), (0, 1), tmp_path).files
    header = path.read_text().partition("pragma")[0]
    assert read_json(tmp_path / "receipt.json")["model"] in header
    assert f"fixtensor {ft.__version__} " in header


def test_only_force_replaces_a_file_that_differs(tmp_path):
    session, notes = session_of("y = Relu(x)"), tmp_path / "notes"
    notes.write_text("mine")
    write_circuit(session, (0, 1), tmp_path)
    (path,) = write_circuit(session, (0, 1), tmp_path).files
    before = path.read_text()
    with pytest.raises(ft.FixtensorError, match="exists and differs"):
        write_circuit(session, (0, 1), tmp_path, public=["x"])
    assert path.read_text() == before
    write_circuit(session, (0, 1), tmp_path, public=["x"], force=True)
    assert "component main {public [x]}" in path.read_text()
    assert notes.read_text() == "mine"


def test_what_is_not_proved_is_checked_with_a_warning(tmp_path):
    with pytest.warns(ft.FixtensorWarning, match=r"\(Reciprocal\): a divisor may be zero"):
        write_circuit(session_of("y = Reciprocal(x)"), (-1, 1), tmp_path)


@pytest.mark.parametrize(
    ("body", "dtype", "options", "words"),
    [
        ("y = Mul(x, x)", "FP32x32", {"field": "goldilocks"}, r"\(Mul\): .* would wrap"),
        ("y = Relu(x)", "f8w8", {}, "input 'x': its range overflows"),
        ("y = NonZero(x)", "f8w16", {}, r"\(NonZero\): no circuit is known"),
        ("y = Relu(x)", "f8w16", {"target": "noir", "field": "pallas"}, "noir has no field"),
        ("y = Relu(x)", "f8w16", {"shapes": {"x": [0, 4]}}, "'x' has no elements"),
        ("y = Relu(x)", "f8w16", {"target": "cairo"}, "unknown target"),
        ("y = Relu(x)", "f8w16", {"public": ["z"]}, "no input 'z'"),
        ("y = Relu(x)", "f8w16", {"commit": ["z"]}, "no input 'z'"),
        ("y = Relu(x)", "f8w16", {"commit": ["x"], "public": ["x"]}, "'x' is public"),
        ("y = Relu(x)", "f8w16", {"outputs": ["z"]}, "no output 'z'"),
        ("y = Relu(x)", "f8w16", {"weight_range": (0, 1)}, "with --commit-weights"),
        ("y = Relu(x)", "f8w16", {"weights_file": "w.json"}, "with --commit-weights"),
        ("y = ReduceMax(x)", "f8w16", {"argmax": True}, "no classes to choose from"),
        ("y = Relu(x)", "f8w16", {"library": "../a"}, "cannot name a library"),
        ("y = Relu(x)", "f8w16", {"library": "a__b"}, "cannot name a library"),
        ("y = Relu(x)", "f8w16", {"library": "Poseidon"}, "is taken in circom"),
        ("y = Relu(x)", "f8w16", {"library": "fn", "target": "noir"}, "is taken in noir"),
        ("y = Relu(x)", "f8w16", {"library": "A", "public": ["x"]}, "says what is public"),
        ("y = Relu(x)", "f8w16", {"shapes": {"x": [50_000, 4]}}, "constraints, most of all in"),
    ],
)
def test_refusals_write_nothing(tmp_path, body, dtype, options, words):
    with pytest.raises(ft.FixtensorError, match=words):
        write_circuit(session_of(body, dtype), (-2, 2), tmp_path / "c", **options)
    assert not (tmp_path / "c").exists()


def test_an_input_named_as_a_word_of_circoms_pragmas_is_renamed(tmp_path):
    model = parsed("g (float[1] custom_templates) => (float[1] y) { y = Neg(custom_templates) }")
    (file,) = write_circuit(ft.Session(model, ft.FP16x16), (0, 1), tmp_path).files
    name = re.search(r"signal input (\w+)", file.read_text())[1]
    assert name.startswith("custom_templates") and name != "custom_templates"
