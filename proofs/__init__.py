"""What holds for all inputs of a model: proved bounds, and circuits that compute its bits.

`ranges` takes a program through interval arithmetic, `bounds` does that for a whole model, and
`circuits` writes the model as a circuit of those widths, of which `proving` makes proofs. The other
modules are the terms that circuits share with their test vectors.
"""
