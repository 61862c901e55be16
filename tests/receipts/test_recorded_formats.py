"""Receipts of sessions with a format for each node."""

import json

import jsonschema
import numpy as np
import pytest

import fixtensor as ft
from fixtensor import receipts, vectors
from fixtensor.runtime.hashing.values import summary
from support.cli import DIGITS, SAMPLES, fixtensor
from support.graphs import parsed
from support.receipts import SCHEMA, json_hash, resealed
from support.several_formats import FEED, FORMATS, MODEL, session

NODES = FORMATS.to_dict()["nodes"]
OTHER_GIVEN = "is given other inputs, weights, attributes, float types or formats"


def receipt_of(each, feed=FEED):
    return receipts.run(each, feed, nodes=True)[1]


def test_a_receipt_records_the_choice():
    receipt = receipt_of(session())
    jsonschema.validate(receipt.document, SCHEMA)
    assert receipts.Receipt(receipt.document).formats == FORMATS
    receipts.verify(receipt, MODEL, FEED)
    receipts.verify(receipt, session(), FEED)
    with pytest.raises(vectors.MismatchError, match="the formats differ"):
        receipts.verify(receipt, ft.Session(MODEL, ft.FP16x16), FEED)
    assert "formats" not in receipt_of(ft.Session(MODEL, ft.FP16x16)).document


def test_the_default_verifies_whatever_is_chosen_later(tmp_path, monkeypatch):
    fixtensor("run", DIGITS, SAMPLES, "--receipt", path := tmp_path / "r.json")
    monkeypatch.setattr("fixtensor.runtime.sessions.automatic_formats", None)
    fixtensor(
        "verify", path, "--model", DIGITS, "--input", SAMPLES, "--save-nodes", tmp_path / "n.json"
    )
    fixtensor("vectors", DIGITS, SAMPLES, "--node", "conv", "--receipt", path, "-o", tmp_path / "v")
    fixtensor("diff", tmp_path / "n.json", tmp_path / "v")


def test_the_hash_of_a_node_is_that_of_the_docs():
    trace, receipt = session().trace(FEED), receipt_of(session())
    formats = {"result": "f10w16", "working": "f30w40"}
    operation = json_hash(["", "Tanh", 21, {}, [True], formats])
    given = json_hash([operation, json.loads(summary(trace.nodes[2].inputs["s"]))])
    assert receipt.nodes[2][:3] == ("squash", "Tanh", given)


@pytest.mark.parametrize(
    ("change", "words", "node"),
    [
        (
            {"nodes": NODES | {"squash": "f9w16"}},
            "format of node 'squash' differs: f10w16 and f9w16",
            "squash",
        ),
        (
            {"nodes": NODES | {"soft": "f9w16"}},
            "format of node 'soft' differs: the base and f9w16",
            "soft",
        ),
        ({"inputs": {"x": "f12w21"}}, "format of input 'x' differs: f12w20 and f12w21", "dense"),
        (
            {"weight_bits": {"dense": 9}},
            "setting weight_bits of node 'dense' differs: 8 and 9",
            "dense",
        ),
        ({"exact_factors": False}, "setting exact_factors differs: True and False", "scale"),
        ({"as_floats": []}, "setting as_floats of node 'scale' differs: True and False", "scale"),
    ],
)
def test_another_choice_is_named_and_binds_its_node(change, words, node, tmp_path):
    ours, theirs = receipt_of(session()), receipt_of(other := session(**change))
    first, *_, last = receipts.diff(ours, theirs)
    assert first == f"the {words}" and last.startswith(f"node {node!r}") and OTHER_GIVEN in last
    vectors.export(*receipts.cut_node(other, FEED, node), cut := tmp_path / "cut")
    assert receipts.diff(theirs, cut) == [] and OTHER_GIVEN in receipts.diff(ours, cut)[0]
    for each, name in ((session(), "a"), (other, "b")):
        vectors.export(each, FEED, tmp_path / name)
    assert receipts.diff(tmp_path / "a", tmp_path / "b")[0] == first
    forged = receipts.Receipt(resealed(ours.document | {"formats": theirs.document["formats"]}))
    with pytest.raises(vectors.MismatchError):
        receipts.verify(forged, MODEL, FEED, fast=True)


@pytest.mark.parametrize("name", [*NODES, "low", "soft"])
def test_every_node_can_be_cut_out(name, tmp_path):
    vectors.export(*receipts.cut_node(session(), FEED, name), tmp_path / "cut", trace=True)
    assert receipts.diff(receipt_of(session()), tmp_path / "cut") == []


def test_a_node_in_the_base_format_is_cut_out_as_version_1(tmp_path):
    model = parsed("g (float[2] x) => (float[2] y) { [exp] e = Exp(x)  [neg] y = Neg(e) }")
    mixed, feed = ft.Session(model, ft.Formats("f16w32", {"neg": "f8w16"})), {"x": [1, 2]}
    vectors.export(*receipts.cut_node(mixed, feed, "exp"), tmp_path / "cut")
    assert vectors.VectorFolder(tmp_path / "cut").manifest.formats is None
    assert receipts.diff(receipt_of(mixed, feed), tmp_path / "cut") == []


INDIRECT = parsed("""g (float[2] x, bool flag) => (float[2] y) <float c = {0.3}> {
    [root] r = Sqrt(c)  [sum] s = Add(x, r)  [not] other = Not(flag)  [pick] p = Where(other, s, x)
    [choice] y = If(flag) <then_branch = a () => (float[2] t) { [inner] t = Exp(p) },
                           else_branch = b () => (float[2] n) { n = Neg(p) }> }""")


@pytest.mark.parametrize(
    ("changed", "fixed", "node"),
    [
        ("root", "f4w16", "sum"),
        ("choice/then_branch/inner", "f4w16", "choice"),
    ],
)
def test_a_format_that_no_operand_shows_is_given_too(changed, fixed, node, tmp_path):
    feed = {"x": np.array([0.1, 0.7]), "flag": True}
    sessions = [ft.Session(INDIRECT, ft.Formats("f16w32", x)) for x in ({}, {changed: fixed})]
    a, b = (next(x for x in receipt_of(s, feed).nodes if x.name == node) for s in sessions)
    assert a.result != b.result and a.given != b.given
    vectors.export(*receipts.cut_node(sessions[1], feed, node), tmp_path / "cut")
    assert receipts.diff(receipt_of(sessions[1], feed), tmp_path / "cut") == []
