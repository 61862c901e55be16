"""The inputs and attributes of the node in an operator's suite: small enough to check by eye."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fixtensor.fixedpoint.shapes import Array, Shape


@dataclass(frozen=True)
class Int8:
    shape: Shape


# The shape of a fixed-point input, an int8 input, a constant, or None for an input left out.
Input: TypeAlias = Shape | Int8 | Array | None


@dataclass(frozen=True)
class Sample:
    inputs: tuple[Input, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    has_sums: bool = False
    """Whether the first input's terms are added up along its last axis, and so can cancel."""


# Given the attributes that a user asks for.
Choice: TypeAlias = Callable[[Mapping[str, Any]], Sample]
_Function = TypeVar("_Function", bound=Callable[..., Any])

declared: dict[Callable[..., Any], Choice] = {}


def sample(
    *inputs: Input, has_sums: bool = False, **attributes: Any
) -> Callable[[_Function], _Function]:
    """Goes under `@operator`, where one element for each required input will not do."""
    return sample_from(lambda _: Sample(inputs, attributes, has_sums))


def sample_from(choice: Choice) -> Callable[[_Function], _Function]:
    def declare(function: _Function) -> _Function:
        declared[function] = choice
        return function

    return declare


ONE, ROW, IMAGE, KERNEL = (1,), (1, 4), (1, 1, 2, 4), (1, 1, 2, 2)
ZERO_POINT = np.array(1, np.int8)
SCALING = np.array(0.5, np.float32), ZERO_POINT
