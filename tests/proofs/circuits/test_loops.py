"""The index that a loop is given reaches the very positions that it stands for."""

import numpy as np
import pytest

from fixtensor.proofs.circuits.languages.loops import index_text, loop_sizes

GRID = np.arange(60).reshape(3, 4, 5)
POSITIONS = {
    "whole": (GRID, (60,), 0),
    "transposed": (GRID.T, (5, 4, 3), 0),
    "reversed": (GRID[::-1, 1:, ::-2], (3, 3, 3), 0),
    "repeated": (np.broadcast_to(GRID[:, :1, :1], GRID.shape), (3, 20), 0),
    "gathered": (GRID[::-1][:, [3, 0, 1]][..., [4, 0, 1]], (3, 3, 3), 2),
    "shuffled": (np.random.default_rng(0).permutation(60).reshape(6, 10), (6, 10), 1),
    "single": (GRID[1:2, 2:3], (5,), 0),
}


@pytest.mark.parametrize(("positions", "sizes", "lists"), POSITIONS.values(), ids=POSITIONS)
def test_an_index_visits_its_positions(positions, sizes, lists):
    arrays = {}

    def listed(values):
        assert values.min() >= 0, "Noir's indices are unsigned"
        arrays[name := f"list{len(arrays)}"] = values
        return name

    assert loop_sizes([positions], 0, positions.ndim) == sizes
    counters = dict(zip("ijk", np.indices(sizes), strict=False))
    text = index_text(positions.reshape(sizes), list(counters), listed)
    assert (eval(text, arrays | counters) == positions.reshape(sizes)).all()
    assert len(arrays) == lists
