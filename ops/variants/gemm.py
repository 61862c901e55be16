"""Gemm as Orion and ezkl compute it."""

from typing import Any

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.ops.linalg.matmul import gemm
from fixtensor.ops.support.biases import check_bias_shape
from fixtensor.ops.variants import replaces, standard
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, Tensor


@replaces("ezkl", gemm)
@replaces("orion", gemm)
def _gemm(
    a: AnyTensor, b: AnyTensor, c: Any, *, alpha: float, beta: float, **transposes: int
) -> Any:
    """In both tools Gemm is a MatMul, two Muls and an Add, each with a result in the format."""
    if current_arithmetic().gemm_bias != "after":
        return standard(gemm)(a, b, c, alpha=alpha, beta=beta, **transposes)

    def scaled(values: AnyTensor, factor: float) -> AnyTensor:
        return values if factor == 1 else values * Tensor(factor, a.dtype)

    element(a, c)
    product = scaled(standard(gemm)(a, b, **transposes), alpha)
    if c is None:
        return product
    check_bias_shape(c.shape, product.shape)
    return product + scaled(c, beta)
