"""Exact linear algebra on the last two axes, by Bareiss's elimination: every division is exact.

Elimination picks its pivots by the data. So for a proof or a circuit, determinants are expanded
into minors, which takes only sums and products, and gives the same integers.
"""

import itertools
import math
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import LimitError, LinAlgError, at_index
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints, NotRecordableError, forbid
from fixtensor.fixedpoint.integers.reductions import total
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.linalg.matmul import matmul
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.rationals.array import Exact
from fixtensor.fixedpoint.shapes import Array, broadcast_shape

_MOST_EXPANDED = 8  # an expansion of order n has n 2^(n - 1) products
_MOST_POWER_BITS = 1 << 20


def determinants(matrices: Exact) -> Exact:
    values, order = matrices.numerator, matrices.shape[-1]
    found = (
        _expanded(values)
        if _is_expanded(values) or _are_many_and_small(values)
        else _eliminated(values)
    )
    return Exact(found, matrices.denominator**order)


def _is_expanded(matrices: Integers) -> bool:
    return is_recorded_for_proofs(matrices) and 0 < matrices.shape[-1] <= _MOST_EXPANDED


def _are_many_and_small(matrices: Integers) -> bool:
    """Then an expansion's kernels take less time than elimination in Python's integers."""
    *batch, _, order = matrices.shape
    return not matrices.recorder and 0 < order <= 4 and math.prod(batch) >= 256


def _eliminated(matrices: Integers) -> Integers:
    *batch, _, order = matrices.shape
    rest = matrices.objects().reshape(math.prod(batch), order, order)
    signs, pivots = np.ones((2, len(rest)), dtype=object)
    for _ in range(order):
        # A matrix with no pivot is all zeros from the next step on.
        signs = np.where(_bring_up_pivots(rest, 0), -signs, signs)
        previous, pivots = np.where(pivots == 0, 1, pivots), rest[:, 0, 0]
        minors = rest[:, 1:, 1:] * rest[:, :1, :1] - rest[:, 1:, :1] * rest[:, :1, 1:]
        rest = minors // previous[:, None, None]
    return Integers.of((signs * pivots).reshape(batch))


def _bring_up_pivots(matrices: Array, row: int) -> Array:
    """Exchange a row with the first from there on that starts with no zero. Say where it moved."""
    each, chosen = np.arange(len(matrices)), row + (matrices[:, row:, 0] != 0).argmax(axis=1)
    matrices[each, row], matrices[each, chosen] = matrices[each, chosen], matrices[each, row]
    has_moved: Array = chosen > row
    return has_moved


def _expanded(matrices: Integers) -> Integers:
    """Laplace's expansion, row by row. The first rows have a minor for each set of columns."""
    order, minors = matrices.shape[-1], matrices[..., 0, :]
    for row in range(1, order):
        earlier = {x: i for i, x in enumerate(itertools.combinations(range(order), row))}
        sets = list(itertools.combinations(range(order), row + 1))
        without = [[earlier[x[:i] + x[i + 1 :]] for i in range(row + 1)] for x in sets]
        entries = moves.gathered(matrices[..., row, :], np.array(sets), -1)
        terms = entries * moves.gathered(minors, np.array(without), -1)
        minors = total(terms * _signs(np.arange(row + 1) + row), (-1,), keepdims=False)
    return minors[..., 0]


def _signs(exponents: Array) -> Integers:
    return Integers.of(1 - 2 * (exponents % 2))


def _adjugates(matrices: Integers) -> Integers:
    *batch, _, order = matrices.shape
    if order == 1:
        return Integers.of([[1]])
    places = np.arange(order)
    others = np.array([np.delete(places, place) for place in places])
    positions = others[None, :, :, None] * order + others[:, None, None, :]
    minors = moves.gathered(moves.reshape(matrices, *batch, order * order), positions, -1)
    return _expanded(minors) * _signs(places[:, None] + places)


def _reduced(a: Integers, b: Integers) -> tuple[Integers, Integers]:
    """Gauss and Jordan's form of the elimination. The divisor is the determinant, but for signs."""
    batch, (order, width) = broadcast_shape(a.shape[:-2], b.shape[:-2]), b.shape[-2:]
    check_size((*batch, order, order + width))
    sides = [moves.broadcast(x, (*batch, *x.shape[-2:])).objects() for x in (a, b)]
    rest = np.concatenate(sides, -1).reshape(math.prod(batch), order, order + width)
    pivots = np.ones((len(rest), 1, 1), dtype=object)
    for row in range(order):
        _bring_up_pivots(rest, row)
        kept = rest[:, row : row + 1]
        previous, pivots = np.where(pivots == 0, 1, pivots), kept[..., :1] * (pivots != 0)
        rest = (rest[..., 1:] * pivots - rest[..., :1] * kept[..., 1:]) // previous
        rest[:, row : row + 1] = kept[..., 1:]
    return Integers.of(rest.reshape(*batch, order, width)), Integers.of(pivots.reshape(batch))


def _solved(a: Integers, b: Integers, fault: str) -> tuple[Integers, Integers]:
    """The numerators of the x with a @ x = b, and the divisor of each matrix of them."""
    if _is_expanded(a):
        numerators, divisors = matmul(_adjugates(a), b), _expanded(a)
    elif is_recorded_for_proofs(b):
        adjugates, divisors = _reduced(a, identity(a.shape[-1]).numerator)
        numerators = matmul(adjugates, b)
    else:
        numerators, divisors = _reduced(a, b)
    return numerators, _not_zero(divisors, fault)[..., None, None]


@formula
def _not_zero(divisor: Ints, fault: str) -> Ints:
    forbid(divisor == 0, lambda index: LinAlgError(f"the matrix{at_index(index)} {fault}"))
    return divisor


def identity(order: int) -> Exact:
    return Exact(Integers.of(np.eye(order, dtype=np.int32)))


def solutions(a: Exact, b: Exact) -> Exact:
    """The x with a @ x = b, for square matrices a."""
    fault = "is singular; add a little to its diagonal, or use a finer format"
    numerators, divisors = _solved(a.numerator, b.numerator, fault)
    return _quotients(numerators, divisors, a, b)


def _quotients(numerators: Integers, divisors: Integers, a: Exact, b: Exact) -> Exact:
    quotients: Exact = Exact(numerators, b.denominator) / Exact(divisors, a.denominator)
    return quotients


_DEPENDENT = "lacks full rank; leave out the rows or columns that follow from others"


def least_squares(a: Exact, b: Exact) -> Exact:
    """The shortest x that brings a @ x nearest to b, from the normal equations."""
    values, across = a.numerator, moves.move_axis(a.numerator, -1, -2)
    if a.shape[-2] < a.shape[-1]:
        weights, divisors = _solved(matmul(values, across), b.numerator, _DEPENDENT)
        return _quotients(matmul(across, weights), divisors, a, b)
    solved = _solved(matmul(across, values), matmul(across, b.numerator), _DEPENDENT)
    return _quotients(*solved, a, b)


def squared_residuals(a: Exact, b: Exact) -> Exact:
    """|b - a @ x|^2 for each column of the least squares, if `a` is no wider than tall."""
    across, targets = moves.move_axis(a.numerator, -1, -2), b.numerator
    moments = matmul(across, targets)
    numerators, divisors = _solved(matmul(across, a.numerator), moments, _DEPENDENT)
    explained = Exact(total(moments * numerators, (-2,), False)) / Exact(divisors[..., 0])
    residuals: Exact = Exact(total(targets * targets, (-2,), False)) - explained
    return Exact(residuals.numerator, b.denominator**2, residuals.divisor)


def cholesky_factors(matrices: Exact) -> tuple[Exact, Exact]:
    """The values and the squares of L = value / sqrt(square), read from the lower triangles."""
    rest, previous, columns, squares = matrices.numerator, 1, [], []
    if rest.recorder and not is_recorded_for_proofs(rest):  # such wide roots take long to compile
        raise NotRecordableError(rest.recorder)
    for place in range(matrices.shape[-1]):
        pivots, below = rest[..., :1, :1], rest[..., 1:, :1]
        forbid(pivots[..., 0, 0] <= 0, _not_definite)
        columns.append(moves.pad(rest[..., :1], [(place, 0), (0, 0)]))
        squares.append(pivots * previous)
        beside = moves.move_axis(below, -1, -2)
        rest, previous = _minors(rest[..., 1:, 1:], pivots, below, beside, previous), pivots
    values, joined = (Exact(moves.concatenated(x, -1)) for x in (columns, squares))
    return values, joined * matrices.denominator


def _not_definite(index: tuple[int, ...]) -> LinAlgError:
    return LinAlgError(
        f"the matrix{at_index(index)} is not positive definite; add a little to its diagonal"
    )


@formula
def _minors(entry: Ints, pivot: Ints, below: Ints, beside: Ints, previous: Ints) -> Ints:
    return (entry * pivot - below * beside) // previous


def matrix_powers(matrices: Exact, exponent: int) -> Exact:
    """The exponent is at least 1."""
    values, order = matrices.numerator, matrices.shape[-1]
    growth = max(values.bits + order.bit_length(), matrices.denominator.bit_length())
    if exponent * growth > _MOST_POWER_BITS:
        raise LimitError(
            f"the exact power {exponent} would have numbers of more than {_MOST_POWER_BITS} bits; "
            "take a power of a power, which rounds twice"
        )
    check_size((*values.shape, exponent * growth // 64))
    if not values.recorder:  # limbs for BLAS would be as many as the exponent is large
        powers = _by_squaring(values.objects(), exponent)
        return Exact(Integers.of(powers), matrices.denominator**exponent)
    recorded: Exact = _by_squaring(matrices, exponent)
    return recorded


def _by_squaring(matrices: Any, exponent: int) -> Any:
    """NumPy's own takes no stack of Python ints."""
    if exponent == 1:
        return matrices
    half = _by_squaring(matrices, exponent // 2)
    return half @ half @ matrices if exponent % 2 else half @ half
