"""Runs programs on an NVIDIA GPU, as the same steps within the same bounds.

The `planner` and its `builder` turn steps into launches: of `formulas`, `folds` and `gathers`,
which walk a `grid` of threads, and of `products` on `blas`. A `tape` makes those launches, and a
`plan` leaves its results `resident`. Only `driver` and `blas` call NVIDIA's libraries.
"""
