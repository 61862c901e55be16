"""Writes a circuit that computes a model's bits.

`simplification` rewrites the model's program into few kinds of step, with `exponentials` in place
of large tables. `to_netlist` turns each step into `statements` over the `gadgets`, with widths
from the proved ranges, and `synthesis` runs both. `languages` spells the statements, `advice` finds
formats after a refusal, and `writing` is the whole way from a session to files.
"""
