"""Runs that others can check: make a receipt, verify it, and narrow a dispute to one node."""

# `receipt` is the stored format, with `settings`, `generated` and `signatures` for its members.
# `issuing` makes one. `checking` verifies it, by `recomputing` its runs and `replaying` its tokens.
# `disputes` finds where two runs part, with `differences` and `folder_diff`, and `cutting` makes a
# model of the node at which they do.

from fixtensor.receipts.checking import verify, with_nodes
from fixtensor.receipts.cutting import cut_node
from fixtensor.receipts.disputes import diff
from fixtensor.receipts.issuing import of_generation, run
from fixtensor.receipts.receipt import Receipt
from fixtensor.receipts.signatures import signing_key

__all__ = [
    "Receipt",
    "cut_node",
    "diff",
    "of_generation",
    "run",
    "signing_key",
    "verify",
    "with_nodes",
]
