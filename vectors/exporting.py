"""Computes cases and writes them as a vector folder."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.runtime.session import Session
from fixtensor.vectors.case import Case
from fixtensor.vectors.circuits.fields import Field, prime_field
from fixtensor.vectors.circuits.signals import Selection
from fixtensor.vectors.circuits.target_files import FieldExport, TargetExport
from fixtensor.vectors.computation import Cases, computed_cases
from fixtensor.vectors.folder.writer import FolderWriter, writing


def export(
    session: Session,
    cases: Cases,
    folder: str | os.PathLike[str],
    *,
    target: str = "json",
    field: Field | str | int | None = None,
    signals: Selection | None = None,
    expect: Selection | None = None,
    signed: bool = False,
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

    A `target` adds the files that its tool reads. `signals` and `expect` choose the circuit's
    inputs and outputs, by default the model's; `signed` writes them with a sign, not as residues.
    With a target or a `field`, a value or accumulator that would wrap is an error.
    """
    chosen = None if field is None else prime_field(field)
    extra: FieldExport | None
    if target != "json":
        extra = TargetExport(session, target, chosen, signals, expect, signed)
    elif signals is not None or expect is not None or signed:
        raise InvalidValueError("signals belong to a circuit; choose its tool as the target")
    else:
        extra = FieldExport(session, chosen) if chosen else None

    def stored(writer: FolderWriter) -> Iterator[Case]:
        for case in computed_cases(
            session, cases, trace=trace, batch_size=batch_size, executor=executor
        ):
            yield writer.add(case)
            if progress:
                progress(1)

    recorded = extra.field if extra else None
    with writing(session, folder, field=recorded, comment=comment, force=force) as writer:
        if extra:
            for name, text in extra.files(stored(writer)):
                writer.write(name, text)
        else:
            for _ in stored(writer):
                pass
    return writer.count
