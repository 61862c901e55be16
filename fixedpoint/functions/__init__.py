"""Correctly rounded elementary functions.

`series` has the tables, `argument_reduction` brings arguments to them, `balls` carries the error
bounds, `elementary` and `activations` define the functions, and `correct_rounding` rounds them.
`tabulation` keeps whole tables of results. `domains` says what each takes, and `monotonicity` where
it has extrema.
"""

from fixtensor.fixedpoint.functions.by_name import approximate, evaluate
from fixtensor.fixedpoint.functions.powers import power

__all__ = ["approximate", "evaluate", "power"]
