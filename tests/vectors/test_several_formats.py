"""Folders of sessions with a format for each node."""

import json
from fractions import Fraction

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.vectors import Case, MismatchError, VectorFolder, diff_witness, export, verify
from release import folders
from support.cli import DIGITS, SAMPLES, fixtensor
from support.forging import forge, read_document
from support.graphs import parsed
from support.several_formats import FEED, FORMATS, MODEL, W, session
from support.vector_schema import check_schema


@pytest.fixture
def folder(tmp_path):
    export(session(), FEED, tmp_path / "v", trace=True)
    return tmp_path / "v"


def test_a_folder_records_the_choice_under_a_version_of_its_own(folder):
    manifest = read_document(folder / "manifest.json")
    assert manifest["version"] == 2 and ft.Formats(**manifest["formats"]) == FORMATS
    assert VectorFolder(folder).session.formats == FORMATS
    check_schema(folder)
    assert verify(folder) == 3


def test_one_format_stays_in_version_1(tmp_path):
    export(ft.Session(MODEL, ft.Formats("f16w32")), FEED, tmp_path / "v")
    manifest = read_document(tmp_path / "v" / "manifest.json")
    assert manifest["version"] == 1 and "formats" not in manifest


def test_the_default_verifies_whatever_is_chosen_later(tmp_path, monkeypatch):
    options = "--trace", "--target", "noir", "--signal", "image", "--signal", "dense.T"
    fixtensor("vectors", DIGITS, SAMPLES, "-o", tmp_path / "v", *options)
    check_schema(tmp_path / "v")
    monkeypatch.setattr("fixtensor.runtime.sessions.automatic_formats", None)
    assert verify(tmp_path / "v") == 20


def test_each_form_of_a_constant_has_a_line(folder):
    lines = {(x["name"], x.get("node")): x for x in read_document(folder / "parameters.jsonl")}
    assert lines.keys() == {("b", None), ("gain", None), ("w", "dense"), ("gain", "shift")}
    weights = lines["w", "dense"]
    assert weights["divisors"] == {"shape": [1, 2], "raw": ["32", "4096"]}
    assert weights["value"]["raw"] == [str(round(x)) for x in (W * [32, 4096]).flat]
    assert lines["gain", "shift"]["value"]["raw"] == [str(round(0.7 * 2**10))]
    traced = {node.name: node.inputs for node in next(iter(VectorFolder(folder))).trace}
    assert traced["shift"]["gain"].dtype.frac_bits == 10
    assert traced["scale"]["gain"].numpy() == np.float32(0.7)


def test_parameters_that_are_not_spelled_come_from_the_model(tmp_path, folder):
    export(session(), FEED, bare := tmp_path / "bare", trace=True, weights_as_text=False)
    assert verify(bare) == 3 and ft.receipts.diff(folder, bare) == []


@pytest.mark.parametrize(
    ("name", "old", "new", "status", "message"),
    [
        ("manifest.json", '"f10w16"', '"f11w16"', 1, "the type of parameter 'gain' of node"),
        ("manifest.json", '"f12w20"', '"f12w21"', 1, "the type of input 'x'"),
        ("manifest.json", '"dense": 8', '"dense": 9', 1, "parameter 'w' of node 'dense'"),
        ("manifest.json", '"exact_factors": true', '"exact_factors": false', 1, "'gain'"),
        ("manifest.json", '"scale"\n', '"shift"\n', 1, "node 'scale', output 's'"),
        ("manifest.json", '"squash"', '"absent"', 2, "a node 'absent'"),
        ("manifest.json", '"version": 2', '"version": 1', 2, "does not belong in version 1"),
        ("manifest.json", '"formats"', '"notes"', 2, "'formats' is missing"),
        ("manifest.json", '"as_floats"', '"dither"', 2, "upgrade fixtensor"),
        ("manifest.json", '"base": "FP16x16"', '"base": "FP8x23"', 2, "contradict"),
        ("parameters.jsonl", '"4096"', '"2048"', 1, "the divisors of parameter 'w'"),
        ("parameters.jsonl", '"divisors"', '"notes"', 1, "has no divisors"),
    ],
)
def test_a_changed_choice_is_noticed_without_the_checksums(folder, name, old, new, status, message):
    forge(folder, name, old, new)
    assert message in fixtensor("verify", folder, "--fast", status=status).stderr


def test_a_given_case_is_checked_in_its_formats(tmp_path):
    wrong = {"y": ft.zeros((3, 2), ft.FP8x23), "is_low": ft.Tensor(np.ones((3, 2), bool))}
    with pytest.raises(MismatchError, match="the type of output 'y'"):
        export(session(), [Case(FEED, wrong)], tmp_path / "v")


# Targets


def test_signals_have_their_own_scales(tmp_path):
    signals = ["x", "w", "first=gain", "second=shift.gain"]
    export(session(), FEED, tmp_path / "v", target="circom", signals=signals, signed=True)
    found = read_document(tmp_path / "v" / "circom" / "case_0" / "input.json")
    assert found["x"] == [[str(round(x * 2**12)) for x in FEED["x"][0]]]
    assert found["w"] == [[str(round(x)) for x in row] for row in W * [32, 4096]]
    assert int(found["first"]) == Fraction(float(np.float32(0.7))).numerator
    assert int(found["second"]) == round(0.7 * 2**10)
    assert verify(tmp_path / "v") == 3


def test_widths_are_proved_in_each_nodes_format(tmp_path):
    export(session(), FEED, tmp_path / "seen", field="bn254")
    export(session(), FEED, tmp_path / "proved", field="bn254", ranges=(-1, 1))
    seen, proved = (read_document(tmp_path / name / "widths.json") for name in ("seen", "proved"))
    for a, b in zip(seen, proved, strict=True):
        assert a["value_bits"] <= b["value_bits"] and a["accumulator_bits"] <= b["accumulator_bits"]
    assert verify(tmp_path / "seen") == verify(tmp_path / "proved") == 3


def test_a_case_that_overflows_hands_the_circuit_the_unbounded_value(tmp_path):
    model = parsed("g (float[1] x) => (float[1] y) <float c = {3}> { [triple] y = Mul(x, c) }")
    formats = ft.Formats("f16w32", {"triple": "f20w24"}, {"x": "f4w12"}, exact_factors=True)
    cases, options = [Case({"x": [100]}, reject="overflow")], {"signals": ["x", "c", "y"]}
    export(ft.Session(model, formats), cases, tmp_path / "v", target="circom", **options)
    found = read_document(tmp_path / "v" / "circom" / "case_0" / "input.json")
    assert found == {"x": [str(100 << 4)], "c": "3", "y": [str(300 << 20)]}


@pytest.mark.parametrize(("target", "arithmetic"), [("ezkl", "ezkl"), ("cairo", "orion")])
def test_a_tool_with_one_scale_asks_for_one_format(target, arithmetic, tmp_path):
    FORMATS.save(tmp_path / "formats.json")
    (tmp_path / "m.onnx").write_bytes(MODEL.SerializeToString())
    np.save(tmp_path / "x.npy", FEED["x"])
    command = "vectors", tmp_path / "m.onnx", tmp_path / "x.npy", "-o", tmp_path / "v"
    refused = fixtensor(
        *command, "--target", target, "--dtype", tmp_path / "formats.json", status=2
    )
    advice = f"--dtype FP16x16 --arithmetic {arithmetic}"
    assert advice in refused.stderr and not (tmp_path / "v").exists()
    fixtensor(*command, "--target", target, *advice.split())


def test_suites_have_one_format(tmp_path):
    assert ft.vectors.operator_suite("Neg", "auto").session.formats == ft.Formats(ft.FP16x16)
    assert ft.vectors.lookup_table("Exp", 0, 0, "auto").session.formats == ft.Formats(ft.FP16x16)
    with pytest.raises(ValueError, match="in one format"):
        ft.vectors.operator_suite("Neg", FORMATS)


# Diagnosis

LAYERS = parsed("""g (float[N,2] x) => (float[N,2] y)
    <float[2,2] w = {3.3, -0.021, 1.7, 0.0049}, float[2] b = {0.3, -0.6},
     float[2,2] v = {0.75, -1.25, 0.5, 2}, float[2] c = {0.1, 0.2}> {
    [dense] h = Gemm(x, w, b)  [product] p = MatMul(h, v)  [add] y = Add(p, c) }""")
IN_LAYERS = ft.Formats(
    "f16w32", {"dense": "f20w36", "add": "f12w28"}, {"x": "f12w20"}, True, {"dense": 8}
)


def by_hand(is_transposed=False, unshifted="", nearest=""):
    """LAYERS in Python's integers, rounding down, with one mistake at a time."""

    def scaled(values, one):
        return np.rint(np.float32(values).astype(float) * one).astype(int).astype(object)

    def divided(node, sums, divisor):
        return (2 * sums + divisor * (node == nearest)) // (2 * divisor)

    units = np.array([2**5, 2**12], object)
    x, w, b = scaled(FEED["x"], 2**12), scaled(W, [2**5, 2**12]), scaled([0.3, -0.6], 2**20)
    sums = x @ (w.T if is_transposed else w)
    h = divided("dense", (sums + b) * 2**8 if unshifted == "b" else sums * 2**8 + b * units, units)
    sums, c = h @ scaled([[0.75, -1.25], [0.5, 2]], 4), scaled([0.1, 0.2], 2**16)
    p = divided("product", divided("product", sums + c * (unshifted == "c"), 4), 2**4)
    y = divided("add", p + c * (unshifted != "c"), 2**4)
    return {"x": x.tolist(), "w": w.tolist(), "h": h.tolist(), "y": y.tolist()}


def explanations(document, tmp_path):
    export(ft.Session(LAYERS, IN_LAYERS, "floor"), [FEED], tmp_path / "v")
    (tmp_path / "witness.json").write_text(json.dumps(document))
    found = diff_witness(tmp_path / "v", tmp_path / "witness.json").difference
    return found and found.explanations


UNSHIFTED = "a bias that is not shifted to the scale of the products, in"


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"is_transposed": True}, "'w' read as if transposed by axes [1, 0] to shape [2, 2]"),
        ({"unshifted": "b"}, f"{UNSHIFTED} 'dense'"),
        ({"unshifted": "c"}, f"{UNSHIFTED} 'product'"),
        ({"nearest": "add"}, "rounding=half_up in node 'add' alone"),
    ],
)
def test_a_mistake_is_named(mistake, words, tmp_path):
    assert words in explanations(by_hand(**mistake), tmp_path)


def test_a_right_witness_matches(tmp_path):
    assert explanations(by_hand(), tmp_path) is None


def test_a_circuit_in_one_format_is_recognised(tmp_path):
    feed = {"x": np.rint(FEED["x"] * 2**12) / 2**12}
    (y,) = ft.Session(LAYERS, ft.FP16x16, "floor").run(None, feed)
    assert "dtype=FP16x16 throughout" in explanations({"y": y.raw.tolist()}, tmp_path)


# Every operator


@pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")
@pytest.mark.parametrize("section", list(folders.sections()), ids=lambda section: section[0])
def test_the_default_loses_no_kind_of_hint_and_verifies(section, tmp_path):
    _, opset, lines = section
    model, feeds = folders.model_of(lines, opset)
    chosen, named = (ft.Session(model, dtype, fuse=True) for dtype in ("auto", "FP32x32"))
    pairs = zip(chosen.trace(feeds[0]).nodes, named.trace(feeds[0]).nodes, strict=True)
    for ours, theirs in pairs:
        kinds = [{hint.kind for hint in node.hints} - {"division"} for node in (ours, theirs)]
        assert kinds[0] == kinds[1], ours.name
    export(chosen, feeds, tmp_path / "v", trace=True)
    assert verify(tmp_path / "v", fast=True) == len(feeds)
