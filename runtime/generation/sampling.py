"""Chooses a token from its logits, in integers. docs/generation.md publishes the recipe."""

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError, located
from fixtensor.fixedpoint.functions import approximate
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import exact_number
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.numeric.random_numbers import random_words
from fixtensor.runtime.generation.scores import WEIGHT_BITS, Scores, error_of_sums
from fixtensor.tensor.tensor import AnyTensor

_LARGEST_WHOLE = 2**53 - 1  # every JSON reader holds it, and so does the generator's float64 key


@dataclass(frozen=True)
class Sampling:
    temperature: Fraction
    """0 takes the likeliest token."""
    top_k: int
    """0 keeps every token."""
    top_p: Fraction
    seed: int

    @classmethod
    def of(cls, temperature: Any, top_k: Any, top_p: Any, seed: Any) -> "Sampling":
        """Check a user's settings, of which all but the seed may be None."""
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None else 1
        mass = _fraction("top_p", 1 if top_p is None else top_p)
        if not 0 < mass <= 1:
            raise InvalidValueError(f"top_p must be above 0 and at most 1, not {top_p}")
        count = whole_number("top_k", 0 if top_k is None else top_k)
        return cls(_fraction("temperature", temperature), count, mass, whole_number("seed", seed))

    def token(self, logits: AnyTensor, position: int) -> int:
        """The choice for the token at this position, counted from the first that is generated."""
        scores = Scores.of(logits)
        if not self.temperature:
            return scores.likeliest
        high, low, *_ = random_words((), self.seed, first=position).tolist()
        draw = Fraction((high << 64) + low, 1 << 128)
        weights = scores.estimated_weights(self.temperature)
        if not len(passed := self._passed(weights, draw, are_exact=False)):
            weights = scores.weights(self.temperature)
            passed = self._passed(weights, draw, are_exact=True)
        # Weights sort many times faster without their ids, so a tie is resolved only now.
        ties = scores.ranked(weights == passed[-1])
        return int(ties[np.count_nonzero(passed == passed[-1]) - 1])

    def _passed(self, weights: Array, draw: Fraction, *, are_exact: bool) -> Array:
        """Return the weights in falling order, up to the chosen one; none, if that is in doubt."""
        if (count := min(self.top_k or len(weights), len(weights))) < len(weights):
            weights = _heaviest(weights, count)
        total = int(weights.sum())
        # Each comparison is of one sum with a share of another, which is rounded.
        slack = 0 if are_exact else 2 * error_of_sums(total, count) + 1
        needed = math.ceil((self.top_p if self.top_p < 1 else draw) * total)
        # Those that are left out add up to less than the rest of the total.
        falling = np.sort(weights[weights > (total - needed - slack - 1) // count])[::-1]
        sums = falling.cumsum()

        def rank(error: int) -> int:
            kept = total
            if self.top_p < 1:
                kept = int(sums[min(int(sums.searchsorted(needed + error)), len(sums) - 1)])
            return int(sums.searchsorted(math.floor(draw * kept) + error, side="right"))

        return falling[: last + 1 if (last := rank(slack)) == rank(-slack) else 0]


def _heaviest(weights: Array, count: int) -> Array:
    """Zeros may be left out. A sample gives a floor, since np.partition is slow among ties."""
    sample = np.sort(weights[:: math.isqrt(len(weights) // count)])
    return np.sort(weights[weights >= max(sample[-count], 1)])[-count:]


def log_probabilities(logits: AnyTensor, token: int, count: int) -> list[tuple[int, float]]:
    """Return this token and then the `count` likeliest, each with the logarithm of its share."""
    scores = Scores.of(logits)
    fmt, array, last = scores.format, scores.array, -min(count or 1, len(logits))
    total = Exact(Integers.of(int(scores.weights(Fraction(1)).sum()))) / 2**WEIGHT_BITS
    highest = Fraction(int(array[scores.likeliest]), fmt.one)
    offset = highest + approximate("log", total, WEIGHT_BITS).item()
    tokens = scores.ranked(array >= max(np.partition(array, last)[last], -fmt.largest))[:count]
    return [(int(x), float(Fraction(int(array[x]), fmt.one) - offset)) for x in (token, *tokens)]


def token_ids(name: str, ids: Iterable[int]) -> tuple[int, ...]:
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        raise InvalidTypeError(f"{name} is a list of token ids, not {type(ids).__name__}")
    return tuple(whole_number(f"a token of {name}", token) for token in ids)


def whole_number(name: str, value: Any) -> int:
    if not (isinstance(value, numbers.Integral) and 0 <= int(value) <= _LARGEST_WHOLE):
        raise InvalidValueError(f"{name} must be a whole number from 0 to 2^53 - 1, not {value!r}")
    return int(value)


def _fraction(name: str, value: Any) -> Fraction:
    """A float counts as the decimal that it prints as, so 0.7 is 7/10 as on the command line."""
    with located(name):
        exact = exact_number(str(value) if isinstance(value, float | np.floating) else value)
    if isinstance(exact, float) or exact < 0 or max(exact.as_integer_ratio()) >= 10**30:
        raise InvalidValueError(f"{name} must be 0 or more, in at most 29 digits, not {value}")
    return exact
