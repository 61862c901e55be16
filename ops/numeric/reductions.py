"""Sums, products and extremes along axes."""

import math
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.integers.reductions import Extreme
from fixtensor.fixedpoint.rationals import Exact, long_products
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.ops.facts import nans, rows
from fixtensor.ops.facts.discards import Discards
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.facts.samples import ROW, sample
from fixtensor.ops.layout.joining import stacked
from fixtensor.ops.layout.padding import pad
from fixtensor.ops.layout.shapes import expand
from fixtensor.ops.numeric.complex_parts import imag, real
from fixtensor.ops.registry import (
    BOOLS,
    EXACT,
    NUMBERS,
    REALS,
    ROUNDED_ONCE,
    Options,
    Result,
    operator,
)
from fixtensor.ops.support.arguments import IntList, checked, one_int, reduced_axes
from fixtensor.tensor.dtypes import COMPLEX
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import averaged, computed, element, exact, rounded
from fixtensor.tensor.ordering import extreme_of_nothing
from fixtensor.tensor.tensor import AnyTensor

__all__ = [
    "cum_prod",
    "cum_sum",
    "cumsum",
    "max_in_tensor",
    "min_in_tensor",
    "reduce_l1",
    "reduce_l2",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "reduce_sum_square",
]

# A reduction that keeps the reduced axes, with size 1.
Kernel = Callable[[AnyTensor, Shape], AnyTensor]


def reduction(
    name: str,
    result: Result,
    types: tuple[str, ...],
    has_sums: bool = False,
    **options: Unpack[Options],
) -> Callable[[Kernel], Callable[..., AnyTensor]]:
    """Register a kernel with the signature that all of ONNX's reductions share."""

    def register(kernel: Kernel) -> Callable[..., AnyTensor]:
        @sample(ROW, has_sums=has_sums)
        def reduce(
            data: AnyTensor,
            axes: IntList | None = None,
            *,
            keepdims: int = 1,
            noop_with_empty_axes: int = 0,
        ) -> AnyTensor:
            chosen = reduced_axes(checked(data).ndim, axes, noop_with_empty_axes)
            reduced = kernel(data, chosen)
            return reduced if keepdims else moves.squeeze(reduced, chosen)

        reduce.__name__ = reduce.__qualname__ = kernel.__name__
        reduce.__doc__ = kernel.__doc__
        shared: Options = {"nans": nans.NaNs(_reduced_mark)}
        return operator(name, result, types, **options | shared)(reduce)

    return register


def _reduced_mark(call: nans.Call) -> AnyTensor:
    return reduce_max(call.whole_mark(0), *call.inputs[1:], **call.keywords)


def kept_shape(data: AnyTensor, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(data.shape))


def _as_rows(values: Exact, axes: Shape) -> Exact:
    """A matrix with a row for each result, of the elements that it is made of."""
    others = [axis for axis in range(len(values.shape)) if axis not in axes]
    sizes = [math.prod(values.shape[axis] for axis in group) for group in (others, axes)]
    return moves.transpose(values, *others, *sorted(axes)).reshape(*sizes)


@reduction("ReduceSum", EXACT, NUMBERS, has_sums=True, floats=Floats.COMPUTES)
def reduce_sum(data: AnyTensor, axes: Shape) -> AnyTensor:
    """The sum; no partial sum need fit."""
    return data.sum(axes, keepdims=True)


@reduction("ReduceMean", ROUNDED_ONCE, NUMBERS, has_sums=True, floats=Floats.COMPUTES)
def reduce_mean(data: AnyTensor, axes: Shape) -> AnyTensor:
    """The mean; the sum need not fit."""
    return averaged(data, axes, keepdims=True)


@reduction("ReduceL1", EXACT, REALS)
def reduce_l1(data: AnyTensor, axes: Shape) -> AnyTensor:
    """The sum of magnitudes."""
    return rounded(abs(exact(data)).sum(axes, keepdims=True), data)


def _sums_of_squares(data: AnyTensor, axes: Shape) -> Exact:
    rows = _as_rows(exact(data), axes)
    sums = element(data).matrix_sums(rows[:, None, :], rows[:, :, None], current_arithmetic())
    return sums.reshape(*kept_shape(data, axes))


@reduction("ReduceSumSquare", ROUNDED_ONCE, REALS)
def reduce_sum_square(data: AnyTensor, axes: Shape) -> AnyTensor:
    """The sum of squares."""
    return rounded(_sums_of_squares(data, axes), data)


@reduction("ReduceL2", ROUNDED_ONCE, NUMBERS)
def reduce_l2(data: AnyTensor, axes: Shape) -> AnyTensor:
    """The root of the sum of squared magnitudes, which need not fit."""
    if element(data) is COMPLEX:
        parts = stacked([real(data), imag(data)])
        return reduce_l2(parts, [0, *(axis + 1 for axis in axes)])[0].astype(COMPLEX)
    frac_bits = getattr(data.dtype, "frac_bits", 0)
    sums = _sums_of_squares(data, axes).at_least_zero("it is a sum of squares")
    return computed(Exact.sqrt, sums, frac_bits, like=data)


@reduction("ReduceProd", ROUNDED_ONCE, REALS, rows=rows.reduction, floats=Floats.COMPUTES)
def reduce_prod(data: AnyTensor, axes: Shape) -> AnyTensor:
    """The product; no partial product need fit."""
    return data.prod(axes, keepdims=True)


def _extreme(which: Extreme, data: AnyTensor, axes: Shape) -> AnyTensor:
    if not data.size:
        return expand(extreme_of_nothing(which, data), kept_shape(data, axes))
    return data.min(axes, keepdims=True) if which == "min" else data.max(axes, keepdims=True)


@reduction("ReduceMin", EXACT, REALS + BOOLS, floats=Floats.COMPUTES, discards=Discards.INFINITE)
def reduce_min(data: AnyTensor, axes: Shape) -> AnyTensor:
    """The minimum; of nothing, infinity or the type's highest value."""
    return _extreme("min", data, axes)


@reduction("ReduceMax", EXACT, REALS + BOOLS, floats=Floats.COMPUTES, discards=Discards.INFINITE)
def reduce_max(data: AnyTensor, axes: Shape) -> AnyTensor:
    """The maximum; of nothing, minus infinity or the type's lowest value."""
    return _extreme("max", data, axes)


def min_in_tensor(x: AnyTensor) -> Any:
    """The smallest element, as a scalar."""
    return checked(x).min().item()


def max_in_tensor(x: AnyTensor) -> Any:
    """The largest element, as a scalar."""
    return checked(x).max().item()


def _running(
    scan: Callable[[Exact], Exact],
    unit: int,
    x: AnyTensor,
    axis: IntList,
    exclusive: int,
    reverse: int,
) -> AnyTensor:
    """Apply a scan of the first axis along `axis`. An exclusive one starts from `unit`."""
    along = normalized_axis(one_int(axis, "axis"), checked(x).ndim)
    step = -1 if reverse else 1
    if exclusive and x.size:  # the element that is left out can then cause no overflow
        x = pad(x, (1, -1)[::step], unit, along)
    terms = moves.move_axis(exact(x), along, 0)
    results = moves.flip(scan(moves.flip(terms, 0)), 0) if reverse else scan(terms)
    return rounded(moves.move_axis(results, 0, along), x)


@operator("CumSum", EXACT, NUMBERS, since=11, floats=Floats.COMPUTES)
@sample(ROW, np.array(1))
def cum_sum(x: AnyTensor, axis: IntList, *, exclusive: int = 0, reverse: int = 0) -> AnyTensor:
    """Running sums along an axis; `exclusive` leaves each element out of its own."""
    if element(x) is COMPLEX:
        sums = [
            cum_sum(part(x), axis, exclusive=exclusive, reverse=reverse) for part in (real, imag)
        ]
        return sums[0].astype(COMPLEX) + sums[1].astype(COMPLEX) * 1j
    return _running(lambda terms: terms.cumsum(0), 0, x, axis, exclusive, reverse)


cumsum = cum_sum


@operator("CumProd", ROUNDED_ONCE, REALS, since=26)
@sample(ROW, np.array(1))
def cum_prod(x: AnyTensor, axis: IntList, *, exclusive: int = 0, reverse: int = 0) -> AnyTensor:
    """Running products along an axis; `exclusive` leaves each element out of its own."""
    return _running(long_products.running_products, 1, x, axis, exclusive, reverse)
