"""Between tensors and maps. A map is a dict from ints or strings to 0-d tensors."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.ops.facts import rows
from fixtensor.ops.ml.attributes import (
    IntAttribute,
    StringAttribute,
    check_indices,
    class_labels,
    feature_rows,
    integers,
)
from fixtensor.ops.registry import EXACT, FIXED, ML_DOMAIN, ROUNDED_ONCE, operator
from fixtensor.ops.support.arguments import checked, one_of
from fixtensor.ops.support.recipes import format_among
from fixtensor.tensor.dtypes import STRING
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, Tensor

__all__ = ["cast_map", "dict_vectorizer", "zip_map"]


@operator("ZipMap", EXACT, FIXED, domain=ML_DOMAIN, rows=rows.records)
def zip_map(
    x: AnyTensor,
    *,
    classlabels_int64s: IntAttribute = None,
    classlabels_strings: StringAttribute = None,
) -> list[dict[Any, AnyTensor]]:
    """A dict for each row, from the labels to its entries."""
    labels, rows = class_labels(classlabels_int64s, classlabels_strings).tolist(), feature_rows(x)
    if rows.shape[1] != len(labels):
        raise InvalidValueError(f"{len(labels)} labels cannot name {rows.shape[1]} columns")
    return [dict(zip(labels, row, strict=True)) for row in rows]


def _values(x: Mapping[Any, AnyTensor], dtype_if_empty: Any) -> AnyTensor:
    """A map's values, as a vector in its order."""
    if not isinstance(x, Mapping):
        raise InvalidTypeError(f"expected a dict of 0-d tensors, not {type(x).__name__}")
    if not x:
        return Tensor([], dtype_if_empty)
    return moves.stack([checked(value) for value in x.values()]).reshape(len(x))


def _row(values: AnyTensor, sources: Iterable[int], columns: Iterable[int], size: int) -> AnyTensor:
    """One row of zeros, or of empty strings, with some of the values at their columns."""
    check_size((size,))
    picks = np.full((1, size), -1)
    picks[0, list(columns)] = list(sources)
    return moves.gathered(moves.pad(values, [(0, 1)]), picks)


@operator("DictVectorizer", EXACT, ("fixed", "integer", "string"), domain=ML_DOMAIN)
def dict_vectorizer(
    x: Mapping[Any, AnyTensor],
    *,
    int64_vocabulary: IntAttribute = None,
    string_vocabulary: StringAttribute = None,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """One row with the value of each word of the vocabulary, or zero. Other keys are ignored."""
    words, values = class_labels(int64_vocabulary, string_vocabulary).tolist(), _values(x, fixed)
    places = {key: place for place, key in enumerate(x)}
    found = {column: places[word] for column, word in enumerate(words) if word in places}
    return _row(values, found.values(), found, len(words))


@operator("CastMap", ROUNDED_ONCE, ("fixed", "string"), domain=ML_DOMAIN)
def cast_map(
    x: Mapping[int, AnyTensor],
    *,
    cast_to: str = "TO_FLOAT",
    map_form: str = "DENSE",
    max_map: int = 1,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """One row of the values in the order of their keys; if SPARSE, at their keys among zeros."""
    one_of(cast_to, "cast_to", ("TO_FLOAT", "TO_INT64", "TO_STRING"))
    one_of(map_form, "map_form", ("DENSE", "SPARSE"))
    values = _values(x, fixed)
    keys = integers(list(x), "a map's keys")
    if map_form == "SPARSE":
        columns, size = check_indices(keys, "a sparse map's list of keys", max_map), max_map
    else:
        columns, size = np.argsort(np.argsort(keys)), len(keys)

    dtype = np.int64 if cast_to == "TO_INT64" else format_among(values, default=fixed)
    if element(values) is STRING and cast_to != "TO_STRING":
        values = Tensor(values.tolist(), dtype)
    row = _row(values, range(len(keys)), columns, size)
    if cast_to == "TO_STRING":
        return Tensor([[str(value) for value in row[0].tolist()]], str)
    return row.astype(dtype)
