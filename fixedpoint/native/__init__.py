"""Whole computations as machine code, with no Python between kernels.

`places` say where arrays will lie. A `worklist` collects the `tasks` that fill them: `formulas`,
`reductions` and `products`. `sweeps` cuts the tasks into tiles that stay in the cache, `memory`
gives each buffer a home, and the `tape` lists every call, for the `driver` to make on all threads.
"""
