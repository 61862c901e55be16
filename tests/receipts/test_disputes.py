import copy
import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import fixtensor as ft
from fixtensor import receipts, vectors
from fixtensor.fixedpoint.formulas.settings import is_portable
from fixtensor.fixedpoint.linalg import matmul
from fixtensor.runtime.running import intermediates
from support.cli import DIGITS, SAMPLES, fixtensor
from support.decoder import tiny_decoder
from support.graphs import parsed
from support.receipts import X, layers, resealed

FP16X16 = "--dtype", "FP16x16"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Two models that differ in one weight of the last node, and the receipt of each."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    for name, model in (("a", layers()), ("b", layers("-1, 3", "-1, 3.5"))):
        onnx.save(model, f"{name}.onnx")
        written = "--receipt", f"{name}.json", "--nodes", "-o", f"{name}y.json"
        fixtensor("run", f"{name}.onnx", "x.npy", *FP16X16, *written)


def loaded(name):
    return json.loads(Path(name).read_text())


def stored(document, name="edited.json"):
    Path(name).write_text(json.dumps(document))
    return name


def verified(name, *, model="a.onnx", data="x.npy", status=0):
    return fixtensor("verify", name, "--model", model, "--input", data, status=status).output


def test_verify_says_what_differs():
    document = loaded("a.json")
    assert f"1 output and 3 nodes verified, root {document['root']}" in verified("a.json")
    assert document["digest"] == loaded("ay.json")["digest"]
    assert "the model differs" in verified("a.json", model="b.onnx", status=1)
    np.save("other.npy", X * 20000)  # which would overflow
    assert "the input 'x' differs" in verified("a.json", data="other.npy", status=1)
    document["nodes"][1]["result"] = "0" * 64
    found = verified(stored(resealed(document)), status=1)
    assert "node 'leaky' (LeakyRelu) is the first to differ: it is given the same" in found


def replaced(document, path, change):
    place = document = copy.deepcopy(document)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = change(place[path[-1]])
    return document


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda d: d | {"version": 3, "more": 1},
            "format version 3, and this fixtensor reads up to 2",
        ),
        (lambda d: d | {"patterns": ["new"]}, "no pattern 'new'; upgrade"),
        (lambda d: resealed(d | {"more": 1}), "'more' is missing, or does not belong"),
        (lambda d: d | {"nodes": d["nodes"][1:]}, "its root is not the hash of the rest"),
        (lambda d: resealed(d | {"nodes": d["nodes"] * 2}), "two of its nodes have one name"),
        (lambda d: resealed(d | {"version": 1}), "'release' is missing, or does not belong"),
        (lambda d: [d], "the receipt is damaged"),
    ],
)
def test_unreadable_receipts(edit, message):
    assert message in verified(stored(edit(loaded("a.json"))), status=2)
    assert message in fixtensor("diff", "a.json", "edited.json", status=2).output


@pytest.mark.parametrize("name", ["a.json", "ay.json"])
def test_a_file_with_two_digests_is_refused(name):
    Path("two.json").write_text(Path(name).read_text().replace("{", '{"digest": "",', 1))
    assert "the key 'digest' twice" in fixtensor("diff", name, "two.json", status=2).output


def test_a_document_that_is_changed_after_loading_is_damaged():
    receipt = receipts.Receipt.load("a.json")
    receipt.document["digest"] = "0" * 64
    with pytest.raises(ValueError, match="its root"):
        receipts.verify(receipt, layers(), {"x": X})
    with pytest.raises(ValueError, match="its root"):
        receipts.diff(receipt, "a.json")


def test_only_a_mismatch_with_another_release_points_to_the_changelog():
    document = loaded("a.json")
    assert document["release"] == receipts.Receipt(document).release == ft.__version__
    verified(stored(resealed(document | {"release": "7.1"})))
    assert receipts.diff("a.json", "edited.json") == []
    document["nodes"][0]["result"] = "0" * 64
    assert "CHANGELOG" not in verified(stored(resealed(document)), status=1)
    found = verified(stored(resealed(document | {"release": "7.1"})), status=1)
    assert "fixtensor 7.1 wrote it" in found and "CHANGELOG.md" in found
    assert "CHANGELOG.md" in receipts.diff("a.json", "edited.json")[-1]


def test_a_session_cannot_confirm_what_its_tuned_code_folded(monkeypatch):
    def faulty(a, b, axes, product):
        return sound(a, b, axes, product if is_portable() else lambda *x: product(*x) * 2)

    sound, model = matmul.bilinear, layers("Transpose(v)", "MatMul(v, v)")
    with monkeypatch.context() as patch:
        patch.setattr(matmul, "bilinear", faulty)
        session = ft.Session(model)
    _, wrong = receipts.run(session, {"x": X}, nodes=True)
    receipts.verify(wrong, session, {"x": X}, fast=True)
    with pytest.raises(vectors.MismatchError, match="node 'second'"):
        receipts.verify(wrong, session, {"x": X})


def test_how_a_receipt_is_spelled_does_not_matter(tmp_path):
    text = json.dumps(loaded("a.json"), indent=4, sort_keys=True).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "respelled.json").write_bytes(text.encode(encoding))
        verified("respelled.json")
    (tmp_path / "cut.json").write_text(text[:300])
    assert "is damaged" in verified("cut.json", status=2)
    receipt = receipts.Receipt.load("a.json")
    assert pickle.loads(pickle.dumps(receipt)).root == receipt.root


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("verify a.json", "one receipt with its --model"),
        ("verify a.json --model a.onnx", "give them too"),
        ("run a.onnx x.npy --receipt x.npy", "is also an input"),
        ("run a.onnx x.npy --receipt r.json -o r.json", "a file each"),
        ("run a.onnx x.npy --nodes", "go with --receipt"),
        ("verify a.json --model a.onnx --input x.npy --save-nodes a.json", "is also an input"),
        ("verify a.json --model a.onnx --input x.npy --save-nodes a.onnx", "is also an input"),
        ("diff a.json ay.json", "compare two receipts"),
        ("diff a.json b.json --case 0", "go with a circuit's witness"),
        ("vectors a.onnx x.npy --node turn -o v", "nearest names are"),
        ("vectors a.onnx x.npy --node first --receipt a.json --rounding floor -o v", "--rounding"),
    ],
)
def test_bad_usage(arguments, message):
    assert message in fixtensor(*arguments.split(), status=2).output


def test_a_run_that_fails_leaves_no_receipt(tmp_path):
    fixtensor("run", "a.onnx", "x.npy", "--dtype", "f12w14", "--receipt", "r.json", status=1)
    assert not (tmp_path / "r.json").exists()


def test_neither_the_batch_size_nor_the_caller_changes_a_receipt(monkeypatch):
    images = np.tile(np.load(SAMPLES), (250, 1, 1, 1))
    np.save("many.npy", images)
    monkeypatch.setattr(intermediates, "_WATCHED_TOGETHER", 2)
    session = ft.Session(DIGITS)
    (logits,), receipt = receipts.run(session, {"image": images}, nodes=True)
    monkeypatch.setattr(intermediates, "_WATCHED_TOGETHER", 100)
    assert logits.identical(session.run(None, {"image": images})[0])
    assert receipt.document["batch_size"] < len(images)
    for size in (7, 5000):
        fixtensor("run", DIGITS, "many.npy", "--receipt", "r.json", "--nodes", "--batch-size", size)
        assert loaded("r.json") == receipt.document
    receipts.verify(receipt, session, {"image": images}, fast=True)


def test_a_batch_size_that_changes_the_outputs_is_recorded():
    model = parsed("g (float[N,2] x) => (float[N,2] y) { y = Softmax<axis = 0>(x) }")
    with pytest.warns(ft.FixtensorWarning, match="may change its results"):
        _, cut = receipts.run(ft.Session(model), {"x": X}, batch_size=2)
    receipts.verify(cut, model, {"x": X})
    _, whole = receipts.run(ft.Session(model), {"x": X})
    assert receipts.diff(whole, cut)[0] == "the batch size differs: all rows and 2"


def test_a_dispute_over_a_weight_ends_at_its_node(tmp_path):
    assert fixtensor("diff", "a.json", "a.json").output == "they agree\n"
    model, node = fixtensor("diff", "a.json", "b.json", status=1).output.splitlines()
    assert "the model differs" in model and "node 'second' (MatMul) is the first" in node
    fixtensor("vectors", "a.onnx", "x.npy", *FP16X16, "--node", "second", "-o", "cut", "--trace")
    (tmp_path / "a.onnx").unlink()
    assert [node.name for node in onnx.load("cut/model.onnx").graph.node] == ["turn", "second"]
    onnx.checker.check_model("cut/model.onnx")
    fixtensor("verify", "cut")
    fixtensor("diff", "a.json", "cut")
    assert "other inputs, weights" in fixtensor("diff", "cut", "b.json", status=1).output


def test_a_referee_tells_who_miscomputed_and_trusts_no_manifest(tmp_path):
    document = loaded("a.json")
    document["nodes"][0]["result"] = "0" * 64
    stored(resealed(document))
    cut = "vectors", "a.onnx", "x.npy", "--node", "first", "--receipt", "a.json", "-o", "cut"
    assert (
        "leave out --receipt or --gemm-bias"
        in fixtensor(*cut, "--gemm-bias", "after", status=2).output
    )
    fixtensor(*cut)
    found = fixtensor("diff", "edited.json", "cut", status=1).output
    assert "is given the same, and has another result" in found
    stored(loaded("cut/manifest.json") | {"node": document["nodes"][0]}, "cut/manifest.json")
    (tmp_path / "cut" / "SHA256SUMS").unlink()
    for command in (["verify", "cut"], ["diff", "edited.json", "cut"]):
        assert "does not have the hashes" in fixtensor(*command, status=1).output


@pytest.mark.parametrize(
    ("trace", "reason"),
    [([], "node 'second' (MatMul) is the first"), (["--trace"], "input 'v' at index [1, 1]")],
)
def test_two_folders(trace, reason):
    for name in "ab":
        fixtensor("vectors", f"{name}.onnx", "x.npy", *FP16X16, "-o", name, *trace)
    fixtensor("diff", "a", "a")
    found = fixtensor("diff", "a", "b", status=1).output
    assert reason in found and "case '0': output 'y' at index [0, 1]" in found
    assert "holds no single node" in fixtensor("diff", "a.json", "a", status=2).output


def test_a_folder_whose_output_or_hint_is_forged(tmp_path):
    for name, options in (("a", []), ("b", []), ("c", ["--trace"]), ("d", ["--trace"])):
        fixtensor("vectors", "a.onnx", "x.npy", *FP16X16, "-o", name, *options)
    for name, old in (
        ("b", '"outputs":{"y":{"dtype":"FP16x16","shape":[1,2],"raw":["'),
        ("d", '"remainder":["'),
    ):
        cases = tmp_path / name / "cases.jsonl"
        cases.write_text(cases.read_text().replace(old + "-", old).replace(old, old + "1", 1))
    assert "a stored output is wrong" in fixtensor("diff", "a", "b", status=1).output
    assert "hint 0 (division), remainder" in fixtensor("diff", "c", "d", status=1).output


def test_two_json_outputs():
    fixtensor("diff", "ay.json", "ay.json")
    found = fixtensor("diff", "ay.json", "by.json", status=1).output
    assert found == "output 'y' at index [0, 1]: -204800 and -225280\n"


# Generations


@pytest.fixture
def generated():
    generation = ft.generate(ft.Session(tiny_decoder()), [3, 1], max_tokens=6, temperature=3)
    assert len(list(generation)) == 6
    return receipts.of_generation(generation, nodes=True).document


def test_a_generation_that_lost_its_last_token_is_damaged(generated):
    edited = replaced(generated, ("generation", "tokens"), lambda tokens: tokens[:-1])
    with pytest.raises(ValueError, match="damaged"):
        receipts.Receipt(edited)


def test_a_wrong_token_is_traced_to_a_node_that_can_be_cut_out(generated):
    generated["generation"]["tokens"][-1] ^= 1
    generated["nodes"][-1]["result"] = "0" * 64
    name = generated["nodes"][-1]["name"]
    onnx.save(tiny_decoder(), "decoder.onnx")
    found = fixtensor("verify", stored(resealed(generated)), "--model", "decoder.onnx", status=1)
    assert "token 5 is wrong" in found.output and f"node {name!r}" in found.output
    fixtensor("vectors", "decoder.onnx", "--receipt", "edited.json", "--node", name, "-o", "cut")
    assert "another result" in fixtensor("diff", "edited.json", "cut", status=1).output


# Weights as text


def test_large_weights_are_spelled_only_when_asked(monkeypatch, tmp_path):
    monkeypatch.setattr("fixtensor.vectors.folder.writer._MOST_PARAMETERS_UNASKED", 7)
    for name, options in (("unasked", []), ("asked", ["--weights-as-text"])):
        fixtensor("vectors", "a.onnx", "x.npy", *FP16X16, "-o", name, "--trace", *options)
        fixtensor("verify", name)
        assert vectors.VectorFolder(name).parameters["w"].tolist() == [[1, 2], [0.5, -4]]
        assert bool((tmp_path / name / "parameters.jsonl").read_text()) == bool(options)
    assert loaded("unasked/manifest.json")["parameters"] is False
    fixtensor("diff", "unasked", "asked")
