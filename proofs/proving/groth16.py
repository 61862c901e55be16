"""Makes and checks proofs. A proof's file is snarkjs's, with the public signals and some marks."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fixtensor.fixedpoint.errors import (
    DomainError,
    FixtensorWarning,
    InvalidProofError,
    InvalidValueError,
    located,
)
from fixtensor.fixedpoint.files import staged
from fixtensor.proofs.circuits.description import Description, Signal, is_number, read_document
from fixtensor.proofs.circuits.openings import (
    Values,
    read_opening,
    residues,
    salted,
    weights_path,
    write_opening,
)
from fixtensor.proofs.proving.inputs import hashes_of, mantissas_of
from fixtensor.proofs.proving.keys import GENERATOR, INSECURE, PROVING_KEY, VERIFICATION_KEY, Keys
from fixtensor.proofs.proving.tools import SNARKJS
from fixtensor.runtime.formats import fixed_named
from fixtensor.tensor.tensor import Tensor

_FORMAT, _VERSION = "fixtensor-proof", 1
_POINT_SHAPES = {"pi_a": (3,), "pi_b": (3, 2), "pi_c": (3,)}
_INPUT, _PROOF, _PUBLIC = "input.json", "proof.json", "public.json"


def prove(
    circuit: str | os.PathLike[str],
    input_feed: Mapping[str, Any] | None,
    proof: str | os.PathLike[str],
    *,
    opening: str | os.PathLike[str] | None = None,
    weights_file: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Prove a circuit's outputs for one sample, and return what `verify_proof` will.

    It needs snarkjs on the PATH.

    Args:
        circuit: A folder for which `set_up` has made keys.
        input_feed: As for `Session.run`; or None, if `opening` holds all inputs.
        proof: The file to write.
        opening: As for `commit`, if the circuit commits to inputs. By default it lies beside the
            proof, and ends in `.opening.json`.
        weights_file: As for `write_circuit`.
        force: Whether to replace an opening of other inputs.

    >>> import numpy as np, fixtensor as ft
    >>> feed = {"image": np.load("samples.npy")[:1]}
    >>> list(ft.vectors.prove("digits", feed, "proof.json"))  # doctest: +SKIP
    ['logits']
    """
    description, path = Description.load(circuit), Path(proof)
    keys, committed = Keys.load(circuit, description), description.commitments_to("input")
    opening_path = opening_for(path, opening)
    weights = Path(weights_file or weights_path(circuit, description))
    if (opening and not committed) or (weights_file and not description.commitments):
        raise InvalidValueError("the circuit has no commitment for that file to open; leave it out")
    if path.resolve() in (opening_path.resolve(), weights.resolve()):
        raise InvalidValueError(f"{path} is for secrets; write the proof to another file")
    inputs = description.with_role("input")
    if input_feed is None:
        values = read_opening(opening_path, description) if opening else {}
        for signal in (signal for signal in inputs if signal.signal not in values):
            raise InvalidValueError(f"there is no value for the input {signal.name!r}; give one")
    else:
        values = mantissas_of(input_feed, inputs, description)
    secret = salted(description, committed, values, opening_path, force) if committed else {}
    values |= secret | _weights(weights, description)

    made, public = _proved(values, description, keys)
    if secret:  # first, so that no proof is left without it
        write_opening(opening_path, secret, description)
    marks = {"insecure": keys.is_insecure, "key": keys.digest, "publicSignals": public}
    text = json.dumps({"format": _FORMAT, "version": _VERSION, **marks, **made}, indent=1)
    with staged(path) as stage:
        stage.write_bytes(f"{text}\n".encode())
    return _accepted(public, description, keys, hashes_of(secret, description))


def opening_for(proof: Path, opening: str | os.PathLike[str] | None) -> Path:
    return Path(opening) if opening else proof.parent / f"{proof.stem}.opening.json"


def _weights(path: Path, description: Description) -> Values:
    if not description.commitments:
        return {}
    if not path.exists():
        raise InvalidValueError(
            f"there is no {path}; name the file of weights that `fixtensor circuit` wrote, with "
            "--weights"
        )
    weights = read_opening(path, description)
    if {x: str(y) for x, y in hashes_of(weights, description).items()} != description.commitments:
        raise InvalidValueError(f"{path} does not open the circuit's commitment to its weights")
    return weights


def _proved(values: Values, description: Description, keys: Keys) -> tuple[Any, list[str]]:
    with TemporaryDirectory(prefix="fixtensor-") as scratch:  # which only its owner can read
        work, files = Path(scratch), (keys.folder / name for name in (GENERATOR, PROVING_KEY))
        (work / _INPUT).write_text(json.dumps(residues(values, description)), "ascii")
        outcome = SNARKJS.attempt(work, "groth16", "fullprove", _INPUT, *files, _PROOF, _PUBLIC)
        if "Assert Failed" in outcome.printed:
            raise DomainError(
                "the circuit has no witness for this input; if a run fails on it too, `fixtensor "
                "run` says where"
            )
        if not outcome.succeeded:
            raise SNARKJS.failure("make the proof", outcome)
        made, public = (json.loads((work / name).read_bytes()) for name in (_PROOF, _PUBLIC))
    return made, public


def verify_proof(
    proof: str | os.PathLike[str],
    circuit: str | os.PathLike[str],
    *,
    commitments: Mapping[str, int] | None = None,
) -> dict[str, Any]:
    """Check a proof, and return what it makes public, or raise `InvalidProofError`.

    Mantissas come as tensors and integers or labels as arrays, under their names in the model.
    The commitment to an input `x` is the int `x_commitment`. It needs snarkjs on the PATH.

    Args:
        proof: The file that `prove` has written.
        circuit: A folder that you trust, with `circuit.json` and `keys/verification_key.json`.
        commitments: Hashes that the proof must have, by the names of inputs. That of the
            `"weights"` must be the one in `circuit.json`, unless it is given here.

    >>> import fixtensor as ft
    >>> ft.vectors.verify_proof("proof.json", "digits")["logits"].shape  # doctest: +SKIP
    (1, 10)
    """
    description = Description.load(circuit)
    keys, document = Keys.load(circuit, description), read_document(Path(proof), _FORMAT, _VERSION)
    known = [each.name for each in description.with_role("commitment")]
    for name in (name for name in commitments or () if name not in known):
        raise InvalidValueError(f"the circuit has no commitment to {name!r}; it has {known}")
    count = sum(signal.size for signal in description.signals if signal.public)
    with located(os.fspath(proof)):
        if document.get("key") != keys.digest:
            raise InvalidProofError(f"it was made with other keys than those in {circuit}")
        # snarkjs would take a signal that is missing for zero.
        for name, shape in (_POINT_SHAPES | {"publicSignals": (count,)}).items():
            numbers = np.array(document.get(name), object)
            if numbers.shape != shape or not all(map(is_number, numbers.flat)):
                raise InvalidProofError(f"{name} must be decimal strings of shape {list(shape)}")
        _check(document, keys)
        return _accepted(document["publicSignals"], description, keys, commitments or {})


def _check(document: Mapping[str, Any], keys: Keys) -> None:
    with TemporaryDirectory(prefix="fixtensor-") as scratch:
        work, key = Path(scratch), keys.folder / VERIFICATION_KEY
        (work / _PROOF).write_text(json.dumps({x: document[x] for x in _POINT_SHAPES}), "ascii")
        (work / _PUBLIC).write_text(json.dumps(document["publicSignals"]), "ascii")
        outcome = SNARKJS.attempt(work, "groth16", "verify", key, _PUBLIC, _PROOF)
    if outcome.succeeded and "OK!" in outcome.printed:
        return
    if "Invalid proof" in outcome.printed or "are not valid" in outcome.printed:
        raise InvalidProofError("the proof does not hold for its public signals")
    raise SNARKJS.failure("check the proof", outcome)


def _accepted(
    public: Sequence[str], description: Description, keys: Keys, commitments: Mapping[str, int]
) -> dict[str, Any]:
    """Decode the signals of a proof that holds, unless it has other commitments."""
    remaining, values = map(int, public), dict[str, Any]()
    expected = {name: int(text) for name, text in description.commitments.items()} | {**commitments}
    for signal in (signal for signal in description.signals if signal.public):
        if signal.role != "commitment":
            values[signal.name] = _decoded([*islice(remaining, signal.size)], signal, description)
            continue
        values[signal.signal] = found = next(remaining)
        if found != (wanted := expected.get(signal.name, found)):
            raise InvalidProofError(f"its commitment to {signal.name!r} is {found}, not {wanted}")
    if keys.is_insecure:
        warnings.warn(INSECURE, FixtensorWarning, stacklevel=3)
    return values


def _decoded(elements: list[int], signal: Signal, description: Description) -> Any:
    numbers = [description.prime_field.decode(element) for element in elements]
    if signal.format:
        mantissas = np.array(numbers, object).reshape(signal.shape)
        return Tensor.from_raw(mantissas, fixed_named(signal.format))
    labelled = [signal.labels[position] for position in numbers] if signal.labels else numbers
    return np.array(labelled, object).reshape(signal.shape)
