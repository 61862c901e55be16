"""Proved ranges of a model's values.

`boxes` reads what the inputs may be, `model_program` makes one program of the whole model, and
`proof` takes that through the range analysis and gathers the answers. `resizing` makes the
formats that it tries as advice.
"""
