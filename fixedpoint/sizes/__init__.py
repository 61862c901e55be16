"""Sizes that a program leaves open.

`expressions` are formulas in them, which `evaluation` turns into numbers. While a program is
recorded, `guards` has them stand in for ints, and notes each decision that is taken from one.
"""
