"""Finds where a circuit's witness departs from the vectors, and what would explain that."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fixtensor.fixedpoint.errors import FixtensorWarning, InvalidValueError, at_index
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.proofs.fields import Field, prime_field
from fixtensor.proofs.layouts import split_layout
from fixtensor.proofs.signals import (
    HintPart,
    Selection,
    as_table,
    chosen_sources,
    is_real_tensor,
    named_hints,
    named_values,
    signal_from,
    stored_name,
)
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.running.trace import Trace
from fixtensor.vectors.case import ERROR_REASONS
from fixtensor.vectors.diagnosis.causes import CauseSearch
from fixtensor.vectors.diagnosis.observed import Observed
from fixtensor.vectors.diagnosis.scales import other_scale
from fixtensor.vectors.diagnosis.witnesses import Witness, read_witness
from fixtensor.vectors.folder.reader import VectorFolder, streamed_cases
from fixtensor.vectors.targets.target_files import SIGNALS, read_signals
from fixtensor.vectors.targets.tools import target_names


@public("fixtensor.results")
@dataclass(frozen=True)
class Difference:
    """The first element that differs, in the order in which the model computes."""

    node: str | None
    """The node that makes the value, or first reads the weight; None for an input."""
    source: str
    index: Shape
    expected: int
    found: int
    count: int
    """How many of the source's elements differ."""
    explanations: tuple[str, ...] = ()
    """Changes under which the whole witness would match, such as "rounding=floor"."""

    is_search_complete: bool = True
    """False if the search for those ran out of the work that it is allowed."""


@public("fixtensor.results")
@dataclass(frozen=True)
class Comparison:
    """What `diff_witness` returns. Its `str` is the finding in words."""

    case: str
    sources: tuple[str, ...]
    """The tensors and hints that the witness holds."""
    difference: Difference | None
    unchecked: tuple[str, ...] = ()
    """The circuit's outputs that the witness lacks, in whole or in part."""

    def __str__(self) -> str:
        causes = cause_lines(self.difference) if self.difference else []
        return "\n".join([finding(self), *causes])


def finding(comparison: Comparison) -> str:
    case = f"case {comparison.case!r}"
    if (first := comparison.difference) is None:
        return f"{case}: the witness matches in {', '.join(comparison.sources)}"
    place = "input" if first.node is None else f"node {first.node!r},"
    return (
        f"{case}: {place} {first.source!r}{at_index(first.index)}: expected "
        f"{first.expected}, found {first.found} ({first.found - first.expected:+}); "
        f"{first.count} of its elements differ{'s' * (first.count == 1)}"
    )


def cause_lines(difference: Difference) -> list[str]:
    lines = [f"matches {words}" for words in difference.explanations]
    if difference.is_search_complete:
        return lines or ["no other arithmetic or layout explains it"]
    return [
        *lines,
        "the search for a cause was cut short; a smaller model or case takes it further",
    ]


def unchecked_words(comparison: Comparison) -> str:
    return (
        f"the witness lacks values of the output {', '.join(map(repr, comparison.unchecked))}, so "
        "it cannot pass; pair a signal with --signal NAME=SOURCE, or export with --expect for "
        "the circuit's own outputs"
    )


def diff_witness(
    folder: str | os.PathLike[str],
    witness: str | os.PathLike[str],
    *,
    sym: str | os.PathLike[str] | None = None,
    case: str | None = None,
    signals: Selection = (),
    field: Field | str | int | None = None,
) -> Comparison:
    """Find where a circuit's witness first departs from a folder's case, and what would explain it.

    A witness that agrees as far as it goes, but lacks an output, gets a warning.

    Args:
        folder: What `export` wrote.
        witness: A snarkjs witness, a public.json, an ezkl witness, or JSON with values by name.
        sym: Circom's .sym file, which names the signals of a snarkjs witness.
        case: The id of the case. By default, the one that agrees best.
        signals: Names to add to those that the folder was exported with.
        field: The witness's field, if neither it nor the folder says. By default, bn254.

    >>> import fixtensor as ft
    >>> import json, pathlib
    >>> _ = ft.vectors.export(*ft.vectors.lookup_table("Exp", 0, 1, "f2w8"), "exp")
    >>> _ = pathlib.Path("witness.json").write_text(json.dumps({"y": [4, 5, 6, 8, 10]}))
    >>> first = ft.vectors.diff_witness("exp", "witness.json").difference
    >>> first.index, first.expected, first.found, first.explanations[0]
    ((2,), 7, 6, 'rounding=floor')
    """
    diff = Diff(folder, witness, sym=sym, case=case, signals=signals, field=field)
    if first := diff.comparison.difference:
        return replace(diff.comparison, difference=diff.explained(first))
    if diff.comparison.unchecked:
        warnings.warn(unchecked_words(diff.comparison), FixtensorWarning, stacklevel=2)
    return diff.comparison


class Pairing:
    """Reads a circuit's witnesses, and pairs their signals with the values of a folder's runs."""

    def __init__(
        self,
        stored: VectorFolder,
        sym: str | os.PathLike[str] | None,
        signals: Selection,
        field: Field | str | int | None,
    ) -> None:
        self._sym = None if sym is None else Path(sym)
        self._field, self._recorded = field, stored.manifest.field
        self._asked = chosen_sources(signals, name_pattern=".+")
        self.inputs, self.outputs = _exported_names(stored)

    def read(self, path: Path) -> Witness:
        return read_witness(path, self._sym)

    def observed(self, witness: Witness, trace: Trace) -> list[Observed]:
        usual = self._recorded.prime if self._recorded else "bn254"
        modulus = prime_field(self._field or witness.prime or usual)
        paired = _paired(witness, self.inputs, self.outputs, self._asked, named_values(trace))
        return [Observed(source, found, modulus) for source, found in paired]

    def comparison(self, case: str, observed: Sequence[Observed], trace: Trace) -> Comparison:
        return Comparison(
            case,
            tuple(dict.fromkeys(signal.source for signal in observed)),
            _first_difference(observed, trace),
            _unchecked(observed, self.outputs.values(), trace),
        )


class Diff:
    """`diff_witness` in two steps, as the search for a cause takes far longer than comparing."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        witness: str | os.PathLike[str],
        *,
        sym: str | os.PathLike[str] | None,
        case: str | None,
        signals: Selection,
        field: Field | str | int | None,
    ) -> None:
        pairing = Pairing(stored := VectorFolder(folder), sym, signals, field)
        given = pairing.read(Path(witness))
        self._session, cases = stored.session, _candidates(stored, case)

        self._case, feed = next(cases)
        self._trace = self._session.trace(feed)
        self._observed = pairing.observed(given, self._trace)
        self._take_nearest(cases)
        self.comparison = pairing.comparison(self._case, self._observed, self._trace)

    def _take_nearest(self, others: Iterable[tuple[str, Mapping[str, Value]]]) -> None:
        distance = _distance(self._observed, self._trace)
        for case, feed in others if any(distance) else ():
            if _distance_in_inputs(self._observed, feed) <= distance[0]:
                trace = self._session.trace(feed)
                if (other_distance := _distance(self._observed, trace)) < distance:
                    self._case, self._trace, distance = case, trace, other_distance
                del trace  # so that no third one is held while the next is made
            if not any(distance):
                break

    def explained(self, first: Difference) -> Difference:
        search = CauseSearch(self._observed, self._session, self._trace, first.node)
        explanations = search.explanations()
        return replace(
            first, explanations=explanations, is_search_complete=not search.was_cut_short
        )


def _candidates(
    stored: VectorFolder, wanted: str | None
) -> Iterator[tuple[str, Mapping[str, Value]]]:
    """At least one case's id and inputs. A forged one stands for the true run on its inputs."""
    is_empty = True
    for case in streamed_cases(stored):
        if case.id == str(wanted) and case.reject in ERROR_REASONS:
            raise InvalidValueError(
                f"case {wanted!r} has no result ({case.reject}); a circuit that makes a witness "
                "of it lacks a check"
            )
        if case.reject is None if wanted is None else case.id == str(wanted):
            is_empty = False
            yield case.id, case.inputs
    if is_empty:
        missing = "valid case" if wanted is None else f"case {wanted!r}"
        raise InvalidValueError(f"{stored.path} has no {missing}")


def _exported_names(stored: VectorFolder) -> tuple[dict[str, str], dict[str, str]]:
    """The sources of the circuit's inputs and outputs, by their names there."""
    for path in (stored.path / target / SIGNALS for target in target_names()):
        if path.is_file():
            return read_signals(path)
    session = stored.session
    return chosen_sources(None, session.get_inputs()), chosen_sources(None, session.get_outputs())


def _paired(
    witness: Witness,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    asked: Mapping[str, str],
    values: Mapping[str, Value],
) -> list[tuple[str, Sequence[int | None]]]:
    """Each signal of the witness that has a source, with that source."""
    if absent := [name for name in asked if name not in witness.named]:
        raise InvalidValueError(f"the witness has no signal named {absent[0]!r}")
    sources = {**{name: name for name in values}, **outputs, **inputs, **asked}
    if len(outputs) == 1:
        sources.setdefault("return", *outputs.values())  # Noir's name for its result
    pairs = [(sources[name], found) for name, found in witness.named.items() if name in sources]
    pairs += zip(inputs.values(), witness.inputs, strict=False)
    pairs += zip(outputs.values(), witness.outputs, strict=False)
    if witness.public:
        pairs += _leading_outputs(witness.public, outputs.values(), values)
    # A signal that the compiler removed says nothing, but an empty one has the wrong size.
    if not (pairs := [(k, v) for k, v in pairs if not v or any(x is not None for x in v)]):
        raise InvalidValueError(
            "no signal of the witness bears the name of a tensor or hint; "
            "pair them with --signal NAME=SOURCE"
        )
    return pairs


def _leading_outputs(
    public: Sequence[int], sources: Iterable[str], values: Mapping[str, Value]
) -> Iterator[tuple[str, Sequence[int]]]:
    if public[0] == 1 and len(public) > sum(map(_size, values.values())):
        raise InvalidValueError("this looks like a whole witness; give its .sym file with --sym")
    start = 0
    for source in sources:
        size = signal_from(source, values).values.size
        yield source, public[start : (start := start + size)]


def _size(value: Value) -> int:
    """Inner hints do not count: few circuits have them, and they can outnumber a whole witness."""
    if isinstance(value, HintPart):
        return 0 if value.is_inner else math.prod(value.shape)
    return getattr(value, "size", 0)


def _unchecked(
    observed: Sequence[Observed], outputs: Iterable[str], trace: Trace
) -> tuple[str, ...]:
    """Outputs that no signal can hold, such as strings, do not count."""
    values = named_values(trace)
    whole = {stored_name(x.source, values) for x in observed if None not in x.found}
    names = dict.fromkeys(stored_name(source, values) for source in outputs)
    lacking = {name: as_table(values[name]) for name in names if name not in whole}
    return tuple(k for k, x in lacking.items() if isinstance(x, HintPart) or is_real_tensor(x))


def _distance_in_inputs(observed: Sequence[Observed], inputs: Mapping[str, Value]) -> int:
    held = [x for x in observed if x.source in inputs or split_layout(x.source)[0] in inputs]
    return sum(_count(signal, inputs) for signal in held)


def _is_rescaled(signal: Observed, values: Mapping[str, Value]) -> bool:
    return (scale := other_scale(signal, values)) is not None and scale.is_telling


def _count(signal: Observed, values: Mapping[str, Value]) -> int:
    """A case of another shape is as far off as can be."""
    if _is_rescaled(signal, values):
        return 1
    expected = signal_from(signal.source, values).values
    return len(signal.mismatches(expected) if expected.size == len(signal.found) else signal.found)


def _distance(observed: Sequence[Observed], trace: Trace) -> tuple[int, int]:
    """How many inputs differ, and by how many bits all values do. Rounding faults count little,
    and so does another scale."""
    values, bits = named_values(trace), 0
    for signal in observed:
        if _is_rescaled(signal, values):
            bits += len(signal.found)
            continue
        expected, prime = signal_from(signal.source, values).values, signal.field.prime
        bits += abs(expected.size - len(signal.found)) * prime.bit_length()
        for a, b in zip(expected.flat, signal.found, strict=False):
            bits += 0 if b is None else signal.field.decode((a - b) % prime).bit_length()
    return _distance_in_inputs(observed, trace.inputs), bits


def _first_difference(observed: Sequence[Observed], trace: Trace) -> Difference | None:
    values = named_values(trace)
    order = {name: position for position, name in enumerate(values)}
    for signal in sorted(observed, key=lambda x: order[stored_name(x.source, values)]):
        expected = signal_from(signal.source, values).values
        if places := signal.mismatches(expected):
            index = tuple(map(int, np.unravel_index(places[0], expected.shape)))
            found = signal.field.decode((signal.found[places[0]] or 0) % signal.field.prime)
            node = _node_of(stored_name(signal.source, values), trace)
            return Difference(node, signal.source, index, expected[index], found, len(places))
    return None


def _node_of(name: str, trace: Trace) -> str | None:
    for node in () if name in trace.inputs else trace.nodes:
        if name in node.inputs or name in node.outputs or name in dict(named_hints(node)):
            return node.name
    return None
