"""Steps that the recipes of docs/recipes.md share, in Fractions, and ways to see their last bits.

A recipe's intermediates have 16 or 32 bits more than its result, so ordinary data hardly ever show
how they were rounded. Tests either magnify them, with huge factors in the format `ROOMY`, or put
the result within one of those bits of a rounding boundary.
"""

import math
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise

import numpy as np

import fixtensor as ft
from fixtensor.fixedpoint.formulas.settings import forced_engine
from support import mpfr
from support.operators import Case, check_bits
from support.oracle import each, rounded_raw

FORMATS = (ft.FP16x16, ft.FP8x23, ft.FP64x64)
ROOMY = ft.fixed_format(3, 128)


@lru_cache(maxsize=1 << 14)
def _rounded_function(name, x, bits):
    return Fraction(mpfr.mantissa(name, x, frac_bits=bits), 1 << bits)


def function(name, values, bits):
    """A function of `support.mpfr`, rounded half to even."""
    return each(lambda x: _rounded_function(name, x, bits), values)[()]


def exponentials(values, bits):
    """That of minus infinity is 0."""
    return each(lambda x: Fraction(0) if x == -math.inf else function("exp", x, bits), values)


def gaps(scores, axis):
    """x - max x. A row of nothing but minus infinity is uniform."""
    peaks = scores.max(axis, keepdims=True)
    return each(lambda x, peak: Fraction(0) if x == peak else x - peak, scores, peaks)


def weights(scores, frac_bits, axis=-1):
    """Softmax's exponentials."""
    return exponentials(gaps(scores, axis), frac_bits + 16)


def log_of_weights(scores, frac_bits, axis):
    return function(
        "log", weights(scores, frac_bits, axis).sum(axis, keepdims=True), frac_bits + 16
    )


def softmax(x, axis, fmt):
    e = weights(x, fmt.frac_bits, axis)
    return e / e.sum(axis, keepdims=True)


def softmax_zero(x, axis, fmt):
    x = np.where(x == 0, -math.inf, x)
    return np.where(x == -math.inf, Fraction(0), softmax(x, axis, fmt))


def log_softmax(x, axis, fmt):
    return gaps(x, axis) - log_of_weights(x, fmt.frac_bits, axis)


def layer_normalization(x, scale, bias=0, *, axis, epsilon, fmt, is_centred=True):
    """The result, the mean, and 1 / sqrt(variance + epsilon)."""
    axes = tuple(range(axis % x.ndim, x.ndim))
    n, f, w = math.prod(x.shape[axis:]), fmt.frac_bits, fmt.magnitude_bits
    mean = x.sum(axes, keepdims=True) / n * is_centred
    square = ((x - mean) ** 2).sum(axes, keepdims=True) / n + epsilon
    r = function("sqrt", 1 / (n * n * square), 2 * w - f + 2 + n.bit_length())
    return n * (x - mean) * r * scale + bias, mean, mpfr.values("sqrt", 1 / square)


def normal_tensors(seed, dtype, *shapes):
    generator = np.random.default_rng(seed)
    return [ft.Tensor(generator.standard_normal(shape), dtype) for shape in shapes]


def assert_rounds_from(tensor, values, rounding="half_even"):
    assert tensor.raw.tolist() == rounded_raw(values, tensor.dtype, rounding).tolist()


def assert_bits(row, case, dtype, *roundings):
    """The case has a result, which is that of the row's definition. No kernel is compiled."""
    with forced_engine("interpreted"):
        for rounding in roundings or ["half_even"]:
            assert check_bits(row, case, dtype, rounding)


def amended(case, *inputs, **attributes):
    """The case with other attributes, and with other inputs if any are given."""
    return Case(*inputs or case.inputs, outputs=case.outputs, **case.attributes | attributes)


def astride(outcome, points):
    """Pairs of neighbouring integers whose outcomes differ, found between these points."""
    found = []
    for low, high in pairwise(points):
        if (before := outcome(low)) != outcome(high):
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if outcome(middle) == before else (low, middle)
            found += [low, high]
    assert found, "no outcome differs from another"
    return found
