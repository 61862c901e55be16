"""`diff` with the witnesses of a whole suite."""

import json

import pytest

import fixtensor as ft
from fixtensor.vectors import diff_witness, diff_witnesses
from support.circuits import export_suite, read_json
from support.cli import fixtensor

LARGEST = 2**16 - 2


def exported(folder, **options):
    options = {"dtype": "f8w16", "target": "circom", "signed": True, **options}
    return export_suite(folder, "Mul", "floor", **options)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """For a circuit that works out its own result."""
    return exported(tmp_path_factory.mktemp("plain") / "v")


@pytest.fixture(scope="module")
def hinted(tmp_path_factory):
    signals = ["a", "b", "q=op.quotient", "r=op.remainder"]
    return exported(tmp_path_factory.mktemp("hinted") / "v", signals=signals)


def in_range(*values):
    return max(map(abs, values)) <= LARGEST


def floor(a, b):
    return a * b >> 8 if in_range(a, b, a * b >> 8) else None


def witnesses(folder, circuit, made, name="{}.json"):
    """The circuit is a function of its input signals. It returns y, or None to reject them."""
    for place in (folder / "circom").glob("case_*"):
        inputs = {key: int(x) for key, (x,) in read_json(place / "input.json").items()}
        if (y := circuit(**inputs)) is not None:
            (path := made / name.format(place.name)).parent.mkdir(exist_ok=True)
            path.write_text(json.dumps([str(y)]))
    return made


def flags_of(folder, ids):
    return {case.flags[-1] for case in ft.vectors.VectorFolder(folder) if case.id in ids}


@pytest.mark.parametrize("name", ["{}.json", "{}/public.json"])
def test_a_circuit_that_answers_forged_outputs_with_the_truth_passes(plain, tmp_path, name):
    verdicts = diff_witnesses(plain, witnesses(plain, floor, tmp_path, name))
    assert verdicts.passed
    assert "off-by-one" in flags_of(plain, [x.case for x in verdicts.comparisons])
    assert "0 wrongly accepted" in fixtensor("diff", plain, tmp_path).stdout


def test_a_witness_of_a_case_without_a_result_is_wrongly_accepted(plain, tmp_path):
    verdicts = diff_witnesses(plain, witnesses(plain, lambda a, b: a * b >> 8, tmp_path))
    assert flags_of(plain, verdicts.wrongly_accepted) == {"overflow", "outside-format"}
    printed = fixtensor("diff", plain, tmp_path, status=1).stdout
    assert "must be rejected, but has a witness: a is one unit too far (overflow)" in printed


def test_a_witness_of_a_false_hint_is_wrongly_accepted_though_it_shows_none(hinted, tmp_path):
    def without_equation(a, b, q, r):
        return q if in_range(a, b, q) and 0 <= r < 256 else None

    verdicts = diff_witnesses(hinted, witnesses(hinted, without_equation, tmp_path))
    assert flags_of(hinted, verdicts.wrongly_accepted) == {"lone-quotient", "wrong-numerator"}
    assert not verdicts.passed and not any(x.difference for x in verdicts.comparisons)


def test_a_witness_with_the_forged_output_is_wrongly_accepted(plain, tmp_path):
    case = next(x for x in ft.vectors.VectorFolder(plain) if x.reject == "output")
    path = witnesses(plain, floor, tmp_path) / f"case_{case.id}.json"
    path.write_text(json.dumps(case.outputs["y"].raw.tolist()))
    assert list(diff_witnesses(plain, tmp_path).wrongly_accepted) == [case.id]


def test_a_valid_case_needs_a_witness(plain, tmp_path):
    (witnesses(plain, floor, tmp_path) / "case_3.json").unlink()
    assert diff_witnesses(plain, tmp_path).wrongly_rejected == ("3",)
    assert "case '3' is valid, but has no" in fixtensor("diff", plain, tmp_path, status=1).stdout


def test_all_the_witnesses_leave_one_rounding_where_the_first_leaves_several(plain, tmp_path):
    def half_up(a, b):
        return (a * b + 128) >> 8 if floor(a, b) is not None else None

    verdicts = diff_witnesses(plain, witnesses(plain, half_up, tmp_path))
    first = next(x for x in verdicts.comparisons if x.difference)
    alone = diff_witness(plain, tmp_path / f"case_{first.case}.json", case=first.case)
    assert len(alone.difference.explanations) > 1
    assert first.difference.explanations == ("rounding=half_up",)
    printed = fixtensor("diff", plain, tmp_path, status=1).stdout
    assert printed == f"{verdicts}\n" and " more\nmatches rounding=half_up" in printed


def test_a_cause_must_fit_the_witnesses_that_are_right_too(plain, tmp_path):
    def with_one_fault(a, b):
        return 0 if (a, b) == (-1, 1) else floor(a, b)

    verdicts = diff_witnesses(plain, witnesses(plain, with_one_fault, tmp_path))
    assert str(verdicts).endswith("no other arithmetic or layout explains it")


def test_witnesses_without_the_output_do_not_pass(plain, tmp_path):
    for case in (x for x in ft.vectors.VectorFolder(plain) if not x.reject):
        document = {"a": case.inputs["a"].raw.tolist()}
        (tmp_path / f"case_{case.id}.json").write_text(json.dumps(document))
    with pytest.warns(ft.FixtensorWarning, match="cannot pass"):
        assert not diff_witnesses(plain, tmp_path).passed
    assert "lacks values of the output 'y'" in fixtensor("diff", plain, tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"witness.json": "[0]"}, (), "holds no witness"),
        ({"case_0.json": "[0]", "case_999.json": "[0]"}, (), "case_999.json is of no case"),
        ({"case_0.json": "[0]", "case_0.wtns": ""}, (), "witnesses of one case"),
        ({"case_0.json": ""}, (), "neither a .wtns file nor JSON"),
        ({"case_0.json": "[0]"}, ("--case", "0"), "--case goes with one witness"),
    ],
)
def test_a_folder_that_cannot_be_judged_is_refused(plain, tmp_path, files, options, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert message in fixtensor("diff", plain, tmp_path, *options, status=2).stderr
