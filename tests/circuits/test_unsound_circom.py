"""Circuits in Circom pass their suites, and fail them with any one line of constraints left out."""

import re
from pathlib import Path

import pytest

import fixtensor as ft
from support.circuits import NODE_MODULES, export_suite, needs_node, outcomes, run

pytestmark = [pytest.mark.circuits, needs_node]

PRELUDE = """pragma circom 2.1.0;
include "bitify.circom";
template NotNegative() {
    signal input value;
    _ <== Num2Bits(70)(value);
}
"""

# A line that can be left out ends with the flag of the cases that then get through.
RELU = """template Main() {
    signal input a[1], is_negative[1];
    signal output y[1];
    NotNegative()(2 ** 32 - 2 + a[0]);  // outside-format
    NotNegative()(2 ** 32 - 2 - a[0]);  // outside-format
    is_negative[0] * (is_negative[0] - 1) === 0;  // non-binary-sign
    NotNegative()((1 - 2 * is_negative[0]) * a[0] - is_negative[0]);  // flipped-sign
    y[0] <== (1 - is_negative[0]) * a[0];
}"""

DIV = """template Main() {
    signal input a[1], b[1], q[1], r[1];
    signal output y[1];
    var largest = 2 ** 32 - 2;
    _ <== Num2Bits(33)(2 ** 32 + a[0]);  // outside-format
    signal bits[34] <== Num2Bits(34)(2 ** 33 + b[0]);
    signal sign <== 2 * bits[33] - 1;
    signal divisor <== sign * b[0];
    signal numerator <== sign * a[0] * 2 ** 16;
    NotNegative()(largest - divisor);  // outside-format
    numerator === q[0] * divisor + r[0];  // lone-quotient wrong-numerator
    NotNegative()(r[0]);  // shifted-quotient
    NotNegative()(divisor - 1 - r[0]);  // shifted-quotient domain
    NotNegative()(largest + q[0]); NotNegative()(largest - q[0]);  // field-quotient overflow
    y[0] <== q[0];
}"""

CIRCUITS = {
    "Relu": (RELU, ["a", "is_negative=op.is_negative"]),
    "Div": (DIV, ["a", "b", "q=op.quotient", "r=op.remainder"]),
}
OMISSIONS = [
    pytest.param(name, line[0], line[1].split(), id=f"{name}-{number}")
    for name, (source, _) in CIRCUITS.items()
    for number, line in enumerate(re.finditer(r".*// (.*)", source))
]


@pytest.fixture(scope="module")
def suites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suites")
    return {
        name: export_suite(folder / name, name, target="circom", signals=signals)
        for name, (_, signals) in CIRCUITS.items()
    }


def compiled(folder, source):
    (folder / "main.circom").write_text(f"{PRELUDE}{source}\ncomponent main = Main();\n")
    for name in ("bitify", "comparators", "aliascheck", "compconstant", "binsum"):
        library = NODE_MODULES / f"circomlib/circuits/{name}.circom"
        (folder / library.name).write_text(library.read_text())
    run("circom2", "main.circom", "--r1cs", "--wasm", "--sym", "--O1", cwd=folder)
    return folder / "main_js/main.wasm"


def verdicts_of(folder, source, suite):
    script, made = Path(__file__).with_name("make_witnesses.cjs"), folder / "witnesses"
    made.mkdir()
    run("node", script, compiled(folder, source), suite / "circom", made)
    return ft.vectors.diff_witnesses(suite, made, sym=folder / "main.sym")


@pytest.mark.parametrize("name", CIRCUITS)
def test_the_whole_circuit_passes(tmp_path, suites, name):
    verdicts = verdicts_of(tmp_path, CIRCUITS[name][0], suites[name])
    assert verdicts.passed, str(verdicts)


@pytest.mark.parametrize(("name", "line", "flags"), OMISSIONS)
def test_a_missing_line_lets_its_forgeries_through(tmp_path, suites, name, line, flags):
    verdicts = verdicts_of(tmp_path, CIRCUITS[name][0].replace(line, ""), suites[name])
    cases = ft.vectors.VectorFolder(suites[name])
    assert {x.flags[-1] for x in cases if x.id in verdicts.wrongly_accepted} == set(flags)
    assert not verdicts.wrongly_rejected


@pytest.mark.parametrize(
    ("name", "omitted", "flag"),
    [("Relu", r".*-sign\n", "flipped-sign"), ("Div", r".*numerator ===.*\n", "lone-quotient")],
)
def test_snarkjs_accepts_a_false_output_of_an_unsound_circuit(
    tmp_path, suites, name, omitted, flag
):
    """A Relu with a free sign, and a Div without its equation: the constraints themselves hold."""
    wasm = compiled(tmp_path, re.sub(omitted, "", CIRCUITS[name][0]))
    found = outcomes(["circom/check.mjs", tmp_path / "main.r1cs", wasm], suites[name], "circom")
    forged = [case for case, words in found.items() if flag in case.flags and words == "accept"]
    session = ft.vectors.VectorFolder(suites[name]).session
    assert any(case.outputs["y"] != session.run(None, case.inputs)[0] for case in forged)
    assert all(words == "accept" for case, words in found.items() if not case.reject)
