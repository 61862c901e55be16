"""The rows of cells in a delimited text file, whatever its encoding and separator."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.runtime.files import file_errors

# In order of preference, since a comma or a space may also be part of a number.
SEPARATORS = "\t;|, "
NO_SEPARATOR = "\x1f"
SAMPLE_LINES = 100


class Row(NamedTuple):
    number: int
    """The line of the file on which it ends, from 1."""
    cells: list[str]
    """Without spaces round them, and without empty ones at the end."""


def encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))  # knows the BOMs, and UTF-16 without one
    try:
        with path.open(encoding=encoding) as text:
            while text.read(2**20):
                pass
    except UnicodeError:
        return "cp1252" if encoding == "utf-8" else encoding
    return encoding


class Lines:
    """Each iteration reads the file anew, and leaves out blank rows."""

    def __init__(self, path: Path, score: Callable[[str, list[Row]], int]) -> None:
        """`score` rates a separator by the first rows that it gives; 0 rules it out."""
        self.path = path
        with file_errors(f"read {path}"):
            self._encoding = encoding_of(path)
        sample = list(islice((line for line in self._text() if line.strip()), SAMPLE_LINES))
        if any("\0" in line for line in sample):
            raise InvalidValueError("it is not text; save it as CSV, JSON or .npy")
        scores = {mark: score(mark, self._sampled(sample, mark)) for mark in SEPARATORS}
        best = max(scores, key=scores.__getitem__)
        self.separator = best if scores[best] else NO_SEPARATOR

    def _text(self) -> Iterator[str]:
        with (
            file_errors(f"read {self.path}"),
            self.path.open(encoding=self._encoding, errors="replace") as file,
        ):
            is_at_top = True
            for line in file:
                line = line.strip("\ufeff\x1a")  # a second BOM, and DOS's end mark
                is_at_top = is_at_top and line.startswith("# ")  # np.savetxt's comments
                yield "\n" if is_at_top else line

    @staticmethod
    def _sampled(sample: list[str], separator: str) -> list[Row]:
        try:
            return list(_rows(sample, separator))
        except InvalidValueError:
            return []

    def __iter__(self) -> Iterator[Row]:
        return _rows(self._text(), self.separator)


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for fields in reader:
            cells = [field.strip() for field in fields]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise InvalidValueError(f"row {reader.line_num}: {error}; is a quote left open?") from None
