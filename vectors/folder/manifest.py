"""What a vector folder says of itself, and the names of its files."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from fixtensor.fixedpoint.arithmetic import CHOICES, Arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.public import public
from fixtensor.runtime.rewrites.patterns import PATTERNS
from fixtensor.vectors.folder.encoding import integer, member, optional, sha256_member
from fixtensor.vectors.folder.json_lines import Json

FORMAT, VERSION = "fixtensor-vectors", 1

# What `fuse` means where it is stored with no list of patterns: all that the first release had.
FIRST_PATTERNS = "layer_norm", "gelu", "gelu_tanh", "rescale"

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


@public("fixtensor.results")
class StoredField(NamedTuple):
    name: str
    prime: int


@public("fixtensor.results")
class NodeHashes(NamedTuple):
    """A node's entry in a receipt."""

    name: str
    op_type: str
    given: str
    result: str

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op_type})"

    @classmethod
    def decode(cls, document: Json) -> "NodeHashes":
        name, op_type = (member(document, key, str) for key in ("name", "op_type"))
        given, result = (sha256_member(document, key) for key in ("given", "result"))
        return cls(name, op_type, given, result)


@public("fixtensor.results")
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
    has_parameters: bool = True
    node: NodeHashes | None = None
    """Set if the model is one node, cut out of a larger one."""
    revision: int = 0
    """Set if the model meets a corrected rule: how many rounds of corrections the values have."""

    def encode(self) -> Json:
        field = self.field and {"name": self.field.name, "prime": str(self.field.prime)}
        weights = {"weights_sha256": self.weights_sha256} if self.weights_sha256 else {}
        return {
            "format": FORMAT,
            "version": VERSION,
            **({"comment": self.comment} if self.comment else {}),
            **encode_numbers(self.dtype, self.arithmetic),
            "fuse": self.fuse,
            **({"patterns": list(self.patterns)} if self.fuse else {}),
            "field": field,
            "model": {"sha256": self.model_sha256, **weights},
            **({} if self.has_parameters else {"parameters": False}),
            **({"node": self.node._asdict()} if self.node else {}),
            **({"revision": self.revision} if self.revision else {}),
            "cases": self.cases,
        }

    @classmethod
    def decode(cls, document: Json) -> "Manifest":
        check_version(document, FORMAT, VERSION, "folder")
        model, field = member(document, "model", dict), optional(document, "field", dict)
        node = optional(document, "node", dict)
        return cls(
            decode_format(document),
            decode_arithmetic(document),
            member(document, "fuse", bool),
            None
            if field is None
            else StoredField(member(field, "name", str), integer(field.get("prime"))),
            member(model, "sha256", str),
            optional(model, "weights_sha256", str),
            member(document, "cases", int),
            optional(document, "comment", str) or "",
            known_patterns(optional(document, "patterns", list)),
            optional(document, "parameters", bool) is not False,
            None if node is None else NodeHashes.decode(node),
            optional(document, "revision", int) or 0,
        )


def is_vector_folder(folder: Path) -> bool:
    try:
        return member(json.loads((folder / MANIFEST).read_bytes()), "format", str) == FORMAT
    except (OSError, ValueError, RecursionError):
        return False


# Members that receipts have too


def check_version(document: Json, name: str, newest: int, subject: str) -> None:
    if member(document, "format", str) != name or member(document, "version", int) < 1:
        raise InvalidValueError(f"it does not describe {name}")
    if document["version"] > newest:
        raise UnsupportedError(
            f"the {subject} has format version {document['version']}, and this fixtensor reads "
            f"up to {newest}; upgrade fixtensor"
        )


def encode_numbers(dtype: Format, arithmetic: Arithmetic) -> dict[str, Json]:
    return {"dtype": {"name": dtype.name, **asdict(dtype)}, "arithmetic": asdict(arithmetic)}


def decode_format(document: Json) -> Format:
    dtype = member(document, "dtype", dict)
    return Format(member(dtype, "frac_bits", int), member(dtype, "magnitude_bits", int))


def decode_arithmetic(document: Json) -> Arithmetic:
    choices = member(document, "arithmetic", dict)
    for name, choice in choices.items():
        if choice not in CHOICES.get(name, ()):
            raise UnsupportedError(
                f"this fixtensor has no arithmetic with {name}={choice!r}; upgrade fixtensor"
            )
    return Arithmetic(**choices)  # a choice that is newer than the file keeps its default


def known_patterns(names: list[Json] | None) -> tuple[str, ...]:
    for name in names or ():
        if not (isinstance(name, str) and name in PATTERNS):
            raise UnsupportedError(f"this fixtensor fuses no pattern {name!r}; upgrade fixtensor")
    return FIRST_PATTERNS if names is None else tuple(names)
