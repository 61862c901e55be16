"""What a circuit's prover must be told besides the results. Recorded only on request."""

from collections import UserDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.shapes import Array, Shape, broadcast_shape
from fixtensor.fixedpoint.views import Broadcast

HintKind = Literal["division", "sign", "lookup", "bias", "line", "extreme", "root"]


@public("fixtensor.results")
@dataclass(frozen=True, eq=False)
class Hint:
    """Named arrays of Python ints, all of one shape.

    - division: numerator = quotient * divisor + remainder, with a positive divisor.
    - sign: is_negative and is_zero, of the input or of the first input minus the second.
    - lookup: the input and output mantissas of a function, and any further input, as input_2.
    - bias: the value of a bias that was converted from the model's floats, as it enters the sum.
    - line: the gain and offset of each channel, whose numerator is input * gain + offset.
    - extreme: the value of a maximum or minimum, and the index at which it is found.
    - root: square = root * root + remainder.
    """

    kind: HintKind
    values: Mapping[str, Array]

    def __reduce__(self) -> tuple[Any, ...]:
        parts = _held_parts(self).items()
        arrays = {name: x.packed() if isinstance(x, Integers) else x for name, x in parts}
        return Hint._unpickled, (self.kind, arrays)

    @classmethod
    def _unpickled(cls, kind: HintKind, arrays: Mapping[str, Any]) -> "Hint":
        """Stored pickles call this by name."""
        packed = (name for name, x in arrays.items() if np.asarray(x).dtype.kind in "iV")
        measured = {name: Integers.measured(np.asarray(arrays[name])) for name in packed}
        return cls(kind, _Parts({**arrays, **measured}))


class _Parts(UserDict[str, Any]):
    """Each is `Integers` until it is asked for, since Python ints take up to ten times the room."""

    def __getitem__(self, name: str) -> Array:
        if isinstance(part := self.data[name], Integers):
            part = self.data[name] = part.objects()
        return cast(Array, part)


def make_hint(kind: HintKind, /, **values: Ints) -> Hint:
    parts = {name: x if isinstance(x, Integers) else Integers.of(x) for name, x in values.items()}
    spread = Broadcast(broadcast_shape(*[part.shape for part in parts.values()]))
    whole = {name: x if x.shape == spread.shape else x.moved(spread) for name, x in parts.items()}
    return Hint(kind, _Parts(whole))


def _held_parts(hint: Hint) -> Mapping[str, Any]:
    return hint.values.data if isinstance(hint.values, _Parts) else hint.values


def shape_of(hint: Hint) -> Shape:
    return broadcast_shape(*map(np.shape, _held_parts(hint).values()))


def raw_part(hint: Hint, name: str) -> Array:
    """One of `hint.values`, but in int64 where that holds it, and without the hint growing."""
    part = _held_parts(hint)[name]
    if not isinstance(part, Integers):
        return np.asarray(part, object)
    return part.stored_as(np.dtype(np.int64)) if part.bits < 64 else part.objects()


@formula
def _remainder(numerator: Ints, divisor: Ints, quotient: Ints) -> Ints:
    return numerator - quotient * divisor


def division_parts(numerator: Ints, divisor: Ints, quotient: Ints) -> dict[str, Ints]:
    return {
        "numerator": numerator,
        "divisor": divisor,
        "quotient": quotient,
        "remainder": _remainder(numerator, divisor, quotient),
    }


def division_hint(numerator: Ints, divisor: Ints, quotient: Ints) -> Hint:
    return make_hint("division", **division_parts(numerator, divisor, quotient))


class Division(NamedTuple):
    """One that gives an operator's result. Its values are symbolic while a program is recorded."""

    numerator: Ints
    divisor: Ints
    quotient: Ints


_log: ContextVar[list[Division] | None] = ContextVar("divisions", default=None)


def are_wanted() -> bool:
    """Say whether divisions are being logged, as they are for a trace."""
    return _log.get() is not None


@contextmanager
def recorded_in(log: list[Division] | None) -> Iterator[None]:
    """Append the divisions made within the block to `log`; None records nothing."""
    token = _log.set(log)
    try:
        yield
    finally:
        _log.reset(token)


def record_division(numerator: Ints, divisor: Ints, quotient: Ints) -> None:
    if (log := _log.get()) is not None and not (isinstance(divisor, int) and divisor == 1):
        log.append(Division(numerator, divisor, quotient))
