"""Programs: flat lists of steps on integer tensors.

`steps` lists the kinds, and `interpreter` says what each means. `recording` makes a program by
running ordinary code on symbolic arrays, with `shape_rules` and `size_arrays` where sizes are open.
"""
