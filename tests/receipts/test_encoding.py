"""The hashes, made again from docs/receipts.md with none of our code."""

import hashlib
import json
import runpy
import struct
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import pytest

import fixtensor as ft
from fixtensor import receipts
from fixtensor.fixedpoint.formulas.storage import storage_for
from fixtensor.fixedpoint.integers import Integers
from fixtensor.runtime.hashing import runs
from fixtensor.runtime.hashing.values import summary
from fixtensor.tensor.operands import element, integers
from fixtensor.tensor.tensor import wrap
from support.decoder import tiny_decoder
from support.graphs import parsed
from support.receipts import SCHEMA, X, canonical, json_hash, layers, resealed
from support.shared import ROOT

STORED = Path(__file__).parent

# Patterns for `fuse`, index arithmetic, a subgraph, and values of every kind.
MIXED = """g (float[2,4] x, bool flag) => (float[2,4] y, seq(float[2,N]) both, string[2] words)
    <float[2] wanted = {2, 7}, float three = {3}, float cubic = {0.044715},
     float slope = {0.7978846}, int64[1] last = {-1}, float small = {1e-5},
     float one = {1}, float two = {2},
     float half = {0.5}, float root = {1.4142135}, float[4] gain = {1, 2, 3, 4},
     string[4] names = {"a", "é", "c", "d"}, int8[4,4] codes = {1,2,3,4,5,6,7,8,9,8,7,6,5,4,3,2}> {
    m = ReduceMean(x, last)  c = Sub(x, m)  cc = Pow(c, two)  v = ReduceMean(cc, last)
    ve = Add(v, small)  sd = Sqrt(ve)  n = Div(c, sd)  ln = Mul(n, gain)
    s1 = Neg(ln)  s2 = Exp(s1)  s3 = Add(s2, one)  sw = Div(ln, s3)
    cube = Pow(sw, three)  t2 = Mul(cube, cubic)
    t3 = Add(sw, t2)  t4 = Mul(t3, slope)  t5 = Tanh(t4)  t6 = Add(t5, one)  t7 = Mul(sw, t6)
    gt = Mul(t7, half)
    e1 = Div(gt, root)  e2 = Erf(e1)  e3 = Add(e2, one)  e4 = Mul(gt, e3)  ge = Mul(e4, half)
    gg = Pow(ge, two)  ms = ReduceMean(gg, last)  me = Add(ms, small)  rs = Sqrt(me)
    rms = Div(ge, rs)  length = ReduceL2(rms, last)  unit = Div(rms, length)
    neg = Neg(unit)  ex = Exp(neg)  den = Add(ex, one)  sig = Div(one, den)
    q, scale, zero = DynamicQuantizeLinear(sig)  sums = MatMulInteger(q, codes, zero)
    real = Cast<to = 1>(sums)  z = Mul(real, scale)
    y = If(flag) <then_branch = a () => (float[2,4] r) { k = Constant<value_float = 3.0>()
        r = Mul(z, k) }, else_branch = b () => (float[2,4] s) { s = Sub(gain, x) }>
    sizes = Shape(z)  lengths = Cast<to = 1>(sizes)  scales = Div(wanted, lengths)
    wide = Resize(z, , scales)
    both = SequenceConstruct(y, wide)
    best = ArgMax<axis = 1, keepdims = 0>(x)  words = Gather(names, best) }"""
MIXED_FEED = {"x": [[1, -2, 3.5, 0], [0.25, 7, 1, -1]], "flag": True}


def tensor(dtype, shape, data):
    return {"dtype": dtype, "shape": shape, "sha256": hashlib.sha256(data).hexdigest()}


def fixed(dtype, shape, mantissas):
    size = 4
    while not all(-(2 ** (8 * size - 1)) <= m < 2 ** (8 * size - 1) for m in mantissas):
        size += 4
    return tensor(
        dtype, shape, b"".join(m.to_bytes(size, "little", signed=True) for m in mantissas)
    )


def test_a_whole_receipt():
    w, v = [1, 2, 0.5, -4], [0.25, 1, -1, 3]
    p = X @ np.reshape(w, (2, 2))  # every product here is exact, in floats and in FP16x16
    r = np.where(p < 0, p / 8, p)
    y = r @ np.reshape(v, (2, 2)).T
    raw = [str(int(value * 2**16)) for value in y.ravel()]
    x, p, r, y = (fixed("FP16x16", [3, 2], [int(e * 2**16) for e in a.flat]) for a in (X, p, r, y))
    w, v = (tensor("float32", [2, 2], struct.pack("<4f", *values)) for values in (w, v))
    alpha = {"alpha": tensor("float64", [], struct.pack("<d", 0.125))}
    product, leaky, turn = (
        json_hash(["", op_type, 21, attributes, [True]])
        for op_type, attributes in [("MatMul", {}), ("LeakyRelu", alpha), ("Transpose", {})]
    )
    t = {"given": json_hash([turn, v]), "output": 0}
    graph = {
        "inputs": [["x", "tensor(float)", ["N", 2]]],
        "outputs": [["y", "tensor(float)", ["N", 2]]],
        "constants": [["v", v], ["w", w]],
        "nodes": [
            ["first", product, ["x", "w"], ["p"]],
            ["leaky", leaky, ["p"], ["r"]],
            ["turn", turn, ["v"], ["t"]],
            ["second", product, ["r", "t"], ["y"]],
        ],
    }
    outputs = f'{{"y":{{"dtype":"FP16x16","shape":[3,2],"raw":"{json_hash(raw)}"}}}}'
    nodes = [
        ("first", "MatMul", [product, x, w], [p]),
        ("leaky", "LeakyRelu", [leaky, p], [r]),
        ("second", "MatMul", [product, r, t], [y]),
    ]
    expected = {
        "format": "fixtensor-receipt",
        "version": 2,
        "release": ft.__version__,
        "model": json_hash(graph),
        "dtype": {"name": "FP16x16", "frac_bits": 16, "magnitude_bits": 32},
        "arithmetic": vars(ft.Arithmetic()),
        "patterns": [],
        "batch_size": None,
        "digest": hashlib.sha256(outputs.encode()).hexdigest(),
        "inputs": [{"name": "x", "sha256": json_hash(x)}],
        "outputs": [{"name": "y", "sha256": json_hash(y)}],
        "nodes": [
            {"name": name, "op_type": op, "given": json_hash(given), "result": json_hash(result)}
            for name, op, given, result in nodes
        ],
    }
    session = ft.Session(layers(), ft.FP16x16)
    assert receipts.run(session, {"x": X}, nodes=True)[1].document == resealed(expected)
    del expected["nodes"]
    (found,), receipt = receipts.run(session, {"x": X})
    assert receipt.document == resealed(expected)
    assert ft.vectors.digest({"y": found}) == expected["digest"]


def test_several_runs_follow_each_other_in_one_hash():
    (y,), receipt = receipts.run(ft.Session(layers("N", "1"), ft.FP16x16), {"x": X}, nodes=True)
    rows = [canonical([fixed("FP16x16", [1, 2], row)]) for row in y.raw.tolist()]
    assert receipt.document["batch_size"] == 1 and len(rows) == 3
    assert receipt.document["nodes"][-1]["result"] == hashlib.sha256(b"".join(rows)).hexdigest()


EDGES = [
    sign * 2**n + step for n in (0, 31, 32, 63, 95, 127) for sign in (1, -1) for step in (-1, 0)
]


@pytest.mark.parametrize("edge", [*EDGES, 2**128 - 1, -(2**128)])
def test_mantissas_hash_alike_however_they_are_stored(edge):
    value = ft.Tensor.from_raw([[edge, -5], [7, 0]], ft.FP64x64)
    expected = fixed("FP64x64", [2, 2], [edge, 7, -5, 0])
    for bound in {max(integers(value).bits, least) for least in (0, 31, 32, 63, 64, 129)}:
        storages = [storage_for(bound), *([np.dtype(np.float64)] if bound < 53 else [])]
        for storage in storages:
            stored = Integers(integers(value).stored_as(storage).T, bound)
            assert json.loads(summary(wrap(element(value), stored))) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (ft.Tensor([True, False]), tensor("bool", [2], b"\1\0")),
        (ft.Tensor(-2, "int16"), tensor("int16", [], b"\xfe\xff")),
        (ft.Tensor([-2], "int4"), tensor("int4", [1], b"\xfe")),
        (ft.Tensor(["é", '"'], str), tensor("string", [2], '["é","\\""]'.encode())),
        (ft.Tensor(np.zeros((0, 3)), ft.FP32x32), tensor("FP32x32", [0, 3], b"")),
        (ft.Tensor([1 - 2j], ft.Complex64), fixed("complex64", [1], [2**64, -(2**65)])),
        ([None, {7: ft.FP16x16(1)}], [None, {"map": [["7", fixed("FP16x16", [], [65536])]]}]),
    ],
)
def test_other_values(value, expected):
    assert summary(value).encode() == canonical(expected)


@pytest.mark.parametrize("largest", [0, 1, 10, 10**8 - 1, 10**8, 10**16 - 1, 10**16, 2**63 - 1])
def test_the_digest_of_a_long_output(largest, engine):
    steps = np.random.default_rng(0).integers(-largest, largest, 17000, endpoint=True)
    values = [largest, -largest, 0, *(int(x) >> n % 32 for n, x in enumerate(steps))]
    raw = json_hash(list(map(str, values)))
    text = f'{{"y":{{"dtype":"int64","shape":[17003],"raw":"{raw}"}}}}'
    expected = hashlib.sha256(text.encode()).hexdigest()
    assert ft.vectors.digest({"y": ft.Tensor(values, "int64")}) == expected


def test_threads_that_share_the_hashing_change_nothing(monkeypatch):
    monkeypatch.setattr(runs, "_WORTH_THREADS", 5)
    monkeypatch.setattr(runs, "thread_count", lambda: 2)
    receipts.verify(STORED / "version2" / "run.json", parsed(MIXED), MIXED_FEED)


def test_notes_and_the_layout_in_files_are_no_part_of_a_model(tmp_path):
    model = tiny_decoder()
    feed = {"input_ids": [[1]], "attention_mask": [[1]], "position_ids": [[0]]}
    feed |= {f"past_key_values.0.{part}": np.zeros((1, 1, 0, 8)) for part in ("key", "value")}
    _, receipt = receipts.run(ft.Session(model), feed)
    model.doc_string, model.producer_name = "a note", "a tool"
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    receipts.verify(receipt, tmp_path / "model.onnx", feed)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["run.json", "generation.json"])
def test_stored_receipts_verify_and_agree_with_new_ones(name, version, tmp_path, monkeypatch):
    stored = receipts.Receipt.load(path := STORED / f"version{version}" / name)
    jsonschema.validate(stored.document, SCHEMA)
    monkeypatch.setattr("fixtensor.receipts.receipt.this_release", lambda: "0.2.0")
    if name == "run.json":
        receipts.verify(path, parsed(MIXED), MIXED_FEED)
        _, receipt = receipts.run(
            ft.Session(parsed(MIXED), ft.FP16x16, fuse=stored.patterns), MIXED_FEED, nodes=True
        )
    else:
        receipts.verify(path, tiny_decoder())
        receipt = runpy.run_path(ROOT / "tests" / "machines" / "same_text.py")["sampled_receipt"]()
    assert receipts.diff(path, receipt) == []
    receipt.save(tmp_path / name)
    assert ((tmp_path / name).read_text() == path.read_text()) == (version == 2)


DISCARDING = """g (float[2,4] x, bool flag) => (float[2,4] y) <float zero = {0}> {
    logs = Log(x)  twice = Add(logs, logs)  positive = Greater(x, zero)
    chosen = Where(positive, twice, x)  y = Relu(chosen) }"""
VENDORS = """g (float[2,4] x, bool flag) => (y) <float[1] scale = {2}> {
    y = SimplifiedLayerNormalization<epsilon = 0.001>(x, scale) }"""


@pytest.mark.filterwarnings("ignore:constant 'small' loses")
@pytest.mark.parametrize(
    ("text", "fuse"),
    [(MIXED, False), (MIXED, True), (DISCARDING, False), (VENDORS, False)],
    ids=["plain", "fused", "discarding", "vendors"],
)
@pytest.mark.parametrize("dtype", ["FP16x16", "auto"])
def test_every_node_can_be_cut_out(text, fuse, dtype, tmp_path):
    session = ft.Session(parsed(text), dtype, fuse=fuse)
    _, receipt = receipts.run(session, MIXED_FEED, nodes=True)
    for node in receipt.document["nodes"]:
        folder = tmp_path / node["name"]
        ft.vectors.export(*receipts.cut_node(session, MIXED_FEED, node["name"]), folder)
        assert json.loads((folder / "manifest.json").read_text())["node"] == node
        assert ft.vectors.verify(folder) == 1 and receipts.diff(receipt, folder) == []
