"""The weights of a narrow product, from codes with a scale for each block."""

import numpy as np

from fixtensor.fixedpoint.formulas.storage import FLOAT_BITS
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.recipes.block_codes import BlockCodes, CodedMatrix
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts.factors import Channels
from fixtensor.ops.support.weights import (
    LARGEST_NARROW,
    NARROW_BITS,
    NarrowWeights,
    by_channel,
    excess_bits,
)

_LONGEST_DOUBLE = 1023  # bits


def coded_weights(
    packed: Integers, zeros: Array, scales: Exact, bits: int, block_size: int, terms: int
) -> NarrowWeights | None:
    """Each array has a row for each output channel. None if a weight might be too large."""
    floats = _nearest_floats(scales)
    if np.abs(floats).max() >= LARGEST_NARROW >> bits:
        return None
    spans = by_channel(np.ldexp(floats, bits), Channels((0,), 1), NARROW_BITS)
    codes = BlockCodes(packed, zeros, spans.numerator.array, bits, block_size, terms)
    excess = np.concatenate(list(map(excess_bits, codes.weights_by_piece())))
    halves = codes.multipliers.astype(np.int32) * 2 >> excess[:, None]
    matrix = CodedMatrix(codes._replace(multipliers=(halves + 1 >> 1).astype(np.int16)))
    inverse_units = spans.denominator * spans.divisor.objects().T >> excess
    common = int(inverse_units.min())
    return NarrowWeights(matrix, common, Integers.of(inverse_units // common))


def _nearest_floats(values: Exact) -> Array:
    """Those of a file come back exactly. Python's ints are slow, but divide at any length."""
    is_short = values.numerator.bits <= FLOAT_BITS and values.denominator < 1 << _LONGEST_DOUBLE
    numerators = values.numerator.array if is_short else values.numerator.objects()
    return np.asarray(numerators / values.denominator, np.float64)
