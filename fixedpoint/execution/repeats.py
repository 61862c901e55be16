"""Has a product read a repeated matrix once, as where several heads of queries share their keys.

Exporters spell that as a broadcast and a reshape, which would copy the matrix for each head. The
left operands that share one are stacked instead, so the same sums come from fewer, taller products.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.program.steps import Contract, Program, Step, Variable, needed_steps
from fixtensor.fixedpoint.shapes import Shape


def without_repeats(program: Program) -> Program:
    makers = {step.output: step for step in program.steps}
    steps = [new for step in program.steps for new in _stacked(step, makers) or [step]]
    if len(steps) == len(program.steps):
        return program
    return program._replace(steps=needed_steps(steps, program.outputs, with_checks=True))


def _stacked(product: Step, makers: Mapping[Variable, Step]) -> list[Step] | None:
    """The steps that take the place of a product with repeated matrices."""
    if product.operation != Contract():
        return None
    left, right = _variables(product)
    if not 2 < (rank := len(right.shape)) == len(left.shape) or left.shape[:-2] != right.shape[:-2]:
        return None
    turn = views.Transpose((*range(rank - 2), rank - 1, rank - 2))
    is_turned = right in makers and makers[right].operation == turn
    repeated = _variables(makers[right])[0] if is_turned else right
    if (once := _original(repeated, makers)) is None:
        return None

    count = math.prod(once.shape[:-2])
    stack = _reshaped(left, (count, math.prod(left.shape[:-1]) // count, left.shape[-1]))
    shared = [_reshaped(once, (count, *once.shape[-2:]))]
    if is_turned:
        turned = replace(right, shape=(count, *right.shape[-2:]))
        shared.append(Step(views.Transpose((0, 2, 1)), (shared[0].output,), turned))
    sums = replace(product.output, shape=(*stack.output.shape[:2], right.shape[-1]))
    return [
        stack,
        *shared,
        Step(Contract(), (stack.output, shared[-1].output), sums),
        Step(views.Reshape(product.output.shape), (sums,), product.output),
    ]


def _original(repeated: Variable, makers: Mapping[Variable, Step]) -> Variable | None:
    """The matrices of which these are copies, if each one's copies follow one another."""
    chain = [repeated]
    for view in (views.Reshape, views.Broadcast):
        if not (step := makers.get(chain[-1])) or not isinstance(step.operation, view):
            return None
        chain += _variables(step)
    _, copies, once = (x.shape for x in chain)
    is_repeat = once == (*copies[:-3], 1, *copies[-2:]) and copies[-2:] == repeated.shape[-2:]
    return chain[-1] if is_repeat and 0 not in copies else None


def _variables(step: Step) -> list[Variable]:
    return [x for x in step.inputs if isinstance(x, Variable)]


def _reshaped(x: Variable, shape: Shape) -> Step:
    return Step(views.Reshape(shape), (x,), replace(x, shape=shape))
