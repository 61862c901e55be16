"""Normalisations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint import functions
from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.hints import Hint, make_hint
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose, count_of
from fixtensor.fixedpoint.rationals.window_sums import window_sums
from fixtensor.fixedpoint.recipes import normalization
from fixtensor.fixedpoint.recipes.normalization import Moments, moments
from fixtensor.fixedpoint.shapes import broadcast_shape
from fixtensor.fixedpoint.window import Window
from fixtensor.ops.facts import nans
from fixtensor.ops.facts.factors import SCALE
from fixtensor.ops.facts.hints import Keywords, Values
from fixtensor.ops.facts.samples import KERNEL, ONE, ROW, sample
from fixtensor.ops.registry import FIXED, ROUNDED_ONCE, operator, varies
from fixtensor.ops.specifications.normalization import (
    BATCH_NORMALIZATION,
    LAYER_NORMALIZATION,
    LOCAL_RESPONSE,
    MEAN_VARIANCE_NORMALIZATION,
    RMS_NORMALIZATION,
)
from fixtensor.ops.support.arguments import float32, int_list
from fixtensor.ops.support.images import check_shapes, spatial_sizes
from fixtensor.ops.support.recipes import over_length, over_norm
from fixtensor.tensor.indices import normalized_axes, normalized_axis
from fixtensor.tensor.operands import (
    computed,
    element,
    exact,
    fixed_format_of,
    parameter,
)
from fixtensor.tensor.tensor import AnyTensor

__all__ = [
    "batch_normalization",
    "group_normalization",
    "instance_normalization",
    "layer_normalization",
    "lp_normalization",
    "lrn",
    "mean_variance_normalization",
    "rms_normalization",
]

_EPSILON, _DEVIATION_EPSILON, _LRN_ALPHA = float32(1e-5), float32(1e-9), float32(1e-4)


def _standardize(
    x: AnyTensor,
    statistics: Moments,
    scale: AnyTensor | Exact,
    bias: AnyTensor | None,
    epsilon: float,
) -> AnyTensor:
    element(x, scale, bias)
    weights = exact(scale), exact(0 if bias is None else bias)
    for name, weight in zip(("scale", "bias"), weights, strict=True):
        if broadcast_shape(x.shape, weight.shape) != x.shape:
            raise InvalidValueError(f"a {name} of shape {weight.shape} does not fit {x.shape}")
    factor = normalization.standardizing_factor(
        *statistics, parameter(epsilon, x), fixed_format_of(x)
    )
    is_bounded = is_recorded_for_proofs(factor) and epsilon >= 0
    operands = exact(x), count_of(statistics.terms), statistics.sums, factor, *weights, is_bounded
    return computed(normalization.standardized, *operands, like=x)


def normalized_layer(
    x: AnyTensor,
    scale: AnyTensor | Exact,
    bias: AnyTensor | None,
    axis: int,
    epsilon: float,
    *,
    is_centred: bool = True,
) -> tuple[AnyTensor, Moments]:
    """x, standardised over the axes from `axis` on, and its moments there."""
    fixed_format_of(x)
    axes = tuple(range(normalized_axis(axis, x.ndim), x.ndim))
    statistics = moments(exact(x), axes, is_centred=is_centred)
    return _standardize(x, statistics, scale, bias, epsilon), statistics


def mean_of(statistics: Moments, like: AnyTensor) -> AnyTensor:
    return computed(Exact.__truediv__, statistics.sums, count_of(statistics.terms), like=like)


def inverse_deviation(statistics: Moments, epsilon: float, like: AnyTensor) -> AnyTensor:
    operands = normalization.variance(*statistics), parameter(epsilon, like), like.dtype.frac_bits
    return computed(normalization.over_deviation, Exact(1), *operands, like=like)


@operator(
    "LayerNormalization",
    LAYER_NORMALIZATION,
    FIXED,
    since=17,
    factors=SCALE,
    nans=nans.layer,
)
@sample(ROW, (4,), (4,))
def layer_normalization(
    x: AnyTensor,
    scale: AnyTensor | Exact,
    b: AnyTensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
    outputs: int = 1,
) -> Any:
    """Standardise over the axes from `axis` on.

    Further `outputs` are the mean and 1 / sqrt(variance + epsilon), each rounded once.
    """
    y, statistics = normalized_layer(x, scale, b, axis, epsilon)
    if outputs == 1:
        return y
    if outputs == 2:
        return y, mean_of(statistics, x)
    return y, mean_of(statistics, x), inverse_deviation(statistics, epsilon, x)


@operator("RMSNormalization", RMS_NORMALIZATION, FIXED, since=23, nans=nans.layer, factors=SCALE)
@sample(ROW, (4,))
def rms_normalization(
    x: AnyTensor,
    scale: AnyTensor | Exact,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> AnyTensor:
    """Divide by the root mean square over the axes from `axis` on."""
    return normalized_layer(x, scale, None, axis, epsilon, is_centred=False)[0]


def _channels(x: AnyTensor) -> int:
    spatial_sizes(x, least=0)
    return x.shape[1]


def _standardize_groups(
    x: AnyTensor, scale: AnyTensor | Exact, bias: AnyTensor, groups: int, epsilon: float
) -> AnyTensor:
    """Scale and bias have one element for each channel, or one for each group."""
    channels = _channels(x)
    if groups < 1 or channels % groups:
        raise InvalidValueError(f"{channels} channels do not make {groups} equal groups")
    grouped = x.reshape(x.shape[0], groups, channels // groups, *x.shape[2:])
    statistics = moments(exact(grouped), tuple(range(2, grouped.ndim)))
    shape = groups, scale.shape[0] // groups, *[1] * (x.ndim - 2)
    y = _standardize(grouped, statistics, scale.reshape(*shape), bias.reshape(shape), epsilon)
    return y.reshape(x.shape)


@operator("GroupNormalization", LAYER_NORMALIZATION, FIXED, since=21, factors=SCALE)
@sample((1, 2, 2), (2,), (2,), num_groups=1)
def group_normalization(
    x: AnyTensor,
    scale: AnyTensor | Exact,
    bias: AnyTensor,
    *,
    num_groups: int,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> AnyTensor:
    """Standardise each group of channels of each sample, then scale and shift each channel."""
    check_shapes((_channels(x),), scale=scale, bias=bias)
    return _standardize_groups(x, scale, bias, num_groups, epsilon)


@operator("GroupNormalization", LAYER_NORMALIZATION, FIXED, since=18, factors=SCALE)
def _group_normalization_18(
    x: AnyTensor,
    scale: AnyTensor | Exact,
    bias: AnyTensor,
    *,
    num_groups: int,
    epsilon: float = _EPSILON,
) -> AnyTensor:
    check_shapes((num_groups,), scale=scale, bias=bias)
    return _standardize_groups(x, scale, bias, num_groups, epsilon)


@operator("InstanceNormalization", LAYER_NORMALIZATION, FIXED, since=6, factors=SCALE)
@sample((1, 1, 4), ONE, ONE)
def instance_normalization(
    x: AnyTensor, scale: AnyTensor | Exact, b: AnyTensor, *, epsilon: float = _EPSILON
) -> AnyTensor:
    """Standardise each channel of each sample."""
    return group_normalization(x, scale, b, num_groups=_channels(x), epsilon=epsilon)


@varies
def folded(
    scale: Exact, bias: Exact, mean: Exact, variance: Exact, epsilon: Exact, fmt: Format
) -> tuple[Exact, Exact]:
    """BatchNormalization's gain and offset for each channel."""
    return normalization.gain_and_offset(scale, bias, mean, variance, epsilon, fmt)


def _line(
    x: AnyTensor, scale: Any, b: Any, input_mean: Any, input_var: Any, epsilon: float, spatial: int
) -> tuple[Exact, Exact]:
    element(x, scale, b, input_mean, input_var)
    fmt, mean, variance = fixed_format_of(x), parameter(input_mean, x), parameter(input_var, x)
    shape = (x.shape[1:2] if spatial else x.shape[1:]) or (1,)
    check_shapes(shape, scale=scale, bias=b, input_mean=mean, input_var=variance)
    return folded(exact(scale), exact(b), mean, variance, parameter(epsilon, x), fmt)


def _line_hints(inputs: Values, keywords: Keywords, outputs: Values) -> list[Hint]:
    x, scale, b, mean, variance = inputs
    epsilon, spatial = keywords.get("epsilon", _EPSILON), keywords.get("spatial", 1)
    gain, offset = _line(x, scale, b, mean, variance, epsilon, spatial)
    return [make_hint("line", gain=gain.numerator, offset=offset.numerator)]


def _folded_inputs(arithmetic: Arithmetic) -> tuple[str, ...]:
    """circomlib-ml's users fold all four in floats."""
    statistics = "input_mean", "input_var"
    return ("scale", "b", *statistics) if arithmetic.recipes == "circomlib-ml" else statistics


@operator(
    "BatchNormalization",
    BATCH_NORMALIZATION,
    FIXED,
    since=7,
    parameters=_folded_inputs,
    hints=_line_hints,
    factors=SCALE,
)
@sample((1, 1), ONE, ONE, np.array([0.25], np.float32), np.array([4], np.float32))
def batch_normalization(
    x: AnyTensor,
    scale: AnyTensor | Exact,
    b: AnyTensor,
    input_mean: Any,
    input_var: Any,
    *,
    epsilon: float = _EPSILON,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    outputs: int = 1,
) -> AnyTensor:
    """Standardise each channel by given statistics, which may be arrays and then stay exact."""
    if training_mode or outputs > 1:
        raise UnsupportedError(
            "BatchNormalization in training mode is not supported; export the model for inference"
        )
    line = _line(x, scale, b, input_mean, input_var, epsilon, spatial)
    shape = line[0].shape
    spread = *shape, *[1] * (x.ndim - 1 - len(shape))
    gain, offset = (part.reshape(*spread) for part in line)
    return computed(normalization.on_line, exact(x), gain, offset, like=x)


def _deviations_over(x: Exact, terms: Exact | int, sums: Exact, divisor: Exact) -> Exact:
    return (x - sums / terms) / divisor


@operator("MeanVarianceNormalization", MEAN_VARIANCE_NORMALIZATION, FIXED, since=9)
@sample(KERNEL)
def mean_variance_normalization(
    x: AnyTensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = _DEVIATION_EPSILON
) -> AnyTensor:
    """(x - mean) / (sqrt(variance) + epsilon) over `axes`, or over all if they are empty."""
    frac_bits = fixed_format_of(x).frac_bits
    terms, sums, squares = moments(
        exact(x), normalized_axes(int_list(axes, "axes") or None, x.ndim)
    )
    # |y| <= sqrt(n), and a deviation that is not zero is at least 2^-f / sqrt(2 n).
    bits = 2 * frac_bits + terms.bit_length() + 2
    deviation = normalization.variance(terms, sums, squares).sqrt(bits).quantized(bits)
    divisor = deviation + parameter(epsilon, x)
    return computed(_deviations_over, exact(x), count_of(terms), sums, divisor, like=x)


@operator("LpNormalization", ROUNDED_ONCE, FIXED)
@sample(ROW)
def lp_normalization(x: AnyTensor, *, axis: int = -1, p: int = 2) -> AnyTensor:
    """Divide by the 1-norm or 2-norm along an axis; where that is zero, so is the result."""
    fixed_format_of(x)
    values = exact(x)
    if p not in (1, 2):
        raise InvalidValueError(f"p cannot be {p}; choose 1 or 2")
    powers = abs(values) if p == 1 else values * values
    sums = powers.sum((normalized_axis(axis, x.ndim),), keepdims=True)
    if p == 1:
        return over_norm(Exact.__truediv__, values, choose(sums == 0, 1, sums), like=x)
    return over_length(values, sums, x)


@operator("LRN", LOCAL_RESPONSE, FIXED)
@sample((1, 3, 1, 1), size=3)
def lrn(
    x: AnyTensor, *, size: int, alpha: float = _LRN_ALPHA, beta: float = 0.75, bias: float = 1
) -> AnyTensor:
    """x / (bias + alpha / size * the sum of squares over `size` nearby channels) ^ beta."""
    channels, width, values = _channels(x), fixed_format_of(x).magnitude_bits, exact(x)
    if size < 1:
        raise InvalidValueError(f"size must be at least 1, not {size}")
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    rest = x.ndim - 2
    ones = (1,) * (rest + 1)
    window = Window(
        (before + after + 1, *ones[1:]), ones, ones, ((before, after), *[(0, 0)] * rest)
    )
    base = window_sums(values * values, window) * (parameter(alpha, x) / size) + parameter(bias, x)
    logarithm = functions.approximate("log", base, width + 4 + int(abs(beta)).bit_length())
    # From e^128 on, any x but zero overflows every format.
    exponent = (logarithm * -parameter(beta, x)).minimum(128)
    factor = functions.approximate("exp", exponent, width + 2)
    return computed(Exact.__mul__, values, factor, like=x)
