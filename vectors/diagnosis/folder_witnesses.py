"""Judges a circuit by its witnesses of a whole folder's cases, and finds one cause for them all."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fixtensor.fixedpoint.errors import FixtensorWarning, InvalidValueError, counted, located
from fixtensor.fixedpoint.files import file_errors
from fixtensor.fixedpoint.public import public
from fixtensor.proofs.fields import Field
from fixtensor.proofs.signals import Selection, named_values, new_identifier, signal_from
from fixtensor.runtime.running.trace import Trace
from fixtensor.vectors.case import ERROR_REASONS, Case
from fixtensor.vectors.diagnosis.causes import CauseSearch, Evidence
from fixtensor.vectors.diagnosis.observed import Observed
from fixtensor.vectors.diagnosis.witness_diff import (
    Comparison,
    Difference,
    Pairing,
    cause_lines,
    finding,
    unchecked_words,
)
from fixtensor.vectors.folder.reader import VectorFolder, streamed_cases
from fixtensor.vectors.targets.target_files import forged_values

_SUFFIXES = ".wtns", ".json"
_IN_A_CASES_FOLDER = "witness.wtns", "witness.json", "public.json"
_MOST_LINES = 5  # of each kind of finding


@public("fixtensor.results")
@dataclass(frozen=True)
class Verdicts:
    """What `diff_witnesses` returns. Its `str` is the findings in words."""

    comparisons: tuple[Comparison, ...]
    """One for each witness that should hold the true values. The `explanations` of a difference
    are changes under which all of these would match."""
    wrongly_accepted: Mapping[str, str]
    """The cases to reject that have a witness: what each forges, by its id."""
    wrongly_rejected: tuple[str, ...]
    """The ids of the valid cases that have none."""

    @property
    def passed(self) -> bool:
        """Whether the circuit gave every case its verdict, and every valid one its values."""
        is_wrong = any(x.difference or x.unchecked for x in self.comparisons)
        return not (is_wrong or self.wrongly_accepted or self.wrongly_rejected)

    def __str__(self) -> str:
        first = first_difference(self)
        return "\n".join([*findings(self), *(cause_lines(first) if first else ())])


def first_difference(verdicts: Verdicts) -> Difference | None:
    return next((x.difference for x in verdicts.comparisons if x.difference), None)


def first_unchecked(verdicts: Verdicts) -> Comparison | None:
    return next((x for x in verdicts.comparisons if x.unchecked), None)


def findings(verdicts: Verdicts) -> Iterator[str]:
    accepted = [
        f"case {case!r} must be rejected, but has a witness: {words}"
        for case, words in verdicts.wrongly_accepted.items()
    ]
    rejected = [f"case {case!r} is valid, but has no witness" for case in verdicts.wrongly_rejected]
    differing = [finding(x) for x in verdicts.comparisons if x.difference]
    yield (
        f"{counted(len(verdicts.comparisons) - len(differing), 'case')} right, "
        f"{len(accepted)} wrongly accepted, {len(rejected)} wrongly rejected, "
        f"{len(differing)} with other values"
    )
    for lines in (accepted, rejected, differing):
        yield from lines[:_MOST_LINES]
        if len(lines) > _MOST_LINES:
            yield f"and {len(lines) - _MOST_LINES} more"


def diff_witnesses(
    folder: str | os.PathLike[str],
    witnesses: str | os.PathLike[str],
    *,
    sym: str | os.PathLike[str] | None = None,
    signals: Selection = (),
    field: Field | str | int | None = None,
) -> Verdicts:
    """Compare a circuit's witnesses with all of a folder's cases, and look for one cause.

    A case that has no witness counts as rejected by the circuit.

    Args:
        folder: What `export` wrote.
        witnesses: A folder with `case_ID.wtns` or `case_ID.json` for each case that the circuit
            accepts; or `witness.wtns`, `witness.json` or `public.json` in a subfolder `case_ID`.
        sym: Circom's .sym file, which names the signals of snarkjs witnesses.
        signals: Names to add to those that the folder was exported with.
        field: The witnesses' field, if neither they nor the folder say. By default, bn254.

    >>> import fixtensor as ft
    >>> import json, pathlib
    >>> session, cases = ft.vectors.operator_suite("Mul", "f8w16")
    >>> _ = ft.vectors.export(session, cases, "mul")
    >>> pathlib.Path("made").mkdir()
    >>> for case in (case for case in cases if not case.reject):
    ...     y = case.inputs["a"].raw * case.inputs["b"].raw >> 8
    ...     _ = pathlib.Path(f"made/case_{case.id}.json").write_text(json.dumps(y.tolist()))
    >>> verdicts = ft.vectors.diff_witnesses("mul", "made")
    >>> verdicts.passed, str(verdicts).splitlines()[-1]
    (False, 'matches rounding=floor')
    """
    diff = FolderDiff(folder, witnesses, sym=sym, signals=signals, field=field)
    if lacking := first_unchecked(diff.verdicts):
        warnings.warn(unchecked_words(lacking), FixtensorWarning, stacklevel=2)
    return diff.explained()


class FolderDiff:
    """`diff_witnesses` in two steps, as the search for a cause takes far longer than comparing."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        witnesses: str | os.PathLike[str],
        *,
        sym: str | os.PathLike[str] | None,
        signals: Selection,
        field: Field | str | int | None,
    ) -> None:
        stored, files, taken = VectorFolder(folder), _witness_files(Path(witnesses)), set[str]()
        self._session, self._pairing = stored.session, Pairing(stored, sym, signals, field)
        self._evidence: list[Evidence] = []
        comparisons, accepted, rejected = [], {}, []
        for case in streamed_cases(stored):
            if (path := files.pop(new_identifier(f"case_{case.id}", taken), None)) is None:
                rejected += [] if case.reject else [case.id]
                continue
            with located(f"case {case.id!r}"):
                if comparison := self._compared(case, path):
                    comparisons.append(comparison)
                else:
                    accepted[case.id] = _described(case)
        for path in files.values():
            raise InvalidValueError(f"{path} is of no case in {stored.path}; move it away")
        self.verdicts = Verdicts(tuple(comparisons), accepted, tuple(rejected))

    def _compared(self, case: Case, path: Path) -> Comparison | None:
        """None if the witness is one that must not exist."""
        witness = self._pairing.read(path)
        if case.reject in ERROR_REASONS:
            return None
        trace = self._session.trace(case.inputs)
        observed = self._pairing.observed(witness, trace)
        if case.reject and self._is_forged(case, observed, trace):
            return None
        self._evidence.append(Evidence(observed, trace.inputs))
        return self._pairing.comparison(case.id, observed, trace)

    def _is_forged(self, case: Case, observed: Sequence[Observed], trace: Trace) -> bool:
        """A circuit that is handed no false value may answer a forged case with the truth."""
        true = named_values(trace)
        forged = true | forged_values(case, observed[0].field, None)
        for source in self._pairing.inputs.values():
            if np.any(signal_from(source, true).values != signal_from(source, forged).values):
                return True
        is_true, is_forged = (not any(x.mismatches_in(v) for x in observed) for v in (true, forged))
        return is_forged and not is_true

    def explained(self) -> Verdicts:
        comparisons = self.verdicts.comparisons
        differing = [(i, x.difference) for i, x in enumerate(comparisons) if x.difference]
        if not differing:
            return self.verdicts
        (place, first), others = differing[0], list(self._evidence)
        observed, inputs = others.pop(place)
        search = CauseSearch(
            observed, self._session, self._session.trace(inputs), first.node, others
        )
        explanations, explained = search.explanations(), list(comparisons)
        for place, difference in differing:
            found = replace(
                difference, explanations=explanations, is_search_complete=not search.was_cut_short
            )
            explained[place] = replace(comparisons[place], difference=found)
        return replace(self.verdicts, comparisons=tuple(explained))


def _described(case: Case) -> str:
    return f"{case.comment or 'it has no comment'} ({', '.join(case.flags[-1:]) or case.reject})"


def _witness_files(folder: Path) -> dict[str, Path]:
    """By the name of each case's folder in a target."""
    files: dict[str, Path] = {}
    with file_errors(f"read {folder}"):
        for entry in sorted(x for x in folder.iterdir() if x.name.startswith("case_")):
            if entry.is_dir():
                within = (entry / name for name in _IN_A_CASES_FOLDER)
                path = next(filter(Path.is_file, within), None)
            else:
                path = entry if entry.suffix in _SUFFIXES else None
            if path and files.setdefault(entry.stem, path) != path:
                raise InvalidValueError(
                    f"{files[entry.stem]} and {path} are witnesses of one case; keep one of them"
                )
    if not files:
        raise InvalidValueError(
            f"{folder} holds no witness; name each after its case, as in case_0.wtns or case_0.json"
        )
    return files
