"""By exhaustion in a small field: each gadget has one output, and needs each of its constraints."""

import math
from fractions import Fraction
from itertools import count, product
from typing import Any, NamedTuple

import pytest
from mpmath.libmp import isprime

from fixtensor.proofs.circuits import gadgets
from support.constraints import CONSTRAINTS, flattened, solutions
from support.oracle import ROUND


class Claim(NamedTuple):
    gadget: gadgets.Gadget
    widths: tuple[int, ...]
    results: dict[tuple[int, ...], Any]
    """For each of the inputs, the first output; () if it has none, and None if it is refused."""
    table: list[int] | None = None


def rounding_claim(gadget, rounding, shift, divisors):
    results = {}
    for n, d in product(range(-20, 20), divisors):
        q = ROUND[rounding](Fraction(n, d))
        low, high = gadgets.bounded_part(rounding, q, q)
        if low >= -2 and high < 2:
            results[(n, d)[: len(gadget.inputs)]] = q
    return Claim(gadget, (shift, 1), results)


def range_claim(gadget, width, spans):
    pairs = product(range(-12, 13), spans)
    return Claim(gadget, (width,), {(x, span): () if 0 <= x <= span else None for x, span in pairs})


PAIRS = [(a, b) for a, b in product(range(-3, 4), repeat=2) if -4 <= a - b < 4]
PIECES = [-4, 1, 7, 0, 4, -2, 1, 2, 5]  # of 4, 1 and 2 arguments
STAIRS = [-3, -1, -1, 0, 4, 5]
CLAIMS = [
    Claim(
        gadgets.NON_NEGATIVE,
        (2,),
        {(x,): int(x >= 0) if -4 <= x < 4 else None for x in range(-8, 9)},
    ),
    Claim(gadgets.IS_ZERO, (), {(x,): int(x == 0) for x in range(-8, 9)}),
    range_claim(gadgets.BETWEEN, 3, range(8)),
    range_claim(gadgets.WITHIN, 2, range(4, 8)),
    Claim(gadgets.LARGER, (2,), {pair: max(pair) for pair in PAIRS}),
    Claim(gadgets.SMALLER, (2,), {pair: min(pair) for pair in PAIRS}),
    Claim(gadgets.ROOT, (3,), {(x,): math.isqrt(x) for x in range(16)}),
    Claim(gadgets.LOOKUP, (), {(k,): y for k, y in enumerate(STAIRS)}, STAIRS),
    Claim(
        gadgets.STAIRCASE,
        (3,),
        {(x,): sum(x >= y for y in STAIRS) - 1 for x in range(-3, 5)},
        STAIRS,
    ),
    Claim(
        gadgets.piece(1),
        (2, 5),
        {(x,): t for x, t in zip(range(-5, 4), [None, 0, 1, 2, 3, 0, 0, 1, None], strict=True)},
        PIECES,
    ),
    Claim(
        gadgets.CLEAR_FLOOR,
        (2, 1),
        {(n, e): n // 8 if e <= n % 8 < 8 - e else None for n, e in product(range(-9, 10), (0, 2))},
    ),
    *(rounding_claim(gadgets.RESCALES[name], name, 2, [4]) for name in ROUND),
    *(
        rounding_claim(gadgets.DIVIDES[name], name, 3, [1, 2, 3, 4])
        for name in ROUND
        if "half" in name
    ),
    *(rounding_claim(gadgets.DIVIDES[name], name, 2, [1, 2, 3, 4]) for name in ("floor", "trunc")),
]
each_claim = pytest.mark.parametrize("claim", CLAIMS, ids=lambda claim: claim.gadget.name)


def counterexample(claim, without=None):
    """In the smallest field that the gadget allows, where wrapping is nearest."""
    gadget = claim.gadget
    prime = next(filter(isprime, count(max(2 ** gadget.reach(*claim.widths), 17))))
    for inputs, result in claim.results.items():
        spans = () if gadget.outputs else inputs[1:]
        if result is None and any(0 <= inputs[0] % prime <= span for span in spans):
            continue  # the same residue as a number that it admits
        given = dict(zip(gadget.widths + gadget.inputs, claim.widths + inputs, strict=True))
        found = set()
        for outputs in solutions(gadget, given | {"table": claim.table}, prime, without):
            found.add(outputs)
            if len(found) > 1:
                return inputs
        expected = [] if result is None else [() if result == () else (result % prime,)]
        if [outputs[:1] for outputs in found] != expected:
            return inputs
        if gadget.outputs == ("q", "s") and result and found != {(result % prime, result > 0)}:
            return inputs
    return None


def test_every_gadget_has_a_claim():
    plain = [x for x in vars(gadgets).values() if isinstance(x, gadgets.Gadget)]
    every = {*plain, gadgets.piece(1), *gadgets.RESCALES.values(), *gadgets.DIVIDES.values()}
    assert {claim.gadget for claim in CLAIMS} == every


@each_claim
def test_each_input_has_exactly_its_output(claim):
    assert counterexample(claim) is None


@each_claim
def test_no_constraint_can_be_taken_out(claim):
    lines = [line for _, line in flattened(claim.gadget)]
    constraints = [place for place, line in enumerate(lines) if isinstance(line, CONSTRAINTS)]
    assert constraints
    assert [lines[place] for place in constraints if counterexample(claim, place) is None] == []
