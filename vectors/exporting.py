"""Computes cases and writes them as a vector folder."""

import os
from collections.abc import Callable
from concurrent.futures import Executor

from fixtensor.runtime.session import Session
from fixtensor.vectors.computation import Cases, computed_cases
from fixtensor.vectors.writer import writing


def export(
    session: Session,
    cases: Cases,
    folder: str | os.PathLike[str],
    *,
    trace: bool = False,
    comment: str = "",
    force: bool = False,
    batch_size: int | None = None,
    executor: Executor | None = None,
    progress: Callable[[int], object] | None = None,
) -> int:
    """Write a folder of test vectors, and return the number of cases.

    `cases` is one feed, whose samples each become a case, or an iterable with a feed or a `Case`
    for each. `force` lets it replace an earlier vector folder. `progress` is told of each further
    case done.
    """
    with writing(session, folder, comment=comment, force=force) as writer:
        for case in computed_cases(
            session, cases, trace=trace, batch_size=batch_size, executor=executor
        ):
            writer.add(case)
            if progress:
                progress(1)
    return writer.count
