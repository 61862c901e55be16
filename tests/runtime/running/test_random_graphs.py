"""Compiled plans give the interpreter's bits and errors, whatever ran before them."""

from collections import Counter

from hypothesis import settings

from support.fuzzing.trials import trial


def test_random_graphs():
    counts = sum(map(trial, range(settings().max_examples)), Counter())
    assert counts["refused runs"] < counts["runs"] / 2 < counts["plan runs"]
    assert counts["recordings"] < counts["plan runs"]
