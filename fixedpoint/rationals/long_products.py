"""Exact products of many factors, whose length grows with their number.

Each function takes values over a power of two, as a tensor's are.
"""

import itertools
import math
import operator

import numpy as np

from fixtensor.fixedpoint.formulas.storage import FLOAT_BITS
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.movement import concatenated
from fixtensor.fixedpoint.integers.scatter import scattered
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.rationals.array import Exact
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.views import Reshape

_BLOCK_ELEMENTS = 1 << 14  # stay in the cache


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
    columns = values.numerator.moved(Reshape((shape[0], math.prod(shape[1:]))))
    quarters, in_doubt = _estimated_quarters(columns, frac_bits)
    if in_doubt.size:
        exact = _exact_quarters(columns[:, in_doubt].objects(), frac_bits)
        quarters = scattered(quarters, (slice(None), in_doubt), Integers.of(exact))
    return Exact(quarters.moved(Reshape(shape)), 4 * values.denominator)


def _exact_quarters(factors: Array, frac_bits: int) -> Array:
    quarters, doubled = np.empty_like(factors), 2
    for step, row in enumerate(factors):
        doubled, excess = doubled * row, step * frac_bits
        halves = doubled >> excess
        quarters[step] = 2 * halves + (halves << excess != doubled)
    return quarters


def _estimated_quarters(factors: Integers, frac_bits: int) -> tuple[Integers, Array]:
    """Take the products in floats. Name the columns where one may be on a half unit or across it.

    The factors are exact, and each product adds an error of at most 2^-52 of it, unless it is tiny.
    """
    length, count = factors.shape
    if factors.bits > FLOAT_BITS or factors.storage.kind == "V" or not length:
        return Integers(np.zeros(factors.shape, np.int32), 0), np.arange(count)
    quarters, is_sure = np.empty(factors.shape, np.int64), np.empty(count, bool)
    width = max(_BLOCK_ELEMENTS // length, 1)
    with np.errstate(all="ignore"):
        for start in range(0, count, width):
            block = slice(start, start + width)
            floats = np.multiply(factors.array[:, block], 2.0**-frac_bits, order="C")
            floats[0] *= 2.0 ** (frac_bits + 1)
            quarters[0, block], halves = 2 * floats[0], _accumulated(floats)[1:]
            errors = np.abs(halves) * (length * 2.0**-50) + 2.0**-900
            is_sure[block] = (np.abs(halves - np.rint(halves)) > errors).all(axis=0)
            quarters[1:, block] = 2 * np.floor(halves) + 1
    quarters[:, ~is_sure] = 0
    return Integers.of(quarters), np.flatnonzero(~is_sure)


def _accumulated(floats: Array) -> Array:
    """NumPy's own loop runs down each column, which is slow if they are short."""
    if len(floats) > floats.shape[1]:
        return floats.cumprod(axis=0)
    for above, row in itertools.pairwise(floats):
        row *= above
    return floats
