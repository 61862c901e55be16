"""A computation on integer tensors, as plain data: `steps` defines it, and `text` prints it.

`integers.recording` makes programs, and `execution` runs them.
"""
