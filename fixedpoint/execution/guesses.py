"""How long a tape expects its values to be.

A format's limits would put most products into two words. So a tape checks tighter limits than its
program does. If one fails, the guess is widened and the run starts again; no bit depends on it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from fixtensor.fixedpoint.program.steps import Variable

_WHOLE_BITS, FEWEST_BITS, WORD_BITS = 10, 26, 31
FACTOR, _FACTOR_BITS, _FACTOR_WHOLE_BITS = "factor", 27, 6
_LEVELS = 2  # beyond which nothing is guessed


class Guesses:
    """Each belongs to a kind of pass, so what one layer has shown holds for all like it."""

    def __init__(self) -> None:
        self._levels: Counter[Hashable] = Counter()

    def interval(self, kind: Hashable, variable: Variable, low: int, high: int) -> tuple[int, int]:
        """The part of [low, high] in which the variable is expected."""
        bits = max(variable.scale.bit_length() - 1 + _WHOLE_BITS, FEWEST_BITS)
        if level := self._levels[kind]:
            bits = WORD_BITS if bits < WORD_BITS else bits + _WHOLE_BITS
        return _within(bits, low, high) if level < _LEVELS else (low, high)

    def factor_interval(self, variable: Variable, low: int, high: int) -> tuple[int, int]:
        """Where both operands of a product vary, short ones spare it a plane and a second word."""
        is_likely = variable.scale << _FACTOR_WHOLE_BITS <= 1 << _FACTOR_BITS
        return (
            _within(_FACTOR_BITS, low, high)
            if is_likely and not self._levels[FACTOR]
            else (low, high)
        )

    def widened(self, kind: Hashable) -> Guesses:
        wider = Guesses()
        wider._levels = self._levels + Counter([kind])
        return wider


def _within(bits: int, low: int, high: int) -> tuple[int, int]:
    limit = (1 << bits) - 1
    return (low, high) if low > limit or high < -limit else (max(low, -limit), min(high, limit))
