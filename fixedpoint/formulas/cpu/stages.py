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
_SPARED_A_WIDE_STEP = 8


class Stage(NamedTuple):
    steps: list[int]
    is_vectorized: bool
    kept: list[int]
    """The steps that a later stage reads."""


class Staging(NamedTuple):
    results: Sequence[int]
    once: list[int]
    """The steps that are the same along a row."""
    stages: list[Stage]
    """At least one, for the others."""

    @property
    def is_vectorized(self) -> bool:
        return all(stage.is_vectorized for stage in self.stages)


def stagings_of(formula: Formula, accesses: Sequence[Access], gathers: bool) -> list[Staging]:
    """That of its exact steps; and that of its filter, if that leaves few wide steps in loops."""
    exact = _staging(formula, formula.results, accesses, gathers)
    if not formula.filter:
        return [exact]
    quick = _staging(formula, formula.filter, accesses, gathers)
    spared, left = (
        sum(_is_wide(formula.instructions, x) for stage in staging.stages for x in stage.steps)
        for staging in (exact, quick)
    )
    return [exact, quick] if left * _SPARED_A_WIDE_STEP <= spared else [exact]


def _staging(
    formula: Formula, results: Sequence[int], accesses: Sequence[Access], gathers: bool
) -> Staging:
    steps = formula.instructions
    phases = _phases(steps, formula.needed_for(results), accesses, gathers)

    def taking(phase: int) -> list[int]:
        return [position for position, own in phases.items() if own == phase]

    for phase in (_BEFORE, _AFTER):
        work = [position for position in taking(phase) if steps[position].op != "narrow"]
        if taking(_PLAIN) and len(work) < _FEWEST_STEPS:
            phases.update(dict.fromkeys(taking(phase), _PLAIN))

    def stage(phase: int) -> Stage:
        later = {arg for x, own in phases.items() if own > phase for arg in steps[x].args}
        return Stage(taking(phase), phase != _PLAIN, sorted(later.intersection(taking(phase))))

    looped = sorted(set(phases.values()) - {_ONCE}) or [_AFTER]
    return Staging(results, taking(_ONCE), list(map(stage, looped)))


def _is_wide(steps: Sequence[Instruction], position: int) -> bool:
    return max(steps[x].width for x in (position, *steps[position].args)) > 64


def _phases(
    steps: Sequence[Instruction], needed: list[int], accesses: Sequence[Access], gathers: bool
) -> dict[int, int]:
    """Each step comes as late as it can, so that few values are handed on."""
    phases: dict[int, int] = {}
    follows_plain: dict[int, bool] = {}
    for position in needed:
        step = steps[position]
        varies = step.op in ("input", "word") and accesses[step.detail[0]] != "repeated"
        varies |= any(phases[arg] != _ONCE for arg in step.args)
        is_plain = varies and (_is_wide(steps, position) or (step.op == "lookup" and not gathers))
        phases[position] = _PLAIN if is_plain else _AFTER if varies else _ONCE
        follows_plain[position] = is_plain or any(follows_plain[arg] for arg in step.args)
    for position in reversed(needed):
        for arg in steps[position].args:
            if phases[position] != _AFTER and phases[arg] == _AFTER:
                phases[arg] = _PLAIN if follows_plain[arg] else _BEFORE
    return phases
