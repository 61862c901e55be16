"""Test vectors for circuits: a stored format, and the calls that write and check it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fixtensor.proofs.bounds.proof import Bounds, prove_bounds
    from fixtensor.proofs.circuits.tolerance import cheapest_formats
    from fixtensor.proofs.circuits.writing import Circuit, write_circuit
    from fixtensor.proofs.fields import Field, prime_field
    from fixtensor.proofs.proving.groth16 import prove, verify_proof
    from fixtensor.proofs.proving.inputs import commit
    from fixtensor.proofs.proving.keys import set_up
    from fixtensor.runtime.hashing.digest import digest
    from fixtensor.vectors.case import Case, MismatchError
    from fixtensor.vectors.checking.verification import verify
    from fixtensor.vectors.diagnosis.folder_witnesses import diff_witnesses
    from fixtensor.vectors.diagnosis.witness_diff import diff_witness
    from fixtensor.vectors.exporting import export
    from fixtensor.vectors.folder.reader import VectorFolder
    from fixtensor.vectors.suites import lookup_table, operator_suite
    from fixtensor.vectors.targets.ezkl_settings import ezkl_session
    from fixtensor.vectors.targets.widths import node_widths

__all__ = [
    "Bounds",
    "Case",
    "Circuit",
    "Field",
    "MismatchError",
    "VectorFolder",
    "cheapest_formats",
    "commit",
    "diff_witness",
    "diff_witnesses",
    "digest",
    "export",
    "ezkl_session",
    "lookup_table",
    "node_widths",
    "operator_suite",
    "prime_field",
    "prove",
    "prove_bounds",
    "set_up",
    "verify",
    "verify_proof",
    "write_circuit",
]

# Loaded on first use, so that a command imports only the part that it needs.
_MODULES = {
    "Bounds": "proofs.bounds.proof",
    "Case": "vectors.case",
    "Circuit": "proofs.circuits.writing",
    "Field": "proofs.fields",
    "MismatchError": "vectors.case",
    "VectorFolder": "vectors.folder.reader",
    "cheapest_formats": "proofs.circuits.tolerance",
    "commit": "proofs.proving.inputs",
    "diff_witness": "vectors.diagnosis.witness_diff",
    "diff_witnesses": "vectors.diagnosis.folder_witnesses",
    "digest": "runtime.hashing.digest",
    "export": "vectors.exporting",
    "ezkl_session": "vectors.targets.ezkl_settings",
    "lookup_table": "vectors.suites",
    "node_widths": "vectors.targets.widths",
    "operator_suite": "vectors.suites",
    "prime_field": "proofs.fields",
    "prove": "proofs.proving.groth16",
    "prove_bounds": "proofs.bounds.proof",
    "set_up": "proofs.proving.keys",
    "verify": "vectors.checking.verification",
    "verify_proof": "proofs.proving.groth16",
    "write_circuit": "proofs.circuits.writing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"fixtensor.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
