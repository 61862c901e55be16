"""Sums of products and their bias, as an arithmetic takes them."""

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.convolution import convolve
from fixtensor.fixedpoint.exact import Exact
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.window import Window


def matrix_sums(a: Exact, b: Exact, fmt: Format, arithmetic: Arithmetic) -> Exact:
    return a @ b


def convolution_sums(
    images: Exact, weights: Exact, window: Window, groups: int, fmt: Format, arithmetic: Arithmetic
) -> Exact:
    sums = convolve(images.numerator, weights.numerator, window, groups)
    return Exact(sums, images.denominator * weights.denominator)
