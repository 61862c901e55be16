"""Gives a flat list, or the rows of a table, the shape of a model's input."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.runtime.graph import ValueInfo

Declared = list[int | str | None]


def _filled(declared: Declared, count: int) -> Shape | None:
    """The shape that holds `count` values, if at most one size is open."""
    known = math.prod(n for n in declared if isinstance(n, int))
    open_sizes = sum(not isinstance(n, int) for n in declared)
    if not known or open_sizes > 1 or count % known or (not open_sizes and count != known):
        return None
    return tuple(n if isinstance(n, int) else count // known for n in declared)


def holds_text(info: ValueInfo) -> bool:
    return "string" in info.type


def sample_width(info: ValueInfo) -> int | None:
    """How many values one row of the input holds, if the model fixes that."""
    if info.shape is None:
        return None
    is_fixed_vector = len(info.shape) == 1 and isinstance(info.shape[0], int)
    sizes = info.shape if is_fixed_vector else info.shape[1:]
    known = [n for n in sizes if isinstance(n, int)]
    return math.prod(known) if len(known) == len(sizes) else None


def shared_out(spans: Iterable[Sequence[int]], wanted: Sequence[ValueInfo]) -> list[Sequence[int]]:
    """Several inputs take the chosen columns in turn, each as many as one of its rows holds."""
    places = [place for span in spans for place in span]
    ends = list(accumulate(sample_width(x) or 1 for x in wanted)) if wanted[1:] else [len(places)]
    if ends[-1] != len(places):
        raise InvalidValueError(f"the model's inputs take {ends[-1]} columns, not {len(places)}")
    return [places[start:stop] for start, stop in pairwise([0, *ends])]


def shape_of_table(rows: int, columns: int, info: ValueInfo) -> Shape:
    """A row is a sample. Failing that, the table may be one sample, as a grid or a column."""
    if (declared := info.shape) is None:
        return rows, columns
    if (sample := _filled(declared[1:], columns)) is not None and declared:
        first = declared[0]
        if not isinstance(first, int) or (first and rows % first == 0):
            return rows, *sample
    if (whole := _filled(declared, columns)) is not None:
        if rows == 1:
            return whole
        if all(isinstance(n, int) for n in declared):
            return rows, *whole
    single = [1 if i == 0 and not isinstance(n, int) else n for i, n in enumerate(declared)]
    grid = _filled(single, rows * columns)
    if grid and columns in (1, grid[-1]) and all(isinstance(n, int) for n in single):
        return grid
    raise _misfit([rows, columns], info)


def shape_of_list(count: int, info: ValueInfo) -> Shape:
    """A flat list holds one sample after another."""
    if (declared := info.shape) is None:
        return (count,)
    for candidate in (declared, [1, *declared[1:]], [None, *declared[1:]]):
        if (shape := _filled(candidate, count)) is not None:
            return shape
    raise _misfit([count], info)


def _misfit(shape: list[int], info: ValueInfo) -> InvalidValueError:
    return InvalidValueError(
        f"the model expects shape {info.shape} for input {info.name!r}, but got {shape}"
    )
