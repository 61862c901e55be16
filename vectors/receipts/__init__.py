"""Runs that others can check.

`receipt` is the stored format, `issuing` makes one and `checking` recomputes it. `disputes` finds
where two runs part, with `differences` and `folder_diff`, and `cutting` makes a model of the node
at which they do.
"""
