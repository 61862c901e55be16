"""CSV and TSV. A table is checked from end to end first, and then read as its rows are needed."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Literal, NamedTuple

import numpy as np

from fixtensor.cli.readers.columns import SPAN, Features, names_among, shares_of
from fixtensor.cli.readers.layout import ColumnLayout
from fixtensor.cli.readers.lines import Row, Text, rows_of
from fixtensor.cli.readers.numbers import DecimalMark, Mark, is_missing, is_number
from fixtensor.cli.readers.rows import Rows
from fixtensor.cli.readers.shapes import holds_text, sample_width, shape_of_table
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
    empty_rows: Literal["keep", "skip"] | None = None
    skipped: Sequence[range] = ()


def _rows(text: Text, separator: str, style: TableStyle) -> Iterator[Row]:
    rows = rows_of(text, separator)
    if not style.skipped:
        return rows
    return (row for row in rows if not any(row.number in span for span in style.skipped))


def _sample(rows: Iterable[Row]) -> Iterator[Row]:
    """The first rows that hold anything. Comments come too, but do not count."""
    count = 0
    for row in rows:
        if row.cells:
            yield row
            if (count := count + (not row.is_comment)) == _SAMPLE:
                return


def _score(rows: Iterable[Row], names: set[str]) -> tuple[int, int, bool]:
    """How well the top splits into `names`, or else into numbers. Titles mislead csv.Sniffer."""
    top: list[Row] = []
    with suppress(InvalidValueError):  # the rows above a fault still count
        top.extend(row for row in _sample(rows) if not row.is_comment)
    if found := max((len(names_among(names, row.cells)) for row in top), default=0):
        return found, 0, False
    split = [[x for x in row.cells[:20] if not is_missing(x)] for row in top if row.length > 1]
    numbers = sum(max(0, 3 * sum(map(is_number, cells)) - len(cells)) for cells in split)
    return 0, numbers, all(row.length > 1 for row in top[-3:])


class _TextTable:
    def __init__(
        self, text: Text, separators: str, names: set[str], wanted: int | None, style: TableStyle
    ) -> None:
        self.separator = max(separators, key=lambda x: _score(_rows(text, x, style), names))
        top = list(_sample(_rows(text, self.separator, style)))
        self.layout = ColumnLayout(top, names, style.has_header, wanted)
        self.text, self.mark, self._style = text, DecimalMark(style.decimal), style
        self.length, self.doubts = 0, list[str]()
        self._numeric: Sequence[int] = ()

    def __iter__(self) -> Iterator[Row]:
        rows = _rows(self.text, self.separator, self._style)
        return (row for row in rows if row.number > self.layout.heading and self._is_sample(row))

    def _is_sample(self, row: Row) -> bool:
        layout = self.layout
        if row.is_comment:  # a text may start with "# " too
            return layout.could_be_sample(row, self._numeric)
        if row.cells or (layout.length == 1 and '"' in row.line):
            return True
        if row.length < layout.length or layout.has_index:
            return False
        # pandas writes a sample of missing values just as a spreadsheet writes a gap.
        if self._style.empty_rows is None:
            raise InvalidValueError(
                f"row {row.number} is empty, but may be a sample of missing values; "
                "give --empty-rows keep or skip"
            )
        return self._style.empty_rows == "keep"

    def _check(self, numeric: Sequence[int], start: int, stop: int) -> None:
        """The `numeric` columns hold numbers, and only those from `start` to `stop` anything."""
        self.layout.check_heading(numeric)
        self._numeric, last = numeric, max(numeric, default=0)
        for row in self:
            if len(row.cells) > stop or row.length <= last or any(row.cells[:start]):
                misfit = f"row {row.number}, of {row.length} cells, does not fit the table"
                raise InvalidValueError(
                    f"{misfit}, which lies in columns {start + 1} to {stop}; "
                    f"mend it, or give --skip-rows {row.number}"
                )
            cells = row.cells_at(numeric)
            for place, cell in (
                () if self.mark.are_ordinary(cells) else zip(numeric, cells, strict=True)
            ):
                if not is_missing(cell):
                    self._observe(cell, row, place)
                elif not (cell or self.doubts or (self._style.empty_rows and not row.cells)):
                    self.doubts.append(f"row {row.number} has an empty cell; each is NaN")
            self.length += 1
        self.mark.settle(is_point_in_doubt=self.separator == ";")

    def _observe(self, cell: str, row: Row, place: int) -> None:
        try:
            self.mark.observe(cell, f"row {row.number}, column {place + 1}")
        except InvalidValueError as error:
            is_headed = bool(self.layout.header)
            if self.length or any(map(is_number, row.cells if is_headed else [cell])):
                raise
            option = f"--skip-rows {row.number}" if is_headed else "--header"
            raise InvalidValueError(f"{error}; if the row is a heading, give {option}") from None

    def whole(self, wanted: int | None) -> range:
        """Every column but an index. Nameless empty ones at a side count if `wanted` needs them."""
        layout = self.layout
        start, stop = layout.margin, max(layout.width, min(layout.length, len(layout.header)))
        if (
            layout.header
            and layout.has_index
            and (wanted == stop or not (wanted or layout.has_labels))
        ):
            raise InvalidValueError(
                f"column 1 has no name, as an index has none, but may be data; give --columns "
                f"1-{stop} to read it, or {start + 1}-{stop} to leave it out"
            )
        before, after = 0 if layout.header else start, layout.length - stop
        lacking = (wanted or 0) - (stop - start)
        # The model's width shows that empty columns are spare, unless an index makes up for one.
        is_settled = wanted and not (layout.is_numbered and lacking < after)
        is_open = not (is_settled or layout.header) and (before or after)
        if is_open or (before and after and 0 < lacking < before + after):
            raise InvalidValueError(
                f"it is empty outside columns {start + 1} to {stop}, but may have missing values "
                "there; choose with --columns"
            )
        if 0 < lacking <= before + after:
            start, stop = start - min(lacking, before), stop + min(lacking, after)
        self._check(range(start, stop), 0 if layout.header else start, stop)
        return range(start, stop)

    def chosen(
        self, wanted: Sequence[ValueInfo], columns: Sequence[str], features: Features
    ) -> list[Sequence[int]]:
        """Each input's share of `columns`, or else the columns that have its features' names."""
        layout = self.layout
        if layout.is_header_short and not (columns and all(map(SPAN.fullmatch, columns))):
            raise InvalidValueError(
                f"its header has {len(layout.header)} names for {layout.width} columns; "
                "name them all, or give --columns by number"
            )
        header = [] if layout.is_header_short else layout.header
        shares = shares_of(wanted, header, layout.length, columns, features, layout.margin)
        numeric = [x for i, info in enumerate(wanted) if not holds_text(info) for x in shares[i]]
        self._check(numeric, 0, max(len(header), layout.length))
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
        texts = list(chain.from_iterable(map(self._values, rows)))
        self._position = stop
        if len(texts) != (stop - start) * len(self._places):
            raise FileError("it changed while it was being read")
        return np.array(texts, dtype=object).reshape(stop - start, *self.shape[1:])

    def _values(self, row: Row) -> list[str]:
        if self._is_text:
            return [row.fields[place] if place < row.length else "" for place in self._places]
        return self._table.mark.plain_numbers(row.cells_at(self._places))


def _shaped(table: _TextTable, places: Sequence[int], info: ValueInfo) -> Rows | Array:
    shape = shape_of_table(table.length, len(places), info)
    if shape[:1] == (table.length,):
        return _Columns(table, places, shape, holds_text(info))
    return _Columns(table, places, (table.length, len(places)), holds_text(info))[:].reshape(shape)


def read_table(
    text: Text, wanted: Sequence[ValueInfo], style: TableStyle, features: Features
) -> tuple[dict[str, Rows | Array], Collection[str]]:
    """A feed, and what was doubtful. One input of numbers takes the whole table by default."""
    are_named = features.are_named(wanted)
    takes_all = len(wanted) == 1 and not holds_text(wanted[0]) and not style.columns
    width = sample_width(wanted[0]) if takes_all else None
    needed = {column for column in style.columns if not SPAN.fullmatch(column)}
    if not (takes_all or style.columns or are_named):
        needed = {info.name for info in wanted}
    names = needed or _likely_names(wanted, style, features)
    # The first leaves one column. The last two may also be part of a number, so they lose a tie.
    separators = "\x1f\t;|" if (width, style.decimal) == (1, "comma") else "\x1f\t;|, "
    if not names and all(map(holds_text, wanted)):  # nothing would show that a space ends a text
        separators = separators.rstrip(" ")
    table = _TextTable(text, separators, names, width, style)
    layout = table.layout
    if needed and not layout.is_named:
        raise InvalidValueError(f"no header names {sorted(needed)}; add one, or give --columns")
    is_whole = takes_all and not (are_named and layout.header)
    try:
        shares = [table.whole(width)] if is_whole else table.chosen(wanted, style.columns, features)
        feed = {x.name: _shaped(table, share, x) for x, share in zip(wanted, shares, strict=True)}
    except InvalidValueError as error:
        if is_whole and width and max(layout.width, len(layout.header)) - layout.margin > width:
            commas = "--decimal comma, or " if (width, table.separator) == (1, ",") else ""
            raise InvalidValueError(f"{error}; give {commas}--columns to choose {width}") from None
        raise
    return feed, table.doubts


def _likely_names(wanted: Sequence[ValueInfo], style: TableStyle, features: Features) -> set[str]:
    """The features' names, if they can tell a header from a sample; 0, 1, 2 cannot."""
    names = set(features.names(wanted)) if features.are_named(wanted) else set()
    is_numbering = names == set(map(str, range(len(names))))
    return set() if is_numbering or style.has_header is False else names
