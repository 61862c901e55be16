"""Whole computations as machine code, with no Python between kernels.

A `builder` collects `tasks` on `buffers`: `formulas`, `reductions`, `gathers` and products.
`loop_nests` fuses and tiles them, `allocation` places the buffers, and `encoding` writes the nests
down. The `tape` holds those records, for the `driver` to run on all threads at any sizes.
"""
