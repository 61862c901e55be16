"""Running a program. `interpreter` says what it means; the rest gets there faster.

`units` groups its steps. A `schedule` runs the groups from Python, and `lowering` turns them into
a tape of machine code, for the bit lengths that `guesses` expects. `executable` chooses which.
"""
