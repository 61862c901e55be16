"""Decision trees.

`ensemble` prepares them for a format, with its `thresholds`. `walk` says in NumPy how rows go down
them, `kernel` says it in LLVM, and `walker` picks between the two. `to_steps` turns them into
steps, for proofs and circuits.
"""
