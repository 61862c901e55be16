"""Reads what circuit tools produce."""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fixtensor.fixedpoint.errors import InvalidValueError, located
from fixtensor.fixedpoint.files import file_errors
from fixtensor.vectors.folder.json_lines import parse_json

_SYMBOL = re.compile(r"\d+,(-?\d+),\d+,main\.(.+?)(?:\[\d+\])*")
_INTEGER = re.compile(r"-?(?:(0x)[0-9a-fA-F]{1,1024}|[0-9]{1,1300})")


@dataclass(frozen=True)
class Witness:
    """Flat lists of residues or signed integers, by name or else by position."""

    named: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    """None stands for a signal that the compiler removed."""
    inputs: Sequence[Sequence[int]] = ()
    outputs: Sequence[Sequence[int]] = ()
    public: Sequence[int] = ()
    """All outputs, one after another; anything may follow them."""
    prime: int | None = None


def read_witness(path: Path, symbols: Path | None = None) -> Witness:
    content = _read(path)
    with located(str(path)):
        prime, document = _wtns(content) if content.startswith(b"wtns") else (None, _json(content))
        if symbols is not None:
            if not isinstance(document, list):
                raise InvalidValueError("a .sym file goes with a snarkjs witness, and this is none")
            return Witness(_by_symbol(list(_flat(document)), symbols), prime=prime)
        if isinstance(document, list):
            return Witness(public=list(_flat(document))[1 if prime else 0 :], prime=prime)
        if not isinstance(document, dict):
            raise InvalidValueError("expected a list of integers, or an object of them by name")
        if "max_lookup_inputs" in document:
            return Witness(inputs=_felts(document, "inputs"), outputs=_felts(document, "outputs"))
        return Witness({name: list(_flat(values)) for name, values in document.items()})


def _read(path: Path) -> bytes:
    with file_errors(f"read {path}"):
        return path.read_bytes()


def _json(content: bytes) -> Any:
    try:
        return parse_json(content)
    except (ValueError, RecursionError) as error:
        raise InvalidValueError(f"this is neither a .wtns file nor JSON ({error})") from None


def _flat(values: Any) -> Iterator[int]:
    pending = [values]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += reversed(value)
        elif isinstance(value, int):
            yield int(value)
        elif isinstance(value, str) and (match := _INTEGER.fullmatch(value)):
            yield int(value, 16 if match[1] else 10)
        else:
            raise InvalidValueError(f"{value!r:.60} is no integer; give mantissas or residues")


def _felts(document: Mapping[str, Any], key: str) -> list[list[int]]:
    try:
        return [[int.from_bytes(bytes.fromhex(x), "little") for x in row] for row in document[key]]
    except (KeyError, TypeError, ValueError):
        raise InvalidValueError(f"the {key} of an ezkl witness must be lists of felts") from None


def _wtns(content: bytes) -> tuple[int, list[int]]:
    """After 12 bytes come sections, each with a type and a size: 1 is the header, 2 the values."""
    try:
        sections, start = {}, 12
        while start < len(content):
            kind, size = struct.unpack_from("<IQ", content, start)
            sections[kind], start = content[start + 12 : start + 12 + size], start + 12 + size
        (width,) = struct.unpack_from("<I", sections[1])
        prime, count = struct.unpack_from(f"<{width}sI", sections[1], 4)
        if not 0 < width * count == len(sections[2]):
            raise struct.error
    except (KeyError, struct.error):
        raise InvalidValueError("this .wtns file is damaged or cut short") from None
    values = (sections[2][i * width : (i + 1) * width] for i in range(count))
    return int.from_bytes(prime, "little"), [int.from_bytes(value, "little") for value in values]


def _by_symbol(values: Sequence[int], symbols: Path) -> dict[str, list[int | None]]:
    """A .sym file lists each array's elements in row-major order."""
    named: dict[str, list[int | None]] = {}
    for number, line in enumerate(_read(symbols).decode(errors="replace").splitlines(), 1):
        if not (match := _SYMBOL.fullmatch(line)) or len(match[1]) > 18:
            raise InvalidValueError(f"line {number} of {symbols} is not that of a .sym file")
        if (position := int(match[1])) >= len(values):
            raise InvalidValueError(f"it is too short for {symbols}; take both from one build")
        named.setdefault(match[2], []).append(values[position] if position >= 0 else None)
    return named
