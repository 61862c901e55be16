"""The forms in which circuit tools read a case. Each module here defines one `TARGET`."""

import importlib
import json
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.proofs.fields import Field
from fixtensor.proofs.signals import Signal

# Each file's path within the target's folder, and its text.
Files: TypeAlias = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class Assignment:
    """One case as a circuit sees it. Every name in it is a safe identifier."""

    name: str
    verdict: Literal["accept", "reject"]
    inputs: Mapping[str, Signal]
    outputs: Mapping[str, Signal]
    """Empty if the case has no result."""


@dataclass(frozen=True)
class Setting:
    """What all cases of an export share."""

    field: Field
    frac_bits: int
    """Those of all values, for a tool that has one format."""
    signed: bool
    """Whether decimals keep their sign, in place of becoming residues."""
    operator: str | None
    """The operator that the signals go into and come out of, if they are just that."""

    def residues(self, signal: Signal) -> list[int]:
        return [self.field.encode(value) for value in signal.values.flat]

    def decimals(self, signal: Signal) -> Any:
        """Nested lists of strings: JavaScript would round a bare number above 2^53."""
        numbers = signal.values.flat if self.signed else self.residues(signal)
        return np.array(list(map(str, numbers)), object).reshape(signal.values.shape).tolist()


Spelling: TypeAlias = Callable[[Iterable[Assignment], Setting], Files]


@dataclass(frozen=True)
class Target:
    files: Spelling
    field: str
    """The field that the tool uses by default."""
    arithmetic: str | None = None
    """The preset in which the tool computes, unless its users choose the rounding."""
    takes_any_field: bool = False
    takes_signed: bool = False
    signed_bits: int | None = None
    """The bits of the largest magnitude that it takes with a sign, if it has a limit."""
    has_typed_values: bool = False
    """Whether it cannot even be handed a mantissa that lies outside the format."""
    has_one_format: bool = False
    """Whether it holds every value of a model at one scale."""
    keywords: frozenset[str] = frozenset()
    """Words that its language does not allow as names."""
    earlier_files: tuple[Spelling, ...] = ()
    """The same values as earlier releases wrote them, so that their folders still verify."""


def target_names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def find_target(name: str) -> Target:
    if name not in target_names():
        raise InvalidValueError(
            f"unknown target {name!r}; choose json or one of {', '.join(target_names())}"
        )
    target: Target = importlib.import_module(f"{__name__}.{name}").TARGET
    return target


def json_line(value: Any) -> str:
    return json.dumps(value) + "\n"
