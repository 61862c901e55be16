"""Cases whose false values no tensor can hold: in a folder, under verify, and in targets."""

import json
from fractions import Fraction

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.vectors import Case, MismatchError, VectorFolder, export, prime_field, verify
from support.circuits import export_suite, read_json
from support.cli import fixtensor
from support.vector_schema import check_schema

pytestmark = pytest.mark.filterwarnings("ignore:.*rounds in its own way")

FEED = {"a": [1.5], "b": [2.0]}
THIRD = Case(FEED, reject="range", forged={"op.quotient": [Fraction(1, 3)], "op.remainder": [5]})
WIDE = Case(FEED, reject="range", forged={"a": [2**16]})


@pytest.fixture(scope="module")
def session():
    return ft.vectors.operator_suite("Mul", "f8w16", random_cases=0).session


def places(folder, target):
    return list(read_json(folder / target / "signals.json")["cases"].values())


def edited(folder, name, old, new):
    text = (folder / name).read_text()
    assert old in text
    (folder / name).write_text(text.replace(old, new))
    (folder / "SHA256SUMS").unlink()
    return folder


def test_they_are_stored_under_version_3(session, tmp_path):
    export(session, [FEED, THIRD, WIDE], folder := tmp_path / "v")
    assert read_json(folder / "manifest.json")["version"] == 3
    lines = list(map(json.loads, (folder / "cases.jsonl").read_text().splitlines()))
    assert lines[1]["forged"] == {
        "op.quotient": {"shape": [1], "numerator": ["1"], "denominator": ["3"]},
        "op.remainder": {"shape": [1], "numerator": ["5"]},
    }
    assert list(VectorFolder(folder))[1].forged["op.quotient"].tolist() == [Fraction(1, 3)]
    assert verify(folder) == 3
    check_schema(folder)


def test_a_suite_without_them_stays_in_version_1(tmp_path):
    session, cases = ft.vectors.operator_suite("Mul")
    export(session, [case for case in cases if not case.forged], tmp_path / "v")
    assert read_json(tmp_path / "v/manifest.json")["version"] == 1


def test_a_whole_suite_follows_the_schema(tmp_path):
    check_schema(export_suite(tmp_path / "v", "Div"))


@pytest.mark.parametrize("field", ["bn254", "goldilocks", "babybear"])
def test_a_fraction_becomes_that_quotient_in_the_targets_field(session, tmp_path, field):
    export(
        session, [THIRD], tmp_path / "v", target="circom", field=field, signals=["q=op.quotient"]
    )
    (quotient,) = read_json(tmp_path / "v/circom/case_0/input.json")["q"]
    assert 3 * int(quotient) % prime_field(field).prime == 1
    assert verify(tmp_path / "v") == 1


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"target": "circom"}, [True, True, True]),
        ({"target": "circom", "field": "goldilocks"}, [True, True, False]),
        ({"target": "noir", "signed": True}, [False, True, False]),
    ],
)
def test_a_forgery_that_a_tool_cannot_be_handed_is_left_out(session, tmp_path, options, kept):
    huge = Case(FEED, reject="range", forged={"a": [2**70]})
    export(session, [THIRD, WIDE, huge], tmp_path / "v", signals=["a", "op.quotient"], **options)
    assert [bool(place) for place in places(tmp_path / "v", options["target"])] == kept
    assert verify(tmp_path / "v") == 3


def test_cairos_types_rule_them_out(tmp_path):
    folder = export_suite(tmp_path / "v", "Mul", "orion", target="cairo")
    for case, place in zip(VectorFolder(folder), places(folder, "cairo"), strict=True):
        assert (place is None) == (case.reject == "range")


def test_an_overflow_hands_in_its_exact_result_even_beyond_128_bits(tmp_path):
    options = {"target": "circom", "signals": ["a", "b", "y"], "signed": True}
    folder = export_suite(tmp_path / "v", "Add", dtype=ft.fixed_format(64, 128), **options)
    overflows = [case.id for case in VectorFolder(folder) if case.reject == "overflow"]
    given = [read_json(folder / f"circom/case_{name}/input.json") for name in overflows]
    sums = [(int(x["a"][0]) + int(x["b"][0]), int(x["y"][0])) for x in given]
    assert all(exact == handed for exact, handed in sums) and max(sums)[1] > 2**128


@pytest.mark.parametrize(
    ("forged", "message"),
    [
        (None, "every forged value lies within its type"),
        ({"y": [2**16 - 1], "op.remainder": [2**200]}, "every forged value lies within its type"),
        ({"y": [Fraction(4, 2)]}, "every forged value lies within its type"),
        ({"a": [1], "y": [2**16]}, "forges the input 'a' within its type"),
        ({"z": [2**16]}, "'z', which is no hint or tensor"),
        ({"y": [[2**16]]}, r"in the shape \[1, 1\], not \[1\]"),
    ],
)
def test_a_case_that_might_be_right_is_refused(session, tmp_path, forged, message):
    with pytest.raises(MismatchError, match=message):
        export(session, [Case(FEED, reject="range", forged=forged)], tmp_path / "v")


def test_an_overflow_cannot_forge_its_inputs_away(session, tmp_path):
    case = Case({"a": [200], "b": [200]}, reject="overflow", forged={"a": [1]})
    with pytest.raises(MismatchError, match="cannot forge the input 'a'"):
        export(session, [case], tmp_path / "v")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forged": {"y": [1]}}, "go with the reason"),
        ({"forged": {"y": [1.5]}, "reject": "range"}, "integers or Fractions"),
        ({"forged": {"y": [[1], [2, 3]]}, "reject": "range"}, "integers or Fractions"),
        ({"outputs": {"y": np.ones(1)}, "reject": "range"}, "all false values go among"),
    ],
)
def test_a_malformed_case_is_refused(options, message):
    with pytest.raises(ft.FixtensorError, match=message):
        Case(FEED, **options)


@pytest.mark.parametrize(
    ("name", "old", "new", "status", "message"),
    [
        ("manifest.json", '"version": 3', '"version": 1', 2, "does not belong in a version"),
        ("cases.jsonl", '["3"]', '["0"]', 2, "not positive"),
        ("cases.jsonl", '["3"]', '["3","3"]', 2, "do not make the shape"),
        ("cases.jsonl", '["3"]', "[3]", 2, "not an integer written as"),
        ("cases.jsonl", '["3"]', '["1"]', 1, "within its type"),
    ],
)
def test_a_damaged_folder_is_refused(session, tmp_path, name, old, new, status, message):
    export(session, [THIRD], tmp_path / "v")
    folder = edited(tmp_path / "v", name, old, new)
    result = fixtensor("verify", folder, status=status)
    assert message in result.stdout + result.stderr


def test_version_3_needs_a_forged_value(session, tmp_path):
    export(session, [FEED], tmp_path / "v")
    with pytest.raises(ft.FixtensorError, match="no case has 'forged'"):
        verify(edited(tmp_path / "v", "manifest.json", '"version": 1', '"version": 3'))


def test_diff_compares_them(session, tmp_path):
    for name in "ab":
        export(session, [THIRD], tmp_path / name)
    other = edited(tmp_path / "b", "cases.jsonl", '["3"]', '["7"]')
    assert "the forged 'op.quotient'" in fixtensor("diff", tmp_path / "a", other, status=1).stdout
