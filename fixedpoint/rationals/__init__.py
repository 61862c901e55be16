"""Exact values, before any rounding.

`outside_values` admits users' numbers, and `array` has the class. The other files compute roots,
long products, sums over windows and interpolations with it.
"""

from fixtensor.fixedpoint.rationals.array import Exact

__all__ = ["Exact"]
