"""What `setup`, `prove` and `verify` refuse before they run a tool."""

import json
import struct
from pathlib import Path

import pytest

import fixtensor as ft
from fixtensor.proofs.proving.ceremony import CURVES, check_ceremony
from fixtensor.vectors import write_circuit
from support.circuits import read_json
from support.cli import fixtensor
from support.graphs import parsed

SESSION = ft.Session(parsed("g (float[2] x) => (float[2] y) { y = Relu(x) }"), "f4w12")


@pytest.fixture(autouse=True)
def _without_tools(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    write_circuit(SESSION, (-1, 1), "c")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("setup c", "public ceremony"),
        ("setup c --solidity", "public ceremony"),
        ("setup c --insecure", "npm install --global circom2"),
        ("setup d --insecure", "`fixtensor circuit` writes it"),
        ("prove c -o p.json", "`fixtensor setup` makes them"),
        ("verify p.json --circuit c", "`fixtensor setup` makes them"),
        ("verify c/circuit.json", "with its --circuit"),
        ("verify p.json --commitment x=1", "with its --circuit"),
        ("verify p.json --circuit c --fast", "with its --circuit"),
        ("verify p.json --circuit c --commitment x", "write it as"),
        ("commit c x.npy --opening o.json", "commits to no input"),
    ],
)
def test_the_error_names_the_remedy(command, words):
    assert words in fixtensor(*command.split(), status=2).stderr
    assert sorted(path.name for path in Path("c").iterdir()) == ["circuit.circom", "circuit.json"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "noir"}, "only a Circom circuit"),
        ({"field": "pallas"}, "no curve for pallas"),
        ({"field": "bls12-381"}, "the EVM has no curve"),
    ],
)
def test_circuits_that_snarkjs_or_the_evm_cannot_take(options, words):
    write_circuit(SESSION, (-1, 1), "d", **options)
    assert words in fixtensor("setup", "d", "--insecure", "--solidity", status=2).stderr


def test_a_folder_of_the_users_is_not_replaced_by_keys():
    Path("c/keys").mkdir()
    assert "move it away" in fixtensor("setup", "c", "--insecure", "--force", status=2).stderr


@pytest.mark.parametrize(
    "edit",
    [
        lambda x: x["signals"][0].update(format="f5w12"),
        lambda x: x["commitments"].update(weights="1"),
        lambda x: x.update(commitments=[]),
        lambda x: x.update(signals=3),
        lambda x: x.pop("digest"),
    ],
)
def test_an_edited_description_is_refused(edit):
    edit(document := read_json(path := Path("c/circuit.json")))
    path.write_text(json.dumps(document))
    assert "damaged or was edited" in fixtensor("setup", "c", "--insecure", status=2).stderr


def test_a_description_from_a_later_release_asks_for_an_upgrade():
    path = Path("c/circuit.json")
    path.write_text(json.dumps(read_json(path) | {"version": 2}))
    assert "upgrade fixtensor" in fixtensor("setup", "c", "--insecure", status=2).stderr


def test_a_ceremonys_file_must_be_whole_and_for_the_curve():
    sections = {1: struct.pack("<I32xII", 32, 9, 9), 2: bytes(range(128)), 7: b"\2\0\0\0", 15: b"."}
    content = b"ptau" + struct.pack("<II", 1, len(sections))
    content += b"".join(struct.pack("<IQ", n, len(body)) + body for n, body in sections.items())
    (path := Path("p.ptau")).write_bytes(content)
    check_ceremony(path, CURVES["bn254"], 9)
    with pytest.raises(ft.FixtensorError, match="not for the curve"):
        check_ceremony(path, CURVES["bls12-381"], 9)
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ft.FixtensorError, match="cut short"):
            check_ceremony(path, CURVES["bn254"], 9)
