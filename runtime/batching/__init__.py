"""Many rows: `splitting` cuts them into batches, and `executors` and `cluster` run those.

`runnable` says what they need of a session.
"""
