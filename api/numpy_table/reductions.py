"""NumPy's reductions, running sums and order statistics."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.rationals.outside_values import as_array, exact_number
from fixtensor.numpy_table.operands import Meaning, Table, alike, truths
from fixtensor.ops.numpy_domain.elementwise import lerp
from fixtensor.ops.numpy_domain.order import search_sorted
from fixtensor.ops.numpy_domain.series import diff
from fixtensor.ops.support.arguments import one_of
from fixtensor.tensor.creation import concatenate, full
from fixtensor.tensor.indices import normalized_axes, normalized_axis
from fixtensor.tensor.tensor import AnyTensor

# Where each of NumPy's methods takes a quantile, given its place among the sorted values.
_PLACES: dict[str, Callable[[Fraction], Fraction | int]] = {
    "linear": lambda place: place,
    "lower": math.floor,
    "higher": math.ceil,
    "nearest": round,
    "midpoint": lambda place: Fraction(math.floor(place) + math.ceil(place), 2),
}


def _reduction(name: str) -> Meaning:
    return lambda a, axis=None, *, keepdims=False: getattr(a, name)(axis, keepdims)


def _spread(name: str) -> Meaning:
    return lambda a, axis=None, *, ddof=0, keepdims=False: getattr(a, name)(
        axis, ddof=ddof, keepdims=keepdims
    )


def _quantiles(whole: int) -> Meaning:
    def share(q: Any) -> Fraction:
        """A float counts as the decimal that it prints as, so that 0.3 is the fourth of 11."""
        number = exact_number(str(q) if isinstance(q, float | np.floating) else q)
        if isinstance(number, float) or not 0 <= number <= whole:
            raise InvalidValueError(f"q must lie from 0 to {whole}, not at {q}")
        return number / whole

    def quantiles(
        a: AnyTensor, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> AnyTensor:
        axes, place_of = (
            normalized_axes(axis, a.ndim),
            _PLACES[one_of(method, "method", [*_PLACES])],
        )
        if not (count := math.prod(a.shape[i] for i in axes)):
            raise InvalidValueError(f"there is no quantile along an empty axis of shape {a.shape}")
        kept = [1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i not in axes]
        ordered = moves.move_axes(a, axes, range(len(axes))).reshape(count, *kept).sort(0)
        wanted = as_array(q.tolist() if isinstance(q, type(a)) else q)
        places = np.array([place_of(share(x) * (count - 1)) for x in wanted.flat], object)
        places = places.reshape(wanted.shape)
        lower, upper = (ordered[np.asarray(x).astype(int)] for x in (places // 1, -(-places // 1)))
        shares = np.asarray(places % 1, object).reshape(wanted.shape + (1,) * len(kept))
        return lerp(lower, upper, shares) if shares.any() else lower

    return quantiles


def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    along = normalized_axis(axis, np.ndim(a))
    if n and (prepend is not None or append is not None):
        edge = [1 if i == along else size for i, size in enumerate(np.shape(a))]
        parts = alike([x for x in (prepend, a, append) if x is not None])
        a = concatenate([x if x.ndim else full(edge, x) for x in parts], along)
    if n != 1:
        return diff(a, n=operator.index(n), axis=along)
    before = (slice(None),) * along
    return a[*before, 1:] - a[*before, :-1]


def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> AnyTensor:
    return search_sorted(a if sorter is None else np.take(a, sorter), v, side=side)


_REDUCTIONS = "sum mean prod min max argmin argmax"
_quantile = _quantiles(1)

TABLE: Table = {
    **{getattr(np, x): _reduction(x) for x in _REDUCTIONS.split()},
    np.amin: _reduction("min"),
    np.amax: _reduction("max"),
    np.var: _spread("var"),
    np.std: _spread("std"),
    np.all: lambda a, axis=None, *, keepdims=False: (~truths(a)).sum(axis, keepdims) == 0,
    np.any: lambda a, axis=None, *, keepdims=False: truths(a).sum(axis, keepdims) > 0,
    np.cumsum: lambda a, axis=None: a.cumsum(axis),
    np.cumprod: lambda a, axis=None: a.cumprod(axis),
    np.diff: _diff,
    np.sort: lambda a, axis=-1, kind=None, *, stable=None: a.sort(axis),
    np.argsort: lambda a, axis=-1, kind=None, *, stable=None: a.argsort(axis),
    np.searchsorted: _searchsorted,
    np.median: lambda a, axis=None, *, keepdims=False: _quantile(a, 0.5, axis, keepdims=keepdims),
    np.quantile: _quantile,
    np.percentile: _quantiles(100),
}
