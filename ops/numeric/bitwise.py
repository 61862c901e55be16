"""Operators on the bits of integers and, as in Orion, of magnitudes."""

from operator import and_, or_, xor

from fixtensor.fixedpoint.integers.intrinsics import where
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.ops.registry import EXACT, INTEGERS, REALS, operator
from fixtensor.ops.support.arguments import checked, one_of, tensor_like
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.elements.integer import IntegerElement
from fixtensor.tensor.operands import binary, element, pointwise
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["bit_shift", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor"]

_GATES = {"and": and_, "or": or_, "xor": xor}


def _on_sign_and_magnitude(a: Exact, b: Exact, name: str) -> Exact:
    gate = _GATES[name]
    magnitude = gate(abs(a.numerator), abs(b.numerator))
    return Exact(where(gate(a < 0, b < 0), -magnitude, magnitude), a.denominator)


def _bitwise(name: str, a: AnyTensor, b: AnyTensor) -> AnyTensor:
    # Tensor's own `&` refuses fixed point, where it is nearly always a slip.
    if isinstance(element(a), FixedElement):
        return pointwise(_on_sign_and_magnitude, a, tensor_like(b, a), name)
    return binary(name, a, b)


@operator("BitwiseAnd", EXACT, REALS, since=18, is_elementwise=True)
def bitwise_and(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """a & b. In fixed point, magnitudes and signs combine separately."""
    return _bitwise("and", a, b)


@operator("BitwiseOr", EXACT, REALS, since=18, is_elementwise=True)
def bitwise_or(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """a | b. In fixed point, magnitudes and signs combine separately."""
    return _bitwise("or", a, b)


@operator("BitwiseXor", EXACT, REALS, since=18, is_elementwise=True)
def bitwise_xor(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """a ^ b. In fixed point, magnitudes and signs combine separately."""
    return _bitwise("xor", a, b)


@operator("BitwiseNot", EXACT, INTEGERS, since=18, is_elementwise=True)
def bitwise_not(x: AnyTensor) -> AnyTensor:
    """~x."""
    return ~checked(x)


@operator("BitShift", EXACT, INTEGERS, since=11, is_elementwise=True)
def bit_shift(x: AnyTensor, y: AnyTensor, *, direction: str) -> AnyTensor:
    """Shift x LEFT or RIGHT by y bits. A negative y shifts every bit out."""
    one_of(direction, "direction", ("LEFT", "RIGHT"))
    if not isinstance(kind := element(x), IntegerElement):
        raise kind.lacks("BitShift")
    return binary("lshift" if direction == "LEFT" else "rshift", x, tensor_like(y, x))
