"""Finds the loops, and the index in each array, that visit given positions in order."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint.shapes import Array, Shape


def _along_axes(positions: Array) -> list[Array]:
    """How far the position is from the first, along each axis alone."""
    first: tuple[Any, ...] = (0,) * positions.ndim
    lines = (positions[*first[:axis], :, *first[axis + 1 :]] for axis in range(positions.ndim))
    return [line - positions[first] for line in lines]


def is_separable(positions: Array) -> bool:
    """Whether each axis adds its own part to the position."""
    if not positions.size:
        return True
    parts = np.ix_(*_along_axes(positions))
    return bool(np.all(positions.flat[0] + sum(parts) == positions))


def _is_even(line: Array) -> bool:
    return not np.diff(line, 2).any()


def loop_sizes(arrays: Sequence[Array], start: int, stop: int) -> Shape:
    """For some axes of arrays of one shape: none of size 1, and one for neighbours that every
    array goes through at an even pace."""
    shape, lines = arrays[0].shape, [_along_axes(array) for array in arrays]
    sizes: list[int] = []
    outer = None
    for axis in (axis for axis in range(start, stop) if shape[axis] > 1):
        if outer is not None and all(
            _is_even(np.add.outer(line[outer], line[axis]).ravel()) for line in lines
        ):
            sizes[-1] *= shape[axis]
        else:
            sizes.append(shape[axis])
        outer = axis
    return tuple(sizes)


def index_text(positions: Array, counters: Sequence[str], listed: Callable[[Array], str]) -> str:
    """An expression in the loops' counters. `listed` names a constant array, for uneven ones."""
    if not is_separable(positions):
        order = np.arange(math.prod(positions.shape)).reshape(positions.shape)
        return f"{listed(positions.ravel())}[{index_text(order, counters, listed)}]"
    terms, offset = [], int(positions.flat[0])
    for counter, line in zip(counters, _along_axes(positions), strict=True):
        if _is_even(line):
            terms.append((int(line[1]), counter))
        else:
            added = max(offset, -int(line.min()))
            terms.append((1, f"{listed(line + added)}[{counter}]"))
            offset -= added
    return sum_text(terms, offset)


def sum_text(terms: Sequence[tuple[int, str]], offset: int) -> str:
    """What is added goes before what is taken away, so that an unsigned index stays positive."""
    parts = [
        (factor < 0, name if abs(factor) == 1 else f"{abs(factor)} * {name}")
        for factor, name in terms
        if factor
    ]
    parts += [(offset < 0, str(abs(offset)))] if offset else []
    ordered = sorted(parts, key=lambda part: part[0])
    text = "".join(f" {'-' if is_negative else '+'} {part}" for is_negative, part in ordered)
    return text.removeprefix(" + ") if text.startswith(" + ") else f"0{text}"
