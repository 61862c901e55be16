"""What a recording collects: calls of operators, on tensors that stand for a model's values."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.operations.complex_elementwise import Parts
from fixtensor.ops.registry import Operator
from fixtensor.tensor.operands import data
from fixtensor.tensor.recording import Placeholder
from fixtensor.tensor.tensor import AnyTensor, Tensor


class Call(NamedTuple):
    operator: Operator
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    arithmetic: Arithmetic
    is_standard: bool
    """Whether the arithmetic has a recipe of its own for the operator, which is not meant."""
    results: tuple[AnyTensor, ...]

    @property
    def tensors(self) -> list[AnyTensor]:
        return list(tensors_in([self.args, self.keywords]))


def placeholder_of(value: Any) -> Placeholder | None:
    """That of a tensor that depends on the inputs of a function that is being recorded."""
    held = data(value) if isinstance(value, Tensor) else None
    held = held.real if isinstance(held, Parts) else held
    return held if isinstance(held, Placeholder) and not held.recording.is_over else None


def name_of(value: Any) -> str:
    """Empty for a constant."""
    return placeholder.name if (placeholder := placeholder_of(value)) is not None else ""


def tensors_in(value: Any) -> Iterator[AnyTensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def with_tensors(change: Callable[[AnyTensor], Any], value: Any) -> Any:
    """Copy arguments, with each tensor replaced."""
    if isinstance(value, dict):
        return {key: with_tensors(change, item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) in (list, tuple):
        return type(value)(with_tensors(change, item) for item in value)
    return change(value) if isinstance(value, Tensor) else value
