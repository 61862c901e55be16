"""Numbers as people write them, turned into plain decimal text without a float in between."""

import re
from typing import Literal

Mark = Literal["point", "comma"]
MARKS: tuple[Mark, ...] = ("point", "comma")

_WORDS = {"true": "1", "false": "0", "nan": "nan", "+nan": "nan", "-nan": "nan"} | {
    sign + word: f"{sign}inf" for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")
}
_SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


def _syntax(mark: str, groupers: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}([{groupers}])[0-9]{{3}}(?:\1[0-9]{{3}})*"
    digits = rf"(?:{grouped}|[0-9]+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    return re.compile(rf"[-+]?(?:{digits})(?:[eE][-+]?[0-9]{{1,9}})?")


_SYNTAX = {"point": _syntax(".", "," + _SPACES), "comma": _syntax(",", "." + _SPACES)}


def plain_number(text: str, mark: Mark) -> str | None:
    """The number with a point and no thousands separators, or None if it is not one."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if not (found := _SYNTAX[mark].fullmatch(text)):
        return _WORDS.get(text.lower())
    return (text.replace(found[1], "") if found[1] else text).replace(",", ".")


def is_number(text: str) -> bool:
    return any(plain_number(text, mark) for mark in MARKS)
