"""The recipes of linear models and SVMs, and the scores of all classical models, in Fractions.

They follow docs/recipes.md and docs/operators.md.
"""

import math
from fractions import Fraction
from itertools import combinations

import numpy as np

from support.oracle import Undefined, each, rationals, to_bits
from support.recipes import function, softmax, softmax_zero


def _probit(probability, bits):
    if not 0 < probability < 1:
        raise Undefined(probability)
    low, high, target = 0, 16 << bits, abs(2 * probability - 1)
    while high - low > 1:
        middle = (low + high) // 2
        fits = function("erf", Fraction(middle, 1 << bits), 2 * bits) <= target
        low, high = (middle, high) if fits else (low, middle)
    magnitude = Fraction(low, 1 << bits) * function("sqrt", 2, 2 * bits)
    return -magnitude if 2 * probability < 1 else magnitude


def transformed(scores, post_transform, fmt):
    bits = fmt.frac_bits + 16
    return {
        "NONE": lambda: scores,
        "LOGISTIC": lambda: function("sigmoid", scores, bits),
        "SOFTMAX": lambda: softmax(scores, 1, fmt),
        "SOFTMAX_ZERO": lambda: softmax_zero(scores, 1, fmt),
        "PROBIT": lambda: each(_probit, scores, bits),
    }[post_transform]()


def two_columns(score, post_transform, is_signed=False):
    is_probability = post_transform in ("NONE", "PROBIT") and not is_signed
    return np.hstack([1 - score if is_probability else -score, score])


def labels_among(attributes):
    (labels,) = (values for name, values in attributes.items() if name.startswith("classlabels"))
    return np.array(labels)


def _columns(values, x):
    return rationals(values).reshape(-1, x.shape[1]).T


def _linear(x, coefficients, intercepts):
    return x @ _columns(coefficients, x) + rationals(intercepts)


def linear_regressor(x, coefficients, targets, fmt, intercepts=0, post_transform="NONE"):
    return transformed(_linear(x, coefficients, intercepts), post_transform, fmt)


def linear_classifier(x, coefficients, intercepts, post_transform, fmt, **labels):
    scores = _linear(x, coefficients, intercepts)
    winners = scores.argmax(1)
    if scores.shape[1] == 1:
        winners, scores = (scores[:, 0] > 0).astype(int), two_columns(scores, post_transform)
    return labels_among(labels)[winners], transformed(scores, post_transform, fmt)


def _kernel(x, support_vectors, kernel_type, kernel_params, fmt):
    vectors, (gamma, coef0, degree) = _columns(support_vectors, x), rationals(kernel_params)
    products, bits = x @ vectors, fmt.frac_bits + 32
    return {
        "LINEAR": lambda: products,
        "POLY": lambda: to_bits((gamma * products + coef0) ** int(degree), bits),
        "RBF": lambda: function("exp", -gamma * ((x[..., None] - vectors) ** 2).sum(1), bits),
        "SIGMOID": lambda: function("tanh", gamma * products + coef0, bits),
    }[kernel_type]()


def svm_regressor(
    x, coefficients, n_supports, rho, fmt, one_class=0, post_transform="NONE", **kernel
):
    scores = _linear(_kernel(x, fmt=fmt, **kernel) if n_supports else x, coefficients, rho)
    scores = np.where(scores > 0, Fraction(1), Fraction(-1)) if one_class else scores
    return transformed(scores, post_transform, fmt)


def _coupled(logits, classes, bits):
    least = Fraction(math.ceil(Fraction(2**bits, 10**7)), 2**bits)
    r = np.zeros((classes, classes), object)
    for (i, j), logit in zip(combinations(range(classes), 2), logits, strict=True):
        r[i, j] = min(max(function("sigmoid", -logit, bits), least), 1 - least)
        r[j, i] = 1 - r[i, j]
    q = np.diag((r * r).sum(axis=0)) - r * r.T
    p = to_bits(np.full(classes, Fraction(1, classes)), bits)
    for _ in range(100):
        if max(abs(q @ p - p @ q @ p)) < Fraction(5, 1000 * classes):
            break
        for i in range(classes):
            p[i] += to_bits((p @ q @ p - (q @ p)[i]) / q[i, i], bits)[()]
            p = to_bits(p / p.sum(), bits)
    return p


def svm_classifier(x, coefficients, rho, fmt, vectors_per_class=(), post_transform="NONE", **rest):
    labels = labels_among(rest)
    if not vectors_per_class:
        scores = _linear(x, coefficients, rho)
        return labels[scores.argmax(1)], transformed(scores, post_transform, fmt)

    values = _kernel(x, rest["support_vectors"], rest["kernel_type"], rest["kernel_params"], fmt)
    owners, pairs = np.repeat(range(len(labels)), vectors_per_class), range(len(labels))
    duals, pairs = _columns(coefficients, values).T, np.array(list(combinations(pairs, 2)))
    contests = [duals[j - 1] * (owners == i) + duals[i] * (owners == j) for i, j in pairs]
    scores = values @ np.array(contests).T + rationals(rho)
    winners = [np.bincount(np.where(row > 0, *pairs.T)).argmax() for row in scores]
    if "prob_a" in rest:
        logits = scores * rationals(rest["prob_a"]) + rationals(rest["prob_b"])
        scores = np.array([_coupled(row, len(labels), fmt.frac_bits + 16) for row in logits])
    elif len(labels) == 2:
        scores = two_columns(scores, post_transform, is_signed=True)
    return labels[winners], transformed(scores, post_transform, fmt)
