"""JSON Lines whose lines may be larger than memory, since their bulk is arrays of integers.

Such an array is written a piece at a time, and on reading it stays in the file until it is needed.
All else is left to `json`.
"""

import json
import os
import re
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TextIO

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.files import file_errors
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.hashing.json_values import Json, compact, decimal_pieces

_PIECE_BYTES = 2**16
# However its limit on digits is set, Python reads 640.
_LONG_ARRAY = re.compile(rb'\["-?[0-9]{1,640}+"(?:, ?"-?[0-9]{1,640}+"){63,}+\]')
_INT64_DIGITS = 18
_MARK = uuid.uuid4().hex  # a key that no file has


# Writing


@dataclass(frozen=True)
class Members:
    """An object whose members are made as they are written."""

    items: Iterator[tuple[str, Json]]


def write_line(file: TextIO, document: Json) -> None:
    """Write `compact(document)`, where an iterator is an array, and so is a NumPy array of
    integers, as its `decimal_strings`."""
    file.writelines(_pieces(document))
    file.write("\n")


def _pieces(document: Json) -> Iterator[str]:
    if isinstance(document, dict | Members):
        yield "{"
        items = document.items if isinstance(document, Members) else document.items()
        for position, (key, value) in enumerate(items):
            yield f"{',' if position else ''}{compact(key)}:"
            yield from _pieces(value)
        yield "}"
    elif isinstance(document, np.ndarray):
        yield "["
        yield from (str(piece, "ascii") for piece in decimal_pieces(document))
        yield "]"
    elif isinstance(document, Iterator):
        yield "["
        for position, item in enumerate(document):
            yield "," if position else ""
            yield from _pieces(item)
        yield "]"
    else:
        yield compact(document)


# Reading


def parse_json(text: bytes | bytearray) -> Json:
    """As `json.loads`, but a repeated key is an error: readers differ on which one counts."""
    return json.loads(text, object_pairs_hook=_distinct)


def _distinct(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(members := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice")
    return members


def read_json(path: Path) -> Json:
    with file_errors(f"read {path}"):
        content = path.read_bytes()
    try:
        return parse_json(content)
    except (ValueError, RecursionError) as error:
        raise InvalidValueError(f"{path} is damaged, or is not JSON ({error})") from None


@dataclass(frozen=True)
class StoredArray:
    """A long, well-formed array of decimal strings, in a file that is still open."""

    file: BinaryIO
    start: int
    length: int

    def text(self) -> bytes:
        self.file.seek(self.start)
        return self.file.read(self.length)

    def integers(self) -> Array:
        """In int64 if they are short enough to be sure of that, else as Python ints."""
        text = self.text().translate(None, b'[]" ')
        commas = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(","))
        if np.diff(commas, prepend=-1, append=len(text)).max() - 1 <= _INT64_DIGITS:
            return np.fromstring(text, np.int64, sep=",")
        return np.fromiter(map(int, text.split(b",")), object)


def spelled_out(document: Json) -> Json:
    """A stored array as its list of strings, and anything else as it is."""
    return json.loads(document.text()) if isinstance(document, StoredArray) else document


class Line:
    """The line that starts where the file stands, with a mark in place of each long array.

    A mark is an object, so it is JSON just where the array is. What only looks like an array,
    because it starts within a string, is no JSON, and nor is its mark.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.end = file, file.tell()
        self._outline = bytearray()
        self._arrays: list[StoredArray] = []
        self._cuts: list[tuple[int, int]] = []  # where a mark ends, and the bytes that it saves
        pending = bytearray()
        while not pending.endswith(b"\n") and (piece := file.readline(_PIECE_BYTES)):
            pending += piece
            if (last := piece.rfind(b"]")) >= 0:  # no array of integers goes on past this
                count = len(pending) - len(piece) + last + 1
                self._take(pending[:count])
                del pending[:count]
        self._take(pending)

    def _take(self, text: bytearray) -> None:
        done = 0
        for found in _LONG_ARRAY.finditer(text):
            start, stop = found.span()
            mark = f'{{"{_MARK}":{len(self._arrays)}}}'.encode()
            self._outline += text[done:start] + mark
            self._arrays.append(StoredArray(self._file, self.end + start, stop - start))
            self._cuts.append((len(self._outline), stop - start - len(mark)))
            done = stop
        self._outline += text[done:]
        self.end += len(text)

    @property
    def is_blank(self) -> bool:
        return self._outline.isspace()

    def parsed(self) -> Json:
        """What `parse_json` makes of the line, but with `StoredArray`s. It fails as that does."""
        if not self._arrays:
            return parse_json(self._outline)
        try:
            return json.loads(self._outline, object_pairs_hook=self._unmarked)
        except json.JSONDecodeError as error:
            saved = self._saved_before(len(error.doc[: error.pos].encode(errors="surrogatepass")))
            column = error.colno + saved * (error.lineno == 1)
            place = f"line {error.lineno} column {column} (char {error.pos + saved})"
            raise ValueError(f"{error.msg}: {place}") from None
        except UnicodeDecodeError as error:
            place = f"position {error.start + self._saved_before(error.start)}"
            raise ValueError(f"the byte in {place} is not UTF-8: {error.reason}") from None

    def _unmarked(self, pairs: list[tuple[str, Json]]) -> Json:
        members = _distinct(pairs)
        return self._arrays[members[_MARK]] if _MARK in members else members

    def _saved_before(self, position: int) -> int:
        return sum(saved for end, saved in self._cuts if end <= position)


def read_lines(file: BinaryIO) -> Iterator[Line]:
    while file.read(1):
        file.seek(-1, os.SEEK_CUR)
        yield (line := Line(file))
        file.seek(line.end)  # its arrays may have been read since
