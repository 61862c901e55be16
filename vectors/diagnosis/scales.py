"""Recognises a signal that holds about the right values, at another scale than the format's."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from fixtensor.proofs.signals import signal_from, stored_name
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.vectors.diagnosis.observed import Observed

# Values agree if they differ by this share of the largest, or by this many of the coarser units.
_SHARE, _UNITS = Fraction(1, 64), 2
_TELLING = 3  # fewer distinct values may agree by chance


class Scale(NamedTuple):
    base: int
    exponent: int
    is_telling: bool

    def __str__(self) -> str:
        return f"{self.base}^{self.exponent}"


def other_scale(signal: Observed, values: Mapping[str, Value]) -> Scale | None:
    """The power of two or ten that stands for 1 in this signal, if it is not the format's own."""
    dtype = getattr(values[stored_name(signal.source, values)], "dtype", None)
    one, field = 2 ** getattr(dtype, "frac_bits", 0), signal.field
    expected = signal_from(signal.source, values).values
    if not hasattr(dtype, "frac_bits") or expected.size != len(signal.found):
        return None
    held = zip(expected.flat, signal.found, strict=True)
    pairs = [(a, field.decode(b % field.prime)) for a, b in held if b is not None]
    ours, theirs = (max((abs(pair[side]) for pair in pairs), default=0) for side in (0, 1))
    if not (ours and theirs):
        return None
    ratio = math.log(theirs * one) - math.log(ours)
    powers = [(base, max(round(ratio / math.log(base)), 0)) for base in (2, 10)]
    base, exponent = min(powers, key=lambda x: abs(x[0] ** x[1] * ours - theirs * one))
    scale = base**exponent
    slack = max(_SHARE * ours * scale, _UNITS * max(one, scale))
    if scale == one or 4 * slack > ours * scale:  # too coarse a scale would fit anything
        return None
    if any(abs(a * scale - b * one) > slack for a, b in pairs):
        return None
    return Scale(base, exponent, len({a for a, _ in pairs}) >= _TELLING)
