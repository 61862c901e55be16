"""How large a constant's numbers are.

Floats meet only operations that IEEE 754 rounds correctly, so every machine gets the same answers.
"""

import math

import numpy as np

from fixtensor.fixedpoint.formulas.storage import as_float64
from fixtensor.fixedpoint.mantissas.conversion import MASK_MAGNITUDE
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts.factors import Channels
from fixtensor.ops.support.weights import LARGE_MATRIX, channel_peaks

_SAMPLE, _ROWS = 2**12, 16  # of a constant that is larger than a matrix must be
_NEGLIGIBLE = 2.0**-96
_LOST_FEATURE = 2.0**-6  # of the largest weight, in every channel
_OTHER_UNIT = 12  # bits between the columns of a table
_DEVIATIONS = 4  # that the largest of many sums lies from their mean


def exponents(values: Array | None) -> Array:
    """The sorted e with 2^(e - 1) < |x| <= 2^e, of the finite values that are not negligible."""
    if values is None:
        return np.zeros(0, np.int32)
    fractions, found = np.frexp(_magnitudes(values, has_masks=False))
    return np.sort(found - (fractions == 0.5))


def peak(values: Array | None, *, has_masks: bool = False) -> int | None:
    """The last of the `exponents`, if there are any. `has_masks` leaves out huge values too."""
    if values is None:
        return None
    if values.size > LARGE_MATRIX:
        values = np.array([values.min(), values.max()])
    fraction, exponent = math.frexp(_magnitudes(values, has_masks).max(initial=0))
    return exponent - (fraction == 0.5) if fraction else None


def _magnitudes(values: Array, has_masks: bool) -> Array:
    magnitudes = np.abs(as_float64(as_array(values))).ravel()
    limit = MASK_MAGNITUDE if has_masks else 1 / _NEGLIGIBLE
    return magnitudes[(magnitudes > _NEGLIGIBLE) & (magnitudes < limit)]


def sampled(values: Array | None) -> Array | None:
    """Evenly spaced elements of a constant that is too large to read twice."""
    if values is None or values.size <= LARGE_MATRIX:
        return values
    flat = _some_rows(values).ravel()
    return flat[:: len(flat) // _SAMPLE | 1]


def _some_rows(values: Array) -> Array:
    return values[np.linspace(0, len(values) - 1, min(len(values), _ROWS), dtype=np.intp)]


def median(found: Array) -> int:
    """The middle one of some `exponents`."""
    return int(found[len(found) // 2]) if len(found) else 0


def growth_by(weights: Array, terms: int, *, is_first: bool) -> float:
    """Estimate how much a sum of so many weighted terms exceeds one of them.

    Weights above 1 are taken for a change of unit. Only the first of several layers counts the
    spread between its channels.
    """
    values = as_float64(as_array(sampled(weights))).ravel()
    if not len(values := values[np.abs(values) < 1 / _NEGLIGIBLE]):
        return 1
    mean, magnitude, square = (
        math.fsum(x.tolist()) / len(values) for x in (values, np.abs(values), values * values)
    )
    spread = math.sqrt(terms * square) * (_DEVIATIONS if is_first else 1)
    return min(terms * abs(mean) + spread, terms * magnitude) / max(math.sqrt(square), 1)


def has_several_units(table: Array | None) -> bool:
    """Whether its columns differ in size as raw features do, and an embedding's do not."""
    if table is None or table.ndim != 2:
        return False
    found = exponents(np.abs(as_float64(as_array(_some_rows(table)))).max(0))
    return len(found) > 1 and int(found[-1] - found[0]) > _OTHER_UNIT


def loses_a_feature(weights: Array, channels: Channels) -> bool:
    """Whether some feature's weights are all far below their channels' largest."""
    magnitudes = np.abs(weights.astype(np.float32))
    is_seen = (magnitudes >= _LOST_FEATURE * channel_peaks(weights, channels)) & (magnitudes > 0)
    others = tuple(i for i in range(weights.ndim) if i != channels.features % weights.ndim)
    return bool((magnitudes.any(others) & ~is_seen.any(others)).any())
