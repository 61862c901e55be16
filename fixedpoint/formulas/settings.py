"""Which code does the work in this context. No choice here changes a bit."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Literal, TypeVar

Engine = Literal["automatic", "interpreted", "compiled"]
Choice = TypeVar("Choice")

_engine: ContextVar[Engine] = ContextVar("engine", default="automatic")
_portable: ContextVar[bool] = ContextVar("portable", default=False)
current_engine, is_portable = _engine.get, _portable.get


def forced_engine(engine: Engine) -> AbstractContextManager[None]:
    """Choose the engine whatever the size of the arrays, to test one against the other."""
    return _setting(_engine, engine)


def portable_build(is_wanted: bool = True) -> AbstractContextManager[None]:
    """Keep off all code that is tuned for this processor, BLAS included."""
    return _setting(_portable, is_wanted)


@contextmanager
def _setting(variable: ContextVar[Choice], choice: Choice) -> Iterator[None]:
    token = variable.set(choice)
    try:
        yield
    finally:
        variable.reset(token)
