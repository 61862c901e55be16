"""Freivalds' check of sums of products, in exact integers.

To check C = A W, draw a vector r and compare C r with A (W r), which is one pass over each. If a
row of C is wrong in some column, then whatever the rest of r is, at most one value of that column's
entry makes the two agree. So a wrong C passes with a probability of at most 2^-48. There is no
modulus, and so no error that is always missed.
"""

import math
import os
from typing import NamedTuple

import numpy as np

from fixtensor.engine.row_sums import row_sums
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import first_true
from fixtensor.fixedpoint.linalg.convolution import convolve
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.views import Reshape, Transpose
from fixtensor.fixedpoint.window import Window

_RANDOM_BITS = 48  # with which a row of 64-bit sums times r still fits two words


class Challenge(NamedTuple):
    """A secret vector, and what the true sums give when they are multiplied by it."""

    r: Integers
    answer: Integers
    groups: int | None
    """Of a convolution, whose filters stand for the columns."""

    @classmethod
    def of(cls, a: Integers, b: Integers, window: Window | None, groups: int) -> "Challenge":
        """`b` has at least two axes, and neither operand is empty."""
        if window:
            r, filters = _projected_filters(b, groups)
            return cls(r, convolve(a, filters, window, groups), groups)
        r, column = _projected(b)
        return cls(r, row_sums(_as_matrices(a), column), None)

    def is_met_by(self, sums: Integers) -> bool:
        """They must have the product's shape."""
        if self.groups:
            sums = _by_group(sums, (sums.shape[0], self.groups))
        found = row_sums(_as_matrices(sums), self.r).moved(Reshape(self.answer.shape))
        return first_true(found != self.answer) is None


@once_per_constant
def _projected(matrices: Integers) -> tuple[Integers, Integers]:
    """Weights keep their r, since the code that is checked never sees it."""
    words = np.frombuffer(os.urandom(8 * matrices.shape[-1]), np.int64)
    r = Integers(words >> (64 - _RANDOM_BITS), _RANDOM_BITS)
    return r, row_sums(matrices, r)


@once_per_constant
def _projected_filters(filters: Integers, groups: int) -> tuple[Integers, Integers]:
    """One filter for each group."""
    r, combined = _projected(_by_group(filters.whole(), (groups,)))
    return r, combined.moved(Reshape((groups, *filters.shape[1:])))


def _by_group(values: Integers, leading: tuple[int, ...]) -> Integers:
    """Matrices with a column for each filter of a group. The filters lie along the last axis that
    `leading` replaces."""
    rank = len(leading)
    matrices = values.moved(Reshape((*leading, -1, math.prod(values.shape[rank:]))))
    return matrices.moved(Transpose((*range(rank), rank + 1, rank)))


def _as_matrices(values: Integers) -> Integers:
    return values if len(values.shape) > 1 else values.moved(Reshape((1, -1)))
