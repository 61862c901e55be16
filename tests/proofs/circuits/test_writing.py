"""The files of a circuit, its report, and what it refuses."""

import re

import pytest

import fixtensor as ft
from fixtensor.fixedpoint.errors import LimitError
from fixtensor.vectors import write_circuit
from support.cli import DIGITS, fixtensor
from support.graphs import parsed
from support.small_graphs import forest, perceptron


def session_of(body, dtype=ft.FP16x16):
    return ft.Session(parsed(f"g (float[n, 4] x) => (float[] y) {{ {body} }}"), dtype)


def test_the_command_reports_each_node_and_writes_loops(tmp_path):
    arguments = "circuit", DIGITS, "--range", 0, 1, "--arithmetic", "floor", "-o", tmp_path
    lines = fixtensor(*arguments).stdout.splitlines()[1:-1]
    *counts, total = (int(line.split()[-1].replace(",", "")) for line in lines)
    assert len(counts) == 6 and sum(counts) == total <= 18_000
    text = (tmp_path / "circuit.circom").read_text()
    assert "// node 'classify' (Gemm)" in text and "[-59.99163, 48.67229]" in text
    assert text.count("<==") < 50
    assert text.endswith("component main = Model();\n")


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


@pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")
@pytest.mark.parametrize(
    "model",
    [perceptron(), forest("Classifier", classlabels_int64s=[0, 1], post_transform="SOFTMAX")],
    ids=["perceptron", "trees"],
)
def test_the_format_that_a_refusal_names_would_do(tmp_path, model):
    with ft.limits(table_rows=500):
        with pytest.raises(LimitError, match=r"would have [\d,]+ rows") as refusal:
            write_circuit(ft.Session(model), (-1, 1), tmp_path)
        dtype, converted = re.search(
            r"--dtype (\w+)( --parameters converted)?", str(refusal.value)
        ).groups()
        with ft.arithmetic(parameters="converted" if converted else "exact"):
            assert write_circuit(ft.Session(model, dtype), (-1, 1), tmp_path).files


def test_what_is_not_proved_is_checked_with_a_warning(tmp_path):
    with pytest.warns(ft.FixtensorWarning, match=r"\(Reciprocal\): a divisor may be zero"):
        write_circuit(session_of("y = Reciprocal(x)"), (-1, 1), tmp_path)


@pytest.mark.parametrize(
    ("body", "dtype", "options", "words"),
    [
        ("y = Mul(x, x)", "FP32x32", {"field": "goldilocks"}, r"\(Mul\): .* would wrap"),
        ("y = Relu(x)", "f8w8", {}, "input 'x': its range overflows"),
        ("y = Log(x)", "f8w16", {}, r"\(Log\): an argument may lie outside its domain"),
        ("y = Tan(x)", "f8w16", {}, r"\(Tan\): no circuit is known"),
        ("y = NonZero(x)", "f8w16", {}, r"\(NonZero\): no circuit is known"),
        ("y = Relu(x)", "f8w16", {"target": "noir", "field": "pallas"}, "noir has no field"),
        ("y = Relu(x)", "f8w16", {"target": "cairo"}, "unknown target"),
        ("y = Relu(x)", "f8w16", {"public": ["z"]}, "no input 'z'"),
        ("y = Relu(x)", "f8w16", {"shapes": {"x": [50_000, 4]}}, "constraints, most of all in"),
    ],
)
def test_refusals_write_nothing(tmp_path, body, dtype, options, words):
    with pytest.raises(ft.FixtensorError, match=words):
        write_circuit(session_of(body, dtype), (-2, 2), tmp_path / "c", **options)
    assert not (tmp_path / "c").exists()
