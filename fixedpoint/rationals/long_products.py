"""Exact products of many factors, whose length grows with their number.

Each function takes values over a power of two, as a tensor's are.
"""

import itertools
import operator

import numpy as np

from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.movement import concatenated
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.rationals.array import Exact


def product(values: Exact) -> Exact:
    """The product along the first axis, as a balanced tree."""
    factors: Integers = values.numerator
    count, *rest = factors.shape
    if not count:
        return Exact(Integers.of(np.ones(rest, np.int32)))
    while (size := factors.shape[0]) > 1:
        pairs = factors[: size // 2] * factors[size - size // 2 :]
        if size % 2:
            pairs = concatenated((pairs, factors[size // 2 : size // 2 + 1]))
        factors = pairs
    return Exact(factors[0, ...], values.denominator**count)


def running_products(values: Exact) -> Exact:
    """Stand-ins for the products along the first axis, which round to the values' unit as they do.

    Each is the product where that is a multiple of half a unit, and otherwise the middle of the
    half unit that it lies in.
    """
    shape, frac_bits = values.shape, values.denominator.bit_length() - 1
    if is_recorded_for_proofs(values) and shape[0]:  # the products themselves, over one denominator
        rows = (values[step : step + 1] for step in range(shape[0]))
        products: list[Exact] = list(itertools.accumulate(rows, operator.mul))
        return products[0].concatenated(products[1:], 0)
    whole_words = shape[0] * max(values.numerator.bits - frac_bits, 0) // 64
    check_size((*shape, whole_words))
    factors = values.numerator.objects()[..., None]  # so that a row is never a bare int
    quarters, doubled = np.empty_like(factors), 2
    for step, row in enumerate(factors):
        doubled, excess = doubled * row, step * frac_bits
        halves = doubled >> excess
        quarters[step] = 2 * halves + (halves << excess != doubled)
    return Exact(Integers.of(quarters[..., 0]), 4 * values.denominator)
