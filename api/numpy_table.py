"""What NumPy's functions and ufuncs mean in fixed point. Those not listed refuse tensors.

Each entry keeps NumPy's names for its parameters. One that NumPy has in another position is taken
by keyword alone.
"""

import inspect
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import fixtensor as ft  # ft.ops is imported only when it is first used
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.tensor.creation import concatenate, full, stack
from fixtensor.tensor.numpy_protocol import MEANINGS
from fixtensor.tensor.operands import binary, element
from fixtensor.tensor.tensor import AnyTensor, Tensor

Meaning = Callable[..., Any]


def _alike(values: Iterable[Any]) -> list[AnyTensor]:
    """Numbers and integer arrays take the type of the tensors beside them, as in operators."""
    values = list(values)
    like = next((x for x in values if isinstance(x, Tensor)), None)
    if like is None:
        raise InvalidTypeError("these numbers have no format; make one of them a Tensor")
    for value in values:
        if like._operand(value) is NotImplemented:
            raise InvalidTypeError(f"cannot mix a tensor and {type(value).__name__}")
    return [x if isinstance(x, Tensor) else Tensor(x, element(like)) for x in values]


def _truths(values: Any) -> AnyTensor:
    return values.astype(bool) if isinstance(values, Tensor) else Tensor(np.asarray(values, bool))


def _operator(name: str, reflection: str = "") -> Meaning:
    """The tensor's own method, since Python's operator on an array would come back to NumPy."""
    mirrored = reflection or f"r{name}"
    return lambda a, b: (
        getattr(a, f"__{name}__")(b) if isinstance(a, Tensor) else getattr(b, f"__{mirrored}__")(a)
    )


def _reduction(name: str) -> Meaning:
    return lambda a, axis=None, *, keepdims=False: getattr(a, name)(axis, keepdims)


def _spread(name: str) -> Meaning:
    return lambda a, axis=None, *, ddof=0, keepdims=False: getattr(a, name)(
        axis, ddof=ddof, keepdims=keepdims
    )


def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return tuple(map(Tensor, np.nonzero(_truths(condition).raw)))
    return ft.ops.where(_truths(condition), *_alike(choices))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    bounds = min if a_min is None else a_min, max if a_max is None else a_max
    return _alike([a, *(x for x in bounds if isinstance(x, Tensor))])[0].clip(*bounds)


def _dot(a: Any, b: Any) -> Any:
    a, b = _alike([a, b])
    if b.ndim > 2:
        raise InvalidValueError("np.dot takes at most a matrix second; use @ or np.einsum")
    return a @ b if a.ndim and b.ndim else a * b


def _at_least(rank: int, tensors: Iterable[Any]) -> list[AnyTensor]:
    return [x[(None,) * (rank - x.ndim)] for x in _alike(tensors)]


def _hstack(tup: Iterable[Any]) -> AnyTensor:
    parts = _at_least(1, tup)
    return concatenate(parts, int(parts[0].ndim > 1))


def _as_numpy_moves(function: Meaning) -> Meaning:
    """For a function that only rearranges one array: NumPy rearranges the elements' positions."""

    def move(*arguments: Any, **options: Any) -> Any:
        given = inspect.signature(function).bind(*arguments, **options).arguments
        name, source = next(iter(given.items()))
        if "out" in given or not isinstance(source, Tensor):
            raise InvalidTypeError(f"np.{function.__name__} takes integer indices, and no out")
        found = function(**given | {name: np.arange(source.size).reshape(source.shape)})
        flat = source.flatten()
        return [flat[x] for x in found] if isinstance(found, list) else flat[found]

    return move


_METHODS = """ceil floor sign reciprocal sqrt exp exp2 expm1 log log2 log10 log1p abs
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"""
_REDUCTIONS = "sum mean prod min max argmin argmax"
_REARRANGEMENTS = "array_split diagonal flip moveaxis repeat roll split take take_along_axis tile"

_TABLE: dict[Any, Meaning] = {
    # Ufuncs
    **{getattr(np, name): operator.methodcaller(name) for name in _METHODS.split()},
    np.fabs: abs,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.invert: operator.invert,
    np.rint: Tensor.round,
    np.trunc: lambda x: x.abs().floor() * x.sign(),
    np.square: lambda x: x * x,
    np.add: _operator("add"),
    np.subtract: _operator("sub"),
    np.multiply: _operator("mul"),
    np.divide: _operator("truediv"),
    np.floor_divide: _operator("floordiv"),
    np.remainder: _operator("mod"),
    np.power: _operator("pow"),
    np.bitwise_and: _operator("and"),
    np.bitwise_or: _operator("or"),
    np.bitwise_xor: _operator("xor"),
    np.less: _operator("lt", "gt"),
    np.less_equal: _operator("le", "ge"),
    np.greater: _operator("gt", "lt"),
    np.greater_equal: _operator("ge", "le"),
    np.equal: _operator("eq", "eq"),
    np.not_equal: _operator("ne", "ne"),
    np.matmul: lambda a, b: operator.matmul(*_alike([a, b])),
    np.fmod: lambda a, b: binary("fmod", a, b),
    np.minimum: lambda a, b: binary("min", a, b),
    np.maximum: lambda a, b: binary("max", a, b),
    np.logical_and: lambda a, b: _truths(a) & _truths(b),
    np.logical_or: lambda a, b: _truths(a) | _truths(b),
    np.logical_xor: lambda a, b: _truths(a) ^ _truths(b),
    np.logical_not: lambda x: ~_truths(x),
    np.isnan: lambda x: ft.ops.is_nan(x),
    np.isinf: lambda x: ft.ops.is_inf(x),
    np.isfinite: lambda x: ~(ft.ops.is_nan(x) | ft.ops.is_inf(x)),
    # Reductions and order
    **{getattr(np, x): _reduction(x) for x in _REDUCTIONS.split()},
    np.amin: _reduction("min"),
    np.amax: _reduction("max"),
    np.var: _spread("var"),
    np.std: _spread("std"),
    np.all: lambda a, axis=None, *, keepdims=False: (~_truths(a)).sum(axis, keepdims) == 0,
    np.any: lambda a, axis=None, *, keepdims=False: _truths(a).sum(axis, keepdims) > 0,
    np.cumsum: lambda a, axis=None: a.cumsum(axis),
    np.sort: lambda a, axis=-1, kind=None, *, stable=None: a.sort(axis),
    np.argsort: lambda a, axis=-1, kind=None, *, stable=None: a.argsort(axis),
    np.nonzero: lambda a: _where(a),
    np.array_equal: lambda a1, a2: np.shape(a1) == np.shape(a2) and (a1 == a2).all(),
    # Elementwise work and products
    np.where: _where,
    np.clip: _clip,
    np.round: lambda a: a.round(),
    np.dot: _dot,
    np.outer: lambda a, b: _dot(np.reshape(a, (-1, 1)), np.reshape(b, (1, -1))),
    np.einsum: lambda subscripts, *operands: ft.ops.einsum(*_alike(operands), equation=subscripts),
    # Making and moving
    np.zeros_like: lambda a: full(a.shape, 0, a.dtype),
    np.ones_like: lambda a: full(a.shape, 1, a.dtype),
    np.full_like: lambda a, fill_value: full(a.shape, fill_value, a.dtype),
    np.copy: lambda a: a,
    np.concatenate: lambda arrays, axis=0: concatenate(_alike(arrays), axis),
    np.stack: lambda arrays, axis=0: stack(_alike(arrays), axis),
    np.vstack: lambda tup: concatenate(_at_least(2, tup)),
    np.hstack: _hstack,
    np.reshape: lambda a, shape: a.reshape(shape),
    np.ravel: lambda a: a.flatten(),
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.squeeze: lambda a, axis=None: a.squeeze(axis),
    np.swapaxes: lambda a, axis1, axis2: a.swapaxes(axis1, axis2),
    np.expand_dims: lambda a, axis: ft.ops.unsqueeze(a, axis),
    np.broadcast_to: lambda array, shape: full(shape, array),
    np.tril: lambda m, k=0: ft.ops.trilu(m, k, upper=0),
    np.triu: lambda m, k=0: ft.ops.trilu(m, k),
    **{getattr(np, x): _as_numpy_moves(getattr(np, x)) for x in _REARRANGEMENTS.split()},
}


def register() -> None:
    MEANINGS.update(_TABLE)
