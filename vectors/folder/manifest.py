"""What a vector folder says of itself, and the names of its files."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from fixtensor.fixedpoint.arithmetic import CHOICES, Arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.formats import Format
from fixtensor.runtime.rewrites.patterns import FIRST_PATTERNS, PATTERNS
from fixtensor.vectors.folder.encoding import integer, member, optional
from fixtensor.vectors.folder.json_lines import Json

FORMAT, VERSION = "fixtensor-vectors", 1

MANIFEST = "manifest.json"
MODEL = "model.onnx"
WEIGHTS = "model.data"  # only beside a model too large for one ONNX file
PARAMETERS = "parameters.jsonl"
CASES = "cases.jsonl"
CHECKSUMS = "SHA256SUMS"


class PrimeField(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def prime(self) -> int: ...


class StoredField(NamedTuple):
    name: str
    prime: int


@dataclass(frozen=True)
class Manifest:
    dtype: Format
    arithmetic: Arithmetic
    fuse: bool
    field: PrimeField | None
    model_sha256: str
    weights_sha256: str | None
    cases: int
    comment: str = ""
    patterns: tuple[str, ...] = FIRST_PATTERNS
    """What `fuse` stands for, if it is set."""

    def encode(self) -> Json:
        field = self.field and {"name": self.field.name, "prime": str(self.field.prime)}
        weights = {"weights_sha256": self.weights_sha256} if self.weights_sha256 else {}
        return {
            "format": FORMAT,
            "version": VERSION,
            **({"comment": self.comment} if self.comment else {}),
            "dtype": {"name": self.dtype.name, **asdict(self.dtype)},
            "arithmetic": asdict(self.arithmetic),
            "fuse": self.fuse,
            **({"patterns": list(self.patterns)} if self.fuse else {}),
            "field": field,
            "model": {"sha256": self.model_sha256, **weights},
            "cases": self.cases,
        }

    @classmethod
    def decode(cls, document: Json) -> "Manifest":
        if member(document, "format", str) != FORMAT or member(document, "version", int) < 1:
            raise InvalidValueError(f"it does not describe {FORMAT}")
        if document["version"] > VERSION:
            raise UnsupportedError(
                f"the folder has format version {document['version']}, and this fixtensor reads "
                f"up to {VERSION}; upgrade fixtensor"
            )
        choices = member(document, "arithmetic", dict)
        for name, choice in choices.items():
            if choice not in CHOICES.get(name, ()):
                raise UnsupportedError(
                    f"this fixtensor has no arithmetic with {name}={choice!r}; upgrade fixtensor"
                )
        dtype, model = member(document, "dtype", dict), member(document, "model", dict)
        field = optional(document, "field", dict)
        return cls(
            Format(member(dtype, "frac_bits", int), member(dtype, "magnitude_bits", int)),
            Arithmetic(**choices),  # a choice that is newer than the folder keeps its default
            member(document, "fuse", bool),
            None
            if field is None
            else StoredField(member(field, "name", str), integer(field.get("prime"))),
            member(model, "sha256", str),
            optional(model, "weights_sha256", str),
            member(document, "cases", int),
            optional(document, "comment", str) or "",
            _known_patterns(optional(document, "patterns", list)),
        )


def _known_patterns(names: list[Json] | None) -> tuple[str, ...]:
    for name in names or ():
        if not (isinstance(name, str) and name in PATTERNS):
            raise UnsupportedError(f"this fixtensor fuses no pattern {name!r}; upgrade fixtensor")
    return FIRST_PATTERNS if names is None else tuple(names)


def is_vector_folder(folder: Path) -> bool:
    try:
        return member(json.loads((folder / MANIFEST).read_bytes()), "format", str) == FORMAT
    except (OSError, ValueError, RecursionError):
        return False
