"""The part of Tensor that works along axes: reductions, running sums and sorting."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.reductions import Extreme, few_planes, first_extreme
from fixtensor.fixedpoint.mantissas.fitting import ExactFormula, unchanged
from fixtensor.fixedpoint.rationals import Exact, long_products
from fixtensor.fixedpoint.recipes.normalization import variance
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.views import Reshape
from fixtensor.tensor.dtypes import BOOL, INT64
from fixtensor.tensor.indices import Axes, normalized_axes, normalized_axis
from fixtensor.tensor.moving_methods import MovingMethods
from fixtensor.tensor.recording import recordable

if TYPE_CHECKING:
    from fixtensor.tensor.tensor import Tensor


def _product(first: Exact, *others: Exact) -> Exact:
    """In one formula with its rounding, a filter spares most of the long multiplications."""
    return functools.reduce(Exact.__mul__, others, first)


class AxisMethods(MovingMethods):
    """Each result is the exact answer rounded once; no partial result need fit."""

    __slots__ = ()

    def _with_int64(self, values: Integers) -> Any:
        return self._with_element(INT64, values)

    def _counted(self: Any) -> Any:
        """Truth values become the integers 0 and 1."""
        return self.astype(INT64) if self._element is BOOL else self

    def _exact(self) -> Exact:
        return self._element.exact(self._data, current_arithmetic())

    def _rounded(self, formula: ExactFormula, *operands: Any) -> Self:
        return self._with(self._element.rounded(formula, operands, current_arithmetic()))

    # Sums and products

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor[Any]:
        """The exact sum. Truth values are counted.

        Args:
            axis: The axis or axes to reduce. By default, all.
            keepdims: Whether those axes stay, with size 1.

        >>> import fixtensor as ft
        >>> ft.Tensor([60000, 60000, -60000], ft.FP16x16).sum()
        Tensor(60000.0, FP16x16)
        """
        total: Tensor[Any] = self._counted()._total(normalized_axes(axis, self.ndim), keepdims, 1)
        return total

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Self:
        """The exact mean, rounded once; the sum need not fit. Integers are refused.

        Args:
            axis: The axis or axes to reduce. By default, all.
            keepdims: Whether those axes stay, with size 1.

        >>> import fixtensor as ft
        >>> ft.Tensor([[50000, 1], [60000, 2]], ft.FP16x16).mean(0)
        Tensor([55000.0, 1.5], FP16x16)
        """
        self._refuse_truncation("mean", "sum() // n, which floors, or ops.div, which truncates")
        return self._mean(axis, keepdims)

    def _mean(self, axis: Axes, keepdims: bool) -> Self:
        axes = normalized_axes(axis, self.ndim)
        return self._total(axes, keepdims, math.prod(self.shape[i] for i in axes))

    @recordable
    def _total(self, axes: Shape, keepdims: bool, divisor: int) -> Self:
        arithmetic = current_arithmetic()
        return self._with(self._element.total(self._data, axes, keepdims, divisor, arithmetic))

    @recordable
    def cumsum(self, axis: int | None = None) -> Tensor[Any]:
        """The exact running sums. Truth values are counted.

        Args:
            axis: The axis to run along. By default, the flattened tensor.

        >>> import fixtensor as ft
        >>> ft.Tensor([1.5, 2, -4], ft.FP16x16).cumsum()
        Tensor([1.5, 3.5, -0.5], FP16x16)
        """
        terms, along = self._counted()._along(axis)
        sums: Tensor[Any] = terms._rounded(unchanged, terms._exact().cumsum(along))
        return sums

    @recordable
    def cumprod(self, axis: int | None = None) -> Tensor[Any]:
        """The exact running products, each rounded once.

        Args:
            axis: The axis to run along. By default, the flattened tensor.

        >>> import fixtensor as ft
        >>> ft.Tensor([2**-16, 0.25, 8], ft.FP16x16).cumprod().raw.tolist()
        [1, 0, 2]
        """
        factors, along = self._counted()._along(axis)
        running = long_products.running_products(moves.move_axis(factors._exact(), along, 0))
        products: Tensor[Any] = factors._rounded(unchanged, moves.move_axis(running, 0, along))
        return products

    def _along(self, axis: int | None) -> tuple[Self, int]:
        """As in NumPy, no axis means the one axis of the flattened tensor."""
        if axis is None:
            return self._moved(Reshape((-1,))), 0
        return self, normalized_axis(axis, self.ndim)

    @recordable
    def prod(self, axis: Axes = None, keepdims: bool = False) -> Tensor[Any]:
        """The exact product, rounded once.

        Args:
            axis: The axis or axes to reduce. By default, all.
            keepdims: Whether those axes stay, with size 1.

        >>> import fixtensor as ft
        >>> ft.Tensor([60000, 60000, 2**-16], ft.FP16x16).prod()
        Tensor(54931.64062, FP16x16)
        """
        factors, axes = self._counted(), sorted(normalized_axes(axis, self.ndim))
        kept = [
            1 if i in axes else n for i, n in enumerate(self.shape) if keepdims or i not in axes
        ]
        values = factors._exact()
        if planes := few_planes(values.numerator, tuple(axes)):
            terms = [Exact(x, values.denominator) for x in planes]
            product: Tensor[Any] = factors._rounded(_product, *terms)._moved(Reshape(tuple(kept)))
        else:
            columns = moves.move_axes(values, axes, range(len(axes)))
            columns = columns.reshape(math.prod(self.shape[i] for i in axes), math.prod(kept))
            product = factors._rounded(unchanged, long_products.product(columns).reshape(*kept))
        return product

    @recordable
    def var(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Self:
        """The exact variance, rounded once. Integers are refused.

        Args:
            axis: The axis or axes to reduce. By default, all.
            ddof: The divisor is the number of elements less this; 1 gives the sample variance.
            keepdims: Whether those axes stay, with size 1.

        >>> import fixtensor as ft
        >>> ft.Tensor([1, 2, 3, 4], ft.FP16x16).var()
        Tensor(1.25, FP16x16)
        """
        return self._rounded(unchanged, self._variance(axis, ddof, keepdims))

    @recordable
    def std(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Self:
        """The root of the exact variance, rounded once; the variance need not fit.

        Args:
            axis: The axis or axes to reduce. By default, all.
            ddof: As for `var`.
            keepdims: Whether those axes stay, with size 1.

        >>> import fixtensor as ft
        >>> ft.Tensor([-50000, 50000], ft.FP16x16).std()
        Tensor(50000.0, FP16x16)
        """
        frac_bits = getattr(self._element.dtype, "frac_bits", 0)
        return self._rounded(Exact.sqrt, self._variance(axis, ddof, keepdims), frac_bits)

    def _variance(self, axis: Axes, ddof: int, keepdims: bool) -> Exact:
        self._refuse_truncation("var or std", "sums, with // or ops.div")
        values, axes = self._exact(), normalized_axes(axis, self.ndim)
        count = math.prod(self.shape[i] for i in axes)
        if ddof not in range(count):
            raise InvalidValueError(f"a variance of {count} values needs a whole ddof below that")
        sums, squares = values.sum(axes, keepdims), (values * values).sum(axes, keepdims)
        spread = variance(count, sums, squares)
        return spread * count / (count - int(ddof)) if ddof else spread

    # Order

    def min(self, axis: Axes = None, keepdims: bool = False) -> Self:
        """The smallest value.

        Args:
            axis: The axis or axes to reduce. By default, all.
            keepdims: Whether those axes stay, with size 1.

        >>> import fixtensor as ft
        >>> ft.Tensor([[1, 5], [3, 2]], ft.FP16x16).min(1)
        Tensor([1.0, 2.0], FP16x16)
        """
        return self._extreme("min", axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Self:
        """The largest value.

        Args:
            axis: The axis or axes to reduce. By default, all.
            keepdims: Whether those axes stay, with size 1.

        >>> import fixtensor as ft
        >>> ft.Tensor([[1, 5], [3, 2]], ft.FP16x16).max(1)
        Tensor([5.0, 3.0], FP16x16)
        """
        return self._extreme("max", axis, keepdims)

    @recordable
    def _extreme(self, which: Extreme, axis: Axes, keepdims: bool) -> Self:
        axes = normalized_axes(axis, self.ndim)
        return self._with(self._element.extreme(which, self._data, axes, keepdims))

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Tensor[int]:
        """The index of the first minimum.

        Args:
            axis: The axis to search along. By default, the flattened tensor.
            keepdims: Whether that axis stays, with size 1.

        >>> import fixtensor as ft
        >>> ft.Tensor([[1, 5], [3, 2]], ft.FP16x16).argmin(1)
        Tensor([0, 1], int64)
        """
        return self._position_of("min", axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Tensor[int]:
        """The index of the first maximum.

        Args:
            axis: The axis to search along. By default, the flattened tensor.
            keepdims: Whether that axis stays, with size 1.

        >>> import fixtensor as ft
        >>> ft.Tensor([[1, 5], [3, 2]], ft.FP16x16).argmax(1)
        Tensor([1, 0], int64)
        """
        return self._position_of("max", axis, keepdims)

    @recordable
    def _position_of(self, which: Extreme, axis: int | None, keepdims: bool) -> Tensor[int]:
        searched, along = self._along(axis)
        found = first_extreme(which, self._element.ordered(searched._data, which), along, keepdims)
        if axis is None and keepdims:
            found = moves.reshape(found, *[1] * self.ndim)
        position: Tensor[int] = self._with_int64(found)
        return position

    @recordable
    def argsort(self, axis: int | None = -1) -> Tensor[int]:
        """The indices that sort the values upwards. Equal ones keep their order; NaN is an error.

        Args:
            axis: The axis to sort along, or None for the flattened tensor.

        >>> import fixtensor as ft
        >>> ft.Tensor([3, -1, 2], ft.FP16x16).argsort()
        Tensor([1, 2, 0], int64)
        """
        values, along = self._along(axis)
        order = np.argsort(self._element.sort_keys(values._data), along, kind="stable")
        indices: Tensor[int] = self._with_int64(INT64.adopt(order.astype(np.int64)))
        return indices

    @recordable
    def sort(self, axis: int | None = -1) -> Self:
        """A sorted copy, where NumPy's method would sort in place. NaN is an error.

        Args:
            axis: The axis to sort along, or None for the flattened tensor.

        >>> import fixtensor as ft
        >>> ft.Tensor([3, -1, 2], ft.FP16x16).sort()
        Tensor([-1.0, 2.0, 3.0], FP16x16)
        """
        values: Any
        values, along = self._along(axis)
        ordered: Self = moves.take_along(values, values.argsort(along).raw, along)
        return ordered
