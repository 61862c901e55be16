"""Binds a graph's nodes to operators, a format and an arithmetic, when a model is loaded.

These passes take part in deciding the bits: `constants` and `feeds` round numbers to the format,
`index_arithmetic` finds the floats that stay floats, `discards` defers an element's error until
something uses that element, and `nan_guards` shows a guard the softmax rows that are all masked.
"""
