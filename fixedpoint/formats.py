"""Fixed-point formats: a sign and a magnitude, as in Orion."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import ClassVar

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.public import public

WIDEST = 128


@public("fixtensor.results")
@dataclass(frozen=True)
class Format:
    """A magnitude of `magnitude_bits` bits, the lowest `frac_bits` of which are the fraction."""

    frac_bits: int
    magnitude_bits: int
    _widest: ClassVar[int] = WIDEST

    def __post_init__(self) -> None:
        f, w = self.frac_bits, self.magnitude_bits
        if not (type(f) is type(w) is int and 0 <= f <= w and 2 <= w <= self._widest):
            raise InvalidValueError(
                f"no format has frac_bits={f!r} and magnitude_bits={w!r}; choose whole numbers "
                f"with 2 <= magnitude_bits <= {WIDEST} and 0 <= frac_bits <= magnitude_bits"
            )

    @cached_property
    def name(self) -> str:
        custom = f"f{self.frac_bits}w{self.magnitude_bits}"
        return next((name for name, known in BUILT_IN.items() if known == self), custom)

    @property
    def whole_bits(self) -> int:
        """The number of bits before the point."""
        return self.magnitude_bits - self.frac_bits

    @cached_property
    def one(self) -> int:
        return 1 << self.frac_bits

    @cached_property
    def infinity(self) -> int:
        return (1 << self.magnitude_bits) - 1

    @cached_property
    def largest(self) -> int:
        """The largest finite mantissa."""
        return self.infinity - 1

    @cached_property
    def nan(self) -> int:
        return -(1 << self.magnitude_bits)

    @property
    def precision(self) -> Fraction:
        """Orion's relative PRECISION. Other formats take that of FP16x16."""
        if self.name not in _PRECISIONS:
            return BUILT_IN["FP16x16"].precision
        return Fraction(_PRECISIONS[self.name], self.one)

    def holds(self, value: Fraction) -> bool:
        return abs(value) * self.one <= self.largest


class _Join(Format):
    """Serves within a node, where no result is held in it."""

    _widest = 2 * WIDEST


def join(formats: Collection[Format]) -> Format:
    """The narrowest format that holds all the values of these."""
    frac_bits = max(fmt.frac_bits for fmt in formats)
    bits = frac_bits + max(fmt.whole_bits for fmt in formats)
    return (Format if bits <= WIDEST else _Join)(frac_bits, bits)


# From the smallest to the largest, by storage and then by range.
BUILT_IN = {
    "FP8x23": Format(23, 32),
    "FP16x16": Format(16, 32),
    "FP32x32": Format(32, 64),
    "FP8x23W": Format(23, 64),
    "FP16x16W": Format(16, 64),
    "FP64x64": Format(64, 128),
}

_PRECISIONS = {
    "FP8x23": 75497,
    "FP16x16": 589,
    "FP32x32": 75497,
    "FP8x23W": 75497,
    "FP16x16W": 589,
    "FP64x64": 1660000000000000,
}


def format_named(name: str) -> Format:
    """Read a built-in name in any case, or `f12w30` for 12 fraction bits of 30."""
    for known, built_in in BUILT_IN.items():
        if name.lower() == known.lower():
            return built_in
    if custom := re.fullmatch(r"f([0-9]{1,3})w([0-9]{1,3})", name.lower()):
        return Format(int(custom[1]), int(custom[2]))
    raise InvalidValueError(
        f"unknown format {name!r}; choose one of {', '.join(BUILT_IN)}, "
        "or write f12w30 for 12 fraction bits in a 30-bit magnitude"
    )


def widenings(fmt: Format) -> list[Format]:
    """Formats with the same fraction and more range, in which what fitted keeps its bits."""
    return [Format(fmt.frac_bits, w) for w in (32, 64, WIDEST) if w > fmt.magnitude_bits]


def format_holding(value: Fraction, overflowed: Format) -> Format | None:
    """Fraction bits are never given up, since other values may need them."""
    return next((wider for wider in widenings(overflowed) if wider.holds(value)), None)
