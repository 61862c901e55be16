"""The inputs that a proof covers: a shape for each, and a range for each of its elements."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import InvalidValueError, RangeError, UnsupportedError, located
from fixtensor.fixedpoint.float_modes import in_default_float_mode
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals.floats import float_type, layout_of, nearest_float
from fixtensor.fixedpoint.rationals.outside_values import exact_number
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.proofs.ranges.intervals import Interval
from fixtensor.runtime.binding.feeds import converted_feeds, declared_element
from fixtensor.runtime.formats import input_format
from fixtensor.runtime.graph import ValueInfo, fits, outermost, shape_error
from fixtensor.runtime.running.recording import TensorType
from fixtensor.runtime.sessions import Session
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.elements.integer import IntegerElement
from fixtensor.tensor.operands import integers

# A low and a high end, each a number or an array that broadcasts; or such a pair for each input.
Ranges: TypeAlias = Sequence[Any] | Mapping[str, Sequence[Any]]
Shapes: TypeAlias = Mapping[str, Sequence[int]]


class Box(NamedTuple):
    form: TensorType
    interval: Interval
    overflows: bool
    """Whether the range that was asked for had to be cut to the format's."""


def input_boxes(session: Session, ranges: Ranges, shapes: Shapes | None) -> dict[str, Box]:
    inputs, shapes = session.get_inputs(), shapes or {}
    names = [info.name for info in inputs]
    by_name = ranges if isinstance(ranges, Mapping) else dict.fromkeys(names, ranges)
    if strays := [name for name in (*by_name, *shapes) if name not in names]:
        raise InvalidValueError(f"the model has no input {strays[0]!r}; it has {names}")
    boxes = {}
    for info in inputs:
        with located(f"input {info.name!r}"):
            if info.name not in by_name:
                raise InvalidValueError("it has no range; give one for every input")
            boxes[info.name] = _box(session, info, by_name[info.name], shapes.get(info.name))
    return boxes


def _box(session: Session, info: ValueInfo, pair: Any, given: Sequence[int] | None) -> Box:
    kind = declared_element(info.type, input_format(session.formats, info.name))
    if kind is None or kind.name.startswith(("string", "complex")):
        raise UnsupportedError(f"a {info.type} has no range; only tensors of real numbers do")
    shape = _shape(info, given)
    low, high = exact_ends(pair, shape)
    if isinstance(kind, FixedElement):
        form = TensorType(kind, shape, -kind.format.largest, kind.format.largest)
        try:
            interval = _mantissas(session, info, low, high, "error")
        except RangeError:
            return Box(form, _mantissas(session, info, low, high, "saturate"), True)
        if session.arithmetic.has_infinity:
            _forbid_masks(info, low)
        return Box(form, interval, False)
    least, most = (kind.low, kind.high) if isinstance(kind, IntegerElement) else (0, 1)
    low, high = (
        _each(low, lambda x: max(math.ceil(x), least)),
        _each(high, lambda x: min(x // 1, most)),
    )
    if (low > high).any():
        raise InvalidValueError(f"its range holds no {kind.name}")
    return Box(
        TensorType(kind, shape, least, most), Interval(Integers.of(low), Integers.of(high)), False
    )


def _forbid_masks(info: ValueInfo, low: Array) -> None:
    """Such an end converts without an overflow, which says nothing of the values above it."""
    declared = float_type(outermost(info.type)[1])
    if nearest_float(low.min(), declared) <= (lowest := float(layout_of(declared).min)):
        raise InvalidValueError(
            f"its range reaches {lowest:g}, the lowest value of its type, which stands for minus "
            "infinity; give a higher low end"
        )


def _shape(info: ValueInfo, given: Sequence[int] | None) -> Shape:
    """An open first axis is the batch, and has one row."""
    declared = info.shape
    if given is None and declared is not None:
        sizes = [1 if axis == 0 and type(n) is not int else n for axis, n in enumerate(declared)]
        given = [n for n in sizes if isinstance(n, int)]
        if len(given) < len(sizes):
            given = None
    if given is None:
        raise InvalidValueError(
            f"the model leaves its shape open{f' as {declared}' if declared else ''}, and a proof "
            f"holds for one shape; give it with --shape {info.name}=N,N,... (shapes=)"
        )
    shape = tuple(given)
    if not (fits(shape, declared) and all(isinstance(n, Integral) and n >= 0 for n in shape)):
        raise shape_error(shape, declared)
    check_size(shape)
    return tuple(map(int, shape))


@in_default_float_mode
def exact_ends(pair: Any, shape: Shape) -> tuple[Array, Array]:
    if isinstance(pair, str | Mapping) or not np.iterable(pair) or len(pair) != 2:  # type: ignore[arg-type]
        raise InvalidValueError("a range is a pair: its low end and its high end")
    low, high = (_each(np.array(end, object), _finite) for end in pair)
    for end in (low, high):
        sizes = zip(reversed(end.shape), reversed(shape), strict=False)
        if end.ndim > len(shape) or any(n not in (1, size) for n, size in sizes):
            raise InvalidValueError(
                f"a range of shape {list(end.shape)} does not broadcast to its shape {list(shape)}"
            )
    if np.any(low > high):
        raise InvalidValueError("its range ends below its start; give the low end first")
    return low, high


def _finite(end: Any) -> Fraction:
    if isinstance(number := exact_number(end), float):
        raise InvalidValueError(f"its range cannot end at {number}; give finite ends")
    return number


def _each(array: Array, function: Any) -> Array:
    return np.array([function(x) for x in array.flat], object).reshape(array.shape)


def _mantissas(
    session: Session, info: ValueInfo, low: Array, high: Array, overflow: str
) -> Interval:
    """Conversion never falls as its input rises, so the ends convert as inputs do."""
    any_shape = [ValueInfo(info.name, info.type, None)]
    with using(session.arithmetic.amended(overflow=overflow)):
        feeds = (
            converted_feeds({info.name: end}, any_shape, session.formats) for end in (low, high)
        )
        return Interval(*(integers(feed[info.name]) for feed in feeds))
