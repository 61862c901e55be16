"""The arguments that each function takes, declared once for runs and for proofs."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from fixtensor.fixedpoint.errors import DomainError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Ints, forbid
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import domain_error

Function = TypeVar("Function", bound=Callable[..., Any])


class Domain(NamedTuple):
    low: int
    high: int | None = None
    is_open: bool = False

    def excludes(self, x: Exact) -> Ints:
        is_below = x <= self.low if self.is_open else x < self.low
        if self.high is None:
            return is_below
        return is_below | (x >= self.high if self.is_open else x > self.high)

    def checked(self, x: Exact) -> Exact:
        """Record a check of an argument, so that later steps see only what passes it."""
        values: Integers = x.numerator
        if not values.recorder or not isinstance(x.divisor, int):
            return x
        one = x.denominator * x.divisor
        low = self.low * one + self.is_open
        high = max(values.interval[1], low) if self.high is None else self.high * one - self.is_open
        return Exact(values.recorder.checked(values, low, high, DomainError), *x.parts()[1:])


_domains: dict[Callable[..., Any], Domain] = {}


def defined_on(domain: Domain) -> Callable[[Function], Function]:
    """Have a function of a goal and an argument refuse other arguments."""

    def guard(function: Function) -> Function:
        @functools.wraps(function)
        def guarded(goal: Any, x: Exact) -> Any:
            name = function.__name__
            forbid(domain.excludes(x), lambda index: domain_error(name, x.item(index), index))
            return function(goal, x)

        _domains[guarded] = domain
        return cast(Function, guarded)

    return guard


def checked_argument(function: Callable[..., Any], x: Exact) -> Exact:
    return _domains[function].checked(x) if function in _domains else x
