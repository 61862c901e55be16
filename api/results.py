"""The classes of what calls return, for annotations and pickles. Only fixtensor builds them."""

from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.hints import Hint
from fixtensor.fixedpoint.limits import Limits
from fixtensor.proofs.bounds.proof import Range, Risk
from fixtensor.proofs.widths import NodeWidth
from fixtensor.runtime.generation import Generation
from fixtensor.runtime.generation.requests import Transcript
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.hashing.node_hashes import NodeHashes
from fixtensor.runtime.report.measurements import (
    ErrorSources,
    FormatReport,
    NodeReport,
    OutputReport,
    WeightReport,
)
from fixtensor.runtime.report.results import Report
from fixtensor.runtime.running.trace import NodeTrace, Trace
from fixtensor.vectors.diagnosis.folder_witnesses import Verdicts
from fixtensor.vectors.diagnosis.witness_diff import Comparison, Difference
from fixtensor.vectors.exporting import NodeCases
from fixtensor.vectors.folder.manifest import Manifest, StoredField
from fixtensor.vectors.suites import Suite

__all__ = [
    "Comparison",
    "Difference",
    "ErrorSources",
    "Format",
    "FormatReport",
    "Generation",
    "Hint",
    "Limits",
    "Manifest",
    "NodeCases",
    "NodeHashes",
    "NodeReport",
    "NodeTrace",
    "NodeWidth",
    "OutputReport",
    "Range",
    "Report",
    "Risk",
    "StoredField",
    "Suite",
    "Trace",
    "Transcript",
    "ValueInfo",
    "Verdicts",
    "WeightReport",
]
