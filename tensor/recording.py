"""What tensors do while a function is recorded as a model, which `runtime/functions/` writes.

A tensor that depends on the function's inputs holds a placeholder, from which nothing can read a
value. So no value can slip into the model as a constant: a method that meets one either hands its
call to the recording, or ends it.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar, cast

from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.shapes import Shape

Method = TypeVar("Method", bound=Callable[..., Any])


class Recording(Protocol):
    is_over: bool

    def method(
        self, method: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any: ...

    def operator(self, operator: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...


in_progress: ContextVar[Recording | None] = ContextVar("recording", default=None)


class ValuesNeeded(BaseException):
    """Code has asked a placeholder for its values. No `except Exception` may go on without them."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording


class Placeholder(Integers):
    """Stands for a named value of the model. Once the recording is over, it is the example's."""

    __slots__ = ("_example", "name", "recording")

    def __init__(self, recording: Recording, name: str, example: Integers) -> None:
        self.recording, self.name, self._example, self.memo = recording, name, example, None

    @property
    def shape(self) -> Shape:
        return self._example.shape

    @property
    def bits(self) -> int:  # type: ignore[override]
        return self._values().bits

    @property
    def _array(self) -> Any:  # type: ignore[override]
        return self._values().array

    def _values(self) -> Integers:
        if not self.recording.is_over:
            raise ValuesNeeded(self.recording)
        return self._example


def recordable(method: Method) -> Method:
    """Mark a method that the recording can write down as operators."""

    @functools.wraps(method)
    def call(*args: Any, **keywords: Any) -> Any:
        try:
            return method(*args, **keywords)
        except ValuesNeeded as met:
            recording = met.recording
        return recording.method(method, args, keywords)

    return cast(Method, call)
