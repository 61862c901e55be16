"""Elementwise operations on mantissas, for scalars and tensors alike.

An operand is an array of mantissas, or an Exact that stands for a Python number.
"""

import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any, TypeAlias

from fixtensor.fixedpoint import functions
from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.formulas.symbol import RELATIONS
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints, first_true
from fixtensor.fixedpoint.integers.intrinsics import maximum, minimum, sign, where
from fixtensor.fixedpoint.mantissas.conversion import from_exact, to_mantissas
from fixtensor.fixedpoint.mantissas.fitting import ExactFormula, rounded
from fixtensor.fixedpoint.mantissas.infinities import (
    finite_values,
    forbid_infinity,
    forbid_nan,
    may_be_nan,
    may_be_special,
    passing_nan,
    split_infinities,
    with_infinities,
)
from fixtensor.fixedpoint.orion import recipes as orion
from fixtensor.fixedpoint.orion.constants import require_built_in
from fixtensor.fixedpoint.orion.panics import as_panics
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.rationals.outside_values import exact_number

Operand: TypeAlias = Integers | Exact


def number_operand(value: Any, fmt: Format, arithmetic: Arithmetic) -> Operand:
    """A Python number, kept exact. As an array, so that one kernel serves many values."""
    number = exact_number(value)
    if isinstance(number, float):
        return to_mantissas(number, fmt, arithmetic)
    return Exact(Integers.of(number.numerator), number.denominator)


def _finite(operand: Operand, fmt: Format, arithmetic: Arithmetic) -> Exact:
    return operand if isinstance(operand, Exact) else finite_values(operand, fmt, arithmetic)


def _split(operand: Operand, fmt: Format, arithmetic: Arithmetic) -> tuple[Exact, Ints]:
    if isinstance(operand, Exact):
        return operand, 0
    mantissas, signs = split_infinities(operand, fmt, arithmetic)
    return Exact(mantissas, fmt.one), signs


# Each rule takes both operands, with infinities set to zero, and then the signs of those
# infinities. It returns the sign of each infinite result.
@formula
def _infinite_sum(a: Exact, b: Exact, a_sign: Ints, b_sign: Ints) -> Ints:
    forbid_infinity(a_sign * b_sign < 0, "take infinity from infinity")
    return sign(a_sign + b_sign)


def _infinite_difference(a: Exact, b: Exact, a_sign: Ints, b_sign: Ints) -> Ints:
    return _infinite_sum(a, b, a_sign, -b_sign)


@formula
def _infinite_product(a: Exact, b: Exact, a_sign: Ints, b_sign: Ints) -> Ints:
    forbid_infinity(a_sign * b_sign, "multiply infinity by infinity")
    return a_sign * sign(b.numerator) + b_sign * sign(a.numerator)


@formula
def _infinite_quotient(a: Exact, b: Exact, a_sign: Ints, b_sign: Ints) -> Ints:
    forbid_infinity(a_sign * b_sign, "divide infinity by infinity")
    return a_sign * sign(b.numerator)


_ABSORBING: dict[str, tuple[ExactFormula, Callable[..., Ints]]] = {
    "add": (operator.add, _infinite_sum),
    "sub": (operator.sub, _infinite_difference),
    "mul": (operator.mul, _infinite_product),
    "div": (operator.truediv, _infinite_quotient),
}


def _truncated_remainder(a: Exact, b: Exact) -> Exact:
    remainder = abs(a) % abs(b)
    return choose(a < 0, -remainder, remainder)


_FINITE: dict[str, ExactFormula] = {
    "mod": operator.mod,
    "fmod": _truncated_remainder,
    "floordiv": lambda a, b: (a / b).quantized(0, "floor"),
}


def binary(name: str, a: Operand, b: Operand, fmt: Format, arithmetic: Arithmetic) -> Integers:
    if (may_be_nan(a, fmt) or may_be_nan(b, fmt)) and arithmetic.has_infinity:
        compute = partial(_of_numbers, name, fmt=fmt, arithmetic=arithmetic)
        return passing_nan(compute, (a, b), (0, 1), fmt)
    return _of_numbers(name, a, b, fmt, arithmetic)


def _of_numbers(name: str, a: Operand, b: Operand, fmt: Format, arithmetic: Arithmetic) -> Integers:
    if name in ("min", "max"):
        return _extreme(name, a, b, fmt, arithmetic)
    if arithmetic.recipes != "orion":
        return _binary(name, a, b, fmt, arithmetic)
    with as_panics():
        # Orion has no numbers but those of the format.
        x, y = (from_exact(z, fmt, arithmetic) if isinstance(z, Exact) else z for z in (a, b))
        if name in orion.RECIPES:
            return orion.evaluate(name, (x, y), fmt)
        return _binary(name, x, y, fmt, arithmetic)


def _binary(name: str, a: Operand, b: Operand, fmt: Format, arithmetic: Arithmetic) -> Integers:
    if name in _ABSORBING:
        expression, infinite_result = _ABSORBING[name]
        (x, x_signs), (y, y_signs) = _split(a, fmt, arithmetic), _split(b, fmt, arithmetic)
        if isinstance(x_signs, int) and isinstance(y_signs, int):
            return rounded(expression, (x, y), fmt, arithmetic)
        signs = infinite_result(x, y, x_signs, y_signs)
        if name == "div" and not isinstance(y_signs, int):  # x / infinity is 0 / 1
            x, y = choose(y_signs, 0, x), choose(y_signs, 1, y)
        finite = rounded(_unless, (signs, expression, x, y), fmt, arithmetic)
        absorbed: Integers = with_infinities(finite, signs, fmt)
        return absorbed
    if name == "pow":
        return _power(a, b, fmt, arithmetic)
    operands = _finite(a, fmt, arithmetic), _finite(b, fmt, arithmetic)
    return rounded(_FINITE[name], operands, fmt, arithmetic)


def _power(a: Operand, b: Operand, fmt: Format, arithmetic: Arithmetic) -> Integers:
    (x, x_signs), (y, y_signs) = _split(a, fmt, arithmetic), _split(b, fmt, arithmetic)
    if isinstance(x_signs, int) and isinstance(y_signs, int):
        return functions.power(x, y, fmt, arithmetic)
    # With an infinity, the sign of y log|x| decides whether the result is 0, 1 or infinite.
    has_infinity = (x_signs != 0) | (y_signs != 0)
    growth = where(x_signs, 1, sign((abs(x) - 1).numerator))
    growth = has_infinity * growth * where(y_signs, y_signs, sign(y.numerator))
    forbid_infinity(growth > 0)
    powers = functions.power(choose(has_infinity, 1, x), y, fmt, arithmetic)
    results: Integers = where(growth < 0, 0, powers)
    return results


def _unless(is_absorbed: Ints, expression: ExactFormula, a: Exact, b: Exact) -> Exact:
    return choose(is_absorbed, 0, expression(a, b))


def _extreme(name: str, a: Operand, b: Operand, fmt: Format, arithmetic: Arithmetic) -> Integers:
    if isinstance(a, Integers) and isinstance(b, Integers):
        forbid_nan(a, fmt)
        forbid_nan(b, fmt)
        picked: Integers = (minimum if name == "min" else maximum)(a, b)
        return picked
    if isinstance(a, Exact):
        a, b = b, a
    (x, signs), (y, _) = _split(a, fmt, arithmetic), _split(b, fmt, arithmetic)
    direction = -1 if name == "min" else 1
    finite = rounded(_extreme_with_number, (x, signs, y, direction), fmt, arithmetic)
    if isinstance(signs, int):
        return finite
    result: Integers = with_infinities(finite, (signs == direction) * direction, fmt)
    return result


def _extreme_with_number(x: Exact, signs: Ints, number: Exact, direction: int) -> Exact:
    finite = x.maximum(number) if direction > 0 else x.minimum(number)
    return choose(signs == direction, 0, choose(signs, number, finite))


_SIGN_OPERATIONS: dict[str, Callable[[Integers], Integers]] = {"neg": operator.neg, "abs": abs}

_ALGEBRAIC: dict[str, Callable[[Exact, int], Exact]] = {
    "floor": lambda x, _: x.quantized(0, "floor"),
    "ceil": lambda x, _: -(-x).quantized(0, "floor"),
    "round": lambda x, _: x.quantized(0, "half_even"),
    "sign": lambda x, _: Exact(sign(x.numerator)),
    "reciprocal": lambda x, _: 1 / x,
    "sqrt": Exact.sqrt,
}


def unary(name: str, mantissas: Integers, fmt: Format, arithmetic: Arithmetic) -> Integers:
    if arithmetic.recipes != "orion":
        if may_be_nan(mantissas, fmt) and (name in _SIGN_OPERATIONS or name in _ALGEBRAIC):
            compute = partial(_unary, name, fmt=fmt, arithmetic=arithmetic)
            return passing_nan(compute, (mantissas,), (fmt.one * (name == "reciprocal"),), fmt)
        return _unary(name, mantissas, fmt, arithmetic)
    if name in orion.RECIPES:
        return orion.evaluate(name, (mantissas,), fmt)
    with as_panics():
        return _unary(name, mantissas, fmt, arithmetic)


def _unary(name: str, mantissas: Integers, fmt: Format, arithmetic: Arithmetic) -> Integers:
    if name in _SIGN_OPERATIONS:
        forbid_nan(mantissas, fmt)
        return _SIGN_OPERATIONS[name](mantissas)
    if name in ("sign", "reciprocal"):
        x, signs = _split(mantissas, fmt, arithmetic)
        if not isinstance(signs, int):
            limits = Exact(signs if name == "sign" else 0)
            return rounded(_with_limits, (name, signs, limits, x, fmt.frac_bits), fmt, arithmetic)
        return rounded(_ALGEBRAIC[name], (x, fmt.frac_bits), fmt, arithmetic)
    if name in _ALGEBRAIC:
        operands = finite_values(mantissas, fmt, arithmetic), fmt.frac_bits
        return rounded(_ALGEBRAIC[name], operands, fmt, arithmetic)
    return functions.evaluate(name, mantissas, fmt, arithmetic)


def _with_limits(name: str, signs: Ints, limits: Exact, x: Exact, frac_bits: int) -> Exact:
    return choose(signs, limits, _ALGEBRAIC[name](choose(signs, 1, x), frac_bits))


def compare(relation: str, a: Integers, b: Operand, fmt: Format) -> Integers:
    """Compare exact values. As in IEEE 754, NaN is unequal to everything and has no order."""
    if isinstance(b, Exact):
        # Any number beyond the finite range compares as one between that range and infinity.
        edge = Fraction(2 * fmt.largest + 1, 2 * fmt.one)
        truths = RELATIONS[relation](Exact(a, fmt.one), b.minimum(edge).maximum(-edge))
    else:
        truths = RELATIONS[relation](a, b)
    for operand in (a, b):
        if may_be_nan(operand, fmt):
            is_nan = operand == fmt.nan
            truths = truths | is_nan if relation == "!=" else truths & (is_nan == 0)
    assert isinstance(truths, Integers)
    return truths


def all_relatively_equal(
    a: Integers, b: Integers, precision: Fraction, fmt: Format, arithmetic: Arithmetic
) -> bool:
    """Whether `relatively_equal` holds for all elements of two arrays of one shape."""
    if arithmetic.recipes != "orion":
        return bool(relatively_equal(a, b, precision, fmt).array.all())
    require_built_in(fmt)
    # Orion stops at the first pair that fails. A pair on which it would panic fails here.
    index = first_true(_relatively_equal(a, b, int(precision * fmt.one), fmt) == 0)
    if index is not None:
        orion.evaluate("relative_eq", (a[index], b[index]), fmt)
    return index is None


def relatively_equal(a: Integers, b: Integers, precision: Fraction, fmt: Format) -> Integers:
    """Orion's test: |a - b| / |a|, or |b| where a is zero, truncates to at most `precision`."""
    truths: Integers = _relatively_equal(a, b, int(precision * fmt.one), fmt)
    if may_be_special(a, fmt) or may_be_special(b, fmt):
        is_finite = (abs(a) <= fmt.largest) & (abs(b) <= fmt.largest)
        return (truths & is_finite) | compare("==", a, b, fmt)
    return truths


@formula
def _relatively_equal(a: Ints, b: Ints, precision: int, fmt: Format) -> Ints:
    distance, limit = abs(a - b), min(precision, fmt.infinity)
    is_close = distance * fmt.one < (limit + 1) * (abs(a) + (a == 0) * fmt.one)
    return is_close & (distance <= fmt.infinity)
