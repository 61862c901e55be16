"""Sums of products and their bias, as an arithmetic takes them."""

from collections.abc import Callable
from functools import partial

from fixtensor.engine.large_products import convolve, matmul
from fixtensor.fixedpoint.arithmetic import Arithmetic, BiasPlace
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.mantissas.conversion import from_exact
from fixtensor.fixedpoint.mantissas.rounded_products import Factors
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.orion.sums import check_dot_products
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.recipes import narrowing
from fixtensor.fixedpoint.window import Window


def exact_matrix_sums(a: Exact, b: Exact) -> Exact:
    return a.product_by(matmul, b)


def exact_convolution_sums(images: Exact, weights: Exact, window: Window, groups: int) -> Exact:
    return images.product_by(lambda x, filters: convolve(x, filters, window, groups), weights)


def narrow_matrix_sums(a: Exact, weights: Exact) -> Exact:
    """The weights have been rounded by the same recipe."""
    group = narrowing.group_size(weights.shape[0])
    return _narrow_sums(a, weights, narrowing.row_units, partial(matmul, int32_terms=group))


def narrow_convolution_sums(images: Exact, weights: Exact, window: Window) -> Exact:
    group = narrowing.group_size(weights.shape[1]) * narrowing.taps_together(weights.shape)
    multiply = partial(convolve, window=window, groups=1, int32_terms=group)
    return _narrow_sums(
        images, weights, partial(narrowing.image_units, filters=weights.shape), multiply
    )


def _narrow_sums(
    x: Exact,
    weights: Exact,
    units_of: Callable[[Integers], Integers],
    multiply: Callable[..., Integers],
) -> Exact:
    def sums(values: Integers, others: Integers) -> Integers:
        if 0 in values.shape:
            return multiply(values, others, int32_terms=0)
        units = units_of(values)
        if is_recorded_for_proofs(values):
            return multiply(narrowing.nearest_multiple(values, units), others, int32_terms=0)
        return multiply(narrowing.in_units(values, units), others) * units

    return x.product_by(sums, weights)


def matrix_sums(a: Exact, b: Exact, fmt: Format, arithmetic: Arithmetic) -> Exact:
    if arithmetic.products != "rounded":
        return exact_matrix_sums(a, b)
    factors = Factors.of_matrices(a, b)
    if arithmetic.recipes == "orion":
        check_dot_products(factors, fmt, arithmetic)
    return factors.sum_of_rounded(fmt.frac_bits, arithmetic.rounding)


def convolution_sums(
    images: Exact, weights: Exact, window: Window, groups: int, fmt: Format, arithmetic: Arithmetic
) -> Exact:
    if arithmetic.products != "rounded":
        return exact_convolution_sums(images, weights, window, groups)
    factors = Factors.of_convolution(images, weights, window, groups)
    return factors.sum_of_rounded(fmt.frac_bits, arithmetic.rounding)


@once_per_constant
def converted_bias(bias: Exact, place: BiasPlace, fmt: Format, arithmetic: Arithmetic) -> Exact:
    """A model's float bias: a weight like any other, or `wide`, with the bits of a product."""
    if place == "wide":
        return bias.quantized(2 * fmt.frac_bits, arithmetic.conversion)
    return Exact(from_exact(bias, fmt, arithmetic), fmt.one)
