"""ONNX Runtime's products of real matrices and images."""

from collections.abc import Sequence
from typing import Any

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.ops.facts import factors
from fixtensor.ops.linalg.matmul import gemm
from fixtensor.ops.nn.convolution import conv
from fixtensor.ops.numeric.arithmetic import add
from fixtensor.ops.registry import FIXED, MICROSOFT_DOMAIN, ROUNDED_ONCE, operator
from fixtensor.ops.specifications.vendors import ACTIVATED_PRODUCT
from fixtensor.ops.support.arguments import one_of
from fixtensor.ops.support.recipes import format_among, like_result
from fixtensor.ops.support.weights import matrix_of, matrix_sums, rearranged
from fixtensor.ops.vendors.activations import activated
from fixtensor.tensor.operands import computed, exact, parameter
from fixtensor.tensor.tensor import AnyTensor


@once_per_constant
def _matrices(values: Exact, is_transposed: int, has_rows_first: int) -> Exact:
    if values.ndim < 2:
        return values
    values = rearranged(values, lambda x: moves.move_axis(x, 0, -2)) if has_rows_first else values
    return matrix_of(values, is_transposed)


@operator(
    "FusedMatMul",
    ROUNDED_ONCE,
    FIXED,
    domain=MICROSOFT_DOMAIN,
    factors=factors.MATRICES,
)
def fused_matmul(
    a: AnyTensor | Exact,
    b: AnyTensor | Exact,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> AnyTensor:
    """alpha a @ b. `transBatch` moves the first axis behind the batch axes, before any `trans`."""
    format_among(like := like_result(None, a, b))
    left, right = _matrices(exact(a), transA, transBatchA), _matrices(exact(b), transB, transBatchB)
    return computed(
        Exact.__mul__, matrix_sums(like, left, right), parameter(alpha, like), like=like
    )


@operator("FusedGemm", ACTIVATED_PRODUCT, FIXED, domain=MICROSOFT_DOMAIN, factors=factors.MATRICES)
def fused_gemm(
    a: AnyTensor | Exact,
    b: AnyTensor | Exact,
    c: AnyTensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> AnyTensor:
    """Gemm, whose attributes it takes, and then an activation."""
    y = gemm(a, b, c, **attributes)
    return activated(
        y, activation, alpha=activation_alpha, beta=activation_beta, gamma=activation_gamma
    )


@operator("FusedConv", ACTIVATED_PRODUCT, FIXED, domain=MICROSOFT_DOMAIN, factors=factors.FILTERS)
def fused_conv(
    x: AnyTensor | Exact,
    w: AnyTensor | Exact,
    b: AnyTensor | None = None,
    z: AnyTensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> AnyTensor:
    """Conv, whose attributes it takes, plus z, and then an activation."""
    y = conv(x, w, b, **attributes)
    return activated(y if z is None else add(y, z), activation, *activation_params)


@once_per_constant
def _squared_norms(points: Exact) -> Exact:
    return (points * points).sum((1,))


def _squared_distance(a_squared: Exact, product: Exact, b_squared: Exact) -> Exact:
    return a_squared - product * 2 + b_squared


def _distance(a_squared: Exact, product: Exact, b_squared: Exact, frac_bits: int) -> Exact:
    root: Exact = _squared_distance(a_squared, product, b_squared).sqrt(frac_bits)
    return root


@operator("CDist", ROUNDED_ONCE, FIXED, domain=MICROSOFT_DOMAIN)
def cdist(a: AnyTensor, b: AnyTensor, *, metric: str = "sqeuclidean") -> AnyTensor:
    """The distance from each row of a to each row of b, or its square."""
    fixed = format_among(a, b)
    if (a.ndim, b.ndim) != (2, 2) or a.shape[1] != b.shape[1]:
        raise InvalidValueError(f"shapes {a.shape} and {b.shape} are not rows of equal length")
    left, right = exact(a), exact(b)
    terms = _squared_norms(left)[:, None], left @ _matrices(right, 1, 0), _squared_norms(right)
    if one_of(metric, "metric", ("sqeuclidean", "euclidean")) == "euclidean":
        return computed(_distance, *terms, fixed.frac_bits, like=a)
    return computed(_squared_distance, *terms, like=a)
