"""Ensembles of decision trees on mantissas. Every test is exact, and so is the sum of the votes."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.arithmetic import Rounding
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.intrinsics import clamp, where
from fixtensor.fixedpoint.integers.limbs import join, limb_spacing, split
from fixtensor.fixedpoint.integers.reductions import count_at_most
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array, DType
from fixtensor.fixedpoint.trees.thresholds import threshold_ends
from fixtensor.fixedpoint.trees.to_steps import Aggregate, Tests, totals_as_steps
from fixtensor.fixedpoint.trees.walk import TreeTables
from fixtensor.fixedpoint.trees.walker import Walker

RELATIONS = ("<=", "<", ">=", ">", "==", "!=")
_WORD = np.dtype(np.int64)
_WORD_BITS = 62


class Branches(NamedTuple):
    """One entry a branch. Children are numbered branches first, then leaves."""

    features: Array
    relations: Array
    """Positions in RELATIONS; the feature stands on the left."""
    thresholds: Array
    if_true: Array
    if_false: Array
    if_missing: Array


class Votes(NamedTuple):
    """One entry a vote. A leaf may cast any number."""

    leaves: Array
    targets: Array
    weights: Exact


class Forest:
    """Trees made ready for inputs of one format. Indices must be in bounds; cycles are refused."""

    def __init__(
        self,
        roots: Array,
        branches: Branches,
        leaf_count: int,
        votes: Votes,
        target_count: int,
        aggregate: Aggregate,
        fmt: Format,
        conversion: Rounding,
        feature_type: DType,
    ) -> None:
        _refuse_cycles(branches, leaf_count)
        self._roots = roots.astype(np.uint32)
        self._format, self._target_count = fmt, target_count
        self._feature_count = int(branches.features.max(initial=-1)) + 1

        ends = threshold_ends(branches.thresholds, fmt, conversion, feature_type)
        self._low, self._high, is_negated = _intervals(branches, *ends, fmt)
        outside = np.where(is_negated, branches.if_true, branches.if_false)
        inside = np.where(is_negated, branches.if_false, branches.if_true)
        links = branches.features, outside, inside, branches.if_missing
        self._links = np.stack(links, axis=1).astype(np.uint32)

        self._given_votes, self._aggregate = votes, aggregate
        self._denominator, weights = votes.weights.denominator, votes.weights.numerator
        self._ranked: Integers | None = None
        if aggregate == "sum":
            # Limbs this narrow cannot overflow a word, even if each tree casts every vote.
            most = len(roots) * int(np.bincount(votes.leaves).max(initial=0))
            self._limb_count = -(-(weights.bits + 1) // (_WORD_BITS - most.bit_length()))
            self._spacing = limb_spacing(weights.bits, self._limb_count)
            limbs = [limb.array for limb in split(weights, self._limb_count, self._spacing, _WORD)]
        else:
            # The best weight is that of the highest rank; rank 0, for no vote at all, gives zero.
            direction = 1 if aggregate == "max" else -1
            ordered, ranks = np.unique(weights.objects() * direction, return_inverse=True)
            self._ranked = Integers.of(np.append(0, ordered * direction))
            self._limb_count, limbs = 1, [ranks + 1]
        self._walker = Walker(adds=aggregate == "sum")
        self._votes = _votes_by_leaf(votes, np.stack(limbs, axis=1), leaf_count)

    def scores(self, rows: Integers) -> Exact:
        """The aggregated votes of each row of mantissas, by target."""
        if rows.shape[1] < self._feature_count:
            raise InvalidValueError(
                f"the trees read {self._feature_count} features, but a row has {rows.shape[1]}"
            )
        check_size((rows.shape[0], self._target_count))
        if is_recorded_for_proofs(rows):
            return Exact(self._described(rows), self._denominator)
        keys, missing, tests = self._keyed(rows)
        trees = TreeTables(self._roots, tests, self._links, *self._votes)
        totals = self._walker.totals(trees, keys, missing, self._target_count * self._limb_count)
        if self._ranked is not None:
            return Exact(self._ranked[totals], self._denominator)
        count = self._limb_count
        limbs = tuple(Integers.of(totals[:, limb::count]) for limb in range(count))
        shifts = tuple(limb * self._spacing for limb in range(count))
        return Exact(join(limbs, shifts), self._denominator)

    def _described(self, rows: Integers) -> Integers:
        features, outside, inside, _ = self._links.T
        tests = Tests(features, self._low.objects(), self._high.objects(), outside, inside)
        leaves, targets, weights = self._given_votes
        columns = leaves.tolist(), targets.tolist(), weights.numerator.objects().tolist()
        votes = list(zip(*columns, strict=True))
        return totals_as_steps(rows, self._roots, tests, votes, self._target_count, self._aggregate)

    def _keyed(self, rows: Integers) -> tuple[Array, int, Array]:
        """Words that take the same ways as the rows do, the word of NaN, and the tests on words."""
        if rows.bits <= _WORD_BITS:
            missing = max(self._format.nan, -1 << _WORD_BITS)
            return rows.stored_as(_WORD), missing, self._word_tests
        edges, tests = self._rank_tests
        return count_at_most(edges[None], rows), 0, tests

    @cached_property
    def _word_tests(self) -> Array:
        limit = 1 << _WORD_BITS  # beyond every key, as is any end that it replaces
        low = clamp(self._low, 1 - limit, limit)
        high = clamp(self._high, -limit, limit)
        return np.stack([low.stored_as(_WORD), high.stored_as(_WORD)], axis=1)

    @cached_property
    def _rank_tests(self) -> tuple[Integers, Array]:
        """A wide mantissa's key is the number of edges at or below it; only NaN lies below all."""
        lowest = np.array([-self._format.infinity], dtype=object)
        ends = np.concatenate([lowest, self._low.objects(), self._high.objects() + 1])
        edges, ranks = np.unique(ends, return_inverse=True)
        low, high = ranks[1:].reshape(2, -1)
        return Integers.of(edges), np.stack([low + 1, high], axis=1).astype(_WORD)


def _intervals(
    branches: Branches, below: Integers, above: Integers, fmt: Format
) -> tuple[Integers, Integers, Array]:
    """Each test as low <= mantissa <= high, or the negation of that. No interval holds NaN."""

    def among(*relations: str) -> Integers:
        return Integers.of(np.isin(branches.relations, [RELATIONS.index(r) for r in relations]))

    low = where(among("<=", "<"), -fmt.infinity, where(among(">"), below + 1, above))
    high = where(among(">=", ">"), fmt.infinity, where(among("<"), above - 1, below))
    is_empty = below == fmt.nan
    return where(is_empty, 1, low), where(is_empty, 0, high), among("!=").array


def _votes_by_leaf(votes: Votes, limbs: Array, leaf_count: int) -> tuple[Array, Array, Array]:
    """Where each leaf's votes start, their columns and their weights. Each limb is a vote."""
    order = np.argsort(votes.leaves, kind="stable")
    order = order[limbs[order].any(axis=1)]
    count = limbs.shape[1]
    starts = np.searchsorted(votes.leaves[order], np.arange(leaf_count + 1)) * count
    columns = votes.targets[order, None] * count + np.arange(count)
    return starts.astype(_WORD), columns.astype(_WORD).ravel(), limbs[order].ravel()


def _refuse_cycles(branches: Branches, leaf_count: int) -> None:
    """Peel off the branches that have no parent left; those on a cycle always have one."""
    count = len(branches.features)
    children = np.stack([branches.if_true, branches.if_false, branches.if_missing], axis=1)
    parents = np.bincount(children.ravel(), minlength=count + leaf_count)
    freed = np.flatnonzero(parents[:count] == 0)
    while freed.size:
        below, links = np.unique(children[freed], return_counts=True)
        parents[below] -= links
        freed = below[(parents[below] == 0) & (below < count)]
    if parents.any():
        raise InvalidValueError("a tree's branches form a cycle; export the model again")
