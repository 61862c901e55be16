"""The steps of recipes on object arrays of Fractions, with none of fixtensor's code."""

from fractions import Fraction

import numpy as np

import fixtensor as ft
from support import mpfr
from support.oracle import rounded_raw

FORMATS = (ft.FP16x16, ft.FP8x23, ft.FP64x64)


def rationals(values):
    return np.frompyfunc(Fraction, 1, 1)(np.asarray(values, dtype=np.float64).astype(object))


def to_bits(values, bits):
    return np.frompyfunc(lambda x: Fraction(round(x * (1 << bits)), 1 << bits), 1, 1)(values)


def function(name, values, bits):
    """A function of `support.mpfr`, rounded half to even."""
    return to_bits(np.frompyfunc(lambda x: mpfr.value(name, x), 1, 1)(values), bits)


def weights(scores, frac_bits):
    """Softmax's exponentials along the last axis."""
    return function("exp", scores - scores.max(axis=-1, keepdims=True), frac_bits + 16)


def normal_tensors(seed, dtype, *shapes):
    generator = np.random.default_rng(seed)
    return [ft.Tensor(generator.standard_normal(shape), dtype) for shape in shapes]


def assert_rounds_from(tensor, values, rounding="half_even"):
    assert tensor.raw.tolist() == rounded_raw(values, tensor.dtype, rounding).tolist()
