"""The tutorial's proof, with a committed input and committed weights, and what is refused."""

import json
import os
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnx
import pytest

import fixtensor as ft
from fixtensor.proofs.circuits.poseidon import FIELD
from support import pages
from support.circuits import EXAMPLES, NODE_MODULES, needs_node, read_json, run
from support.cli import fixtensor
from support.graphs import parsed
from support.shared import ROOT

pytestmark = [
    pytest.mark.circuits,
    needs_node,
    pytest.mark.filterwarnings("ignore:the keys were made with --insecure"),
]
OUTPUT, INPUT_HASH, WEIGHTS_HASH = 1, 2, 3  # among the public signals


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The folder in which all its commands were run, and what they printed."""
    folder, script = tmp_path_factory.mktemp("tutorial"), []
    with chdir(folder):
        for language, block in pages.blocks(ROOT / "docs" / "tutorial-circuit.md"):
            if block.startswith("npm install"):
                pinned = read_json(EXAMPLES / "package.json")["dependencies"].items()
                assert set(block.split()[3:]) <= set(map("@".join, pinned))
            elif language == "python":
                pages.saved_as_script(block)
            elif language == "sh":
                script += [line for line, _ in pages.commands(block)] or [block]
            else:
                script += [line for line, _ in pages.commands(block)]
    return folder, run("sh", "-ec", "\n".join(script), cwd=folder)


@pytest.fixture(autouse=True)
def _in_a_copy(tutorial, tmp_path, monkeypatch):
    shutil.copytree(tutorial[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(NODE_MODULES / ".bin"), prepend=os.pathsep)


def changed(place, by=1):
    proof = read_json(Path("proof.json"))
    proof["publicSignals"][place] = str(int(proof["publicSignals"][place]) + by)
    return proof


def verdict(proof, *options):
    Path("other.json").write_text(json.dumps(proof))
    return fixtensor("verify", "other.json", "--circuit", "circuit", *options, status=1).stderr


def test_a_verifier_needs_two_files_and_learns_a_runs_outputs(tutorial):
    Path("public/keys").mkdir(parents=True)
    for name in ("circuit.json", "keys/verification_key.json"):
        shutil.copy(Path("circuit", name), Path("public", name))
    with pytest.warns(ft.FixtensorWarning, match="--insecure"):
        values = ft.vectors.verify_proof("proof.json", "public")
    (y,) = ft.Session("dense.onnx", ft.FP16x16, "floor").run(None, {"x": np.load("x.npy")[:1]})
    assert values["y"].raw.tolist() == y.raw.tolist() and y.raw.min() < 0
    assert values["x_commitment"] == ft.vectors.commit("circuit", None, "opening.json")["x"]
    assert (
        f"the proof holds\ny  FP16x16 [1, 2]\n  {y[0, 0].item()}  {y[0, 1].item()}\n"
        in tutorial[1].stdout
    )
    assert read_json(Path("proof.json"))["insecure"] and "--insecure" in tutorial[1].stderr


@pytest.mark.parametrize("place", [OUTPUT, INPUT_HASH, WEIGHTS_HASH])
def test_snarkjs_refuses_a_changed_output_or_commitment(place):
    assert "the proof does not hold" in verdict(changed(place))


def test_snarkjs_and_diff_read_the_files_as_they_are():
    Path("public.json").write_text(json.dumps(changed(OUTPUT, by=0)["publicSignals"]))
    files = (
        Path(x).absolute()
        for x in ("circuit/keys/verification_key.json", "public.json", "proof.json")
    )
    assert "OK!" in run("snarkjs", "groth16", "verify", *files).stdout
    options = "--dtype", "FP16x16", "--arithmetic", "floor", "-o", "vectors"
    fixtensor("vectors", "dense.onnx", "x.npy", "--target", "circom", *options)
    assert "matches in y" in fixtensor("diff", "vectors", "public.json", "--case", 0).stdout


def test_a_proof_of_something_else_is_refused():
    proof = changed(OUTPUT, by=0)
    assert "does not hold" in verdict(changed(OUTPUT, by=FIELD.prime))
    assert "commitment to 'x' is" in verdict(proof, "--commitment", "x=5")
    assert "shape [4]" in verdict(proof | {"publicSignals": proof["publicSignals"][:3]})
    assert "other keys" in verdict(proof | {"key": "0"})


def test_the_contract_decodes_a_proof_and_refuses_it_when_changed():
    proof = changed(OUTPUT, by=0)
    weights = proof["publicSignals"][WEIGHTS_HASH]
    others = [changed(OUTPUT), changed(INPUT_HASH), changed(OUTPUT, by=FIELD.prime)]
    calls = [{"deployedWith": [weights], "proof": each} for each in (proof, *others)]
    forged = changed(WEIGHTS_HASH)
    calls += ({"deployedWith": [forged["publicSignals"][-1]], "proof": x} for x in (forged, proof))
    script, contract = Path(__file__).with_name("run_evm.mjs"), Path("circuit/keys/Verifier.sol")
    printed = run("node", script, contract.absolute(), input=json.dumps(calls)).stdout
    words, *refused = json.loads(printed)
    (y,) = ft.Session("dense.onnx", ft.FP16x16, "floor").run(None, {"x": np.load("x.npy")[:1]})
    numbers = [int.from_bytes(bytes.fromhex(word), signed=True) for word in words]
    assert numbers == [*y.raw[0].tolist(), *map(int, proof["publicSignals"][INPUT_HASH:])]
    assert refused == [None] * 5


def test_other_weights_need_no_new_keys_and_their_proofs_do_not_pass_for_the_old():
    shutil.copytree("circuit", "old")
    model = onnx.load("dense.onnx")
    model.graph.initializer[0].float_data[0] = 0.1
    options = {"commit": "x", "commit_weights": True, "force": True}
    ft.vectors.write_circuit(ft.Session(model, ft.FP16x16, "floor"), (-4, 4), "circuit", **options)
    values = ft.vectors.prove("circuit", None, "new.json", opening="opening.json")
    with pytest.raises(ft.errors.InvalidProofError, match="commitment to 'weights'"):
        ft.vectors.verify_proof("new.json", "old")
    ft.vectors.verify_proof(
        "new.json", "old", commitments={"weights": values["weights_commitment"]}
    )
    with pytest.raises(ft.FixtensorError, match="does not open the circuit's commitment"):
        ft.vectors.prove(
            "old", None, "p.json", opening="opening.json", weights_file="circuit.weights.json"
        )


def test_each_proof_has_a_salt_of_its_own_unless_it_is_given_one():
    fixtensor("prove", "circuit", "x.npy", "--sample", 0, "-o", "second.json")
    first, second = (read_json(Path(x))["publicSignals"] for x in ("proof.json", "second.json"))
    assert [a == b for a, b in zip(first, second, strict=True)] == [True, True, False, True]
    assert (
        second[INPUT_HASH]
        in fixtensor("commit", "circuit", "--opening", "second.opening.json").stdout
    )


def test_keys_are_not_lost_or_used_for_another_circuit():
    contract = Path("circuit/keys/Verifier.sol")
    text = contract.read_text()
    assert "--force" in fixtensor("setup", "circuit", "--insecure", status=2).stderr
    contract.unlink()
    fixtensor("setup", "circuit", "--solidity")
    assert contract.read_text() == text and "INSECURE = true" in text
    Path("circuit/circuit.circom").write_text("// mine")
    assert "was edited" in fixtensor("setup", "circuit", "--insecure", "--force", status=2).stderr
    fixtensor("circuit", "dense.onnx", "--range", 0, 1, "-o", "circuit", "--force")
    refusal = fixtensor("verify", "proof.json", "--circuit", "circuit", status=2).stderr
    assert "those of another circuit" in refusal


def test_a_ceremonys_file_gives_unmarked_keys_for_labels_and_public_inputs():
    model = parsed("""g (float[n, 2] x, int64[1] k) => (string[1, 1] label, float[n, 2] y) {
        y = Reciprocal(x)  top = ArgMax<axis = 1>(y)  names = Constant<value_strings = ["a", "b"]>()
        label = ai.onnx.ml.ArrayFeatureExtractor(names, top) }""")
    with pytest.warns(ft.FixtensorWarning, match="may be zero"):
        ft.vectors.write_circuit(ft.Session(model, "f2w5"), (-2, 2), "small", public=["k"])

    def refusal(name):
        return fixtensor("setup", "small", "--ptau", name, status=2).stderr

    def snarkjs(*arguments):
        run("snarkjs", "powersoftau", *arguments, cwd=".")

    snarkjs("new", "bn128", 7, "new.ptau")
    snarkjs("contribute", "new.ptau", "mixed.ptau", "-e=test")
    snarkjs("prepare", "phase2", "mixed.ptau", "ready.ptau")
    assert "nobody has contributed" in refusal("new.ptau")
    assert "not prepared" in refusal("mixed.ptau")
    large = fixtensor("setup", "circuit", "--ptau", "ready.ptau", "--force", status=2)
    assert "needs 10 or more" in large.stderr and Path("circuit/keys/circuit.zkey").exists()
    assert "at most one contribution" in fixtensor("setup", "small", "--ptau", "ready.ptau").stderr
    first = read_json(Path("small/keys/verification_key.json"))
    fixtensor("setup", "small", "--ptau", "ready.ptau", "--force")
    second = read_json(Path("small/keys/verification_key.json"))
    assert first["vk_alpha_1"] == second["vk_alpha_1"]
    assert first["vk_delta_2"] != second["vk_delta_2"] != second["vk_gamma_2"]

    Path("row.json").write_text('{"x": [[-2, 0.5]], "k": [-1]}')
    fixtensor("prove", "small", "row.json", "-o", "small.json")
    checked = fixtensor("verify", "small.json", "--circuit", "small")
    assert checked.stdout.split("\n")[1:] == [
        *("label  [1, 1]", "  b", "y  f2w5 [1, 2]", "  -0.5  2.0", "k  [1]", "  -1", "")
    ]
    assert not checked.stderr and not read_json(Path("small.json"))["insecure"]
    with pytest.raises(ft.errors.DomainError, match="no witness"):
        ft.vectors.prove("small", {"x": [[0, 1]], "k": [0]}, "none.json")
    assert not Path("none.json").exists()
