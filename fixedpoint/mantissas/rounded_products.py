"""Matrix products and convolutions taken term by term, for arithmetics that round each product."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fixtensor.fixedpoint import hints, moves
from fixtensor.fixedpoint.arithmetic import Rounding
from fixtensor.fixedpoint.formulas.storage import storage_for
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import assume_within
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.linalg.matmul import check_matmul_shapes
from fixtensor.fixedpoint.mantissas.fitting import unbounded
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Shape, broadcast_shape
from fixtensor.fixedpoint.views import Taps
from fixtensor.fixedpoint.window import Window

# A pass adds this many products to each running sum, so that it is bound by arithmetic and not by
# memory. Where outputs are few, each gets several running sums, up to a tile of them in all.
_TERMS_A_PASS, _TILE = 8, 1 << 16


@dataclass(frozen=True)
class Factors:
    """Two arrays that broadcast to (terms, ...), whose products add up to an array of `shape`."""

    left: Exact
    right: Exact
    shape: Shape

    @classmethod
    def of_matrices(cls, a: Exact, b: Exact) -> Self:
        shape = check_matmul_shapes(a.shape, b.shape)
        rank = max(len(a.shape), len(b.shape), 2)

        def terms_first(x: Exact, axis: int) -> Exact:
            return moves.move_axis(x[(None,) * (rank - len(x.shape))], axis, 0)

        columns = b if len(b.shape) > 1 else b[:, None]
        return cls(terms_first(a, -1)[..., None], terms_first(columns, -2)[..., None, :], shape)

    @classmethod
    def of_convolution(cls, images: Exact, weights: Exact, window: Window, groups: int) -> Self:
        """The terms run over a group's channels, then over the kernel in row-major order."""
        batch, filters, terms = images.shape[0], weights.shape[0], math.prod(weights.shape[1:])
        outputs = window.output_sizes(images.shape[2:])
        patches = images.moved(Taps(window)).reshape(batch, groups, 1, terms, math.prod(outputs))
        kernels = weights.reshape(1, groups, filters // groups, terms, 1)
        left, right = (moves.move_axis(x, 3, 0) for x in (patches, kernels))
        return cls(left, right, (batch, filters, *outputs))

    @property
    def terms(self) -> int:
        return self.left.shape[0]

    @property
    def grid(self) -> Shape:
        """The outputs as the factors lay them out; a reshape gives `shape`."""
        return broadcast_shape(self.left.shape[1:], self.right.shape[1:])

    def magnitudes(self) -> Self:
        return replace(self, left=abs(self.left), right=abs(self.right))

    def bound(self, frac_bits: int) -> int:
        """A mantissa that no sum of rounded products exceeds in magnitude."""
        bits = self.left.numerator.bits + self.right.numerator.bits + frac_bits
        largest: int = (1 << bits) // (self.left.denominator * self.right.denominator) + 1
        return self.terms * largest

    def sum_of_rounded(self, frac_bits: int, rounding: Rounding) -> Exact:
        """Round each product, and add them up with no limit on the range."""
        check_size(self.shape)
        if hints.are_wanted() or not self.terms or is_recorded_for_proofs(self.left, self.right):
            return self._sum_at_once(frac_bits, rounding)
        passes = -(-self.terms * max(math.prod(self.shape), 1) // (_TERMS_A_PASS * _TILE))
        depth = -(-self.terms // (_TERMS_A_PASS * passes))
        left, right = _in_passes(self.left, depth), _in_passes(self.right, depth)
        bound = self.bound(frac_bits)
        sums = np.zeros((depth, *self.grid), storage_for(bound.bit_length()))
        for step in range(left.shape[0]):
            pairs = tuple((left[step, term], right[step, term]) for term in range(_TERMS_A_PASS))
            # The same bound in every pass, so that one kernel serves them all.
            running = Integers(sums, bound.bit_length())
            added = _add_products(running, pairs, frac_bits, rounding, bound)
            sums = added.stored_as(sums.dtype)
        return Exact(added, 1 << frac_bits).sum((0,)).reshape(*self.shape)

    def _sum_at_once(self, frac_bits: int, rounding: Rounding) -> Exact:
        """Hold every product, in the shape (*outputs, terms) that its hint has."""
        shape, spread = (*self.shape, self.terms), (self.terms, *self.grid)
        check_size(shape)
        operands = tuple(
            moves.move_axis(moves.broadcast(x, spread), 0, -1).reshape(*shape)
            for x in (self.left, self.right)
        )
        products = unbounded(Exact.__mul__, operands, frac_bits, rounding)
        return Exact(products, 1 << frac_bits).sum((-1,))


def _in_passes(factor: Exact, depth: int) -> Exact:
    """A dense copy of shape (passes, terms a pass, depth, ...), filled up with terms of zero."""
    terms, *rest = factor.shape
    passes = -(-terms // (_TERMS_A_PASS * depth))
    filled = moves.dense(moves.pad_end(factor, 0, passes * _TERMS_A_PASS * depth))
    return filled.reshape(passes, _TERMS_A_PASS, depth, *rest)


@formula
def _add_products(
    sums: Ints,
    pairs: tuple[tuple[Exact, Exact], ...],
    frac_bits: int,
    rounding: Rounding,
    bound: int,
) -> Ints:
    products = [(a * b).mantissas(frac_bits, rounding) for a, b in pairs]
    return assume_within(sum(products, sums), -bound, bound, "it is a part of the whole sum")
