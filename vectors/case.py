"""One test case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError
from fixtensor.runtime.planning.planned_node import Value
from fixtensor.runtime.trace import NodeTrace

Reason = Literal["overflow", "domain", "output", "hint"]
ERROR_REASONS = ("overflow", "domain")


class MismatchError(FixtensorError, AssertionError):
    """Stored values are not those that are computed."""


@dataclass(frozen=True, eq=False)
class Case:
    """A model's inputs, and what a circuit must make of them.

    `export` numbers a case that has no id, and computes the outputs of a valid one that has none.
    """

    inputs: Mapping[str, Any]
    outputs: Mapping[str, Value] | None = None
    id: str = ""
    comment: str = ""
    flags: Sequence[str] = ()
    """The mistakes that the case hunts."""
    reject: Reason | None = None
    """Why a circuit must reject it: the inputs lead to an `overflow` or a `domain` error, or an
    `output` or a `hint` of the trace is forged. None for a valid case."""
    trace: Sequence[NodeTrace] | None = None

    def __post_init__(self) -> None:
        if self.reject not in (None, *get_args(Reason)):
            raise InvalidValueError(
                f"{self.reject!r} is no reason to reject; choose one of {get_args(Reason)}"
            )
        texts = (self.id, self.comment, *self.flags)
        if isinstance(self.flags, str) or not all(isinstance(text, str) for text in texts):
            raise InvalidValueError("a case's id and comment are strings, and its flags a list")


def reason_for(error: ArithmeticError) -> Reason:
    return "overflow" if isinstance(error, OverflowError) else "domain"
