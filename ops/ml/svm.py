"""Support vector machines, with libsvm's layout and its estimate of probabilities."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.functions import approximate
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.intrinsics import assume_within
from fixtensor.fixedpoint.integers.reductions import first_extreme
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts import rows
from fixtensor.ops.facts.samples import sample
from fixtensor.ops.ml.attributes import (
    FloatAttribute,
    IntAttribute,
    StringAttribute,
    check_indices,
    class_labels,
    feature_columns,
    feature_rows,
    floats,
    integers,
    is_given,
    once_per_model,
    parameters,
)
from fixtensor.ops.ml.scores import both_classes, labels_at, top, transformed
from fixtensor.ops.registry import ML_DOMAIN, REALS, operator
from fixtensor.ops.specifications.classical import SUPPORT_VECTORS
from fixtensor.ops.support.arguments import one_of
from fixtensor.ops.support.recipes import format_among, working_bits
from fixtensor.tensor.operands import exact
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["svm_classifier", "svm_regressor"]


# Coefficients reach the thousands and there are many, so kernels get more bits than other steps.
_KERNEL_GUARD_BITS = 32
_HIGHEST_DEGREE = 64

# libsvm's constants.
_LEAST_PROBABILITY, _TOLERANCE, _MOST_SWEEPS = Fraction(1, 10**7), Fraction(5, 1000), 100

_STAYS_POSITIVE = (
    "the new v[i] is (v Q v - the sum of Q[i, j] v[j] over the other j) / Q[i, i], in which v Q v "
    "is a sum of squares and no Q[i, j] or -v[j] is positive"
)
_SUM_STAYS = "no share is negative; and if all others are 0, this one was about 1, and is squared"


class _Machine(NamedTuple):
    vectors: Exact | None
    """The support vectors as columns; without any, the coefficients weigh the features."""
    coefficients: Exact
    rho: Exact

    def decisions(
        self, rows: AnyTensor, kernel_type: str, kernel_params: FloatAttribute, fixed: type[Fixed]
    ) -> Exact:
        one_of(kernel_type, "kernel_type", ("LINEAR", "POLY", "RBF", "SIGMOID"))
        values = exact(rows)
        if self.vectors is not None:
            check_size((rows.shape[0], self.vectors.shape[1]))
            values = _kernel(values, self.vectors, kernel_type, kernel_params, fixed)
        decisions: Exact = values @ self.coefficients + self.rho
        return decisions


def _kernel(
    rows: Exact, vectors: Exact, kind: str, kernel_params: FloatAttribute, fixed: type[Fixed]
) -> Exact:
    products = rows @ vectors
    if kind == "LINEAR":
        return products
    listed = floats(kernel_params, "kernel_params", 3) if is_given(kernel_params) else np.zeros(3)
    gamma, coef0 = (parameters(listed[:2], fixed).item((i,)) for i in range(2))
    bits = fixed.frac_bits + _KERNEL_GUARD_BITS
    if kind == "RBF":
        squares = (rows * rows).sum((1,), keepdims=True) + (vectors * vectors).sum((0,))
        distances = (squares - products * 2).at_least_zero("it is a squared distance")
        return approximate("exp", distances * -gamma, bits)
    base = products * gamma + coef0
    if kind == "SIGMOID":
        return approximate("tanh", base, bits)
    if listed[2] not in range(_HIGHEST_DEGREE + 1):
        raise UnsupportedError(
            f"a polynomial kernel's degree must be a whole number up to {_HIGHEST_DEGREE}, "
            f"not {listed[2]}"
        )
    power: Exact = math.prod([base] * int(listed[2]), start=base * 0 + 1)
    return power.quantized(bits)


def _support_vectors(
    values: FloatAttribute, count: int, features: int, fixed: type[Fixed]
) -> Exact:
    vectors = feature_columns(values, "support_vectors", features, fixed)
    if vectors.shape[1] != count:
        raise InvalidValueError(
            f"support_vectors does not hold {count} vectors of the input's {features} features"
        )
    return vectors


def _first_rho(rho: FloatAttribute, fixed: type[Fixed]) -> Exact:
    return parameters(floats(floats(rho, "rho")[:1], "rho", 1), fixed)


@once_per_model
def _regressor(
    coefficients: FloatAttribute,
    support_vectors: FloatAttribute,
    rho: FloatAttribute,
    count: int,
    features: int,
    fixed: type[Fixed],
) -> _Machine:
    vectors = _support_vectors(support_vectors, count, features, fixed) if count else None
    weights = floats(coefficients, "coefficients", count or features)
    return _Machine(vectors, parameters(weights[:, None], fixed), _first_rho(rho, fixed))


_SAMPLE_MACHINE: dict[str, Any] = {
    "kernel_type": "RBF",
    "kernel_params": [0.5, 0.0, 3.0],
    "support_vectors": [-1.0, 1.0],
    "coefficients": [1.5, -1.5],
    "rho": [0.25],
}


@operator("SVMRegressor", SUPPORT_VECTORS, REALS, domain=ML_DOMAIN)
@sample((1, 1), **_SAMPLE_MACHINE, n_supports=2)
def svm_regressor(
    x: AnyTensor,
    *,
    coefficients: FloatAttribute = None,
    kernel_params: FloatAttribute = None,
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: FloatAttribute = None,
    support_vectors: FloatAttribute = None,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """The scores (rows, 1); with `one_class`, 1 where they are positive and else -1."""
    fixed, rows = format_among(x, default=fixed), feature_rows(x)
    machine = _regressor(coefficients, support_vectors, rho, n_supports, rows.shape[1], fixed)
    scores = machine.decisions(rows, kernel_type, kernel_params, fixed)
    return transformed(choose(scores > 0, 1, -1) if one_class else scores, post_transform, fixed)


@once_per_model
def _classifier(
    coefficients: FloatAttribute,
    support_vectors: FloatAttribute,
    rho: FloatAttribute,
    vectors_per_class: IntAttribute,
    classes: int,
    features: int,
    fixed: type[Fixed],
) -> _Machine:
    if not integers(vectors_per_class, "vectors_per_class").any():
        weights = floats(coefficients, "coefficients", classes * features)
        matrix = feature_columns(weights, "coefficients", features, fixed)
        return _Machine(None, matrix, _first_rho(rho, fixed))
    sizes = integers(vectors_per_class, "vectors_per_class", classes)
    count = sum(check_indices(sizes, "vectors_per_class", 2**31).tolist())
    vectors = _support_vectors(support_vectors, count, features, fixed)
    duals = floats(coefficients, "coefficients", (classes - 1) * count).reshape(-1, count)
    biases = floats(rho, "rho", math.comb(classes, 2))
    check_size((count, len(biases)))
    # In the contest of classes i < j, the vectors of i use row j - 1, and those of j use row i.
    first, second = np.triu_indices(classes, 1)
    owners = np.arange(classes).repeat(sizes)[:, None]
    weights = np.where(owners == first, duals[second - 1].T, 0)
    weights = np.where(owners == second, duals[first].T, weights)
    return _Machine(vectors, parameters(weights, fixed), parameters(biases, fixed))


@operator("SVMClassifier", SUPPORT_VECTORS, REALS, domain=ML_DOMAIN, rows=rows.records)
@sample((1, 1), **_SAMPLE_MACHINE, vectors_per_class=[1, 1], classlabels_ints=[0, 1])
def svm_classifier(
    x: AnyTensor,
    *,
    classlabels_ints: IntAttribute = None,
    classlabels_strings: StringAttribute = None,
    coefficients: FloatAttribute = None,
    kernel_params: FloatAttribute = None,
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: FloatAttribute = None,
    prob_b: FloatAttribute = None,
    rho: FloatAttribute = None,
    support_vectors: FloatAttribute = None,
    vectors_per_class: IntAttribute = None,
    fixed: type[Fixed] = FP16x16,
) -> tuple[AnyTensor, AnyTensor]:
    """The first label that wins the most one-against-one contests, and the scores.

    These are probabilities if `prob_a` is given, and otherwise the score of each contest; the one
    score s of two classes comes as (-s, s). Without support vectors each class has a linear score.
    """
    fixed, rows = format_among(x, default=fixed), feature_rows(x)
    labels = class_labels(classlabels_ints, classlabels_strings)
    classes = len(labels)
    machine = _classifier(
        coefficients, support_vectors, rho, vectors_per_class, classes, rows.shape[1], fixed
    )
    scores = machine.decisions(rows, kernel_type, kernel_params, fixed)
    if machine.vectors is None:
        return top(labels, scores), transformed(scores, post_transform, fixed)

    first, second = np.triu_indices(classes, 1)
    winners = _most_wins(scores > 0, first, second, classes)
    if is_given(prob_a) or is_given(prob_b):
        slopes = parameters(floats(prob_a, "prob_a", len(first)), fixed)
        logits = scores * slopes + parameters(floats(prob_b, "prob_b", len(first)), fixed)
        bits = working_bits(fixed)
        scores = _coupled(_pairwise(logits, classes, bits), bits)
    elif classes == 2:
        scores = both_classes(scores, post_transform, is_signed=True)
    return labels_at(labels, winners), transformed(scores, post_transform, fixed)


def _most_wins(first_wins: Integers, first: Array, second: Array, classes: int) -> Integers:
    """Each row's first class with the most wins."""
    if is_recorded_for_proofs(first_wins):
        is_first, is_second = ((x[:, None] == np.arange(classes)) * 1 for x in (first, second))
        wins = Exact(first_wins) @ Exact.of(is_first - is_second) + Exact.of(is_second.sum(0))
        return first_extreme("max", wins.numerator, 1, keepdims=False)
    counts = np.zeros((first_wins.shape[0], classes), np.int64)
    np.add.at(
        counts, (np.arange(len(counts))[:, None], np.where(first_wins.array, first, second)), 1
    )
    return Integers.of(counts.argmax(axis=1))


def _pairwise(logits: Exact, classes: int, bits: int) -> Exact:
    """The probability [row, i, j] that class i beats class j; zero where they are the same."""
    least = Fraction(math.ceil(_LEAST_PROBABILITY * 2**bits), 2**bits)
    wins = approximate("sigmoid", -logits, bits).maximum(least).minimum(1 - least)
    first, second = np.triu_indices(classes, 1)
    sources = np.zeros((classes, classes), np.intp)  # the diagonal takes a column of zeros
    sources[[*first, *second], [*second, *first]] = 1 + np.arange(2 * len(first))
    columns = moves.pad(moves.concatenated([wins, 1 - wins], axis=1), [(1, 0)])
    return moves.gathered(columns, sources, axis=1)


def _coupled(wins: Exact, bits: int) -> Exact:
    """Method 2 of Wu, Lin and Weng (2004). A row's sweeps end by its own test alone."""
    rows, classes, _ = wins.shape
    losses = moves.transpose(wins, 0, 2, 1)
    diagonal = (losses * losses).sum((2,))
    is_class = Integers.of(np.eye(classes, dtype=bool))
    matrix = choose(is_class, diagonal[:, None], -(wins * losses))

    def residuals(shares: Exact) -> Exact:
        images = (matrix * shares[:, None]).sum((2,))
        differences: Exact = (images * shares).sum((1,), keepdims=True) - images
        return differences

    is_for_proofs, one = is_recorded_for_proofs(wins), 1 << bits
    most = (classes**3 << 3 * bits) + 1  # the diagonal is at least 2^-2p

    def bounded(x: Exact, low: int, high: int, why: str) -> Exact:
        return Exact(assume_within(x.numerator, low, high, why), one) if is_for_proofs else x

    shares = (Exact.of(np.ones((rows, classes), np.int64)) / classes).quantized(bits)
    for _ in range(_MOST_SWEEPS):
        is_open = abs(residuals(shares)).extreme("max", (1,), keepdims=True) >= _TOLERANCE / classes
        if not is_for_proofs and not is_open.array.any():
            break
        swept = shares
        for i in range(classes):
            step = (residuals(swept)[:, [i]] / diagonal[:, [i]]).quantized(bits)
            moved = bounded(swept[:, [i]] + step, 0, most, _STAYS_POSITIVE)
            swept = choose(is_class[i], moved, swept)
            total = bounded(swept.sum((1,), keepdims=True), 1, most + classes * one, _SUM_STAYS)
            swept = bounded((swept / total).quantized(bits), 0, one, "it is a share of a sum")
        shares = choose(is_open, swept, shares)
    return shares
