"""The text of a file, and the rows of cells in it."""

import csv
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice, tee
from pathlib import Path
from typing import NamedTuple

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.files import file_errors

# A few accents among numbers are too little to tell other code pages from these.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16le", "utf-16be", "utf-32", "latin-1", "cp1252")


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
    cells: list[str]  # without spaces round them, and without empty ones at the end
    length: int  # with those empty ones

    def cell(self, place: int) -> str:
        return self.cells[place] if place < len(self.cells) else ""


def rows_of(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Blank lines are left out, and so are np.savetxt's comments at the top."""
    numbered, ahead = tee(
        dropwhile(lambda x: x[1][:2] == "# " or x[1].isspace(), enumerate(lines, 1))
    )
    reader = csv.reader((line for _, line in ahead), delimiter=separator, skipinitialspace=True)
    done = 0  # lines
    for number, line in numbered:
        try:
            fields = next(reader)
            if "\n" in "".join(fields):  # a quote that spans lines must be closed as CSV has it
                rest = [more for _, more in islice(numbered, reader.line_num - done - 1)]
                next(csv.reader([line, *rest], reader.dialect, strict=True))
        except csv.Error as error:
            raise InvalidValueError(f"row {number}: {error}; is a quote left open?") from None
        done, cells = reader.line_num, [field.strip() for field in fields]
        while cells and not cells[-1]:
            cells.pop()
        if cells or line.strip(" \r\n"):
            yield Row(number, cells, len(fields))
