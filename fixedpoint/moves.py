"""Moving elements about, written once for Integers, Exacts and tensors.

There are four ways: a view, `gathered`, `concatenated` and `where`. The rest are made of those, so
a program can record them all.
"""

from collections.abc import Sequence
from typing import Any, Protocol, Self, TypeVar, cast

from fixtensor.fixedpoint.integers import Integers, intrinsics, movement
from fixtensor.fixedpoint.rationals.array import Exact, choose
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.views import Broadcast, Reshape, Transpose, View


class _Tensor(Protocol):
    """What a tensor offers this module, which lies below it."""

    @property
    def shape(self) -> Shape: ...
    def __getitem__(self, index: Any) -> Self: ...
    def _moved(self, view: View) -> Self: ...
    def _gathered(self, indices: Integers, axis: int) -> Self: ...
    def _concatenated(self, others: Sequence[Self], axis: int) -> Self: ...
    def _where(self, condition: Integers, otherwise: Self) -> Self: ...


Values = TypeVar("Values", bound=Integers | Exact | _Tensor)


def moved(x: Values, view: View) -> Values:
    return cast(Values, x.moved(view) if isinstance(x, Integers | Exact) else x._moved(view))


def gathered(x: Values, indices: Integers | Array, axis: int = 0) -> Values:
    """The slices along an axis at these indices, of which negative ones count from the end."""
    indices = _integers(indices)
    if isinstance(x, Integers):
        return cast(Values, movement.gathered(x, indices, axis))
    if isinstance(x, Exact):
        return cast(Values, x.gathered(indices, axis))
    return cast(Values, x._gathered(indices, axis))


def concatenated(parts: Sequence[Values], axis: int = 0) -> Values:
    first, *others = cast(Sequence[Any], parts)
    if isinstance(first, Integers):
        return cast(Values, movement.concatenated([first, *others], axis))
    if isinstance(first, Exact):
        return cast(Values, first.concatenated(others, axis))
    return cast(Values, first._concatenated(others, axis))


def where(condition: Integers | Array, if_true: Values, if_false: Values) -> Values:
    condition = _integers(condition)
    if isinstance(if_true, Integers):
        return cast(Values, intrinsics.where(condition, if_true, if_false))
    if isinstance(if_true, Exact):
        return cast(Values, choose(condition, if_true, cast(Exact, if_false)))
    return cast(Values, if_true._where(condition, cast(Any, if_false)))


def _integers(values: Integers | Array) -> Integers:
    return values if isinstance(values, Integers) else Integers.of(values)


def reshape(x: Values, *shape: int) -> Values:
    return moved(x, Reshape(shape))


def transpose(x: Values, *order: int) -> Values:
    return moved(x, Transpose(order))


def broadcast(x: Values, shape: Shape) -> Values:
    return x if x.shape == shape else moved(x, Broadcast(shape))
