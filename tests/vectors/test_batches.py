"""Verifying cases as a batch finds all that verifying each alone would."""

import json

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.vectors import MismatchError, export, verify
from fixtensor.vectors.checking import batches
from support.graphs import parsed

ROWS = np.arange(100.0).reshape(50, 2)


def exported(folder, node):
    session = ft.Session(parsed(f"g (float[N,2] x) => (float[N,2] y) {{ {node} }}"), ft.FP16x16)
    export(session, [{"x": row[None]} for row in ROWS], folder)
    (folder / "SHA256SUMS").unlink()
    return session


def rewrite(folder, change):
    cases = list(map(json.loads, (folder / "cases.jsonl").read_text().splitlines()))
    change(cases)
    (folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))


def test_independent_rows_run_together(tmp_path, monkeypatch):
    exported(folder := tmp_path / "v", "y = Neg(x)")
    rows, check, done = [], batches.check_case, []
    monkeypatch.setattr(
        batches, "check_case", lambda *x: rows.append(len(x[1].inputs["x"])) or check(*x)
    )
    assert verify(folder, progress=done.append) == sum(done) == 50
    assert rows == [1, 49]


@pytest.mark.parametrize(("member", "value"), [("raw", ["0", "0"]), ("dtype", "FP32x32")])
def test_a_false_case_is_named_before_a_later_line_that_is_damaged(tmp_path, member, value):
    def change(cases):
        cases[40]["outputs"]["y"][member] = value
        del cases[45]["inputs"]

    exported(folder := tmp_path / "v", "y = Neg(x)")
    rewrite(folder, change)
    with pytest.raises(MismatchError, match=r"case '40': .*output 'y'"):
        verify(folder)


def test_results_that_only_a_batch_would_give_are_refused(tmp_path):
    session = exported(folder := tmp_path / "v", "y = Softmax<axis = 0>(x)")
    assert verify(folder) == 50

    def change(cases):
        for case, row in zip(cases[1:], session.run(None, {"x": ROWS[1:]})[0].raw, strict=True):
            case["outputs"]["y"]["raw"] = list(map(str, row))

    rewrite(folder, change)
    with pytest.raises(MismatchError, match="case '1'"):
        verify(folder)


def test_two_numbers_in_one_string_are_no_integer(tmp_path):
    exported(folder := tmp_path / "v", "y = Neg(x)")
    rewrite(folder, lambda cases: cases[0]["inputs"]["x"].update(raw=["0,65536"]))
    with pytest.raises(ft.FixtensorError, match="not an integer"):
        verify(folder)
