"""Computes once what several nodes compute, such as a mask's signs or a row's narrowed form."""

from collections.abc import Hashable

from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Operand, Program, Step, Variable

_COMPARABLE = steps.Elementwise | steps.Round | steps.Check | steps.Reduce | views.Reshape


def without_common_steps(program: Program) -> Program:
    first: dict[Hashable, Variable] = {}
    renamed: dict[Operand, Variable] = {}
    kept = []
    for step in program.steps:
        operation, inputs, output = step
        if not renamed.keys().isdisjoint(inputs):
            step = Step(operation, inputs := tuple([renamed.get(x, x) for x in inputs]), output)
        if not isinstance(operation, _COMPARABLE) or (
            (earlier := first.setdefault((operation, inputs), output)) is output
        ):
            kept.append(step)
        else:
            renamed[output] = earlier
    outputs = tuple(renamed.get(x, x) for x in program.outputs)
    return program._replace(steps=tuple(kept), outputs=outputs)
