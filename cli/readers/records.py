"""JSON with a sample in each item or line: an object of inputs or features, or a list."""

from collections.abc import Collection, Sequence
from types import NoneType
from typing import Any

import numpy as np

from fixtensor.cli.readers.columns import Features, shares_of
from fixtensor.cli.readers.documents import json_value
from fixtensor.cli.readers.shapes import sample_width
from fixtensor.fixedpoint.errors import InvalidValueError, located
from fixtensor.runtime.graph import ValueInfo


def are_records(document: Any) -> bool:
    return isinstance(document, list) and bool(document) and isinstance(document[0], dict)


def records_of_frame(document: Any, input_names: Collection[str]) -> Any:
    """Turn what a pandas DataFrame's `to_json` writes into records. All else stays as it is."""
    if not isinstance(document, dict) or not document:
        return document
    if set(document) - {"index"} == {"columns", "data"} and "columns" not in input_names:
        header, rows = document["columns"], document["data"]
        if isinstance(header, list) and isinstance(rows, list):
            keys = list(dict.fromkeys(map(str, header)))
            if not all(isinstance(row, list) and len(row) == len(keys) for row in rows):
                raise InvalidValueError(f"its rows do not each hold one value for {keys[:20]}")
            return [dict(zip(keys, row, strict=True)) for row in rows]
    if not all(isinstance(column, dict) for column in document.values()):
        return document
    index = dict.fromkeys(label for column in document.values() for label in column)
    if all(map(str.isdigit, document)) or not all(map(str.isdigit, index)):
        raise InvalidValueError(
            'its keys do not tell rows from columns; save it with to_json(orient="records")'
        )
    return [{key: column.get(label) for key, column in document.items()} for label in index]


def read_records(
    samples: Any, wanted: Sequence[ValueInfo], columns: Sequence[str], features: Features
) -> tuple[dict[str, Any], list[str]]:
    """A feed, and what was doubtful. The keys are the columns, in the order of first use."""
    header, rows = _as_table(samples)
    count, names = len(rows[0]), [info.name for info in wanted]
    doubts = []
    keys = set(header)
    if not columns and keys >= set(names) and not _has_features(keys, wanted, features):
        features = Features()  # the keys name whole inputs
    if columns or features.are_named(wanted) or len(wanted) > 1 or names[0] in header:
        shares = shares_of(wanted, header, count, columns, features)
    elif count > max(1, width := sample_width(wanted[0]) or count):
        raise InvalidValueError(f"it has the keys {header[:20]}; give --columns to choose {width}")
    else:
        shares = [range(count)]
        if count > 1:  # JSON does not promise to keep the order of keys
            doubts.append(f"the keys are taken in the order {header[:20]}; --columns sets another")
    feed, gaps = {}, []
    for info, share in zip(wanted, shares, strict=True):
        cells = [[row[place] for place in share] for row in rows]
        gaps += [number for number, row in enumerate(cells, 1) if NoneType in map(type, row)]
        is_nested = len(share) == 1 and isinstance(cells[0][0], list)
        with located(repr(info.name)):
            value = json_value([row[0] for row in cells] if is_nested else cells, info)
        feed[info.name] = _without_extra_axis(value, info)
    if gaps:
        doubts.append(f"sample {min(gaps)} has a null or lacks a key; each is a missing value")
    return feed, doubts


def _has_features(keys: set[str], wanted: Sequence[ValueInfo], features: Features) -> bool:
    sound = features.or_none()
    return sound.are_named(wanted) and keys >= set(sound.names(wanted))


def _as_table(samples: Any) -> tuple[list[str], list[list[Any]]]:
    if not isinstance(samples, list) or not samples or not isinstance(samples[0], dict | list):
        raise InvalidValueError("--columns needs a list or an object for each sample")
    first = samples[0]
    for number, sample in enumerate(samples, 1):
        if type(sample) is not type(first) or (type(first) is list and len(sample) != len(first)):
            raise InvalidValueError(f"sample {number} is not laid out as the first is")
    if isinstance(first, list):
        return [], samples
    header = list({key: None for sample in samples for key in sample})
    return header, [[sample.get(key) for key in header] for sample in samples]


def _without_extra_axis(value: Any, info: ValueInfo) -> Any:
    """One column feeds an input of rank 1, and a sample may keep its own batch axis of 1."""
    is_deeper = info.shape is not None and np.ndim(value) == len(info.shape) + 1 > 1
    return value[:, 0] if is_deeper and value.shape[1] == 1 else value
