"""Work on constants, such as preparing weights for BLAS, is done once and kept with them."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from fixtensor.fixedpoint.arithmetic import arithmetic_hidden
from fixtensor.fixedpoint.hints import recorded_in
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Composite, arrays_in
from fixtensor.fixedpoint.shapes import Array

Function = TypeVar("Function", bound=Callable[..., Any])

_FEWEST_EVICTED = 2**16


class ModelList(tuple[Any, ...]):
    """A list attribute of a model's node, with which work on it can be kept."""

    @functools.cached_property
    def memo(self) -> dict[Hashable, Any]:
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelList, (tuple(self),)


def mark_constant(value: Any) -> None:
    for array in arrays_in(value):
        if array.memo is None and not array.recorder:
            array.memo = {}


def once_per_constant(function: Function) -> Function:
    """Remember the result where all array arguments are constants; it is then a constant too.

    Arguments are positional, as for `formula`. The result lives as long as the first array does.
    """

    @functools.wraps(function)
    def remembered(*args: Any) -> Any:
        arrays: list[Integers] = []
        key = remembered, _identify(args, arrays)
        memos = [array.memo for array in arrays if array.memo is not None]
        if not memos or len(memos) < len(arrays):
            return function(*args)
        if (entry := memos[0].get(key)) is None:
            # No hints, or the first trace would differ from later ones.
            with recorded_in(None), arithmetic_hidden():
                # The other arrays are kept so that their ids stay theirs.
                entry = memos[0][key] = function(*args), arrays[1:]
            mark_constant(entry[0])
        return entry[0]

    return cast(Function, remembered)


def forget(values: Integers, *functions: Callable[..., Any]) -> None:
    """Drop what these functions have remembered with a constant."""
    memo = values.memo or {}
    for key in list(memo):
        if isinstance(key, tuple) and key[0] in functions:
            memo.pop(key, None)


def evict_if_large(values: Integers, rebuild: Callable[[], Array]) -> None:
    """Drop the array of a large constant, which `rebuild` can compute from another form of it."""
    is_large = math.prod(values.shape) >= _FEWEST_EVICTED
    is_plain_constant = type(values) is Integers and values.memo is not None
    if is_large and is_plain_constant and values.storage.kind != "V":
        values.evict(rebuild)


def _identify(value: Any, arrays: list[Integers]) -> Any:
    if isinstance(value, Integers):
        arrays.append(value)
        return Integers, id(value)
    if type(value) is tuple or isinstance(value, Composite):
        parts = value.parts() if isinstance(value, Composite) else value
        return tuple([_identify(part, arrays) for part in parts])
    return value
