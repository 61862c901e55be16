"""A floating-point filter, for roundings whose exact steps are slow.

The value is estimated together with a bound on its error. Where all that lies within the bound
rounds alike, that is the result. Elsewhere the element is in doubt, and the kernel takes the exact
steps for its block. So floats decide only how long a kernel takes.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from fixtensor.fixedpoint.arithmetic import Rounding, is_to_nearest
from fixtensor.fixedpoint.formulas.division_and_roots import SHORT_NUMERATOR_BITS
from fixtensor.fixedpoint.formulas.floats import Estimate, Float
from fixtensor.fixedpoint.formulas.storage import MAGIC_BITS
from fixtensor.fixedpoint.formulas.symbol import (
    RELATIONS,
    Symbol,
    exponent_of,
    larger,
    lift,
    select,
    smaller,
)

_UNIT_ROUNDOFF = 2.0**-53
_SPARE_ROUNDINGS = 8  # for the bound's own errors, and so that 2^50 is always in doubt
_DEEPEST, _ROOT_DEPTH = 12, 3
_LONGEST_ROOT = 44  # bits
_TINY = 2.0**-900  # keeps 0 / 0 away, and is far below the root of any other quotient


class _Polynomial(NamedTuple):
    """Each term has met at most so many roundings. So the error is at most about that many
    roundoffs of `magnitude`, the sum of the terms' magnitudes."""

    value: Float
    magnitude: Float
    roundings: int
    can_cancel: bool


def filtered(symbol: Symbol) -> tuple[Symbol, Symbol] | None:
    """Return a rounding's result, and whether it is in doubt; or None if that would not pay."""
    if symbol.estimate:
        nearest, is_doubtful = _rounded(symbol.estimate(), "half_even")
        return smaller(larger(nearest, lift(symbol.low)), lift(symbol.high)), is_doubtful
    if _is_short_root(symbol):
        return _floor_of_root(_plainest(symbol.args[0]))
    if symbol.op == "compare" and _has_short_root(symbol, _ROOT_DEPTH):
        return _compared(symbol)
    if not symbol.rounds:
        return None
    numerator, divisor, rounding = symbol.rounds
    if rounding == "half_even" and (shifted := _shifted_product(_plainest(numerator), divisor)):
        return shifted
    if numerator.bits <= (SHORT_NUMERATOR_BITS if exponent_of(divisor) is None else 63):
        return None
    result, is_doubtful = _rounded(_quotient(numerator, divisor), rounding)
    return result, is_doubtful | (divisor <= 0) if divisor.low <= 0 else is_doubtful


def _shifted_product(product: Symbol, divisor: Symbol) -> tuple[Symbol, Symbol] | None:
    """Most vectors have no product of whole words. That of floats is exact while it is short, as
    it mostly is, and then so is its rounding, even at a tie."""
    if product.op != "mul" or product.width > 64 or (exponent := exponent_of(divisor)) is None:
        return None
    if not 32 <= max(factor.bits for factor in product.args) <= MAGIC_BITS:
        return None
    value = Float.of(product.args[0]) * Float.of(product.args[1])
    nearest = (value * Float.power_of_two(-lift(exponent))).nearest()
    return nearest, abs(value).is_unless("<", 2.0 ** (MAGIC_BITS - 1))


def _quotient(numerator: Symbol, divisor: Symbol) -> Estimate:
    value, magnitude, roundings, can_cancel = _polynomial(numerator, _DEEPEST)
    if (exponent := exponent_of(divisor)) is None:
        factor, roundings = Float.of(divisor).reciprocal(), roundings + divisor.width // 32 + 2
    else:
        factor = Float.power_of_two(-lift(exponent))
    quotient, share = value * factor, (roundings + _SPARE_ROUNDINGS) * _UNIT_ROUNDOFF
    error = magnitude * (factor * share) if can_cancel else abs(quotient) * share
    return Estimate(quotient, error)


def _is_short_root(symbol: Symbol) -> bool:
    """Whether it is the root of the floor of a long quotient, and yet short enough for a float."""
    if symbol.op != "isqrt" or symbol.bits > _LONGEST_ROOT:
        return False
    rounds = _plainest(symbol.args[0]).rounds
    return rounds is not None and rounds[2] == "floor" and rounds[0].bits > 63


def _floor_of_root(square: Symbol) -> tuple[Symbol, Symbol]:
    """The floor under the root changes nothing. A root's relative error is less than its square's,
    which leaves room for its own rounding."""
    assert square.rounds
    numerator, divisor, _ = square.rounds
    value, error = _quotient(numerator, divisor)
    root = value.root()
    result, is_doubtful = _rounded(Estimate(root, error * (root + _TINY).reciprocal()), "floor")
    return result, is_doubtful | (divisor <= 0)


def _has_short_root(symbol: Symbol, depth: int) -> bool:
    args = map(_plainest, symbol.args if depth else ())
    return _is_short_root(symbol) or any(_has_short_root(arg, depth - 1) for arg in args)


def _compared(test: Symbol) -> tuple[Symbol, Symbol] | None:
    """For the test of whether a root is exact. Other long numbers are too often nearly equal."""
    left, right = test.args
    if max(left.bits, right.bits) <= 63:
        return None
    value, magnitude, roundings, _ = _polynomial(left - right, _DEEPEST)
    error = magnitude * ((roundings + _SPARE_ROUNDINGS) * _UNIT_ROUNDOFF)
    sign = value.is_unless("<=", 0.0) - value.is_unless(">=", 0.0)
    return RELATIONS[test.detail](sign, 0), abs(value).is_unless(">=", error)


def _plainest(symbol: Symbol) -> Symbol:
    """Skip steps that change nothing, but none that the filter may stand in for."""
    while not (symbol.estimate or symbol.rounds) and (same := symbol.equivalent()) is not None:
        symbol = same
    return symbol


def _polynomial(symbol: Symbol, depth: int) -> _Polynomial:
    """Take sums and products in floats, down to the operands that a float holds exactly."""
    symbol = _plainest(symbol)
    if symbol.op == "input" and symbol.width > 64:
        value = _from_words(symbol)
        return _Polynomial(value, abs(value), symbol.width // 8, False)
    if symbol.op == "select" and symbol.bits > 63 and depth:
        return _either(symbol.args[0], *(_polynomial(x, depth - 1) for x in symbol.args[1:]))
    if symbol.bits <= MAGIC_BITS or symbol.op not in ("add", "sub", "mul", "narrow") or not depth:
        value = Float.of(symbol)
        return _Polynomial(
            value, abs(value), symbol.width // 32 * (symbol.bits > MAGIC_BITS), False
        )
    a, *others = (_polynomial(arg, depth - 1) for arg in symbol.args)
    if not others:
        return a
    (b,) = others
    if symbol.op == "mul":
        value, can_cancel = a.value * b.value, a.can_cancel or b.can_cancel
        magnitude = a.magnitude * b.magnitude if can_cancel else abs(value)
        return _Polynomial(value, magnitude, a.roundings + b.roundings + 1, can_cancel)
    value = a.value + b.value if symbol.op == "add" else a.value - b.value
    return _Polynomial(value, a.magnitude + b.magnitude, max(a.roundings, b.roundings) + 1, True)


def _either(condition: Symbol, a: _Polynomial, b: _Polynomial) -> _Polynomial:
    """Products with 0 and 1 are exact, and so is their sum."""
    yes, no = Float.of(condition != 0), Float.of(condition == 0)
    value, magnitude = a.value * yes + b.value * no, a.magnitude * yes + b.magnitude * no
    return _Polynomial(value, magnitude, max(a.roundings, b.roundings), can_cancel=True)


def _from_words(given: Symbol) -> Float:
    """Read a wide operand in words, as vectors can. Signed digits cancel only threefold."""
    position, storage, _ = given.detail
    words = [
        Symbol("word", (), 1 - (1 << 63), (1 << 63) - 1, (position, storage, number))
        for number in range(given.width // 64)
    ]
    value = Float.of(words[0])
    for number, (lower, word) in enumerate(itertools.pairwise(words), 1):
        value += (Float.of(word) + Float.of(lower < 0)) * 2.0 ** (64 * number)
    return value


def _rounded(estimate: Estimate, rounding: Rounding) -> tuple[Symbol, Symbol]:
    value, error = estimate
    nearest = value.nearest()
    rest = value - Float.of(nearest)
    if is_to_nearest(rounding):
        return nearest, (abs(rest) + error).is_unless("<", 0.5)
    # With no error the value is 0. An error of a half may come with any `nearest`.
    is_doubtful = abs(rest).is_unless(">=", error) | error.is_unless("<", 0.5)
    floor = nearest - rest.is_unless(">=", 0.0)
    return (floor if rounding == "floor" else select(floor < 0, floor + 1, floor)), is_doubtful
