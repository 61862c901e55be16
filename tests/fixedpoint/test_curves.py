"""A compressed table gives back every entry."""

import numpy as np
import pytest

from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.curves import Curve

ROWS = np.arange(300_001)


@pytest.mark.parametrize(
    ("function", "most_bytes"),
    [
        (lambda rows: np.rint(2**32 * np.exp(-rows / 2**16)), 0.7),
        (lambda rows: np.rint(2**16 * np.tanh((rows - 2**16) / 2**16)), 0.4),
        (lambda rows: rows * 0, 0.3),
        (lambda rows: rows % 3 * 2**11, 2.1),
        (lambda rows: rows % 3 * 2**30, 8),
        (lambda rows: rows * -(2**33), 8),
    ],
)
def test_every_entry(engine, function, most_bytes):
    curve = Curve(lambda rows: function(rows).astype(np.int64), len(ROWS))
    assert sum(table.array.nbytes for table in curve.tables) <= most_bytes * len(ROWS)
    assert np.array_equal(formula(curve.at)(Integers.of(ROWS)).array, function(ROWS))
