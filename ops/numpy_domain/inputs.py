"""Reading inputs of which only some need be tensors."""

from typing import Any

from fixtensor.fixedpoint.errors import InvalidTypeError
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.tensor.base import without_tensors
from fixtensor.tensor.operands import element, exact, fixed_format_of
from fixtensor.tensor.tensor import AnyTensor, Tensor


def fixed_among(*inputs: Any) -> AnyTensor:
    """A tensor of the one format that the tensors among the inputs have."""
    like = next((x for x in inputs if isinstance(x, Tensor)), None)
    if like is None:
        raise InvalidTypeError("these numbers have no format; make one of them a Tensor")
    element(like, *(Tensor(x) if isinstance(x, Fixed) else x for x in inputs))
    fixed_format_of(like)
    return like


def exact_array(value: Any) -> Exact:
    """As `exact`, but a number too becomes an array, and a list may hold tensors."""
    values = exact(value if isinstance(value, Tensor) else without_tensors(value))
    return values.reshape() if isinstance(values.numerator, int) else values
