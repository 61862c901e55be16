"""From labels and categories to other labels, or to indicator columns."""

from functools import cached_property
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.mantissas.conversion import is_float
from fixtensor.fixedpoint.rationals.outside_values import plain_array
from fixtensor.fixedpoint.scalar import Fixed, FP16x16, format_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.trees.thresholds import neighbours
from fixtensor.ops.facts import rows
from fixtensor.ops.ml.attributes import (
    FloatAttribute,
    IntAttribute,
    StringAttribute,
    floats,
    integers,
    is_given,
    once_per_model,
    the_one,
)
from fixtensor.ops.registry import EXACT, ML_DOMAIN, operator
from fixtensor.ops.support.recipes import format_among, is_fixed
from fixtensor.tensor import operands
from fixtensor.tensor.dtypes import STRING, element_of
from fixtensor.tensor.elements.integer import IntegerElement
from fixtensor.tensor.operands import element, model_constant
from fixtensor.tensor.tensor import AnyTensor, Tensor

__all__ = ["category_mapper", "label_encoder", "one_hot_encoder"]

_LABELS = ("fixed", "integer", "string")
_UNUSED = "_Unused"
_LONGEST_TABLE = 1 << 16


class Keys:
    """Finds the elements of one type among some keys. Float keys are rounded as inputs are."""

    def __init__(self, keys: Array, dtype: Any) -> None:
        self.count, kind = len(keys), element_of(dtype)
        places = np.arange(len(keys))
        if is_float(keys.dtype) and isinstance(dtype, type) and issubclass(dtype, Fixed):
            below, above = neighbours(keys, format_of(dtype), current_arithmetic().conversion)
            places = places[(below == above).array]
            keys = Tensor.from_raw(below[places].objects(), dtype).raw
        elif keys.dtype.kind in "iu" and isinstance(kind, IntegerElement):
            places = places[(kind.low <= keys) & (keys <= kind.high)]
            keys = keys[places].astype(kind.storage)
        elif keys.dtype.kind not in "OU" or kind is not STRING:
            raise InvalidTypeError(f"keys of type {keys.dtype} cannot match {kind.name} inputs")
        # Reversed, so that the last of equal keys wins.
        self._sorted, firsts = np.unique(keys[::-1], return_index=True)
        self._places = places[::-1][firsts]

    def matches(self, x: AnyTensor) -> Integers:
        """Whether each element of a tensor of real numbers is a key."""
        values = operands.integers(x)
        return sum((values == key for key in self._sorted.tolist()), values * 0)

    def positions(self, x: AnyTensor) -> Array:
        """Each element's position among the keys, or their count if it is none of them."""
        return self.find(x.raw)

    def find(self, values: Array) -> Array:
        """As `positions`, for a tensor's raw values."""
        if not self._sorted.size:
            return np.full(values.shape, self.count)
        flat = values.ravel()
        if self._table is not None:  # whatever lies beyond either end meets its last entry
            places = flat.astype(np.intp, copy=False).clip(-1, len(self._table) - 1)
            return np.reshape(self._table[places], values.shape)
        found = self._sorted.searchsorted(flat).clip(max=len(self._sorted) - 1)
        is_key = self._sorted[found] == flat
        return np.where(is_key, self._places[found], self.count).reshape(values.shape)

    @cached_property
    def _table(self) -> Array | None:
        """The position of each number up to the last key and one more, if the keys are small."""
        keys = self._sorted
        if keys.dtype.kind != "i" or not 0 <= keys[0] <= keys[-1] < _LONGEST_TABLE:
            return None
        table = np.full(int(keys[-1]) + 2, self.count)
        table[keys] = self._places
        return table


def _strings(values: Any) -> Array:
    return Tensor([] if values is None else values, str).raw


def _encoding(
    keys: Array, values: Array, default: Any, dtype: Any, fixed: type[Fixed]
) -> tuple[Keys, AnyTensor]:
    if len(keys) != len(values):
        raise InvalidValueError(f"there are {len(keys)} keys for {len(values)} values")
    table = np.append(values, plain_array(default).astype(values.dtype).reshape(1))
    return Keys(keys, dtype), model_constant(table, fixed)


@once_per_model
def _label_encoding(
    dtype: Any,
    fixed: type[Fixed],
    *,
    default_float: float = 0,
    default_int64: int = -1,
    default_string: str = _UNUSED,
    default_tensor: Array | None = None,
    keys_floats: FloatAttribute = None,
    keys_int64s: IntAttribute = None,
    keys_strings: StringAttribute = None,
    keys_tensor: Array | None = None,
    values_floats: FloatAttribute = None,
    values_int64s: IntAttribute = None,
    values_strings: StringAttribute = None,
    values_tensor: Array | None = None,
) -> tuple[Keys, AnyTensor]:
    keys = the_one(
        keys_floats=floats(keys_floats, "keys_floats"),
        keys_int64s=integers(keys_int64s, "keys_int64s"),
        keys_strings=_strings(keys_strings),
        keys_tensor=None if keys_tensor is None else plain_array(keys_tensor).ravel(),
    )
    values = the_one(
        values_floats=floats(values_floats, "values_floats"),
        values_int64s=integers(values_int64s, "values_int64s"),
        values_strings=_strings(values_strings),
        values_tensor=None if values_tensor is None else plain_array(values_tensor).ravel(),
    )
    default: Any = default_float if is_float(values.dtype) else default_int64
    if values.dtype.kind in "OU":
        values, default = values.astype(object), default_string
    default = default if default_tensor is None else default_tensor
    return _encoding(keys, values, default, dtype, fixed)


@operator("LabelEncoder", EXACT, _LABELS, since=2, domain=ML_DOMAIN, is_elementwise=True)
def label_encoder(x: AnyTensor, *, fixed: type[Fixed] = FP16x16, **mapping: Any) -> AnyTensor:
    """The value of each element's key. `mapping` is ONNX's keys_*, values_* and default_*.

    Float keys and values are rounded as inputs are, and a NaN key matches NaN.
    """
    keys, values = _label_encoding(x.dtype, format_among(x, default=fixed), **mapping)
    return values[keys.positions(x)]


@once_per_model
def _category_encoding(
    dtype: Any, numbers: IntAttribute, strings: StringAttribute, number: int, string: str
) -> tuple[Keys, AnyTensor]:
    names = _strings(strings)
    codes = np.arange(len(names)) if numbers is None else integers(numbers, "cats_int64s")
    if element_of(dtype) is STRING:
        return _encoding(names, codes, number, dtype, FP16x16)
    return _encoding(codes, names, string, dtype, FP16x16)


@operator("CategoryMapper", EXACT, ("integer", "string"), domain=ML_DOMAIN)
def category_mapper(
    x: AnyTensor,
    *,
    cats_int64s: IntAttribute = None,
    cats_strings: StringAttribute = None,
    default_int64: int = -1,
    default_string: str = _UNUSED,
) -> AnyTensor:
    """Strings become their integers, and integers their strings."""
    keys, values = _category_encoding(
        element(x).dtype, cats_int64s, cats_strings, default_int64, default_string
    )
    return values[keys.positions(x)]


@operator("LabelEncoder", EXACT, ("integer", "string"), domain=ML_DOMAIN, is_elementwise=True)
def _label_encoder_1(
    x: AnyTensor,
    *,
    classes_strings: StringAttribute = None,
    default_int64: int = -1,
    default_string: str = _UNUSED,
) -> AnyTensor:
    """Strings become their positions among the classes, and positions their strings."""
    return category_mapper(
        x, cats_strings=classes_strings, default_int64=default_int64, default_string=default_string
    )


@once_per_model
def _categories(dtype: Any, numbers: IntAttribute, strings: StringAttribute) -> Keys:
    the_one(cats_int64s=numbers, cats_strings=strings)
    return Keys(integers(numbers, "cats_int64s") if is_given(numbers) else _strings(strings), dtype)


@operator("OneHotEncoder", EXACT, _LABELS, domain=ML_DOMAIN, rows=rows.records)
def one_hot_encoder(
    x: AnyTensor,
    *,
    cats_int64s: IntAttribute = None,
    cats_strings: StringAttribute = None,
    zeros: int = 1,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """A new last axis with a 1 at each element's category. Fixed-point inputs are truncated."""
    labels = x.astype(np.int64) if is_fixed(x) else x
    categories = _categories(labels.dtype, cats_int64s, cats_strings)
    check_size((*x.shape, categories.count))
    positions = categories.positions(labels)
    if not zeros and (unknown := labels.raw[positions == categories.count]).size:
        raise InvalidValueError(f"{unknown[0]} is in no category; set zeros=1 to allow that")
    indicators, known = (
        np.zeros((*x.shape, categories.count), bool),
        np.flatnonzero(positions < categories.count),
    )
    indicators.reshape(-1)[known * categories.count + positions.ravel()[known]] = True
    return Tensor(indicators).astype(format_among(x, default=fixed))
