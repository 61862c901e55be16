"""NumPy's arrays, their dtypes and their shapes."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.sizes.guards import fixed_if_trivial, recorded_values, simplified

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Widths: TypeAlias = Sequence[tuple[int, int]]  # before and after each of the last axes


def dtype_named(name: str) -> DType:
    """One of NumPy's, or one that ml_dtypes adds, such as bfloat16 or int4."""
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401 (it takes a second to load, so only those types pay)
    return np.dtype(name)


def broadcast_shape(*shapes: Shape) -> Shape:
    try:
        return _broadcast_ints(*shapes)
    except TypeError:  # found this way, open sizes cost ints nothing
        _broadcast_ints(*map(recorded_values, shapes))
    rank = max(map(len, shapes))
    axes = zip(*[(1,) * (rank - len(shape)) + shape for shape in shapes], strict=True)
    return simplified([_broadcast_size(sizes) for sizes in axes])


@lru_cache(maxsize=1024)
def _broadcast_ints(*shapes: Shape) -> Shape:
    """Unlike NumPy's function, this takes more than 32 axes."""
    axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in axes):
        listed = " and ".join(str(shape) for shape in dict.fromkeys(shapes) if shape)
        raise InvalidValueError(f"shapes {listed} cannot be broadcast together")
    return tuple(int(max(sizes, default=1)) for sizes in reversed(axes))


def _broadcast_size(sizes: Shape) -> int:
    """Guard that sizes which fit together in this run do so in the same way in others."""
    longer: list[int] = [size for size in fixed_if_trivial(sizes) if size != 1]
    first, *others = longer or [1]
    are_equal = all(size == first for size in others)
    assert are_equal
    return first
