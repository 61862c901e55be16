"""Running a graph. No choice here changes a bit.

The `runner` calls operators while a graph is cold, and compiled `stages` once it is hot. A stage
comes from `recording` the operators, and begins with the conversion of `raw_inputs`.
"""
