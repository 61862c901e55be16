"""Arrays of Orion's complex number, two FP64x64, and their elementwise operations."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import DomainError, InvalidTypeError, at_index
from fixtensor.fixedpoint.formats import BUILT_IN
from fixtensor.fixedpoint.functions import elementary
from fixtensor.fixedpoint.functions.correct_rounding import (
    REPORTED_BITS,
    capped_overflow,
    rounded_function,
)
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import first_true, forbid
from fixtensor.fixedpoint.mantissas.conversion import to_mantissas
from fixtensor.fixedpoint.mantissas.fitting import rounded, unchanged
from fixtensor.fixedpoint.mantissas.infinities import finite_values
from fixtensor.fixedpoint.operations import elementwise
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.fixedpoint.recipes import complex_functions
from fixtensor.fixedpoint.recipes.complex_functions import ONE, ExactComplex
from fixtensor.fixedpoint.shapes import Shape

PART = BUILT_IN["FP64x64"]

# A recipe's value is rounded to this many bits first, which makes exact results exact again.
_SNAPPED_BITS = 96


@dataclass(frozen=True, eq=False)
class Parts:
    """Mantissas of one shape; or, as an operand, the Exact parts of a Python number."""

    real: Any
    imag: Any

    @property
    def shape(self) -> Shape:
        shape: Shape = self.real.shape
        return shape

    def map(self, function: Callable[[Any], Any]) -> "Parts":
        return Parts(function(self.real), function(self.imag))

    def exact(self, arithmetic: Arithmetic) -> ExactComplex:
        parts = self.map(
            lambda x: x if isinstance(x, Exact) else finite_values(x, PART, arithmetic)
        )
        return ExactComplex(parts.real, parts.imag)


def split(value: Any) -> tuple[Any, Any]:
    """The real and imaginary part of any number."""
    return (value.real, value.imag) if hasattr(value, "imag") else (value, 0)


def converted(values: Any, arithmetic: Arithmetic) -> Parts:
    array = as_array(values)
    if array.dtype.kind in "OU":
        parts = Parts(*np.frompyfunc(split, 1, 2)(array))
    else:
        parts = Parts(array.real, array.imag)
    return parts.map(lambda part: to_mantissas(part, PART, arithmetic))


def number_operand(value: Any, arithmetic: Arithmetic) -> Parts:
    return Parts(*(elementwise.number_operand(x, PART, arithmetic) for x in split(value)))


def rounded_parts(value: ExactComplex, arithmetic: Arithmetic) -> Parts:
    return Parts(value.real, value.imag).map(lambda x: rounded(unchanged, (x,), PART, arithmetic))


def rounded_recipe(value: ExactComplex, arithmetic: Arithmetic) -> Parts:
    snapped = ExactComplex(value.real.quantized(_SNAPPED_BITS), value.imag.quantized(_SNAPPED_BITS))
    for part in (snapped.real, snapped.imag) if arithmetic.overflow == "error" else ():
        if (index := first_true(abs(part) >= 1 << REPORTED_BITS)) is not None:
            raise capped_overflow(Fraction(1 << REPORTED_BITS), index, PART)
    return rounded_parts(snapped, arithmetic)


_RATIONAL: dict[str, Callable[..., ExactComplex]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": lambda z: z.scaled(-1),
    "conjugate": ExactComplex.conjugate,
    "reciprocal": lambda z: ONE / z,
    "abs": lambda z: ExactComplex(z.norm().sqrt(PART.frac_bits), z.imag * 0),
}
_RECIPES: dict[str, Callable[..., ExactComplex]] = {
    "pow": complex_functions.power,
    **complex_functions.RECIPES,
}


def evaluate(name: str, operands: tuple[Parts, ...], arithmetic: Arithmetic) -> Parts:
    if name not in _RATIONAL and name not in _RECIPES:
        raise InvalidTypeError(f"{name} is not defined for complex numbers; take their parts first")
    values = [operand.exact(arithmetic) for operand in operands]
    if name in _RATIONAL:
        return rounded_parts(_RATIONAL[name](*values), arithmetic)
    return rounded_recipe(_RECIPES[name](*values), arithmetic)


def argument(z: Parts, arithmetic: Arithmetic) -> Integers:
    """The angle in (-pi, pi], rounded once."""
    value = z.exact(arithmetic)
    forbid(
        (z.real == 0) & (z.imag == 0),
        lambda index: DomainError(f"zero{at_index(index)} has no angle; test for it first"),
    )
    return rounded_function(elementary.atan2, (value.imag, value.real), PART, arithmetic)
