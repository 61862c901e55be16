"""Machine code for this processor.

`emit` writes a formula as the loops of its `stages`, `targets` compiles it, `formula_source` checks
it, `jit` and `cache` keep it, and `launch` calls it, on `threads`.
"""
