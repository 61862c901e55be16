"""Recurrences give the same bits in plans as step by step."""

import numpy as np
import pytest

import fixtensor as ft
from fixtensor import ops
from fixtensor.engine import scans
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.memo import mark_constant
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.tensor.operands import data


def _affine(factor, row, states):
    state = states[0] * factor + row[0]
    return (state,), (state,)


def scanned(factor, terms):
    rows, start = Exact(Integers.of(terms)), Exact(Integers.of([0]))
    with forced_engine("compiled"):
        pieces, (last,) = scans.scan(_affine, factor, (rows[:, None],), (start,))
    outputs = [x for (piece,) in pieces for x in piece.numerator.objects().ravel()]
    assert last.item((0,)) == outputs[-1]
    return outputs


def expected(factor, terms):
    return [
        sum(x * factor ** (i - j) for j, x in enumerate(terms[: i + 1])) for i in range(len(terms))
    ]


def test_a_state_that_outgrows_its_plan_stays_exact(planned):
    terms = [*[0] * 9, *range(1, 10)]
    assert scanned(2, terms) == expected(2, terms)
    assert set(planned) == {True, False}


def test_a_plan_serves_only_its_own_constants():
    terms = [1, -1] * 4
    for number in (1, -1, 1):
        mark_constant(factor := Exact(Integers.of([number])))
        assert scanned(factor, terms) == expected(number, terms)
        assert scanned(Exact(Integers.of([-number])), terms) == expected(-number, terms)


@pytest.mark.parametrize(
    ("layer", "gates", "attributes"),
    [
        (ops.gru, 3, {"direction": "reverse", "activations": ["HardSigmoid", "Softsign"]}),
        (ops.lstm, 4, {"sequence_lens": [17, 5], "activations": ["HardSigmoid", "Relu", "Relu"]}),
    ],
)
def test_layers_keep_their_bits(layer, gates, attributes, planned):
    rng = np.random.default_rng(0)
    shapes = (17, 2, 3), (1, 4 * gates, 3), (1, 4 * gates, 4)
    x, w, r = (ft.Tensor(rng.uniform(-1, 1, shape), ft.FP16x16) for shape in shapes)
    mark_constant(data(r))
    results = {}
    for engine in ("interpreted", "compiled"):
        with forced_engine(engine):
            results[engine] = [y.raw.tolist() for y in layer(x, w, r, **attributes)]
    assert results["compiled"] == results["interpreted"]
    assert any(planned)
