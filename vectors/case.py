"""One test case."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Rational
from typing import Any, Literal, get_args

import numpy as np

from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.running.trace import NodeTrace

Reason = Literal["overflow", "domain", "output", "hint", "range"]
ERROR_REASONS = ("overflow", "domain")


@public("fixtensor.vectors")
class MismatchError(FixtensorError, AssertionError):
    """Stored values are not those that are computed. It is also an AssertionError.

    >>> import numpy as np, fixtensor as ft
    >>> feed, wrong = {"image": np.ones((1, 1, 8, 8))}, {"logits": ft.zeros((1, 10))}
    >>> session = ft.Session("model.onnx", ft.FP16x16)
    >>> try:
    ...     ft.vectors.export(session, [ft.vectors.Case(feed, wrong)], "wrong")
    ... except ft.vectors.MismatchError as error:
    ...     "'logits' at index [0, 0]" in str(error)
    True
    """


@public("fixtensor.vectors")
@dataclass(frozen=True, eq=False)
class Case:
    """A model's inputs, and what a circuit must make of them.

    Args:
        inputs: A value for each input's name.
        outputs: The same for the outputs. `export` computes them if a valid case has none.
        id: Its name in the folder. `export` numbers a case that has none.
        comment: Any text.
        flags: The mistakes that the case hunts.
        reject: Why a circuit must reject it: the inputs lead to an `overflow` or a `domain` error,
            or an `output` or a `hint` of the trace is forged, or a `forged` value lies beyond the
            `range` of its type. None for a valid case.
        trace: Every node's values and hints.
        forged: With `range` or `overflow`, the numbers that a cheating prover hands in, by their
            signals' sources. Each is an array of mantissas or other integers, in which a Fraction
            stands for that quotient in the circuit's field.

    >>> import numpy as np, fixtensor as ft
    >>> blank = ft.vectors.Case({"image": np.zeros((1, 1, 8, 8))}, id="blank", flags=["zero"])
    >>> ft.vectors.export(ft.Session("model.onnx"), [blank], "blank")
    1
    """

    inputs: Mapping[str, Any]
    outputs: Mapping[str, Value] | None = None
    id: str = ""
    comment: str = ""
    flags: Sequence[str] = ()
    reject: Reason | None = None
    trace: Sequence[NodeTrace] | None = None
    forged: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.reject not in (None, *get_args(Reason)):
            raise InvalidValueError(
                f"{self.reject!r} is no reason to reject; choose one of {get_args(Reason)}"
            )
        texts = (self.id, self.comment, *self.flags)
        if isinstance(self.flags, str) or not all(isinstance(text, str) for text in texts):
            raise InvalidValueError("a case's id and comment are strings, and its flags a list")
        if self.reject == "range" and (self.outputs is not None or self.trace is not None):
            raise InvalidValueError("with the reason 'range', all false values go among `forged`")
        if self.forged is not None:
            if self.reject not in ("range", "overflow"):
                raise InvalidValueError("forged values go with the reason 'range' or 'overflow'")
            object.__setattr__(self, "forged", _rationals(self.forged))


def _rationals(forged: Mapping[str, Any]) -> dict[str, Array]:
    arrays = {source: np.array(values, object) for source, values in forged.items()}
    for source, values in arrays.items():
        if not (isinstance(source, str) and all(isinstance(x, Rational) for x in values.flat)):
            raise InvalidValueError(f"the forged {source!r} must hold integers or Fractions")
        values.flat[:] = [int(x) if x.denominator == 1 else x for x in values.flat]
    return arrays


class CaseIds:
    """The ids of a folder's cases. Those that are their position take no memory."""

    def __init__(self) -> None:
        self.count = 0
        self._names: set[str] = set()
        self._vacant_numbers: set[str] = set()

    def add(self, name: str) -> None:
        is_earlier_number = re.fullmatch("0|[1-9][0-9]{0,18}", name) and int(name) < self.count
        if name in self._names or (is_earlier_number and name not in self._vacant_numbers):
            raise InvalidValueError(f"two cases have the id {name!r}; give each its own")
        if name != str(self.count):
            self._names.add(name)
            self._vacant_numbers.add(str(self.count))
        self.count += 1


def reason_for(error: ArithmeticError) -> Reason:
    return "overflow" if isinstance(error, OverflowError) else "domain"
