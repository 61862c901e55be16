"""The compiled loop that walks decision trees."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

# This many rows descend one tree together. Their steps are independent and free of branches, so the
# processor overlaps them, and the tree stays in its nearest cache.
_BLOCK = 128


def _walk(
    keys: Any,
    missing: int,
    tests: Any,
    links: Any,
    roots: Any,
    vote_starts: Any,
    vote_targets: Any,
    vote_weights: Any,
    adds: bool,
    totals: Any,
) -> None:
    """Add each row's votes to `totals`, or else keep the largest.

    A branch has the test (low, high), and the links (feature, outside, inside, missing). Nodes
    beyond the branches are leaves. Indices are unsigned, which spares numba a check of each.
    """
    branches, one = np.uint64(len(tests)), np.uint64(1)
    reached, descending = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint32)
    for first in range(0, len(keys), _BLOCK):
        block, block_totals = keys[first : first + _BLOCK], totals[first : first + _BLOCK]
        size = np.uint64(len(block))
        for root in roots:
            for row in range(size):
                reached[row], descending[row] = root, row
            count = size if root < branches else np.uint64(0)
            while count:
                left = np.uint64(0)
                for place in range(count):
                    row = descending[place]
                    node = reached[row]
                    key = block[row, links[node, 0]]
                    is_inside = (tests[node, 0] <= key) & (key <= tests[node, 1])
                    way = one + np.uint64(is_inside) + (np.uint64(key == missing) << one)
                    reached[row] = child = links[node, way]
                    descending[left] = row
                    left += np.uint64(child < branches)
                count = left
            for row in range(size):
                leaf = reached[row] - branches
                for vote in range(vote_starts[leaf], vote_starts[leaf + one]):
                    target, weight = vote_targets[vote], vote_weights[vote]
                    total = block_totals[row, target]
                    block_totals[row, target] = total + weight if adds else max(total, weight)


@cache
def compiled_walk() -> Callable[..., None]:
    import numba

    # Not cached on disk: numba fails on a full disk, and runs what it reads back unchecked.
    walk: Callable[..., None] = numba.njit(nogil=True)(_walk)
    return walk
