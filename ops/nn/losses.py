"""Classification losses."""

from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import DivisionByZeroError
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.recipes.softmax import log_sum_exp
from fixtensor.ops.facts.samples import sample
from fixtensor.ops.nn.softmax import log_softmax
from fixtensor.ops.registry import FIXED, ROUNDED_ONCE, operator
from fixtensor.ops.specifications.softmaxes import LOG_SOFTMAX
from fixtensor.ops.support.arguments import one_of
from fixtensor.ops.support.images import check_shapes, index_array, spatial_sizes
from fixtensor.ops.support.plans import planned
from fixtensor.ops.support.recipes import masked_values
from fixtensor.tensor.operands import element, exact, fixed_format_of, rounded
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["negative_log_likelihood_loss", "softmax_cross_entropy_loss"]


def _targets(
    x: AnyTensor, target: AnyTensor, weight: AnyTensor | None, ignore_index: int | None
) -> tuple[Exact, Exact]:
    """Each sample's value at its class, and its weight. Both are zero where it is ignored."""
    element(x, weight)
    fixed_format_of(x)
    sizes = spatial_sizes(x, least=0)
    check_shapes(x.shape[1:2], weight=weight)
    classes = index_array(target, "target", (len(x), *sizes), x.shape[1], ignore_index)
    is_counted = np.full(classes.shape, True) if ignore_index is None else classes != ignore_index
    classes = np.where(is_counted, classes, 0)
    values = moves.take_along(x, classes[:, None], 1)[:, 0]
    counted = moves.where(is_counted, values, moves.zeros(x))  # or infinity would raise
    weights = Exact.of(is_counted) * (1 if weight is None else exact(weight)[classes])
    return exact(counted), weights


def _loss(log_probabilities: Exact, weights: Exact, reduction: str, like: AnyTensor) -> AnyTensor:
    losses, axes = -log_probabilities * weights, tuple(range(len(weights.shape)))
    if one_of(reduction, "reduction", ("mean", "sum", "none")) == "none":
        return rounded(losses, like)
    total = weights.sum(axes) if reduction == "mean" else Exact(1)
    if not total.item():
        raise DivisionByZeroError("the samples have no weight, and so no mean; reduce by 'sum'")
    return rounded(losses.sum(axes) / total, like)


@operator("NegativeLogLikelihoodLoss", ROUNDED_ONCE, FIXED, since=12)
@sample((2, 2), np.array([0, 1]))
def negative_log_likelihood_loss(
    x: AnyTensor,
    target: AnyTensor,
    weight: AnyTensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> AnyTensor:
    """-x[target] * weight[target], for log-probabilities x (batch, classes, ...)."""
    return _loss(*_targets(x, target, weight, ignore_index), reduction, x)


@planned
def _normalizers(scores: AnyTensor) -> Exact:
    finite, keep = masked_values(scores)
    return log_sum_exp(finite, (1,), scores.dtype.frac_bits, keep)[:, 0]


@operator("SoftmaxCrossEntropyLoss", LOG_SOFTMAX, FIXED, since=12)
@sample((2, 2), np.array([0, 1]))
def softmax_cross_entropy_loss(
    scores: AnyTensor,
    labels: AnyTensor,
    weights: AnyTensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
    outputs: int = 1,
) -> Any:
    """The loss of scores (batch, classes, ...); with `outputs=2`, also the log-probabilities."""
    picked, sample_weights = _targets(scores, labels, weights, ignore_index)
    loss = _loss(picked - _normalizers(scores), sample_weights, reduction, scores)
    return loss if outputs == 1 else (loss, log_softmax(scores, axis=1))
