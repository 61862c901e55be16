"""Moving integers in the two ways that take more than one array."""

from collections.abc import Sequence

import numpy as np

from fixtensor.fixedpoint.integers.array import Integers, common_arrays


def concatenated(parts: Sequence[Integers], axis: int = 0) -> Integers:
    arrays, bits = common_arrays(parts)
    return Integers(np.concatenate(arrays, axis), bits)


def gathered(values: Integers, indices: Integers, axis: int) -> Integers:
    """NumPy's `take`. An index out of bounds is an error; a negative one counts from the end."""
    picks = indices.stored_as(np.dtype(np.intp))
    return Integers(np.asarray(values.array.take(picks, axis)), values.bits)
