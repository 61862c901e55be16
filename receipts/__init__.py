"""Runs that others can check: make a receipt, verify it, and narrow a dispute to one node."""

# `receipt` is the stored format, `issuing` makes one and `checking` recomputes it. `disputes` finds
# where two runs part, with `differences` and `folder_diff`, and `cutting` makes a model of the node
# at which they do.

from fixtensor.receipts.checking import verify
from fixtensor.receipts.cutting import cut_node
from fixtensor.receipts.disputes import diff
from fixtensor.receipts.issuing import of_generation, run
from fixtensor.receipts.receipt import Receipt

__all__ = ["Receipt", "cut_node", "diff", "of_generation", "run", "verify"]
