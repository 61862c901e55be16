import math
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from support import classical
from support.operators import Case, Row, onnx_runtime, reals, sizes, table
from support.oracle import rationals, rounded_raw
from support.recipes import FORMATS, ROOMY, amended, assert_bits, astride

ML = "ai.onnx.ml"
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]


def numbers(draw, count):
    """Without the ties of `reals`, at which a float32 oracle may pick another label."""
    return np.random.default_rng(draw(st.integers(0, 2**16))).uniform(-1, 1, count).tolist()


def rows(draw, features):
    return draw(reals((draw(sizes()), features), -2, 2))


def labels(draw, count):
    if draw(st.booleans()):
        return {"classlabels_strings": list("dcba")[:count]}
    return {"classlabels_ints": [9, 4, 7, 1][:count]}


def transform(draw, scores):
    # ONNX Runtime skips the softmax of a lone score.
    return draw(st.sampled_from(TRANSFORMS if scores > 1 else TRANSFORMS[:2]))


def linear_regressor(draw):
    features, targets = draw(sizes()), draw(sizes())
    name = transform(draw, targets) if targets > 1 else None
    # ONNX Runtime's SOFTMAX_ZERO of nothing but zeros is NaN.
    has_intercepts = name == "SOFTMAX_ZERO" or draw(st.booleans())
    return Case(
        rows(draw, features),
        coefficients=numbers(draw, features * targets),
        intercepts=numbers(draw, targets) if has_intercepts else None,
        targets=targets,
        post_transform=name,
    )


def linear_classifier(draw):
    features, scores = draw(sizes()), draw(sizes())
    return Case(
        rows(draw, features),
        outputs=2,
        coefficients=numbers(draw, features * scores),
        intercepts=numbers(draw, scores),
        post_transform=transform(draw, scores),
        **labels(draw, max(scores, 2)),
    )


def kernel(draw):
    parameters = [draw(st.sampled_from([0.3, 0.01])), *numbers(draw, 1), float(draw(sizes(2, 4)))]
    return {"kernel_type": draw(st.sampled_from(KERNELS)), "kernel_params": parameters}


def svm_regressor(draw):
    features, count = draw(sizes()), draw(sizes(0, 4))
    return Case(
        rows(draw, features),
        coefficients=numbers(draw, count or features),
        n_supports=count,
        one_class=draw(sizes(0, 1)),
        rho=numbers(draw, 1),
        support_vectors=numbers(draw, count * features) or None,
        **kernel(draw),
    )


def svm_classifier(draw):
    features, classes = draw(sizes()), draw(sizes(2, 4))
    counts, pairs = [draw(sizes(1, 3)) for _ in range(classes)], math.comb(classes, 2)
    platt = {"prob_a": numbers(draw, pairs), "prob_b": numbers(draw, pairs)}
    return Case(
        rows(draw, features),
        outputs=2,
        coefficients=numbers(draw, (classes - 1) * sum(counts)),
        rho=numbers(draw, pairs),
        support_vectors=numbers(draw, sum(counts) * features),
        vectors_per_class=counts,
        **kernel(draw),
        **labels(draw, classes),
        **(platt if draw(st.booleans()) else {"post_transform": transform(draw, pairs)}),
    )


def linear_svm_classifier(draw):
    features, classes = draw(sizes()), draw(sizes(3, 4))
    return Case(
        rows(draw, features),
        outputs=2,
        coefficients=numbers(draw, classes * features),
        rho=numbers(draw, 1),
        **kernel(draw),
        **labels(draw, classes),
    )


def any_transform(cases):
    """Those that ONNX Runtime skips too."""
    return lambda draw: amended(cases(draw), post_transform=draw(st.sampled_from(TRANSFORMS)))


def row(name, cases, bits, **options):
    options |= {"bits": bits, "bit_cases": any_transform(cases)}
    return Row(name, cases, units=0.51, domain=ML, oracle=onnx_runtime, **options)


LINEAR = row("LinearRegressor", linear_regressor, classical.linear_regressor)
LINEAR_CLASSIFIER = row("LinearClassifier", linear_classifier, classical.linear_classifier)
SVM = row("SVMRegressor", svm_regressor, classical.svm_regressor)
SVM_CLASSIFIER = row("SVMClassifier", svm_classifier, classical.svm_classifier)

test_rows = table(
    *(LINEAR, LINEAR_CLASSIFIER, SVM, SVM_CLASSIFIER),
    row("SVMClassifier", linear_svm_classifier, classical.svm_classifier, label="linear"),
)


@pytest.mark.parametrize("dtype", FORMATS)
def test_probit_follows_its_recipe(dtype):
    x, line = np.array([[0.001], [0.5], [0.93]]), {"coefficients": [1.0], "intercepts": [0.0]}
    case = Case(x, outputs=2, classlabels_ints=[0, 1], post_transform="PROBIT", **line)
    assert_bits(LINEAR_CLASSIFIER, case, dtype, "floor")


# An input times this is a score with more bits than any intermediate in ROOMY.
STEP = 2.0**-42


def assert_results_change_where_the_recipe_says(row, scores, rounding, outputs=1, **attributes):
    """Any other last bit of an intermediate moves the inputs at which the results change."""

    def outcome(x):
        results = row.bits(rationals([[x]]), fmt=ROOMY, **attributes)
        return rounded_raw(results[-1], ROOMY, rounding).tolist()

    x = astride(outcome, [round(score / STEP) for score in scores])
    assert_bits(
        row, Case(np.array(x, float)[:, None], outputs=outputs, **attributes), ROOMY, rounding
    )


@pytest.mark.parametrize("rounding", ["half_even", "floor"])
@pytest.mark.parametrize(
    ("name", "scores"),
    [
        ("LOGISTIC", [-20, -2, -1, 0.1, 1, 2, 20]),
        ("SOFTMAX", [-20, -2, -1, 0.1, 1, 2, 20]),
        ("SOFTMAX_ZERO", [-20, -1, 1, 20]),
        ("PROBIT", [1e-8, 1e-6, 1e-4, 0.01, 0.3, 0.7, 0.999]),
    ],
)
def test_the_last_bit_of_a_post_transform_counts(name, scores, rounding):
    line = {"coefficients": [STEP], "targets": 1}
    if name.startswith("SOFTMAX"):
        line = {"coefficients": [STEP, 0.0, 0.0], "intercepts": [0.0, 0.25, 0.0], "targets": 3}
    assert_results_change_where_the_recipe_says(
        LINEAR, scores, rounding, post_transform=name, **line
    )


@pytest.mark.parametrize(
    ("offset", "rounding"), [(0.125, "half_even"), (40.0, "floor")], ids=["free", "kept from 0"]
)
def test_the_last_bit_of_the_coupled_probabilities_counts(offset, rounding):
    assert_results_change_where_the_recipe_says(
        SVM_CLASSIFIER,
        [-6, -3, -1, 0, 1, 3, 6],
        rounding,
        outputs=2,
        classlabels_ints=[0, 1, 2],
        coefficients=[STEP / 2] * 6,
        kernel_params=[0.0] * 3,
        kernel_type="LINEAR",
        prob_a=[1.0, -0.5, 0.75],
        prob_b=[offset, 0.5, -0.25],
        rho=[0.0] * 3,
        support_vectors=[1.0] * 3,
        vectors_per_class=[1, 1, 1],
    )


@pytest.mark.parametrize("kind", KERNELS)
def test_large_coefficients_show_every_bit_of_the_kernel(kind):
    generator = np.random.default_rng(0)
    case = Case(
        generator.normal(size=(10, 2)),
        coefficients=generator.normal(0, 2**50, 3).tolist(),
        kernel_params=[0.3, -0.1, 3.0],
        kernel_type=kind,
        n_supports=3,
        rho=[0.1],
        support_vectors=generator.normal(0, [1, 2**-20], (3, 2)).ravel().tolist(),
    )
    assert_bits(SVM, case, ROOMY, "half_even", "floor")


def test_probit_is_the_normal_quantile():
    x = ft.Tensor([[1e-9], [0.025], [0.5], [0.999]], ft.FP32x32)
    y = ops.linear_regressor(x, coefficients=[1], post_transform="PROBIT")
    expected = [NormalDist().inv_cdf(p) for p in x.numpy().ravel()]
    np.testing.assert_allclose(y.numpy().ravel(), expected, rtol=0, atol=0.51 * 2**-32)
    with pytest.raises(ArithmeticError, match=r"PROBIT is not defined for 1 at index \[2, 0\]"):
        ops.linear_regressor(x[[0, 1, 2]], coefficients=[2], post_transform="PROBIT")


def test_softmax_zero_leaves_a_row_of_zeros():
    x = ft.Tensor([[0.0]], ft.FP16x16)
    y = ops.linear_regressor(x, coefficients=[1, 2], targets=2, post_transform="SOFTMAX_ZERO")
    assert y.tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"coefficients": [1.0]}, "coefficients must have 2 entries"),
        ({"support_vectors": [1.0] * 6}, "does not hold 2 vectors"),
        ({"vectors_per_class": [3, -1]}, "holds -1"),
        ({"rho": []}, "rho must have 1 entries"),
        ({"prob_a": [1.0]}, "prob_b must have 1 entries"),
        ({"kernel_params": [1, 0, 2.5]}, "degree must be a whole number"),
        ({"kernel_params": [1, 0, 1e9]}, "degree must be a whole number"),
        ({"classlabels_strings": ["a", "b"]}, "either as integers or as strings"),
    ],
)
def test_malformed_machines_are_refused(damage, message):
    machine = {
        "classlabels_ints": [0, 1],
        "coefficients": [1.0, -1.0],
        "kernel_type": "POLY",
        "rho": [0.0],
        "support_vectors": [1.0] * 4,
        "vectors_per_class": [1, 1],
    }
    with pytest.raises(ft.FixtensorError, match=message):
        ops.svm_classifier(ft.Tensor([[1, 2]], ft.FP16x16), **machine | damage)


def test_coefficients_must_fit_the_features():
    with pytest.raises(ValueError, match=r"4 coefficients do not give 1 score"):
        ops.linear_regressor(ft.Tensor([[1, 2]], ft.FP16x16), coefficients=[1] * 4)
