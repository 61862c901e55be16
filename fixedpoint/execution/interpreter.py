"""The specification of a program: one step after another, each on whole tensors."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, assert_never

from fixtensor.fixedpoint.compiler.symbol import RELATIONS
from fixtensor.fixedpoint.errors import at_index
from fixtensor.fixedpoint.integers import Integers, intrinsics, reductions
from fixtensor.fixedpoint.integers.array import Ints, forbid, stored
from fixtensor.fixedpoint.integers.movement import concatenated, gathered
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.linalg.convolution import convolve
from fixtensor.fixedpoint.linalg.matmul import matmul
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Operand, Operation, Program
from fixtensor.fixedpoint.views import Broadcast, Pad, Reshape, Slice, Taps, Transpose

_ELEMENTWISE: dict[str, Callable[..., Ints]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "abs": abs,
    "min": intrinsics.minimum,
    "max": intrinsics.maximum,
    "select": intrinsics.where,
    "isqrt": intrinsics.isqrt,
    "bit_length": lambda values: values.bit_length(),
}


def interpret(program: Program, inputs: Sequence[Integers]) -> list[Integers]:
    values: dict[Operand, Any] = dict(zip(program.inputs, inputs, strict=True))
    for operation, operands, output in program.steps:
        values[output] = result = meaning(operation)(*[values.get(x, x) for x in operands])
        assert result.shape == output.shape, "false shape"
        assert not ((result < output.low) | (result > output.high)).bits, "false interval"
    return [values[output] for output in program.outputs]


def meaning(operation: Operation) -> Callable[..., Any]:
    """The function of a step's inputs that gives its output."""
    match operation:
        case steps.Constant(values):
            return lambda: values
        case steps.Elementwise("compare", relation):
            return RELATIONS[relation]
        case steps.Elementwise("narrow", (low, high)):
            return lambda values: intrinsics.assume_within(values, low, high)
        case steps.Elementwise("store", storage):
            return lambda values: stored(values, storage)
        case steps.Elementwise("lookup", table):
            return lambda rows: intrinsics.lookup(table, rows)
        case steps.Elementwise():
            return _ELEMENTWISE[operation.op]
        case steps.Round(rounding):
            return lambda numerator, divisor: round_quotient(numerator, divisor, rounding)
        case steps.Check():
            return lambda values: _checked(values, operation)
        case steps.Function():
            return operation.evaluate
        case steps.Contract(window, groups):
            return (lambda x, filters: convolve(x, filters, window, groups)) if window else matmul
        case steps.Reduce(how, over):
            return lambda values: reductions.reduced(how, values, over)
        case steps.Gather(axis):
            return lambda values, indices: gathered(values, indices, axis)
        case steps.Join(axis):
            return lambda *parts: concatenated(parts, axis)
        case Reshape() | Transpose() | Slice() | Broadcast() | Pad() | Taps():
            return lambda values: values.moved(operation)
    assert_never(operation)


def _checked(values: Ints, check: steps.Check) -> Ints:
    forbid(
        (values < check.low) | (values > check.high),
        lambda index: check.error(
            f"{values.item(index)}{at_index(index)} lies outside [{check.low}, {check.high}]"
        ),
    )
    return intrinsics.assume_within(values, check.low, check.high)
