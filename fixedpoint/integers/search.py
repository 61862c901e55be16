"""Binary search among integers of any size."""

import numpy as np

from fixtensor.fixedpoint.compiler.storage import Array
from fixtensor.fixedpoint.integers import Integers


def count_at_most(edges: Integers, values: Integers) -> Array:
    """How many of its row's sorted edges lie at or below each value. One row may serve all."""
    rows, size = edges.shape
    starts = np.arange(rows)[:, None] * size - 1
    flat, counts = edges.moved(np.ravel), np.zeros(values.shape, np.int64)
    for bit in reversed(range(size.bit_length())):
        probes = np.minimum(counts + (1 << bit), size)
        counts = np.where((flat[starts + probes] <= values).array, probes, counts)
    return np.ascontiguousarray(counts)
