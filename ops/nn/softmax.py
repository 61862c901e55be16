"""Softmax and its relatives, which give minus infinity no weight."""

import math

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.functions import elementary
from fixtensor.fixedpoint.functions.correct_rounding import rounded_function
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.reductions import extreme, running_total
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.mantissas.infinities import with_infinities
from fixtensor.fixedpoint.program.recording import named
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.recipes import softmax as softmaxes
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.ops.facts import nans
from fixtensor.ops.facts.discards import Discards
from fixtensor.ops.facts.samples import ROW, sample
from fixtensor.ops.numeric.reductions import kept_shape, reduction
from fixtensor.ops.registry import EXACT, FIXED, ORION_DOMAIN, ROUNDED_ONCE, operator
from fixtensor.ops.specifications.softmaxes import LOG_CUM_SUM_EXP, LOG_SOFTMAX, SOFTMAX
from fixtensor.ops.support.arguments import checked
from fixtensor.ops.support.plans import planned
from fixtensor.ops.support.recipes import like_result, masked_values
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import (
    computed,
    element,
    exact,
    fixed_format_of,
    integers,
    mantissas,
    rounded,
)
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

__all__ = [
    "hardmax",
    "log_cum_sum_exp",
    "log_softmax",
    "logsoftmax",
    "reduce_log_sum",
    "reduce_log_sum_exp",
    "softmax",
    "softmax_zero",
]


def _one_axis(x: AnyTensor, axis: int) -> Shape:
    return (normalized_axis(axis, checked(x).ndim),)


def _axes_from(x: AnyTensor, axis: int) -> Shape:
    """Before opset 13, all axes from `axis` on form one row."""
    return tuple(range(_one_axis(x, axis)[0], x.ndim))


def _zero_unless(keep: Ints, value: Exact) -> Exact:
    return choose(keep, value, 0)


def _rounded_logarithms(value: Exact, is_finite: Integers | None, like: AnyTensor) -> AnyTensor:
    """Minus infinity, the logarithm of no weight, goes wherever the mask is false."""
    if is_finite is None:
        return rounded(value, like)
    finite = mantissas(computed(_zero_unless, is_finite, value, like=like))
    return wrap(element(like), with_infinities(finite, is_finite - 1, fixed_format_of(like)))


@planned
def _softmax(x: AnyTensor, axes: Shape, fixed: type[Fixed] | None) -> AnyTensor:
    (scores, keep), like = masked_values(x), like_result(fixed, x)
    if not x.size:
        return x.astype(like.dtype)
    weights, sums = softmaxes.weights_and_sums(scores, axes, like.dtype.frac_bits, keep)
    return computed(softmaxes.share, weights, sums, like=like)


@operator(
    "Softmax",
    SOFTMAX,
    FIXED,
    since=13,
    discards=Discards.INFINITE,
    nans=nans.softmax,
    takes_coarser=1,
)
@sample(ROW)
def softmax(x: AnyTensor, *, axis: int = -1, fixed: type[Fixed] | None = None) -> AnyTensor:
    """exp(x) / sum(exp(x)) along an axis. A row of nothing but minus infinity is uniform."""
    return _softmax(x, _one_axis(x, axis), fixed)


@operator(
    "Softmax",
    SOFTMAX,
    FIXED,
    discards=Discards.INFINITE,
    nans=nans.flattened_softmax,
    takes_coarser=1,
)
def softmax_1(x: AnyTensor, *, axis: int = 1, fixed: type[Fixed] | None = None) -> AnyTensor:
    return _softmax(x, _axes_from(x, axis), fixed)


@operator("softmax_zero", SOFTMAX, FIXED, domain=ORION_DOMAIN)
def softmax_zero(x: AnyTensor, axis: int = -1) -> AnyTensor:
    """A softmax that leaves out the zeros, which stay zero."""
    scores, _ = masked_values(x)
    keep = scores != 0  # minus infinity has become zero too
    shares = softmaxes.softmax(scores, _one_axis(x, axis), x.dtype.frac_bits, keep)
    return computed(_zero_unless, keep, shares, like=x)


@planned
def _log_softmax(x: AnyTensor, axes: Shape) -> AnyTensor:
    scores, keep = masked_values(x)
    value = softmaxes.log_softmax(scores, axes, x.dtype.frac_bits, keep)
    if keep is None:
        return rounded(value, x)
    any_finite = named("any_finite", extreme("max", keep, axes, keepdims=True))
    return _rounded_logarithms(value, _has_weight(keep, any_finite), x)


@formula
def _has_weight(is_finite: Ints, any_finite: Ints) -> Ints:
    """A row that is all masked is uniform, and so finite."""
    return named("has_weight", is_finite == any_finite)


@operator("LogSoftmax", LOG_SOFTMAX, FIXED, since=13, nans=nans.softmax)
@sample(ROW)
def log_softmax(x: AnyTensor, *, axis: int = -1) -> AnyTensor:
    """The logarithm of softmax, without its underflow."""
    return _log_softmax(x, _one_axis(x, axis))


@operator("LogSoftmax", LOG_SOFTMAX, FIXED, nans=nans.flattened_softmax)
def log_softmax_1(x: AnyTensor, *, axis: int = 1) -> AnyTensor:
    return _log_softmax(x, _axes_from(x, axis))


logsoftmax = log_softmax


@operator("Hardmax", EXACT, FIXED, since=13)
@sample(ROW)
def hardmax(x: AnyTensor, *, axis: int = -1) -> AnyTensor:
    """1 at the first maximum along an axis, and 0 elsewhere."""
    (axis,) = _one_axis(x, axis)
    if not x.size:
        return x
    first = integers(x.argmax(axis, keepdims=True))
    return rounded(Exact(first == moves.coordinates(x.shape, axis)), x)


@operator("Hardmax", EXACT, FIXED)
def hardmax_1(x: AnyTensor, *, axis: int = 1) -> AnyTensor:
    (axis,) = _one_axis(x, axis)
    return hardmax(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))).reshape(x.shape)


def _logarithm_of_nothing(x: AnyTensor, axes: Shape) -> AnyTensor:
    check_size(shape := kept_shape(x, axes))
    return Tensor(np.full(shape, -math.inf), x.dtype)


@reduction("ReduceLogSum", ROUNDED_ONCE, FIXED, has_sums=True)
def reduce_log_sum(x: AnyTensor, axes: Shape) -> AnyTensor:
    """log(sum(x)); the sum need not fit. No elements at all give minus infinity."""
    fmt = fixed_format_of(x)
    if not x.size:
        return _logarithm_of_nothing(x, axes)
    sums = exact(x).sum(axes, keepdims=True)
    return wrap(element(x), rounded_function(elementary.log, (sums,), fmt, current_arithmetic()))


@reduction("ReduceLogSumExp", LOG_SOFTMAX, FIXED, discards=Discards.INFINITE)
def reduce_log_sum_exp(x: AnyTensor, axes: Shape) -> AnyTensor:
    """log(sum(exp(x))). No elements but minus infinity give minus infinity."""
    scores, keep = masked_values(x)
    if not x.size:
        return _logarithm_of_nothing(x, axes)
    value = softmaxes.log_sum_exp(scores, axes, x.dtype.frac_bits, keep)
    is_finite = None if keep is None else extreme("max", keep, axes, keepdims=True)
    return _rounded_logarithms(value, is_finite, x)


@operator("LogCumSumExp", LOG_CUM_SUM_EXP, FIXED, since=29)
@sample(ROW)
def log_cum_sum_exp(x: AnyTensor, *, axis: int = 0) -> AnyTensor:
    """log(cumsum(exp(x))) along an axis."""
    (axis,) = _one_axis(x, axis)
    scores, keep = masked_values(x)
    value = softmaxes.running_log_sum_exp(scores, axis, x.dtype.frac_bits, keep)
    is_finite = None if keep is None else running_total(keep, axis) > 0
    return _rounded_logarithms(value, is_finite, x)
