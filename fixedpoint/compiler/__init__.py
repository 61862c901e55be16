"""Traces elementwise formulas, and runs them.

`symbol` records a formula over intervals, `formula` lists its instructions, and `traced` hands them
to the `interpreter` or, after `lowering` and with its numbers as `arguments`, to `cpu`. `samples`
are what kernels are checked on.
"""
