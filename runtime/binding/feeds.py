"""Checks a run's inputs against what the model declares, and converts them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import (
    FixtensorError,
    FixtensorWarning,
    InvalidTypeError,
    InvalidValueError,
    RangeError,
    replace_remedy,
)
from fixtensor.fixedpoint.float_modes import in_default_float_mode
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.mantissas.conversion import to_mantissas
from fixtensor.fixedpoint.rationals.floats import FLOAT_NAMES, float_type, is_lowest, nearest_floats
from fixtensor.fixedpoint.rationals.outside_values import as_array, exact_number
from fixtensor.fixedpoint.scalar import Fixed, format_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.binding.advice import format_advice
from fixtensor.runtime.binding.bound_node import Value, check_value
from fixtensor.runtime.binding.conversions import in_format
from fixtensor.runtime.binding.precision_warnings import Given, InputWatch, as_floats
from fixtensor.runtime.formats import Formats, input_format
from fixtensor.runtime.graph import ValueInfo, fits, is_symbol, outermost, shape_error
from fixtensor.tensor.base import without_tensors
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.elements.base import AnyElement
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import Tensor, wrap

_FINITE_MASK = -(2**36)  # in float32 it swamps scores up to 2^11

# Is shown the numbers that were given, and what they have become.
Seen: TypeAlias = Callable[[Array, Integers], None]


@in_default_float_mode
def converted_feeds(
    feeds: Mapping[str, Any],
    declared: Sequence[ValueInfo],
    formats: Formats,
    watch: InputWatch | None = None,
) -> dict[str, Value]:
    if type(feeds) is not dict or list(feeds) != [info.name for info in declared]:
        _check_names(feeds, declared)
    values, numbers = {}, list[Given]()
    symbols: dict[str, tuple[int, str]] = {}
    for info in declared:
        try:
            seen = partial(_note, numbers, info.name)
            given, fixed = feeds.get(info.name), input_format(formats, info.name)
            if formats.exact_factors or formats.nodes or formats.inputs:
                given = in_format(given, fixed) if _has_tensors(given) else given
            with using(inputs="declared") if info.name in formats.as_floats else nullcontext():
                values[info.name] = value = _converted(given, info.type, fixed, seen)
            if info.name in formats.finite_masks:
                values[info.name] = _with_finite_masks(value, given, info.type)
            check_value(value)
            if isinstance(value, Tensor) and info.shape not in (None, list(value.shape)):
                if not fits(value.shape, info.shape):
                    raise shape_error(value.shape, info.shape)
                _check_symbols(value.shape, info, symbols)
        except FixtensorError as error:  # as `located` does, at less cost to a small model
            replace_remedy(error, format_advice(formats))
            error.locate(f"input {info.name!r}")
            raise
    if watch:
        watch.look(feeds, numbers)
    return values


def _with_finite_masks(value: Value, given: Any, type_name: str) -> Value:
    if isinstance(given, Tensor) or (declared := float_type(outermost(type_name)[1])) is None:
        return value
    is_mask = is_lowest(as_floats(as_array(without_tensors(given))), declared)
    return (
        moves.where(is_mask, Tensor(_FINITE_MASK, value.dtype), value) if is_mask.any() else value
    )


def _note(numbers: list[Given], name: str, values: Array, mantissas: Integers) -> None:
    numbers.append(Given(name, values, mantissas))


@lru_cache(maxsize=256)
def declared_element(type_name: str, fixed: type[Fixed]) -> AnyElement | None:
    """The element type of a declared tensor; None for any other value, or an untyped one."""
    kind, inner = outermost(type_name)
    if kind != "tensor" or inner == "undefined":
        return None
    return element_of(fixed if inner in FLOAT_NAMES else inner.replace("complex128", "complex64"))


def _has_tensors(value: Any) -> bool:
    """Whether it is a tensor, or a sequence or map of them. A list of numbers is not searched."""
    items = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    )
    return isinstance(next(iter(items), None), Tensor)


def _check_names(feeds: Mapping[str, Any], declared: Sequence[ValueInfo]) -> None:
    names = [info.name for info in declared]
    if not isinstance(feeds, Mapping):
        raise InvalidTypeError(f"give the inputs as a dict with the keys {names}")
    mismatch = f"the model takes the inputs {names}, but got {list(feeds)}"
    if any(info.name not in feeds and not info.type.startswith("optional") for info in declared):
        raise InvalidValueError(mismatch)
    if any(name not in names for name in feeds):
        raise InvalidValueError(
            f"{mismatch}; an initializer cannot be overridden, even one listed as an input"
        )


def _converted(value: Any, type_name: str, fixed: type[Fixed], seen: Seen) -> Value:
    kind, inner = outermost(type_name)
    if kind == "optional":
        return None if value is None else _converted(value, inner, fixed, seen)
    if kind == "seq":
        if not isinstance(value, list | tuple):
            raise InvalidTypeError(f"expected a list for {type_name}, not {type(value).__name__}")
        return [_converted(item, inner, fixed, seen) for item in value]
    if kind == "map":
        if not isinstance(value, Mapping):
            raise InvalidTypeError(f"expected a dict for {type_name}, not {type(value).__name__}")
        return {
            key: _converted(item, inner.partition(",")[2], fixed, seen)
            for key, item in value.items()
        }
    if (wanted := declared_element(type_name, fixed)) is None:
        raise InvalidTypeError("the model declares no tensor type for it; export the model again")
    if not isinstance(value, Tensor):
        if inner in FLOAT_NAMES:
            return wrap(wanted, _mantissas(value, float_type(inner), format_of(fixed), seen))
        return Tensor(value, wanted)
    if element(value) is not wanted:
        raise InvalidTypeError(
            f"expected {wanted.name}, but got {element(value).name}; convert it with astype()"
        )
    return value


def _mantissas(given: Any, declared: Any, fmt: Format, seen: Seen) -> Integers:
    values, arithmetic = as_array(without_tensors(given)), current_arithmetic()
    if arithmetic.inputs == "declared" and values.dtype != declared:
        floats = nearest_floats(values, declared)
        if any(not isinstance(exact_number(x), float) for x in values[np.isinf(floats)]):
            raise RangeError(
                f"a value overflows the declared type {floats.dtype.name}; scale the data, "
                "or set the arithmetic's inputs to direct"
            )
        values = floats
    mantissas = to_mantissas(values, fmt, arithmetic, declared=declared)
    seen(values, mantissas)
    return mantissas


def _check_symbols(
    shape: tuple[int, ...], info: ValueInfo, seen: dict[str, tuple[int, str]]
) -> None:
    for got, symbol in zip(shape, info.shape or (), strict=True):
        if is_symbol(symbol):
            size, source = seen.setdefault(symbol, (got, info.name))
            if got != size:
                # Exporters reuse names carelessly. Without the sizes, Python shows this only once.
                warnings.warn(
                    f"input {info.name!r}: the model declares shape {info.shape}, but the size "
                    f"{symbol} is not the same as in {source!r}; check the inputs, or give "
                    "sizes that may differ their own names",
                    FixtensorWarning,
                    stacklevel=5,
                )
