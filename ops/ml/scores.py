"""From a classical model's exact scores to its outputs."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.functions import approximate
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import forbid
from fixtensor.fixedpoint.integers.reductions import first_extreme
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose, domain_error
from fixtensor.fixedpoint.recipes.softmax import softmax
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.ops.support.arguments import one_of
from fixtensor.ops.support.recipes import working_bits, zero_of
from fixtensor.tensor.dtypes import STRING
from fixtensor.tensor.operands import element, rounded
from fixtensor.tensor.tensor import AnyTensor, Tensor

# In the order of TreeEnsemble's codes.
POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


# erf(16) rounds to 1 at the bits of any format.
_PROBIT_WHOLE_BITS = 4


@dataclass(frozen=True)
class LabelPositions:
    """Stands for labels that are text, in a proof or a circuit. No operator takes it as numbers."""

    positions: AnyTensor
    labels: AnyTensor


def labels_at(labels: AnyTensor, positions: Integers) -> AnyTensor:
    if is_recorded_for_proofs(positions) and element(labels) is STRING:
        numbers = Tensor(np.arange(len(labels)))
        return cast(AnyTensor, LabelPositions(moves.gathered(numbers, positions), labels))
    return moves.gathered(labels, positions)


def top(labels: AnyTensor, scores: Exact) -> AnyTensor:
    """The label of each row's first largest score."""
    return labels_at(labels, first_extreme("max", scores.numerator, 1, keepdims=False))


def both_classes(score: Exact, post_transform: str, is_signed: bool) -> Exact:
    """The one score s of a second class as (1 - s, s); as (-s, s) if it is signed or a logit."""
    is_probability = not is_signed and post_transform in ("NONE", "PROBIT")
    return moves.concatenated([1 - score if is_probability else -score, score], axis=1)


def transformed(scores: Exact, post_transform: str, fixed: type[Fixed]) -> AnyTensor:
    match one_of(post_transform, "post_transform", POST_TRANSFORMS):
        case "LOGISTIC":
            scores = approximate("sigmoid", scores, working_bits(fixed))
        case "SOFTMAX":
            scores = softmax(scores, (1,), fixed.frac_bits)
        case "SOFTMAX_ZERO":
            counts = scores != 0
            scores = choose(counts, softmax(scores, (1,), fixed.frac_bits, counts), 0)
        case "PROBIT":
            scores = _probit(scores, working_bits(fixed))
    return rounded(scores, zero_of(fixed))


def _probit(probability: Exact, bits: int) -> Exact:
    """The inverse of the normal distribution function, found one bit at a time."""
    centred = probability * 2 - 1
    target = abs(centred)
    forbid(target >= 1, lambda index: domain_error("PROBIT", probability.item(index), index))
    found = (target * 0).quantized(bits)
    for place in reversed(range(bits + _PROBIT_WHOLE_BITS)):
        # The step is an array, so that one kernel serves every place.
        trial = found + Exact(Integers.of(1 << place), 1 << bits)
        found = choose(approximate("erf", trial, 2 * bits) <= target, trial, found)
    root_two = Exact(2).sqrt(2 * bits).quantized(2 * bits)
    quantile: Exact = choose(centred < 0, -found, found) * root_two
    return quantile
