"""Matrix products and determinants."""

import math

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic, current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.hints import Hint
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.elimination import determinants
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts import factors, nans
from fixtensor.ops.facts.hints import Keywords, Values
from fixtensor.ops.facts.samples import Sample, sample, sample_from
from fixtensor.ops.registry import (
    NUMBERS,
    ORION_DOMAIN,
    REALS,
    ROUNDED_ONCE,
    operator,
)
from fixtensor.ops.support.arguments import checked
from fixtensor.ops.support.biases import bias_values, check_bias_shape, wide_bias_hints, with_bias
from fixtensor.ops.support.images import check_shapes, gathered_rows, index_array
from fixtensor.ops.support.recipes import like_result
from fixtensor.ops.support.weights import matrix_of, matrix_sums, rearranged
from fixtensor.tensor.operands import computed, element, exact, parameter, rounded
from fixtensor.tensor.tensor import AnyTensor, Tensor

__all__ = ["det", "gemm", "grouped_mat_mul", "linear", "mat_mul", "matmul"]


@operator(
    "MatMul",
    ROUNDED_ONCE,
    NUMBERS,
    nans=nans.matrix_product,
    factors=factors.MATRICES,
    takes_coarser=2,
)
@sample((1, 3), (3, 2), has_sums=True)
def matmul(
    a: AnyTensor | Exact, b: AnyTensor | Exact, *, fixed: type[Fixed] | None = None
) -> AnyTensor:
    """The matrix product, with NumPy's rules for vectors and batches."""
    kind = element(like := like_result(fixed, a, b))
    if isinstance(a, Tensor) and isinstance(b, Tensor) and element(a) is element(b) is kind:
        return a @ b
    return rounded(matrix_sums(like, a, b), like)


mat_mul = matmul


def _wide_gemm_bias(arithmetic: Arithmetic) -> tuple[str, ...]:
    return ("c",) if arithmetic.gemm_bias == "wide" else ()


def _bias_hints(inputs: Values, keywords: Keywords, outputs: Values) -> list[Hint]:
    place = current_arithmetic().gemm_bias
    return wide_bias_hints(inputs, place) if place == "wide" else []


def _gemm_sample(attributes: Keywords) -> Sample:
    trans_a, trans_b = attributes.get("transA"), attributes.get("transB")
    shapes = (3, 1) if trans_a else (1, 3), (2, 3) if trans_b else (3, 2), (2,)
    return Sample(shapes, has_sums=not trans_a)


@operator(
    "Gemm",
    ROUNDED_ONCE,
    REALS,
    since=7,
    parameters=_wide_gemm_bias,
    hints=_bias_hints,
    nans=nans.matrix_product,
    factors=factors.MATRICES,
    takes_coarser=2,
)
@sample_from(_gemm_sample)
def gemm(
    a: AnyTensor | Exact,
    b: AnyTensor | Exact,
    c: AnyTensor | Exact | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    fixed: type[Fixed] | None = None,
) -> AnyTensor:
    """alpha * a @ b + beta * c, after any transposes. `a` may be a vector or a batch."""
    like = like_result(fixed, a, b, c)
    if not a.ndim or b.ndim != 2:
        raise InvalidValueError(f"Gemm takes rows and a matrix, not shapes {a.shape} and {b.shape}")
    arithmetic = current_arithmetic()
    sums = matrix_sums(like, matrix_of(a, transA and a.ndim > 1), matrix_of(b, transB))
    bias = bias_values(
        c if beta else None, arithmetic.gemm_bias, a if isinstance(a, Tensor) else like
    )
    check_bias_shape(bias.shape, sums.shape)
    return with_bias(
        sums, parameter(alpha, like), bias, parameter(beta, like), arithmetic.gemm_bias, like
    )


@operator("Det", ROUNDED_ONCE, REALS, since=11)
@sample((2, 2))
def det(x: AnyTensor) -> AnyTensor:
    """The determinant of each matrix on the last two axes."""
    if checked(x).ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise InvalidValueError(f"Det takes square matrices, not shape {x.shape}")
    return rounded(determinants(exact(x)), x)


@operator("linear", ROUNDED_ONCE, REALS, domain=ORION_DOMAIN)
def linear(inputs: AnyTensor, weights: AnyTensor, bias: AnyTensor | None = None) -> AnyTensor:
    """weights @ x + bias, for each vector x along the last axis of `inputs`."""
    if not checked(inputs).ndim:
        raise InvalidValueError("linear takes vectors, not a 0-d tensor")
    *batch, features = inputs.shape
    rows = gemm(inputs.reshape(math.prod(batch), features), checked(weights), bias, transB=1)
    return rows.reshape(*batch, len(weights))


@once_per_constant
def _group_matrix(weights: Exact, group: int, is_transposed: bool) -> Exact:
    return matrix_of(rearranged(weights, lambda x: x[group]), is_transposed)


@operator("GroupedMatMul", ROUNDED_ONCE, REALS, since=29, factors=factors.EXPERTS)
@sample((1, 3), (2, 3, 2), np.array([[1]]), has_sums=True)
def grouped_mat_mul(
    x: AnyTensor,
    weights: AnyTensor | Exact,
    group_indices: AnyTensor,
    bias: AnyTensor | None = None,
    *,
    transB: int = 0,
) -> AnyTensor:
    """y[m, i] = x[m] @ weights[g] + bias[g], where g is group_indices[m, i]."""
    element(x, weights, bias)
    if (x.ndim, weights.ndim) != (2, 3) or weights.shape[2 if transB else 1] != x.shape[1]:
        raise InvalidValueError(f"weights of shape {weights.shape} do not fit an input {x.shape}")
    width, picks = weights.shape[1 if transB else 2], (len(x), *np.shape(group_indices)[-1:])
    groups = index_array(group_indices, "group_indices", picks, weights.shape[0])
    check_shapes((weights.shape[0], width), bias=bias)
    check_size((groups.size, width))

    def products(group: int) -> tuple[Array, AnyTensor]:
        rows = np.flatnonzero(groups == group)
        matrix = _group_matrix(exact(weights), group, bool(transB))
        sums = matrix_sums(x, x[rows // picks[-1]], matrix)
        return rows, computed(
            Exact.__add__, sums, exact(0 if bias is None else bias[group]), like=x
        )

    parts = [products(group) for group in np.unique(groups).tolist()]
    return gathered_rows(parts, (groups.size, width), x).reshape(*picks, width)
