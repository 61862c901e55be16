"""Operators that change a tensor's shape."""

import math

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.ops.arguments import IntList, int_list
from fixtensor.ops.registry import ALL, EXACT, operator
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["flatten", "reshape"]


@operator("Reshape", EXACT, ALL)
def reshape(data: AnyTensor, shape: IntList, *, allowzero: int = 0) -> AnyTensor:
    """A size of -1 is inferred; 0 keeps the input's size, unless `allowzero` is set."""
    sizes = int_list(shape, "shape")
    if min(sizes, default=0) < -1 or (not allowzero and 0 in sizes[data.ndim :]):
        raise InvalidValueError(f"cannot reshape {data.shape} to {list(sizes)}")
    return data.reshape(
        [data.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(sizes)]
    )


@operator("Flatten", EXACT, ALL)
def flatten(data: AnyTensor, axis: int = 1) -> AnyTensor:
    """A matrix whose rows are the axes before `axis`."""
    axis = axis if axis == data.ndim else normalized_axis(axis, data.ndim)
    return data.reshape(math.prod(data.shape[:axis]), math.prod(data.shape[axis:]))
