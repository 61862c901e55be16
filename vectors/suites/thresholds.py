"""Finds the inputs at which a comparison inside a node turns. A false sign hides best there."""

from collections.abc import Iterator, Sequence

import numpy as np

from fixtensor.fixedpoint.program.steps import Step
from fixtensor.vectors.suites.hint_sites import sides_of
from fixtensor.vectors.suites.replay import NodeProgram, NoOutcomeError, Numbers, Outcome


def around_threshold(
    program: NodeProgram,
    comparison: Step,
    position: int,
    runs: Sequence[Outcome],
    inputs: Sequence[str],
) -> Iterator[Numbers]:
    """Bisect between the nearest runs on either side, unless they are as near as can be."""

    def difference(run: Outcome) -> int:
        left, right = sides_of(comparison, run)
        return int(left.flat[position] - right.flat[position])

    below = max((x for x in runs if difference(x) < 0), key=difference, default=None)
    above = min((x for x in runs if difference(x) > 0), key=difference, default=None)
    if below is None or above is None or difference(above) - difference(below) == 2:
        return
    low, high = ({name: run.numbers[name] for name in inputs} for run in (below, above))
    while True:
        middle = {name: np.asarray((low[name] + high[name]) // 2, object) for name in inputs}
        if any(all(np.array_equal(middle[x], end[x]) for x in inputs) for end in (low, high)):
            break
        try:
            is_below = difference(program.run(middle)) < 0
        except NoOutcomeError:
            break
        low, high = (middle, high) if is_below else (low, middle)
    yield low
    yield high
    # One more step, since the two sides may be equal at `high`.
    yield {name: np.asarray(2 * high[name] - low[name], object) for name in inputs}
