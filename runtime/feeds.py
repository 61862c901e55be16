"""Checks a run's inputs against what the model declares, and converts them."""

from collections.abc import Mapping, Sequence
from typing import Any

from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError, located
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.plan import Value
from fixtensor.tensor.computing import element
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.tensor import Tensor

FLOAT_TYPES = ("float", "double", "float16", "bfloat16")


def converted_feeds(
    feeds: Mapping[str, Any], declared: Sequence[ValueInfo], fixed: type[Fixed]
) -> dict[str, Value]:
    names = [info.name for info in declared]
    required = {info.name for info in declared if not info.type.startswith("optional")}
    if not isinstance(feeds, Mapping):
        raise InvalidTypeError(f"give the inputs as a dict with the keys {names}")
    if not required <= feeds.keys() <= set(names):
        raise InvalidValueError(f"the model takes the inputs {names}, but got {list(feeds)}")
    values = {}
    for info in declared:
        with located(f"input {info.name!r}"):
            values[info.name] = value = _converted(feeds.get(info.name), info.type, fixed)
            if isinstance(value, Tensor):
                _check_shape(value.shape, info)
    return values


def _converted(value: Any, type_name: str, fixed: type[Fixed]) -> Value:
    kind, _, inner = type_name.removesuffix(")").partition("(")
    if kind == "optional":
        return None if value is None else _converted(value, inner, fixed)
    if kind == "seq":
        if not isinstance(value, list | tuple):
            raise InvalidTypeError(f"expected a list for {type_name}, not {type(value).__name__}")
        return [_converted(item, inner, fixed) for item in value]
    if kind == "map":
        if not isinstance(value, Mapping):
            raise InvalidTypeError(f"expected a dict for {type_name}, not {type(value).__name__}")
        return {
            key: _converted(item, inner.partition(",")[2], fixed) for key, item in value.items()
        }
    wanted = element_of(fixed if inner in FLOAT_TYPES else inner)
    if not isinstance(value, Tensor):
        return Tensor(value, wanted)
    if element(value) is not wanted:
        raise InvalidTypeError(
            f"expected {wanted.name}, but got {element(value).name}; convert it with astype()"
        )
    return value


def _check_shape(shape: tuple[int, ...], info: ValueInfo) -> None:
    if info.shape is not None and not (
        len(shape) == len(info.shape)
        and all(got == n for got, n in zip(shape, info.shape, strict=True) if isinstance(n, int))
    ):
        raise InvalidValueError(f"the model expects shape {info.shape}, but got {list(shape)}")
