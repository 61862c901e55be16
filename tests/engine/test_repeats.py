"""A product with repeated matrices gives NumPy's sums of Python integers."""

import numpy as np
import pytest

from fixtensor.engine.rewrites import rewritten
from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.linalg.matmul import matmul
from fixtensor.fixedpoint.program.steps import Contract
from support.tapes import calls_python, on_tape, planned, recorded, sizes_of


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


@pytest.mark.parametrize(
    ("change", "is_shared"),
    [(lambda b, a: b * 3 + 1 >> 2, True), (lambda b, a: b * b, False), (lambda b, a: b + a, False)],
    ids=["numbers", "itself", "another"],
)
@pytest.mark.parametrize("is_output", [False, True])
def test_copies_that_are_changed_before_the_product(change, is_shared, is_output):
    def product(a, b):
        b = b.moved(views.Broadcast((2, 3, 4, 4))).moved(views.Reshape((6, 4, 4)))
        b = change(b.moved(views.Transpose((0, 2, 1))), a)
        return matmul(a, b) + b if is_output else matmul(a, b)

    rng = np.random.default_rng(0)
    a, b = (rng.integers(-(2**9), 2**9, shape) for shape in ((6, 4, 4), (2, 1, 4, 4)))
    right = change(b[:, 0].repeat(3, axis=0).transpose(0, 2, 1), a)
    with forced_engine("compiled"):
        found = on_tape(product, a, b, bits=10, is_native=None)
    assert found.tolist() == (a @ right + right * is_output).tolist()
    steps = rewritten(recorded(product, a.shape, b.shape, bits=10)).steps
    assert is_shared == any(step.operation == Contract(groups=3) for step in steps)


@pytest.mark.parametrize("repeats", [1, 2, 3, 4, 5, 6, 8])
@pytest.mark.parametrize("repeats_of_values", [None, 1])
def test_heads_of_one_token_attend_to_caches_of_any_length(repeats, repeats_of_values):
    """Heads that share keys are taken together, and so must be cut alike for both products."""
    sharing = repeats, repeats_of_values or repeats

    def repeated(x, times):
        batch, count, *matrix = x.shape
        x = x.moved(views.Reshape((batch, count, 1, *matrix)))
        x = x.moved(views.Broadcast((batch, count, times, *matrix)))
        return x.moved(views.Reshape((batch, count * times, *matrix)))

    def attention(queries, keys, values):
        keys, values = map(repeated, (keys, values), sharing)
        return matmul(matmul(queries, keys.moved(views.Transpose((0, 1, 3, 2)))) >> 20, values)

    def shapes(length):
        return (40, 2 * repeats, 1, 13), *((40, 2 * repeats // n, length, 13) for n in sharing)

    rng = np.random.default_rng(0)
    with forced_engine("compiled"):
        plan = planned(recorded(attention, *shapes(5), bits=20, open_axes=(6, 10)))
    assert not calls_python(plan)
    for length in (2, 32, 33, 75):
        queries, *cache = arrays = [rng.integers(-(2**19), 2**19, x) for x in shapes(length)]
        keys, values = (x.repeat(n, axis=1) for x, n in zip(cache, sharing, strict=True))
        (found,) = plan.run(list(map(Integers.of, arrays)), sizes_of(arrays))
        assert (found.array == (queries @ keys.swapaxes(2, 3) >> 20) @ values).all()
