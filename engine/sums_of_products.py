"""Sums of products and their bias, as an arithmetic takes them."""

from fixtensor.engine.large_products import convolve, matmul
from fixtensor.fixedpoint.arithmetic import Arithmetic, BiasPlace
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.mantissas.conversion import from_exact
from fixtensor.fixedpoint.mantissas.rounded_products import Factors
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.orion.sums import check_dot_products
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.window import Window


def exact_matrix_sums(a: Exact, b: Exact) -> Exact:
    return a.product_by(matmul, b)


def exact_convolution_sums(images: Exact, weights: Exact, window: Window, groups: int) -> Exact:
    return images.product_by(lambda x, filters: convolve(x, filters, window, groups), weights)


def matrix_sums(a: Exact, b: Exact, fmt: Format, arithmetic: Arithmetic) -> Exact:
    if arithmetic.products == "exact":
        return exact_matrix_sums(a, b)
    factors = Factors.of_matrices(a, b)
    if arithmetic.recipes == "orion":
        check_dot_products(factors, fmt, arithmetic)
    return factors.sum_of_rounded(fmt.frac_bits, arithmetic.rounding)


def convolution_sums(
    images: Exact, weights: Exact, window: Window, groups: int, fmt: Format, arithmetic: Arithmetic
) -> Exact:
    if arithmetic.products == "exact":
        return exact_convolution_sums(images, weights, window, groups)
    factors = Factors.of_convolution(images, weights, window, groups)
    return factors.sum_of_rounded(fmt.frac_bits, arithmetic.rounding)


@once_per_constant
def converted_bias(bias: Exact, place: BiasPlace, fmt: Format, arithmetic: Arithmetic) -> Exact:
    """A model's float bias: a weight like any other, or `wide`, with the bits of a product."""
    if place == "wide":
        return bias.quantized(2 * fmt.frac_bits, arithmetic.conversion)
    return Exact(from_exact(bias, fmt, arithmetic), fmt.one)
