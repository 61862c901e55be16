import hashlib
import json
import shutil
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import fixtensor as ft
from fixtensor.fixedpoint.arithmetic import CHOICES
from fixtensor.runtime.loading import stored_model
from fixtensor.vectors.case import Case, MismatchError
from fixtensor.vectors.checking.verification import verify
from fixtensor.vectors.exporting import export
from fixtensor.vectors.folder import writer
from fixtensor.vectors.folder.reader import VectorFolder
from support.small_models import BIAS, WEIGHTS, classifier, declared, dense, echo, one_node, samples
from support.vector_schema import SCHEMA, check_schema

VERSION_1 = Path(__file__).parent / "version1"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def round_trip(session, cases, folder, **options):
    count = export(session, cases, folder, **options)
    check_schema(folder)
    assert verify(folder) == count
    return list(VectorFolder(folder))


def test_a_folder_of_version_1_verifies_for_ever():
    """If this fails, mend the code. The folder is never written again."""
    assert verify(VERSION_1) == 5
    assert [case.reject for case in VectorFolder(VERSION_1)] == [
        *(None, None, "overflow", "output", "hint")
    ]
    check_schema(VERSION_1)


def test_the_schema_is_valid_and_has_every_choice():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    listed = SCHEMA["$defs"]["manifest"]["properties"]["arithmetic"]["properties"]
    assert {name: tuple(entry["enum"]) for name, entry in listed.items()} == CHOICES


@pytest.mark.parametrize("name", ["FP8x23", "FP16x16", "FP32x32", "FP64x64", "f7w20"])
def test_the_files_hold_what_plain_integers_give(tmp_path, name):
    session, x = ft.Session(dense(), name), samples(3)
    round_trip(session, {"x": x}, tmp_path / "v")
    one = 2**session.dtype.frac_bits
    quantise = np.vectorize(lambda value: round(Fraction(float(value)) * one), otypes=[object])
    sums = quantise(x) @ quantise(WEIGHTS) + quantise(BIAS) * one
    cases = lines(tmp_path / "v" / "cases.jsonl")
    assert [case["id"] for case in cases] == ["0", "1", "2"]
    for case, row, totals in zip(cases, quantise(x), sums, strict=True):
        assert case["inputs"] == {"x": {"dtype": name, "shape": [1, 3], "raw": list(map(str, row))}}
        assert case["outputs"]["y"]["raw"] == [str(max(round(Fraction(t, one)), 0)) for t in totals]
    stored = {p["name"]: p["value"]["raw"] for p in lines(tmp_path / "v" / "parameters.jsonl")}
    assert stored["w"] == list(map(str, quantise(WEIGHTS).ravel()))


def test_the_same_inputs_give_the_same_bytes_in_any_batches(tmp_path):
    for name, size in (("a", None), ("b", 1), ("c", 7)):
        export(ft.Session(dense()), {"x": samples(20)}, tmp_path / name, batch_size=size)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") == contents(tmp_path / "c")


def test_the_checksums_are_those_of_the_files(tmp_path):
    export(ft.Session(dense()), {"x": samples(2)}, tmp_path / "v")
    found = contents(tmp_path / "v")
    listed = found.pop("SHA256SUMS").decode().splitlines()
    assert listed == [f"{hashlib.sha256(found[n]).hexdigest()}  {n}" for n in sorted(found)]
    assert found["model.onnx"] == dense().SerializeToString()


def test_the_settings_come_from_the_folder_alone(tmp_path):
    chosen = ft.Arithmetic(rounding="half_up", conversion="trunc", overflow="saturate")
    session = ft.Session(dense(), "f5w9", chosen, fuse=True)
    export(session, {"x": samples(9) * 10}, tmp_path / "v", comment="ü")
    with ft.arithmetic("floor"):
        assert verify(tmp_path / "v") == 9
        stored = VectorFolder(tmp_path / "v")
        assert (stored.session.arithmetic, stored.session.fuse) == (chosen, True)
    assert (stored.session.dtype, stored.manifest.comment) == (session.dtype, "ü")


@pytest.mark.parametrize("inline_limit", [2**20, 0])
def test_external_weights_come_along(tmp_path, monkeypatch, inline_limit):
    monkeypatch.setattr(stored_model, "_INLINE_WEIGHT_BYTES", inline_limit)
    model = one_node("MatMul", declared("x", ["N", 3]), constants={"w": np.ones((3, 400), "f")})
    (tmp_path / "source").mkdir()
    onnx.save(model, tmp_path / "source/m.onnx", save_as_external_data=True, location="w.bin")
    export(ft.Session(tmp_path / "source/m.onnx"), {"x": samples(2)}, tmp_path / "v")
    shutil.rmtree(tmp_path / "source")
    moved = (tmp_path / "v").rename(tmp_path / "moved")
    assert (moved / "model.data").exists() == (inline_limit == 0)
    assert verify(moved) == 2


def test_every_kind_of_value_comes_back(tmp_path):
    floats = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    model = echo(
        declared("special", [4]),
        declared("scalar", []),
        declared("empty", [0, 2]),
        declared("text", [2], TensorProto.STRING),
        declared("truth", [2], TensorProto.BOOL),
        declared("large", [1], TensorProto.UINT64),
        declared("small", [1], TensorProto.INT4),
        helper.make_value_info("list", helper.make_sequence_type_proto(floats)),
        helper.make_value_info("maybe", helper.make_optional_type_proto(floats)),
    )
    feed = {
        "special": [np.inf, -np.inf, np.nan, -0.0],
        "scalar": 1.5,
        "empty": np.zeros((0, 2)),
        "text": ['"é"\n', "7"],
        "truth": [True, False],
        "large": [2**64 - 1],
        "small": [-8],
        "list": [[1.0], [[2.0, 3.0]]],
    }
    session = ft.Session(model, ft.FP64x64)
    (case,) = round_trip(session, [feed], tmp_path / "v", trace=True)
    assert case.inputs["special"].raw.tolist() == [2**128 - 1, 1 - 2**128, -(2**128), 0]
    for name in ("text", "truth", "large", "small"):
        assert case.outputs[f"{name}_out"].tolist() == feed[name]
    assert (case.outputs["scalar_out"].shape, case.outputs["empty_out"].shape) == ((), (0, 2))
    assert [item.tolist() for item in case.outputs["list_out"]] == feed["list"]
    assert case.outputs["maybe_out"] is None


def test_labels_and_maps_are_split_into_cases(tmp_path):
    x = samples(12)
    cases = round_trip(ft.Session(classifier()), {"x": x}, tmp_path / "v")
    for case, scores in zip(cases, x @ WEIGHTS + BIAS, strict=True):
        assert case.outputs["label"].tolist() == [("no", "yes")[scores.argmax()]]
        (by_label,) = case.outputs["by_label"]
        assert [float(by_label[key]) for key in ("no", "yes")] == pytest.approx(scores, abs=1e-4)


def test_unrounded_parameters_are_stored_as_fractions(tmp_path):
    constants = {
        name: np.float32([value]) for name, value in zip("sbmv", (1, 0, 0.1, 6000), strict=True)
    }
    model = one_node("BatchNormalization", declared("x", ["N", 1]), constants=constants)
    round_trip(ft.Session(model, ft.FP8x23), {"x": samples(2, 1)}, tmp_path / "v", trace=True)
    stored = {p["name"]: p.get("exact") for p in lines(tmp_path / "v" / "parameters.jsonl")}
    assert stored["m"] == {"shape": [1], "numerator": ["13421773"], "denominator": [str(2**27)]}
    path = tmp_path / "v" / "parameters.jsonl"
    path.write_text(path.read_text().replace("13421773", "13421775"))
    with pytest.raises(MismatchError, match="numerator of parameter 'm'"):
        verify(tmp_path / "v")


def test_a_trace_names_its_parameters_and_holds_its_hints(tmp_path):
    (case, _) = round_trip(
        ft.Session(dense(), ft.FP16x16), {"x": samples(2)}, tmp_path / "v", trace=True
    )
    gemm = lines(tmp_path / "v" / "cases.jsonl")[0]["trace"][0]
    assert gemm["inputs"]["w"] == {"parameter": "w"}
    assert case.trace[0].inputs["w"].identical(ft.Tensor(WEIGHTS, ft.FP16x16))
    hint = case.trace[0].hints[0].values
    assert (hint["numerator"] == hint["quotient"] * hint["divisor"] + hint["remainder"]).all()


def forged_cases(session):
    """A valid case, and one for each way to make it false."""
    run = session.trace({"x": [[1.5, -0.3, 0.7]]})
    valid = Case(run.inputs, run.outputs, trace=run.nodes)
    gemm, hint = run.nodes[0], run.nodes[0].hints[0]
    shifted = {
        "quotient": hint.values["quotient"] + 1,
        "remainder": hint.values["remainder"] - hint.values["divisor"],
    }
    forged = replace(gemm, hints=(replace(hint, values={**hint.values, **shifted}),))
    return valid, {
        "overflow": Case({"x": [[0, 60000, 0]]}),
        "output": Case(run.inputs, {"y": run.outputs["y"] + session.dtype.from_raw(1)}),
        "hint": replace(valid, trace=(forged, run.nodes[1])),
    }


@pytest.mark.parametrize("reason", [None, "overflow", "domain", "output", "hint"])
@pytest.mark.parametrize("fault", [None, "overflow", "output", "hint"])
def test_a_verdict_holds_only_for_its_own_fault(tmp_path, fault, reason):
    session = ft.Session(dense(), ft.FP16x16)
    valid, forged = forged_cases(session)
    case = replace(forged.get(fault, valid), reject=reason, id="k", comment="why", flags=["Tie"])
    case = replace(case, outputs=case.outputs or valid.outputs)
    with writer.writing(session, tmp_path / "v") as folder:
        folder.add(replace(case, inputs={"x": ft.Tensor(case.inputs["x"], ft.FP16x16)}))
    if fault == reason:
        (read,) = round_trip(session, [case], tmp_path / "checked")
        assert (read.id, read.comment, read.flags, read.reject) == ("k", "why", ("Tie",), reason)
        return
    with pytest.raises(MismatchError, match="case 'k'"):
        verify(tmp_path / "v")
    with pytest.raises(MismatchError, match="case 'k'"):
        export(session, [case], tmp_path / "checked")


def test_a_division_by_zero_is_a_domain_error(tmp_path):
    session = ft.Session(one_node("Reciprocal", declared("x", [1])))
    assert len(round_trip(session, [Case({"x": [0]}, reject="domain")], tmp_path / "v")) == 1


@pytest.mark.parametrize("ids", [("a", "a"), ("", "0"), ("1", "")])
def test_ids_are_distinct(tmp_path, ids):
    cases = [Case({"x": samples(1)}, id=name) for name in ids]
    with pytest.raises(ValueError, match="two cases have the id"):
        export(ft.Session(dense()), cases, tmp_path / "v")


def test_ids_may_be_numbers_out_of_order(tmp_path):
    cases = [Case({"x": samples(1)}, id=name) for name in ("1", "0", "")]
    stored = round_trip(ft.Session(dense()), cases, tmp_path / "v")
    assert [case.id for case in stored] == ["1", "0", "2"]


def test_further_files_stay_within_the_folder(tmp_path):
    with writer.writing(ft.Session(dense()), tmp_path / "v") as folder:
        folder.write("tool/0/input.json", "[1]\n")
        for name in ("../out", "/out", "a\\b", "", "cases.jsonl", "./manifest.json", "a\nb"):
            with pytest.raises(ft.FixtensorError):
                folder.write(name, "")
    assert "  tool/0/input.json\n" in (tmp_path / "v" / "SHA256SUMS").read_text()


def test_a_field_and_ranges_are_part_of_the_folder(tmp_path):
    session = ft.Session(dense(), ft.FP16x16)
    round_trip(session, {"x": samples(2)}, tmp_path / "v", field=2**61 - 1, ranges=(-9, 9))
    stored = VectorFolder(tmp_path / "v").manifest
    assert (stored.field, stored.ranges) == ((str(2**61 - 1), 2**61 - 1), {"x": ("-9", "9")})


def test_a_checkout_with_windows_line_ends_verifies(tmp_path):
    for path in shutil.copytree(VERSION_1, tmp_path / "v").iterdir():
        if path.suffix != ".onnx":
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert verify(tmp_path / "v") == 5
