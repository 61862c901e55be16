"""Noir's compiler and executor judge our vectors."""

import shutil

import pytest

from support.circuits import (
    EXAMPLES,
    GEMM_SIGNALS,
    export_suite,
    needs_node,
    outcomes,
    walk_through,
    wrongly_accepted,
)

pytestmark = [pytest.mark.circuits, needs_node]


def project(folder, source):
    (folder / "src").mkdir(parents=True)
    shutil.copy(EXAMPLES / "noir/Nargo.toml", folder)
    (folder / "src/main.nr").write_text(source)
    return folder


def judged(circuit, folder):
    return outcomes(["noir/execute.mjs", circuit], folder, "noir")


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite") / "gemm"
    return export_suite(folder, "Gemm", target="noir", signals=GEMM_SIGNALS, expect=[])


def test_the_walk_through():
    printed = walk_through("noir", blocks=1)
    assert " accept" in printed and " reject (a constraint fails)" in printed


def test_the_constraints_give_each_case_its_verdict(suite):
    found = judged(EXAMPLES / "noir", suite)
    assert {case.reject for case in found} == {None, "overflow", "output", "hint", "range"}
    for case, words in found.items():
        assert words == ("reject (a constraint fails)" if case.reject else "accept"), case.comment


def test_the_suite_exposes_missing_range_checks(tmp_path, suite):
    source = (EXAMPLES / "noir/src/main.nr").read_text()
    for check in ("remainder.assert_max_bit_size::<16>();", "assert_in_range(quotient);"):
        source = source.replace(check, "")
    found = judged(project(tmp_path, source), suite)
    assert wrongly_accepted(found) == {"hint", "overflow", "range"}


def test_signed_values_go_into_and_come_out_of_i64(tmp_path):
    source = """
    fn main(a: [i64; 1], b: [i64; 1]) -> pub [i64; 1] {
        let y = (a[0] * b[0]) >> 8;
        for value in [a[0], b[0], y] {
            assert((value < 65535) & (value > -65535));
        }
        [y]
    }"""
    folder = export_suite(tmp_path / "v", "Mul", dtype="f8w16", target="noir", signed=True)
    found = judged(project(tmp_path / "p", source), folder)
    for case, words in found.items():
        assert words.split()[0] == ("reject" if case.reject else "accept"), case.comment
