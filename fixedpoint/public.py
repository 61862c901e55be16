"""Gives a class the name under which users know it, for pickles and tracebacks to use."""

from collections.abc import Callable
from typing import Any, TypeVar

Named = TypeVar("Named", bound=Callable[..., Any])

DEFINED_IN: dict[Any, str] = {}
"""The module that holds the source of each, for tools that read it."""


def public(module: str) -> Callable[[Named], Named]:
    """Have a class or function say that it belongs to `module`, which must export it."""

    def rename(value: Named) -> Named:
        DEFINED_IN[value], value.__module__ = value.__module__, module
        return value

    return rename
