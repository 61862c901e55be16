"""From a session and a box to the files of a circuit."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from fixtensor.fixedpoint.errors import (
    FileError,
    FixtensorWarning,
    InvalidValueError,
    LimitError,
    RangeError,
)
from fixtensor.fixedpoint.files import file_errors, staged
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.proofs.bounds.boxes import Ranges, Shapes
from fixtensor.proofs.bounds.proof import DANGERS
from fixtensor.proofs.circuits.advice import coarser_format
from fixtensor.proofs.circuits.languages import find_language
from fixtensor.proofs.circuits.statements import Netlist
from fixtensor.proofs.circuits.synthesis import Synthesis
from fixtensor.proofs.fields import WRAP_ADVICE, Field, prime_field
from fixtensor.runtime.sessions import Session


@public("fixtensor.vectors")
@dataclass(frozen=True)
class Circuit:
    """What `write_circuit` has written.

    Attributes:
        files: Their paths.
        constraints: For the inputs' range checks and for each node, the most R1CS constraints that
            are left once the linear ones are eliminated, as `circom --O2` does.
        formats: The format of each input and output that is a mantissa, by its name in the model.

    >>> import fixtensor as ft
    >>> circuit = ft.vectors.write_circuit(ft.Session("model.onnx"), (0, 1), "digits")
    >>> circuit.files[0].name, circuit.constraints["node 'flatten' (Flatten)"]
    ('circuit.circom', 0)
    """

    files: tuple[Path, ...]
    constraints: Mapping[str, int]
    formats: Mapping[str, type[Fixed]] | None = None


def write_circuit(
    session: Session,
    ranges: Ranges,
    folder: str | os.PathLike[str],
    *,
    target: str = "circom",
    field: Field | str | int = "bn254",
    shapes: Shapes | None = None,
    public: Collection[str] = (),
    force: bool = False,
) -> Circuit:
    """Write a circuit that gives the session's outputs for inputs in a box, and admits no others.

    Args:
        session: The model, with its formats and arithmetic.
        ranges: The box, as for `prove_bounds`.
        folder: Where `circuit.circom` goes, or Noir's package. Other files there stay.
        target: "circom" or "noir".
        field: The field that it will be compiled for.
        shapes: As for `prove_bounds`.
        public: The inputs that a verifier sees. Outputs are always public.
        force: Whether to replace files that differ.

    >>> import fixtensor as ft
    >>> session = ft.Session("model.onnx", arithmetic="floor")
    >>> circuit = ft.vectors.write_circuit(session, (0, 1), "package", target="noir")
    >>> [file.name for file in circuit.files]
    ['Nargo.toml', 'main.nr']
    """
    language, chosen = find_language(target), prime_field(field)
    if chosen.name not in language.fields:
        raise InvalidValueError(
            f"{target} has no field {chosen.name}; choose {' or '.join(language.fields)}"
        )
    public, names = [public] if isinstance(public, str) else public, session.get_inputs()
    for name in set(public) - {info.name for info in names}:
        raise InvalidValueError(
            f"the model has no input {name!r}; it has {[x.name for x in names]}"
        )
    netlist, constraints = synthesised(session, ranges, shapes, chosen)
    texts = language(netlist, session, chosen, public).files()
    files = {Path(folder, name): text.encode() for name, text in texts.items()}
    with file_errors(f"write {folder}"):
        for path, content in files.items():
            if path.exists() and not force and path.read_bytes() != content:
                raise FileError(f"{path} exists and differs; replace it with --force (force=True)")
    for path, content in files.items():
        with staged(path) as stage:
            stage.write_bytes(content)
    return Circuit(tuple(files), constraints, netlist.formats)


def synthesised(
    session: Session, ranges: Ranges, shapes: Shapes | None, field: Field
) -> tuple[Netlist, dict[str, int]]:
    """The circuit, and the constraints of each of its places."""
    synthesis = Synthesis(session, ranges, shapes)
    try:
        netlist, constraints = synthesis.netlist(field)
    except (LimitError, RangeError) as error:  # too large, or too wide for the field
        cause = str(error).removesuffix(f"; {WRAP_ADVICE}")
        raise type(error)(f"{cause}; {coarser_format(session, ranges, shapes, field)}") from None
    for step, _, danger in synthesis.findings:
        if danger:
            warnings.warn(
                f"{step.output.node}: {DANGERS[danger]}; the circuit checks that it does not, so "
                "such an input has no proof",
                FixtensorWarning,
                stacklevel=3,
            )
            break
    return netlist, constraints
