"""The weights of a narrow product, from codes with a scale for each block."""

import numpy as np

from fixtensor.fixedpoint.formulas.storage import FLOAT_BITS
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.recipes.block_codes import BlockCodes, CodedMatrix
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.support.weights import (
    LARGEST_NARROW,
    NARROW_BITS,
    NarrowWeights,
    by_channel,
    excess_bits,
)


def coded_weights(
    packed: Integers, zeros: Array, scales: Exact, bits: int, block_size: int, terms: int
) -> NarrowWeights | None:
    """Each array has a row for each output channel. None if a weight might be too large."""
    is_short = max(scales.numerator.bits, scales.denominator.bit_length() // 16) <= FLOAT_BITS
    numerators = scales.numerator.array if is_short else scales.numerator.objects()
    floats = (numerators / scales.denominator).astype(np.float64)
    if np.abs(floats).max() >= LARGEST_NARROW >> bits:
        return None
    spans = by_channel(np.ldexp(floats, bits), 0, NARROW_BITS)
    codes = BlockCodes(packed, zeros, spans.numerator.array, bits, block_size, terms)
    excess = np.concatenate(list(map(excess_bits, codes.weights_by_piece())))
    halves = codes.multipliers.astype(np.int32) * 2 >> excess[:, None]
    matrix = CodedMatrix(codes._replace(multipliers=(halves + 1 >> 1).astype(np.int16)))
    divisors = spans.divisor.array.T.astype(np.int64) << (coarser := int(excess.max())) >> excess
    common = int(divisors.min())
    return NarrowWeights(
        matrix, spans.denominator * common >> coarser, Integers.of(divisors // common)
    )
