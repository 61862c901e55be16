"""Chooses a token from its logits, in integers. docs/generation.md publishes the recipe."""

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from fixtensor.fixedpoint.errors import DomainError, InvalidTypeError, InvalidValueError, located
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.formulas.settings import is_portable
from fixtensor.fixedpoint.functions import approximate
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import exact_number
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.numeric.random_numbers import random_words
from fixtensor.tensor.operands import fixed_format_of, integers
from fixtensor.tensor.tensor import AnyTensor

_WEIGHT_BITS = 32
_WEIGHTLESS = 23  # exp(-23) 2^32 is below one half
_MOST_ROWS = 2**22  # in a table of weights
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
        fmt, scores = _finite_scores(logits)
        if not self.temperature:
            return int(scores.argmax())
        ranked, weights = _ranked(fmt, scores, self.temperature, self.top_k)
        sums = np.cumsum(weights)
        total = int(sums[np.searchsorted(sums, math.ceil(self.top_p * int(sums[-1])))])
        high, low, *_ = random_words((), self.seed, first=position).tolist()  # of the fraction u
        rank = np.searchsorted(sums, ((high << 64) + low) * total >> 128, side="right")
        # Scores sort many times faster without their ids, so a tie is resolved only now.
        score = ranked[rank]
        return int(np.flatnonzero(scores == score)[rank - np.count_nonzero(scores > score)])


def log_probabilities(logits: AnyTensor, token: int, count: int) -> list[tuple[int, float]]:
    """Return this token and then the `count` likeliest, each with the logarithm of its share."""
    fmt, scores = _finite_scores(logits)
    ranked, weights = _ranked(fmt, scores, Fraction(1), 0)
    total = Exact(Integers.of(int(weights.sum()))) / 2**_WEIGHT_BITS
    offset = Fraction(int(ranked[0]), fmt.one) + approximate("log", total, _WEIGHT_BITS).item()
    least = max(np.sort(scores)[-min(count or 1, len(scores))], -fmt.largest)
    tokens = np.flatnonzero(scores >= least)
    tokens = tokens[np.argsort(-scores[tokens], kind="stable")][:count]
    return [(int(x), float(Fraction(int(scores[x]), fmt.one) - offset)) for x in (token, *tokens)]


def _finite_scores(logits: AnyTensor) -> tuple[Format, Array]:
    """Return the mantissas, in as short a type as holds them. Some may be minus infinity."""
    fmt, values = fixed_format_of(logits), integers(logits)
    scores = values.array if values.storage.kind == "i" else logits.raw
    if abs(int(scores.max())) >= fmt.infinity or int(scores.min()) == fmt.nan:
        raise DomainError("the logits hold NaN or infinity, or are all minus infinity")
    return fmt, scores


def _ranked(fmt: Format, scores: Array, temperature: Fraction, top_k: int) -> tuple[Array, Array]:
    """Return the scores that may have a weight, in falling order, and their weights."""
    rising, unit = np.sort(scores), temperature * fmt.one
    lowest = max(int(rising[-1]) - math.ceil(_WEIGHTLESS * unit), -fmt.largest, int(rising[0]))
    ranked = rising[rising.searchsorted(rising.dtype.type(lowest)) :][::-1][: top_k or None]
    return ranked, _weigher(unit, is_portable())(ranked)


class _Weigher:
    """Weighs scores in falling order. It fills a table once that would have cost no more."""

    def __init__(self, unit: Fraction) -> None:
        self._unit, self._rows, self._seen = unit, math.ceil(_WEIGHTLESS * unit) + 1, 0

    def __call__(self, ranked: Array) -> Array:
        self._seen += len(ranked)
        if self._rows > min(self._seen, _MOST_ROWS) or ranked.dtype == object:
            return self._weights(int(ranked[0]) - Exact(Integers.of(ranked.copy())))
        gaps: Array = np.subtract(ranked[0], ranked, dtype=np.intp)
        return self._table.take(gaps)

    def _weights(self, gaps: Exact) -> Array:
        weights: Integers = approximate("exp", -gaps / self._unit, _WEIGHT_BITS).numerator
        return weights.stored_as(np.dtype(np.int64))

    @cached_property
    def _table(self) -> Array:
        return self._weights(Exact(Integers.of(np.arange(self._rows))))


@lru_cache(maxsize=4)
def _weigher(unit: Fraction, is_portable: bool) -> _Weigher:
    """The portable build takes no table from tuned code."""
    return _Weigher(unit)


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
