"""Orion adds in order and within the format, so a partial sum can overflow if the total fits."""

import math
from typing import Any

import numpy as np

from fixtensor.fixedpoint import hints, moves
from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import RangeError, at_index
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import first_true
from fixtensor.fixedpoint.integers.reductions import running_total, total
from fixtensor.fixedpoint.mantissas.fitting import rounded
from fixtensor.fixedpoint.mantissas.rounded_products import Factors
from fixtensor.fixedpoint.orion.panics import PANIC, as_panics, beyond_range
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array, Shape

_PRODUCTS_AT_ONCE = 1 << 20


def _overflow(step: str, mantissa: int, index: Shape, fmt: Format) -> RangeError:
    return RangeError(f"{PANIC}{at_index(index)}: {beyond_range(step, mantissa, fmt)}")


def total_by_axis(
    values: Integers, axes: Shape, is_mean: bool, fmt: Format, arithmetic: Arithmetic
) -> Integers:
    """Reduce the axes one after another, in rising order, and keep each with size one."""
    for axis in sorted(axes):
        count = values.shape[axis]
        if arithmetic.overflow == "error":
            if count << values.bits > fmt.infinity:
                partial = running_total(values, axis)
                if (index := first_true(abs(partial) > fmt.infinity)) is not None:
                    raise _overflow("a partial sum", partial.item(index), index, fmt)
            if is_mean and count * fmt.one > fmt.infinity:
                raise _overflow("the count of a mean", count * fmt.one, (), fmt)
        operands = Exact(total(values, (axis,), keepdims=True), fmt.one), count if is_mean else 1
        with as_panics():
            values = rounded(Exact.__truediv__, operands, fmt, arithmetic)
    return values


def check_dot_products(
    factors: Factors,
    fmt: Format,
    arithmetic: Arithmetic,
    dots: int = 1,
    start: Integers | None = None,
) -> None:
    """Raise if a product or a partial sum overflows.

    The terms of an output form `dots` dot products, which are added in turn to its `start`.
    """
    if arithmetic.products != "rounded" or arithmetic.overflow != "error":
        return
    start = Integers.of(0) if start is None else start
    if not factors.terms or factors.bound(fmt.frac_bits) + (1 << start.bits) <= fmt.infinity:
        return
    # No step exceeds the sum of the terms' magnitudes, whose floors each lose less than a unit.
    with hints.recorded_in(None):
        floors = factors.magnitudes().sum_of_rounded(fmt.frac_bits, "floor").numerator
    suspects = np.flatnonzero((floors + abs(start) > fmt.infinity - factors.terms).array)
    batches = math.ceil(len(suspects) * factors.terms / _PRODUCTS_AT_ONCE)
    for outputs in np.array_split(suspects, min(batches, len(suspects))) if batches else ():
        _add_in_order(factors, outputs, dots, start, fmt, arithmetic)


def _add_in_order(
    factors: Factors,
    outputs: Array,
    dots: int,
    start: Integers,
    fmt: Format,
    arithmetic: Arithmetic,
) -> None:
    """Follow Orion's steps for the outputs at these row-major positions."""
    cells: tuple[Any, ...] = slice(None), *np.unravel_index(outputs, factors.grid)

    def terms_of(factor: Exact) -> Exact:
        picked = moves.broadcast(factor, (factors.terms, *factors.grid))[cells]
        return picked.reshape(dots, -1, len(outputs))

    exact = terms_of(factors.left) * terms_of(factors.right)
    products = exact.mantissas(fmt.frac_bits, arithmetic.rounding)
    within_dots = running_total(products, 1)
    starts = moves.reshape(moves.broadcast(start, factors.shape), -1)[outputs]
    between_dots = running_total(within_dots[:, -1], 0) + starts
    steps = ("a product", products), ("a partial sum", within_dots), ("a partial sum", between_dots)
    for step, values in steps:
        if (found := first_true(abs(values) > fmt.infinity)) is not None:
            index = tuple(map(int, np.unravel_index(outputs[found[-1]], factors.shape)))
            raise _overflow(step, values.item(found), index, fmt)
