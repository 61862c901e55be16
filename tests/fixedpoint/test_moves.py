"""Each move against NumPy's own, on every kind of array."""

from fractions import Fraction

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.rationals import Exact

X = np.arange(1, 19).reshape(3, 2, 3)
IS_ODD = X[0] % 2 == 1
ORDER = np.argsort(X % 4, axis=2)
WIDTHS = [(1, 0), (2, 1)]

# Each makes an array of these numbers, and keeps zero as its own zero.
KINDS = {
    "wide integers": lambda x: Integers.of(x.astype(object) * 2**100),
    "exact": lambda x: Exact(Integers.of(x), 3),
    "fixed": lambda x: ft.Tensor(x, ft.FP16x16),
    "uint8": lambda x: ft.Tensor(x, np.uint8),
    "bool": lambda x: ft.Tensor(x % 3 == 1),
    "complex": lambda x: ft.Tensor(x * (1 - 2j), ft.Complex64),
    "string": lambda x: ft.Tensor(np.where(x == 0, "", x.astype(str)), str),
}

MOVES = {
    "gather": (lambda x: moves.gathered(x, np.array([[-1, 0]]), 2), X[..., [[-1, 0]]]),
    "gather one": (lambda x: moves.gathered(x, Integers.of(-1), -2), X[:, -1]),
    "concatenate": (lambda x: moves.concatenated([x, x[:, :1]], 1), np.hstack([X, X[:, :1]])),
    "where": (lambda x: moves.where(IS_ODD, x, x[0, 0, 1]), np.where(IS_ODD, X, 2)),
    "squeeze": (lambda x: moves.squeeze(x[:1, :, :1], (0, -1)), X[0, :, 0]),
    "move axes": (lambda x: moves.move_axes(x, (0, -1), (1, 0)), np.moveaxis(X, (0, -1), (1, 0))),
    "flip": (lambda x: moves.flip(x, -2), X[:, ::-1]),
    "zeros": (lambda x: moves.zeros(x[:0], 2, 1), np.zeros((2, 1), int)),
    "stack": (lambda x: moves.stack([x[0], x[2]], -1), np.stack([X[0], X[2]], -1)),
    "tile": (lambda x: moves.tile(x[:1], (2, 1, 3)), np.tile(X[:1], (2, 1, 3))),
    "tile no times": (lambda x: moves.tile(x, (2, 0, 1)), np.tile(X, (2, 0, 1))),
    "diagonal": (lambda x: moves.diagonal(x, 0, 2), X.diagonal(0, 0, 2)),
    "near diagonal": (lambda x: moves.diagonal(x[:2], 0, 1), X[:2].diagonal(0, 0, 1)),
    "take along": (lambda x: moves.take_along(x, ORDER, -1), np.take_along_axis(X, ORDER, -1)),
    "pad": (lambda x: moves.pad(x, WIDTHS), np.pad(X, [(0, 0), *WIDTHS])),
    "fill": (
        lambda x: moves.pad(x, WIDTHS, x[0, 1, 0]),
        np.pad(X, [(0, 0), *WIDTHS], constant_values=4),
    ),
    "pad end": (lambda x: moves.pad_end(x, -2, 5), np.pad(X, [(0, 0), (0, 3), (0, 0)])),
} | {
    mode: (lambda x, mode=mode: moves.extend(x, WIDTHS, mode), np.pad(X, [(0, 0), *WIDTHS], mode))
    for mode in ("edge", "wrap", "reflect")
}


def contents(x):
    if isinstance(x, Exact):
        return contents(x.numerator), x.denominator
    return x.shape, x.objects().tolist() if isinstance(x, Integers) else (x.dtype, x.raw.tolist())


@pytest.mark.parametrize("name", MOVES)
def test_moves_as_numpy_does(name):
    move, expected = MOVES[name]
    for kind, make in KINDS.items():
        assert contents(move(make(X))) == contents(make(expected)), kind


def test_rationals_join_over_one_denominator():
    joined = moves.concatenated([Exact(Integers.of([1]), 4), Exact(Integers.of([-5]), 6)])
    assert [joined.item((i,)) for i in range(2)] == [Fraction(1, 4), Fraction(-5, 6)]
