"""Test vectors for circuits: a stored format, and the calls that write and check it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fixtensor.vectors.bounds.proof import Bounds, prove_bounds
    from fixtensor.vectors.case import Case, MismatchError
    from fixtensor.vectors.checking.verification import verify
    from fixtensor.vectors.circuits.ezkl_settings import ezkl_session
    from fixtensor.vectors.circuits.fields import Field, prime_field
    from fixtensor.vectors.circuits.widths import node_widths
    from fixtensor.vectors.diagnosis.witness_diff import diff_witness
    from fixtensor.vectors.exporting import export
    from fixtensor.vectors.folder.digest import digest
    from fixtensor.vectors.folder.reader import VectorFolder
    from fixtensor.vectors.suites import lookup_table, operator_suite
    from fixtensor.vectors.synthesis.writing import Circuit, write_circuit

__all__ = [
    "Bounds",
    "Case",
    "Circuit",
    "Field",
    "MismatchError",
    "VectorFolder",
    "diff_witness",
    "digest",
    "export",
    "ezkl_session",
    "lookup_table",
    "node_widths",
    "operator_suite",
    "prime_field",
    "prove_bounds",
    "verify",
    "write_circuit",
]

# Loaded on first use: `fixtensor run` needs this package only for its digest.
_MODULES = {
    "Bounds": "bounds.proof",
    "Case": "case",
    "Circuit": "synthesis.writing",
    "Field": "circuits.fields",
    "MismatchError": "case",
    "VectorFolder": "folder.reader",
    "diff_witness": "diagnosis.witness_diff",
    "digest": "folder.digest",
    "export": "exporting",
    "ezkl_session": "circuits.ezkl_settings",
    "lookup_table": "suites",
    "node_widths": "circuits.widths",
    "operator_suite": "suites",
    "prime_field": "circuits.fields",
    "prove_bounds": "bounds.proof",
    "verify": "checking.verification",
    "write_circuit": "synthesis.writing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
