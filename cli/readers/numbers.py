"""Numbers as people write them, turned into plain decimal text without a float in between."""

import re
from collections.abc import Sequence
from typing import Literal

from fixtensor.fixedpoint.errors import InvalidValueError

Mark = Literal["point", "comma"]
MARKS: tuple[Mark, ...] = ("point", "comma")

_WORDS = {"true": "1", "false": "0", "nan": "nan", "+nan": "nan", "-nan": "nan"} | {
    sign + word: f"{sign}inf" for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")
}
# As R, pandas, spreadsheets and databases write a missing value.
_MISSING = {"", "na", "<na>", "n/a", "#n/a", "null", "none"}
_SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


def _syntax(mark: str, groupers: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}([{groupers}])[0-9]{{3}}(?:\1[0-9]{{3}})*"
    digits = rf"(?:{grouped}|[0-9]+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    return re.compile(rf"[-+]?(?:{digits})(?:[eE][-+]?[0-9]{{1,9}})?")


_SYNTAX = {"point": _syntax(".", "," + _SPACES), "comma": _syntax(",", "." + _SPACES)}


def _lines_of(number: str) -> re.Pattern[str]:
    return re.compile(rf"(?:[-+]?+{number}(?:[eE][-+]?+[0-9]{{1,9}}+)?+\n)*+")


# By the marks that are still possible, the numbers that neither rule one out nor raise a doubt.
_ORDINARY: dict[tuple[Mark, ...], re.Pattern[str]] = {
    MARKS: _lines_of("[0-9]++"),
    ("point",): _lines_of(r"[0-9]++\.?+[0-9]*+"),
    ("comma",): _lines_of("[0-9]++,?+[0-9]*+"),
}


def plain_number(text: str, mark: Mark) -> str | None:
    """The number with a point and no thousands separators, or None if it is not one."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if not (found := _SYNTAX[mark].fullmatch(text)):
        return _WORDS.get(text.lower())
    return (text.replace(found[1], "") if found[1] else text).replace(",", ".")


def is_number(text: str) -> bool:
    return any(plain_number(text, mark) for mark in MARKS)


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def is_value(text: str) -> bool:
    """Whether a column of numbers may hold it."""
    return is_missing(text) or is_number(text)


class DecimalMark:
    """The marks under which every cell so far is a number."""

    def __init__(self, given: Mark | None) -> None:
        self.candidates = (given,) if given else MARKS
        self._proof, self._doubts = "", dict[bool, str]()  # by whether they have a comma

    def are_ordinary(self, cells: Sequence[str]) -> bool:
        """Whether all are numbers with nothing to observe, and plain but for a decimal comma."""
        text = "\n".join(cells) + "\n"
        return text.count("\n") == len(cells) and bool(_ORDINARY[self.candidates].fullmatch(text))

    def plain_numbers(self, cells: list[str]) -> list[str]:
        """Spell the cells plainly, with NaN for what is missing. Any other is left out."""
        mark = self.candidates[0]
        if self.are_ordinary(cells):
            return cells if mark == "point" else [cell.replace(",", ".") for cell in cells]
        numbers = ("nan" if is_missing(cell) else plain_number(cell, mark) for cell in cells)
        return list(filter(None, numbers))

    def observe(self, cell: str, place: str) -> None:
        readings = {mark: x for mark in self.candidates if (x := plain_number(cell, mark))}
        if not readings:
            reason = f" with a decimal {self.candidates[0]}{self._proof}" if is_number(cell) else ""
            raise InvalidValueError(f"{place}: {cell[:40]!r} is not a number{reason}")
        if len(readings) < len(self.candidates):
            self.candidates, self._proof = tuple(readings), f", as in {place}"
        elif len(set(readings.values())) > 1:
            self._doubts.setdefault("," in cell, f"{place}: {cell!r}")

    def settle(self, is_point_in_doubt: bool) -> None:
        doubt = self._doubts.get(True) or (is_point_in_doubt and self._doubts.get(False))
        if doubt and len(self.candidates) > 1:
            raise InvalidValueError(f"{doubt} may be read two ways; give --decimal point or comma")
