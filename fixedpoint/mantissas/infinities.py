"""Infinity and NaN: finding them among mantissas, and refusing them or passing them on."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import DomainError, at_index
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints, forbid
from fixtensor.fixedpoint.integers.intrinsics import where
from fixtensor.fixedpoint.program.recording import named
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.shapes import Shape


def may_be_special(mantissas: Integers, fmt: Format) -> bool:
    """False proves every element finite, without a look at any."""
    return mantissas.largest >= fmt.infinity


def may_be_nan(operand: Integers | Exact, fmt: Format) -> bool:
    return isinstance(operand, Integers) and operand.bits > fmt.magnitude_bits


@formula
def infinity_signs(mantissas: Ints, fmt: Format) -> Ints:
    """1 at infinity, -1 at minus infinity, else 0."""
    is_plus = named("plus_infinity", mantissas == fmt.infinity)
    return is_plus - named("minus_infinity", mantissas == -fmt.infinity)


@formula
def with_infinities(mantissas: Ints, signs: Ints, fmt: Format) -> Ints:
    is_finite = named("finite_result", signs == 0)
    infinity = where(named("infinite_result", signs < 0), -fmt.infinity, fmt.infinity)
    return where(is_finite, mantissas, infinity)


def nan_error(index: Shape) -> DomainError:
    return DomainError(f"cannot compute with NaN{at_index(index)}; replace missing values first")


def forbid_nan(mantissas: Integers, fmt: Format) -> None:
    if may_be_nan(mantissas, fmt):
        forbid(mantissas == fmt.nan, nan_error)


def passing_nan(
    compute: Callable[..., Integers], operands: Sequence[Any], stand_ins: Sequence[int], fmt: Format
) -> Integers:
    """Give NaN wherever an operand has it, which one may. There `compute` gets these mantissas."""
    found = [x == fmt.nan for x in operands if may_be_nan(x, fmt)]
    is_nan = functools.reduce(operator.or_, found)
    others = (
        choose(is_nan, Exact(stand_in, fmt.one), x)
        if isinstance(x, Exact)
        else where(is_nan, stand_in, x)
        for x, stand_in in zip(operands, stand_ins, strict=True)
    )
    results: Integers = where(is_nan, fmt.nan, compute(*others))
    return results


def forbid_infinity(condition: Ints, action: str = "compute this with infinity") -> None:
    forbid(
        condition,
        lambda index: DomainError(
            f"cannot {action}{at_index(index)}; clip to a finite value first"
        ),
    )


def finite_values(mantissas: Integers, fmt: Format, arithmetic: Arithmetic) -> Exact:
    """The exact values, for an operation that has no rule for infinity."""
    if may_be_special(mantissas, fmt):
        forbid_nan(mantissas, fmt)
        if arithmetic.has_infinity:
            forbid_infinity(infinity_signs(mantissas, fmt))
    return Exact(mantissas, fmt.one)


def split_infinities(
    mantissas: Integers, fmt: Format, arithmetic: Arithmetic
) -> tuple[Integers, Ints]:
    """The mantissas with infinities set to zero, and their signs; the int 0 if there are none."""
    if may_be_special(mantissas, fmt):
        forbid_nan(mantissas, fmt)
        if arithmetic.has_infinity and (signs := infinity_signs(mantissas, fmt)).bits:
            return where(signs, 0, mantissas), signs
    return mantissas, 0
