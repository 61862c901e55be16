"""Only one result follows from what a node is given, whatever the model around it."""

import hashlib
import struct

import numpy as np
import pytest

import fixtensor as ft
from fixtensor import receipts, vectors
from support.graphs import parsed, stump
from support.receipts import json_hash, resealed

NEAR = {"x": np.array([[1000 + 2.0**-16]])}  # which float32 rounds to 1000
TREE = "g ({}[1,1] x) => (float[1,1] y) {{ " + stump("x", 1000) + " }}"
WITHIN_IF = (
    "g ({}[1,1] x) => (float[1,1] z) <bool yes = {{1}}> {{ z = If(yes) <"
    + ("then_branch = a () => (float[1,1] y) {{ " + stump("x", 1000) + " }},")
    + "else_branch = b () => (float[1,1] n) {{ n = Neg(x) }}> }}"
)
CAST = "g (float[10] x) => (y) {{ s = Size(x)  n = Cast<to = 1>(s)  y = {} }}"
TWOFOLD = (
    "g (float[10] x) => (int64 y, float k) <float c = {{{}}}> {{ s = Size(x)  n = Cast<to = 1>(s)"
    "  k = Mul(n, c)  [last] y = Cast<to = 7>(k) }}"
)
DISCARDED = """g (float[1] x) => (float[1] y) <float zero = {{0}}, float low = {{-inf}}> {{
    l = {}  p = Greater(x, zero)  y = Where(p, r, x) }}"""
NOTHING = "  [last] r = Mul(l, zero)"  # NaN after a logarithm of zero, and 0 after a mask

# Two models in which a node has the same operator, attributes and values, but another result.
PAIRS = {
    "a tree's float type": (TREE, "float", "double", NEAR, "TreeEnsembleRegressor_0"),
    "the same in a subgraph": (WITHIN_IF, "float16", "double", NEAR, "If_0"),
    "index arithmetic": (CAST, "Neg(n)", "Cast<to = 7>(n)", {"x": np.ones(10)}, "Cast_1"),
    "an index float that is data too": (TWOFOLD, 0.6999999, 0.7000001, {"x": np.ones(10)}, "last"),
    "an element with no value": (
        DISCARDED,
        "Log(x)" + NOTHING,
        "Add(x, low)" + NOTHING,
        {"x": [0]},
        "last",
    ),
}


def in_version_1(receipt):
    document = {key: value for key, value in receipt.document.items() if key != "release"}
    nodes = [node.in_version_1().encode() for node in receipt.nodes]
    return receipts.Receipt(resealed(document | {"version": 1, "nodes": nodes}))


@pytest.mark.parametrize(("text", "one", "other", "feed", "name"), PAIRS.values(), ids=PAIRS)
def test_another_result_is_given_something_else(text, one, other, feed, name, tmp_path):
    sessions = [ft.Session(parsed(text.format(part)), ft.FP16x16) for part in (one, other)]
    issued = [receipts.run(session, feed, nodes=True)[1] for session in sessions]
    a, b = (next(node for node in receipt.nodes if node.name == name) for receipt in issued)
    assert a.in_version_1().given == b.in_version_1().given and a.result != b.result
    assert a.given != b.given
    for session, own, foreign in zip(sessions, issued, issued[::-1], strict=True):
        vectors.export(*receipts.cut_node(session, feed, name), cut := tmp_path / "v", force=True)
        assert receipts.diff(own, cut) == []
        assert "is given other" in receipts.diff(foreign, cut)[0]
        # A receipt of version 1 is still right, and is not blamed for what it cannot say.
        receipts.verify(old := in_version_1(own), session, feed)
        assert receipts.diff(old, cut) == receipts.diff(old, own) == []
        finding, releases = receipts.diff(in_version_1(foreign), cut)
        assert "only the model can settle" in finding and "CHANGELOG.md" in releases


def test_version_1_excuses_no_result():
    single, double = (
        ft.Session(parsed(TREE.format(kind)), ft.FP16x16) for kind in ("float", "double")
    )
    false = in_version_1(receipts.run(single, NEAR, nodes=True)[1]).document
    false = resealed(false | {"model": receipts.run(double, NEAR, nodes=True)[1].document["model"]})
    with pytest.raises(vectors.MismatchError, match=r"has another result; .* CHANGELOG\.md"):
        receipts.verify(receipts.Receipt(false), double, NEAR)


def test_the_hashes_are_those_of_the_docs():
    def summary(dtype, shape, layout, *values):
        elements = hashlib.sha256(struct.pack(layout, *values)).hexdigest()
        return {"dtype": dtype, "shape": shape, "sha256": elements}

    def entry(text, feed, name):
        nodes = receipts.run(ft.Session(parsed(text), ft.FP16x16), feed, nodes=True)[1].document[
            "nodes"
        ]
        return next(node for node in nodes if node["name"] == name)

    cast = json_hash(["", "Cast", 21, {"to": summary("int64", [], "<q", 1)}, [True]])
    found = entry(CAST.format("Cast<to = 7>(n)"), {"x": np.ones(10)}, "Cast_1")
    size = summary("int64", [], "<q", 10)
    assert found["operands"] == json_hash([cast, size])
    assert found["given"] == json_hash([cast, size, {"result": "float32"}])

    relu, logarithm = (
        json_hash(["", "Relu", 21, {}, [True]]),
        summary("FP16x16", [1], "<q", 1 - 2**32),
    )
    marked = {"marks": summary("uint8", [1], "<B", 1), "value": logarithm}
    assert entry(DISCARDED.format("Log(x)  [last] r = Relu(l)"), {"x": [0]}, "last")[
        "given"
    ] == json_hash([relu, marked])
