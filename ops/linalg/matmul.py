"""Matrix products and convolution."""

from collections.abc import Sequence

from fixtensor.fixedpoint.arithmetic import Arithmetic, BiasPlace, current_arithmetic
from fixtensor.fixedpoint.compiler.cpu.launch import broadcast_shape
from fixtensor.fixedpoint.compiler.storage import Shape
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.mantissas.fitting import unbounded
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.operations.sums_of_products import converted_bias
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.window import Window
from fixtensor.ops.registry import FIXED, NUMBERS, REALS, ROUNDED_ONCE, operator
from fixtensor.ops.support.arguments import sliding_window
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.operands import computed, element, exact, fixed_format_of, parameter
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["conv", "gemm", "mat_mul", "matmul"]


@operator("MatMul", ROUNDED_ONCE, NUMBERS)
def matmul(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """The matrix product, with NumPy's rules for vectors and batches."""
    element(a, b)
    return a @ b


mat_mul = matmul


@once_per_constant
def transposed(matrix: Integers) -> Integers:
    return matrix.moved(lambda array: array.mT)


def _matrix(tensor: AnyTensor, is_transposed: int) -> Exact:
    values = exact(tensor)
    return Exact(transposed(values.numerator), values.denominator) if is_transposed else values


def _affine(sums: Exact, alpha: Exact, bias: Exact, beta: Exact) -> Exact:
    return sums * alpha + bias * beta


def bias_values(bias: AnyTensor | Exact | None, place: BiasPlace, like: AnyTensor) -> Exact:
    """A bias as it enters its sum. A model's constant arrives unrounded, since it may be `wide`."""
    if isinstance(bias, Exact):
        return converted_bias(bias, place, fixed_format_of(like), current_arithmetic())
    return exact(0 if bias is None else bias)


def check_bias_shape(bias: Shape, product: Shape) -> None:
    if broadcast_shape(product, bias) != product:
        raise InvalidValueError(f"a bias of shape {bias} does not fit a product {product}")


def _biased(
    sums: Exact, alpha: Exact, bias: Exact, beta: Exact, place: BiasPlace, like: AnyTensor
) -> AnyTensor:
    if place != "after" or not isinstance(kind := element(like), FixedElement):
        return computed(_affine, sums, alpha, bias, beta, like=like)
    fmt, rounding = kind.format, current_arithmetic().rounding
    terms = [
        Exact(unbounded(Exact.__mul__, factors, fmt.frac_bits, rounding), fmt.one)
        for factors in ((sums, alpha), (bias, beta))
    ]
    return computed(Exact.__add__, *terms, like=like)


def _wide_gemm_bias(arithmetic: Arithmetic) -> tuple[str, ...]:
    return ("c",) if arithmetic.gemm_bias == "wide" else ()


def _wide_conv_bias(arithmetic: Arithmetic) -> tuple[str, ...]:
    return ("b",) if arithmetic.conv_bias == "wide" else ()


@operator("Gemm", ROUNDED_ONCE, REALS, since=7, parameters=_wide_gemm_bias)
def gemm(
    a: AnyTensor,
    b: AnyTensor,
    c: AnyTensor | Exact | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> AnyTensor:
    """alpha * a @ b + beta * c, after any transposes. `a` may be a vector or a batch."""
    kind = element(a, b, c)
    if not a.ndim or b.ndim != 2:
        raise InvalidValueError(f"Gemm takes rows and a matrix, not shapes {a.shape} and {b.shape}")
    left, right = _matrix(a, transA and a.ndim > 1), _matrix(b, transB)
    arithmetic = current_arithmetic()
    sums = kind.matrix_sums(left, right, arithmetic)
    bias = bias_values(c if beta else None, arithmetic.gemm_bias, a)
    check_bias_shape(bias.shape, sums.shape)
    return _biased(sums, parameter(alpha, a), bias, parameter(beta, a), arithmetic.gemm_bias, a)


@operator("Conv", ROUNDED_ONCE, FIXED, parameters=_wide_conv_bias)
def conv(
    x: AnyTensor,
    w: AnyTensor,
    b: AnyTensor | Exact | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> AnyTensor:
    """Correlate x (batch, channels, *sizes) with w (filters, channels / group, *kernel)."""
    window = conv_window(x, w, b, auto_pad, dilations, group, kernel_shape, pads, strides)
    arithmetic, one = current_arithmetic(), exact(1)
    sums = element(x).convolution_sums(exact(x), exact(w), window, group, arithmetic)
    bias = bias_values(b, arithmetic.conv_bias, x)
    if b is not None:
        bias = bias.reshape(len(w), *[1] * (x.ndim - 2))
    return _biased(sums, one, bias, one, arithmetic.conv_bias, x)


def conv_window(
    x: AnyTensor,
    w: AnyTensor,
    b: AnyTensor | Exact | None = None,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Window:
    """Check Conv's arguments, and return the window that they describe."""
    element(x, w, b)
    if not (3 <= x.ndim == w.ndim and group > 0 and x.shape[1] == w.shape[1] * group):
        raise InvalidValueError(
            f"weights of shape {w.shape} in {group} group(s) do not fit an input of shape {x.shape}"
        )
    if len(w) % group or (b is not None and b.shape != (len(w),)):
        raise InvalidValueError(f"{len(w)} filters need whole groups, and one bias each")
    if kernel_shape is not None and tuple(kernel_shape) != w.shape[2:]:
        raise InvalidValueError(f"kernel_shape {kernel_shape} is not that of weights {w.shape}")
    return sliding_window(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
