import json
import struct
import tracemalloc

import numpy as np
import pytest
from onnx import helper

import fixtensor as ft
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.proofs.fields import prime_field
from fixtensor.vectors.diagnosis import causes
from fixtensor.vectors.diagnosis.witness_diff import diff_witness
from fixtensor.vectors.exporting import export
from fixtensor.vectors.folder.reader import VectorFolder
from support.circuits import export_dense_relu, export_suite
from support.cli import fixtensor
from support.graphs import parsed
from support.models import make_model

BN254 = prime_field("bn254").prime


@pytest.fixture
def folder(tmp_path):
    return export_dense_relu(tmp_path / "v", "nearest", target="circom", expect=["out=y"])


def layer(folder, case=2):
    """The case's input, and the weights, as plain integers."""
    stored = VectorFolder(folder)
    tensors = list(stored)[case].inputs["x"], stored.parameters["w"], stored.parameters["b"]
    return [tensor.raw.astype(object) for tensor in tensors]


def nearest(sums):
    return (sums + 2**15) >> 16


def compared(folder, document, **options):
    path = folder.parent / "witness.json"
    path.write_text(json.dumps(document, default=np.ndarray.tolist))
    return diff_witness(folder, path, **options)


def wtns(values, prime=BN254):
    header = struct.pack("<I32sI", 32, prime.to_bytes(32, "little"), len(values))
    body = b"".join((value % prime).to_bytes(32, "little") for value in values)
    sections = (struct.pack("<IQ", i, len(part)) + part for i, part in ((1, header), (2, body)))
    return b"wtns" + struct.pack("<II", 2, 2) + b"".join(sections)


def test_a_right_witness_matches_in_each_spelling(folder):
    x, w, b = layer(folder)
    h = nearest(x @ w + (b << 16))
    y = np.maximum(h, 0).ravel().tolist()
    documents = [
        {"x": x, "h": h % BN254, "y": y, "unrelated": [5]},
        {"out": list(map(str, y))},
        {"return": [list(map(hex, y))]},
        [*map(str, y), "17"],
    ]
    for document in documents:
        found = compared(folder, document)
        assert (found.case, found.difference) == ("2", None)


def test_the_first_difference_is_the_earliest_in_the_model(folder):
    x, w, b = layer(folder)
    h = (x @ w + (b << 16)) >> 16
    found = compared(folder, {"out": np.maximum(h, 0), "acc": h, "x": x}, signals=["acc=h"])
    first, true = found.difference, nearest(x @ w + (b << 16))
    index = tuple(np.argwhere(h != true)[0])
    assert (first.node, first.source, first.index) == ("dense", "h", index)
    assert (first.expected, first.found) == (true[index], h[index])
    assert "matches rounding=floor" in str(found).splitlines()


def test_negative_values_tell_truncation_from_floor(tmp_path):
    folder = export_suite(tmp_path / "v", "Mul", "nearest")
    first = compared(folder, {"a": [-1], "b": [1], "y": [-1]}).difference
    assert first.explanations == ("rounding=floor",)


def test_a_whole_preset_is_recognised(folder):
    def truncated(values):
        return np.sign(values) * (abs(values) >> 16)

    weights = ft.Session(folder / "model.onnx", arithmetic="orion").trace({"x": [[0, 0, 0]]})
    x, w, b = layer(folder)[0], *(weights.nodes[0].inputs[name].raw for name in "wb")
    h = truncated(x.T * w).sum(axis=0) + b
    first = compared(folder, {"x": x, "w": w, "h": h}).difference
    assert (first.node, first.source) == ("dense", "w")
    assert first.explanations == ("arithmetic=orion",)


def test_transposed_weights_are_recognised(folder):
    x, w, b = layer(folder)
    first = compared(folder, {"x": x, "w": w.T}).difference
    assert first.explanations == ("'w' transposed by axes [1, 0] to shape [2, 3]",)
    misread = nearest(x @ w.reshape(2, 3).T + (b << 16))
    first = compared(folder, {"x": x, "w": w, "h": misread}).difference
    assert first.explanations == ("'w' read as if transposed by axes [1, 0] to shape [2, 3]",)


def test_a_fault_in_one_node_of_two_is_recognised(tmp_path):
    feed = {"x": np.linspace(-3, 3, 24, dtype=np.float32)}
    nodes = [helper.make_node("Mul", [a, "x"], [b], b.upper()) for a, b in ("xs", "sc")]
    export(ft.Session(make_model(nodes, feed, ["c"]), ft.FP16x16), [feed], tmp_path / "v")
    x = ft.Tensor(feed["x"], ft.FP16x16).raw
    first = compared(tmp_path / "v", {"c": nearest(x * x) * x >> 16}).difference
    assert first.explanations == ("rounding=floor in node 'C' alone",)


def test_another_tools_recipe_in_one_node_is_recognised(tmp_path):
    feed = {"x": np.linspace(-90, -3, 24, dtype=np.float32)}
    nodes = [helper.make_node("LeakyRelu", [a], [b], b.upper(), alpha=0.3) for a, b in ("xs", "sc")]
    export(ft.Session(make_model(nodes, feed, ["c"]), ft.FP16x16), [feed], tmp_path / "v")
    s = ft.ops.leaky_relu(ft.Tensor(feed["x"], ft.FP16x16), alpha=np.float32(0.3)).raw
    slope_rounded_first = nearest(s.astype(object) * round(0.3 * 2**16))
    first = compared(tmp_path / "v", {"c": slope_rounded_first}).difference
    assert "recipes=orion in node 'C' alone" in first.explanations


def test_what_nothing_explains_is_left_unexplained(folder):
    found = compared(folder, {"out": [12345, 0]}, case="1")
    assert (found.case, found.difference.explanations) == ("1", ())
    assert str(found).endswith("no other arithmetic or layout explains it")


def test_a_snarkjs_witness_is_read_by_its_symbols_and_its_own_prime(folder, tmp_path):
    x, _, _ = layer(folder)
    rows = [(-1, "x[0]"), (2, "x[1]"), (1, "x[2]"), (-1, "out[0]"), (-1, "out[1]")]
    lines = (f"{i + 1},{place},0,main.{name}\n" for i, (place, name) in enumerate(rows))
    (tmp_path / "c.sym").write_text("".join(lines))
    (tmp_path / "w.wtns").write_bytes(wtns([1, x[0, 2], x[0, 1]], prime_field("vesta").prime))
    with pytest.warns(ft.FixtensorWarning, match="lacks values of the output 'y'"):
        found = diff_witness(folder, tmp_path / "w.wtns", sym=tmp_path / "c.sym")
    assert (found.case, found.sources, found.difference) == ("2", ("x",), None)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"\xff\x00", {}, "neither a .wtns file nor JSON"),
        (wtns([1, 2, 3])[:-1], {}, "cut short"),
        (b"[" * 100_000, {}, "neither"),
        (b"7", {}, "expected a list"),
        (b"[]", {}, "no signal of the witness"),
        (b'{"z": [1]}', {}, "no signal of the witness"),
        (b'{"x": [1.5, 0, 0]}', {}, "1.5 is no integer"),
        (b'{"x": [1]}', {}, r"shape \[1, 3\], but the witness has 1"),
        (b'{"x": [1, 2, 3]}', {"case": "9"}, "no case '9'"),
        (b'{"x": [1, 2, 3]}', {"signals": ["z=h"]}, "no signal named 'z'"),
        (b'{"max_lookup_inputs": 0, "inputs": [[1]]}', {}, "lists of felts"),
        (json.dumps([1] * 900).encode(), {}, "give its .sym"),
    ],
    ids=range(12),
)
def test_an_unreadable_witness_is_refused(folder, tmp_path, content, options, message):
    (tmp_path / "w").write_bytes(content)
    with pytest.raises(ft.FixtensorError, match=message):
        diff_witness(folder, tmp_path / "w", **options)


@pytest.fixture
def two_outputs(tmp_path):
    model = parsed("g (float[2] x) => (y, z) { h = Neg(x)  y = Abs(h)  z = Add(h, h) }")
    export(ft.Session(model, "f0w16"), [{"x": [1, 2]}], tmp_path / "v")
    return tmp_path / "v"


@pytest.mark.parametrize(
    ("document", "unchecked"),
    [
        ({"x": [1, 2], "out": [7, 7]}, ("y", "z")),
        ({"h": [-1, -2]}, ("y", "z")),
        ({"y": [1, 2], "Z": [7, 7]}, ("z",)),
        ({"max_lookup_inputs": 0, "inputs": [["01", "02"]], "outputs": [["01", "02"]]}, ("z",)),
    ],
)
def test_a_witness_without_an_output_does_not_pass(two_outputs, document, unchecked):
    with pytest.warns(ft.FixtensorWarning, match="cannot pass"):
        assert compared(two_outputs, document).unchecked == unchecked
    result = fixtensor("diff", two_outputs, two_outputs.parent / "witness.json", status=2)
    assert f"the output {unchecked[0]!r}" in result.stderr


def test_a_witness_without_a_table_of_maps_does_not_pass(tmp_path):
    model = parsed(
        "g (float[1, 2] x) => (y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 4]>(x) }"
    )
    export(ft.Session(model, "f0w16"), [{"x": [[1, 2]]}], tmp_path / "v")
    assert compared(tmp_path / "v", {"y": [1, 2]}).unchecked == ()
    with pytest.warns(ft.FixtensorWarning, match="cannot pass"):
        assert compared(tmp_path / "v", {"x": [1, 2]}).unchecked == ("y",)


@pytest.mark.parametrize("document", [{"y": [1, 2], "z": []}, [1, 2]])
def test_an_empty_output_has_the_wrong_size(two_outputs, document):
    with pytest.raises(ft.FixtensorError, match=r"'z' has shape .2., but the witness has 0"):
        compared(two_outputs, document)


def test_an_output_with_a_removed_element_is_unchecked(two_outputs, tmp_path):
    rows = [(1, "y[0]"), (-1, "y[1]"), (2, "z[0]"), (3, "z[1]")]
    (tmp_path / "c.sym").write_text("".join(f"1,{place},0,main.{name}\n" for place, name in rows))
    with pytest.warns(ft.FixtensorWarning):
        assert compared(two_outputs, [1, 1, -2, -4], sym=tmp_path / "c.sym").unchecked == ("y",)


def test_a_hint_alone_can_be_explained(tmp_path):
    folder = export_suite(tmp_path / "v", "Mul", "nearest")
    first = compared(folder, {"a": [-1], "b": [1], "op.remainder": [2**16 - 1]}).difference
    assert (first.source, first.explanations) == ("op.remainder", ("rounding=floor",))


def test_the_mismatch_is_printed_before_the_search_begins(two_outputs, tmp_path, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(causes.CauseSearch, "explanations", interrupted)
    (tmp_path / "w.json").write_text("[1, 2, -2, -5]")
    result = fixtensor("diff", two_outputs, tmp_path / "w.json", status=130)
    assert "'z' at index [1]: expected -4, found -5" in result.stdout


def test_a_search_that_runs_out_of_work_says_so_and_keeps_what_it_found(tmp_path, monkeypatch):
    folder, outcomes = export_suite(tmp_path / "v", "Mul", "nearest"), set()
    for work in (0, 2**15, 2**20):
        monkeypatch.setattr(causes, "_MOST_WORK", work)
        found = compared(folder, {"a": [-1], "b": [1], "y": [-1]})
        assert ("cut short" in str(found)) != found.difference.is_search_complete
        outcomes.add((found.difference.explanations, found.difference.is_search_complete))
    assert outcomes == {((), False), (("rounding=floor",), False), (("rounding=floor",), True)}


def test_the_search_holds_no_second_trace(tmp_path, monkeypatch):
    size = 5000  # so that a trace outweighs the sessions of the alternatives
    feed = {"v0": np.linspace(0.9, 1, size, dtype=np.float32)}
    nodes = [helper.make_node("Mul", [f"v{i}", "v0"], [f"v{i + 1}"]) for i in range(30)]
    session = ft.Session(make_model(nodes, feed, ["v30"]), ft.FP16x16)
    export(session, [feed], tmp_path / "v")
    monkeypatch.setattr(causes, "_MOST_WORK", 2**22)

    def peak(action):
        with forced_engine("compiled"):  # else earlier tests decide which call compiles a kernel
            action()
            tracemalloc.start()
            action()
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    one_trace = peak(lambda: session.trace(feed))
    assert peak(lambda: compared(tmp_path / "v", {"v30": [0] * size})) < 1.5 * one_trace
