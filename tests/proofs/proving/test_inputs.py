"""A prover's inputs are a run's, and an opening is never lost."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import fixtensor as ft
from fixtensor.proofs.circuits.poseidon import FIELD
from fixtensor.vectors import commit, write_circuit
from support.circuits import read_json
from support.cli import fixtensor
from support.constraints import by_the_manual
from support.graphs import parsed

MODEL = parsed("g (float[n, 2] x, float[1] k) => (float[n, 2] y) { y = Mul(x, k) }")
ROWS = np.array([[0.3, -1.7], [2, 0.1]])


@pytest.fixture(autouse=True)
def _circuit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_circuit(ft.Session(MODEL, "f4w12"), (-2, 2), "c", commit="x")
    np.save("x.npy", ROWS)


def test_the_call_and_the_command_give_the_hash_of_the_manual():
    printed = fixtensor("commit", "c", "x.npy", "--sample", 0, "--opening", "o.json").stdout
    salt = int(read_json(Path("o.json"))["x_salt"])
    expected = by_the_manual([5, -27], [-32] * 2, [32] * 2, salt)
    assert f"commitment to 'x': {expected}\n" in printed
    assert commit("c", {"x": ROWS[:1]}, "o.json") == commit("c", None, "o.json") == {"x": expected}
    assert commit("c", {"x": ROWS[:1]}, "fresh.toml") == commit("c", None, "fresh.toml")
    assert commit("c", None, "fresh.toml") != {"x": expected}


@pytest.mark.parametrize(
    ("dtype", "arithmetic"),
    [
        ("auto", ft.Arithmetic()),
        ("f40w50", ft.Arithmetic(inputs="declared")),
        ("f4w12", ft.Arithmetic(conversion="trunc")),
        (ft.Formats("f4w50", inputs={"x": "f40w44"}, as_floats=["x"]), ft.Arithmetic()),
    ],
)
def test_inputs_are_rounded_as_the_session_rounds_them(dtype, arithmetic):
    session = ft.Session(MODEL, dtype, arithmetic)
    write_circuit(session, (-2, 2), "d", commit="x")
    commit("d", {"x": ROWS[:1]}, "o.json")
    expected = session.trace({"x": ROWS[:1], "k": [1]}).inputs["x"].raw[0].tolist()
    assert [FIELD.decode(int(x)) for x in read_json(Path("o.json"))["x"][0]] == expected


def test_a_tables_columns_are_matched_by_the_models_names():
    model = parsed("g (float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }")
    onnx.helper.set_model_props(model, {"feature_names": '["age", "mass"]', "author": "me"})
    circuit = write_circuit(ft.Session(model, "f0w8"), (0, 99), "d", commit="x")
    Path("x.csv").write_text("mass,age\n70,30\n")
    fixtensor("commit", "d", "x.csv", "--opening", "o.json")
    assert read_json(Path("o.json"))["x"] == [["30", "70"]]
    assert "author" not in circuit.description.read_text()


def test_only_force_replaces_an_opening():
    first = commit("c", {"x": ROWS[:1]}, "o.json")
    with pytest.raises(ft.FixtensorError, match="can never be opened"):
        commit("c", {"x": ROWS[1:]}, "o.json")
    assert (
        commit("c", None, "o.json") == first != commit("c", {"x": ROWS[1:]}, "o.json", force=True)
    )


def test_an_input_outside_the_box_is_named():
    with pytest.raises(ft.errors.DomainError, match=r"is 2.5 at index \[0, 1\], .* only -2 to 2"):
        commit("c", {"x": [[0, 2.5]]}, "o.json")
    assert not Path("o.json").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "cannot be read"),
        ("[[1]]", "opens no commitment"),
        ('{"x": [["1", "2"]]}', "opens no commitment"),
        ('{"x": [[1, 2]], "x_salt": "1"}', "decimal strings"),
        ('{"x": [["1"], ["2", "3"]], "x_salt": "1"}', "decimal strings"),
        (f'{{"x": [["1", "2"]], "x_salt": "{FIELD.prime}"}}', "no element of bn254"),
        ('{"x": [["129", "1"]], "x_salt": "1"}', "admits only"),
    ],
)
def test_a_damaged_opening_gives_no_hash(text, words):
    Path("o.json").write_text(text)
    with pytest.raises(ft.FixtensorError, match=words):
        commit("c", None, "o.json")


@pytest.mark.parametrize("options", [[], ["--sample", 2]])
def test_one_of_several_samples_must_be_chosen(options):
    result = fixtensor("commit", "c", "x.npy", *options, "--opening", "o.json", status=2)
    assert "--sample, from 0 to 1" in result.stderr
