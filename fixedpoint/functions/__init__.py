"""Correctly rounded elementary functions."""

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import UnsupportedError
from fixtensor.fixedpoint.exact import Exact
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.integers import Integers


def evaluate(name: str, mantissas: Integers, fmt: Format, arithmetic: Arithmetic) -> Integers:
    raise UnsupportedError(f"there is no function {name}")


def power(base: Exact, exponent: Exact, fmt: Format, arithmetic: Arithmetic) -> Integers:
    raise UnsupportedError("there is no function pow")
