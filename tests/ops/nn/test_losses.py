import math

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from support.operators import Case, Row, integers, reals, shapes, sizes, table
from support.recipes import ROOMY, assert_bits, log_softmax


def loss_case(draw, outputs=1):
    x = draw(reals(shapes(2, 4, 1, 3)))
    target = draw(integers((len(x), *x.shape[2:]), 0, x.shape[1] - 1))
    ignore_index = draw(st.sampled_from([None, -100, x.shape[1]]))
    if ignore_index is not None:
        target.flat[1::2] = ignore_index
    weight = draw(reals(x.shape[1:2], 0.5, 2)) if draw(st.booleans()) else None
    reduction = draw(st.sampled_from(["mean", "sum", "none"]))
    return Case(x, target, weight, ignore_index=ignore_index, reduction=reduction, outputs=outputs)


def entropy_case(draw):
    return loss_case(draw, draw(sizes(1, 2)))


def likelihood(x, target, weight, reduction, ignore_index=None):
    losses, total = np.zeros(target.shape, object), 0
    for (sample, *place), label in np.ndenumerate(target):
        if label != ignore_index:
            share = 1 if weight is None else weight[label]
            losses[sample, *place] = -x[sample, label, *place] * share
            total += share
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / total}[reduction]


def entropy(x, target, weight, fmt, **attributes):
    logarithms = log_softmax(x, 1, fmt)
    return likelihood(logarithms, target, weight, **attributes), logarithms


ENTROPY = Row("SoftmaxCrossEntropyLoss", entropy_case, units=0.51, bits=entropy, compiled=True)
test_rows = table(
    Row("NegativeLogLikelihoodLoss", loss_case, units=0.5, bits=likelihood, compiled=True), ENTROPY
)


@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_large_weights_show_every_bit_of_the_log_probabilities(reduction):
    generator = np.random.default_rng(0)
    x, target = generator.normal(0, 4, (20, 6)), generator.integers(6, size=20)
    case = Case(x, target, generator.uniform(2**24, 2**25, 6), reduction=reduction)
    assert_bits(ENTROPY, case, ROOMY, "half_even", "floor")


X = ft.Tensor([[1, -math.inf, 1]], ft.FP16x16)


def test_a_masked_class_has_no_weight():
    assert ops.softmax_cross_entropy_loss(X, [0]).item() == ft.FP16x16(math.log(2))
    assert ops.negative_log_likelihood_loss(X, [2]).item() == -1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.softmax_cross_entropy_loss(X, [1]), "infinity"),
        (lambda: ops.negative_log_likelihood_loss(X, [3]), r"target must lie in \[0, 3\)"),
        (lambda: ops.negative_log_likelihood_loss(X, [0], ignore_index=0), "no weight"),
        (lambda: ops.negative_log_likelihood_loss(X, [0], X), "weight must have the shape"),
        (lambda: ops.negative_log_likelihood_loss(X, [0], reduction="max"), "choose one of"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ft.FixtensorError, match=message):
        call()
