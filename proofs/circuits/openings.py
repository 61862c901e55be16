"""An opening is the secret behind commitments: their tensors and salts.

Its file holds them as a circuit reads its inputs: JSON for Circom, or TOML for Noir.
"""

from __future__ import annotations

import json
import os
import secrets
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.errors import DomainError, FileError, InvalidValueError, at_index, located
from fixtensor.fixedpoint.files import file_errors, staged
from fixtensor.fixedpoint.shapes import Array
from fixtensor.proofs.circuits.description import Description, Signal, is_number
from fixtensor.runtime.formats import fixed_named

# Signed Python ints, by their signals' names.
Values: TypeAlias = dict[str, Array]

_OWNER_ONLY = 0o600


def weights_path(folder: str | os.PathLike[str], description: Description) -> Path:
    """Beside the folder and not in it, since the folder is there to be handed out."""
    place = Path(folder).resolve() if Path(folder).name in ("", "..") else Path(folder)
    suffix = "toml" if description.target == "noir" else "json"
    return place.parent / ".".join(
        filter(None, [place.name, description.library, "weights", suffix])
    )


def salted(
    description: Description,
    commitments: Sequence[Signal],
    values: Mapping[str, Array],
    path: Path,
    force: bool,
) -> Values:
    """Make the opening that belongs at `path`. Salts that lie there for the same values stay."""
    signals = [signal for each in commitments for signal in description.covered_by(each)]
    wanted = {x.signal: values[x.signal] for x in signals if x.role != "salt"}
    if path.exists():
        try:
            stored = read_opening(path, description)
        except (InvalidValueError, DomainError):
            stored = {}
        if stored.keys() == {x.signal for x in signals} and all(
            np.array_equal(stored[name], tensor) for name, tensor in wanted.items()
        ):
            return stored
        if not force:
            raise FileError(
                f"{path} exists and does not open these values. Without it, an earlier commitment "
                "can never be opened; name another file, or replace it with --force (force=True)"
            )
    prime = description.prime_field.prime
    salts = (x.signal for x in signals if x.role == "salt")
    return wanted | {name: np.array(secrets.randbelow(prime), object) for name in salts}


def residues(values: Mapping[str, Array], description: Description) -> dict[str, Any]:
    """As nested lists of decimal strings."""
    spelled = np.frompyfunc(lambda x: str(x % description.prime_field.prime), 1, 1)
    return {name: np.asarray(spelled(tensor)).tolist() for name, tensor in values.items()}


def write_opening(path: Path, opening: Mapping[str, Array], description: Description) -> None:
    """Only its owner can read the file."""
    document = residues(opening, description)
    lines = (f"{name} = {json.dumps(value)}" for name, value in document.items())
    text = "\n".join(lines) if path.suffix == ".toml" else json.dumps(document)
    content = f"{text}\n".encode()
    with file_errors(f"write {path}"):
        if path.is_file():
            if path.read_bytes() == content:
                return
            path.chmod(_OWNER_ONLY)  # a file that replaces it takes its mode
    with staged(path) as stage:
        stage.touch(_OWNER_ONLY)
        stage.write_bytes(content)


def read_opening(path: Path, description: Description) -> Values:
    """It holds all signals of each commitment that it opens, and no others."""
    with file_errors(f"read {path}"):
        content = path.read_bytes()
    with located(str(path)):
        try:
            text = content.decode("utf-8-sig")
            document = tomllib.loads(text) if path.suffix == ".toml" else json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InvalidValueError(f"it cannot be read as an opening: {error}") from None
        given = set(document) if isinstance(document, dict) else set()
        groups = map(description.covered_by, description.with_role("commitment"))
        signals = [x for group in groups if group[-1].signal in given for x in group]
        if not signals or given != {x.signal for x in signals}:
            raise InvalidValueError("it opens no commitment of this circuit")
        return {x.signal: _decoded(document[x.signal], x, description) for x in signals}


def _decoded(stored: Any, signal: Signal, description: Description) -> Array:
    texts, field = np.array(stored, object), description.prime_field
    if list(texts.shape) != signal.shape or not all(map(is_number, texts.flat)):
        raise InvalidValueError(f"{signal.signal} must be decimal strings of shape {signal.shape}")
    values = np.array([field.decode(int(text)) for text in texts.flat], object).reshape(texts.shape)
    if signal.role != "salt":
        check_in_box(values, signal)
    return values


def check_in_box(mantissas: Array, signal: Signal) -> None:
    """The circuit admits nothing else, and a commitment to anything else would not bind."""
    low, high = signal.box
    for index in map(tuple, np.argwhere((mantissas < low) | (mantissas > high))[:1].tolist()):
        unit = 1 << fixed_named(signal.format).frac_bits if signal.format else 1
        value, least, most = (f"{np.asarray(x)[index] / unit:.9g}" for x in (mantissas, low, high))
        raise DomainError(
            f"{signal.name!r} is {value}{at_index(index)}, but the circuit admits only {least} to "
            f"{most} there; write it for a wider range"
        )
