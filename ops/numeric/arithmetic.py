"""Elementwise arithmetic."""

import functools
import math
from collections.abc import Callable
from typing import Any

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.mantissas.infinities import may_be_special
from fixtensor.ops.facts import factors, hints
from fixtensor.ops.facts.discards import Discards
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.facts.samples import ONE, sample
from fixtensor.ops.layout.joining import stacked
from fixtensor.ops.numeric.logic import is_inf, is_nan, where
from fixtensor.ops.registry import EXACT, NUMBERS, REALS, ROUNDED_ONCE, operator
from fixtensor.ops.support.arguments import checked, one_value, tensor_list, unless_mask
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.operands import averaged, binary, element, mantissas, may_be_missing
from fixtensor.tensor.tensor import AnyTensor, Tensor

__all__ = [
    "abs",
    "add",
    "ceil",
    "clip",
    "div",
    "floor",
    "max",
    "mean",
    "min",
    "mod",
    "mul",
    "neg",
    "relu",
    "round",
    "sign",
    "sub",
    "sum",
]


@operator("Add", EXACT, NUMBERS, since=7, is_elementwise=True, floats=Floats.COMPUTES)
def add(a: Any, b: Any) -> AnyTensor:
    """a + b."""
    return binary("add", a, b)


@operator("Sub", EXACT, NUMBERS, since=7, is_elementwise=True, floats=Floats.COMPUTES)
def sub(a: Any, b: Any) -> AnyTensor:
    """a - b."""
    return binary("sub", a, b)


@operator(
    "Mul",
    ROUNDED_ONCE,
    NUMBERS,
    since=7,
    is_elementwise=True,
    floats=Floats.COMPUTES,
    factors=factors.EITHER,
)
def mul(a: Any, b: Any) -> AnyTensor:
    """a * b."""
    return binary("mul", a, b)


@operator(
    "Div",
    ROUNDED_ONCE,
    NUMBERS,
    since=7,
    hints=hints.integer_quotient,
    factors=factors.EITHER,
    is_elementwise=True,
    floats=Floats.COMPUTES,
    discards=Discards.INFINITE,
)
def div(a: Any, b: Any) -> AnyTensor:
    """a / b; integers truncate."""
    return binary("div", a, b)


@operator(
    "Relu",
    EXACT,
    REALS,
    hints=hints.sign_of_input,
    is_elementwise=True,
    floats=Floats.COMPUTES,
    discards=Discards.INFINITE,
)
def relu(x: AnyTensor) -> AnyTensor:
    """max(x, 0)."""
    return binary("max", x, 0)


@operator(
    "Mod",
    EXACT,
    REALS,
    since=10,
    hints=hints.remainder,
    is_elementwise=True,
    floats=Floats.COMPUTES,
)
@sample(ONE, ONE, fmod=1)
def mod(a: Any, b: Any, *, fmod: int = 0) -> AnyTensor:
    """The remainder, with the sign of b; with `fmod`, with the sign of a."""
    return binary("fmod" if fmod else "mod", a, b)


@operator("Neg", EXACT, NUMBERS, is_elementwise=True, floats=Floats.COMPUTES)
def neg(x: AnyTensor) -> AnyTensor:
    """-x."""
    return -checked(x)


@operator(
    "Abs", EXACT, REALS, hints=hints.sign_of_input, is_elementwise=True, floats=Floats.COMPUTES
)
def abs(x: AnyTensor) -> AnyTensor:
    """The magnitude."""
    return checked(x).abs()


@operator(
    "Sign",
    EXACT,
    REALS,
    since=9,
    hints=hints.sign_of_input,
    is_elementwise=True,
    floats=Floats.COMPUTES,
    discards=Discards.INFINITE,
)
def sign(x: AnyTensor) -> AnyTensor:
    """-1, 0 or 1."""
    return checked(x).sign()


@operator(
    "Floor", EXACT, REALS, hints=hints.whole_part, is_elementwise=True, floats=Floats.COMPUTES
)
def floor(x: AnyTensor) -> AnyTensor:
    """The largest whole number that is not larger."""
    return checked(x).floor()


@operator("Ceil", EXACT, REALS, hints=hints.whole_part, is_elementwise=True, floats=Floats.COMPUTES)
def ceil(x: AnyTensor) -> AnyTensor:
    """The smallest whole number that is not smaller."""
    return checked(x).ceil()


@operator(
    "Round",
    EXACT,
    REALS,
    since=11,
    hints=hints.whole_part,
    is_elementwise=True,
    floats=Floats.COMPUTES,
)
def round(x: AnyTensor) -> AnyTensor:
    """The nearest whole number; ties go to the even one."""
    return checked(x).round()


@operator(
    "Min",
    EXACT,
    REALS,
    since=6,
    hints=hints.sign_of_difference,
    is_elementwise=True,
    floats=Floats.COMPUTES,
    discards=Discards.INFINITE,
)
@sample(ONE, ONE)
def min(*inputs: Any) -> AnyTensor:
    """The elementwise minimum of one or more tensors."""
    return checked(functools.reduce(functools.partial(binary, "min"), tensor_list(inputs)))


@operator(
    "Max",
    EXACT,
    REALS,
    since=6,
    hints=hints.sign_of_difference,
    is_elementwise=True,
    floats=Floats.COMPUTES,
    discards=Discards.INFINITE,
)
@sample(ONE, ONE)
def max(*inputs: Any) -> AnyTensor:
    """The elementwise maximum of one or more tensors."""
    return checked(functools.reduce(functools.partial(binary, "max"), tensor_list(inputs)))


@operator(
    "Clip",
    EXACT,
    REALS,
    since=6,
    is_elementwise=True,
    floats=Floats.COMPUTES,
    discards=Discards.INFINITE,
)
@sample(ONE, (), ())
def clip(x: AnyTensor, min: Any = None, max: Any = None) -> AnyTensor:
    """min(max(x, min), max), so that min > max gives max. Either bound may be left out."""
    checked(x)
    for pick, bound in (("max", min), ("min", max)):
        if isinstance(bound, Tensor):
            x = binary(pick, x, one_value(bound, "a bound"))
        elif bound is not None:
            x = binary(pick, x, unless_mask(bound, x))
    return x


@operator("Sum", EXACT, NUMBERS, since=6, is_elementwise=True, floats=Floats.COMPUTES)
@sample(ONE, ONE)
def sum(*inputs: Any) -> AnyTensor:
    """The elementwise sum of one or more tensors; no partial sum need fit."""
    terms = tensor_list(inputs)
    return add(*terms) if len(terms) == 2 else absorbing(Tensor.sum, stacked(terms))


@operator("Mean", ROUNDED_ONCE, NUMBERS, since=6, is_elementwise=True, floats=Floats.COMPUTES)
@sample(ONE, ONE)
def mean(*inputs: Any) -> AnyTensor:
    """The elementwise mean of one or more tensors; their sum need not fit."""
    return absorbing(averaged, stacked(tensor_list(inputs)))


def absorbing(add_up: Callable[[AnyTensor, int], AnyTensor], terms: AnyTensor) -> AnyTensor:
    """A sum or mean along the first axis, in which infinity and NaN absorb as they do in Add."""
    if not may_be_missing(terms):
        return _past_infinities(add_up, terms)
    is_missing = is_nan(terms).max(0)
    return where(is_missing, math.nan, _past_infinities(add_up, where(is_missing, 0, terms)))


def _past_infinities(add_up: Callable[[AnyTensor, int], AnyTensor], terms: AnyTensor) -> AnyTensor:
    kind = element(terms)
    is_finite = not (
        isinstance(kind, FixedElement) and may_be_special(mantissas(terms), kind.format)
    )
    if is_finite or not current_arithmetic().has_infinity:
        return add_up(terms, 0)
    lowest, highest = (where(is_inf(end), end, 0) for end in (terms.min(0), terms.max(0)))
    infinities = add(lowest, highest)
    return add(add_up(where(infinities, 0, terms), 0), infinities)
