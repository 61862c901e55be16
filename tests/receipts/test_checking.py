"""What making and verifying a run's receipt do, and which code they trust."""

import gc
import json
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import fixtensor as ft
from fixtensor import receipts, vectors
from fixtensor.fixedpoint.formulas.settings import is_portable
from fixtensor.fixedpoint.linalg import matmul
from fixtensor.receipts import checking
from fixtensor.receipts.issuing import ReceiptedRun
from fixtensor.runtime.batching.splitting import Batches
from fixtensor.runtime.running.bound_graph import BoundGraph
from support.cli import fixtensor
from support.graphs import parsed
from support.receipts import X, layers, resealed

LARGE = parsed("""g (float[64,80] x, float[80,64] w) => (float[64,64] y) {
    [before] r = Relu(x)  [product] p = MatMul(r, w)  [after] y = Neg(p) }""")
_RNG = np.random.default_rng(0)
FEED = {"x": _RNG.normal(size=(64, 80)), "w": _RNG.normal(size=(80, 64))}


@pytest.fixture
def break_machine(monkeypatch):
    """Return a function after which BLAS gets one element wrong."""

    def faulty(a, b):
        sums = sound(a, b)
        sums.flat[-1] += 0 if is_portable() else 2**20
        return sums

    sound = matmul.float_matmul
    return lambda: monkeypatch.setattr(matmul, "float_matmul", faulty)


def receipt_of_large():
    return receipts.run(ft.Session(LARGE, ft.FP16x16), FEED)[1]


def test_a_receipt_takes_one_ordinary_run(monkeypatch):
    session, runs, run = ft.Session(layers()), [], ft.Session.run
    monkeypatch.setattr(BoundGraph, "run_watched", None)
    monkeypatch.setattr(ft.Session, "run", lambda *given: runs.append(1) or run(*given))
    _, receipt = receipts.run(session, {"x": X})
    assert runs == [1] and "nodes" not in receipt.document
    receipts.verify(receipt, session, {"x": X})


def test_a_change_to_one_receipt_reaches_no_other():
    session = ft.Session(layers())
    _, first = receipts.run(session, {"x": X})
    first.document["arithmetic"]["rounding"] = "floor"
    assert receipts.run(session, {"x": X})[1].root == first.root


def test_batches_on_other_workers_give_the_same_receipt():
    session = ft.Session(layers("N", "1"))
    _, expected = receipts.run(session, {"x": X})
    work = ReceiptedRun(session, Batches(session, {"x": X}), nodes=False)
    with ThreadPoolExecutor(2) as executor:
        assert len(list(work.pieces(executor))) == 3
    assert work.receipt(digest=expected.digest).root == expected.root


def test_a_faulty_machine_does_not_confirm_its_own_receipt(break_machine):
    break_machine()
    wrong = receipt_of_large()
    receipts.verify(wrong, LARGE, FEED, fast=True)
    with (
        pytest.warns(ft.FixtensorWarning, match="got a sum of products wrong"),
        pytest.raises(vectors.MismatchError, match=r"the output 'y' differs; .* --save-nodes"),
    ):
        receipts.verify(wrong, LARGE, FEED)


@pytest.mark.filterwarnings("ignore:this machine's tuned code got")
def test_a_faulty_machine_does_not_blame_a_right_receipt(break_machine):
    right = receipt_of_large()
    break_machine()
    receipts.verify(right, LARGE, FEED)
    with pytest.warns(ft.FixtensorWarning, match="the receipt is right, but .* 'y' differs"):
        receipts.verify(right, LARGE, FEED, fast=True)
    with pytest.raises(vectors.MismatchError, match="the digest differs"):
        false = resealed(right.document | {"digest": "0" * 64})
        receipts.verify(receipts.Receipt(false), LARGE, FEED, fast=True)


def test_a_dispute_without_nodes_ends_at_one(break_machine, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    onnx.save(LARGE, "m.onnx")
    np.savez("x.npz", **FEED)
    verify = "verify", "theirs.json", "--model", "m.onnx", "--input", "x.npz"
    fixtensor("run", "m.onnx", "x.npz", "--dtype", "FP16x16", "--receipt", "ours.json")
    fixtensor(
        "vectors", "m.onnx", "x.npz", "--receipt", "ours.json", "--node", "product", "-o", "v"
    )
    break_machine()
    fixtensor("run", "m.onnx", "x.npz", "--dtype", "FP16x16", "--receipt", "theirs.json")
    output, advice = fixtensor("diff", "ours.json", "theirs.json", status=1).output.splitlines()
    assert output == "the output 'y' differs" and "--save-nodes" in advice
    assert "has no node hashes" in fixtensor("diff", "theirs.json", "v", status=2).output

    fixtensor(*verify, "--fast", "--save-nodes", "their_nodes.json")
    fixtensor(*verify, "--save-nodes", "our_nodes.json", status=1)
    fixtensor("diff", "theirs.json", "their_nodes.json")
    fixtensor("diff", "our_nodes.json", "ours.json")
    found = fixtensor("diff", "our_nodes.json", "their_nodes.json", status=1).output
    assert found.startswith("node 'product' (MatMul) is the first to differ: it is given the same")
    fixtensor("diff", "our_nodes.json", "v")
    assert "another result" in fixtensor("diff", "their_nodes.json", "v", status=1).output
    assert len(json.loads(Path("our_nodes.json").read_text())["nodes"]) == 3


def test_a_session_is_loaded_again_only_once_and_the_copy_goes_with_it():
    session = ft.Session(layers())
    _, receipt = receipts.run(session, {"x": X})
    copy = weakref.ref(checking.loaded(receipt, session, fast=False))
    receipts.verify(receipt, session, {"x": X})
    assert checking.loaded(receipt, session, fast=False) is copy() is not session
    del session
    gc.collect()
    gc.collect()
    assert copy() is None
