"""Decides which columns each input takes: by `--columns`, or by the names of its features."""

import csv
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from fixtensor.cli.readers.shapes import sample_width, shared_out
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.runtime.graph import ValueInfo

SPAN = re.compile(r"([0-9]{1,12})(?:-([0-9]{1,12}))?")
_KEY = "feature_names"


def _span(text: str) -> range:
    """The numbers from 1 that a text such as 3 or 2-5 stands for; none if it is no such text."""
    found = SPAN.fullmatch(text)
    first, last = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    return range(first, last + 1) if first else range(0)


def spans_of(text: str) -> list[range]:
    """Read a list of rows such as 1-3,50."""
    spans = [_span(part.strip()) for part in text.split(",")] if text else []
    if not all(spans):
        raise InvalidValueError(f"{text!r} is no list of rows; count from 1, as in 1-3,50")
    return spans


class Features:
    """The names that a model's metadata give to its inputs' columns.

    They are parsed when first needed, so that faulty metadata never keep an array from running.
    """

    def __init__(
        self, metadata: Mapping[str, str] | None = None, inputs: Sequence[ValueInfo] = ()
    ) -> None:
        self._text, self._inputs = (metadata or {}).get(_KEY, "").strip(), inputs

    @cached_property
    def _by_input(self) -> dict[str, list[str]]:
        if not self._text:
            return {}
        try:
            return self._shared_out(_parsed(self._text))
        except InvalidValueError as error:
            raise InvalidValueError(
                f"the model's {_KEY} are faulty: {error}; mend them, or give --columns"
            ) from None

    def or_none(self) -> "Features":
        """The same names, or none if they are faulty."""
        try:
            return self if self._by_input else Features()
        except InvalidValueError:
            return Features()

    def _shared_out(self, stored: Any) -> dict[str, list[str]]:
        if not isinstance(stored, dict):
            names = _checked(stored)
            shares = shared_out([range(len(names))], self._inputs)
            pairs = zip(self._inputs, shares, strict=True)
            stored = {info.name: [names[i] for i in share] for info, share in pairs}
        widths = {info.name: sample_width(info) for info in self._inputs}
        for name, names in stored.items():
            if name not in widths:
                raise InvalidValueError(f"{name!r} is none of the inputs {list(widths)}")
            if widths[name] not in (None, count := len(_checked(names))):
                raise InvalidValueError(f"{name!r} takes {widths[name]} columns, not {count}")
        return {name: _checked(names) for name, names in stored.items()}

    def are_named(self, wanted: Sequence[ValueInfo]) -> bool:
        return any(info.name in self._by_input for info in wanted)

    def of(self, info: ValueInfo) -> list[str]:
        """An input that the metadata leave out has one column, under its own name."""
        return self._by_input.get(info.name, [info.name])

    def names(self, wanted: Sequence[ValueInfo]) -> list[str]:
        return [name for info in wanted for name in self.of(info)]

    def respelled(self, header: Sequence[str]) -> list[str]:
        """Give each column its feature's name, if it differs only in form and no other does."""
        names = self.names(self._inputs)
        forms = Counter(map(_plain, names)), Counter(map(_plain, header))
        spellings = {_plain(x): x for x in names if all(each[_plain(x)] == 1 for each in forms)}
        return [spellings.get(_plain(column), column) for column in header]

    def unknown(self, header: Sequence[str]) -> list[str]:
        """Find the columns that no input takes."""
        known = set(self.names(self._inputs))
        return [name for name in header if name not in known]


def names_among(names: set[str], cells: Iterable[str]) -> set[str]:
    """Find those that some cell spells, in any form."""
    forms = set(map(_plain, cells)) if names else ()
    return {name for name in names if _plain(name) in forms}


def _plain(name: str) -> str:
    """The same for any case and any encoding of accents, and for spaces and underscores."""
    return unicodedata.normalize("NFKC", name).casefold().replace("_", " ")


def _parsed(text: str) -> Any:
    try:
        return json.loads(text) if text[0] in "[{" else next(csv.reader([text]))
    except (ValueError, RecursionError, csv.Error):
        raise InvalidValueError("they are no JSON list") from None


def _checked(names: Any) -> list[str]:
    """pandas' columns may be named by numbers. A header's names are stripped, so these are too."""
    if not (names and isinstance(names, list) and {*map(type, names)} <= {str, int, float}):
        raise InvalidValueError(f"{str(names)[:40]} is no list of names")
    texts = [str(name).strip() for name in names]
    if len(set(texts)) < len(texts):
        raise InvalidValueError(f"{max(texts, key=texts.count)!r} names two columns")
    return texts


def _places_of(column: str, header: Sequence[str], count: int) -> Sequence[int]:
    """Find columns by a name in the header, or else by a number or a span such as 2-5, from 1."""
    if header.count(column) > 1:
        raise InvalidValueError(f"it has two columns named {column!r}")
    if column in header:
        return [header.index(column)]
    if (span := _span(column)) and span[-1] <= count:
        return range(span.start - 1, span.stop - 1)
    among = list(header[:20]) or f"{count}; if its first row names them, give --header"
    raise InvalidValueError(f"it has no column {column!r} among {among}")


def _in_order_of(names: list[str], places: list[int], header: Sequence[str]) -> list[int]:
    """Move each column that has a feature's name to that feature. The rest fill the gaps."""
    titled = {header[place]: place for place in places if place < len(header)}
    rest = list(places)
    for name in set(names) & set(titled):
        rest.remove(titled[name])
    return [titled[name] if name in titled else rest.pop(0) for name in names]


def shares_of(
    wanted: Sequence[ValueInfo],
    header: Sequence[str],
    count: int,
    columns: Sequence[str],
    features: Features,
    margin: int = 0,
) -> list[Sequence[int]]:
    """Find each input's columns among `count`, of which the first `margin` are an index."""
    names, are_named = features.names(wanted), features.are_named(wanted)
    titles = features.respelled(header) if are_named else header
    if not columns and (header or not are_named):
        if are_named:
            _check_header(titles[margin:], names, features)
        return [[_places_of(x, titles, 0)[0] for x in features.of(info)] for info in wanted]
    spans = [_places_of(column, header, count) for column in columns] or [range(count)]
    if not are_named:
        return shared_out(spans, wanted)
    if len(places := [place for span in spans for place in span]) != len(names):
        raise InvalidValueError(
            f"the model takes the {len(names)} columns {names[:20]}, not {len(places)}; "
            "choose them with --columns"
        )
    ordered = iter(_in_order_of(names, places, titles))
    return [[next(ordered) for _ in features.of(info)] for info in wanted]


def _check_header(header: Sequence[str], names: list[str], features: Features) -> None:
    missing, unknown = sorted(set(names) - set(header), key=names.index), features.unknown(header)
    faults = [f"it lacks the model's features {missing[:20]}"] if missing else []
    faults += [f"the model has no features {unknown[:20]}"] if unknown else []
    if faults:
        raise InvalidValueError(f"{', and '.join(faults)}; mend the header, or give --columns")
