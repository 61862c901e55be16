"""CSV and TSV. A table is checked from end to end first, and then read as its rows are needed."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from fixtensor.cli.readers.layout import SPAN, ColumnLayout, places_of
from fixtensor.cli.readers.lines import Row, Text, rows_of
from fixtensor.cli.readers.numbers import DecimalMark, Mark, is_number, plain_number
from fixtensor.cli.readers.rows import Rows
from fixtensor.cli.readers.shapes import holds_text, sample_width, shape_of_table, shared_out
from fixtensor.fixedpoint.errors import FileError, InvalidValueError
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.runtime.graph import ValueInfo

_SAMPLE = 100  # rows


class TableStyle(NamedTuple):
    """What the user says of a table, where the table itself may leave it open."""

    decimal: Mark | None = None
    has_header: bool | None = None
    columns: Sequence[str] = ()
    encoding: str | None = None


def _score(text: Text, separator: str, names: set[str]) -> tuple[int, bool]:
    """How well the top splits into `names`, or else into numbers. Titles mislead csv.Sniffer."""
    rows: list[Row] = []
    with suppress(InvalidValueError):  # the rows above a fault still count
        rows.extend(islice(rows_of(text, separator), _SAMPLE))
    if names:
        return max((len(names.intersection(row.cells)) for row in rows), default=0), False
    split = [[cell for cell in row.cells[:20] if cell] for row in rows if row.length > 1]
    numbers = sum(max(0, 3 * sum(map(is_number, cells)) - len(cells)) for cells in split)
    return numbers, all(row.length > 1 for row in rows[-3:])


class _TextTable:
    def __init__(self, text: Text, names: set[str], separators: str, style: TableStyle) -> None:
        self.text, self.separator = text, max(separators, key=lambda x: _score(text, x, names))
        top = list(islice(rows_of(text, self.separator), _SAMPLE))
        self.layout, self.mark = (
            ColumnLayout(top, names, style.has_header),
            DecimalMark(style.decimal),
        )
        self.length, self.is_numbered = 0, True

    def __iter__(self) -> Iterator[Row]:
        for row in rows_of(self.text, self.separator):
            if row.number > self.layout.heading and (row.cells or row.length == 1):
                yield row
            elif row.number > self.layout.heading:
                self.layout.doubt(row, "has only empty cells, and is left out; nan would keep it")

    def check(self, numeric: Sequence[int], start: int, stop: int) -> None:
        """The `numeric` columns hold numbers, and only those from `start` to `stop` anything."""
        last, above = max(numeric, default=0), None
        for row in self:
            if len(row.cells) > stop or row.length <= last or any(row.cells[:start]):
                misfit = f"row {row.number}, of {row.length} cells, does not fit the table"
                raise InvalidValueError(f"{misfit}, which lies in columns {start + 1} to {stop}")
            if stop == 1 and above and row.number > above + 1:
                self.layout.doubt(row, "follows a blank line, which is left out; nan would keep it")
            for place in numeric:
                if not (cell := row.cell(place)):
                    self.layout.doubt(row, "has an empty cell; each is a missing value, NaN")
                elif not (cell.isascii() and cell.isdigit()):
                    self.mark.observe(cell, f"row {row.number}, column {place + 1}")
            self.is_numbered &= row.cell(start) == str(self.length)
            self.length, above = self.length + 1, row.number
        self.mark.settle(is_point_in_doubt=self.separator == ";")

    def whole(self, wanted: int | None) -> range:
        """Every column but an index. Empty ones at the sides count if `wanted` needs them."""
        layout, named = self.layout, len(self.layout.header)
        start = 0 if not named and wanted in (layout.width, layout.length) else layout.margin
        stop = max(layout.width, min(layout.length, start + wanted if wanted else named))
        self.check(range(start, stop), 0 if named else start, stop)
        if stop < min(named, layout.length):
            layout.doubt(next(iter(self)), f"is empty from column {stop + 1}, which is left out")
        if self.is_numbered and self.length > 1 and wanted == stop - start - 1 and named < stop:
            layout.doubt(next(iter(self)), "starts an index column 0, 1, ..., which is left out")
            return range(start + 1, stop)
        return range(start, stop)

    def chosen(self, wanted: Sequence[ValueInfo], columns: Sequence[str]) -> list[Sequence[int]]:
        """Each input's share of `columns`, or else the column that has its name."""
        header, count = self.layout.header, self.layout.length
        found = [places_of(x, header, count) for x in columns or [info.name for info in wanted]]
        shares = shared_out(found, wanted) if columns else found
        numeric = [x for i, info in enumerate(wanted) if not holds_text(info) for x in shares[i]]
        self.check(numeric, 0, len(header) or count)
        return shares


class _Columns(Rows):
    """Some columns of a table, as plain text that is converted exactly."""

    def __init__(
        self, table: _TextTable, places: Sequence[int], shape: Shape, is_text: bool
    ) -> None:
        self._table, self._places, self.shape, self._is_text = table, places, shape, is_text
        self.path, self._rows, self._position = table.text.path, iter(table), 0

    def read(self, start: int, stop: int) -> Array:
        if start < self._position:
            self._rows, self._position = iter(self._table), 0
        rows = islice(self._rows, start - self._position, stop - self._position)
        cells = [row.cell(place) for row in rows for place in self._places]
        mark, self._position = self._table.mark.candidates[0], stop
        texts = cells if self._is_text else [plain_number(x or "nan", mark) for x in cells]
        if len(texts) != (stop - start) * len(self._places) or None in texts:
            raise FileError("it changed while it was being read")
        return np.array(texts, dtype=object).reshape(stop - start, *self.shape[1:])


def _shaped(table: _TextTable, places: Sequence[int], info: ValueInfo) -> Rows | Array:
    shape = shape_of_table(table.length, len(places), info)
    if shape[:1] == (table.length,):
        return _Columns(table, places, shape, holds_text(info))
    return _Columns(table, places, (table.length, len(places)), holds_text(info))[:].reshape(shape)


def read_table(
    text: Text, wanted: Sequence[ValueInfo], style: TableStyle
) -> tuple[dict[str, Rows | Array], Collection[str]]:
    """A feed, and what was doubtful. One input of numbers takes the whole table by default."""
    is_whole = len(wanted) == 1 and not holds_text(wanted[0]) and not style.columns
    width = sample_width(wanted[0]) if is_whole else None
    names = {column for column in style.columns if not SPAN.fullmatch(column)}
    names |= set() if is_whole or style.columns else {info.name for info in wanted}
    # The first leaves one column. The last two may also be part of a number, so they lose a tie.
    separators = "\x1f\t;|" if (width, style.decimal) == (1, "comma") else "\x1f\t;|, "
    table = _TextTable(text, names, separators, style)
    try:
        shares = [table.whole(width)] if is_whole else table.chosen(wanted, style.columns)
        feed = {x.name: _shaped(table, share, x) for x, share in zip(wanted, shares, strict=True)}
    except InvalidValueError as error:
        if width and table.layout.width - table.layout.margin > width:
            commas = "--decimal comma, or " if (width, table.separator) == (1, ",") else ""
            raise InvalidValueError(f"{error}; give {commas}--columns to choose {width}") from None
        raise
    return feed, table.layout.doubts.values()
