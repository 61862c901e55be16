"""Matrix products and convolution."""

from collections.abc import Sequence

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.exact import Exact
from fixtensor.fixedpoint.fusion.launch import broadcast_shape
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.ops.arguments import sliding_window
from fixtensor.ops.registry import FIXED, NUMBERS, REALS, ROUNDED_ONCE, operator
from fixtensor.tensor.computing import computed, element, exact, parameter
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["conv", "gemm", "mat_mul", "matmul"]


@operator("MatMul", ROUNDED_ONCE, NUMBERS)
def matmul(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """The matrix product, with NumPy's rules for vectors and batches."""
    element(a, b)
    return a @ b


mat_mul = matmul


@once_per_constant
def _transposed(matrix: Exact) -> Exact:
    return matrix.moved(lambda array: array.T)


def _affine(sums: Exact, alpha: Exact, bias: Exact, beta: Exact) -> Exact:
    return sums * alpha + bias * beta


@operator("Gemm", ROUNDED_ONCE, REALS, since=7)
def gemm(
    a: AnyTensor,
    b: AnyTensor,
    c: AnyTensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> AnyTensor:
    """alpha * a @ b + beta * c, after any transposes."""
    kind = element(a, b, c)
    if a.ndim != 2 or b.ndim != 2:
        raise InvalidValueError(f"Gemm takes two matrices, not shapes {a.shape} and {b.shape}")
    left = _transposed(exact(a)) if transA else exact(a)
    right = _transposed(exact(b)) if transB else exact(b)
    sums = kind.matrix_sums(left, right, current_arithmetic())
    bias = exact(0 if c is None else c)
    if broadcast_shape(sums.shape, bias.shape) != sums.shape:
        raise InvalidValueError(f"a bias of shape {bias.shape} does not fit a product {sums.shape}")
    return computed(_affine, sums, parameter(alpha, a), bias, parameter(beta, a), like=a)


@operator("Conv", ROUNDED_ONCE, FIXED)
def conv(
    x: AnyTensor,
    w: AnyTensor,
    b: AnyTensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> AnyTensor:
    """Correlate x (batch, channels, *sizes) with w (filters, channels / group, *kernel)."""
    kind = element(x, w, b)
    if not (3 <= x.ndim == w.ndim and group > 0 and x.shape[1] == w.shape[1] * group):
        raise InvalidValueError(
            f"weights of shape {w.shape} in {group} group(s) do not fit an input of shape {x.shape}"
        )
    if len(w) % group or (b is not None and b.shape != (len(w),)):
        raise InvalidValueError(f"{len(w)} filters need whole groups, and one bias each")
    if kernel_shape is not None and tuple(kernel_shape) != w.shape[2:]:
        raise InvalidValueError(f"kernel_shape {kernel_shape} is not that of weights {w.shape}")
    window = sliding_window(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    sums = kind.convolution_sums(exact(x), exact(w), window, group, current_arithmetic())
    bias = exact(0) if b is None else exact(b).reshape(len(w), *[1] * (x.ndim - 2))
    return computed(Exact.__add__, sums, bias, like=x)
