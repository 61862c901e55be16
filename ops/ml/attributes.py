"""Reading the long attributes of classical models, once for each model."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.memo import ModelList, mark_constant
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import plain_array
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.support.recipes import zero_of
from fixtensor.tensor.dtypes import INT64
from fixtensor.tensor.operands import parameter
from fixtensor.tensor.tensor import AnyTensor, Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

IntAttribute: TypeAlias = Sequence[int] | Array | None
FloatAttribute: TypeAlias = Sequence[float] | Array | None
StringAttribute: TypeAlias = Sequence[str] | None


def once_per_model(prepare: Function) -> Function:
    """Keep what is made of a node's attributes with the longest of its lists.

    A model's lists cannot change, and are known by identity; anything else by its contents. Of
    calls from outside a model, the latest is kept.
    """
    latest: dict[Hashable, Any] = {}

    @functools.wraps(prepare)
    def prepared(*args: Any, **keywords: Any) -> Any:
        values = (*args, *keywords.values())
        lists = sorted((x for x in values if isinstance(x, ModelList)), key=len, reverse=True)
        memo = lists[0].memo if lists else latest
        key = current_arithmetic(), *keywords, *map(_identity, values)
        kept = memo.get(prepare)
        if kept is None or kept[0] != key:
            # The other lists are kept so that their ids stay theirs.
            kept = memo[prepare] = key, prepare(*args, **keywords), lists[1:]
        return kept[1]

    return cast(Function, prepared)


def _identity(value: Any) -> Any:
    if isinstance(value, ModelList):
        return ModelList, id(value)
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        return value.dtype, value.shape, value.tobytes()
    if value is None or isinstance(value, int | float | str | type | np.dtype):
        return type(value), value
    if not isinstance(value, list | tuple):
        return object()
    types = set(map(type, value))
    return types, list(value if types <= {int, float, str} else map(_identity, value))


def is_given(values: Any) -> bool:
    return values is not None and len(values) > 0


def the_one(**alternatives: Any) -> Any:
    """The value of the only attribute among these that is given."""
    given = [values for values in alternatives.values() if is_given(values)]
    if len(given) != 1:
        raise InvalidValueError(f"give exactly one of {', '.join(alternatives)}")
    return given[0]


def _vector(array: Array, name: str, count: int | None) -> Array:
    if count is not None and array.size != count:
        raise InvalidValueError(f"{name} must have {count} entries, not {array.size}")
    return array.reshape(-1)


def floats(values: FloatAttribute, name: str, count: int | None = None) -> Array:
    if isinstance(values, Tensor):  # weights that a circuit takes as an input
        return _vector(values, name, count)
    return _vector(plain_array(() if values is None else values, np.float64).copy(), name, count)


def integers(values: IntAttribute, name: str, count: int | None = None) -> Array:
    array = plain_array(() if values is None else values)
    if array.size and array.dtype.kind not in "biu":
        raise InvalidTypeError(f"{name} must be integers, not {array.dtype}")
    return _vector(INT64.raw(INT64.from_raw(array)), name, count)


def check_indices(indices: Array, name: str, limit: int) -> Array:
    if (stray := indices[(indices < 0) | (indices >= limit)]).size:
        raise InvalidValueError(f"{name} holds {stray[0]}, but must lie from 0 to {limit - 1}")
    return indices


def parameters(values: Array, fixed: type[Fixed]) -> Exact:
    """Coefficients and the like, as they enter a computation."""
    entered = parameter(values, zero_of(fixed))
    mark_constant(entered)
    return entered


def offsets(values: FloatAttribute, name: str, count: int, fixed: type[Fixed]) -> Exact:
    """Intercepts or base values: one for each score, or none at all."""
    return parameters(floats(values, name, count), fixed) if is_given(values) else Exact(0)


def class_labels(numbers: IntAttribute, strings: StringAttribute) -> AnyTensor:
    if is_given(numbers) == is_given(strings):
        raise InvalidValueError("give the class labels either as integers or as strings")
    return Tensor(strings, str) if is_given(strings) else Tensor(integers(numbers, "class labels"))


def feature_rows(x: AnyTensor) -> AnyTensor:
    """The input as (rows, features); a vector is one row."""
    if x.ndim not in (1, 2):
        raise InvalidValueError(f"expected rows of features, not a tensor of shape {x.shape}")
    return x if x.ndim == 2 else x[None]


def feature_columns(values: FloatAttribute, name: str, features: int, fixed: type[Fixed]) -> Exact:
    """Vectors that are listed one after another, as the columns of a matrix."""
    listed = floats(values, name)
    if not listed.size or not features or listed.size % features:
        raise InvalidValueError(
            f"{name} has {listed.size} entries, which do not fit rows of {features} features"
        )
    return parameters(listed.reshape(-1, features).T, fixed)
