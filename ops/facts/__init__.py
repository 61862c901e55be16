"""What an operator can declare about itself, so that no pass over a model needs its name.

`discards` is what it does with an element that has no value. `floats` is its part in arithmetic on
sizes and indices. `hints` are what a circuit's prover must be told. `moves` marks those that only
rearrange elements. `nans` follows the NaN of a softmax that is all masked. `rows` follows a batch's
rows through one that no program holds. `samples` gives the inputs of its test suite.
"""
