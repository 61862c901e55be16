"""Looks, within a fixed amount of work, for a change under which a whole witness would match."""

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import FixtensorError, RangeError
from fixtensor.proofs.signals import named_hints, named_values, signal_from, stored_name
from fixtensor.runtime.binding.bound_node import BoundNode, Observer, Value
from fixtensor.runtime.binding.conversions import in_format
from fixtensor.runtime.formats import input_format
from fixtensor.runtime.running.bound_graph import BoundGraph
from fixtensor.runtime.running.trace import Trace, shown_inputs, traced_run
from fixtensor.runtime.sessions import Session, bound_graph_of, reloaded
from fixtensor.tensor.tensor import Tensor
from fixtensor.vectors.diagnosis import usual_mistakes
from fixtensor.vectors.diagnosis.biases import unshifted_biases
from fixtensor.vectors.diagnosis.observed import Observed
from fixtensor.vectors.diagnosis.scales import Scale, other_scale
from fixtensor.vectors.diagnosis.usual_mistakes import Alternative
from fixtensor.vectors.folder.parameters import rounded_parameters

# Work is counted in elements that are loaded, read or written, and not by the clock, so that every
# machine stops at the same place. A node has a cost of its own, and so has a Python integer.
_MOST_WORK = 2**29
_STEP_WORK, _INTEGER_WORK = 2**12, 2**5


class _OutOfWork(Exception):
    """The search ends here."""


class _Refuted(Exception):
    """An alternative has given a value that the witness does not have."""


class Evidence(NamedTuple):
    """A witness, and the inputs of its case."""

    observed: Sequence[Observed]
    inputs: Mapping[str, Value]


class CauseSearch:
    """`node` is the one at which the witness first differs, so later ones cannot be the cause.

    An alternative runs until its first wrong value, and keeps only the hints that the witness has.
    It must fit the `others` too: the same circuit's witnesses of other cases.
    """

    def __init__(
        self,
        observed: Sequence[Observed],
        session: Session,
        true: Trace,
        node: str | None,
        others: Sequence[Evidence] = (),
    ) -> None:
        self._observed, self._session, self._inputs = observed, session, true.inputs
        self._values, self._others = named_values(true), others
        signals = self._by_name(observed)
        self._hinted = {x.name for x in true.nodes if signals.keys() & dict(named_hints(x))}
        names = [x.name for x in true.nodes]
        self._suspects = true.nodes if node is None else true.nodes[: names.index(node) + 1]
        constants = (bound for bound in bound_graph_of(session).nodes if bound.is_constant)
        read = {name for x in true.nodes for name in x.inputs}
        self._taken = read.intersection(name for bound in constants for name in bound.targets)
        self._work_left = _MOST_WORK

    @property
    def was_cut_short(self) -> bool:
        return self._work_left < 0

    def explanations(self) -> tuple[str, ...]:
        transposed = _transposed_signals(self._observed, self._values)
        if transposed and all(
            _transposed_signals(*x) in ("", transposed) for x in self._other_runs()
        ):
            return (transposed,)
        scales = _scales(self._observed, self._values)
        fitting: list[str] = []
        # From the simplest explanation on; the first kind that fits is the one reported.
        for kind in (
            usual_mistakes.other_choices,
            usual_mistakes.other_presets,
            functools.partial(usual_mistakes.other_formats, scales.values()),
            usual_mistakes.other_layouts,
            usual_mistakes.other_flattenings,
            unshifted_biases,
            usual_mistakes.other_choices_in_one_node,
        ):
            try:
                for alternative in kind(self._session, self._suspects):
                    if self._fits(alternative):
                        fitting.append(alternative.words)
            except _OutOfWork:
                break
            if fitting:
                break
        if fitting or any(None in _scales(*run).values() for run in self._other_runs()):
            return tuple(fitting)
        return _rescaled_signals(scales)

    def _other_runs(self) -> Iterator[tuple[Sequence[Observed], Mapping[str, Value]]]:
        for observed, inputs in self._others:
            yield observed, named_values(self._session.trace(inputs))

    def _fits(self, alternative: Alternative) -> bool:
        try:
            with using(alternative.arithmetic), warnings.catch_warnings(action="ignore"):
                graph = self._bound_graph(alternative)
                self._refute(alternative, graph, Evidence(self._observed, self._inputs))
                for evidence in self._others:
                    # A case at the very end of our range may lie beyond that of the alternative.
                    with suppress(RangeError):
                        self._refute(alternative, graph, evidence)
        except (_Refuted, FixtensorError):  # the latter if it cannot compute the case
            return False
        return True

    def _refute(self, alternative: Alternative, graph: BoundGraph, evidence: Evidence) -> None:
        pending = self._by_name(evidence.observed)
        watched = _WatchedGraph(graph, functools.partial(self._watch, alternative, pending))
        inputs = {
            name: in_format(x, input_format(graph.formats, name))
            for name, x in evidence.inputs.items()
        }
        self._check(pending, named_values(traced_run(watched, inputs)))
        if pending:  # it has no such hint
            raise _Refuted

    def _by_name(self, observed: Sequence[Observed]) -> dict[str, list[Observed]]:
        signals: dict[str, list[Observed]] = {}
        for signal in observed:
            signals.setdefault(stored_name(signal.source, self._values), []).append(signal)
        return signals

    def _bound_graph(self, alternative: Alternative) -> BoundGraph:
        session = self._session
        if alternative.arithmetic != session.arithmetic or alternative.dtype:
            self._spend(_elements(rounded_parameters(session).values()))
            session = reloaded(
                session, alternative.dtype or session.formats, alternative.arithmetic
            )
        return bound_graph_of(session)

    def _watch(
        self,
        alternative: Alternative,
        pending: dict[str, list[Observed]],
        record: Observer,
        bound: BoundNode,
        inputs: Sequence[Value],
    ) -> tuple[Value, ...]:
        node, keeps_hints = bound.node, bound.node.name in self._hinted
        read = shown_inputs(bound_graph_of(self._session), bound, inputs)
        self._check(pending, read | {f"{node.name}.{name}": x for name, x in read.items()})
        self._spend(_STEP_WORK + _elements(inputs))
        results = alternative.alter(record if keeps_hints else BoundNode.run, bound, inputs)
        self._spend(_elements(results) * (_INTEGER_WORK if keeps_hints else 1))
        made = dict(zip(node.outputs, results, strict=False))
        # A constant that some node reads is compared there, in the form that it takes.
        self._check(pending, {k: x for k, x in made.items() if k not in self._taken})
        return results

    def _check(self, pending: dict[str, list[Observed]], values: Mapping[str, Value]) -> None:
        """Compare the pending signals that these values settle, and strike them off."""
        for name in values:
            for signal in pending.pop(name, ()):
                self._spend(len(signal.found) * _INTEGER_WORK)
                if signal.mismatches_in(values):
                    raise _Refuted

    def _spend(self, work: int) -> None:
        self._work_left -= work
        if self.was_cut_short:
            raise _OutOfWork


class _WatchedGraph(BoundGraph):
    """Another graph, with a function between it and any observer."""

    def __init__(self, graph: BoundGraph, watch: Callable[..., tuple[Value, ...]]) -> None:
        self._bound_graph, self._watch, self.fixed = graph, watch, graph.fixed
        self.formats = graph.formats

    def run(
        self, inputs: Mapping[str, Value], observer: Observer | None = None
    ) -> dict[str, Value]:
        return self._bound_graph.run(
            inputs, functools.partial(self._watch, observer or BoundNode.run)
        )


def _elements(values: Iterable[Value]) -> int:
    return sum(value.size for value in values if isinstance(value, Tensor))


def _transposed_signals(observed: Sequence[Observed], values: Mapping[str, Value]) -> str | None:
    """Words for a witness whose values are all right, but lie in another order."""
    words = []
    for signal in observed:
        expected = signal_from(signal.source, values).values
        if signal.mismatches(expected):
            orders = usual_mistakes.orders(expected.shape)
            axes = next((a for a in orders if not signal.mismatches(expected.transpose(a))), None)
            if axes is None:
                return None
            words.append(f"{signal.source!r} {usual_mistakes.layout_words(expected.shape, axes)}")
    return " and ".join(words)


def _scales(observed: Sequence[Observed], values: Mapping[str, Value]) -> dict[str, Scale | None]:
    wrong = (signal for signal in observed if signal.mismatches_in(values))
    return {signal.source: other_scale(signal, values) for signal in wrong}


def _rescaled_signals(scales: Mapping[str, Scale | None]) -> tuple[str, ...]:
    """Words for a witness whose wrong signals are all about right at some other scale."""
    if None in scales.values() or not any(x and x.is_telling for x in scales.values()):
        return ()
    words = " and ".join(f"{source!r} at a scale of {scale}" for source, scale in scales.items())
    return (f"{words}, but only roughly",)
