import math
from fractions import Fraction
from itertools import combinations
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from support import mpfr
from support.operators import Case, Row, onnx_runtime, reals, sizes, table
from support.oracle import fractions
from support.recipes import (
    FORMATS,
    assert_rounds_from,
    function,
    normal_tensors,
    rationals,
    to_bits,
    weights,
)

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


def row(name, cases, **options):
    return Row(name, cases, units=0.51, domain=ML, oracle=onnx_runtime, **options)


test_against_floats = table(
    row("LinearRegressor", linear_regressor),
    row("LinearClassifier", linear_classifier),
    row("SVMRegressor", svm_regressor),
    row("SVMClassifier", svm_classifier),
    row("SVMClassifier", linear_svm_classifier, label="linear"),
)


def probit(probability, bits):
    low, high, target = 0, 16 << bits, abs(2 * probability - 1)
    while high - low > 1:
        middle = (low + high) // 2
        fits = function("erf", Fraction(middle, 1 << bits), 2 * bits) <= target
        low, high = (middle, high) if fits else (low, middle)
    magnitude = Fraction(low, 1 << bits) * to_bits(mpfr.value("sqrt", 2), 2 * bits)
    return -magnitude if 2 * probability < 1 else magnitude


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("rounding", ["half_even", "floor"])
@pytest.mark.parametrize("name", [*TRANSFORMS, "PROBIT"])
def test_post_transforms_follow_their_recipes(dtype, rounding, name):
    x, bits = ft.Tensor([[0.001], [0.5], [0.93]], dtype), dtype.frac_bits + 16
    coefficients = [1, 0.7, 0.1 if name == "PROBIT" else 0]
    expected = scores = fractions(x) * rationals(coefficients)
    if name == "LOGISTIC":
        expected = function("sigmoid", scores, bits)
    elif name == "PROBIT":
        expected = np.frompyfunc(probit, 2, 1)(scores, bits)
    elif name != "NONE":
        e = weights(scores, dtype.frac_bits) * (scores != 0 if name == "SOFTMAX_ZERO" else 1)
        expected = e / e.sum(axis=1, keepdims=True)
    with ft.arithmetic(rounding=rounding):
        y = ops.linear_regressor(x, coefficients=coefficients, targets=3, post_transform=name)
    assert_rounds_from(y, expected, rounding)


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


def kernel_values(kind, x, vectors, gamma, coef0, bits):
    products = x @ vectors.T
    if kind == "RBF":
        return function("exp", -gamma * ((x[:, None] - vectors) ** 2).sum(axis=2), bits)
    if kind == "SIGMOID":
        return function("tanh", gamma * products + coef0, bits)
    return to_bits((gamma * products + coef0) ** 3, bits) if kind == "POLY" else products


def coupled(logits, bits):
    least = Fraction(math.ceil(Fraction(2**bits, 10**7)), 2**bits)
    r = np.zeros((3, 3), object)
    for (i, j), logit in zip(combinations(range(3), 2), logits, strict=True):
        r[i, j] = min(max(function("sigmoid", -logit, bits), least), 1 - least)
        r[j, i] = 1 - r[i, j]
    q = np.diag((r * r).sum(axis=0)) - r * r.T
    p = to_bits(np.full(3, Fraction(1, 3)), bits)
    while max(abs(q @ p - p @ q @ p)) >= Fraction(5, 3000):
        for i in range(3):
            p[i] += to_bits((p @ q @ p - (q @ p)[i]) / q[i, i], bits)
            p = to_bits(p / p.sum(), bits)
    return p


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("kind", KERNELS)
def test_svm_follows_its_recipe(dtype, kind):
    (x,), generator = normal_tensors(1, dtype, (6, 2)), np.random.default_rng(2)
    vectors, duals, (rho, a, b) = (generator.standard_normal(s) for s in ((3, 2), (2, 3), (3, 3)))
    a *= 9
    machine = {
        "classlabels_ints": [0, 1, 2],
        "coefficients": duals,
        "kernel_params": [0.3, -0.1, 3],
        "kernel_type": kind,
        "rho": rho,
        "support_vectors": vectors,
        "vectors_per_class": [1, 1, 1],
    }
    gamma, coef0, duals = Fraction(0.3), Fraction(-0.1), rationals(duals)
    k = kernel_values(kind, fractions(x), rationals(vectors), gamma, coef0, dtype.frac_bits + 32)
    pairs = combinations(range(3), 2)
    scores = np.array([duals[j - 1, i] * k[:, i] + duals[i, j] * k[:, j] for i, j in pairs]).T
    scores += rationals(rho)
    assert_rounds_from(ops.svm_classifier(x, **machine)[1], scores)
    expected = [coupled(s * rationals(a) + rationals(b), dtype.frac_bits + 16) for s in scores]
    assert_rounds_from(ops.svm_classifier(x, prob_a=a, prob_b=b, **machine)[1], expected)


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
