"""Each `recordable` method of tensors, as operators.

A function here has the method's name and arguments. Before those it takes `apply`, which records a
call of an operator, and the method's result on the examples.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fixtensor import ops
from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.errors import UnsupportedError
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.ops.numpy_domain import order, series
from fixtensor.ops.numpy_domain.elementwise import floor_div
from fixtensor.runtime.functions.calls import name_of, tensors_in
from fixtensor.tensor.creation import concatenate, stack
from fixtensor.tensor.dtypes import BOOL
from fixtensor.tensor.elements.real import WholeElement
from fixtensor.tensor.indices import Axes, normalized_axes
from fixtensor.tensor.moving_methods import plain_index
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, Tensor

Apply: TypeAlias = Callable[..., Any]

METHODS: dict[str, Callable[..., AnyTensor]] = {}


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    METHODS[function.__name__] = function
    return function


_RELATIONS = {
    "<": ops.less,
    "<=": ops.less_or_equal,
    ">": ops.greater,
    ">=": ops.greater_or_equal,
    "==": ops.equal,
}
_OF_TRUTHS: dict[str, Any] = {"and": ops.and_, "or": ops.or_, "xor": ops.xor, "invert": ops.not_}
_OTHERWISE_NAMED: dict[str, Any] = {
    "and": ops.bitwise_and,
    "or": ops.bitwise_or,
    "xor": ops.bitwise_xor,
    "invert": ops.bitwise_not,
    "floordiv": floor_div,
}


def _operator_for(name: str, x: AnyTensor) -> Any:
    table = _OF_TRUTHS if element(x) is BOOL else _OTHERWISE_NAMED
    return table.get(name) or getattr(ops, name)


@_method
def _unary(apply: Apply, result: AnyTensor, x: AnyTensor, name: str) -> Any:
    return apply(_operator_for(name, x), x)


@_method
def _binary(
    apply: Apply, result: AnyTensor, x: AnyTensor, name: str, other: Any, is_reflected: bool
) -> Any:
    a, b = (other, x) if is_reflected else (x, other)
    if name in ("lshift", "rshift"):
        direction = "LEFT" if name == "lshift" else "RIGHT"
        return apply(ops.bit_shift, Tensor(a, element(x)), b, direction=direction)
    if name == "fmod":
        return apply(ops.mod, a, b, fmod=1)
    return apply(_operator_for(name, x), a, b)


@_method
def _compared(apply: Apply, result: AnyTensor, x: AnyTensor, relation: str, other: Any) -> Any:
    return ~(x == other) if relation == "!=" else apply(_RELATIONS[relation], x, other)


@_method
def __matmul__(apply: Apply, result: AnyTensor, a: AnyTensor, b: AnyTensor) -> Any:
    return apply(ops.matmul, a, b)


@_method
def astype(apply: Apply, result: AnyTensor, x: AnyTensor, dtype: Any) -> Any:
    return apply(ops.cast, x, result.dtype)


@_method
def _converted(apply: Apply, result: AnyTensor, values: Any, dtype: Any) -> Any:
    kind = element(result)

    def stacked(value: Any) -> AnyTensor:
        if not any(map(name_of, tensors_in(value))):
            return Tensor([value], kind)[0]
        if not isinstance(value, Tensor):
            return stack(map(stacked, value))
        if isinstance(kind, WholeElement) and element(value) is not kind:
            raise UnsupportedError(f"convert each tensor to {kind.name} with astype() first")
        return value.astype(kind)

    return stacked(values)


# Moving elements


def _reshaped(apply: Apply, x: AnyTensor, shape: Shape) -> Any:
    return x if x.shape == shape else apply(ops.reshape, x, shape, allowzero=int(0 in shape))


@_method
def _moved(apply: Apply, result: AnyTensor, x: AnyTensor, view: views.View) -> Any:
    match view:
        case views.Reshape():
            return _reshaped(apply, x, result.shape)
        case views.Transpose(axes):
            return apply(ops.transpose, x, normalized_axes(axes, x.ndim)) if x.ndim > 1 else x
        case views.Broadcast():
            return apply(ops.expand, x, result.shape)
    raise UnsupportedError("no operator moves elements in this way; use np.pad")


@_method
def _concatenated(
    apply: Apply, result: AnyTensor, x: AnyTensor, others: Sequence[AnyTensor], axis: int
) -> Any:
    return apply(ops.concat, x, *others, axis=axis)


def _without_ellipsis(parts: tuple[Any, ...], rank: int) -> list[Any]:
    """One part for each axis, and None for each new one."""
    place = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    missing = rank - sum(part is not None and part is not ... for part in parts)
    return [*parts[:place], *[slice(None)] * missing, *parts[place + 1 :]]


def _sliced(apply: Apply, x: AnyTensor, parts: tuple[Any, ...]) -> Any:
    spans = []
    for axis, part in enumerate(x for x in _without_ellipsis(parts, x.ndim) if x is not None):
        whole = range(x.shape[axis])
        span = whole[part] if isinstance(part, slice) else range(whole[part], whole[part] + 1)
        if not span:
            spans.append((0, 0, axis, 1))
        elif span != whole:  # a negative end would count from the back
            spans.append(
                (span.start, span.stop if span.stop >= 0 else ~len(whole), axis, span.step)
            )
    return apply(ops.slice, x, *zip(*spans, strict=True)) if spans else x


def _looked_up(apply: Apply, x: AnyTensor, parts: tuple[Any, ...]) -> Any:
    """For an index that depends on the inputs."""
    indices = next(filter(name_of, tensors_in(parts)))
    if element(indices) is BOOL:
        raise UnsupportedError("a mask's values decide the shape of this result; use np.where")
    others = tuple(part for part in parts if part is not indices)
    is_alone = len(others) == len(parts) - 1 and views.is_basic(others)
    if not is_alone or (indices.ndim and any(isinstance(part, int) for part in others)):
        raise UnsupportedError("an index that depends on the inputs goes alone; index step by step")
    kept = [part for part in _without_ellipsis(parts, x.ndim) if not isinstance(part, int)]
    axis = next(i for i, part in enumerate(kept) if part is indices)
    whole = tuple(slice(None) if part is indices else part for part in parts)
    return apply(ops.gather, x[whole], indices, axis)


def _positions(x: AnyTensor) -> Any:
    return np.arange(x.size).reshape(x.shape)


@_method
def __getitem__(apply: Apply, result: AnyTensor, x: AnyTensor, index: Any) -> Any:
    parts = index if isinstance(index, tuple) else (index,)
    if any(map(name_of, tensors_in(parts))):
        return _looked_up(apply, x, parts)
    if views.is_basic(parts := plain_index(parts)):
        return _reshaped(apply, _sliced(apply, x, parts), result.shape)
    return apply(ops.gather, x.flatten(), np.asarray(_positions(x)[parts]))


@_method
def replace(apply: Apply, result: AnyTensor, x: AnyTensor, index: Any, values: Any) -> Any:
    updates = Tensor(values, element(x))
    if not any(map(name_of, tensors_in(index))):
        places = _positions(x)
        places[plain_index(index)] = x.size + _positions(updates)
        return concatenate([x, updates], None)[places]
    if not isinstance(index, Tensor) or element(index) is not BOOL or updates.ndim:
        raise UnsupportedError("only a mask with one value can depend on the inputs; use np.where")
    return apply(ops.where, index[..., *[None] * (x.ndim - index.ndim)], updates, x)


# Along axes


def _reduced(apply: Apply, operator: Any, x: AnyTensor, axis: Axes, keepdims: bool) -> Any:
    axes = normalized_axes(axis, x.ndim)
    return apply(operator, x, axes, keepdims=int(keepdims), noop_with_empty_axes=int(not axes))


@_method
def _total(
    apply: Apply, result: AnyTensor, x: AnyTensor, axes: Shape, keepdims: bool, divisor: int
) -> Any:
    return _reduced(apply, ops.reduce_sum if divisor == 1 else ops.reduce_mean, x, axes, keepdims)


@_method
def prod(
    apply: Apply, result: AnyTensor, x: AnyTensor, axis: Axes = None, keepdims: bool = False
) -> Any:
    return _reduced(apply, ops.reduce_prod, x._counted(), axis, keepdims)


@_method
def _extreme(
    apply: Apply, result: AnyTensor, x: AnyTensor, which: str, axis: Axes, keepdims: bool
) -> Any:
    return _reduced(apply, ops.reduce_min if which == "min" else ops.reduce_max, x, axis, keepdims)


@_method
def var(apply: Apply, result: AnyTensor, x: AnyTensor, axis: Axes = None, **options: Any) -> Any:
    attributes = {name: int(value) for name, value in options.items()}
    return apply(series.variance, x, axes=normalized_axes(axis, x.ndim), **attributes)


@_method
def std(apply: Apply, result: AnyTensor, x: AnyTensor, axis: Axes = None, **options: Any) -> Any:
    return var(apply, result, x, axis, root=1, **options)


@_method
def cumsum(apply: Apply, result: AnyTensor, x: AnyTensor, axis: int | None = None) -> Any:
    return apply(ops.cum_sum, *x._counted()._along(axis))


@_method
def cumprod(apply: Apply, result: AnyTensor, x: AnyTensor, axis: int | None = None) -> Any:
    return apply(ops.cum_prod, *x._counted()._along(axis))


@_method
def _position_of(
    apply: Apply, result: AnyTensor, x: AnyTensor, which: str, axis: int | None, keepdims: bool
) -> Any:
    found = apply(ops.arg_min if which == "min" else ops.arg_max, *x._along(axis), keepdims=0)
    return _reshaped(apply, found, result.shape)


@_method
def argsort(apply: Apply, result: AnyTensor, x: AnyTensor, axis: int | None = -1) -> Any:
    values, along = x._along(axis)
    return apply(ops.top_k, values, [values.shape[along]], axis=along, largest=0)[1]


@_method
def sort(apply: Apply, result: AnyTensor, x: AnyTensor, axis: int | None = -1) -> Any:
    values, along = x._along(axis)
    return apply(order.sort, values, axis=along)
