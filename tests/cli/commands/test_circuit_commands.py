"""The options of `vectors` that concern circuits, and `diff`."""

import json

import pytest

from fixtensor.vectors import VectorFolder
from support.circuits import read_json
from support.cli import DIGITS, SAMPLES, fixtensor


def test_a_suite_goes_to_a_target_and_diff_explains_a_wrong_output(tmp_path):
    folder, witness = tmp_path / "v", tmp_path / "w.json"
    signals = "--signal", "left=a", "--signal", "b", "--expect", "out=y"
    printed = fixtensor("vectors", "--op", "Mul", "-o", folder, "--target", "noir", *signals).stdout
    assert "widest accumulator: 48 bits and a sign, in node 'op'" in printed
    fixtensor("verify", folder)
    witness.write_text(json.dumps({"left": [-1], "b": [1], "out": [0]}))
    assert "the witness matches" in fixtensor("diff", folder, witness).stdout
    witness.write_text(json.dumps({"left": [-1], "b": [1], "out": [-1]}))
    first, cause = fixtensor("diff", folder, witness, status=1).stdout.splitlines()
    assert "node 'op', 'y' at index [0]: expected 0, found -1" in first
    assert cause == "matches rounding=floor"
    fixtensor("diff", folder, tmp_path / "absent.json", status=2)


def test_forgeries_that_no_signal_shows_are_counted(tmp_path):
    options = "--target", "circom", "--expect", ""
    printed = fixtensor("vectors", "--op", "Add", "-o", tmp_path / "v", *options).stdout
    assert "circom lacks 2 cases" in printed


def test_a_table_takes_negative_ends_and_attributes(tmp_path):
    options = "--table", "-1", "0.5", "--step", 2, "--attribute", "alpha=0.5", "--dtype", "f2w8"
    fixtensor("vectors", "--op", "LeakyRelu", "-o", tmp_path / "v", *options)
    (case,) = VectorFolder(tmp_path / "v")
    assert case.outputs["y"].raw.tolist() == [-2, -1, 0, 2]


def test_a_suite_takes_other_shapes(tmp_path):
    shapes = "--shape", "a=2,5", "--shape", "b=5x1"
    fixtensor("vectors", "--op", "MatMul", *shapes, "-o", tmp_path / "v")
    assert next(iter(VectorFolder(tmp_path / "v"))).outputs["y"].shape == (2, 1)


def test_a_field_that_is_too_small_exits_1_and_names_the_node(tmp_path):
    arguments = "vectors", DIGITS, SAMPLES, "--dtype", "FP16x16", "-o", tmp_path / "v", "--field"
    assert "(Conv): an accumulator" in fixtensor(*arguments, "m31", status=1).stderr
    assert not list(tmp_path.iterdir())


def test_the_seed_and_count_reach_the_suite(tmp_path):
    for name, seed in (("a", 1), ("b", 2)):
        fixtensor("vectors", "--op", "Neg", "-o", tmp_path / name, "--seed", seed, "--random", 2)
    assert len({(tmp_path / name / "cases.jsonl").read_text() for name in "ab"}) == 2
    assert read_json(tmp_path / "a/manifest.json")["cases"] == 19


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "either a MODEL"),
        ((DIGITS, "--op", "Mul"), "either a MODEL"),
        ((DIGITS, SAMPLES, "--seed", 1), "--seed goes with --op"),
        ((DIGITS, SAMPLES, "--shape", "a=2"), "--shape goes with --op"),
        (("--op", "Add", "--shape", "a=two"), "write it as"),
        (("--op", "Add", "--shape", "x=2"), "no input 'x'; it has a, b"),
        (("--op", "Exp", "--step", 2), "--step goes with --table"),
        (("--op", "Exp", "--batch-size", 2), "leave out --op or --batch-size"),
        (("--op", "Exp", "--field", 15), "not an odd prime"),
    ],
)
def test_options_that_do_not_fit_exit_2(tmp_path, arguments, message):
    assert message in fixtensor("vectors", *arguments, "-o", tmp_path / "v", status=2).stderr
