"""NumPy's products, and its linear algebra."""

import math
import operator
from typing import Any

import numpy as np

from fixtensor import ops
from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError, LinAlgError, UnsupportedError
from fixtensor.fixedpoint.formats import WIDEST
from fixtensor.fixedpoint.scalar import fixed_format
from fixtensor.numpy_table.operands import Table, alike, shaped
from fixtensor.ops.numpy_domain import matrices
from fixtensor.tensor.creation import stack, zeros
from fixtensor.tensor.dtypes import COMPLEX
from fixtensor.tensor.indices import normalized_axes, normalized_axis
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, Tensor


def _outer(a: Any, b: Any) -> AnyTensor:
    a, b = alike([a, b])
    product: AnyTensor = a.reshape(a.size, 1) @ b.reshape(1, b.size)
    return product


def _tensordot(a: Any, b: Any, axes: Any = 2) -> AnyTensor:
    left, right = alike([a, b])
    given = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    first, second = (
        normalized_axes(list(np.atleast_1d(chosen)), x.ndim)
        for chosen, x in zip(given, (left, right), strict=True)
    )
    if (sizes := [left.shape[i] for i in first]) != [right.shape[i] for i in second]:
        raise InvalidValueError(
            f"the axes {first} of shape {left.shape} do not match {second} of {right.shape}"
        )
    rows = moves.move_axes(left, first, range(-len(first), 0))
    columns = moves.move_axes(right, second, range(len(second)))
    kept, terms = (
        (rows.shape[: left.ndim - len(first)], columns.shape[len(second) :]),
        math.prod(sizes),
    )
    sums = rows.reshape(math.prod(kept[0]), terms) @ columns.reshape(terms, math.prod(kept[1]))
    return sums.reshape(kept[0] + kept[1])


def _inner(a: Any, b: Any) -> AnyTensor:
    return _tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else Tensor.dot(*alike([a, b]))


def _cross(a: Any, b: Any, *, axis: int = -1) -> AnyTensor:
    u, v = (moves.move_axis(x, normalized_axis(axis, x.ndim), -1) for x in alike([a, b]))
    if (u.shape[-1], v.shape[-1]) != (3, 3):
        raise InvalidValueError(
            f"np.cross takes vectors of 3, not of {u.shape[-1]} and {v.shape[-1]}"
        )
    following, preceding = [1, 2, 0], [2, 0, 1]
    rows = stack([u[..., following], -u[..., preceding]], -1)[..., None, :]
    columns = stack([v[..., preceding], v[..., following]], -1)[..., None]
    return moves.move_axis((rows @ columns)[..., 0, 0], -1, axis)


def _solve(a: Any, b: Any) -> AnyTensor:
    if np.ndim(b) == 1:
        return matrices.solve(a, shaped(b, len(b), 1))[..., 0]
    return matrices.solve(a, b)


def _lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[AnyTensor, AnyTensor, int, None]:
    """The rank is exact, so `rcond` has no part. Squares soon overflow, so they get 128 bits."""
    if np.ndim(a) != 2 or np.ndim(b) not in (1, 2):
        raise LinAlgError("np.linalg.lstsq takes a matrix, and a vector or a matrix")
    (rows, width), columns = np.shape(a), shaped(b, len(b), 1) if np.ndim(b) == 1 else b
    x = matrices.least_squares(a, columns)
    wide = fixed_format(x.dtype.frac_bits, WIDEST)
    residuals = zeros(0, wide)
    if rows > width:
        sides = [side.astype(wide) if isinstance(side, Tensor) else side for side in (a, columns)]
        residuals = matrices.least_squares(*sides, residuals=1)
    return x[:, 0] if np.ndim(b) == 1 else x, residuals, min(rows, width), None


def _det(a: AnyTensor) -> AnyTensor:
    matrices.check_square(a.shape)
    return ops.det(a)


def _cholesky(a: AnyTensor, *, upper: bool = False) -> AnyTensor:
    matrices.check_square(a.shape)
    return matrices.cholesky(a.swapaxes(-1, -2)).swapaxes(-1, -2) if upper else matrices.cholesky(a)


def _norm(x: AnyTensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> AnyTensor:
    axes = normalized_axes(axis, x.ndim)
    if ord is None or (ord, len(axes)) in [(2, 1), ("fro", 2)]:
        norms = ops.reduce_l2(x, axes, keepdims=int(keepdims), noop_with_empty_axes=1)
        return ops.real(norms) if element(x) is COMPLEX else norms
    if isinstance(ord, str):
        raise UnsupportedError(f"there is no norm {ord!r} along {len(axes)} axes here")
    norms = matrices.norm(x, axes=axes, order=float(ord))
    return norms if keepdims else norms.squeeze(axes)


TABLE: Table = {
    np.matmul: lambda a, b: operator.matmul(*alike([a, b])),
    np.dot: lambda a, b: Tensor.dot(*alike([a, b])),
    np.inner: _inner,
    np.outer: _outer,
    np.tensordot: _tensordot,
    np.cross: _cross,
    np.einsum: lambda subscripts, *operands: ops.einsum(*alike(operands), equation=subscripts),
    np.trace: lambda a, offset=0, axis1=0, axis2=1: np.diagonal(a, offset, axis1, axis2).sum(-1),
    np.linalg.solve: _solve,
    np.linalg.inv: lambda a: matrices.matrix_power(a, n=-1),
    np.linalg.det: _det,
    np.linalg.norm: _norm,
    np.linalg.matrix_power: lambda a, n: matrices.matrix_power(a, n=operator.index(n)),
    np.linalg.lstsq: _lstsq,
    np.linalg.cholesky: _cholesky,
}
