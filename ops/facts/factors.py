"""The inputs that an operator multiplies or divides by, and can take at any precision."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Factors(NamedTuple):
    positions: tuple[int, ...]
    """Any one of these inputs may come as an Exact."""
    channel_axis: Callable[[Mapping[str, Any]], int] | None = None
    """For a sum of products, given the attributes: the axis of its weights' output channels. Such
    an operator takes `Weights` too."""


EITHER = Factors((1, 0))
MATRIX = Factors((1,), lambda attributes: 0 if attributes.get("transB") else -1)
FILTERS = Factors((1,), lambda attributes: 0)
