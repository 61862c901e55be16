"""Runs programs as compiled plans.

The `planner` takes a program's `fusion` groups and other steps to the tasks of a `tape`, for bounds
that `speculation` expects. A `plan` runs that tape at any sizes, and an `executable` plans again
where a bound fails. `sums_of_products` sends the large products of tensors the same way, and
`checked_build` takes them from there into portable code once they pass the check of `freivalds`.
"""
