"""Lets a layer above offer sums of products that it has a faster way to."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeAlias

from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.window import Window

Shortcut: TypeAlias = Callable[[Integers, Integers, Window | None, int], Integers | None]
"""Takes the operands, the window and the groups of a `Contract`, and returns None to decline."""

shortcut: ContextVar[Shortcut] = ContextVar("shortcut", default=lambda *_: None)
