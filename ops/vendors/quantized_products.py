"""ONNX Runtime's products of quantised matrices. Each contracts integers, then scales the sums."""

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.ops.quantized.arithmetic import centred_product, requantized
from fixtensor.ops.quantized.linear import (
    Scale,
    ZeroPoint,
    along_axis,
    dynamic_quantize_linear,
    exact_codes,
    exact_scales,
)
from fixtensor.ops.registry import FIXED, INTEGERS, MICROSOFT_DOMAIN, ROUNDED_ONCE, operator
from fixtensor.ops.specifications.quantization import QUANTIZED
from fixtensor.ops.specifications.vendors import DYNAMICALLY_QUANTIZED_PRODUCT
from fixtensor.ops.support.biases import check_bias_shape
from fixtensor.ops.support.recipes import format_among, zero_of
from fixtensor.ops.support.weights import transposed
from fixtensor.tensor.operands import computed, element, exact, integers, rounded
from fixtensor.tensor.tensor import AnyTensor, wrap


def _scale_of(sums: Exact, a_scale: Scale, b_scale: Scale, fixed: type[Fixed]) -> Exact:
    """Either scale may be a number, a row or whatever else broadcasts to the sums."""
    left, right = exact_scales(fixed, a_scale, b_scale)
    left = along_axis(left, "a_scale", sums.shape, -1)
    scale: Exact = left * along_axis(right, "b_scale", sums.shape, -1)
    return scale


def _scaled_and_shifted(sums: Exact, scale: Exact, bias: Exact) -> Exact:
    return sums * scale + bias


@operator(
    "MatMulIntegerToFloat",
    ROUNDED_ONCE,
    INTEGERS,
    domain=MICROSOFT_DOMAIN,
    parameters=("a_scale", "b_scale"),
)
def matmul_integer_to_float(
    a: AnyTensor,
    b: AnyTensor,
    a_scale: Scale,
    b_scale: Scale,
    a_zero_point: ZeroPoint = None,
    b_zero_point: ZeroPoint = None,
    bias: AnyTensor | None = None,
    *,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """(a - a_zero_point) @ (b - b_zero_point) times both scales, plus the bias."""
    fixed = format_among(a_scale, b_scale, bias, default=fixed)
    sums = centred_product(a, b, a_zero_point, b_zero_point)
    shift = exact(0 if bias is None else bias)
    check_bias_shape(shift.shape, sums.shape)
    scale = _scale_of(sums, a_scale, b_scale, fixed)
    return computed(_scaled_and_shifted, sums, scale, shift, like=zero_of(fixed))


@operator(
    "DynamicQuantizeMatMul",
    DYNAMICALLY_QUANTIZED_PRODUCT,
    FIXED,
    domain=MICROSOFT_DOMAIN,
    parameters=("b_scale",),
)
def dynamic_quantize_matmul(
    a: AnyTensor,
    b: AnyTensor,
    b_scale: Scale,
    b_zero_point: ZeroPoint = None,
    bias: AnyTensor | None = None,
) -> AnyTensor:
    """Quantise a to span all of its values, and multiply it by a quantised matrix."""
    codes, scale, zero_point = dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero_point, b_zero_point, bias)


def _matrix(codes: AnyTensor, is_transposed: int) -> AnyTensor:
    if codes.ndim != 2:
        raise InvalidValueError(f"QGemm takes matrices, not shape {codes.shape}")
    return wrap(element(codes), transposed(integers(codes))) if is_transposed else codes


@operator(
    "QGemm",
    QUANTIZED,
    INTEGERS,
    domain=MICROSOFT_DOMAIN,
    parameters=("a_scale", "b_scale", "y_scale"),
)
def qgemm(
    a: AnyTensor,
    a_scale: Scale,
    a_zero_point: ZeroPoint,
    b: AnyTensor,
    b_scale: Scale,
    b_zero_point: ZeroPoint,
    c: AnyTensor | None = None,
    y_scale: Scale | None = None,
    y_zero_point: ZeroPoint = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """Gemm of quantised matrices. The integers c have the scale alpha a_scale b_scale."""
    fixed = format_among(a_scale, b_scale, y_scale, default=fixed)
    sums = centred_product(_matrix(a, transA), _matrix(b, transB), a_zero_point, b_zero_point)
    if c is not None:
        check_bias_shape(c.shape, sums.shape)
        sums += exact_codes(c)
    real = sums * (_scale_of(sums, a_scale, b_scale, fixed) * exact_scales(fixed, alpha)[0])
    if y_scale is None:
        return rounded(real, zero_of(fixed))
    return requantized(real, y_scale, y_zero_point, a, fixed)
