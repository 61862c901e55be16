"""circom and snarkjs judge our vectors."""

import re

import pytest

import fixtensor as ft
from support.circuits import (
    EXAMPLES,
    GEMM_SIGNALS,
    MODEL_SIGNALS,
    NODE_MODULES,
    export_dense_relu,
    export_suite,
    needs_node,
    outcomes,
    run,
    walk_through,
    wrongly_accepted,
)

pytestmark = [pytest.mark.circuits, needs_node]

SOURCES = {
    "dense_relu.circom": EXAMPLES / "circom/dense_relu.circom",
    "layers.circom": EXAMPLES / "circom/layers.circom",
    **{
        f"circomlib/circuits/{name}.circom": NODE_MODULES / f"circomlib/circuits/{name}.circom"
        for name in ("bitify", "comparators", "aliascheck", "compconstant", "binsum")
    },
}

# A layer that works out its own quotients, and adds half a unit where the vectors do not.
ROUNDS_HALF_UP = """pragma circom 2.1.0;
include "layers.circom";
template Layer() {
    signal input x[3], w[3][2], b[2];
    signal output y[2];
    signal h[2], products[3][2];
    for (var j = 0; j < 2; j++) {
        var sum = b[j] * 2 ** 16 + 2 ** 15;
        for (var i = 0; i < 3; i++) {
            products[i][j] <== x[i] * w[i][j];
            sum += products[i][j];
        }
        h[j] <-- ((sum + 2 ** 80) >> 16) - 2 ** 64;
        Rescale(16, 32)(sum, h[j], sum - h[j] * 2 ** 16);
        y[j] <== Relu(32)(h[j]);
    }
}
component main = Layer();
"""


def compiled(folder, edit=lambda source: source, main=None):
    """With no simplification, so that edits to constraints leave the witness's layout alone."""
    for name, path in SOURCES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(edit(path.read_text()))
    if main:
        (folder / "dense_relu.circom").write_text(main)
    run("circom2", "dense_relu.circom", "--r1cs", "--wasm", "--sym", "--O0", cwd=folder)
    return folder


def judged(circuit, generator, folder):
    files = circuit / "dense_relu.r1cs", generator / "dense_relu_js/dense_relu.wasm"
    return outcomes(["circom/check.mjs", *files], folder, "circom")


def without_equations(source):
    return re.sub(r"(?m)^.*===.*;.*$", "", source)


@pytest.fixture(scope="module")
def circuit(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("circuit"))


@pytest.fixture(scope="module")
def cheat(tmp_path_factory):
    """A generator that asserts nothing, so that only `wtns check` can reject its witnesses."""
    return compiled(tmp_path_factory.mktemp("cheat"), without_equations)


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite") / "gemm"
    return export_suite(folder, "Gemm", target="circom", signals=GEMM_SIGNALS, expect=[])


def test_the_walk_through():
    printed = walk_through("circom", blocks=2)
    assert "WITNESS IS CORRECT" in printed
    assert "the witness matches in y, w, b, x, dense.quotient, dense.remainder" in printed


@pytest.mark.parametrize("signed", [False, True])
def test_a_models_cases_are_accepted_with_their_outputs(circuit, tmp_path, signed):
    folder = export_dense_relu(
        tmp_path / "v", target="circom", signals=MODEL_SIGNALS, signed=signed
    )
    assert list(judged(circuit, circuit, folder).values()) == ["accept"] * 4


def test_the_constraints_give_each_case_its_verdict(circuit, cheat, suite):
    found = judged(circuit, cheat, suite)
    assert {case.reject for case in found} == {None, "overflow", "output", "hint", "range"}
    for case, words in found.items():
        assert words == ("reject (a constraint fails)" if case.reject else "accept"), case.comment


@pytest.mark.parametrize(
    ("check", "reasons"),
    [("_ <== Num2Bits(F)(remainder);", {"hint"}), ("InRange(W)(quotient);", {"overflow", "range"})],
)
def test_the_suite_exposes_a_missing_range_check(tmp_path, suite, check, reasons):
    def unsound(source):
        # Relu's own decomposition would catch most overflows.
        return source.replace(check, "").replace("Relu(W)(q[j])", "q[j]")

    circuit = compiled(tmp_path, unsound)
    assert wrongly_accepted(judged(circuit, circuit, suite)) == reasons


def test_diff_names_a_planted_rounding_fault(tmp_path):
    circuit = compiled(tmp_path / "faulty", main=ROUNDS_HALF_UP)
    folder = export_dense_relu(tmp_path / "v", target="circom", signals=["x", "w", "b"])
    wasm, witness = circuit / "dense_relu_js/dense_relu.wasm", tmp_path / "w.wtns"
    run("snarkjs", "wtns", "calculate", wasm, folder / "circom/case_0/input.json", witness)
    run("snarkjs", "wtns", "check", circuit / "dense_relu.r1cs", witness)
    run("snarkjs", "wtns", "export", "json", witness, tmp_path / "w.json")

    for path in (witness, tmp_path / "w.json"):
        found = ft.vectors.diff_witness(folder, path, sym=circuit / "dense_relu.sym")
        first = found.difference
        assert (found.case, first.node, first.source, first.index) == ("0", "dense", "h", (0, 1))
        assert first.found == first.expected + 1
        assert "rounding=half_up" in first.explanations
