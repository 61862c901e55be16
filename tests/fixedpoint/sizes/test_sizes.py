"""Expressions have the values of Python's integers, and guards cover all that was decided."""

import functools
import itertools
import operator
import random

import numpy as np
import pytest

from fixtensor.fixedpoint.sizes import expressions
from fixtensor.fixedpoint.sizes.evaluation import evaluator, size_name
from fixtensor.fixedpoint.sizes.expressions import ends, exact_quotient, greatest, least, variable
from fixtensor.fixedpoint.sizes.guards import Scope, at_most, extent_of

A, B = (variable(size_name(position), 2, 12) for position in range(2))
POINTS = list(itertools.product(range(2, 13), repeat=2))


def grown(seed, values, smaller, larger):
    """Ten results of random arithmetic, which is the same for expressions and for ints."""
    rng, values = random.Random(seed), [*values, 1, 3, 4, -2]
    functions = [operator.add, operator.sub, operator.mul, smaller, larger]
    functions += [lambda a, b: a // larger(b, 1), lambda a, b: a % larger(b, 1)]
    for _ in range(10):
        values.append(
            rng.choice(functions)(rng.choice(values[-3:] + values[:2]), rng.choice(values))
        )
    return tuple(values[-10:])


@pytest.mark.parametrize("seed", range(60))
def test_values_and_bounds(seed):
    results = grown(seed, [A, B], least, greatest)
    evaluate = evaluator(results)
    for point in POINTS:
        assert evaluate(point) == (wanted := grown(seed, point, min, max))
        assert all(
            low <= y <= high for y, (low, high) in zip(wanted, map(ends, results), strict=True)
        )


@pytest.mark.parametrize("seed", range(60))
def test_sizes_that_pass_the_guards_take_the_same_decisions(seed):
    def decide(a, b):
        x, y, z = grown(seed, [a, b], min, max)[-3:]
        tests = [
            lambda: x == y,
            lambda: bool(z),
            lambda: a == b + 1,
            lambda: int(x % 2),
            lambda: x > 2.5,
        ]
        return random.Random(seed).choice(tests)(), x, y + z

    scope, recorded = Scope(None), random.Random(seed).choice([*POINTS[:3], (3, 2), (7, 6)])
    answer, *results = decide(*(scope.size(value, is_open=True) for value in recorded))
    evaluate = evaluator(tuple(map(extent_of, results)), scope.guards)
    assert evaluate(recorded) is not None
    for point in filter(evaluate, POINTS):
        assert (answer, *evaluate(point)) == decide(*point)


def test_the_greatest_of_many_does_not_nest():
    largest = functools.reduce(greatest, [A * B, 7 * A + 1, 9 * B] * 500)
    assert largest == greatest(9 * B, A * B, 7 * A + 1, 8 * B)
    assert evaluator(largest)((3, 2)) == 22


def test_polynomials_divide_where_they_leave_no_remainder():
    assert exact_quotient((A + B) * (A * 6 - 4), 2 * A + 2 * B) == 3 * A - 2
    assert exact_quotient(A * B + 1, A) is exact_quotient(6 * A, 4) is None


def test_sizes_that_are_found_equal_look_alike():
    scope = Scope(None)
    total, past, new = (scope.size(value, is_open=True) for value in (7, 4, 3))
    assert past + new == total
    assert extent_of(total * 2) == extent_of(2 * past + 2 * new)


@pytest.mark.parametrize(
    "read", [float, range, np.zeros, "x".__mul__, np.arange(3).__add__, np.int64]
)
def test_whatever_reads_a_value_fixes_it(read):
    scope = Scope(None)
    size = scope.size(5, is_open=True)
    if read(size) is NotImplemented:
        np.arange(3) + size
    assert [n for n in range(9) if evaluator(True, scope.guards)((n,))] == [5]


def test_no_cache_can_hold_a_size():
    with pytest.raises(TypeError):
        hash(Scope(None).size(5, is_open=True))


def test_a_bound_on_a_size_is_guarded_and_serves_many():
    scope = Scope(None)
    bound, admits = at_most(scope.size(5, is_open=True)), evaluator(True, scope.guards)
    assert bound >= 4096
    assert [admits((n,)) for n in (1, 2, bound, bound + 1)] == [None, True, True, None]


def test_room_for_a_growing_size_is_seldom_outgrown():
    rooms = list(map(expressions.with_room, range(1, 5000)))
    assert all(size <= room < 2 * size for size, room in enumerate(rooms, 1))
    assert all(room <= max(1.25 * size, size + 63) for size, room in enumerate(rooms, 1))
    assert len(set(rooms)) < 30
