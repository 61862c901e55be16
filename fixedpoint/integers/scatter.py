"""Replacing some elements. A gather could do it, but only with an index for every element kept."""

import math
from typing import Any

import numpy as np

from fixtensor.fixedpoint.integers.array import Integers, common_arrays
from fixtensor.fixedpoint.integers.movement import concatenated, gathered
from fixtensor.fixedpoint.views import Reshape


def scattered(values: Integers, index: Any, updates: Integers) -> Integers:
    """A copy after NumPy's `values[index] = updates`, in which the last of equal indices wins."""
    if any(x.recorder and x.recorder.is_for_proofs for x in (values, updates)):
        size = math.prod(values.shape)
        sources = np.arange(size).reshape(values.shape)
        sources[index] = size + np.arange(math.prod(updates.shape)).reshape(updates.shape)
        pool = concatenated([x.moved(Reshape((math.prod(x.shape),))) for x in (values, updates)])
        return gathered(pool, Integers.of(sources), 0)
    (old, new), bits = common_arrays((values, updates))
    copy = old.copy()
    copy[index] = new
    return Integers(copy, bits)
