"""From a session and a box to the files of a circuit."""

from __future__ import annotations

import json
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
)
from fixtensor.fixedpoint.files import file_errors, staged
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.proofs.bounds.boxes import Ranges, Shapes
from fixtensor.proofs.bounds.proof import DANGERS
from fixtensor.proofs.circuits.advice import FormatSearch
from fixtensor.proofs.circuits.describing import described, notes
from fixtensor.proofs.circuits.description import FILE_NAME, Description
from fixtensor.proofs.circuits.disclosure import Disclosure
from fixtensor.proofs.circuits.languages import find_language
from fixtensor.proofs.circuits.openings import salted, weights_path, write_opening
from fixtensor.proofs.circuits.synthesis import Synthesis
from fixtensor.proofs.fields import Field, prime_field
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
        session: The one whose bits it has: the one given, unless `auto` had to choose again.
        formats_file: In that case, the file that holds the circuit's formats, as a `dtype`.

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
    session: Session | None = None
    formats_file: Path | None = None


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
        session: The model, with its formats and arithmetic. Where those of "auto" would wrap in
            the field or tell of private weights, the circuit gets others, and says so.
        ranges: The box, as for `prove_bounds`.
        folder: Where `circuit.circom` goes, or Noir's package. Other files there stay.
        target: "circom" or "noir".
        field: The field that it will be compiled for.
        shapes: As for `prove_bounds`.
        public: The inputs that a verifier sees. Outputs are always public.
        commit: The private inputs of which it publishes a salted Poseidon hash.
        commit_weights: Whether to do so for the weights, and keep them out of its text.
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
    search = FormatSearch(session, ranges, shapes, disclosure, chosen, language.prices)
    synthesis, netlist, constraints = search.circuit()
    _warn_of_checks(synthesis)
    used = synthesis.session
    spelled = language(netlist, used, chosen, disclosure.public, library, [*notes(synthesis)])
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
    formats_file = None if used is session else formats_path(folder, library)
    if formats_file:
        files[formats_file] = f"{json.dumps(used.formats.to_dict(), indent=1)}\n".encode()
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
    if formats_file:
        cause = "tell of the weights" if commit_weights else f"wrap in {chosen.name}"
        warnings.warn(
            f"the formats of auto would {cause}, so the circuit is in {used.formats}; for its "
            f"very bits in a run or in vectors, give --dtype {formats_file}",
            FixtensorWarning,
            stacklevel=2,
        )
    commitment = next(map(int, description.commitments.values()), None)
    formats = {x: fixed for x, fixed in netlist.formats.items() if x not in synthesis.hider.weights}
    return Circuit(
        tuple(sources), constraints, formats, described_in, secret, commitment, used, formats_file
    )


def formats_path(folder: str | os.PathLike[str], library: str | None) -> Path:
    return Path(folder, f"{library}.formats.json" if library else "formats.json")


def _check_no_weights_are_left(folder: Path, replaced: Collection[Path]) -> None:
    """The keys of a circuit with public weights hold them, as does all that was compiled of it."""
    with suppress(InvalidValueError):
        if Description.load(folder).model is not None:
            for path in (x for x in folder.rglob("*") if x.is_file() and x not in replaced):
                raise FileError(
                    f"{folder} held a circuit with public weights, and {path} may hold them still; "
                    "choose another folder"
                )


def _warn_of_checks(synthesis: Synthesis) -> None:
    for step, _, danger in synthesis.findings:
        if danger:
            warnings.warn(
                f"{step.output.node}: {DANGERS[danger]}; the circuit checks that it does not, so "
                "such an input has no proof",
                FixtensorWarning,
                stacklevel=3,
            )
            break
