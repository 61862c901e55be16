"""Moving integers in the two ways that take more than one array, and counting their positions."""

from collections.abc import Sequence

import numpy as np

from fixtensor.fixedpoint.errors import adopted
from fixtensor.fixedpoint.integers.array import Integers, common_arrays, recorder_of


def positions(length: int) -> Integers:
    """NumPy's `arange`, for a length that may be an open size."""
    if recorder := recorder_of([length]):
        return recorder.positions(length)
    return Integers.of(np.arange(length))


def concatenated(parts: Sequence[Integers], axis: int = 0) -> Integers:
    if recorder := next((part.recorder for part in parts if part.recorder), None):
        return recorder.joined(parts, axis)
    arrays, bits = common_arrays(parts)
    return Integers(np.concatenate(arrays, axis), bits)


def gathered(values: Integers, indices: Integers, axis: int) -> Integers:
    """NumPy's `take`. An index out of bounds is an error; a negative one counts from the end."""
    if recorder := values.recorder or indices.recorder:
        return recorder.gathered(values, indices, axis)
    try:
        return values.taken(indices.stored_as(np.dtype(np.intp)), axis)
    except IndexError as error:  # a program may get here with no operator's guard around it
        raise adopted(error) from None
