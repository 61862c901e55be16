"""CSV and TSV. A table is checked from end to end first, and then read as its rows are needed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from fixtensor.cli.readers.layout import Layout, data_score, find_layout
from fixtensor.cli.readers.lines import SAMPLE_LINES, Lines, Row
from fixtensor.cli.readers.numbers import MARKS, Mark, is_number, plain_number
from fixtensor.cli.readers.rows import Rows
from fixtensor.cli.readers.shapes import sample_width, shape_of_table
from fixtensor.fixedpoint.errors import FileError, InvalidValueError
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.runtime.graph import ValueInfo


@dataclass(frozen=True)
class TableStyle:
    """What the user says of a table, where the table itself may leave it open."""

    decimal: Mark | None = None
    has_header: bool | None = None


def _is_text(info: ValueInfo) -> bool:
    return "string" in info.type


class _Table:
    """Rows of data whose `numeric` columns have all been found to be numbers."""

    def __init__(
        self, lines: Lines, layout: Layout, numeric: Sequence[int], mark: Mark | None
    ) -> None:
        self.lines, self._layout = lines, layout
        self._marks = MARKS if mark is None else (mark,)
        self._evidence = "" if mark is None else f" with a decimal {mark}"
        self._doubt: tuple[str, str] | None = None
        self.length, self.is_numbered = 0, True
        for row in self:
            self._check(row, numeric)
            self.is_numbered &= row.cells[layout.first_column :][:1] == [str(self.length)]
            self.length += 1
        if len(self._marks) > 1 and self._doubt:
            place, cell = self._doubt
            # Only where semicolons separate the cells is 1.234 likely to be a thousand and more.
            if "," in cell or lines.separator == ";":
                raise InvalidValueError(
                    f"{place}: {cell!r} may have a decimal mark or a thousands separator; "
                    "say which with --decimal point or --decimal comma"
                )
        self.mark = self._marks[0]

    def __iter__(self) -> Iterator[Row]:
        return (row for row in self.lines if row.number >= self._layout.first_row)

    def _check(self, row: Row, numeric: Sequence[int]) -> None:
        width = self._layout.width
        if len(row.cells) > width:
            raise InvalidValueError(
                f"row {row.number}, column {width + 1}: the row has {len(row.cells)} cells, "
                f"but the table has {width} columns"
            )
        for column in numeric:
            cell = row.cells[column] if column < len(row.cells) else ""
            if not (cell.isascii() and cell.isdigit()):
                readings = {mark: plain_number(cell, mark) for mark in self._marks}
                if None in readings.values() or len(set(readings.values())) > 1:
                    self._narrow(f"row {row.number}, column {column + 1}", cell, readings)

    def _narrow(self, place: str, cell: str, readings: dict[Mark, str | None]) -> None:
        """Keep the decimal marks under which the cell is a number."""
        marks = tuple(mark for mark, reading in readings.items() if reading)
        if not cell:
            raise InvalidValueError(
                f"{place} is empty; fill all {self._layout.width} columns, "
                "with nan for a missing value"
            )
        if not marks:
            reason = self._evidence if is_number(cell) else ""
            raise InvalidValueError(f"{place}: {cell[:40]!r} is not a number{reason}")
        if len(marks) == 1:
            self._marks, self._evidence = marks, f" with a decimal {marks[0]}, as in {place}"
        elif self._doubt is None or ("," in cell and "," not in self._doubt[1]):
            self._doubt = place, cell


class _Columns(Rows):
    """Some columns of a table, as plain text that is converted exactly."""

    def __init__(self, table: _Table, columns: range, shape: Shape, is_text: bool) -> None:
        self._table, self._columns, self.shape, self._is_text = table, columns, shape, is_text
        self.path, self._rows, self._position = table.lines.path, iter(table), 0

    def read(self, start: int, stop: int) -> Array:
        if start < self._position:
            self._rows, self._position = iter(self._table), 0
        rows = islice(self._rows, start - self._position, stop - self._position)
        cells = [row.cells[i] if i < len(row.cells) else "" for row in rows for i in self._columns]
        texts = cells if self._is_text else [plain_number(x, self._table.mark) for x in cells]
        self._position, shape = stop, (stop - start, *self.shape[1:])
        if len(texts) != math.prod(shape) or None in texts:
            raise FileError("it changed while it was being read")
        return np.array(texts, dtype=object).reshape(shape)


def _shaped(table: _Table, columns: range, info: ValueInfo) -> Rows | Array:
    shape = shape_of_table(table.length, len(columns), info)
    if shape[:1] == (table.length,):
        return _Columns(table, columns, shape, _is_text(info))
    return _Columns(table, columns, (table.length, len(columns)), _is_text(info))[:].reshape(shape)


def read_table(
    path: Path, wanted: Sequence[ValueInfo], style: TableStyle
) -> dict[str, Rows | Array]:
    """The whole table for one numeric input; for others, the column with each one's name."""
    if len(wanted) == 1 and not _is_text(wanted[0]):
        return {wanted[0].name: _whole_table(path, wanted[0], style)}
    names = [info.name for info in wanted]

    def header_in(rows: Sequence[Row]) -> Row | None:
        return next((row for row in rows if set(names) <= set(row.cells)), None)

    lines = Lines(path, lambda _, rows: len(h.cells) - 1 if (h := header_in(rows)) else 0)
    if (header := header_in(list(islice(lines, SAMPLE_LINES)))) is None:
        raise InvalidValueError(
            f"no header names the inputs {names}; add one, or give NAME=FILE for each number input"
        )
    if repeated := [name for name in names if header.cells.count(name) > 1]:
        raise InvalidValueError(f"row {header.number} has two columns named {repeated[0]!r}")
    places = {info.name: header.cells.index(info.name) for info in wanted}
    numeric = [places[info.name] for info in wanted if not _is_text(info)]
    table = _Table(lines, Layout(header.number + 1, 0, len(header.cells)), numeric, style.decimal)
    spans = {name: range(place, place + 1) for name, place in places.items()}
    return {info.name: _shaped(table, spans[info.name], info) for info in wanted}


def _whole_table(path: Path, info: ValueInfo, style: TableStyle) -> Rows | Array:
    def score(separator: str, rows: list[Row]) -> int:
        is_inside_numbers = separator == "," and style.decimal == "comma" and width == 1
        return 0 if is_inside_numbers else data_score(rows)

    width = sample_width(info)
    lines = Lines(path, score)
    layout = find_layout(list(islice(lines, SAMPLE_LINES)), style.has_header)
    columns = range(layout.first_column, layout.width)
    try:
        table = _Table(lines, layout, columns, style.decimal)
        if table.is_numbered and table.length > 1 and width == len(columns) - 1:
            columns = columns[1:]  # pandas' index, with no header to tell of it
        return _shaped(table, columns, info)
    except InvalidValueError as error:
        if width == 1 and lines.separator == ",":
            raise InvalidValueError(f"{error}; for decimal commas, give --decimal comma") from None
        raise
