"""Lists of nodes' names in short, so that a receipt does not grow with a model's layers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.runtime.hashing.json_values import Json

_NUMBER = "(?:0|[1-9][0-9]{0,8})"
_WHOLE_NUMBER = re.compile(f"(?<![0-9]){_NUMBER}(?![0-9])")
_SPAN = re.compile(f"({_NUMBER})(?:-({_NUMBER}))?")
_MOST_CHARACTERS = 1 << 26  # that a receipt's few bytes may stand for, in one list
_SHORTEST = 64  # what a name costs in memory, however short


def shortened(names: Iterable[str]) -> list[Json]:
    """Join names that differ in one number, as `[before, "0-5,7", after]`."""
    numbers = {
        name: {
            (name[: x.start()], name[x.end() :]): int(x[0]) for x in _WHOLE_NUMBER.finditer(name)
        }
        for name in sorted(set(names))
    }
    counts = Counter(around for each in numbers.values() for around in each)
    families = defaultdict[tuple[str, ...], list[str]](list)
    for name, each in numbers.items():
        families[max(each, key=counts.__getitem__) if each else (name,)].append(name)
    return [
        members[0]
        if len(members) == 1
        else [before, _spans(numbers[name][before, after[0]] for name in members), *after]
        for (before, *after), members in families.items()
    ]


def _spans(numbers: Iterable[int]) -> str:
    runs = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def grouped(values: Mapping[str, str | int]) -> dict[str, Json]:
    """For each value, the names that have it."""
    return {
        str(value): shortened(name for name in values if values[name] == value)
        for value in sorted(set(values.values()))
    }


def spelled_out(entries: Json) -> list[str]:
    return list(ungrouped({"": entries}))


def ungrouped(groups: Json) -> dict[str, str]:
    if not isinstance(groups, dict) or not all(isinstance(x, list) for x in groups.values()):
        raise InvalidValueError("its 'formats' lack a list of names")
    values, size = {}, 0
    for value, entries in groups.items():
        for name in (name for entry in entries for name in _names(entry)):
            if name in values:
                raise InvalidValueError(f"its 'formats' name {name!r} twice")
            if (size := size + max(len(name), _SHORTEST)) > _MOST_CHARACTERS:
                raise InvalidValueError("its 'formats' name more nodes than a model has")
            values[name] = value
    return values


def _names(entry: Json) -> Iterator[str]:
    match entry:
        case str():
            yield entry
        case [str(before), str(spans), str(after)]:
            for span in spans.split(","):
                if not (ends := _SPAN.fullmatch(span)):
                    raise InvalidValueError(f"its 'formats' have {span!r} for a span of numbers")
                numbers = range(int(ends[1]), int(ends[2] or ends[1]) + 1)
                yield from (f"{before}{number}{after}" for number in numbers)
        case _:
            raise InvalidValueError("its 'formats' hold something that is no name")
