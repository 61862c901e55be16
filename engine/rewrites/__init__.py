"""Rewrites of a program that change no value, and no run's failure."""

from fixtensor.engine.rewrites.cases import with_cases_decided
from fixtensor.engine.rewrites.common_steps import without_common_steps
from fixtensor.engine.rewrites.groups import with_single_groups
from fixtensor.engine.rewrites.repeats import without_repeats
from fixtensor.fixedpoint.program.steps import Program, needed_steps


def rewritten(program: Program) -> Program:
    for rewrite in (without_common_steps, with_cases_decided, without_repeats, with_single_groups):
        program = rewrite(program)
    return program._replace(steps=needed_steps(program.steps, program.outputs, with_checks=True))
