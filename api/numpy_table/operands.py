"""Bringing the arguments of NumPy's functions to one element type."""

import numbers
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.errors import InvalidTypeError
from fixtensor.tensor.creation import stack
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, Tensor

Meaning: TypeAlias = Callable[..., Any]
Table: TypeAlias = dict[Any, Meaning]


def alike(values: Iterable[Any]) -> list[AnyTensor]:
    """Numbers and integer arrays take the type of the tensors beside them, as in operators.

    So does a list, if that rounds none of its numbers.
    """
    values = list(values)
    like = next((x for x in values if isinstance(x, Tensor)), None)
    if like is None:
        raise InvalidTypeError("these numbers have no format; make one of them a Tensor")
    return [_as(value, like) for value in values]


def _as(value: Any, like: AnyTensor) -> AnyTensor:
    if isinstance(value, list | tuple):
        return stack([_listed(x, like) for x in value]) if value else Tensor([], element(like))
    if like._operand(value) is NotImplemented:
        raise InvalidTypeError(f"cannot mix a tensor and {type(value).__name__}")
    return value if isinstance(value, Tensor) else Tensor(value, element(like))


def _listed(item: Any, like: AnyTensor) -> AnyTensor:
    tensor = _as(item, like)
    if isinstance(item, numbers.Number) and item == item and tensor.item() != item:
        raise InvalidTypeError(
            f"{element(like).name} cannot hold the {item} in this list; make the list a Tensor, "
            "which rounds it"
        )
    return tensor


def truths(values: Any) -> AnyTensor:
    return values.astype(bool) if isinstance(values, Tensor) else Tensor(np.asarray(values, bool))


def shaped(values: Any, *shape: int) -> Any:
    """A tensor, or numbers that are to stay exact, in another shape."""
    return (values if isinstance(values, Tensor) else np.array(values, object)).reshape(shape)
