"""Each kind of false statement in a folder gets its own refusal, from `verify` and from `diff`."""

import shutil

import numpy as np
import pytest

import fixtensor as ft
from fixtensor import receipts
from fixtensor.vectors import Case, Field, MismatchError, diff_witness, export, verify
from support.cli import fixtensor
from support.forging import amend, forge, renew_checksums
from support.graphs import parsed, stump
from support.receipts import X, layers

pytestmark = pytest.mark.filterwarnings("ignore:.* rounds in its own way")

NORM = parsed("""g (float[N,1] x) => (float[N,1] y) <float[1] s = {1}, float[1] m = {0.1}> {
    y = BatchNormalization(x, s, s, m, s) }""")


@pytest.fixture
def folder(tmp_path):
    export(ft.Session(layers(), ft.FP16x16), {"x": X}, tmp_path / "v", target="circom", trace=True)
    return tmp_path / "v"


@pytest.fixture
def copied(folder):
    return shutil.copytree(folder, folder.with_name("copy"))


@pytest.mark.parametrize("members", [{}, {"revision": 0}, {"release": "0.1.0"}, {"release": "9"}])
def test_no_age_excuses_a_trace_and_another_release_points_to_the_changelog(tmp_path, members):
    model = parsed(f"g (float[N,1] x) => (float[N,1] z) {{ {stump('x', 0)} z = Sub(y, y) }}")
    export(ft.Session(model, ft.FP16x16), {"x": [[1]]}, folder := tmp_path / "v", trace=True)
    forge(folder, "cases.jsonl", str(20 << 16), "7")
    with pytest.raises(MismatchError, match=r"stored 7, computed 1310720$"):
        verify(folder)
    assert ft.vectors.VectorFolder(folder).manifest.release == ft.__version__
    amend(folder, "manifest.json", lambda x: (x.pop("release"), x.update(members)))
    with pytest.raises(MismatchError, match=r"stored 7, .* wrote it, .* CHANGELOG\.md"):
        verify(folder)


@pytest.mark.parametrize(
    ("name", "old", "new", "status", "message"),
    [
        ("manifest.json", "{", '{"cases": 9,', 2, "the key 'cases' twice"),
        ("cases.jsonl", '"raw":', '"raw":["1","2"],"raw":', 2, "line 1.*the key 'raw' twice"),
        ("parameters.jsonl", '"name":', '"name":"v","name":', 2, "the key 'name' twice"),
        ("widths.json", '"kind"', '"kind": "proved", "kind"', 2, "the key 'kind' twice"),
        ("circom/signals.json", '"x":', '"x": "p", "x":', 2, "the key 'x' twice"),
        ("cases.jsonl", '"id":"2"', '"id":"0"', 2, "line 3: two cases have the id '0'"),
        ("cases.jsonl", '"raw":', '"sequence":[],"raw":', 2, "exclude each other"),
        ("cases.jsonl", '{"parameter"', '{"raw":["1"],"parameter"', 2, "exclude each other"),
        ("parameters.jsonl", '"value":', '"exact":{},"value":', 2, "exclude each other"),
        ("cases.jsonl", '"w":{', '"u":{', 1, "node 'first', input 'u' is not computed"),
        ("manifest.json", '"FP16x16"', '"FP8x23"', 2, "FP8x23, but gives the bits of FP16x16"),
        ("manifest.json", '"bn254"', '"vesta"', 2, "the prime of vesta is"),
        ("manifest.json", '"bn254"', '"101"', 2, "the prime of 101 is"),
        ("manifest.json", '"prime": "', '"prime": "1', 2, "not an odd prime"),
        ("manifest.json", '"fuse": false', '"fuse": false, "patterns": ["gelu"]', 1, "not fused"),
        ("manifest.json", '"cases"', '"parameters": false, "cases"', 1, "says that it is empty"),
        ("parameters.jsonl", '"w"', '"u"', 1, "the model has no parameter 'u'"),
        ("widths.json", '"value_bits": ', '"value_bits": 1', 1, "value_bits of node 'first'"),
        ("circom/case_1/input.json", "16384", "16385", 1, "input.json, line 1: stored .*16385"),
        ("circom/case_2/expected.json", "accept", "reject", 1, "case_2.expected.json"),
        ("circom/signals.json", '"y": "y"', '"y": "r"', 1, "expected.json"),
    ],
)
def test_a_false_statement(folder, name, old, new, status, message):
    forge(folder, name, old, new)
    with pytest.raises(ft.FixtensorError, match=message):
        verify(folder)
    fixtensor("verify", folder, status=status)


def test_a_repeated_key_beside_a_long_array(tmp_path):
    model = parsed("g (float[100] x) => (float[100] y) { y = Neg(x) }")
    export(ft.Session(model, ft.FP16x16), [{"x": np.ones(100)}], tmp_path / "v")
    forge(tmp_path / "v", "cases.jsonl", '"raw":', '"raw":[],"raw":')
    with pytest.raises(ValueError, match="the key 'raw' twice"):
        verify(tmp_path / "v")


def test_a_witness_with_a_repeated_key(folder, tmp_path):
    (tmp_path / "witness.json").write_text('{"y": [1, 2], "y": [3, 4]}')
    with pytest.raises(ValueError, match="the key 'y' twice"):
        diff_witness(folder, tmp_path / "witness.json")


def test_an_unrounded_weight_under_any_name(tmp_path):
    export(ft.Session(NORM, ft.FP16x16), {"x": [[1]]}, folder := tmp_path / "v")
    amend(folder, "parameters.jsonl", lambda lines: lines.append(lines[-1] | {"name": "other"}))
    with pytest.raises(MismatchError, match="no node takes parameter 'other' unrounded"):
        verify(folder)


def test_a_field_that_the_values_do_not_fit(tmp_path):
    export(
        ft.Session(layers(), ft.FP16x16),
        {"x": X},
        folder := tmp_path / "v",
        field=Field("p", 2**61 - 1),
    )
    assert verify(folder) == 3
    forge(folder, "manifest.json", str(2**61 - 1), str(2**31 - 1))
    with pytest.raises(MismatchError, match=r"node 'first' .* would wrap in the 31-bit field p"):
        verify(folder)
    for false in (Field("p", 2**61 + 1), Field("bn254", 2**61 - 1)):
        with pytest.raises(ValueError, match="prime"):
            export(ft.Session(layers(), ft.FP16x16), {"x": X}, tmp_path / "w", field=false)


def test_observed_widths_do_not_pass_for_proved_ones(tmp_path):
    """Between these two rows, the difference reaches 8."""
    model = parsed("g (float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }")
    export(
        ft.Session(model, ft.FP16x16), {"a": [-4, 4], "b": [-4, 4]}, tmp_path / "v", field="bn254"
    )
    forge(tmp_path / "v", "widths.json", "observed", "proved")
    with pytest.raises(MismatchError, match=r"value_bits .*: stored 19, computed 20"):
        verify(tmp_path / "v")


def test_proved_widths_hold_for_the_ranges_that_the_folder_names(tmp_path):
    ranges = {"x": (np.float32([-2.5, -1]), "3.1")}
    export(ft.Session(layers(), ft.FP16x16), {"x": X}, folder := tmp_path / "v", ranges=ranges)
    assert ft.vectors.VectorFolder(folder).manifest.ranges == {"x": (["-5/2", "-1"], "31/10")}
    assert verify(folder) == 3
    forge(folder, "manifest.json", "31/10", "310")
    with pytest.raises(MismatchError, match="value_bits of node 'first'"):
        verify(folder)
    forge(folder, "manifest.json", '"310"', '"2"')
    with pytest.raises(MismatchError, match=r"case '2': .* outside its range"):
        verify(folder)


@pytest.mark.parametrize("name", ["circom/case_3/input.json", "noir/x", ".hidden", "model.data"])
def test_a_file_that_no_export_wrote(folder, name):
    (folder / name).parent.mkdir(exist_ok=True)
    shutil.copy(folder / "circom/case_0/input.json", folder / name)
    with pytest.raises(MismatchError, match="has no checksum"):
        verify(folder)
    for unseal in (renew_checksums, lambda folder: (folder / "SHA256SUMS").unlink()):
        unseal(folder)
        with pytest.raises(MismatchError, match="does not follow from the model"):
            verify(folder)


def test_every_file_needs_its_line_among_the_checksums(folder):
    lines = (folder / "SHA256SUMS").read_text().splitlines(keepends=True)
    for line in lines:
        (folder / "SHA256SUMS").write_text("".join(other for other in lines if other != line))
        with pytest.raises(MismatchError, match="has no checksum"):
            verify(folder)


@pytest.mark.parametrize("target", ["circom", "noir", "ezkl", "cairo"])
def test_a_targets_files_with_windows_line_ends(tmp_path, target):
    export(
        *ft.vectors.operator_suite("Div", random_cases=0), folder := tmp_path / "v", target=target
    )
    for path in folder.rglob("*"):
        if path.is_file() and path.suffix != ".onnx":
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert verify(folder)


def test_a_cairo_test_as_the_first_release_wrote_it(tmp_path):
    """It called an NNTrait that Orion lacks for the W formats, but its values are right."""
    session = ft.vectors.operator_suite("Relu", ft.FP16x16W, "orion").session
    export(session, [{"a": np.ones([1])}], folder := tmp_path / "v", target="cairo")
    test, nn = "cairo/tests/nodes/relu_case_0.cairo", "orion::operators::nn"
    uses = f"{nn}::NNTrait;\nuse {nn}::implementations::nn_fp16x16wide::FP16x16WNN"
    forge(folder, test, "super::super::model::run", uses)
    forge(folder, test, "run(input_0)", "NNTrait::relu(@input_0)")
    assert verify(folder) == 1
    forge(folder, test, "::relu", "::sigmoid")
    with pytest.raises(MismatchError, match=r"relu_case_0\.cairo"):
        verify(folder)


def test_right_values_under_other_names_are_no_forgery(tmp_path):
    run = (session := ft.Session(layers(), ft.FP16x16)).trace({"x": X})
    for outputs in ({}, {**run.outputs, "other": run.outputs["y"]}):
        with pytest.raises(MismatchError, match="every output is right"):
            export(session, [Case(run.inputs, outputs, reject="output")], tmp_path / "v")


# `diff`


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("cases.jsonl", lambda x: x.append(x[0] | {"id": "3"}), "has 4 cases"),
        ("cases.jsonl", lambda x: x.pop(), "has 2 cases"),
        ("cases.jsonl", lambda x: x[2]["trace"].pop(), "the traces part"),
        ("cases.jsonl", lambda x: x[2]["trace"][0].update(op_type="Gemm"), "the traces part"),
        ("parameters.jsonl", lambda x: x.append(x[0] | {"name": "u"}), "parameter 'u' is only"),
        ("manifest.json", lambda x: x["field"].update(prime="101"), "prime differs"),
        ("widths.json", lambda x: x[0].update(value_bits=1), "widths.json differs"),
        ("circom/case_1/expected.json", lambda x: x.update(verdict="reject"), "json differs"),
    ],
)
def test_folders_that_do_not_agree(folder, copied, name, change, message):
    assert receipts.diff(folder, copied) == []
    amend(copied, name, change)
    for pair in ((folder, copied), (copied, folder)):
        assert message in fixtensor("diff", *pair, status=1).output


def test_a_hint_that_is_left_out_hides_no_other(folder, copied):
    def change(cases):
        hints = cases[0]["trace"][1]["hints"]
        assert len({hint["kind"] for hint in hints}) == len(hints) == 2
        next(iter(hints[1]["values"].values()))[0] = "77"
        del hints[0]

    amend(copied, "cases.jsonl", change)
    assert "77" in receipts.diff(folder, copied)[0]


def test_other_files_of_a_target_and_unrounded_weights(folder, copied, tmp_path):
    shutil.copytree(copied / "circom/case_0", copied / "circom/case_3")
    assert receipts.diff(folder, copied) == ["circom/case_3/expected.json is only in the second"]
    for name in "ab":
        export(ft.Session(NORM, ft.FP16x16), {"x": [[1]]}, tmp_path / name)
    forge(tmp_path / "b", "parameters.jsonl", "13421773", "13421775")
    assert receipts.diff(tmp_path / "a", tmp_path / "b") == ["the unrounded parameter 'm' differs"]


def test_a_nodes_folder_agrees_with_a_receipt_only_if_it_verifies(tmp_path):
    _, receipt = receipts.run(session := ft.Session(layers(), ft.FP16x16), {"x": X}, nodes=True)
    export(*receipts.cut_node(session, {"x": X}, "first"), cut := tmp_path / "cut")
    assert receipts.diff(receipt, cut) == []
    amend(cut, "cases.jsonl", lambda x: x[0]["outputs"]["p"]["raw"].reverse())
    with pytest.raises(MismatchError, match="output 'p'"):
        receipts.diff(receipt, cut)
