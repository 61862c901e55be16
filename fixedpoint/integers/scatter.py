"""Replacing some elements. A gather could do it, but only with an index for every element kept."""

from typing import Any

from fixtensor.fixedpoint.integers.array import Integers, common_arrays


def scattered(values: Integers, index: Any, updates: Integers) -> Integers:
    """A copy after NumPy's `values[index] = updates`, in which the last of equal indices wins."""
    (old, new), bits = common_arrays((values, updates))
    copy = old.copy()
    copy[index] = new
    return Integers(copy, bits)
