"""The shapes of steps' results. NumPy refuses bad ones, and open sizes leave their guards here."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.shapes import Shape, broadcast_shape
from fixtensor.fixedpoint.sizes.expressions import Expression
from fixtensor.fixedpoint.sizes.guards import Size, are_open, pinned, recorded_values, simplified
from fixtensor.fixedpoint.views import (
    BasicIndex,
    Broadcast,
    Pad,
    Reshape,
    Slice,
    Taps,
    Transpose,
    View,
    outline,
)
from fixtensor.fixedpoint.window import Window

Nested = TypeVar("Nested")


def with_sizes(value: Nested, change: Callable[[Any], Any]) -> Nested:
    """Replace the open sizes within a view, a window or a tuple."""
    given: Any = value
    if type(given) is tuple:
        given = tuple([part if type(part) is int else with_sizes(part, change) for part in given])
    elif isinstance(given, Size | Expression):
        given = change(given)
    elif isinstance(given, slice):
        given = slice(*with_sizes((given.start, given.stop, given.step), change))
    elif isinstance(given, View | Window):
        fields = {name: getattr(given, name) for name in given.__dataclass_fields__}
        given = replace(given, **{name: with_sizes(x, change) for name, x in fields.items()})
    result: Nested = given
    return result


def viewed(view: View, shape: Shape, has_open_sizes: bool) -> tuple[View, Shape]:
    """Return the view, in a form that is the same for all sizes, and the shape that it gives."""
    if not has_open_sizes:
        return view, view(outline(shape)).shape
    with_sizes(view, lambda size: size.value)(outline(recorded_values(shape)))
    match view:
        case Reshape():
            return Reshape(result := _reshaped(shape, view.shape)), result
        case Transpose():
            view = with_sizes(view, int)
            return view, tuple(shape[axis] for axis in view.order)
        case Slice():
            return _sliced(shape, view.index)
        case Broadcast():
            _require_equal(broadcast_shape(view.shape, shape), view.shape)
            return view, view.shape
        case Pad():
            leading = len(shape) - len(view.widths)
            if any(width < 0 for pair in view.widths for width in pair):
                raise InvalidValueError(f"cannot pad by {view.widths}")
            grown = (n + sum(pair) for n, pair in zip(shape[leading:], view.widths, strict=True))
            return view, (*shape[:leading], *grown)
        case Taps():
            window = with_sizes(view.window, int)
            after, leading = window.shape_after(shape), len(shape) - len(window.kernel)
            return Taps(window), (*after[:leading], *window.kernel, *after[leading:])


def joined_shape(shapes: Sequence[Shape], axis: int) -> Shape:
    np.concatenate([outline(recorded_values(shape)) for shape in shapes], axis)
    first, axis = shapes[0], axis % len(shapes[0])
    for shape in shapes[1:]:
        _require_equal(shape[:axis] + shape[axis + 1 :], first[:axis] + first[axis + 1 :])
    return (*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :])


def _require_equal(a: Sequence[int], b: Sequence[int]) -> None:
    """Guard what NumPy has found to hold in this run."""
    are_equal = tuple(a) == tuple(b)
    assert are_equal


def _reshaped(old: Shape, new: Shape) -> Shape:
    total, known = math.prod(simplified(old)), [size for size in simplified(new) if size >= 0]
    if len(known) < len(new):
        rest = total // math.prod(known)
        new = tuple(size if size >= 0 else rest for size in new)
    _require_equal([math.prod(new)], [total])
    return tuple(size if isinstance(size, Size) else int(size) for size in new)


def _sliced(shape: Shape, index: BasicIndex) -> tuple[Slice, Shape]:
    """Along an open axis, no end is negative or lies beyond it, and the step is positive."""
    named = sum(part is not None and part is not ... for part in index)
    rest = [slice(None)] * (len(shape) - named)
    parts: list[Any] = [y for part in index for y in (rest if part is ... else [part])]
    sizes, plain, result = iter(shape), list[Any](), list[int]()
    for part in parts if any(part is ... for part in index) else parts + rest:
        size = 1 if part is None else next(sizes)
        if isinstance(part, slice):
            part, size = _along(size, part)
        elif part is not None:
            part = part + size if part < 0 else part
            _require_equal([0 <= part < size], [True])
        plain.append(part)
        result += [size] if part is None or isinstance(part, slice) else []
    return Slice(tuple(plain)), tuple(result)


def _along(size: int, part: slice) -> tuple[slice, int]:
    step = 1 if part.step is None else pinned(part.step)
    if step < 0 or not are_open((size, part.start, part.stop)):
        part = with_sizes(part, int)
        return part, len(range(size)[part])

    def clamped(end: Any, default: int) -> Any:
        if end is None:
            return default
        if end < 0:
            return end + size if end + size >= 0 else 0
        return end if end <= size else size

    start, stop = clamped(part.start, 0), clamped(part.stop, size)
    count = (stop - start + step - 1) // step if stop >= start else 0
    return slice(start, stop, step), count
