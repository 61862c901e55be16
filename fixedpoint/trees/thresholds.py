"""Where a float lies among a format's mantissas, so that rounding sends none the wrong way."""

import numpy as np

from fixtensor.fixedpoint.arithmetic import Rounding
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.intrinsics import clamp, maximum, minimum, where
from fixtensor.fixedpoint.mantissas.infinities import with_infinities
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array, DType


def neighbours(floats: Array, fmt: Format, rounding: Rounding) -> tuple[Integers, Integers]:
    """Round as inputs are rounded, and return the mantissas at or below, and at or above.

    They differ only beyond the finite range, where they are its end and infinity.
    """
    rounded = _within_reach(floats, fmt).mantissas(fmt.frac_bits, rounding)
    return _in_range(rounded, rounded, floats, fmt)


def threshold_ends(
    thresholds: Array, fmt: Format, rounding: Rounding, feature_type: DType
) -> tuple[Integers, Integers]:
    """The last mantissa that counts as at most each threshold, and the first as at least it.

    Those that the features' float type would round to the threshold equal it. So does the one
    that it rounds to, as an input would, unless that is a whole number which it is not.
    """
    values = _within_reach(thresholds, fmt)
    rounded = values.mantissas(fmt.frac_bits, rounding)
    whole, is_whole = Exact(rounded, fmt.one), rounded % fmt.one == 0
    last, first = rounded - (is_whole & (values < whole)), rounded + (is_whole & (values > whole))
    if feature_type != np.float64:
        last = maximum(last, _last_rounding_to(thresholds, fmt, feature_type))
        first = minimum(first, -_last_rounding_to(-thresholds, fmt, feature_type))
    return _in_range(last, first, thresholds, fmt)


def _last_rounding_to(floats: Array, fmt: Format, dtype: DType) -> Integers:
    """The largest mantissa that a narrow float type rounds to no more than each float."""
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = floats.astype(dtype)
        following = np.nextafter(narrow, np.array(np.inf, dtype)).astype(np.float64)
        # Float64 holds the middle of two narrow floats.
        has_middle = (narrow == floats) & np.isfinite(following)
        middle = _within_reach(np.where(has_middle, (floats + following) / 2, floats), fmt)
    last = middle.mantissas(fmt.frac_bits, "floor")
    ties_upward = Integers.of(has_middle & (narrow.view(f"u{dtype.itemsize}") % 2 == 1))
    result: Integers = last - (ties_upward & (middle == Exact(last, fmt.one)))
    return result


def _within_reach(floats: Array, fmt: Format) -> Exact:
    reach = 2.0 ** (fmt.whole_bits + 1)
    return Exact.of(np.nan_to_num(floats.astype(np.float64)).clip(-reach, reach))


def _in_range(
    below: Integers, above: Integers, floats: Array, fmt: Format
) -> tuple[Integers, Integers]:
    signs = Integers.of(np.isposinf(floats).astype(np.int32) - np.isneginf(floats))
    is_nan = Integers.of(np.isnan(floats))
    ends = clamp(below, -fmt.infinity, fmt.largest), clamp(above, -fmt.largest, fmt.infinity)
    below, above = (where(is_nan, fmt.nan, with_infinities(end, signs, fmt)) for end in ends)
    return below, above
