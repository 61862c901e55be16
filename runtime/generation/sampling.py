"""Chooses a token from its logits, in integers. docs/generation.md publishes the recipe."""

import math
import numbers
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from fixtensor.fixedpoint.errors import DomainError, InvalidValueError, located
from fixtensor.fixedpoint.functions import approximate
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import exact_number
from fixtensor.ops.numeric.random_numbers import uniform_fractions
from fixtensor.tensor.operands import fixed_format_of
from fixtensor.tensor.tensor import AnyTensor

_WEIGHT_BITS = 32
_WEIGHTLESS = 23  # exp(-23) 2^32 is below one half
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
        fmt, scores = fixed_format_of(logits), logits.raw
        highest = int(scores.max())
        if abs(highest) >= fmt.infinity or scores.min() == fmt.nan:
            raise DomainError("the logits hold NaN or infinity, or are all minus infinity")
        if not self.temperature:
            return int(scores.argmax())

        unit = self.temperature * fmt.one
        lowest = max(highest - math.ceil(_WEIGHTLESS * unit), -fmt.largest)
        tokens = np.flatnonzero(scores >= lowest)
        tokens = tokens[np.argsort(-scores[tokens], kind="stable")][: self.top_k or None]
        exponents = (Exact(Integers.of(scores[tokens])) - highest) / unit
        weights = approximate("exp", exponents, _WEIGHT_BITS).numerator
        sums = np.cumsum(weights.stored_as(np.dtype(np.int64)))
        total = int(sums[np.searchsorted(sums, math.ceil(self.top_p * int(sums[-1])))])
        u, _ = uniform_fractions((), self.seed, first=position)
        return int(tokens[np.searchsorted(sums, math.floor(u.item() * total), side="right")])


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
