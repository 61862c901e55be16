"""Test vectors for circuits: a stored format, and the calls that write and check it."""

from fixtensor.vectors.case import Case, MismatchError
from fixtensor.vectors.exporting import export
from fixtensor.vectors.reader import VectorFolder
from fixtensor.vectors.verification import verify

__all__ = ["Case", "MismatchError", "VectorFolder", "export", "verify"]
