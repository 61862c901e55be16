"""The `digest` of a run's outputs, and the hashes in a receipt: of `values`, of `graphs`, and of
each node of some `runs`.

docs/receipts.md defines them. Stored receipts depend on every byte that is hashed here.
"""
