"""Sets of names in a shell's braces, so that a receipt does not grow with a model's layers."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import groupby

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.runtime.hashing.json_values import Json

_NUMBER = "0|[1-9][0-9]{0,8}"
_WORD = re.compile("([0-9]+|[/_]+)")
_SPAN = rf"(?<=[{{,])({_NUMBER})\.\.({_NUMBER})(?=[,}}])"
_MARK = re.compile(_SPAN + r"|\\(.)|[^\\{,}]+|.", re.DOTALL)
_SPECIAL = re.compile(r"[\\{,}]|(?<=\.)\.")
_MOST_CUTS = 32  # in a name, which bounds how deep braces nest
_MOST_CHARACTERS = 1 << 27  # that a receipt's few bytes may have us write, for one list
_SHORTEST = 64  # what a name costs in memory, however short


def shortened(names: Iterable[str]) -> str:
    """Write names, of which there is at least one, as in `layer.{0..5,7}/{up,down}`."""
    return _pattern({tuple(filter(None, _WORD.split(name, _MOST_CUTS))) for name in names})


def _pattern(names: Collection[tuple[str, ...]]) -> str:
    """Each name is a row of words. Endings that follow the same first words are written once."""
    firsts = defaultdict[tuple[str, ...], set[str]](set)
    for name in filter(None, names):
        firsts[name[1:]].add(name[0])
    endings = defaultdict[frozenset[str], list[tuple[str, ...]]](list)
    for ending, words in firsts.items():
        endings[frozenset(words)].append(ending)
    choices = [""] if () in names else []
    for group, rests in endings.items():
        choices += _spans(group) if rests == [()] else [_braced(_spans(group)) + _pattern(rests)]
    return _braced(choices)


def _spans(words: Collection[str]) -> list[str]:
    numbers = sorted(int(word) for word in words if re.fullmatch(_NUMBER, word))
    runs = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    others = set(words).difference(map(str, numbers))
    return [
        *(f"{span[0]}..{span[-1]}" if span[1:] else str(span[0]) for span in spans),
        *(_SPECIAL.sub(r"\\\g<0>", word) for word in others),
    ]


def _braced(choices: list[str]) -> str:
    is_plain = len(choices) == 1 and not re.fullmatch(r"[0-9]+\.\.[0-9]+", choices[0])
    return choices[0] if is_plain else f"{{{','.join(sorted(choices))}}}"


def grouped(values: Mapping[str, str | int]) -> dict[str, str]:
    """For each value, the names that have it."""
    return {
        str(value): shortened(name for name in values if values[name] == value)
        for value in sorted(set(values.values()))
    }


def spelled_out(pattern: Json) -> list[str]:
    return sorted(ungrouped({"": pattern}))


def ungrouped(groups: Json) -> dict[str, str]:
    if not isinstance(groups, dict) or not all(isinstance(x, str) for x in groups.values()):
        raise InvalidValueError("its 'formats' lack a list of names")
    values, expander = {}, _Expander()
    for value, pattern in groups.items():
        for name in expander.names(pattern):
            if name in values:
                raise InvalidValueError(f"its 'formats' name {name!r} twice")
            values[name] = value
    return values


class _Expander:
    """Counts all that it writes, before it does, since a short pattern can stand for very much."""

    def __init__(self) -> None:
        self._room = _MOST_CHARACTERS

    def names(self, pattern: str) -> list[str]:
        # Each open brace has the beginnings before it, and its choices so far.
        beginnings, enclosing = [""], list[tuple[list[str], list[str]]]()
        for mark in _MARK.finditer(pattern):
            if mark[0] == "{":
                enclosing.append((beginnings, []))
                beginnings = [""]
            elif mark[0] in (",", "}"):
                if not enclosing:
                    raise _unmatched()
                enclosing[-1][1].extend(beginnings)
                beginnings = self._joined(*enclosing.pop()) if mark[0] == "}" else [""]
            elif mark[1]:
                self._spend(len(numbers := range(int(mark[1]), int(mark[2]) + 1)), 0)
                beginnings = list(map(str, numbers))
            else:
                beginnings = self._joined(beginnings, [mark[3] or mark[0]])
        if enclosing:
            raise _unmatched()
        return beginnings

    def _joined(self, beginnings: list[str], endings: list[str]) -> list[str]:
        characters = len(endings) * sum(map(len, beginnings))
        characters += len(beginnings) * sum(map(len, endings))
        self._spend(len(beginnings) * len(endings), characters)
        return [beginning + ending for beginning in beginnings for ending in endings]

    def _spend(self, names: int, characters: int) -> None:
        self._room -= max(characters, names * _SHORTEST)
        if self._room < 0:
            raise InvalidValueError("its 'formats' name more nodes than a model has")


def _unmatched() -> InvalidValueError:
    return InvalidValueError("its 'formats' have a list of names whose braces do not match")
