"""The specification of a program: one step after another, each on whole tensors."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, assert_never

from fixtensor.fixedpoint.errors import at_index
from fixtensor.fixedpoint.formulas.symbol import RELATIONS
from fixtensor.fixedpoint.integers import Integers, intrinsics, reductions
from fixtensor.fixedpoint.integers.array import Ints, forbid, stored
from fixtensor.fixedpoint.integers.movement import concatenated, gathered, positions
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.linalg.convolution import convolve
from fixtensor.fixedpoint.linalg.matmul import matmul
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Operand, Operation, Program, Step, Variable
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


def interpret(
    program: Program,
    inputs: Sequence[Integers],
    watch: Callable[[Variable, Any], object] | None = None,
) -> list[Integers]:
    """Run a program that has no open size. `watch` is shown the result of each step."""
    values: dict[Operand, Any] = dict(zip(program.inputs, inputs, strict=True))
    last_readers: dict[Operand, Step | None] = {
        x: step for step in program.steps for x in step.inputs
    }
    last_readers.update(dict.fromkeys(program.outputs))
    for step in program.steps:
        result = meaning(step.operation)(*[values.get(x, x) for x in step.inputs])
        is_flat = isinstance(step.operation, steps.Sizes)
        values[step.output] = result.moved(Reshape(step.output.shape)) if is_flat else result
        if watch:
            watch(step.output, values[step.output])
        for operand in step.inputs:
            if last_readers[operand] is step:
                values.pop(operand, None)
    return [values[output] for output in program.outputs]


def meaning(operation: Operation) -> Callable[..., Any]:
    """The function of a step's inputs that gives its output."""
    match operation:
        case steps.Constant(values):
            return lambda: values
        case steps.Sizes(sizes):
            return lambda: Integers.of(list(sizes))
        case steps.Positions(length):
            return lambda: positions(length)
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
            if window:
                return lambda x, filters: convolve(x, filters, window, groups)
            return matmul if groups == 1 else lambda a, b: matmul(a, _repeated(b, groups))
        case steps.Reduce(how, over):
            return lambda values: reductions.reduced(how, values, over)
        case steps.Gather(axis):
            return lambda values, indices: gathered(values, indices, axis)
        case steps.Join(axis):
            return lambda *parts: concatenated(parts, axis)
        case Reshape() | Transpose() | Slice() | Broadcast() | Pad() | Taps():
            return lambda values: values.moved(operation)
    assert_never(operation)


def _repeated(matrices: Integers, times: int) -> Integers:
    return gathered(matrices, positions(matrices.shape[-3] * times) // times, -3)


def _checked(values: Ints, check: steps.Check) -> Ints:
    forbid(
        (values < check.low) | (values > check.high),
        lambda index: check.error(
            f"{values.item(index)}{at_index(index)} lies outside [{check.low}, {check.high}]"
        ),
    )
    return intrinsics.assume_within(values, check.low, check.high)
