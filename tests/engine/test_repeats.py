"""A product with repeated matrices gives NumPy's sums of Python integers."""

import numpy as np
import pytest

from fixtensor.engine.rewrites import rewritten
from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.fixedpoint.linalg.matmul import matmul
from support.tapes import on_tape, recorded


@pytest.mark.parametrize(
    ("left", "once", "copies", "merged", "order", "is_shared"),
    [
        ((2, 6, 1, 4), (2, 2, 1, 4, 5), (2, 2, 3, 4, 5), (2, 6, 4, 5), None, True),
        ((2, 6, 3, 5), (2, 2, 1, 4, 5), (2, 2, 3, 4, 5), (2, -1, 4, 5), (0, 1, 3, 2), True),
        ((4, 3, 2, 4), (6, 1, 4, 4), (6, 2, 4, 4), (4, 3, 4, 4), None, False),  # across two axes
        ((6, 2, 4), (1, 2, 4, 4), (3, 2, 4, 4), (6, 4, 4), None, False),  # in turns
        ((6, 2, 4), (2, 1, 1, 4), (2, 3, 4, 4), (6, 4, 4), None, False),  # rows too
        ((6, 2, 2), (2, 1, 4, 4), (2, 3, 4, 4), (6, 2, 8), None, False),  # other matrices
        ((1, 2, 4), (2, 1, 4, 4), (2, 3, 4, 4), (6, 4, 4), None, False),  # one left operand
        ((4, 2, 4), (2, 1, 4, 4), (2, 2, 4, 4), (4, 4, 4), (1, 0, 2), False),  # another transpose
    ],
)
def test_repeated_matrices(left, once, copies, merged, order, is_shared):
    moves = [
        views.Broadcast(copies),
        views.Reshape(merged),
        *[views.Transpose(order)] * bool(order),
    ]

    def product(a, b):
        for view in moves:
            b = b.moved(view)
        return matmul(a, b)

    rng = np.random.default_rng(0)
    a, b = (rng.integers(-(2**19), 2**19, shape) for shape in (left, once))
    right = np.broadcast_to(b.astype(object), copies).reshape(merged)
    wanted = a.astype(object) @ (right.transpose(order) if order else right)
    with forced_engine("compiled"):
        assert on_tape(product, a, b, bits=20, is_native=None).tolist() == wanted.tolist()
    steps = rewritten(recorded(product, left, once, bits=20)).steps
    assert is_shared != any(isinstance(step.operation, views.Broadcast) for step in steps)
