"""The text of a file, and the rows of cells in it."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.files import file_errors

# A few accents among numbers are too little to tell other code pages from these.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16le", "utf-16be", "utf-32", "latin-1", "cp1252")
_COMMENT = ("# ", "#\n")


class Text:
    """Each iteration reads the file's lines anew."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        from chardet import detect  # slow to import

        with file_errors(f"read {path}"), path.open("rb") as file:
            top = b"" if encoding else file.read(2**24).rstrip(b"\x1a")
        found = detect(top, max_bytes=2**24, include_encodings=_ENCODINGS, prefer_superset=True)
        self.path, self.encoding = path, encoding or found["encoding"]
        if not self.encoding:
            raise InvalidValueError("it is not text; save it as CSV or .npy, or give --encoding")

    def __iter__(self) -> Iterator[str]:
        try:
            with file_errors(f"read {self.path}"), self.path.open(encoding=self.encoding) as file:
                yield from (line.strip("\ufeff\x1a") for line in file)  # a BOM; DOS's end mark
        except UnicodeError:
            raise InvalidValueError(f"it is not {self.encoding} text; give --encoding") from None


class Row(NamedTuple):
    number: int  # the line on which it starts, from 1
    line: str
    fields: list[str]  # as they are written, but for their quotes
    cells: list[str]  # without spaces round them, and without empty ones at the end

    @property
    def length(self) -> int:
        return len(self.fields)

    @property
    def is_comment(self) -> bool:
        """Whether it starts as np.savetxt's header and footer do."""
        return self.line.startswith(_COMMENT)

    @property
    def is_quoted(self) -> bool:
        """Whether every cell is in quotes."""
        return self.line.count('"') >= 2 * self.length

    def cell(self, place: int) -> str:
        return self.cells[place] if place < len(self.cells) else ""

    def cells_at(self, places: Sequence[int]) -> list[str]:
        if isinstance(places, range) and places.stop <= len(self.cells):
            return self.cells[places.start : places.stop]
        return list(map(self.cell, places))

    def uncommented(self) -> "Row":
        """A comment's words as cells. np.savetxt's header need not have the table's separator."""
        first, *rest = self.cells
        first = first.removeprefix("#").strip()
        words = [first, *rest] if first and rest else rest or re.split(r"[,;\s]+", first)
        return Row(self.number, "", words, words)


def rows_of(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Split lines into rows. A blank line has one empty field."""
    numbered = enumerate(lines, 1)
    # Spaces belong to a cell, unless they stand outside its quotes.
    padded = re.compile(rf'(^|{re.escape(separator)}) *("(?:[^"]|"")*+"?) *')
    is_aligned = separator == " "
    dialect = csv.reader((), delimiter=separator, skipinitialspace=is_aligned).dialect

    def continued(record: list[str]) -> Iterator[str]:
        yield record[0]
        for _, more in numbered:
            record.append(more)
            yield more

    def parsed(line: str, number: int) -> list[str]:
        record = [padded.sub(r"\1\2", line) if '"' in line and not is_aligned else line]
        try:
            source = record if line.startswith(_COMMENT) else continued(record)
            fields = next(csv.reader(source, dialect), None) or [""]
            if source is not record and "\n" in "".join(fields):
                next(csv.reader(record, dialect, strict=True))  # it must close as CSV has it
        except csv.Error as error:
            raise InvalidValueError(f"row {number}: {error}; is a quote left open?") from None
        return fields

    longest = 0 if is_aligned else csv.field_size_limit()
    for number, line in numbered:
        is_simple = '"' not in line and len(line) < longest
        fields = line.removesuffix("\n").split(separator) if is_simple else parsed(line, number)
        cells = list(map(str.strip, fields))
        while cells and not cells[-1]:
            cells.pop()
        yield Row(number, line, fields, cells)
