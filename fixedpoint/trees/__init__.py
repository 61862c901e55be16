"""Decision trees.

`ensemble` prepares them for a format. `walk` says in NumPy how rows go down them, `kernel` says it
in LLVM, and `walker` picks between the two.
"""
