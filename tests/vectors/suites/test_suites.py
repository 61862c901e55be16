import hashlib
import itertools
from fractions import Fraction

import gmpy2
import numpy as np
import onnx
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.arithmetic import ROUNDINGS
from fixtensor.ops.registry import EXACT, ORION_DOMAIN, all_operators
from fixtensor.ops.specifications.vision import SUPPRESSION
from fixtensor.runtime.sessions import model_of
from fixtensor.vectors import VectorFolder, export, lookup_table, operator_suite, verify
from fixtensor.vectors.checking.cases import check_case
from fixtensor.vectors.suites.draws import Draws
from support.oracle import ROUND, fractions, largest_raw

# Operators that round, and yet have no suite.
WITHOUT_SUITE = {
    "replaced by newer ones": "Scatter Upsample",
    "without real inputs": "BlackmanWindow HammingWindow HannWindow MelWeightMatrix",
    "random": "Multinomial RandomNormal RandomUniform",
    "conversions of containers": "CastMap DequantizePacked FeatureVectorizer TfIdfVectorizer",
    "models in themselves": "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor",
}

FORGERIES = {
    "division": {"shifted-quotient"},
    "sign": {"flipped-sign", "non-binary-sign"},
    "lookup": {"wrong-row"},
    "extreme": {"wrong-extreme"},
    "root": {"wrong-root"},
}

FORMULAS = {
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: a / b,
    "Gemm": lambda a, b, c: a @ b + c,
    "ReduceMean": lambda a: a.sum(keepdims=True) / a.size,
}


def arithmetic_operators():
    excused = " ".join(WITHOUT_SUITE.values()).split()
    rounding = {
        name
        for (domain, name), versions in all_operators().items()
        if domain != ORION_DOMAIN
        and not (versions[-1].is_vendors or versions[-1].result in (EXACT, SUPPRESSION))
    }
    return sorted(rounding - set(excused) | {"Add", "Sub", "Relu", "Less", "MaxPool", "ArgMax"})


@pytest.mark.parametrize("name", arithmetic_operators())
def test_every_arithmetic_operator_has_a_suite_whose_verdicts_hold(name):
    session, cases = operator_suite(name, random_cases=3)
    onnx.checker.check_model(model_of(session).serialised())
    assert {None, "output", "range"} <= {case.reject for case in cases}
    node = session.trace(cases[0].inputs).nodes[0]
    kinds = {hint.kind for hint in (*node.hints, *node.inner_hints.values())}
    flags = {flag for case in cases for flag in case.flags}
    for kind in kinds & FORGERIES.keys():
        assert FORGERIES[kind] & flags, kind
    for case in cases:
        check_case(session, case)


@pytest.mark.parametrize("dtype", [ft.FP8x23, ft.FP16x16, ft.FP64x64])
@pytest.mark.parametrize("name", FORMULAS)
def test_the_ties_alone_tell_the_five_roundings_apart(name, dtype):
    cases = [
        c for c in operator_suite(name, dtype).cases if not c.reject and "tie-" in str(c.flags)
    ]
    exact = [FORMULAS[name](*map(fractions, case.inputs.values())).ravel() for case in cases]
    scaled = np.concatenate(exact) * 2**dtype.frac_bits
    results = {rounding: [ROUND[rounding](x) for x in scaled] for rounding in ROUNDINGS}
    assert all(results[a] != results[b] for a, b in itertools.combinations(ROUNDINGS, 2))
    assert results["half_even"] == [raw for case in cases for raw in case.outputs["y"].raw.flat]


@pytest.mark.parametrize("name", FORMULAS)
def test_verdicts_and_flags_mean_what_they_say(name):
    largest = largest_raw(ft.FP16x16)
    for case in operator_suite(name, arithmetic="floor").cases:
        operands = list(map(fractions, case.inputs.values()))
        if case.reject == "domain":
            assert (name, operands[1].item()) == ("Div", 0)
            continue
        exact = FORMULAS[name](*operands).ravel() * 65536
        assert (case.reject == "overflow") == (abs(exact // 1) > largest).any()
        if case.outputs:
            assert abs(case.outputs["y"].raw.ravel() - exact // 1).sum() == bool(case.reject)
        ties = [x for x in exact if x % 1 == Fraction(1, 2)]
        assert "tie-negative" not in case.flags or ties[0] < 0
        assert "tie-positive" not in case.flags or ties[0] > 0
        if "cancellation" in case.flags:
            assert abs(operands[0]).max() > 65000
            assert abs(exact).max() < 8 * 65536


def test_limits_lie_on_both_sides_of_the_last_result():
    cases = [case for case in operator_suite("Add").cases if "limit" in case.flags]
    sums = {sum(int(x.raw[0]) for x in case.inputs.values()): case.reject for case in cases}
    for sign in (1, -1):
        assert (sums[sign * (2**32 - 2)], sums[sign * (2**32 - 1)]) == (None, "overflow")
    logs = {int(case.inputs["a"].raw[0]): case.reject for case in operator_suite("Log").cases[::-1]}
    assert (logs[1], logs[0], logs[-1]) == (None, "domain", "domain")


@pytest.mark.parametrize(("name", "arithmetic"), [("Gemm", "orion"), ("QuantizeLinear", "floor")])
def test_ties_are_found_in_rounded_products_and_in_quantisation(name, arithmetic):
    cases = operator_suite(name, arithmetic=arithmetic).cases
    assert {"tie-positive", "tie-negative"} <= {flag for case in cases for flag in case.flags}


def test_draws_follow_their_definition():
    draws = Draws("Mul/0")
    for count in range(3):
        digest = hashlib.shake_256(f"Mul/0/{count}".encode()).digest(10)
        assert draws.below(1000) == int.from_bytes(digest, "big") % 1000


def test_the_seed_and_attributes_count():
    def inputs(**options):
        return [case.inputs["a"].raw.tolist() for case in operator_suite("mul", **options).cases]

    assert inputs(seed=1) == inputs(seed=1) != inputs(seed=2)
    session, _ = operator_suite("leaky_relu", attributes={"alpha": 0.5})
    assert session.run(None, {"a": [-3.0]})[0].tolist() == [-1.5]
    _, cases = operator_suite("Gemm", attributes={"transB": 1})
    assert cases[0].inputs["b"].shape == (2, 3)


@pytest.mark.parametrize(
    ("name", "shapes", "shape"),
    [
        ("Relu", {"a": ()}, ()),
        ("ReduceSum", {"a": ()}, ()),
        ("Less", {"a": (1,), "b": (2, 2)}, (2, 2)),
        ("PRelu", {"a": (2, 3), "b": (3,)}, (2, 3)),
        ("Softmax", {"a": (2, 40)}, (2, 40)),
        ("MatMulInteger", {"a": (2, 3)}, (2, 2)),
        ("Conv", {"a": (1, 2, 3, 3), "b": (2, 2, 2, 2), "c": [2]}, (1, 2, 2, 2)),
    ],
)
def test_a_suite_can_have_other_shapes(tmp_path, name, shapes, shape):
    session, cases = operator_suite(name, shapes=shapes, random_cases=2)
    assert {name: cases[0].inputs[name].shape for name in shapes} == {
        name: tuple(sizes) for name, sizes in shapes.items()
    }
    assert cases[0].outputs["y"].shape == shape
    export(session, cases, tmp_path / "v")
    assert verify(tmp_path / "v") == len(cases)


def test_a_large_tensor_is_forged_from_its_first_element_to_its_last():
    cases = operator_suite("Neg", shapes={"a": (100,)}, random_cases=0).cases
    places = {int(abs(x.forged["a"]).argmax()) for x in cases if "outside-format" in x.flags}
    assert len(places) == 8 and {0, 99} <= places


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Nope", {}, "no ONNX operator"),
        ("Reshape", {}, "has no suite"),
        ("And", {}, "has no suite"),
        ("Gemm", {"attributes": {"gamma": 1}}, "no attribute 'gamma'"),
        ("Gemm", {"attributes": {"alpha": "x"}}, "of type FLOAT"),
        ("Gemm", {"attributes": {"transA": 0.5}}, "of type INT"),
        ("Gemm", {"attributes": {"alpha": float("nan")}}, "finite"),
        ("Gemm", {"shapes": {"d": (1,)}}, "no input 'd'; it has a, b, c"),
        ("CumSum", {"shapes": {"b": (1,)}}, "no input 'b'; it has a"),
        ("Gemm", {"shapes": {"a": (1, 0)}}, "positive sizes"),
        ("Gemm", {"shapes": {"a": 3}}, "positive sizes"),
        ("Gemm", {"shapes": {"a": "13"}}, "positive sizes"),
        ("Gemm", {"shapes": {"a": (1, 4)}}, "shape"),
        ("Relu", {"shapes": {"a": (2**40,)}}, "above the limit"),
        ("Gemm", {"random_cases": -1}, "a count"),
    ],
)
def test_a_suite_that_cannot_be_made_is_refused(name, options, message):
    with pytest.raises(ft.FixtensorError, match=message):
        operator_suite(name, **options)


def test_a_table_has_every_row_of_its_range(tmp_path):
    export(*lookup_table("Tanh", "-2.001", 2, "f6w12", step=2), tmp_path / "v", target="circom")
    (case,) = VectorFolder(tmp_path / "v")
    assert case.inputs["a"].raw.tolist() == list(range(-128, 129, 2))
    expected = [int(gmpy2.rint(gmpy2.tanh(gmpy2.mpfr(x) / 64) * 64)) for x in range(-128, 129, 2)]
    assert case.outputs["y"].raw.tolist() == expected
    assert verify(tmp_path / "v") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("Mul", 0, 1), "not a function of one number"),
        (("Shape", 0, 1, "f4w8"), "not a function of one number"),
        (("Exp", 1, 0), "lower end first"),
        (("Exp", 0, "inf"), "finite"),
        (("Exp", 0, 1, ft.FP64x64), "above the limit"),
    ],
)
def test_a_table_that_cannot_be_made_is_refused(arguments, message):
    with pytest.raises(ft.FixtensorError, match=message):
        lookup_table(*arguments)
