"""Correctly rounded elementary functions.

`series` has the tables, `reduction` brings arguments to them, `balls` carries the error bounds,
`elementary` and `activations` define the functions, and `refinement` rounds them.
"""

from fixtensor.fixedpoint.functions.named import approximate, evaluate
from fixtensor.fixedpoint.functions.powers import power
from fixtensor.fixedpoint.functions.softmaxes import softmax

__all__ = ["approximate", "evaluate", "power", "softmax"]
