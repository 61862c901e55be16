"""A compressed table gives back every entry."""

import numpy as np
import pytest

from fixtensor.fixedpoint.integers import Integers, fused
from fixtensor.fixedpoint.integers.curves import Curve

ROWS = np.arange(5001)


@pytest.mark.parametrize(
    ("values", "is_compressed"),
    [
        (np.rint(2**32 * np.exp(-ROWS / 2**16)), True),
        (np.rint(2**16 * np.tanh((ROWS - 2500) / 300)), True),
        (ROWS * 0, True),
        (ROWS % 2 * 127, True),
        (ROWS % 2 * 128, False),
        (ROWS * -(2**40), False),
    ],
)
def test_every_entry(engine, values, is_compressed):
    curve = Curve(values.astype(np.int64))
    assert (curve._shift > 0) == is_compressed
    assert fused(curve.at)(Integers.of(ROWS)).array.tolist() == values.tolist()
