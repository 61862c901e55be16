"""The format for what a value's readers need, and for the sizes that it may have."""

from __future__ import annotations

import math
from typing import NamedTuple

from fixtensor.fixedpoint.formats import WIDEST, Format
from fixtensor.fixedpoint.mantissas.conversion import MASK_MAGNITUDE
from fixtensor.fixedpoint.scalar import Fixed, class_of
from fixtensor.runtime.automatic.sizes import Scale

# Fraction bits
COARSE = 16  # in a network's bulk
FEATURES = 18  # on their way into it; two limbs still hold standardised ones
FINE = 32  # elsewhere
BEFORE_TREES = 48
_RELATIVE = 64
MOST = 80
VISIBLE = 12  # of an output, below the least size that it is likely to have
_SPARE = 6  # of a network's output, which it gives up rather than take a second word

# Whole bits
_NARROW = 24
_ORDINARY = 42  # a Unix time in milliseconds, with room to spare
_PLAIN = 44  # sums with a mask's infinity still fit a word
_WIDE = 64
_SQUARES = 88  # a sum of squares of ordinary values

_MASK = MASK_MAGNITUDE.bit_length()
_UNIX_TIME = 2e12
WORD = 63  # the bits of an int64's magnitude

BASE = class_of(Format(COARSE, COARSE + _PLAIN))


class Need(NamedTuple):
    bits: int = COARSE
    is_relative: bool = False
    """Whether a reader wants it to so many significant bits, however small it is."""
    is_wide: bool = False
    """Whether a reader may want more range than the base format has."""
    is_float: bool = False
    """Whether trees test it, so that it must be the very float that the model computes."""
    is_narrow: bool = False
    """Whether it has few whole bits, since a normalisation takes longer for each, or so that a
    mask does not fit."""
    is_cancelled: bool = False
    """Whether only its last digits may be left in the end, so that weights must be exact."""
    fills_word: bool = False
    """Whether it is an output that has all of an int64's other bits for its range."""

    @property
    def is_delicate(self) -> bool:
        """Whether a reader could tell a float32 from the decimal that it stands for."""
        return self.is_relative or self.is_float

    def __or__(self, other: Need) -> Need:
        output, reader = (self, other) if self.fills_word else (other, self)
        if output.fills_word and reader.bits <= output.bits and not reader.is_relative:
            return output._replace(is_float=reader.is_float)
        return Need(*map(max, self[:-1], other[:-1]))  # type: ignore[arg-type]


def output_need(scale: Scale) -> Need:
    """One word if that spans the sizes that the model hints at, and else two."""
    frac_bits = max(VISIBLE - scale.low + scale.tail, COARSE)
    if scale.is_bulk:
        frac_bits, whole_bits = min(_rounded_up(frac_bits), BEFORE_TREES), _bits_of_sums(scale)
        if frac_bits + whole_bits <= WORD + _SPARE:
            frac_bits = max(min(frac_bits, WORD - whole_bits), COARSE)
        is_plain = frac_bits == COARSE and whole_bits <= _PLAIN
        return Need(frac_bits, fills_word=not is_plain and frac_bits + whole_bits <= WORD)
    whole_bits = max(scale.high + 16, 8)
    if scale.degree:
        whole_bits = max(_ORDINARY + min(scale.high, 0), scale.high + 22, _bits_of_sums(scale))
    if scale.degree > 1 or frac_bits + whole_bits > WORD:
        return Need(max(frac_bits + VISIBLE, FINE), is_wide=True)
    if scale.degree and scale.high > 0:
        whole_bits = max(whole_bits, min(_ORDINARY + scale.high, WORD - frac_bits))
    frac_bits = max(frac_bits, min(WORD - whole_bits, FINE - scale.low))
    return Need(frac_bits, fills_word=True)


def _bits_of_sums(scale: Scale) -> int:
    """The whole bits that a value takes if the inputs are Unix times."""
    return math.frexp(_UNIX_TIME * scale.growth)[1] if scale.degree else 0


def _is_square(need: Need, scale: Scale) -> bool:
    return scale.degree > 1 and (need.is_wide or need.is_relative or need.bits >= FINE)


def _frac_bits(need: Need, scale: Scale) -> int:
    if _is_square(need, scale):
        bits = max(need.bits - VISIBLE, WIDEST - _SQUARES)
    else:
        bits = max(need.bits, _RELATIVE * need.is_relative)
    return min(_rounded_up(bits), MOST)


def format_for(need: Need, scale: Scale) -> type[Fixed]:
    if need.fills_word:
        return class_of(Format(need.bits, WORD))
    frac_bits = _frac_bits(need, scale)
    if need.is_narrow:
        return class_of(Format(frac_bits, frac_bits + _NARROW))
    if _is_square(need, scale):
        return class_of(Format(frac_bits, WIDEST))
    is_wide = not scale.is_bulk and (need.is_wide or frac_bits >= FINE)
    # A feature in a smaller unit needs room, but one that a huge factor makes a mask has none.
    gain = scale.high if scale.is_feature and 0 < scale.high < _MASK else 0
    whole_bits = max(_WIDE if is_wide else _PLAIN, _rounded_up(_bits_of_sums(scale) + gain))
    return class_of(Format(frac_bits, min(frac_bits + whole_bits, WIDEST)))


def _rounded_up(bits: int) -> int:
    """So that a model has few formats."""
    return FEATURES if COARSE < bits <= FEATURES else -(-bits // 4) * 4
