"""Finds a table's header, where its data begins, and the columns that are asked for."""

import re
from collections.abc import Sequence
from statistics import multimode

from fixtensor.cli.readers.lines import Row
from fixtensor.cli.readers.numbers import is_number
from fixtensor.fixedpoint.errors import InvalidValueError

SPAN = re.compile(r"([0-9]{1,7})(?:-([0-9]{1,7}))?")
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?")
# A number with a slip in it, a missing one, or a spreadsheet's error. None of these is a heading.
_NEAR_NUMBER = re.compile(
    r"(?i)[-+($€£.,]*\d[-\d.,_/%$€£) ]*[a-z]?[\d.,]*|#?n/?a|null|none|[-?]+|#\S+[!?]|##+|Err:\d+"
)


def _is_numbering(cells: Sequence[str]) -> bool:
    """pandas heads unnamed columns 0, 1, 2 and so on."""
    return bool(cells) and list(cells) == [str(i) for i in range(len(cells))]


def _margin(cells: Sequence[str]) -> int:
    return next((i for i, cell in enumerate(cells) if not _UNNAMED.fullmatch(cell)), len(cells))


def _is_header(row: Row) -> bool:
    cells, margin = list(filter(None, row.cells)), _margin(row.cells)
    near_numbers = sum(bool(_NEAR_NUMBER.fullmatch(cell)) for cell in cells)
    is_words = not any(map(is_number, cells)) and 2 * near_numbers < len(cells)
    return is_words or (margin > 0 and _is_numbering(row.cells[margin:]))


def _is_title(row: Row, width: int) -> bool:
    is_short = len(row.cells) < width - 1 or len(row.cells) == 1 < width
    return is_short and not is_number(next(filter(None, row.cells)))


class ColumnLayout:
    """What the first rows show. The header is the row with these `names`, if there are any."""

    def __init__(self, sample: Sequence[Row], names: set[str], has_header: bool | None) -> None:
        self.doubts: dict[str, str] = {}  # the first of each kind
        rows = [row for row in sample if row.cells]
        found = [len(names.intersection(row.cells)) for row in rows] or [0]
        if names and not max(found):
            raise InvalidValueError(f"no header names {sorted(names)}; add one, or give --columns")
        top, headed = (found.index(max(found)) + 1, True) if names else self._top(rows, has_header)
        if not (data := rows[top:]):
            raise InvalidValueError("it has no rows of numbers")
        self.header = rows[top - 1].cells if headed else []
        self.heading = rows[top - 1].number if top else 0  # the last row above the data
        # pandas' index and empty columns lie before `margin`; more empty ones after `width`.
        self.margin = _margin(self.header) if headed else min(_margin(x.cells) for x in data)
        self.length = max(multimode(row.length for row in data))
        self.width = min(self.length, max(len(row.cells) for row in data))
        for row in rows[: top - headed]:
            if len(row.cells) >= self.width or (row.length > 1 and not headed):
                self.doubt(row, "is taken as a heading, and is left out")

    def doubt(self, row: Row, words: str) -> None:
        self.doubts.setdefault(words, f"row {row.number} {words}")

    def _top(self, rows: list[Row], has_header: bool | None) -> tuple[int, bool]:
        """How many rows lie above the data, and whether the last of them is a header."""
        numeric = [row for row in rows if any(map(is_number, row.cells[:20] + row.cells[-20:]))]
        width = max(multimode(len(row.cells) for row in numeric or rows), default=0)
        may_guess = has_header is not False and bool(numeric)
        is_above = (_is_title(row, width) or (may_guess and _is_header(row)) for row in rows)
        top = next((i for i, above in enumerate(is_above) if not above), len(rows))
        if top and not _is_title(rows[top - 1], width):
            return top, True
        if has_header is not None or len(rows) < top + 2:
            return top + bool(has_header), bool(has_header)
        row, has_decimals = rows[top], all(re.search("[.,eEn]|^$", x) for x in rows[top + 1].cells)
        if numeric and not (_is_numbering(row.cells) and (has_decimals or width > 1)):
            return top, False
        if numeric and (width < 3 or not has_decimals):
            raise InvalidValueError(f"row {row.number} may be data; give --header or --no-header")
        self.doubt(row, "is taken as a header, unless you give --no-header")
        return top + 1, True


def places_of(column: str, header: Sequence[str], count: int) -> Sequence[int]:
    """Find columns by a name in the header, or else by a number or a span such as 2-5, from 1."""
    if header.count(column) > 1:
        raise InvalidValueError(f"it has two columns named {column!r}")
    if column in header:
        return [header.index(column)]
    if (span := SPAN.fullmatch(column)) and 1 <= int(span[1]) <= int(span[2] or span[1]) <= count:
        return range(int(span[1]) - 1, int(span[2] or span[1]))
    raise InvalidValueError(f"it has no column {column!r} among {list(header[:20]) or count}")
