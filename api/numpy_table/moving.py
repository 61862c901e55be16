"""NumPy's functions that make tensors, join them or move their elements."""

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np

from fixtensor import ops
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.shapes import Array
from fixtensor.numpy_table.operands import Meaning, Table, alike
from fixtensor.ops.numpy_domain.elementwise import lerp
from fixtensor.ops.support.arguments import one_of
from fixtensor.tensor.creation import concatenate, even_shares, full, stack
from fixtensor.tensor.tensor import AnyTensor, Tensor

_PADDINGS = ("constant", "edge", "reflect", "symmetric", "wrap")


def _numbered(tensors: list[AnyTensor]) -> tuple[AnyTensor, list[Array]]:
    """All the elements in a row, and each tensor's positions there, for NumPy to rearrange."""
    ends = np.cumsum([x.size for x in tensors])
    places = [np.arange(n - x.size, n).reshape(x.shape) for x, n in zip(tensors, ends, strict=True)]
    return concatenate(tensors, None) if len(tensors) > 1 else tensors[0].flatten(), places


def _as_numpy_moves(function: Meaning) -> Meaning:
    """For a function that only rearranges one array."""
    signature = inspect.signature(function)

    def move(*arguments: Any, **options: Any) -> Any:
        given = signature.bind(*arguments, **options).arguments
        name, source = next(iter(given.items()))
        if "out" in given or not isinstance(source, Tensor):
            raise InvalidTypeError(f"np.{function.__name__} takes integer indices, and no out")
        flat, (places,) = _numbered([source])
        found = function(**given | {name: places})
        return [flat[x] for x in found] if isinstance(found, list) else flat[found]

    return move


def _at_least(rank: int, tensors: Iterable[Any]) -> list[AnyTensor]:
    return [x[(None,) * (rank - x.ndim)] for x in alike(tensors)]


def _hstack(tup: Iterable[Any]) -> AnyTensor:
    parts = _at_least(1, tup)
    return concatenate(parts, int(parts[0].ndim > 1))


def _column_stack(tup: Iterable[Any]) -> AnyTensor:
    return concatenate([x.reshape(x.size, 1) if x.ndim < 2 else x for x in alike(tup)], 1)


def _block(arrays: Any) -> AnyTensor:
    def leaves(value: Any) -> list[Any]:
        return [x for item in value for x in leaves(item)] if type(value) is list else [value]

    def with_places(value: Any) -> Any:
        return list(map(with_places, value)) if type(value) is list else places.pop(0)

    flat, places = _numbered(alike(leaves(arrays)))
    return flat[np.block(with_places(arrays))]


def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    array, fills = alike([array, constant_values])
    margins = np.broadcast_to(pad_width, (array.ndim, 2)).sum(1)
    check_size((array.shape + margins).tolist())
    pad: Any = np.pad
    if one_of(mode, "mode", _PADDINGS) != "constant":
        return _as_numpy_moves(pad)(array, pad_width, mode)
    flat, (places, fill_places) = _numbered([array, fills])
    return flat[pad(places, pad_width, constant_values=fill_places)]


def _diag(v: AnyTensor, k: int = 0) -> AnyTensor:
    if v.ndim == 1:
        check_size([len(v) + abs(k)] * 2)
    flat, (_, places) = _numbered(alike([0, v]))
    return flat[np.diag(places, k)]


def _linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, axis: int = 0
) -> AnyTensor:
    rank = max(np.ndim(start), np.ndim(stop))
    if not isinstance(num, int | np.integer):
        raise InvalidValueError(f"num is a count, not {num!r}")
    values = lerp(start, stop, even_shares(num, endpoint).reshape(num, *[1] * rank))
    return TABLE[np.moveaxis](values, 0, axis) if axis else values


def _take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    if isinstance(indices, Tensor) and isinstance(a, Tensor) and mode == "raise":
        return ops.gather(a.flatten() if axis is None else a, indices, axis or 0)
    return _as_numpy_moves(np.take)(a, indices, axis, mode=mode)


_REARRANGEMENTS = "array_split diagonal flip moveaxis repeat roll split take_along_axis tile"

TABLE: Table = {
    np.zeros_like: lambda a: full(a.shape, 0, a.dtype),
    np.ones_like: lambda a: full(a.shape, 1, a.dtype),
    np.full_like: lambda a, fill_value: full(a.shape, fill_value, a.dtype),
    np.linspace: _linspace,
    np.copy: lambda a: a,
    np.concatenate: lambda arrays, axis=0: concatenate(alike(arrays), axis),
    np.append: lambda arr, values, axis=None: concatenate(alike([arr, values]), axis),
    np.stack: lambda arrays, axis=0: stack(alike(arrays), axis),
    np.vstack: lambda tup: concatenate(_at_least(2, tup)),
    np.hstack: _hstack,
    np.column_stack: _column_stack,
    np.block: _block,
    np.pad: _pad,
    np.diag: _diag,
    np.take: _take,
    np.reshape: lambda a, shape: a.reshape(shape),
    np.ravel: lambda a: a.flatten(),
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.squeeze: lambda a, axis=None: a.squeeze(axis),
    np.swapaxes: lambda a, axis1, axis2: a.swapaxes(axis1, axis2),
    np.expand_dims: lambda a, axis: ops.unsqueeze(a, axis),
    np.broadcast_to: lambda array, shape: full(shape, array),
    np.tril: lambda m, k=0: ops.trilu(m, k, upper=0),
    np.triu: lambda m, k=0: ops.trilu(m, k),
    **{getattr(np, x): _as_numpy_moves(getattr(np, x)) for x in _REARRANGEMENTS.split()},
}
