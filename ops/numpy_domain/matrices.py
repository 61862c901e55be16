"""Linear algebra, exact until the one rounding at the end."""

import math
from collections.abc import Sequence
from typing import Any

from fixtensor.fixedpoint.errors import InvalidValueError, LinAlgError, UnsupportedError
from fixtensor.fixedpoint.rationals import Exact, elimination
from fixtensor.fixedpoint.rationals.roots import over_root, root, whole_power
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.ops.numpy_domain.inputs import exact_array, fixed_among
from fixtensor.ops.registry import FIXED, NUMPY_DOMAIN, ROUNDED_ONCE, operator
from fixtensor.tensor.creation import full
from fixtensor.tensor.indices import normalized_axes
from fixtensor.tensor.operands import computed, exact, rounded
from fixtensor.tensor.tensor import AnyTensor

_HIGHEST_NORM = 64


def check_square(shape: Shape) -> None:
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise LinAlgError(f"expected square matrices on the last two axes, not shape {shape}")


def _system(a: Any, b: Any) -> tuple[Exact, Exact]:
    matrices, targets = exact_array(a), exact_array(b)
    if min(matrices.ndim, targets.ndim) < 2 or matrices.shape[-2] != targets.shape[-2]:
        raise LinAlgError(
            f"a system needs matrices with as many rows as its right side has, not shapes "
            f"{matrices.shape} and {targets.shape}"
        )
    return matrices, targets


@operator("Solve", ROUNDED_ONCE, FIXED, domain=NUMPY_DOMAIN)
def solve(a: Any, b: Any) -> AnyTensor:
    """The x with a @ x = b, for matrices on the last two axes. A singular one is an error."""
    like, (matrices, targets) = fixed_among(a, b), _system(a, b)
    check_square(matrices.shape)
    return rounded(elimination.solutions(matrices, targets), like)


@operator("LeastSquares", ROUNDED_ONCE, FIXED, domain=NUMPY_DOMAIN)
def least_squares(a: Any, b: Any, *, residuals: int = 0) -> AnyTensor:
    """The shortest x that brings a @ x nearest to b; or each column's sum of squared `residuals`.

    A matrix that lacks full rank is an error.
    """
    find = elimination.squared_residuals if residuals else elimination.least_squares
    return rounded(find(*_system(a, b)), fixed_among(a, b))


@operator("MatrixPower", ROUNDED_ONCE, FIXED, domain=NUMPY_DOMAIN)
def matrix_power(a: AnyTensor, *, n: int) -> AnyTensor:
    """A whole power of each matrix. The power -1 is the inverse."""
    check_square(fixed_among(a).shape)
    identity = elimination.identity(a.shape[-1])
    if not n:
        return full(a.shape, rounded(identity, a))
    powers = elimination.matrix_powers(exact(a), abs(n))
    return rounded(powers if n > 0 else elimination.solutions(powers, identity), a)


@operator("Cholesky", ROUNDED_ONCE, FIXED, domain=NUMPY_DOMAIN)
def cholesky(a: AnyTensor) -> AnyTensor:
    """The lower triangle L with L @ L.T = a. Only the lower triangle of `a` counts."""
    check_square(fixed_among(a).shape)
    if not a.size:
        return a
    return computed(over_root, *elimination.cholesky_factors(exact(a)), a.dtype.frac_bits, like=a)


@operator("Norm", ROUNDED_ONCE, FIXED, domain=NUMPY_DOMAIN)
def norm(x: AnyTensor, *, axes: Sequence[int], order: float) -> AnyTensor:
    """NumPy's norm of vectors along one axis, or of matrices along two. The axes stay."""
    magnitudes, chosen = abs(exact(fixed_among(x))), normalized_axes(axes, x.ndim)
    if len(chosen) not in (1, 2):
        raise InvalidValueError(f"a norm takes one axis or two, not {list(axes)}")
    if len(chosen) == 2 and abs(order) in (1, math.inf):
        summed, compared = chosen if abs(order) == 1 else chosen[::-1]
        magnitudes, chosen = magnitudes.sum((summed,), keepdims=True), (compared,)
    elif len(chosen) == 2:
        raise UnsupportedError(f"a matrix has no norm of order {order:g} here; use 'fro', 1 or inf")
    elif order == 0:
        return rounded(Exact(magnitudes.numerator != 0).sum(chosen, keepdims=True), x)
    elif order in range(1, _HIGHEST_NORM + 1):
        degree = int(order)
        powers = Exact(whole_power(magnitudes.numerator, degree), magnitudes.denominator**degree)
        return rounded(root(powers.sum(chosen, keepdims=True), degree, x.dtype.frac_bits), x)
    elif abs(order) != math.inf:
        raise UnsupportedError(
            f"a vector has no norm of order {order:g} here; use inf, -inf, or a whole number from "
            f"0 to {_HIGHEST_NORM}"
        )
    return rounded(magnitudes.extreme("max" if order > 0 else "min", chosen, keepdims=True), x)
