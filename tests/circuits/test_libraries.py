"""Circuits with commitments, as parts of an application's own, and beside circomlib."""

import json
import re
import shutil
import tomllib

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.proofs.circuits.poseidon import FIELD, MOST_INPUTS, permutation
from fixtensor.proofs.keywords import CIRCOMLIB_NAMES
from support.circuits import NODE_MODULES, needs_node, read_json, run
from support.graphs import parsed

pytestmark = [pytest.mark.circuits, needs_node]

CIRCOMLIB = NODE_MODULES / "circomlib/circuits"
# Each element of x takes 127 bits, and so a word of its own: 15 for one hash, and 2 for the next.
WIDE = parsed("g (float[17] x) => (float[1] y) { y = ReduceMin(x) }")
DENSE = parsed("""g (float[1, 2] x) => (float[1, 3] y)
    <float[2, 3] w = {0.5, -1, 0.25, 0.75, 1, -0.5}> { h = MatMul(x, w)  y = Relu(h) }""")
X, ROW = np.arange(17) - 5, np.array([[-0.5, 0.75]])


def libraries(folder, target):
    """Write both. Return the application's inputs, and the outputs that it must give."""
    wide, dense = ft.Session(WIDE, "f0w126"), ft.Session(DENSE, "f4w12")
    options = {"folder": folder, "target": target}
    first = ft.vectors.write_circuit(
        wide, (-(2**125), 2**125), library="wide", commit="x", **options
    )
    second = ft.vectors.write_circuit(
        dense, (-1, 1), library="dense", commit_weights=True, argmax=True, **options
    )
    opening = folder.parent / f"opening{second.weights_file.suffix}"
    commitments = ft.vectors.commit(first.description, {"x": X}, opening)
    parse = json.loads if target == "circom" else tomllib.loads
    inputs = parse(opening.read_text()) | parse(second.weights_file.read_text())
    inputs["row"] = [[str(FIELD.encode(int(x * 16))) for x in ROW[0]]]
    winner = (ROW @ [[0.5, -1, 0.25], [0.75, 1, -0.5]]).argmax()
    return inputs, [FIELD.encode(-5), commitments["x"], winner, second.weights_commitment]


def test_two_models_and_circomlib_compile_together_and_hash_alike(tmp_path):
    folder = tmp_path / "app"
    inputs, expected = libraries(folder, "circom")
    shutil.copytree(CIRCOMLIB, folder / "circomlib")
    (folder / "app.circom").write_text("""pragma circom 2.1.0;
        include "wide.circom";
        include "dense.circom";
        include "circomlib/poseidon.circom";
        include "circomlib/comparators.circom";
        template App() {
            signal input x[17], x_salt, row[1][2], w[2][3], weights_salt;
            signal output least[1], x_hash, winner[1], weights_hash, theirs;
            (least, x_hash) <== wide()(x, x_salt);
            (winner, weights_hash) <== dense()(row, w, weights_salt);
            component first = Poseidon(16);
            first.inputs[0] <== x_salt;
            for (var i = 0; i < 15; i++) {
                first.inputs[i + 1] <== x[i] + 2 ** 125;
            }
            theirs <== Poseidon(3)([first.out, x[15] + 2 ** 125, x[16] + 2 ** 125]);
        }
        component main = App();""")
    (folder / "input.json").write_text(json.dumps(inputs))
    run("circom2", "app.circom", "--wasm", "--O0", cwd=folder)
    run("snarkjs", "wtns", "calculate", "app_js/app.wasm", "input.json", "w.wtns", cwd=folder)
    run("snarkjs", "wtns", "export", "json", "w.wtns", "w.json", cwd=folder)
    assert [*map(int, read_json(folder / "w.json")[1:6])] == [*expected, expected[1]]


def test_two_models_are_modules_of_one_noir_package(tmp_path):
    folder, case = tmp_path / "app", tmp_path / "case"
    inputs, expected = libraries(folder / "src", "noir")
    (folder / "Nargo.toml").write_text('[package]\nname = "app"\ntype = "bin"\n')
    (folder / "src/main.nr").write_text("""mod wide;
        mod dense;
        fn main(
            x: [Field; 17], x_salt: Field, row: [[Field; 2]; 1], w: [[Field; 3]; 2],
            weights_salt: Field,
        ) -> pub [Field; 4] {
            let (least, x_hash) = wide::model(x, x_salt);
            let (winner, weights_hash) = dense::model(row, w, weights_salt);
            [least[0], x_hash, winner[0], weights_hash]
        }""")
    case.mkdir()
    lines = (f"{name} = {json.dumps(value)}\n" for name, value in inputs.items())
    (case / "Prover.toml").write_text("".join(lines))
    outcome = {"verdict": "accept", "outputs": {"all": [*map(str, expected)]}}
    (case / "expected.json").write_text(json.dumps(outcome))
    assert run("node", "noir/execute.mjs", folder, case).stdout.split()[-1] == "accept"


def test_each_width_of_poseidon_draws_circomlibs_numbers():
    """circomlib has rearranged all constants but the first round's. The matrix is drawn last."""
    text = (CIRCOMLIB / "poseidon_constants.circom").read_text()
    functions = {body[0]: body for body in text.split("function POSEIDON_")[1:]}
    constants, matrices = (
        [[int(x, 16) for x in re.findall(r"0x\w+", case)] for case in functions[name].split("==")]
        for name in "CM"
    )
    for inputs in range(1, MOST_INPUTS + 1):
        width, _, ours, matrix = permutation(inputs)
        assert list(ours[:width]) == constants[inputs][:width]
        assert np.array(matrix, object).reshape(width, -1).T.ravel().tolist() == matrices[inputs]


def test_no_library_can_take_a_name_of_circomlib():
    sources = "\n".join(path.read_text() for path in CIRCOMLIB.rglob("*.circom"))
    names = set(re.findall(r"^\s*(?:template|function)\s+(\w+)\s*\(", sources, re.MULTILINE))
    assert names == CIRCOMLIB_NAMES and not any("__" in name for name in names)
