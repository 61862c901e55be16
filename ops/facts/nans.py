"""Where floats would hold NaN because a row of scores is all masked, which is uniform here.

A *mark* is a tensor of truth values that broadcasts to a value, and holds at each such element.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.integers import reductions
from fixtensor.fixedpoint.mantissas.infinities import may_be_special
from fixtensor.tensor.dtypes import BOOL, INT64
from fixtensor.tensor.operands import fixed_format_of, integers, mantissas
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

NOWHERE = Tensor(False)


class Call(NamedTuple):
    """A node that has run, and the marks of its inputs by position."""

    run: Callable[[Sequence[Any]], tuple[Any, ...]]
    inputs: Sequence[Any]
    keywords: Mapping[str, Any]
    results: Sequence[Any]
    marks: Mapping[int, AnyTensor]

    def whole_mark(self, position: int) -> AnyTensor:
        return moves.broadcast(self.marks.get(position, NOWHERE), self.inputs[position].shape)


Rule: TypeAlias = Callable[[Call], AnyTensor]  # gives a mark of the first result


@dataclass(frozen=True)
class NaNs:
    """An operator that is elementwise, or only moves elements, needs none of this."""

    spreads: Rule | None = None
    """Where its inputs' NaNs go."""
    arises: Rule | None = None
    """Where it makes NaN of the minus infinities in its input `scores`."""
    scores: int = 0
    is_test: bool = False
    """Whether its result is true just at NaN."""


def is_nowhere(mark: AnyTensor) -> bool:
    """Whether its bound alone shows that it never holds."""
    return not integers(mark).bits


def either(marks: Iterable[AnyTensor]) -> AnyTensor:
    result = NOWHERE
    for mark in marks:
        if not is_nowhere(mark):
            result = mark if result is NOWHERE else result | mark
    return result


def any_along(mark: AnyTensor, axes: Iterable[int]) -> AnyTensor:
    if is_nowhere(mark) or 0 in mark.shape:
        return NOWHERE
    along = tuple(sorted(axis % mark.ndim for axis in axes))
    return wrap(BOOL, reductions.extreme("max", integers(mark), along, keepdims=True))


def all_masked(scores: AnyTensor, axes: Sequence[int]) -> AnyTensor:
    fmt, values = fixed_format_of(scores), mantissas(scores)
    if not may_be_special(values, fmt) or 0 in scores.shape:
        return NOWHERE
    along = tuple(axis % scores.ndim for axis in axes)
    return wrap(BOOL, reductions.extreme("max", values, along, keepdims=True) == -fmt.infinity)


def _weighs(axes_of: Callable[[Call], Sequence[int]]) -> NaNs:
    return NaNs(
        spreads=lambda call: any_along(call.whole_mark(0), axes_of(call)),
        arises=lambda call: all_masked(call.inputs[0], axes_of(call)),
    )


def _axes_from(call: Call, default: int) -> Sequence[int]:
    rank = call.inputs[0].ndim
    return range(call.keywords.get("axis", default) % rank, rank)


def _over_layers(call: Call) -> AnyTensor:
    return any_along(call.whole_mark(0), call.keywords.get("axes") or _axes_from(call, -1))


def _over_rows_and_columns(call: Call) -> AnyTensor:
    a, b = call.whole_mark(0), call.whole_mark(1)
    a, b = (a.T if call.keywords.get("transA") else a), (b.T if call.keywords.get("transB") else b)
    rows, columns = any_along(a, [-1]), any_along(b if b.ndim > 1 else b[:, None], [-2])
    mark = either([rows, columns])
    if not is_nowhere(mark):  # a vector's axis drops out of the product
        mark = mark[..., 0, :] if a.ndim == 1 and mark.ndim > 1 else mark
        mark = mark[..., 0] if b.ndim == 1 else mark
    return either([mark, call.marks.get(2, NOWHERE)])


def _over_terms(call: Call) -> AnyTensor:
    """The same sums of products, of ones, count the marked terms."""
    ones = [moves.broadcast(Tensor(1, INT64), x.shape) for x in call.inputs]
    return either(
        call.run([*ones[:i], call.whole_mark(i).astype(INT64), *ones[i + 1 :]])[0] != 0
        for i in call.marks
    )


test = NaNs(is_test=True)
softmax = _weighs(lambda call: [call.keywords.get("axis", -1)])
flattened_softmax = _weighs(lambda call: _axes_from(call, 1))
layer = NaNs(_over_layers)
matrix_product = NaNs(_over_rows_and_columns)
sums_of_products = NaNs(_over_terms)
