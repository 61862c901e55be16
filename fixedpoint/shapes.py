"""NumPy's arrays, and their shapes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fixtensor.fixedpoint.errors import InvalidValueError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Widths: TypeAlias = Sequence[tuple[int, int]]  # before and after each of the last axes


@lru_cache(maxsize=1024)
def broadcast_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(shape) for shape in dict.fromkeys(shapes) if shape)
        raise InvalidValueError(f"shapes {listed} cannot be broadcast together") from None
