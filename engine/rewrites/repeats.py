"""Has a product read a repeated matrix in place, as where several heads of queries share keys.

Exporters spell that as a broadcast and a reshape, which would copy the matrix for each head.
"""

from collections.abc import Mapping
from dataclasses import replace

from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.program.steps import Contract, Program, Step, Variable


def without_repeats(program: Program) -> Program:
    makers = {step.output: step for step in program.steps}
    steps = (new for step in program.steps for new in _grouped(step, makers) or [step])
    return program._replace(steps=tuple(steps))


def _grouped(product: Step, makers: Mapping[Variable, Step]) -> list[Step] | None:
    """Return the steps that take the place of a product with repeated matrices."""
    if product.operation != Contract():
        return None
    left, right = product.variables
    if not 2 < (rank := len(right.shape)) == len(left.shape) or left.shape[:-2] != right.shape[:-2]:
        return None
    turn = views.Transpose((*range(rank - 2), rank - 1, rank - 2))
    is_turned = right in makers and makers[right].operation == turn
    repeated = makers[right].variables[0] if is_turned else right
    if (found := _original(repeated, makers)) is None:
        return None

    once, groups = found
    batch = once.shape[:-3]
    shape = (*batch, *once.shape[-2:])
    shared = [Step(views.Reshape(shape), (once,), replace(once, shape=shape))]
    if is_turned:
        turned = replace(right, shape=(*batch, *right.shape[-2:]))
        shared.append(Step(turn, (shared[0].output,), turned))
    return [*shared, Step(Contract(groups=groups), (left, shared[-1].output), product.output)]


def _original(repeated: Variable, makers: Mapping[Variable, Step]) -> tuple[Variable, int] | None:
    """Find the matrices of which these are copies, and how many of each follow one another."""
    chain = [repeated]
    for view in (views.Reshape, views.Broadcast):
        if not (step := makers.get(chain[-1])) or not isinstance(step.operation, view):
            return None
        chain += step.variables
    _, copies, once = (x.shape for x in chain)
    if len(copies) < 4 or 0 in copies:
        return None
    *batch, count, times, rows, columns = copies
    is_repeat = isinstance(times, int) and once == (*batch, count, 1, rows, columns)
    is_merged = repeated.shape == (*batch, count * times, rows, columns)
    return (chain[-1], times) if is_repeat and is_merged else None
