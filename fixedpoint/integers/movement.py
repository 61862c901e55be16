"""Moving integers in the two ways that take more than one array."""

from collections.abc import Sequence

import numpy as np

from fixtensor.fixedpoint.errors import adopted
from fixtensor.fixedpoint.integers.array import Integers, common_arrays
from fixtensor.fixedpoint.integers.recording import recorder_among
from fixtensor.fixedpoint.program.steps import Gather, Join
from fixtensor.fixedpoint.views import outline


def concatenated(parts: Sequence[Integers], axis: int = 0) -> Integers:
    if recorder := recorder_among(tuple(parts)):
        shape = np.concatenate([outline(part.shape) for part in parts], axis).shape
        lows, highs = zip(*(part.interval for part in parts), strict=True)
        return recorder.add(Join(axis % len(shape)), parts, shape, (min(lows), max(highs)))
    arrays, bits = common_arrays(parts)
    return Integers(np.concatenate(arrays, axis), bits)


def gathered(values: Integers, indices: Integers, axis: int) -> Integers:
    """NumPy's `take`. An index out of bounds is an error; a negative one counts from the end."""
    if recorder := values.recorder or indices.recorder:
        axis = np.lib.array_utils.normalize_axis_index(axis, len(values.shape))
        shape = (*values.shape[:axis], *indices.shape, *values.shape[axis + 1 :])
        return recorder.add(Gather(axis), [values, indices], shape, values.interval)
    try:
        return values.taken(indices.stored_as(np.dtype(np.intp)), axis)
    except IndexError as error:  # a program may get here with no operator's guard around it
        raise adopted(error) from None
