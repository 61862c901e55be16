"""The inputs that an operator multiplies or divides by, and can take at any precision."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fixtensor.fixedpoint.shapes import Shape


class Factors(NamedTuple):
    positions: tuple[int, ...]
    """Any one of these inputs may come as an Exact."""
    channel_axis: Callable[[Mapping[str, Any]], int] | None = None
    """For a sum of products, given the attributes: the axis of its weights' output channels. Such
    an operator takes `Weights` too."""
    can_narrow: Callable[[Shape, Mapping[str, Any]], bool] | None = None
    """Whether it takes `NarrowWeights` of this shape, with these attributes."""


EITHER = Factors((1, 0))
MATRIX = Factors(
    (1,),
    lambda attributes: 0 if attributes.get("transB") else -1,
    lambda shape, attributes: len(shape) == 2,
)
FILTERS = Factors(
    (1,),
    lambda attributes: 0,
    lambda shape, attributes: len(shape) > 2 and attributes.get("group", 1) == 1,
)
