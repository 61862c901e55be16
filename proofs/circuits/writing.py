"""From a session and a box to the files of a circuit."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
from fixtensor.proofs.circuits.costs import Prices
from fixtensor.proofs.circuits.describing import described, notes
from fixtensor.proofs.circuits.description import FILE_NAME, Description
from fixtensor.proofs.circuits.disclosure import Disclosure
from fixtensor.proofs.circuits.languages import find_language
from fixtensor.proofs.circuits.openings import salted, weights_path, write_opening
from fixtensor.proofs.circuits.statements import Netlist
from fixtensor.proofs.circuits.synthesis import Synthesis
from fixtensor.proofs.fields import WRAP_ADVICE, Field, prime_field
from fixtensor.runtime.sessions import Session


@public("fixtensor.vectors")
@dataclass(frozen=True)
class Circuit:
    """What `write_circuit` has written.

    Attributes:
        files: The paths of its sources.
        constraints: For the inputs' range checks and for each node, the most R1CS constraints that
            are left once the linear ones are eliminated, as `circom --O2` does. For Noir, about how
            many gates it has in UltraHonk.
        formats: The format of each input and output that is a mantissa, by its name in the model.
        description: The file that says what its signals mean, to `commit`, `prove` and verifiers.
        weights_file: With `commit_weights`, the secret file that holds them and their salt.
        weights_commitment: Their hash, which every proof gives.

    >>> import fixtensor as ft
    >>> circuit = ft.vectors.write_circuit(ft.Session("model.onnx"), (0, 1), "digits")
    >>> circuit.files[0].name, circuit.constraints["node 'flatten' (Flatten)"]
    ('circuit.circom', 0)
    """

    files: tuple[Path, ...]
    constraints: Mapping[str, int]
    formats: Mapping[str, type[Fixed]] | None = None
    description: Path | None = None
    weights_file: Path | None = None
    weights_commitment: int | None = None


def write_circuit(
    session: Session,
    ranges: Ranges,
    folder: str | os.PathLike[str],
    *,
    target: str = "circom",
    field: Field | str | int = "bn254",
    shapes: Shapes | None = None,
    public: Collection[str] = (),
    commit: Collection[str] = (),
    commit_weights: bool = False,
    weight_range: Sequence[Any] | None = None,
    reveal: Collection[str] = (),
    weights_file: str | os.PathLike[str] | None = None,
    outputs: Collection[str] = (),
    argmax: bool = False,
    library: str | None = None,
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
        commit: The private inputs of which it publishes a salted Poseidon hash.
        commit_weights: Whether to do so for the weights, and keep them out of its text. The
            session then needs a named format.
        weight_range: The low and high end of all weights, which the text states. By default
            the least power of two that holds them, on both sides of zero.
        reveal: The constants that may stay in the text, by their names or by patterns with `*`.
        weights_file: Where the weights and their salt go; by default `FOLDER.weights.json`, beside
            the folder. If it holds these weights already, their salt stays.
        outputs: The outputs to keep, or any nodes' results. By default all outputs.
        argmax: Whether to give, in place of scores, the position of the first largest along their
            last axis. Without `outputs`, a model that has a label gives that alone.
        library: The name of a template, or of a Noir module, to write with no main.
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
    disclosure = Disclosure(public, commit, commit_weights, weight_range, reveal, outputs, argmax)
    disclosure.check(session, chosen)
    if weights_file and not commit_weights:
        raise InvalidValueError("--weights goes with --commit-weights")
    if library is not None:
        language.check_library_name(library)
        if public:
            raise InvalidValueError("the circuit that uses a library says what is public in it")
    synthesis = Synthesis(session, ranges, shapes, disclosure)
    netlist, constraints = _netlist(synthesis, ranges, shapes, chosen, language.prices)
    spelled = language(netlist, session, chosen, disclosure.public, library, [*notes(synthesis)])
    sources = {Path(folder, name): text.encode() for name, text in spelled.files().items()}
    description = described(synthesis, spelled, [*sources.values()][-1])

    secret, opening = None, {}
    if hidden := description.commitments_to("weights"):
        secret = Path(weights_file or weights_path(folder, description))
        weights = synthesis.hider.weights
        values = {x.signal: weights[x.name].mantissas for x in description.with_role("weights")}
        opening = salted(description, hidden, values, secret, force)
        description.commitments[hidden[0].name] = str(description.hash_of(hidden[0], opening))
    described_in = Path(folder, f"{library}.{FILE_NAME}" if library else FILE_NAME)
    files = sources | {described_in: description.to_json().encode()}
    with file_errors(f"write {folder}"):
        for path, content in files.items():
            if path.exists() and not force and path.read_bytes() != content:
                raise FileError(f"{path} exists and differs; replace it with --force (force=True)")
    if secret:
        if not library:  # which shares its folder with the user's files
            _check_no_weights_are_left(Path(folder), files)
        write_opening(secret, opening, description)
    for path, content in files.items():
        with staged(path) as stage:
            stage.write_bytes(content)
    commitment = next(map(int, description.commitments.values()), None)
    formats = {x: fixed for x, fixed in netlist.formats.items() if x not in synthesis.hider.weights}
    return Circuit(tuple(sources), constraints, formats, described_in, secret, commitment)


def _check_no_weights_are_left(folder: Path, replaced: Collection[Path]) -> None:
    """The keys of a circuit with public weights hold them, as does all that was compiled of it."""
    with suppress(InvalidValueError):
        if Description.load(folder).model is not None:
            for path in (x for x in folder.rglob("*") if x.is_file() and x not in replaced):
                raise FileError(
                    f"{folder} held a circuit with public weights, and {path} may hold them still; "
                    "choose another folder"
                )


def _netlist(
    synthesis: Synthesis, ranges: Ranges, shapes: Shapes | None, field: Field, prices: Prices
) -> tuple[Netlist, dict[str, int]]:
    """Add advice to a refusal, and warn of what the circuit has to check."""
    try:
        netlist, constraints = synthesis.netlist(field, prices)
    except (LimitError, RangeError) as error:  # too large, or too wide for the field
        cause = str(error).removesuffix(f"; {WRAP_ADVICE}")
        advice = coarser_format(
            synthesis.session, ranges, shapes, field, synthesis.disclosure, prices
        )
        raise type(error)(f"{cause}; {advice}") from None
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
