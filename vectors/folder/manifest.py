"""What a vector folder says of itself, and the names of its files."""

import json
import re
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from fixtensor.fixedpoint.arithmetic import CHOICES, Arithmetic
from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.formats import Format, format_named
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.scalar import class_of, format_of
from fixtensor.runtime.formats import Formats, formats_from
from fixtensor.runtime.hashing.json_values import Json
from fixtensor.runtime.hashing.node_hashes import NodeHashes
from fixtensor.runtime.rewrites.patterns import PATTERNS
from fixtensor.vectors.folder.encoding import integer, member, optional, sha256_member

# A folder has the lowest version that says all it holds, so that the most releases read it.
FORMAT, VERSION = "fixtensor-vectors", 3

# What `fuse` means where it is stored with no list of patterns: all that the first release had.
FIRST_PATTERNS = "layer_norm", "gelu", "gelu_tanh", "rescale"

MANIFEST = "manifest.json"
MODEL = "model.onnx"
WEIGHTS = "model.data"  # only beside a model too large for one ONNX file
PARAMETERS = "parameters.jsonl"
CASES = "cases.jsonl"
CHECKSUMS = "SHA256SUMS"


# For each input the low and the high end: a fraction as a string, or nested lists of them.
StoredRanges: TypeAlias = dict[str, tuple[Json, Json]]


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
    lists_patterns: bool = False
    """Whether the file says that `patterns` ran, and not just that they were looked for."""
    ranges: StoredRanges | None = None
    """The box for which the widths are proved."""
    release: str | None = None
    """The version of fixtensor that wrote the folder, from 0.2.0 on."""
    formats: Formats | None = None
    """Set if they say more than `dtype`, which is then their base."""
    has_forged: bool = False
    """Whether a case has `forged` values, which is what version 3 says."""

    @property
    def files(self) -> set[str]:
        """The names of the manifest and of the files that it describes."""
        return {MANIFEST, MODEL, PARAMETERS, CASES, *([WEIGHTS] if self.weights_sha256 else [])}

    def encode(self) -> Json:
        field = self.field and {"name": self.field.name, "prime": str(self.field.prime)}
        weights = {"weights_sha256": self.weights_sha256} if self.weights_sha256 else {}
        ranges = {name: {"low": x[0], "high": x[1]} for name, x in (self.ranges or {}).items()}
        return {
            "format": FORMAT,
            "version": 3 if self.has_forged else 2 if self.formats else 1,
            **({"release": self.release} if self.release else {}),
            **({"comment": self.comment} if self.comment else {}),
            **encode_numbers(self.formats or Formats(class_of(self.dtype)), self.arithmetic),
            "fuse": self.fuse,
            **({"patterns": list(self.patterns)} if self.fuse else {}),
            "field": field,
            "model": {"sha256": self.model_sha256, **weights},
            **({} if self.has_parameters else {"parameters": False}),
            **({"node": self.node.encode()} if self.node else {}),
            **({} if self.ranges is None else {"ranges": ranges}),
            "cases": self.cases,
        }

    @classmethod
    def decode(cls, document: Json) -> "Manifest":
        check_version(document, FORMAT, VERSION, "folder")
        model, field = member(document, "model", dict), optional(document, "field", dict)
        node, ranges = optional(document, "node", dict), optional(document, "ranges", dict)
        patterns, formats = optional(document, "patterns", list), decode_formats(document)
        if document["version"] == 2 and formats.is_uniform:
            raise InvalidValueError("'formats' is missing")
        return cls(
            format_of(formats.base),
            decode_arithmetic(document),
            member(document, "fuse", bool),
            None
            if field is None
            else StoredField(member(field, "name", str), integer(field.get("prime"))),
            member(model, "sha256", str),
            optional(model, "weights_sha256", str),
            member(document, "cases", int),
            optional(document, "comment", str) or "",
            known_patterns(patterns),
            optional(document, "parameters", bool) is not False,
            None if node is None else decode_node_hashes(node),
            patterns is not None,
            None if ranges is None else {name: _ends(ends) for name, ends in ranges.items()},
            decode_release(document) if "release" in document else None,
            None if formats.is_uniform else formats,
            document["version"] >= 3,
        )


def _ends(document: Json) -> tuple[Json, Json]:
    if not (isinstance(document, dict) and document.keys() >= {"low", "high"}):
        raise InvalidValueError("a range has a 'low' and a 'high' end")
    for end in (document["low"], document["high"]):
        if not all(isinstance(number, str) for number in np.array(end, object).flat):
            raise InvalidValueError("an end of a range is a string, or an array of them")
    return document["low"], document["high"]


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


def decode_node_hashes(document: Json) -> NodeHashes:
    name, op_type = (member(document, key, str) for key in ("name", "op_type"))
    given, result = (sha256_member(document, key) for key in ("given", "result"))
    operands = sha256_member(document, "operands") if "operands" in document else None
    return NodeHashes(name, op_type, given, result, operands)


def decode_release(document: Json) -> str:
    if not re.fullmatch("[0-9][0-9a-z.+!]{0,63}", release := member(document, "release", str)):
        raise InvalidValueError("'release' is not a version of fixtensor")
    return release


def encode_numbers(formats: Formats, arithmetic: Arithmetic) -> dict[str, Json]:
    base = format_of(formats.base)
    lists: dict[str, Json] = {
        key: sorted(set(getattr(formats, key))) for key in ("as_floats", "fuse", "finite_masks")
    }
    chosen = replace(formats, **lists).to_dict()
    return {
        "dtype": {"name": base.name, **asdict(base)},
        **({} if formats.is_uniform else {"formats": chosen}),
        "arithmetic": asdict(arithmetic),
    }


def decode_formats(document: Json) -> Formats:
    """Where there is no such member, everything is in `dtype`."""
    base = class_of(_decode_format(document))
    if "formats" not in document:
        return Formats(base)
    if document["version"] == 1:
        raise InvalidValueError("'formats' does not belong in version 1")
    chosen = member(document, "formats", dict)
    if unknown := chosen.keys() - {each.name for each in fields(Formats)}:
        raise UnsupportedError(
            f"this fixtensor's formats have no {min(unknown)!r}; upgrade fixtensor"
        )
    try:
        formats = formats_from(chosen)
    except FixtensorError as error:
        raise InvalidValueError(f"its 'formats' are wrong: {error}") from None
    patterns = known_patterns(optional(document, "patterns", list) or [])
    if formats.is_uniform:
        raise InvalidValueError("its 'formats' say no more than its 'dtype'")
    if formats.base is not base or set(formats.fuse) != set(patterns):
        raise InvalidValueError("its 'formats' contradict its 'dtype' or its 'patterns'")
    return formats


def _decode_format(document: Json) -> Format:
    dtype = member(document, "dtype", dict)
    found = Format(member(dtype, "frac_bits", int), member(dtype, "magnitude_bits", int))
    if format_named(name := member(dtype, "name", str)) != found:
        raise InvalidValueError(f"it calls its format {name}, but gives the bits of {found.name}")
    return found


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
