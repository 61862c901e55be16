"""Linear classifiers and regressors."""

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.ops.facts import rows
from fixtensor.ops.facts.samples import sample
from fixtensor.ops.ml.attributes import (
    FloatAttribute,
    IntAttribute,
    StringAttribute,
    class_labels,
    feature_columns,
    feature_rows,
    offsets,
    once_per_model,
)
from fixtensor.ops.ml.scores import both_classes, labels_at, top, transformed
from fixtensor.ops.registry import ML_DOMAIN, REALS, operator
from fixtensor.ops.specifications.classical import LINEAR_MODEL
from fixtensor.ops.support.recipes import format_among
from fixtensor.tensor.operands import exact
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["linear_classifier", "linear_regressor"]


@once_per_model
def _weights(
    coefficients: FloatAttribute, intercepts: FloatAttribute, features: int, fixed: type[Fixed]
) -> tuple[Exact, Exact]:
    matrix = feature_columns(coefficients, "coefficients", features, fixed)
    return matrix, offsets(intercepts, "intercepts", matrix.shape[1], fixed)


def _scores(
    x: AnyTensor,
    coefficients: FloatAttribute,
    intercepts: FloatAttribute,
    counts: tuple[int, ...],
    fixed: type[Fixed],
) -> Exact:
    rows = feature_rows(x)
    matrix, bias = _weights(coefficients, intercepts, rows.shape[1], fixed)
    if matrix.shape[1] not in counts:
        raise InvalidValueError(
            f"{matrix.shape[0] * matrix.shape[1]} coefficients do not give {counts[0]} score(s) "
            f"from {rows.shape[1]} features"
        )
    scores: Exact = exact(rows) @ matrix + bias
    return scores


@operator("LinearRegressor", LINEAR_MODEL, REALS, domain=ML_DOMAIN)
@sample((1, 2), coefficients=[0.5, -1.25], intercepts=[0.25])
def linear_regressor(
    x: AnyTensor,
    *,
    coefficients: FloatAttribute = None,
    intercepts: FloatAttribute = None,
    post_transform: str = "NONE",
    targets: int = 1,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """The scores (rows, targets). Each target's coefficients lie together."""
    fixed = format_among(x, default=fixed)
    scores = _scores(x, coefficients, intercepts, (targets,), fixed)
    return transformed(scores, post_transform, fixed)


@operator("LinearClassifier", LINEAR_MODEL, REALS, domain=ML_DOMAIN, rows=rows.records)
@sample((1, 1), coefficients=[-0.5, 0.5], classlabels_ints=[0, 1])
def linear_classifier(
    x: AnyTensor,
    *,
    classlabels_ints: IntAttribute = None,
    classlabels_strings: StringAttribute = None,
    coefficients: FloatAttribute,
    intercepts: FloatAttribute = None,
    multi_class: int = 0,
    post_transform: str = "NONE",
    fixed: type[Fixed] = FP16x16,
) -> tuple[AnyTensor, AnyTensor]:
    """The label of the first top score, and the scores.

    Two labels may share one score s. The second label wins if s > 0, and the first scores -s if
    s is a logit, and otherwise 1 - s.
    """
    fixed = format_among(x, default=fixed)
    labels = class_labels(classlabels_ints, classlabels_strings)
    counts = (2, 1) if len(labels) == 2 else (len(labels),)
    scores = _scores(x, coefficients, intercepts, counts, fixed)
    if scores.shape[1] == len(labels):
        return top(labels, scores), transformed(scores, post_transform, fixed)
    winners = labels_at(labels, scores[:, 0] > 0)
    scores = both_classes(scores, post_transform, is_signed=False)
    return winners, transformed(scores, post_transform, fixed)
