"""What it means to walk decision trees: their tables of words, and the plain walk through them."""

from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.shapes import Array

_WALKS_AT_ONCE = 2**16  # of one row through one tree; this bounds the memory


class TreeTables(NamedTuple):
    """Roots and links are uint32, and the rest int64.

    Nodes are numbered branches first, then leaves.
    """

    roots: Array
    tests: Array
    """For each branch, the interval (low, high) that a key may lie inside."""
    links: Array
    """For each branch, its feature, and its children for keys outside, inside and missing."""
    vote_starts: Array
    """Where each leaf's votes start, and where the last one's end."""
    vote_columns: Array
    vote_weights: Array


def plain_walk(trees: TreeTables, keys: Array, missing: int, adds: bool, totals: Array) -> None:
    """Add the votes for each row of keys to its row of `totals`, or else keep the largest."""
    step = max(_WALKS_AT_ONCE // max(len(trees.roots), 1), 1)
    for first in range(0, len(keys), step):
        rows = np.arange(first, min(first + step, len(keys))).repeat(len(trees.roots))
        leaves = _leaves_reached(trees, keys, rows, missing)
        votes, ends = trees.vote_starts[leaves], trees.vote_starts[leaves + 1]
        while (is_left := votes < ends).any():
            rows, votes, ends = rows[is_left], votes[is_left], ends[is_left]
            places = rows, trees.vote_columns[votes]
            (np.add if adds else np.maximum).at(totals, places, trees.vote_weights[votes])
            votes += 1


def _leaves_reached(trees: TreeTables, keys: Array, rows: Array, missing: int) -> Array:
    """`rows` names each row once for each tree."""
    nodes: Array = np.tile(trees.roots, len(rows) // max(len(trees.roots), 1))
    while len(going := np.flatnonzero(nodes < len(trees.tests))):
        feature, outside, inside, if_missing = trees.links[nodes[going]].T
        (low, high), key = trees.tests[nodes[going]].T, keys[rows[going], feature]
        child = np.where((low <= key) & (key <= high), inside, outside)
        nodes[going] = np.where(key == missing, if_missing, child)
    return nodes - len(trees.tests)
