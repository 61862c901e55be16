"""Runs that others can check: make a receipt, verify it, and narrow a dispute to one node."""

from fixtensor.vectors.receipts.checking import verify
from fixtensor.vectors.receipts.cutting import cut_node
from fixtensor.vectors.receipts.disputes import diff
from fixtensor.vectors.receipts.issuing import of_generation, run
from fixtensor.vectors.receipts.receipt import Receipt

__all__ = ["Receipt", "cut_node", "diff", "of_generation", "run", "verify"]
