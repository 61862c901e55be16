"""Arrays of unbounded integers.

`array` has the class and `formula`; `intrinsics`, `rounding` and `curves` are what formulas are
made of; `limbs` and `reductions` add up; `movement`, `scatter` and `sorting` rearrange. Each hands
a symbolic array to its `Recording`.
"""

from fixtensor.fixedpoint.integers.array import Integers, formula

__all__ = ["Integers", "formula"]
