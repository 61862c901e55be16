"""Finds where a circuit's witness departs from the vectors, and what would explain that."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError, at_index
from fixtensor.fixedpoint.fusion.storage import Array, Shape
from fixtensor.runtime.plan import Value
from fixtensor.runtime.session import Session
from fixtensor.runtime.trace import Trace
from fixtensor.vectors import alternatives
from fixtensor.vectors.case import ERROR_REASONS, Case
from fixtensor.vectors.circuit import SIGNALS
from fixtensor.vectors.encoding import member
from fixtensor.vectors.fields import Field, prime_field
from fixtensor.vectors.reader import VectorFolder
from fixtensor.vectors.signals import (
    Selection,
    chosen_sources,
    named_hints,
    named_values,
    signal_from,
    stored_name,
)
from fixtensor.vectors.targets import target_names
from fixtensor.vectors.witnesses import Witness, read_witness

# From the simplest explanation on; the first kind that fits is the one reported.
_SEARCHES = (
    alternatives.other_choices,
    alternatives.other_presets,
    alternatives.other_layouts,
    alternatives.other_choices_in_one_node,
)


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


@dataclass(frozen=True)
class Comparison:
    case: str
    sources: tuple[str, ...]
    """The tensors and hints that the witness holds."""
    difference: Difference | None

    def __str__(self) -> str:
        if (first := self.difference) is None:
            return f"case {self.case!r}: the witness matches in {', '.join(self.sources)}"
        place = "input" if first.node is None else f"node {first.node!r},"
        verdicts = [f"matches {words}" for words in first.explanations]
        lines = [
            f"case {self.case!r}: {place} {first.source!r}{at_index(first.index)}: expected "
            f"{first.expected}, found {first.found} ({first.found - first.expected:+}); "
            f"{first.count} of its elements differ{'s' * (first.count == 1)}",
            *(verdicts or ["no other arithmetic or layout explains it"]),
        ]
        return "\n".join(lines)


@dataclass(frozen=True)
class _Observed:
    """One signal of the witness."""

    source: str
    found: Sequence[int | None]
    field: Field

    def mismatches(self, expected: Array) -> list[int]:
        if expected.size != len(self.found):
            raise InvalidValueError(
                f"{self.source!r} has shape {list(expected.shape)}, but the witness has "
                f"{len(self.found)} values for it; pair the signals with --signal NAME=SOURCE"
            )
        pairs = enumerate(zip(expected.flat, self.found, strict=True))
        return [i for i, (a, b) in pairs if b is not None and (a - b) % self.field.prime]

    def mismatches_in(self, values: Mapping[str, Value]) -> list[int]:
        return self.mismatches(signal_from(self.source, values).values)


def diff_witness(
    folder: str | os.PathLike[str],
    witness: str | os.PathLike[str],
    *,
    sym: str | os.PathLike[str] | None = None,
    case: str | None = None,
    signals: Selection = (),
    field: Field | str | int | None = None,
) -> Comparison:
    """Compare a snarkjs witness (with its `sym`), public.json, ezkl witness or plain JSON.

    Without `case`, the one that agrees best is taken. `signals` adds to the names that the folder
    was exported with.
    """
    stored = VectorFolder(folder)
    given = read_witness(Path(witness), None if sym is None else Path(sym))
    recorded = stored.manifest.field
    modulus = prime_field(field or given.prime or (recorded.prime if recorded else "bn254"))
    session, cases = stored.session, _candidates(stored, case)

    chosen = next(cases)
    trace = session.trace(chosen.inputs)
    paired = _paired(given, *_exported_names(stored), signals, named_values(trace))
    observed = [_Observed(source, found, modulus) for source, found in paired]
    distance = _distance(observed, trace)
    for other in cases:
        if distance == (0, 0):
            break
        if _distance_in_inputs(observed, other.inputs) <= distance[0]:
            other_trace = session.trace(other.inputs)
            if (other_distance := _distance(observed, other_trace)) < distance:
                chosen, trace, distance = other, other_trace, other_distance

    if first := _first_difference(observed, trace):
        first = replace(first, explanations=_explanations(observed, session, trace))
    return Comparison(chosen.id, tuple(dict.fromkeys(x.source for x in observed)), first)


def _candidates(stored: VectorFolder, wanted: str | None) -> Iterator[Case]:
    """At least one case. A forged one stands for the true run on its inputs."""
    is_empty = True
    for case in stored:
        if case.id == str(wanted) and case.reject in ERROR_REASONS:
            raise InvalidValueError(
                f"case {wanted!r} has no result ({case.reject}); a circuit that makes a witness "
                "of it lacks a check"
            )
        if case.reject is None if wanted is None else case.id == str(wanted):
            is_empty = False
            yield case
    if is_empty:
        missing = "valid case" if wanted is None else f"case {wanted!r}"
        raise InvalidValueError(f"{stored.path} has no {missing}")


def _exported_names(stored: VectorFolder) -> tuple[dict[str, str], dict[str, str]]:
    """The sources of the circuit's inputs and outputs, by their names there."""
    for path in (stored.path / target / SIGNALS for target in target_names()):
        if path.is_file():
            try:
                index = json.loads(path.read_bytes())
                inputs, outputs = (member(index, side, dict) for side in ("inputs", "outputs"))
                for names in (inputs, outputs):
                    for name in names:
                        member(names, name, str)
            except (OSError, ValueError, RecursionError) as error:
                raise InvalidValueError(f"{path} is damaged; export the folder again") from error
            return inputs, outputs
    session = stored.session
    return chosen_sources(None, session.get_inputs()), chosen_sources(None, session.get_outputs())


def _paired(
    witness: Witness,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    signals: Selection,
    values: Mapping[str, Value],
) -> list[tuple[str, Sequence[int | None]]]:
    """Each signal of the witness that has a source, with that source."""
    asked = chosen_sources(signals, name_pattern=".+")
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
    if not (pairs := [pair for pair in pairs if any(x is not None for x in pair[1])]):
        raise InvalidValueError(
            "no signal of the witness bears the name of a tensor or hint; "
            "pair them with --signal NAME=SOURCE"
        )
    return pairs


def _leading_outputs(
    public: Sequence[int], sources: Iterable[str], values: Mapping[str, Value]
) -> Iterator[tuple[str, Sequence[int]]]:
    if public[0] == 1 and len(public) > sum(getattr(x, "size", 0) for x in values.values()):
        raise InvalidValueError("this looks like a whole witness; give its .sym file with --sym")
    start = 0
    for source in sources:
        size = signal_from(source, values).values.size
        yield source, public[start : (start := start + size)]


def _distance_in_inputs(observed: Sequence[_Observed], inputs: Mapping[str, Value]) -> int:
    held = [x for x in observed if x.source in inputs or x.source.removesuffix(".T") in inputs]
    return sum(_count(signal, inputs) for signal in held)


def _count(signal: _Observed, values: Mapping[str, Value]) -> int:
    """A case of another shape is as far off as can be."""
    expected = signal_from(signal.source, values).values
    return len(signal.mismatches(expected) if expected.size == len(signal.found) else signal.found)


def _distance(observed: Sequence[_Observed], trace: Trace) -> tuple[int, int]:
    """How many inputs differ, and by how many bits all values do. Rounding faults count little."""
    values, bits = named_values(trace), 0
    for signal in observed:
        expected, prime = signal_from(signal.source, values).values, signal.field.prime
        bits += abs(expected.size - len(signal.found)) * prime.bit_length()
        for a, b in zip(expected.flat, signal.found, strict=False):
            bits += 0 if b is None else signal.field.decode((a - b) % prime).bit_length()
    return _distance_in_inputs(observed, trace.inputs), bits


def _first_difference(observed: Sequence[_Observed], trace: Trace) -> Difference | None:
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


def _explanations(observed: Sequence[_Observed], session: Session, true: Trace) -> tuple[str, ...]:
    values = named_values(true)
    if transposed := _transposed_signals(observed, values):
        return (transposed,)
    for search in _SEARCHES:
        fitting = []
        for words, altered, run in search(session, true):
            try:
                other = named_values(run()) | ({altered: values[altered]} if altered else {})
                if not any(signal.mismatches_in(other) for signal in observed):
                    fitting.append(words)
            except FixtensorError:  # it cannot compute the case, or has no such hint
                continue
        if fitting:
            return tuple(fitting)
    return ()


def _transposed_signals(observed: Sequence[_Observed], values: Mapping[str, Value]) -> str | None:
    """Words for a witness whose values are all right, but lie in another order."""
    words = []
    for signal in observed:
        expected = signal_from(signal.source, values).values
        if signal.mismatches(expected):
            orders = alternatives.orders(expected.shape)
            axes = next((a for a in orders if not signal.mismatches(expected.transpose(a))), None)
            if axes is None:
                return None
            words.append(f"{signal.source!r} {alternatives.layout_words(expected.shape, axes)}")
    return " and ".join(words)
