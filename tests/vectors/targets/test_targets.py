import re
import tomllib
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import fixtensor as ft
from fixtensor.proofs.signals import chosen_sources, new_identifier
from fixtensor.vectors import Case, VectorFolder, export, prime_field, verify
from fixtensor.vectors.targets.tools import target_names
from support.circuits import GEMM_SIGNALS, export_dense_relu, export_suite, read_json
from support.models import make_model

pytestmark = pytest.mark.filterwarnings("ignore:.*rounds in its own way")

BN254 = prime_field("bn254").prime
X = np.float32([[1.5, -0.25]])


def negated(folder, target, name="x", x=X, dtype=ft.FP16x16, case_id="", **options):
    model = make_model([helper.make_node("Neg", [name], ["y"], "neg")], {name: x}, ["y"])
    export(
        ft.Session(model, dtype), [Case({name: x}, id=case_id)], folder, target=target, **options
    )
    return folder / target


def test_circom_gets_residues_and_nothing_else(tmp_path):
    case = negated(tmp_path / "v", "circom") / "case_0"
    assert read_json(case / "input.json") == {"x": [["98304", str(BN254 - 16384)]]}
    outputs = {"y": [[str(BN254 - 98304), "16384"]]}
    assert read_json(case / "expected.json") == {
        "verdict": "accept",
        "flags": [],
        "outputs": outputs,
    }


@pytest.mark.parametrize(("signed", "text"), [(False, str(BN254 - 16384)), (True, "-16384")])
def test_noir_gets_nested_strings(tmp_path, signed, text):
    path = negated(tmp_path / "v", "noir", signed=signed) / "case_0/Prover.toml"
    assert tomllib.loads(path.read_text()) == {"x": [["98304", text]]}


def test_ezkl_gets_little_endian_felts(tmp_path):
    ((first, second),) = read_json(negated(tmp_path / "v", "ezkl") / "case_0/input.json")[
        "input_data"
    ]
    assert first == "008001" + "0" * 58
    assert int.from_bytes(bytes.fromhex(second), "little") == BN254 - 16384


def test_cairo_gets_arguments_serde_and_a_node_test(tmp_path):
    folder = negated(tmp_path / "v", "cairo")
    assert (folder / "case_0/args.txt").read_text() == "[1 2] [98304 0 16384 1]\n"
    felts = [int(felt, 16) for felt in read_json(folder / "case_0/inputs.serde.json")]
    assert felts == [2, 1, 2, 2, 98304, 0, 16384, 1]
    assert (folder / "tests/nodes.cairo").read_text() == "mod neg_case_0;\n"
    assert "let y_0 = input_0.neg();" in (folder / "tests/nodes/neg_case_0.cairo").read_text()
    output = (folder / "tests/nodes/neg_case_0/output_0.cairo").read_text()
    assert "data.append(FP16x16 { mag: 98304, sign: true });" in output


@pytest.mark.parametrize(("target", "own"), [("ezkl", "ezkl"), ("cairo", "orion")])
def test_a_tool_with_its_own_arithmetic_warns_of_any_other(tmp_path, target, own):
    with pytest.warns(ft.FixtensorWarning, match=f"--arithmetic {own}"):
        export_dense_relu(tmp_path / "a", "floor", target=target)
    with warnings.catch_warnings(action="error"):
        export_dense_relu(tmp_path / "b", own, target=target)


def test_signals_are_chosen_renamed_and_transposed(tmp_path):
    signals = {"in": "x", "weights": "w.T", "bias": "b", "q": "h", "r": "dense.remainder"}
    expect = ["negative=relu.is_negative", "dense.numerator"]
    export_dense_relu(tmp_path / "v", target="circom", signals=signals, expect=expect, signed=True)
    case = tmp_path / "v/circom/case_0"
    given, outputs = read_json(case / "input.json"), read_json(case / "expected.json")["outputs"]
    assert (list(given), list(outputs)) == (list(signals), ["negative", "dense_numerator"])
    x, weights, bias, q, r = (np.array(values).astype(int) for values in given.values())
    sums = x @ weights.T + bias * 65536
    assert (sums == q * 65536 + r).all()
    assert (np.array(outputs["dense_numerator"]).astype(int) == sums).all()
    assert (np.array(outputs["negative"]).astype(int) == (q < 0)).all()


@pytest.mark.parametrize("target", target_names())
def test_exports_verify_and_repeat_byte_for_byte(tmp_path, target):
    sums = [
        (export_dense_relu(tmp_path / n, target=target) / "SHA256SUMS").read_text() for n in "ab"
    ]
    assert sums[0] == sums[1]
    assert f"{target}/case_3/expected.json" in sums[0]
    assert verify(tmp_path / "a") == 4


@pytest.mark.parametrize("target", target_names())
def test_a_name_becomes_neither_a_path_nor_code(tmp_path, target):
    name = '../x"]\nevil = 1; }'
    folder = negated(tmp_path / "v", target, name, case_id=f"../../{name}")
    assert [path.name for path in tmp_path.iterdir()] == ["v"]
    for path in folder.rglob("*"):
        assert re.fullmatch(r"\w+(\.\w+)*", path.name, re.ASCII)
        assert path.is_dir() or path.name == "signals.json" or "evil = 1" not in path.read_text()


@given(
    st.lists(
        st.text("aA1_./é\n ") | st.sampled_from(["a", "A", "a.1", "a_1", "1", "_", "if"]),
        max_size=12,
    )
)
def test_identifiers_are_safe_and_distinct_in_any_case(texts):
    taken = {"if"}
    names = [new_identifier(text, taken) for text in texts]
    assert all(re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,63}", name) for name in names)
    assert len({"if", *(name.lower() for name in names)}) == len(names) + 1


def test_a_keyword_is_avoided_and_a_given_name_is_kept(tmp_path):
    assert list(read_json(negated(tmp_path / "v", "circom", "input") / "case_0/input.json")) == [
        "input_1"
    ]
    assert chosen_sources(["a.b", "a_b=c"]) == {"a_b_1": "a.b", "a_b": "c"}


@pytest.mark.parametrize("target", target_names())
def test_nan_is_refused(tmp_path, target):
    feed = {"x": np.float32([1, np.nan])}
    session = ft.Session(
        make_model([helper.make_node("Identity", ["x"], ["y"])], feed, ["y"]), ft.FP16x16
    )
    with pytest.raises(ft.FixtensorError, match=r"'x' holds NaN at index \[1\]"):
        export(session, [feed], tmp_path / "v", target=target)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("halo2", {}, "unknown target"),
        ("json", {"signals": ["x"]}, "choose its tool"),
        ("ezkl", {"field": "vesta"}, "bn254 alone"),
        ("cairo", {"signed": True}, "one way"),
        ("cairo", {"dtype": "f12w30"}, "Orion has no format"),
        ("cairo", {"x": np.array([2**31])}, "does not fit Orion's i32"),
        ("noir", {"dtype": ft.FP64x64, "signed": True}, "does not fit an i64"),
        ("circom", {"signals": ["z"]}, "no tensor or hint 'z'; there are 'x', 'y'"),
        ("circom", {"signals": ["a b=x"]}, "cannot name a signal"),
        ("circom", {"signals": ["a=x", "a=y"]}, "two signals"),
    ],
)
def test_what_a_tool_could_not_read_is_refused(tmp_path, target, options, message):
    with pytest.raises(ft.FixtensorError, match=message):
        negated(tmp_path / "v", target, **options)
    assert not list(tmp_path.iterdir())


def test_a_forgery_is_left_out_unless_it_lies_in_a_chosen_signal(tmp_path):
    folder = export_suite(
        tmp_path / "v", "Mul", target="circom", signals=["a", "b", "op.remainder"], expect=[]
    )
    places = read_json(folder / "circom/signals.json")["cases"]
    left_out = {case.flags[-1] for case in VectorFolder(folder) if places[case.id] is None}
    assert left_out == {"off-by-one", "lone-quotient", "wrong-numerator"}


def test_rejected_cases_satisfy_the_equation_that_a_careless_circuit_checks(tmp_path):
    folder = export_suite(
        tmp_path / "v", "Gemm", target="circom", signals=GEMM_SIGNALS, signed=True
    )
    for case in VectorFolder(folder):
        given = read_json(folder / f"circom/case_{case.id}/input.json")
        x, w, b, q, r = (np.vectorize(int, [object])(values) for values in given.values())
        flag = case.flags[-1]
        breaks_equation = flag in ("off-by-one", "lone-quotient", "wrong-numerator")
        assert ((x @ w + b * 65536 - q * 65536 - r) % BN254).any() == breaks_equation
        assert ((r >= 0) & (r < 65536)).all() == (flag != "shifted-quotient")
        assert (abs(q) <= 2**32 - 2).all() == (flag not in ("overflow", "field-quotient"))


def test_a_case_with_no_result_gets_zeros_for_what_it_lacks(tmp_path):
    folder = export_suite(
        tmp_path / "v", "Div", target="circom", signals=["b", "y", "op.remainder"]
    )
    case = next(case for case in VectorFolder(folder) if case.reject == "domain")
    place = folder / f"circom/case_{case.id}"
    assert read_json(place / "input.json") == {"b": ["0"], "y": ["0"], "op_remainder": ["0"]}
    assert read_json(place / "expected.json")["verdict"] == "reject"
