"""What operators need to know of the order of elements."""

import math

from fixtensor.fixedpoint.integers.reductions import Extreme
from fixtensor.fixedpoint.shapes import Array
from fixtensor.tensor.elements.real import WholeElement
from fixtensor.tensor.operands import data, element
from fixtensor.tensor.tensor import AnyTensor, Tensor


def sort_keys(tensor: AnyTensor) -> Array:
    """NumPy integers or bools that are ordered as the elements are. NaN is an error."""
    return element(tensor).sort_keys(data(tensor))


def extreme_of_nothing(which: Extreme, like: AnyTensor) -> AnyTensor:
    """The value that loses to every other: for `max`, minus infinity or the type's lowest."""
    kind = element(like)
    lowest, highest = (
        (kind.low, kind.high) if isinstance(kind, WholeElement) else (-math.inf, math.inf)
    )
    return Tensor(lowest if which == "max" else highest, kind)
