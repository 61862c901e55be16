"""What an operator can declare about itself, so that no pass over a model needs its name.

- `hints`: what a circuit's prover must be told.
"""
