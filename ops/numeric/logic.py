"""Comparisons, truth values and selection."""

from collections.abc import Callable
from operator import eq, ge, gt, le, lt
from typing import Any

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidTypeError
from fixtensor.fixedpoint.integers import formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.shapes import broadcast_shape
from fixtensor.ops.facts import hints, nans
from fixtensor.ops.facts.discards import Discards
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.registry import ALL, BOOLS, EXACT, FIXED, REALS, operator
from fixtensor.ops.support.arguments import checked, tensor_like, truths
from fixtensor.tensor.dtypes import BOOL
from fixtensor.tensor.operands import data, element, integers
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

__all__ = [
    "and_",
    "equal",
    "greater",
    "greater_equal",
    "greater_or_equal",
    "is_inf",
    "is_nan",
    "less",
    "less_equal",
    "less_or_equal",
    "not_",
    "or_",
    "where",
    "xor",
]


def _compared(relation: Callable[[Any, Any], Any], a: Any, b: Any) -> AnyTensor:
    if not isinstance(result := relation(a, b), Tensor):
        raise InvalidTypeError(
            f"cannot compare {type(a).__name__} and {type(b).__name__}; "
            "give a Tensor, and another or a number"
        )
    return result


@operator(
    "Equal",
    EXACT,
    ALL,
    since=7,
    hints=hints.sign_of_difference,
    is_elementwise=True,
    floats=Floats.COMPARES,
)
def equal(a: Any, b: Any) -> AnyTensor:
    """a == b. NaN equals nothing."""
    return _compared(eq, a, b)


@operator(
    "Less",
    EXACT,
    REALS,
    since=7,
    hints=hints.sign_of_difference,
    is_elementwise=True,
    floats=Floats.COMPARES,
)
def less(a: Any, b: Any) -> AnyTensor:
    """a < b."""
    return _compared(lt, a, b)


@operator(
    "LessOrEqual",
    EXACT,
    REALS,
    since=12,
    hints=hints.sign_of_difference,
    is_elementwise=True,
    floats=Floats.COMPARES,
)
def less_or_equal(a: Any, b: Any) -> AnyTensor:
    """a <= b."""
    return _compared(le, a, b)


@operator(
    "Greater",
    EXACT,
    REALS,
    since=7,
    hints=hints.sign_of_difference,
    is_elementwise=True,
    floats=Floats.COMPARES,
)
def greater(a: Any, b: Any) -> AnyTensor:
    """a > b."""
    return _compared(gt, a, b)


@operator(
    "GreaterOrEqual",
    EXACT,
    REALS,
    since=12,
    hints=hints.sign_of_difference,
    is_elementwise=True,
    floats=Floats.COMPARES,
)
def greater_or_equal(a: Any, b: Any) -> AnyTensor:
    """a >= b."""
    return _compared(ge, a, b)


less_equal, greater_equal = less_or_equal, greater_or_equal


@operator("And", EXACT, BOOLS + REALS, since=7, is_elementwise=True)
def and_(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """Whether both are true; any number but zero is."""
    return truths(a) & truths(b)


@operator("Or", EXACT, BOOLS + REALS, since=7, is_elementwise=True)
def or_(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """Whether either is true; any number but zero is."""
    return truths(a) | truths(b)


@operator("Xor", EXACT, BOOLS + REALS, since=7, is_elementwise=True)
def xor(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """Whether just one is true; any number but zero is."""
    return truths(a) ^ truths(b)


@operator("Not", EXACT, BOOLS + REALS, is_elementwise=True)
def not_(x: AnyTensor) -> AnyTensor:
    """Whether x is false or zero."""
    return ~truths(x)


@operator(
    "IsNaN", EXACT, FIXED, since=9, is_elementwise=True, floats=Floats.COMPARES, nans=nans.test
)
def is_nan(x: AnyTensor) -> AnyTensor:
    """Whether x is NaN."""
    return wrap(BOOL, element(x).is_nan(data(x)))


@operator("IsInf", EXACT, FIXED, since=10, is_elementwise=True, floats=Floats.COMPARES)
def is_inf(x: AnyTensor, *, detect_negative: int = 1, detect_positive: int = 1) -> AnyTensor:
    """Whether x is an infinity of a wanted sign."""
    signs = element(x).infinity_signs(data(x))
    return wrap(BOOL, _has_sign(signs, bool(detect_negative), bool(detect_positive)))


@formula
def _has_sign(signs: Ints, negative: bool, positive: bool) -> Ints:
    return (signs < 0) * negative + (signs > 0) * positive != 0


@operator(
    "Where",
    EXACT,
    ALL,
    since=9,
    is_elementwise=True,
    floats=Floats.COMPUTES,
    discards=Discards.UNCHOSEN,
)
def where(condition: AnyTensor, x: Any, y: Any) -> AnyTensor:
    """x where the condition holds, else y. One of the two may be a number."""
    holds = integers(truths(condition))
    like = x if isinstance(x, Tensor) else checked(y)
    if_true, if_false = tensor_like(x, like), tensor_like(y, like)
    check_size(broadcast_shape(holds.shape, if_true.shape, if_false.shape))
    return moves.where(holds, if_true, if_false)
