"""A compressed table gives back every entry."""

import numpy as np
import pytest

from fixtensor.fixedpoint.integers import Integers, fused
from fixtensor.fixedpoint.integers.curves import Curve

ROWS = np.arange((1 << 17) + 1)


@pytest.mark.parametrize(
    ("values", "most_bytes"),
    [
        (np.rint(2**32 * np.exp(-ROWS / 2**16)), 1.1),
        (np.rint(2**16 * np.tanh((ROWS - 2**16) / 2**16)), 0.6),
        (ROWS * 0, 0.3),
        (ROWS % 3 * 2**12, 2.1),
        (ROWS % 3 * 2**30, 8),
        (ROWS * -(2**40), 8),
    ],
)
def test_every_entry(engine, values, most_bytes):
    curve = Curve(values.astype(np.int64))
    assert sum(table.array.nbytes for table in curve.tables) <= most_bytes * len(ROWS)
    assert np.array_equal(fused(curve.at)(Integers.of(ROWS)).array, values)
