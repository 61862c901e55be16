"""Elementwise arithmetic."""

from typing import Any

from fixtensor.ops.registry import EXACT, NUMBERS, REALS, ROUNDED_ONCE, operator
from fixtensor.tensor.computing import binary
from fixtensor.tensor.tensor import AnyTensor

__all__ = ["add", "div", "mul", "relu", "sub"]


@operator("Add", EXACT, NUMBERS, since=7)
def add(a: Any, b: Any) -> AnyTensor:
    """a + b."""
    return binary("add", a, b)


@operator("Sub", EXACT, NUMBERS, since=7)
def sub(a: Any, b: Any) -> AnyTensor:
    """a - b."""
    return binary("sub", a, b)


@operator("Mul", ROUNDED_ONCE, NUMBERS, since=7)
def mul(a: Any, b: Any) -> AnyTensor:
    """a * b."""
    return binary("mul", a, b)


@operator("Div", ROUNDED_ONCE, NUMBERS, since=7)
def div(a: Any, b: Any) -> AnyTensor:
    """a / b; integers truncate."""
    return binary("div", a, b)


@operator("Relu", EXACT, REALS)
def relu(x: AnyTensor) -> AnyTensor:
    """max(x, 0)."""
    return binary("max", x, 0)
