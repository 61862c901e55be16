"""Sorting, searching and interpolating.

For a proof or a circuit, the first two make the same comparisons whatever the data.
"""

import math
from fractions import Fraction
from typing import Any

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import forbid
from fixtensor.fixedpoint.integers.intrinsics import clamp
from fixtensor.fixedpoint.integers.networks import largest
from fixtensor.fixedpoint.integers.reductions import count_at_most, total
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.ops.numpy_domain.inputs import exact_array, fixed_among
from fixtensor.ops.registry import EXACT, FIXED, NUMPY_DOMAIN, REALS, ROUNDED_ONCE, operator
from fixtensor.ops.support.arguments import one_of
from fixtensor.tensor.dtypes import INT64
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import computed, data, element, fixed_format_of
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

_LONGEST_NETWORK = 64  # n values take n (n - 1) / 2 exchanges


@operator("Sort", EXACT, REALS, domain=NUMPY_DOMAIN)
def sort(x: AnyTensor, *, axis: int = -1) -> AnyTensor:
    """The values in ascending order along an axis. NaN is an error."""
    kind, along = element(x), normalized_axis(axis, x.ndim)
    if not is_recorded_for_proofs(data(x)) or x.shape[along] > _LONGEST_NETWORK:
        return x.sort(along)
    values = moves.move_axis(kind.ordered(data(x), "sorting"), along, 0)
    return wrap(kind, moves.move_axis(largest(values, values.shape[0])[::-1], 0, along))


def _counts(edges: Exact, values: Exact, is_strict: bool) -> Integers:
    """How many of the edges lie below each value, or at it unless `is_strict`."""
    if edges.ndim != 1:
        raise InvalidValueError(f"expected a sorted vector, not shape {edges.shape}")
    unit = math.lcm(edges.denominator, values.denominator)
    steps: Integers = edges.numerator * (unit // edges.denominator)
    keys: Integers = values.numerator * (unit // values.denominator) - int(is_strict)
    forbid(
        steps[1:] < steps[:-1],
        lambda index: InvalidValueError(f"the vector falls after index {index[0]}; sort it first"),
    )
    if is_recorded_for_proofs(steps, keys):
        return total(steps <= keys[..., None], (-1,), keepdims=False)
    found = count_at_most(steps[None], moves.reshape(keys, 1, math.prod(keys.shape)))
    return Integers.of(found.reshape(keys.shape))


def _keys(value: Any, like: AnyTensor) -> Exact:
    """Values that are ordered as these are. Numbers beyond the format stay short of infinity."""
    fmt = fixed_format_of(like)
    if isinstance(value, Tensor):
        return Exact(element(like).ordered(data(value), "sorting"), fmt.one)
    edge = Fraction(2 * fmt.largest + 1, 2 * fmt.one)
    keys: Exact = exact_array(value).minimum(edge).maximum(-edge)
    return keys


@operator("SearchSorted", EXACT, FIXED, domain=NUMPY_DOMAIN)
def search_sorted(a: Any, v: Any, *, side: str = "left") -> AnyTensor:
    """Where each of v would go in the sorted vector a: `left` or `right` of its equals."""
    like, is_strict = fixed_among(a, v), one_of(side, "side", ("left", "right")) == "left"
    return wrap(INT64, _counts(_keys(a, like), _keys(v, like), is_strict))


def _on_segment(x: Exact, x0: Exact, x1: Exact, y0: Exact, y1: Exact, ends: Any) -> Exact:
    (first, left), (last, right) = ends
    width = x1 - x0
    inside = y0 + (y1 - y0) * (x - x0) / choose(width == 0, 1, width)
    value: Exact = choose(x < first, left, choose(x > last, right, inside))
    return value


@operator("Interp", ROUNDED_ONCE, FIXED, domain=NUMPY_DOMAIN)
def interp(
    x: Any, xp: Any, fp: Any, left: Any | None = None, right: Any | None = None
) -> AnyTensor:
    """The line through the points (xp, fp) at x. Beyond them `left` and `right`, or their ends."""
    like, (points, knots, heights) = (
        fixed_among(x, xp, fp, left, right),
        map(exact_array, (x, xp, fp)),
    )
    if knots.shape != heights.shape or knots.shape == (0,):
        raise InvalidValueError(
            f"xp and fp must be vectors of one length, not shapes {knots.shape} and {heights.shape}"
        )
    after = _counts(knots, points, is_strict=False)
    around = [clamp(after + step, 0, knots.shape[0] - 1) for step in (-1, 0)]
    segments = [moves.gathered(values, index) for values in (knots, heights) for index in around]
    ends = tuple(
        (knots[end], heights[end] if given is None else exact_array(given))
        for end, given in ((0, left), (-1, right))
    )
    return computed(_on_segment, points, *segments, ends, like=like)
