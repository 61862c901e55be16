"""Computes cases and writes them as a vector folder."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from fixtensor.fixedpoint.errors import FixtensorError, InvalidTypeError, InvalidValueError, located
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.rationals.outside_values import exact_number
from fixtensor.proofs.bounds.boxes import Ranges
from fixtensor.proofs.fields import Field, prime_field
from fixtensor.proofs.signals import Selection
from fixtensor.runtime.batching.executors import answered, in_batch
from fixtensor.runtime.batching.splitting import Batches, Feed, converted
from fixtensor.runtime.hashing.node_hashes import NodeHashes
from fixtensor.runtime.sessions import Session
from fixtensor.vectors.case import Case
from fixtensor.vectors.checking.cases import check_case
from fixtensor.vectors.folder.manifest import StoredRanges
from fixtensor.vectors.folder.writer import FolderWriter, writing
from fixtensor.vectors.runs import lazy_trace, named_outputs
from fixtensor.vectors.targets.proved_widths import ProvedWidths
from fixtensor.vectors.targets.target_files import WIDTHS, FieldExport, TargetExport

# One feed of many samples, or an item for each case.
Cases = Feed | Batches | Iterable[Feed | Case]


@public("fixtensor.results")
class NodeCases(list[Feed]):
    """The inputs of a node that was cut out of a model, with its hashes for the manifest."""

    def __init__(self, feeds: Iterable[Feed], node: NodeHashes) -> None:
        super().__init__(feeds)
        self.node = node


def export(
    session: Session,
    cases: Cases,
    folder: str | os.PathLike[str],
    *,
    target: str = "json",
    field: Field | str | int | None = None,
    ranges: Ranges | None = None,
    signals: Selection | None = None,
    expect: Selection | None = None,
    signed: bool = False,
    trace: bool = False,
    weights_as_text: bool | None = None,
    comment: str = "",
    force: bool = False,
    batch_size: int | None = None,
    executor: Executor | None = None,
    progress: Callable[[int], object] | None = None,
) -> int:
    """Write a folder of test vectors, and return the number of cases.

    With a target or a field, a value or an accumulator that would wrap is an error.

    Args:
        session: The model, with its formats and arithmetic.
        cases: One feed, whose samples each become a case, or a feed or a `Case` for each.
        folder: Where to write. It appears only when it is complete.
        target: `circom`, `noir`, `ezkl` or `cairo` adds the files that this tool reads.
        field: The prime field, as for `prime_field`. By default, the target's.
        ranges: As for `prove_bounds`. The folder's widths then hold for all inputs in that box.
        signals: The circuit's inputs. By default, the model's.
        expect: The circuit's outputs. By default, the model's.
        signed: Whether to write signals with a sign, and not as residues.
        trace: Whether each case keeps every node's values and hints.
        weights_as_text: Whether parameters.jsonl is filled. By default it is, for up to about a
            million weights.
        comment: Any text, for the manifest.
        force: Whether to replace an earlier vector folder.
        batch_size: The rows of one feed to run at a time.
        executor: Where to run those batches, as for `Session.run_batches`.
        progress: A function that is told of each further case done.

    >>> import numpy as np, fixtensor as ft
    >>> feed = {"image": np.load("samples.npy")[:3]}
    >>> ft.vectors.export(ft.Session("model.onnx"), feed, "vectors", target="circom")
    3
    """
    chosen = None if field is None else prime_field(field)
    extra: FieldExport | None
    if target != "json":
        extra = TargetExport(session, target, chosen, signals, expect, signed)
        extra.warn_of_other_arithmetic()
    elif signals is not None or expect is not None or signed:
        raise InvalidValueError("signals belong to a circuit; choose its tool as the target")
    else:
        extra = FieldExport(session, chosen) if chosen else None

    recorded = extra.field if extra else None
    proved = None if ranges is None else ProvedWidths(session, ranges, recorded)

    def stored(writer: FolderWriter) -> Iterator[Case]:
        for case in _complete_cases(session, cases, trace, batch_size, executor):
            if proved:
                proved.cover(case)
            yield writer.add(case)
            if progress:
                progress(1)

    node = cases.node if isinstance(cases, NodeCases) else None
    with writing(
        session,
        folder,
        field=recorded,
        node=node,
        parameters=weights_as_text,
        comment=comment,
        force=force,
    ) as writer:
        if extra:
            for name, text in extra.files(stored(writer)):
                writer.write(name, text)
        else:
            for _ in stored(writer):
                pass
        if widths := proved or (extra.widths if extra else None):
            writer.write(WIDTHS, widths.to_json())
        if ranges is not None and writer.count:
            writer.ranges = _stored_ranges(session, ranges)
    return writer.count


def _stored_ranges(session: Session, ranges: Ranges) -> StoredRanges:
    """Ranges that a proof has taken, with their ends as exact fractions."""
    spell = np.vectorize(lambda end: str(exact_number(end)), otypes=[object])
    stored = {}
    for info in session.get_inputs():
        low, high = ranges[info.name] if isinstance(ranges, Mapping) else ranges
        stored[info.name] = (
            spell(np.array(low, object)).tolist(),
            spell(np.array(high, object)).tolist(),
        )
    return stored


def count_cases(batches: Batches) -> int:
    return batches.rows if batches.has_independent_rows else len(batches)


def _complete_cases(
    session: Session, cases: Cases, trace: bool, batch_size: int | None, executor: Executor | None
) -> Iterator[Case]:
    """Cases that are ready to be stored. Outputs and verdicts that were given are checked.

    One feed gives a case for each row where rows are independent, else one for each batch. Only
    its batches go to the executor, and only without a trace.
    """
    if isinstance(cases, Mapping):
        cases = Batches(session, cases, batch_size)
    if not isinstance(cases, Batches):
        return (_completed(session, case, number, trace) for number, case in enumerate(cases))
    return _traced_rows(session, cases) if trace else _rows(session, cases, executor)


def _completed(session: Session, given: Feed | Case, number: int, trace: bool) -> Case:
    if not isinstance(given, Case | Mapping):
        raise InvalidTypeError(f"a case is a dict of inputs or a Case, not {type(given).__name__}")
    case = given if isinstance(given, Case) else Case(given)
    case = replace(case, id=case.id or str(number))
    with located(f"case {case.id!r}"):
        case = replace(case, inputs=converted(session, case.inputs))
    if case.outputs is not None or case.reject:
        check_case(session, case)
    if case.reject or (case.outputs is not None and not trace):
        return case
    with located(f"case {case.id!r}"):
        return _with_results(session, case, trace)


def _with_results(session: Session, case: Case, trace: bool) -> Case:
    """A line has its outputs before its trace, so the model runs again while that is written."""
    case = replace(case, inputs=converted(session, case.inputs))
    case = replace(case, outputs=named_outputs(session, case.inputs))
    return replace(case, trace=lazy_trace(session, case.inputs)) if trace else case


def _rows(session: Session, batches: Batches, executor: Executor | None) -> Iterator[Case]:
    names = [info.name for info in session.get_outputs()]
    for batch, (feed, results) in enumerate(answered(session, batches, executor)):
        inputs = converted(session, feed, has_run=True)
        outputs = dict(zip(names, results, strict=True))
        if not batches.has_independent_rows:
            yield Case(inputs, outputs)
            continue
        for row, one in enumerate(batches.single_rows(inputs, len(batches.span(batch)))):
            yield Case(one, {name: value[row : row + 1] for name, value in outputs.items()})


def _traced_rows(session: Session, batches: Batches) -> Iterator[Case]:
    for batch, feed in enumerate(batches):
        rows = batches.span(batch)
        if batches.has_independent_rows:
            for row, one in zip(rows, batches.single_rows(feed, len(rows)), strict=True):
                with located(f"row {row}"):
                    case = _with_results(session, Case(one), trace=True)
                yield case
            continue
        try:
            case = _with_results(session, Case(feed), trace=True)
        except FixtensorError as error:
            in_batch(error, batches, batch)
            raise
        yield case
