"""Finds where a table's data begins: after any title and header, and right of any index."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fixtensor.cli.readers.lines import Row
from fixtensor.cli.readers.numbers import is_number
from fixtensor.fixedpoint.errors import FixtensorWarning, InvalidValueError

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?")
# A number with a slip in it, or a missing one. Taking it for a heading would drop a row unseen.
_NEAR_NUMBER = re.compile(r"(?i)[-+($€£.,]*\d[-\d.,_/%$€£) ]*[a-z]?[\d.,]*|#?n/?a|null|none|\?")


class Layout(NamedTuple):
    first_row: int
    """The number of the first row of data."""
    first_column: int
    width: int
    """Of each row, counting the columns that are left out."""


def _warn(message: str) -> None:
    warnings.warn(message, FixtensorWarning, stacklevel=1)


def data_score(rows: Sequence[Row]) -> int:
    """How well rows fall apart into numbers. A title with a number in it counts for little."""
    filled = ([cell for cell in row.cells[:20] if cell] for row in rows if len(row.cells) > 1)
    return sum(max(0, 3 * sum(map(is_number, cells)) - len(cells)) for cells in filled)


def _counts_from_zero(cells: Sequence[str]) -> bool:
    return bool(cells) and list(cells) == [str(i) for i in range(len(cells))]


def _index_columns(cells: Sequence[str]) -> int:
    return next((i for i, cell in enumerate(cells) if not _UNNAMED.fullmatch(cell)), len(cells))


def _is_heading(row: Row, width: int) -> bool:
    """Whether a row above the data is a title or a header, and cannot be a faulty row of data."""
    cells = [cell for cell in row.cells if cell]
    if len(row.cells) < width - 1 or (len(row.cells) == 1 and width > 1):
        return not is_number(cells[0])
    if (index := _index_columns(row.cells)) and _counts_from_zero(row.cells[index:]):
        return True
    near_numbers = sum(bool(_NEAR_NUMBER.fullmatch(cell)) for cell in cells)
    return not any(map(is_number, cells)) and 2 * near_numbers < len(cells)


def _is_numbered_header(row: Row, below: Row) -> bool:
    """pandas heads unnamed columns 0, 1, 2 and so on, which could also be data."""
    has_decimals = all(re.search("[.,eEn]", cell) for cell in below.cells)
    if not _counts_from_zero(row.cells) or (len(row.cells) == 1 and not has_decimals):
        return False
    doubt = f"row {row.number}, from column 1, counts 0, 1, ... and may be a header or data"
    if len(row.cells) < 3 or not has_decimals:
        raise InvalidValueError(f"{doubt}; say which with --header or --no-header")
    _warn(f"{doubt}; it is taken as a header, unless you give --no-header")
    return True


def find_layout(sample: Sequence[Row], has_header: bool | None) -> Layout:
    """`sample` is the first rows; `has_header` is what the user says, if anything."""
    widths = Counter(len(row.cells) for row in sample if any(map(is_number, row.cells[-20:])))
    if not widths:
        raise InvalidValueError(_without_numbers(sample))
    width = max(widths, key=lambda width: (widths[width], width))
    start = next((i for i, row in enumerate(sample) if not _is_heading(row, width)), len(sample))
    header = sample[start - 1].cells if start else []
    is_headed = len(header) >= width
    if has_header is False:
        start -= is_headed
        header = []
    elif is_headed:
        if has_header is None and start > 1 and len(sample[start - 2].cells) >= width:
            _warn(f"row {sample[start - 1].number} has no numbers, and is taken as a header too")
    else:
        rest = sample[start : start + 2]
        is_headed = bool(has_header) or (len(rest) == 2 and _is_numbered_header(*rest))
        header = sample[start].cells if is_headed and rest else []
        start += is_headed
    if not (data := sample[start:]):
        raise InvalidValueError(_without_numbers(sample))
    margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in data)
    first_column = _index_columns(header) if header else margin
    return Layout(data[0].number, first_column, width)


def _without_numbers(sample: Sequence[Row]) -> str:
    if len(sample) < 2:
        return "it has no rows of numbers"
    row = sample[-1]
    column = next((i for i, cell in enumerate(row.cells) if not is_number(cell)), 0)
    return f"row {row.number}, column {column + 1}: {row.cells[column][:40]!r} is not a number"
