"""Test vectors for circuits: a stored format, and the calls that write and check it."""

from fixtensor.vectors.case import Case, MismatchError
from fixtensor.vectors.diff import diff_witness
from fixtensor.vectors.exporting import export
from fixtensor.vectors.fields import Field, prime_field
from fixtensor.vectors.reader import VectorFolder
from fixtensor.vectors.suites import lookup_table, operator_suite
from fixtensor.vectors.verification import verify
from fixtensor.vectors.widths import node_widths

__all__ = [
    "Case",
    "Field",
    "MismatchError",
    "VectorFolder",
    "diff_witness",
    "export",
    "lookup_table",
    "node_widths",
    "operator_suite",
    "prime_field",
    "verify",
]
