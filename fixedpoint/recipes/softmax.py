"""The recipes of the softmax family, on exact values.

With f the fraction bits of the result, each exponential and logarithm is rounded to f + 16 bits,
half to even. All else is exact, and the caller rounds the result. `keep` is a mask that broadcasts
with x: where it is zero an element has no weight, unless that holds for its whole row, which is
then uniform.
"""

import math

from fixtensor.fixedpoint.functions import argument_reduction
from fixtensor.fixedpoint.functions.balls import Enclosure, Goal
from fixtensor.fixedpoint.functions.by_name import approximate
from fixtensor.fixedpoint.functions.correct_rounding import correctly_rounded
from fixtensor.fixedpoint.functions.estimates import estimated, exp_of_negative
from fixtensor.fixedpoint.functions.monotonicity import monotonic
from fixtensor.fixedpoint.functions.tabulation import tabulated
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.intrinsics import assume_within, where
from fixtensor.fixedpoint.integers.movement import concatenated, positions
from fixtensor.fixedpoint.integers.reductions import extreme
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs, named
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.sizes.guards import at_most

EXTRA_BITS = 16


def softmax(x: Exact, axes: Shape, frac_bits: int, keep: Integers | None = None) -> Exact:
    """e / sum(e), where e = exp(x - max x). It is a quotient: round it before moving it."""
    if 0 in x.shape:
        return x
    return share(*weights_and_sums(x, axes, frac_bits, keep))


def softmax_of_bytes(codes: Integers, step: Exact, axes: Shape, frac_bits: int) -> Exact:
    """The softmax of codes times one step. They are bytes, so there are just 256 weights."""
    ranks = where(step < 0, -codes, codes)
    gaps = extreme("max", ranks, axes, keepdims=True) - ranks
    _, table = _weights(Exact(-positions(256)) * abs(step), (0,), frac_bits, None)
    weights = table.gathered(gaps, 0)
    return share(weights, _bounded_sums(weights, axes))


def weights_and_sums(
    x: Exact, axes: Shape, frac_bits: int, keep: Integers | None = None
) -> tuple[Exact, Exact]:
    _, weights = _weights(x, axes, frac_bits, keep)
    return weights, _bounded_sums(weights, axes)


def _bounded_sums(weights: Exact, axes: Shape) -> Exact:
    sums, one = weights.sum(axes, keepdims=True).numerator, weights.denominator
    terms = at_most(math.prod(weights.shape[axis] for axis in axes))
    why = "a row's largest score has the weight exp(0) = 1, and none has more"
    return Exact(assume_within(sums, one, terms * one, why), one)


def share(weight: Exact, total: Exact) -> Exact:
    return Exact(weight.numerator, 1, total.numerator)


def log_sum_exp(x: Exact, axes: Shape, frac_bits: int, keep: Integers | None = None) -> Exact:
    """max x + log(sum(e)), with the axes kept. It means nothing for a row that is all masked."""
    peak, weights = _weights(x, axes, frac_bits, keep)
    sums = (
        _bounded_sums(weights, axes)
        if is_recorded_for_proofs(x)
        else weights.sum(axes, keepdims=True)
    )
    return peak + named("logarithm", approximate("log", sums, frac_bits + EXTRA_BITS))


def log_softmax(x: Exact, axes: Shape, frac_bits: int, keep: Integers | None = None) -> Exact:
    """x - log_sum_exp(x). It means nothing for a masked element, unless its row is all masked."""
    if 0 in x.shape:
        return x
    x = _masked(x, keep, axes, frac_bits + EXTRA_BITS)
    return x - log_sum_exp(x, axes, frac_bits)


def _weights(x: Exact, axes: Shape, frac_bits: int, keep: Integers | None) -> tuple[Exact, Exact]:
    bits = frac_bits + EXTRA_BITS
    x = _masked(x if isinstance(x.divisor, int) else x.quantized(bits), keep, axes, bits)
    peak = named("peak", x.extreme("max", axes, keepdims=True))
    weights = correctly_rounded(_weight, (_gaps(x, peak, bits),), bits, ceiling=1)
    return peak, Exact(named("weight", weights), 1 << bits)


def _masked(x: Exact, keep: Integers | None, axes: Shape, bits: int) -> Exact:
    """Masked elements go so far below the rest of their row that their weights round to zero."""
    if keep is None or 0 in x.shape:
        return x
    lowest = named("lowest", x.extreme("min", axes, keepdims=True))
    return choose(keep, x, lowest - (bits + 2))


@formula
def _gaps(x: Exact, peak: Exact, bits: int) -> Exact:
    """How far x is below the peak, up to where its weight rounds to zero: 0.7 > log 2."""
    why = "no score exceeds the largest of its row"
    gaps: Exact = named("gap", (peak - x).at_least_zero(why).minimum(7 * bits // 10 + 2))
    return gaps


@tabulated(0, 28, tail_bits=40)  # no gap is negative
@estimated(exp_of_negative, 0, 40)
@monotonic
def _weight(goal: Goal, gap: Exact) -> Enclosure:
    # Rounding to nearest has no boundary at 0 or 1, so neither needs stating.
    return goal.enclose(argument_reduction.exp(-gap, goal.bits))


def running_log_sum_exp(x: Exact, axis: int, frac_bits: int, keep: Integers | None = None) -> Exact:
    """For d = 1, 2, 4 ... in turn, every y[j] becomes log(e^y[j] + e^y[j - d]), where j >= d.

    That is max + softplus(-|difference|). A prefix that is all masked gives a meaningless value.
    """
    bits, before = frac_bits + EXTRA_BITS, (slice(None),) * axis
    # Masked elements merge as others do, gaining at most log(length) < 64.
    y = _masked(x, keep, (axis,), bits + 64).quantized(bits)
    for distance in (1 << step for step in range(max(x.shape[axis] - 1, 0).bit_length())):
        late, early = y[*before, distance:], y[*before, :-distance]
        merged = late.maximum(early) + approximate("softplus", -abs(late - early), bits)
        y = Exact(
            concatenated((y[*before, :distance].numerator, merged.numerator), axis), y.denominator
        )
    return y
