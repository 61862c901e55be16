"""Binds a graph's nodes to operators, a format and an arithmetic, when a model is loaded.

These passes take part in deciding the bits: `constants` and `feeds` round numbers to the format,
`index_arithmetic` finds the floats that stay floats, and `discards` defers an element's error until
something uses that element.
"""
