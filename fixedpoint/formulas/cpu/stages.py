"""Cuts a formula into loops, so that a step with no vector form does not hold back the others.

Those are steps beyond 64 bits and, unless they are to be gathered, lookups. They get a plain loop,
with whatever lies between them. What leads up to them gets a loop before it, and what follows from
them a loop after.
"""

from collections.abc import Sequence
from typing import NamedTuple

from fixtensor.fixedpoint.formulas.cpu.layouts import Access
from fixtensor.fixedpoint.formulas.formula import Formula, Instruction

BLOCK = 64  # elements that go through all stages before the next ones begin
_ONCE, _BEFORE, _PLAIN, _AFTER = range(4)
_FEWEST_STEPS = 4  # that pay for a trip through memory


class Stage(NamedTuple):
    steps: list[int]
    is_vectorized: bool
    kept: list[int]
    """The steps that a later stage reads."""


Staging = tuple[list[int], list[Stage]]
"""The steps that are the same along a row, and at least one stage for the others."""


def stages_of(formula: Formula, accesses: Sequence[Access], gathers: bool) -> Staging:
    steps = formula.instructions
    phases = _phases(steps, accesses, gathers)
    for phase in (_BEFORE, _AFTER):
        work = [
            x for x, own in zip(steps, phases, strict=True) if own == phase and x.op != "narrow"
        ]
        if _PLAIN in phases and len(work) < _FEWEST_STEPS:
            phases = [_PLAIN if own == phase else own for own in phases]

    def taking(phase: int) -> list[int]:
        return [position for position, own in enumerate(phases) if own == phase]

    def stage(phase: int) -> Stage:
        later = {arg for x, own in zip(steps, phases, strict=True) if own > phase for arg in x.args}
        return Stage(taking(phase), phase != _PLAIN, sorted(later.intersection(taking(phase))))

    return taking(_ONCE), [stage(phase) for phase in sorted(set(phases) - {_ONCE}) or [_AFTER]]


def _phases(steps: Sequence[Instruction], accesses: Sequence[Access], gathers: bool) -> list[int]:
    """Each step comes as late as it can, so that few values are handed on."""
    phases: list[int] = []
    follows_plain: list[bool] = []
    for step in steps:
        varies = step.op == "input" and accesses[step.detail[0]] != "repeated"
        varies |= any(phases[arg] != _ONCE for arg in step.args)
        is_wide = max([step.width, *(steps[arg].width for arg in step.args)]) > 64
        is_plain = varies and (is_wide or (step.op == "lookup" and not gathers))
        phases.append(_PLAIN if is_plain else _AFTER if varies else _ONCE)
        follows_plain.append(is_plain or any(follows_plain[arg] for arg in step.args))
    for position, step in reversed(list(enumerate(steps))):
        for arg in step.args:
            if phases[position] != _AFTER and phases[arg] == _AFTER:
                phases[arg] = _PLAIN if follows_plain[arg] else _BEFORE
    return phases
