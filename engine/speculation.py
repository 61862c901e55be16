"""How long a plan expects its values to be.

A format's limits would put most products into two words. So a plan checks tighter limits than its
program does. If one fails, it is widened and the run starts again; no bit depends on it.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from fixtensor.fixedpoint.program.steps import Variable

_WHOLE_BITS, FEWEST_BITS, WORD_BITS = 10, 26, 31
_FACTOR_BITS, _FACTOR_WHOLE_BITS = 27, 6
_LEVELS = 2  # beyond which nothing is expected

INPUT, FACTOR, UNBOUNDED = "input", "factor", "unbounded"
"""The kinds of limit besides those of fusion groups."""


@dataclass(frozen=True)
class Speculation:
    """A limit belongs to a kind of fusion group, so what one layer shows holds for all like it."""

    failures: tuple[Hashable, ...] = ()

    def interval(self, kind: Hashable, variable: Variable, low: int, high: int) -> tuple[int, int]:
        """Return the part of [low, high] in which the variable is expected."""
        bits = max(variable.scale.bit_length() - 1 + _WHOLE_BITS, FEWEST_BITS)
        if level := self.failures.count(kind):
            bits = WORD_BITS if bits < WORD_BITS else bits + _WHOLE_BITS
        return _within(bits, low, high) if level < _LEVELS else (low, high)

    def factor_interval(self, variable: Variable, low: int, high: int) -> tuple[int, int]:
        """Where both operands of a product vary, short ones spare it a plane and a second word."""
        is_likely = variable.scale << _FACTOR_WHOLE_BITS <= 1 << _FACTOR_BITS
        is_expected = is_likely and FACTOR not in self.failures
        return _within(_FACTOR_BITS, low, high) if is_expected else (low, high)

    def widened(self, kind: Hashable) -> Speculation:
        return Speculation((*self.failures, kind))


def _within(bits: int, low: int, high: int) -> tuple[int, int]:
    limit = (1 << bits) - 1
    return (low, high) if low > limit or high < -limit else (max(low, -limit), min(high, limit))
