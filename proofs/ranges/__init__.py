"""Proves a range for every element of a program's variables, given one for each of its inputs.

`intervals` has the arithmetic, `shares` knows what a softmax sums to, and
`analysis` takes a program through it.
"""
