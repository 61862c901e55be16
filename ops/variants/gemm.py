"""Gemm and Conv as Orion and ezkl compute them."""

import math
from typing import Any

from fixtensor.fixedpoint.arithmetic import BiasPlace, arithmetic, current_arithmetic
from fixtensor.fixedpoint.compiler.storage import Shape
from fixtensor.fixedpoint.errors import DomainError, UnsupportedError
from fixtensor.fixedpoint.mantissas.rounded_products import Factors
from fixtensor.fixedpoint.orion.panics import PANIC
from fixtensor.fixedpoint.orion.sums import check_dot_products
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.window import Window
from fixtensor.ops.linalg.matmul import bias_values, check_bias_shape, conv, conv_window, gemm
from fixtensor.ops.variants import replaces, standard
from fixtensor.tensor.operands import element, exact, fixed_format_of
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


def conv_bias_place(x: AnyTensor, w: AnyTensor, **attributes: Any) -> BiasPlace:
    """ezkl turns a convolution with one tap, one group and no padding into a Gemm."""
    window, chosen = conv_window(x, w, **attributes), current_arithmetic()
    may_pad = attributes.get("auto_pad", "").startswith("SAME") and max(window.strides) > 1
    is_padded = may_pad or any(map(any, window.pads))
    is_gemm = math.prod(window.kernel) == attributes.get("group", 1) == 1 and not is_padded
    return chosen.gemm_bias if is_gemm and chosen.recipes == "ezkl" else chosen.conv_bias


@replaces("ezkl", conv)
def _ezkl_conv(x: AnyTensor, w: AnyTensor, b: AnyTensor | Exact | None, **attributes: Any) -> Any:
    with arithmetic(conv_bias=conv_bias_place(x, w, **attributes)):
        return standard(conv)(x, w, b, **attributes)


@replaces("orion", conv)
def _orion_conv(x: AnyTensor, w: AnyTensor, b: AnyTensor | Exact | None, **attributes: Any) -> Any:
    """The bits are the preset's. This adds the panics, and refuses what Orion gets wrong."""
    window, groups = conv_window(x, w, b, **attributes), attributes["group"]
    if max(window.dilations) > 1:
        raise DomainError(f"{PANIC} on a dilation above 1; spread the kernel with zeros instead")
    if any(size < taps for size, taps in zip(x.shape[2:], window.kernel, strict=True)):
        raise DomainError(
            f"{PANIC} on an input of {x.shape[2:]}, smaller than the kernel {window.kernel} before "
            "padding; pad the input first"
        )
    if defect := _misreading(x.shape, window, groups, attributes["auto_pad"]):
        raise UnsupportedError(f"Orion's Conv reads the wrong elements {defect}")

    fmt, chosen = fixed_format_of(x), current_arithmetic()
    start = None
    if b is not None and groups == 1:  # with groups, the bias comes last
        bias = bias_values(b, chosen.conv_bias, x).reshape(len(w), *[1] * (x.ndim - 2))
        start = bias.mantissas(fmt.frac_bits, chosen.rounding)
    factors = Factors.of_convolution(exact(x), exact(w), window, groups)
    check_dot_products(factors, fmt, chosen, dots=w.shape[1], start=start)
    return standard(conv)(x, w, b, **attributes)


def _misreading(shape: Shape, window: Window, groups: int, auto_pad: str) -> str | None:
    """When Orion goes wrong on this convolution, and the remedy; None if it does not."""
    batch, channels, *sizes = shape
    if groups > 1:  # each image and group is convolved alone
        batch, channels = 1, channels // groups
    if auto_pad != "NOTSET":
        return f"with auto_pad={auto_pad}; give the pads"
    if any(max(pads) >= taps for pads, taps in zip(window.pads, window.kernel, strict=True)):
        return "with pads as large as the kernel; pad the input first"
    # It reads row (n, c) from n * batch + c * channels, not from (n * channels + c) * length.
    if len(sizes) == 1 and not (batch in (1, channels * sizes[0]) and channels in (1, sizes[0])):
        return "in one dimension with several rows; add an axis of size 1 and convolve in two"
    if len(sizes) == 3 and sizes[1] != sizes[2]:
        return "in three dimensions if the last two sizes differ; pad the input to make them equal"
    if len(sizes) > 3:
        return "in more than three dimensions; use another arithmetic"
    return None
