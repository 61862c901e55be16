"""What a circuit's prover must be told besides the results. Recorded only on request."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.shapes import Array

HintKind = Literal["division", "sign", "lookup", "bias"]


@dataclass(frozen=True, eq=False)
class Hint:
    """Named arrays of Python ints, all of one shape.

    - division: numerator = quotient * divisor + remainder, with a positive divisor.
    - sign: is_negative and is_zero, of the input or of the first input minus the second.
    - lookup: the input and output mantissas of a function.
    - bias: the value of a bias that was converted from the model's floats, as it enters the sum.
    """

    kind: HintKind
    values: Mapping[str, Array]


def make_hint(kind: HintKind, **values: Ints) -> Hint:
    arrays = [(x if isinstance(x, Integers) else Integers.of(x)).objects() for x in values.values()]
    return Hint(kind, dict(zip(values, np.broadcast_arrays(*arrays), strict=True)))


def division_hint(numerator: Ints, divisor: Ints, quotient: Ints) -> Hint:
    remainder = numerator - quotient * divisor
    return make_hint(
        "division", numerator=numerator, divisor=divisor, quotient=quotient, remainder=remainder
    )


_log: ContextVar[list[Hint] | None] = ContextVar("hints", default=None)


def recording() -> bool:
    return _log.get() is not None


@contextmanager
def recorded_in(log: list[Hint] | None) -> Iterator[None]:
    """Append the divisions made within the block to `log`; None records nothing."""
    token = _log.set(log)
    try:
        yield
    finally:
        _log.reset(token)


def record_division(numerator: Ints, divisor: Ints, quotient: Ints) -> None:
    if (log := _log.get()) is not None and not (isinstance(divisor, int) and divisor == 1):
        log.append(division_hint(numerator, divisor, quotient))
