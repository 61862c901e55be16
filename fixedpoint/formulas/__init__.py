"""Traces elementwise formulas, and runs them.

`symbol` records a formula over intervals, `formula` lists its instructions, and `traced` hands them
to the `interpreter` or, with their numbers as `arguments`, to `cpu`, for which `division_and_roots`
rewrites what has no fast instruction. `samples` are what kernels are checked on.
"""
