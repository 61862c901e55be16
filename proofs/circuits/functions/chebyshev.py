"""A function on an interval as a Chebyshev series, with a proved bound on the error.

If f is analytic and at most M within the Bernstein ellipse of parameter rho, then its interpolant
at n Chebyshev points errs by at most 4 M rho^(1 - n) / (rho - 1), since its coefficients fall
as 2 M rho^-k, and interpolation folds each dropped one onto one that is kept.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from fixtensor.fixedpoint.functions.series import cosines_of_half_turns
from fixtensor.proofs.circuits.functions.smoothness import Disc

# From arguments over a denominator, and a bound on the results' whole bits, to their mantissas.
Sampler: TypeAlias = Callable[[list[int], int, int], list[int]]

SERIES_ERROR = 1 << 10
"""In the samples' units. The interpolant errs by under 1, and each of at most 256 coefficients by
under 3: twice a sample's error, which is 1/2 for its value and less for its place, and 1/2 more."""

_LEAST_RATIO = Fraction(5, 2)
_MOST_POINTS = 256


class Span(NamedTuple):
    centre: Fraction
    reach: Fraction
    disc: Disc

    def points(self, bits: int) -> int | None:
        """How many samples give so many fraction bits, if the disc is wide enough."""
        if not self.reach or self.disc.radius < _LEAST_RATIO * self.reach:
            return None
        # The ellipse reaches (rho + 1 / rho) / 2 from the centre, and so stays within the disc.
        rho = math.floor(2 * self.disc.radius / self.reach - 1)
        bits_a_point = (rho**4).bit_length() - 1  # times 4
        points = -(-4 * (bits + self.disc.bits + 1) // bits_a_point) + 2
        points += -points % 4
        return points if points <= _MOST_POINTS else None


def series_on(spans: Sequence[Span], sample: Sampler, bits: int) -> list[list[int] | None]:
    """The coefficients on each span, in the units of samples that have so many fraction bits."""
    counts = [span.points(bits) for span in spans]
    wanted = [(span, count) for span, count in zip(spans, counts, strict=True) if count]
    if not wanted:
        return [None] * len(spans)
    # By Cauchy's estimate the slope is below 2 M / radius, so a place's error moves a value little.
    largest = max(span.disc.bits for span, _ in wanted)
    steepest = max(math.ceil(1 / span.reach).bit_length() for span, _ in wanted)
    fine = -(-(bits + largest + 8) // 32) * 32
    scale = 1 << -(-(fine + steepest) // 32) * 32
    places = []
    for span, count in wanted:
        centre, reach = math.floor(span.centre * scale), math.floor(span.reach * scale)
        cosines = cosines_of_half_turns(count - 1, fine)[:count]
        places += [centre + (reach * cosine >> fine) for cosine in cosines]
    values = iter(sample(places, scale, largest))
    return [
        _transformed([next(values) for _ in range(count)], fine) if count else None
        for count in counts
    ]


def _transformed(values: list[int], bits: int) -> list[int]:
    """The discrete cosine transform, in which both ends count half."""
    last = len(values) - 1
    weighted = [values[0], *(2 * value for value in values[1:-1]), values[-1]]
    sums = (sum(map(operator.mul, weighted, line)) for line in _cosine_matrix(last, bits))
    divisors = [2 * last << bits, *[last << bits] * (last - 1), 2 * last << bits]
    return [(2 * total + d) // (2 * d) for total, d in zip(sums, divisors, strict=True)]


@functools.lru_cache(maxsize=32)
def _cosine_matrix(last: int, bits: int) -> list[list[int]]:
    cosines = cosines_of_half_turns(last, bits)
    return [[cosines[j * k % (2 * last)] for j in range(last + 1)] for k in range(last + 1)]


def peeled(
    series: Sequence[int], frac_bits: int, width: Fraction, scales: Sequence[int]
) -> tuple[list[int], Fraction]:
    """Turn a series on [0, width] into powers of its argument, and bound what that changes.

    Each coefficient is rounded to its scale's fraction bits, and the lower ones make up for that.
    The width's denominator is a power of two.
    """
    step = width.denominator.bit_length() + 1  # the fraction bits of width / 4
    fine = max(frac_bits, *(scale + n * step for n, scale in enumerate(scales)))
    rest, powers = [x << (fine - frac_bits) for x in series], [0] * len(scales)
    for n in reversed(range(len(rest))):
        unit, parts = width.numerator**n << (fine - scales[n] - n * step), _power_as_series(n)
        powers[n] = (2 * rest[n] + unit * parts[n]) // (2 * unit * parts[n])
        taken = powers[n] * unit
        rest[: n + 1] = (x - taken * part for x, part in zip(rest, parts, strict=False))
    return powers, Fraction(sum(map(abs, rest)), 1 << fine)


@functools.cache
def _power_as_series(n: int) -> list[int]:
    """Of t^n on [0, 4]."""
    return [math.comb(2 * n, n - k) * (2 if k else 1) for k in range(n + 1)]
