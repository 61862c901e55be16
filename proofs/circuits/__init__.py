"""Writes a circuit that computes a model's bits.

`simplification` rewrites the model's program into few kinds of step, and `to_netlist` turns each
into `statements` over the `gadgets`, with widths from the proved ranges. `languages` spells those,
and `writing` is the whole way from a session to files.
"""
