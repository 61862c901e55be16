"""`circuit.json`: what a circuit's signals mean. It holds no secret, and verifiers read it."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError, UnsupportedError, located
from fixtensor.fixedpoint.files import file_errors
from fixtensor.fixedpoint.shapes import Array
from fixtensor.proofs.circuits.commitments import Packing, commitment_to
from fixtensor.proofs.fields import Field, prime_field

FILE_NAME = "circuit.json"
_FORMAT, _VERSION = "fixtensor-circuit", 1


@dataclass(frozen=True)
class Signal:
    """An input or output of a circuit."""

    signal: str
    name: str
    """In the model. A salt and a commitment have the name of what is committed to."""
    role: Literal["input", "weights", "salt", "output", "commitment"]
    shape: list[int]
    public: bool
    format: str | None = None
    """Unless it holds plain integers."""
    low: list[str] | None = None
    high: list[str] | None = None
    """The box: one mantissa for all elements, or one for each."""
    labels: list[Any] | None = None
    """If it holds positions, what lies at each."""
    covers: list[str] | None = None
    """The signals whose commitment it is."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def box(self) -> tuple[Array, Array]:
        assert self.low and self.high
        low, high = (np.array([*map(int, end)], object) for end in (self.low, self.high))
        return np.resize(low, self.shape), np.resize(high, self.shape)


@dataclass(frozen=True)
class Description:
    target: str
    field_name: str
    source_sha256: str
    conversion: dict[str, Any]
    """All that it takes to read the model's inputs, and to round them as a run does."""
    signals: list[Signal]
    """The outputs and then the inputs. A proof lists the public ones in this order."""
    library: str | None = None
    model: str | None = None
    """The hash that receipts give it, unless its weights are hidden."""
    commitments: dict[str, str] = field(default_factory=dict)
    """Those that every proof must have. They change with the weights, while the keys need not."""

    @property
    def prime_field(self) -> Field:
        return prime_field(self.field_name)

    @property
    def digest(self) -> str:
        """Of all but the commitments."""
        text = json.dumps(self._members() | {"commitments": {}}, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    def with_role(self, *roles: str) -> list[Signal]:
        return [signal for signal in self.signals if signal.role in roles]

    def covered_by(self, commitment: Signal) -> list[Signal]:
        """The tensors, and last the salt."""
        signals = {each.signal: each for each in self.signals}
        return [signals[name] for name in commitment.covers or ()]

    def commitments_to(self, role: str) -> list[Signal]:
        return [x for x in self.with_role("commitment") if self.covered_by(x)[0].role == role]

    def hash_of(self, commitment: Signal, values: Mapping[str, Array]) -> int:
        *tensors, salt = self.covered_by(commitment)
        packing = Packing([tensor.box for tensor in tensors])
        mantissas = [values[tensor.signal] for tensor in tensors]
        return commitment_to(mantissas, packing, values[salt.signal].item())

    def to_json(self) -> str:
        head = {"format": _FORMAT, "version": _VERSION, "digest": self.digest}
        return json.dumps(head | self._members(), indent=1) + "\n"

    def _members(self) -> dict[str, Any]:
        """Those that are None are left out, so that a new optional one changes no digest."""
        return asdict(self, dict_factory=lambda pairs: {k: v for k, v in pairs if v is not None})

    @classmethod
    def load(cls, circuit: str | os.PathLike[str]) -> Description:
        """Read the file, or that of a folder."""
        path = Path(circuit) if Path(circuit).is_file() else Path(circuit, FILE_NAME)
        if not path.exists():
            raise InvalidValueError(f"there is no {path}; `fixtensor circuit` writes it")
        document = read_document(path, _FORMAT, _VERSION)
        try:
            digest, signals = document.pop("digest"), document.pop("signals")
            found = cls(**document, signals=[Signal(**each) for each in signals])
            pinned = [name for name, value in found.commitments.items() if is_number(value)]
            wanted = [commitment.name for commitment in found.commitments_to("weights")]
            if found.digest == digest and pinned == list(found.commitments) == wanted:
                return found
        except (AttributeError, LookupError, TypeError):
            pass
        raise InvalidValueError(f"{path} is damaged or was edited; write the circuit again")


def is_number(text: Any) -> bool:
    """Whether it is a decimal string that is short enough for an element of a curve's field."""
    return isinstance(text, str) and text.isascii() and text.isdecimal() and len(text) <= 120


def read_document(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """Read a JSON object, and check and take out its format and version."""
    with file_errors(f"read {path}"):
        content = path.read_bytes()
    with located(str(path)):
        try:
            document = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InvalidValueError(f"it is not JSON: {error}") from None
        if not isinstance(document, dict) or document.pop("format", None) != kind:
            raise InvalidValueError(f"it is not a file of the format {kind}")
        if (version := document.pop("version", None)) not in range(1, newest + 1):
            raise UnsupportedError(f"it has version {version!r}; upgrade fixtensor")
    return document
