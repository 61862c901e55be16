"""Trees as steps of a program: a comparison for each threshold, and a selection at each branch.

A run would do better to walk them, but this is what ranges are proved of and circuits are made of.
No feature may be NaN.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from fixtensor.fixedpoint.integers import Integers, reductions
from fixtensor.fixedpoint.integers.intrinsics import assume_within, where
from fixtensor.fixedpoint.integers.movement import concatenated, gathered
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.views import Broadcast

Aggregate = Literal["sum", "min", "max"]
_COMBINED: dict[Aggregate, Callable[[list[int]], int]] = {"sum": sum, "min": min, "max": max}


class Tests(NamedTuple):
    """One entry a branch. Children are numbered branches first, then leaves."""

    features: Array
    low: Array
    high: Array
    """Whether low <= feature <= high picks the child."""
    outside: Array
    inside: Array


def totals_as_steps(
    rows: Integers,
    roots: Array,
    tests: Tests,
    votes: list[tuple[int, int, int]],
    target_count: int,
    aggregate: Aggregate,
) -> Integers:
    """Each row's aggregate for each target. A vote is a leaf, a target and a weight."""
    cast: dict[tuple[int, int], list[int]] = {}
    for leaf, target, weight in votes:
        cast.setdefault((len(tests.features) + leaf, target), []).append(weight)
    weights = {key: _COMBINED[aggregate](each) for key, each in cast.items()}
    beyond = max(map(abs, weights.values()), default=0) + 1
    no_vote = {"sum": 0, "min": beyond, "max": -beyond}[aggregate]

    # The pool has a column for each node and each target that a leaf below it votes for.
    columns: dict[int, dict[int, int]] = {}
    for column, (node, target) in enumerate(weights, start=1):
        columns.setdefault(node, {})[target] = column
    pool = _each_row(rows, [no_vote, *weights.values()])
    is_inside = _outcomes(rows, tests)
    for level in _levels(tests):
        choices: list[list[int]] = []
        for branch in level.tolist():
            ways = [columns.get(int(way[branch]), {}) for way in (tests.inside, tests.outside)]
            for target in sorted(ways[0].keys() | ways[1].keys()):
                columns.setdefault(branch, {})[target] = pool.shape[1] + len(choices)
                choices.append([branch, *(way.get(target, 0) for way in ways)])
        if choices:
            branches, inside, outside = np.array(choices).T
            chosen = where(_at(is_inside, branches), _at(pool, inside), _at(pool, outside))
            pool = concatenated([pool, chosen], 1)

    voters: list[list[int]] = [[] for _ in range(target_count)]
    for root in roots.tolist():
        for target, column in columns.get(root, {}).items():
            voters[target].append(column)
    most = max(1, *map(len, voters))
    picks = np.array([each + [0] * (most - len(each)) for each in voters])
    if aggregate == "sum":
        return reductions.total(_at(pool, picks), (2,), keepdims=False)
    best = reductions.extreme(aggregate, _at(pool, picks), (2,), keepdims=False)
    totals: Integers = where(best == no_vote, 0, best)
    return totals


def _outcomes(rows: Integers, tests: Tests) -> Integers:
    """Whether each row lies inside each test. Branches that share a threshold share its test."""
    lowest, highest = rows.interval
    edges: dict[tuple[int, int], int] = {}

    def at_most(feature: int, edge: int) -> int:
        if not lowest <= edge < highest:
            return int(edge >= highest)
        return edges.setdefault((feature, edge), len(edges) + 2)

    ends = zip(tests.features.tolist(), tests.low.tolist(), tests.high.tolist(), strict=True)
    pairs = [(at_most(i, max(high, low - 1)), at_most(i, low - 1)) for i, low, high in ends]
    answers = _each_row(rows, [0, 1])
    if edges:
        features, limits = zip(*edges, strict=True)
        answers = concatenated([answers, _at(rows, np.array(features)) <= Integers.of(limits)], 1)
    upper, lower = np.array(pairs, np.int64).reshape(-1, 2).T
    why = "a feature below a test's low end is below its high end too"
    is_inside: Integers = assume_within(_at(answers, upper) - _at(answers, lower), 0, 1, why)
    return is_inside


def _levels(tests: Tests) -> list[Array]:
    """The branches in groups, each after those of its children."""
    count = len(tests.features)
    is_done, levels = np.arange(count + 1) == count, []
    children = np.minimum(np.stack([tests.inside, tests.outside]), count)
    while len(level := np.flatnonzero(is_done[children].all(0) & ~is_done[:count])):
        is_done[level] = True
        levels.append(level)
    return levels


def _each_row(rows: Integers, numbers: list[int]) -> Integers:
    return Integers.of(numbers).moved(Broadcast((rows.shape[0], len(numbers))))


def _at(table: Integers, columns: Array) -> Integers:
    return gathered(table, Integers.of(columns), 1)
