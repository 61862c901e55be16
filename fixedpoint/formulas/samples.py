"""Seeded inputs on which to check a formula's kernel, and what the interpreter makes of them."""

import random
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.formulas.formula import Formula, Input
from fixtensor.fixedpoint.formulas.interpreter import evaluate
from fixtensor.fixedpoint.formulas.storage import capacity, to_objects, to_storage
from fixtensor.fixedpoint.shapes import Array

# An operand that a kernel reads once a row has one value for each group.
GROUPS, GROUP_SIZE = 12, 32
_OCTAVES, _SMALL = 16, 3


class Samples(NamedTuple):
    """All arrays have the shape (GROUPS, GROUP_SIZE)."""

    inputs: list[Array]
    outputs: list[Array]
    """As Python ints."""
    is_allowed: Array
    is_forbidden: Array
    """A sample is neither where it breaks a bound that the formula's callers vouch for."""


def draw_samples(formula: Formula, is_repeated: list[bool]) -> Samples:
    """Where a formula's checks refuse all of a draw, as those of an index may, try small values."""
    rng = random.Random(0)
    samples = _drawn(formula, is_repeated, rng, 0)
    return samples if samples.is_allowed.any() else _drawn(formula, is_repeated, rng, GROUPS - 3)


def _drawn(formula: Formula, is_repeated: list[bool], rng: random.Random, small: int) -> Samples:
    """So many groups have small values."""
    shape = GROUPS, GROUP_SIZE
    constants = sorted(
        {abs(step.detail) for step in formula.instructions if step.op == "constant"} | {1}
    )
    inputs = []
    for position, repeats in enumerate(is_repeated):
        given = formula.inputs.get(position, Input(np.dtype(np.int32), 0, 0))
        size = 1 if repeats else GROUP_SIZE
        drawn = _values(rng, given, constants, GROUPS * size)
        low, high = (min(max(end, given.low), given.high) for end in (-_SMALL, _SMALL))
        drawn[: small * size] = (rng.randint(low, high) for _ in range(small * size))
        if limit := _exponent_limit(formula, given):
            drawn[-3 * size :] = (_usual_float(rng, *limit) for _ in range(3 * size))
        spread = np.broadcast_to(np.array(drawn, object).reshape(GROUPS, size), shape)
        inputs.append(to_storage(spread, given.storage))

    values, is_void = evaluate(formula, inputs)
    outputs = [to_objects(np.broadcast_to(values[step], shape)) for step, _ in formula.outputs]
    for output, (_, storage) in zip(outputs, formula.outputs, strict=True):
        low, high = capacity(storage)
        is_void = is_void | (output < low) | (output > high)
    is_faulty = np.broadcast_to(formula.fault is not None and values[formula.fault] != 0, shape)
    return Samples(inputs, outputs, ~is_faulty & ~is_void, is_faulty & ~is_void)


def _values(rng: random.Random, given: Input, constants: list[int], count: int) -> list[int]:
    """Zero, the limits, ties and the formula's own thresholds, among values of every length."""
    bottom, top = capacity(given.storage)
    low, high = max(given.low, bottom), min(given.high, top)
    bits = high.bit_length()
    shifts = [shift for shift in constants if 0 < shift <= bits] or [1]
    edges = [edge for edge in constants if low <= edge <= high] or [high]
    values = [0, high, low, 1, *rng.sample(edges, min(len(edges), count // 8))]
    while len(values) < count:
        length = rng.randint(0, bits)
        magnitude = rng.choice(
            [
                rng.getrandbits(bits),
                rng.getrandbits(length),
                rng.getrandbits(length),
                (rng.getrandbits(length) >> (shift := rng.choice(shifts) - 1) | 1) << shift,
                rng.randrange(8) << length,  # products of these are ties
                rng.choice([0, high, 1 << length, rng.choice(edges)]) + rng.randint(-1, 1),
            ]
        )
        values.append(rng.choice([-1, 1]) * magnitude if low < 0 else low + magnitude)
    rng.shuffle(values)
    return [min(max(value, low), high) for value in values]


def _exponent_limit(formula: Formula, given: Input) -> tuple[int, int] | None:
    """Find a test `x >> shift >= limit` on an input's top bits, as of a float's exponent."""
    steps, sign_bit = formula.instructions, 8 * given.storage.itemsize - 1
    for test in steps:
        if test.op == "compare" and (field := steps[test.args[0]]).op == "shr":
            limit, shift = steps[test.args[1]], steps[field.args[1]]
            if limit.op == shift.op == "constant" and limit.detail > _OCTAVES:
                is_top = limit.detail.bit_length() + shift.detail == sign_bit
                if is_top and given.high >> sign_bit and given.low < 0:
                    return limit.detail, shift.detail
    return None


def _usual_float(rng: random.Random, limit: int, shift: int) -> int:
    """Draw a pattern a few octaves below the limit. Nearly all others are huge or round to zero."""
    magnitude = (limit - rng.randint(1, _OCTAVES)) << shift | rng.getrandbits(shift)
    return magnitude - (rng.random() < 0.25) * (1 << limit.bit_length() + shift)
