"""Takes a convolution's groups one by one, since the micro-kernels know only one."""

from collections.abc import Iterator
from dataclasses import replace

from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.program.steps import Constant, Contract, Join, Program, Step, Variable

_FEWEST_FILTERS = 4  # of a group; fewer would leave most lanes idle


def with_single_groups(program: Program) -> Program:
    constants = {step.output for step in program.steps if isinstance(step.operation, Constant)}
    steps: list[Step] = []
    for step in program.steps:
        match step:
            case Step(Contract(window, groups), (_, Variable() as filters), _) if (
                window
                and filters in constants
                and 1 < groups <= filters.shape[0] // _FEWEST_FILTERS
            ):
                steps += _by_group(step, Contract(window), groups)
            case _:
                steps.append(step)
    return program._replace(steps=tuple(steps))


def _by_group(step: Step, single: Contract, groups: int) -> Iterator[Step]:
    def part(x: Variable, axis: int, group: int) -> Step:
        size = x.shape[axis] // groups
        view = views.Slice((*[slice(None)] * axis, slice(group * size, (group + 1) * size)))
        return Step(view, (x,), replace(x, shape=(*x.shape[:axis], size, *x.shape[axis + 1 :])))

    (images, filters), sums = step.variables, []
    for group in range(groups):
        yield from (operands := [part(images, 1, group), part(filters, 0, group)])
        sums.append(part(step.output, 1, group).output)
        yield Step(single, tuple(each.output for each in operands), sums[-1])
    yield Step(Join(1), tuple(sums), step.output)
