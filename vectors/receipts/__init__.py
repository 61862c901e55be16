"""Runs that others can check.

`receipt` is the stored format, `issuing` makes one and `checking` recomputes it. `disputes` finds
where two runs part, and `cutting` makes a model of the node at which they do.
"""
