"""Finds a table's header, its index, and where its data begin.

A row is left out only where the file shows that it is no sample. Any other is read or refused.
"""

import re
from collections.abc import Sequence
from itertools import takewhile
from statistics import multimode

from fixtensor.cli.readers.columns import names_among
from fixtensor.cli.readers.lines import Row
from fixtensor.cli.readers.numbers import is_missing, is_number, is_value
from fixtensor.fixedpoint.errors import InvalidValueError

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?")
# A number with a slip in it, a missing one, or a spreadsheet's error. None of these is a heading.
_NEAR_NUMBER = re.compile(
    r"(?i)[-+($€£.,]*\d[-\d.,_/%$€£) ]*[a-z]?[\d.,]*|[-?]+|#\S+[!?]|##+|Err:\d+"
)
_YEAR = re.compile("(19|20)[0-9]{2}")


def _counts_from(first: int, cells: Sequence[str]) -> bool:
    return bool(cells) and list(cells) == [str(first + i) for i in range(len(cells))]


def _margin(cells: Sequence[str]) -> int:
    return next((i for i, cell in enumerate(cells) if not _UNNAMED.fullmatch(cell)), len(cells))


def _are_labels(cells: Sequence[str]) -> bool:
    """Whether an index may hold them."""
    return all(cell.isdigit() or not is_value(cell) for cell in cells)


def _is_words(row: Row) -> bool:
    cells = list(filter(None, row.cells))
    near_numbers = sum(is_missing(cell) or bool(_NEAR_NUMBER.fullmatch(cell)) for cell in cells)
    return not any(map(is_number, cells)) and 2 * near_numbers < len(cells)


def _is_title(row: Row, width: int) -> bool:
    is_short = len(row.cells) < width - 1 or len(row.cells) == 1 < width
    return is_short and not is_value(next(filter(None, row.cells)))


def _may_be_header(row: Row) -> InvalidValueError:
    return InvalidValueError(f"row {row.number} may be data; give --header or --no-header")


def _heads_with_numbers(row: Row, below: Sequence[Row], wanted: int | None) -> bool:
    """Whether a row with numbers in it is a header. It is an error if nothing settles that."""
    is_needlessly_quoted = row.is_quoted and not re.search("[, ]", "".join(row.cells))
    if row.cells[0].startswith("Unnamed: ") or (
        is_needlessly_quoted and not any(x.is_quoted for x in below)  # as R quotes names
    ):
        return True
    margin, width = _margin(row.cells), len(row.cells)
    names, labels = row.cells[margin:], [x.cell(0) for x in below]
    if margin and all(names) and _are_labels(labels):  # the corner above an index is empty
        if wanted == width and not (_counts_from(0, labels) or _counts_from(1, labels)):
            return False
        is_numbered = _counts_from(0, names) and wanted != width
        if wanted == len(names) or is_numbered or not any(map(is_number, labels)):
            return True
        raise _may_be_header(row)
    numbers = {i: cell for i, cell in enumerate(row.cells) if is_number(cell)}
    under = [below[0].cell(i) for i in numbers]
    has_fractions = all(re.search("[.,eEn]", x) or is_missing(x) for x in under)
    are_years = all(map(_YEAR.fullmatch, numbers.values())) and not any(map(_YEAR.fullmatch, under))
    if are_years and (len(numbers) > 1 or (numbers and width == 1 and has_fractions)):
        raise _may_be_header(row)
    if _counts_from(0, row.cells) and (has_fractions or width > 1):
        raise _may_be_header(row)
    return False


def _top(rows: list[Row], has_header: bool | None, wanted: int | None) -> tuple[int, bool]:
    """How many rows lie above the data, and whether the last of them is a header."""
    numeric = [row for row in rows if any(map(is_number, row.cells[:20] + row.cells[-20:]))]
    width = max(multimode(len(row.cells) for row in numeric or rows), default=0)
    if has_header is False:
        length = max(multimode(row.length for row in numeric or rows), default=0)
        is_above = (_is_title(row, width) and row.length < length for row in rows)
    else:
        is_above = (_is_title(row, width) or (bool(numeric) and _is_words(row)) for row in rows)
    top = next((i for i, above in enumerate(is_above) if not above), len(rows))
    if top and not _is_title(rows[top - 1], width):
        return top, True
    if has_header is not None or len(rows) < top + 2:
        return top + bool(has_header), bool(has_header)
    is_header = _is_words(rows[top]) or _heads_with_numbers(rows[top], rows[top + 1 :], wanted)
    return top + is_header, is_header


def _row_naming(names: set[str], sample: Sequence[Row]) -> Row | None:
    """Find the row, or else the comment, with most of the names. Numbers count only if all do."""
    rows = [row for row in sample if not row.is_comment]
    lengths = {row.length for row in rows}
    for comment in takewhile(lambda row: row.is_comment, sample):
        rows += [row for row in (comment.uncommented(), comment) if row.length in lengths]
    best = max(rows, key=lambda row: len(names_among(names, row.cells)), default=None)
    found = names_among(names, best.cells if best else ())
    return best if found and (found == names or not all(map(is_number, found))) else None


class ColumnLayout:
    """What the first rows show. The header is the row with these `names`, if there is one.

    `wanted` is the number of columns that the model takes, if it takes them all.
    """

    def __init__(
        self, sample: Sequence[Row], names: set[str], has_header: bool | None, wanted: int | None
    ) -> None:
        rows = [row for row in sample if not row.is_comment]
        if header := _row_naming(names, sample):
            above = [row for row in rows if row.number < header.number]
        else:
            top, is_headed = _top(rows, has_header, wanted)
            above, header = rows[:top], rows[top - 1] if is_headed and top <= len(rows) else None
        self.is_named = bool(header and names_among(names, header.cells))
        last = header or (above[-1] if above else None)
        self.heading = last.number if last else 0  # the last row above the data
        if not (data := [row for row in rows if row.number > self.heading]):
            raise InvalidValueError("it has no rows of numbers")
        self._titles = [row for row in above if row is not header]
        self._guess = header if has_header is None and not self.is_named else None
        self.header = header.cells if header else []
        self.length = max(multimode(row.length for row in data))
        # An index and empty columns lie before `margin`; more empty ones after `width`.
        self.width = min(self.length, max(len(row.cells) for row in data))
        self.is_header_short = header is not None and header.length < self.width
        if header and header.length == self.width - 1 and _has_row_names(header, data):
            self.header, self.is_header_short = ["", *self.header], False
        self.margin = _margin(self.header) if header else min(_margin(x.cells) for x in data)
        self.has_index = bool(self.margin and all(any(x.cells[: self.margin]) for x in data))
        self.is_numbered = _counts_from(0, [x.cell(0) for x in data])
        self.has_labels = _are_labels([x.cell(0) for x in data])

    def could_be_sample(self, row: Row, numeric: Sequence[int]) -> bool:
        """Whether it has the table's length, and values in the `numeric` columns."""
        return row.length >= self.width and all(is_value(row.cell(place)) for place in numeric)

    def check_heading(self, numeric: Sequence[int]) -> None:
        """Refuse the table if a row that was taken for a title or a header may be a sample."""
        guess = self._guess
        if guess and _is_words(guess) and self.could_be_sample(guess, numeric):
            raise _may_be_header(guess)
        for row in self._titles:
            has_numbers, is_full = any(map(is_number, row.cells)), len(row.cells) >= self.width
            if is_full and not has_numbers and self.header and not self.is_named:
                raise InvalidValueError(
                    f"it has more than one header, so row {self.heading} may be data; "
                    "name the rows to leave out with --skip-rows"
                )
            is_like_data = has_numbers or self.could_be_sample(row, numeric)
            if is_like_data and (is_full or (not self.header and row.length >= self.length)):
                raise InvalidValueError(
                    f"row {row.number} may be data; leave it out with --skip-rows {row.number}"
                    + ("" if self.header else ", or read it with --no-header")
                )


def _has_row_names(header: Row, data: Sequence[Row]) -> bool:
    """R's write.table quotes the names of rows, and has no cell for them in the header."""
    return header.is_quoted and all(row.line.startswith('"') for row in data)
