"""Plans for operators, or parts of them, that would pass over large tensors several times."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from fixtensor.engine.calls import Operands, by_plan, work_of
from fixtensor.fixedpoint.arithmetic import Arithmetic, current_arithmetic
from fixtensor.fixedpoint.integers.array import Composite, with_leaves
from fixtensor.tensor.elements.base import AnyElement, Data
from fixtensor.tensor.operands import data, element
from fixtensor.tensor.tensor import Tensor, wrap

Function = TypeVar("Function", bound=Callable[..., Any])


def planned(function: Function) -> Function:
    """Have large calls run `by_plan`. Arguments and results may be tensors, too."""

    @functools.wraps(function)
    def run(*args: Any, **keywords: Any) -> Any:
        if work := work_of(tuple([data(x) if isinstance(x, Tensor) else x for x in args])):
            call = function, current_arithmetic(), *_opened((args, tuple(keywords.items())))
            if (results := by_plan(_called, call, work)) is not None:
                return _closed(results)
        return function(*args, **keywords)

    return cast(Function, run)


def _called(
    function: Callable[..., Any], arithmetic: Arithmetic, args: Operands, keywords: Operands
) -> Any:
    """The arithmetic is the current one, and only tells plans apart."""
    return _opened(function(*_closed(args), **dict(_closed(keywords))))


class _OpenTensor(Composite):
    """A tensor whose arrays the engine can find."""

    def __init__(self, kind: AnyElement, values: Data) -> None:
        self._parts = kind, values

    def parts(self) -> tuple[Any, ...]:
        return self._parts


def _opened(value: Any) -> Any:
    return with_leaves(value, lambda x: _OpenTensor(element(x), data(x)), Tensor)


def _closed(value: Any) -> Any:
    return with_leaves(value, lambda x: wrap(*x.parts()), _OpenTensor)
