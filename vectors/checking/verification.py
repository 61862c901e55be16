"""Recomputes a folder from what is in it."""

import itertools
import os
from collections.abc import Callable, Iterator

import numpy as np

from fixtensor.fixedpoint.compiler.settings import portable_build
from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError, located
from fixtensor.runtime.sessions import Session
from fixtensor.vectors.case import ERROR_REASONS, Case, MismatchError, reason_for
from fixtensor.vectors.checking import mismatches
from fixtensor.vectors.folder.checksums import check_checksums
from fixtensor.vectors.folder.corrections import NOTHING, REVISION, Corrected, corrected_values
from fixtensor.vectors.folder.encoding import encode_parameter, member
from fixtensor.vectors.folder.manifest import MANIFEST
from fixtensor.vectors.folder.parameters import exact_parameters, quantised_parameters
from fixtensor.vectors.folder.reader import VectorFolder, streamed_cases
from fixtensor.vectors.hashing.runs import HashedRuns
from fixtensor.vectors.runs import lazy_trace, named_outputs

_OUTDATED = (
    "if an earlier release wrote this folder, the result may have been corrected since: "
    "see CHANGELOG.md"
)


def verify(
    folder: str | os.PathLike[str],
    *,
    progress: Callable[[int], object] | None = None,
    fast: bool = False,
) -> int:
    """Recompute a folder's parameters and every case, and return the number of cases.

    The first difference raises a `MismatchError`.

    Args:
        folder: What `export` wrote.
        progress: A function that is told of each further case done.
        fast: Whether to use the code that is tuned for this machine. By default none of it runs,
            since it may have written the folder.

    >>> import fixtensor as ft
    >>> _ = ft.vectors.export(*ft.vectors.lookup_table("Tanh", 0, 0.001), "table")
    >>> ft.vectors.verify("table")
    1
    """
    with portable_build(not fast):
        stored = VectorFolder(folder)
        is_current = stored.manifest.revision >= REVISION
        corrected = NOTHING if is_current else corrected_values(stored.session)
        _forbid(_in_parameters(stored, corrected))
        for case in streamed_cases(stored):
            try:
                check_case(stored.session, case, corrected)
            except MismatchError as error:
                if corrected.sources or (case.reject == "domain" and not is_current):
                    error.args = (f"{error}; {_OUTDATED}",)
                raise
            if progress:
                progress(1)
        check_cut(stored)
    check_checksums(stored.path)
    return len(stored)


def check_cut(stored: VectorFolder) -> None:
    """A node that was cut out of a model must have the hashes that tie it to a receipt."""
    if claimed := stored.manifest.node:
        runs = HashedRuns(stored.session)
        for case in streamed_cases(stored):
            runs.run(case.inputs)
        if runs.nodes().get(claimed.name) != claimed:
            raise MismatchError(f"{claimed} does not have the hashes in {MANIFEST}")


def _forbid(found: Iterator[str]) -> None:
    for difference in found:
        raise MismatchError(difference)


def _in_parameters(stored: VectorFolder, corrected: Corrected) -> Iterator[str]:
    # Which constants a plan keeps may change between releases; the checksums cover any others.
    quantised, exact = quantised_parameters(stored.session), exact_parameters(stored.session)
    for name, value, fraction in stored.stored_parameters():
        place = f"parameter {name!r}"
        if fraction is None and name in quantised and name not in corrected.reached:
            yield from mismatches.in_values(place, value, quantised[name])
        elif fraction is not None and name in exact:
            for key, computed in encode_parameter(name, exact[name])["exact"].items():
                a, b = (np.fromiter(x, object) for x in (member(fraction, key, list), computed))
                yield from mismatches.in_arrays(f"the {key} of {place}", a, b)


def check_case(session: Session, case: Case, corrected: Corrected = NOTHING) -> None:
    """Raise a MismatchError unless the case deserves its verdict.

    Its trace may differ where it is older than a rule that has been `corrected`.
    """
    with located(f"case {case.id!r}"):
        if case.outputs is None and case.reject not in ERROR_REASONS:
            raise InvalidValueError("it has no outputs")
        try:
            in_values, in_hints = _recompute(session, case, NOTHING if case.reject else corrected)
        except FixtensorError as error:
            if not isinstance(error, ArithmeticError):
                raise
            if case.reject != reason_for(error):
                raise MismatchError(f"it fails unexpectedly: {error}") from error
            return
        if case.reject is None:
            _forbid(itertools.chain(in_values, in_hints))
        elif case.reject in ERROR_REASONS:
            raise MismatchError(f"it should be rejected ({case.reject}), but it can be computed")
        elif next(in_values if case.reject == "output" else in_hints, None) is None:
            raise MismatchError(f"it should be rejected, but every {case.reject} is right")


def _recompute(
    session: Session, case: Case, corrected: Corrected
) -> tuple[Iterator[str], Iterator[str]]:
    """The differences in the case's values, and those in its hints."""
    outputs = named_outputs(session, case.inputs)
    in_outputs = mismatches.in_named("output", case.outputs or {}, outputs)
    if case.trace is None:
        return in_outputs, iter(())
    in_nodes, in_hints = mismatches.in_traces(
        case.trace, lazy_trace(session, case.inputs), corrected
    )
    return itertools.chain(in_nodes, in_outputs), iter(in_hints)
