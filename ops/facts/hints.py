"""The hints that follow from a node's values. The divisions of its roundings record themselves."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from fixtensor.fixedpoint.hints import Hint, division_hint, make_hint
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.intrinsics import sign
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.elements.integer import IntegerElement
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor

Values: TypeAlias = Sequence[Any]
Keywords: TypeAlias = Mapping[str, Any]
# Given a node's inputs, keywords and outputs, in the arithmetic that it ran in.
Rule: TypeAlias = Callable[[Values, Keywords, Values], list[Hint]]


def none(inputs: Values, keywords: Keywords, outputs: Values) -> list[Hint]:
    """For an operator that only picks elements: how it finds their places is no part of a trace."""
    return []


def lookup(inputs: Values, keywords: Keywords, outputs: Values) -> list[Hint]:
    """A circuit proves the function by a table, so how we compute it is of no use there."""
    return [make_hint("lookup", input=_raw(inputs[0]), output=_raw(outputs[0]))]


def sign_of_input(inputs: Values, keywords: Keywords, outputs: Values) -> list[Hint]:
    return [_sign_hint(_raw(inputs[0]))]


def sign_of_difference(inputs: Values, keywords: Keywords, outputs: Values) -> list[Hint]:
    if len(inputs) != 2 or element(inputs[0]).name == "string":
        return []
    return [_sign_hint(_raw(inputs[0]) - _raw(inputs[1]))]


def integer_quotient(inputs: Values, keywords: Keywords, outputs: Values) -> list[Hint]:
    if not isinstance(element(outputs[0]), IntegerElement):
        return []
    numerator, divisor = map(_raw, inputs)
    return [division_hint(numerator * sign(divisor), abs(divisor), _raw(outputs[0]))]


def remainder(inputs: Values, keywords: Keywords, outputs: Values) -> list[Hint]:
    numerator, divisor = map(_raw, inputs)
    quotient = (numerator - _raw(outputs[0])) // divisor
    return [division_hint(numerator * sign(divisor), abs(divisor), quotient)]


def whole_part(inputs: Values, keywords: Keywords, outputs: Values) -> list[Hint]:
    if not isinstance(kind := element(outputs[0]), FixedElement):
        return []
    one = kind.format.one
    return [division_hint(_raw(inputs[0]), one, _raw(outputs[0]) // one)]


def _sign_hint(values: Integers) -> Hint:
    return make_hint("sign", is_negative=values < 0, is_zero=values == 0)


def _raw(tensor: AnyTensor) -> Integers:
    return Integers.of(tensor.raw)
