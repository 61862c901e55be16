"""Has a product read a repeated matrix in place, as where several heads of queries share keys.

Exporters spell that as a broadcast and a reshape, which would copy the matrix for each head. Some
then turn and scale the copies, which is done once to the original here.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.program.steps import (
    Check,
    Contract,
    Elementwise,
    Operand,
    Program,
    Round,
    Step,
    Variable,
)


class _Repeat(NamedTuple):
    """A stack of matrices that holds each of the `original` ones so many `times` in a row."""

    original: Variable
    times: int


def without_repeats(program: Program) -> Program:
    makers = {step.output: step for step in program.steps}
    repeats: dict[Operand, _Repeat] = {}
    steps: list[Step] = []
    for step in program.steps:
        operation, inputs, output = step
        repeated = [x for x in inputs if x in repeats]
        if found := _merged_copies(step, makers):
            once, times = found
            original = replace(once, shape=(*once.shape[:-3], *once.shape[-2:]))
            steps += step, Step(views.Reshape(original.shape), (once,), original)
            repeats[output] = _Repeat(original, times)
        elif operation == Contract() and inputs[1] in repeats and _are_stacks_alike(step):
            original, times = repeats[inputs[1]]
            steps.append(Step(Contract(groups=times), (inputs[0], original), output))
        elif len(repeated) == 1 and _treats_matrices_alike(step, repeated[0]):
            original, times = repeats[repeated[0]]
            result = replace(output, shape=(*original.shape[:-2], *output.shape[-2:]))
            given = tuple(original if x in repeats else x for x in inputs)
            repeats[output] = _Repeat(result, times)
            steps += Step(operation, given, result), *_copying(repeats[output], output)
        else:
            steps.append(step)
    return program._replace(steps=tuple(steps))


def _merged_copies(step: Step, makers: Mapping[Variable, Step]) -> tuple[Variable, int] | None:
    """Find the matrices of which a step's result holds copies, and how many of each."""
    copying = makers.get(step.variables[0]) if isinstance(step.operation, views.Reshape) else None
    if not (copying and isinstance(copying.operation, views.Broadcast)):
        return None
    (once,), copies = copying.variables, copying.output.shape
    if len(copies) < 4 or 0 in copies:
        return None
    *batch, count, times, rows, columns = copies
    is_repeat = isinstance(times, int) and once.shape == (*batch, count, 1, rows, columns)
    is_merged = step.output.shape == (*batch, count * times, rows, columns)
    return (once, times) if is_repeat and is_merged else None


def _are_stacks_alike(product: Step) -> bool:
    left, right = product.variables
    return left.shape[:-2] == right.shape[:-2]


def _treats_matrices_alike(step: Step, stack: Operand) -> bool:
    """Whether it transposes each matrix, or combines each element with the same numbers."""
    rank = len(step.output.shape)
    if isinstance(step.operation, Elementwise | Round | Check):
        return all(x is stack or not x.shape for x in step.variables)
    return step.operation == views.Transpose((*range(rank - 2), rank - 1, rank - 2))


def _copying(repeat: _Repeat, copies: Variable) -> Iterator[Step]:
    """Yield the steps that make the copies, for any reader that needs them."""
    stacks, matrix = repeat.original.shape[:-2], copies.shape[-2:]
    once, spread = (replace(copies, shape=(*stacks, n, *matrix)) for n in (1, repeat.times))
    yield Step(views.Reshape(once.shape), (repeat.original,), once)
    yield Step(views.Broadcast(spread.shape), (once,), spread)
    yield Step(views.Reshape(copies.shape), (spread,), copies)
