"""Random operators, whose results depend on nothing but their arguments."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from fixtensor.fixedpoint import hints
from fixtensor.fixedpoint.arithmetic import Rounding, current_arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.functions import approximate, argument_reduction
from fixtensor.fixedpoint.functions.balls import Ball, Enclosure, unit
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints, forbid
from fixtensor.fixedpoint.integers.reductions import count_at_most
from fixtensor.fixedpoint.integers.scatter import scattered
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import domain_error
from fixtensor.fixedpoint.recipes.softmax import softmax
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.ops.registry import ALL, FIXED, operator
from fixtensor.ops.specifications.random_numbers import BERNOULLI, MULTINOMIAL, NORMAL, UNIFORM
from fixtensor.ops.support.arguments import dtype_of, int_list
from fixtensor.ops.support.recipes import format_among, masked_values, working_bits, zero_of
from fixtensor.tensor.operands import exact, parameter, rounded
from fixtensor.tensor.tensor import AnyTensor, Tensor

__all__ = [
    "bernoulli",
    "multinomial",
    "random_normal",
    "random_normal_like",
    "random_uniform",
    "random_uniform_like",
]

_FEWEST_ESTIMATED = 1 << 12


def random_words(shape: Shape, seed: float, first: int = 0) -> Array:
    """The generator's four words for each element, from number `first` on."""
    key = int(np.float64(seed + 0.0).view(np.uint64))
    generator = np.random.Philox(key=key, counter=first)
    return generator.random_raw(4 * math.prod(shape)).reshape(*shape, 4)


def uniform_fractions(shape: Shape, seed: float) -> tuple[Exact, Exact]:
    """u and v."""
    if min(shape, default=0) < 0:
        raise InvalidValueError(f"a shape cannot have negative sizes, as {list(shape)} has")
    check_size(shape)
    words = Integers(random_words(shape, seed), 64)
    u, v = (_fraction(words[..., i], words[..., i + 1]) for i in (0, 2))
    return u, v


@formula
def _fraction(high: Ints, low: Ints) -> Exact:
    return Exact((high << 64) + low, 1 << 128)


def _format(dtype: Any, fixed: type[Fixed]) -> type[Fixed]:
    chosen = fixed if dtype is None else dtype_of(dtype, fixed)
    if not (isinstance(chosen, type) and issubclass(chosen, Fixed)):
        raise InvalidTypeError(f"random reals need a float type or a format, not {chosen}")
    return chosen


@operator("RandomUniform", UNIFORM, FIXED)
def random_uniform(
    *,
    dtype: Any = None,
    high: float = 1,
    low: float = 0,
    seed: float = 0,
    shape: Sequence[int],
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """Each of the format's values in [low, high) is as likely as any other."""
    like = zero_of(_format(dtype, fixed))
    one = 1 << like.dtype.frac_bits
    first, end = (math.ceil(parameter(bound, like).item() * one) for bound in (low, high))
    if end < first:
        raise InvalidValueError(f"low must not be above high, as {low} is above {high}")
    u, _ = uniform_fractions(int_list(shape, "shape"), seed)
    return rounded(Exact((u * (end - first)).mantissas(0, "floor") + first, one), like)


@operator("RandomUniformLike", UNIFORM, ALL)
def random_uniform_like(
    x: AnyTensor,
    *,
    dtype: Any = None,
    high: float = 1,
    low: float = 0,
    seed: float = 0,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """`random_uniform` in the shape and format of x."""
    fixed = format_among(x, default=fixed)
    return random_uniform(dtype=dtype, high=high, low=low, seed=seed, shape=x.shape, fixed=fixed)


@operator("RandomNormal", NORMAL, FIXED)
def random_normal(
    *,
    dtype: Any = None,
    mean: float = 0,
    scale: float = 1,
    seed: float = 0,
    shape: Sequence[int],
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """Normal values, by the method of Box and Muller."""
    like = zero_of(_format(dtype, fixed))
    u, v = uniform_fractions(int_list(shape, "shape"), seed)
    line, frac_bits = (parameter(scale, like), parameter(mean, like)), like.dtype.frac_bits
    if hints.are_wanted() or math.prod(u.shape) < _FEWEST_ESTIMATED:
        return rounded(_normal(u, v, *line, working_bits(like.dtype)), like)
    rule = frac_bits, current_arithmetic().rounding
    results, is_open = _estimated_normal(u, v, *line, working_bits(like.dtype), *rule)
    places = np.nonzero(is_open.array)
    settled = _normal(u[places], v[places], *line, working_bits(like.dtype)).mantissas(*rule)
    return rounded(Exact(scattered(results, places, settled), 1 << frac_bits), like)


def _normal(u: Exact, v: Exact, scale: Exact, mean: Exact, bits: int) -> Exact:
    radius = (approximate("log", 1 - u, 2 * bits) * -2).sqrt(bits).quantized(bits)
    pi: Fraction = approximate("acos", Exact(Integers.of(-1)), bits).item()
    normal: Exact = radius * approximate("cos", v * (2 * pi), bits) * scale + mean
    return normal


@formula
def _estimated_normal(
    u: Exact, v: Exact, scale: Exact, mean: Exact, bits: int, frac_bits: int, rounding: Rounding
) -> tuple[Ints, Ints]:
    """Round `_normal` from far shorter numbers, and say where that leaves a result open.

    The logarithm's slope is below 2^12 from 2^-12 on. From 2^-8 on, a root moves by at most 16
    times what its square does. A unit of 2^-bits covers each of the recipe's own roundings.
    """
    rest = (1 - u).quantized(bits + 12, "floor")
    square = argument_reduction.log(rest, bits).widened(2 * unit(bits)) * -2
    radius = argument_reduction.sqrt(square.center, bits - 6)
    radius = radius.widened(16 * square.radius + unit(bits))
    cosine = argument_reduction.sine_of_turns(Ball(v, unit(bits)) + Fraction(1, 4), bits - 2)
    ends = Enclosure.around(radius * cosine.widened(unit(bits)) * scale + mean, bits)
    low, high = (
        Exact(end, 2 << bits).mantissas(frac_bits, rounding) for end in (ends.low, ends.high)
    )
    return low, (low != high) | (rest < unit(12)) | (square.center < unit(8))


@operator("RandomNormalLike", NORMAL, ALL)
def random_normal_like(
    x: AnyTensor,
    *,
    dtype: Any = None,
    mean: float = 0,
    scale: float = 1,
    seed: float = 0,
    fixed: type[Fixed] = FP16x16,
) -> AnyTensor:
    """`random_normal` in the shape and format of x."""
    fixed = format_among(x, default=fixed)
    return random_normal(dtype=dtype, mean=mean, scale=scale, seed=seed, shape=x.shape, fixed=fixed)


@operator("Bernoulli", BERNOULLI, FIXED, since=15)
def bernoulli(x: AnyTensor, *, dtype: Any = None, seed: float = 0) -> AnyTensor:
    """1 with the probability x, and else 0."""
    fixed, chances = format_among(x), exact(x)
    forbid(
        (chances < 0) | (chances > 1),
        lambda index: domain_error("Bernoulli", chances.item(index), index),
    )
    u, _ = uniform_fractions(x.shape, seed)
    return Tensor((u < chances).array).astype(fixed if dtype is None else dtype_of(dtype, fixed))


@operator("Multinomial", MULTINOMIAL, FIXED, since=7)
def multinomial(
    x: AnyTensor, *, dtype: Any = np.int32, sample_size: int = 1, seed: float = 0
) -> AnyTensor:
    """For each row of log-probabilities, `sample_size` classes."""
    fixed = format_among(x)
    if x.ndim != 2 or not x.shape[1]:
        raise InvalidValueError(f"expected (batch, classes) with some classes, not shape {x.shape}")
    scores, keep = masked_values(x)
    running = Exact(softmax(scores, (1,), fixed.frac_bits, keep).numerator).cumsum(1)
    u, _ = uniform_fractions((len(x), sample_size), seed)
    marks = (u * running[:, -1:]).mantissas(0, "floor")
    return Tensor(count_at_most(running.numerator, marks)).astype(dtype_of(dtype, fixed))
