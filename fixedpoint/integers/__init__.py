"""Arrays of unbounded integers.

`array` has the class and `fused`; `intrinsics` and `rounding` are what formulas are made of;
`limbs` and `reductions` add up; `recording` has the symbolic arrays that leave a program behind.
"""

from fixtensor.fixedpoint.integers.array import Integers, fused

__all__ = ["Integers", "fused"]
