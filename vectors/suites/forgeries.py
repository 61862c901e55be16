"""What a cheating prover would hand in: one false value, and all that follows from it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.hints import Hint, make_hint
from fixtensor.fixedpoint.scalar import format_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.registry import Operator
from fixtensor.proofs.signals import named_hints
from fixtensor.runtime.binding.conversions import is_fixed_tensor
from fixtensor.runtime.running.trace import NodeTrace, Trace
from fixtensor.runtime.sessions import Session
from fixtensor.tensor.operands import element, integers
from fixtensor.tensor.tensor import AnyTensor, Tensor
from fixtensor.vectors.case import Case
from fixtensor.vectors.checking.forged import are_held, held_range
from fixtensor.vectors.suites.hint_sites import Site, hint_sites, with_element
from fixtensor.vectors.suites.lies import Lie
from fixtensor.vectors.suites.probes import (
    Probe,
    Prober,
    first_tie,
    last_division,
    tested_positions,
)
from fixtensor.vectors.suites.replay import (
    NodeProgram,
    NoOutcomeError,
    Numbers,
    Outcome,
    WideSession,
    numbers_of,
)
from fixtensor.vectors.suites.thresholds import around_threshold


class _Run(NamedTuple):
    """A true run, on which forgeries are built."""

    flags: tuple[str, ...]
    trace: Trace
    outcome: Outcome


class _Attempt(NamedTuple):
    run: _Run
    outcome: Outcome


class Forger:
    """Forges cases from a suite's probes, of which at least one has a result.

    It makes more probes of its own, so that no count of random cases leaves it short.
    """

    def __init__(
        self, session: Session, operator: Operator, prober: Prober, probes: Iterable[Probe]
    ) -> None:
        probes = [*prober.ordinary(4), *probes, *prober.standing_out()]
        self._example = example = next(x.outcome for x in probes if isinstance(x.outcome, Trace))
        self._program, self._wide = NodeProgram(session, example), WideSession(session, example)
        self._operator, self._has_infinity = operator, session.arithmetic.has_infinity
        self._runs, self._shapes = list[_Run](), _shapes(numbers_of(example))
        self._outputs = [name for name in example.outputs if name in self._shapes]
        self._add_runs(probes)
        self._add_runs([prober.at("threshold", inputs) for inputs in self._near_thresholds()])
        hints = dict(named_hints(example.nodes[0]))
        for source in (source for source, part in hints.items() if part.hint.kind == "line"):
            self._program.link(source, [run.outcome for run in self._runs])
        self._unprogrammed = {*hints, *self._outputs} - self._program.sources.keys()

    def _add_runs(self, probes: Iterable[Probe]) -> None:
        for probe in probes:
            trace = probe.outcome
            if isinstance(trace, Trace) and _shapes(numbers := numbers_of(trace)) == self._shapes:
                self._runs.append(_Run(probe.flags, trace, self._program.run(numbers)))

    def _near_thresholds(self) -> Iterator[Numbers]:
        runs, inputs = [run.outcome for run in self._runs], list(self._example.inputs)
        for name, step in self._program.inner_steps.items():
            if self._example.nodes[0].inner_hints[name].kind == "sign":
                for position in tested_positions(math.prod(step.output.shape)):
                    yield from around_threshold(self._program, step, position, runs, inputs)

    def wrong_outputs(self) -> Iterator[Case]:
        """Ties come first: there the wrong value is that of another rounding."""
        for flag in ("tie-positive", "tie-negative") if self._outputs else ():
            for run in [run for run in self._runs if flag in run.flags][:1]:
                name, division = self._outputs[0], last_division(run.trace)
                size = run.outcome.numbers[name].size
                if division and division.values["quotient"].size == size:
                    position = first_tie(division) or 0
                    for step in (1, -1):
                        yield from self._off_by_one([run], name, position, step)
        for name in self._outputs:
            positions = tested_positions(self._runs[0].outcome.numbers[name].size)
            for position, step in product(positions, (1, -1)):
                yield from self._off_by_one(self._runs, name, position, step)

    def _off_by_one(
        self, runs: Sequence[_Run], name: str, position: int, step: int
    ) -> Iterator[Case]:
        for run in runs:
            values = run.outcome.numbers[name]
            moved = {name: with_element(values, position, values.flat[position] + step)}
            if not self._overflows(numbers := run.outcome.numbers | moved):
                comment = f"element {position} of {name} is off by {step:+} unit"
                yield _case(run, numbers, "off-by-one", comment)
                return

    def wrong_hints(self) -> Iterator[Case]:
        outcomes = [run.outcome for run in self._runs]
        for site in hint_sites(self._operator, self._example.nodes[0], self._program, outcomes):
            for position in tested_positions(site.size):
                chances = defaultdict[tuple[str, str], list[tuple[_Run, Lie]]](list)
                for run in self._runs:
                    for lie in site.lies(run.outcome, position):
                        chances[lie.flag, lie.words].append((run, lie))
                for (flag, words), runs in sorted(chances.items()):
                    runs.sort(key=lambda chance: chance[1].margin)
                    if best := self._best(_with_consequences(site, position, runs)):
                        comment = f"element {position} of {site.name} {words}"
                        yield _case(best.run, best.outcome.numbers, flag, comment)

    def outside_inputs(self) -> Iterator[Case]:
        for name, tensor in self._example.inputs.items():
            low, high = held_range(tensor)
            low -= is_fixed_tensor(tensor)  # past NaN too
            for position, value in product(tested_positions(tensor.size), (high + 1, low - 1)):
                if best := self._best(self._with_input(name, position, value)):
                    comment = f"element {position} of {name} is {value}, which its type lacks"
                    yield _case(best.run, best.outcome.numbers, "outside-format", comment)

    def _with_input(self, name: str, position: int, value: int) -> Iterator[_Attempt]:
        """The nearest runs come first. Where nothing can be computed, one of those stands in."""

        def changed(run: _Run) -> Numbers:
            numbers = run.outcome.numbers
            return numbers | {name: with_element(numbers[name], position, value)}

        runs = sorted(self._runs, key=lambda x: abs(x.outcome.numbers[name].flat[position] - value))
        for run in runs:
            with suppress(NoOutcomeError):
                yield _Attempt(run, self._computed(changed(run)))
        yield _Attempt(runs[0], Outcome(changed(runs[0]), {}, passes_checks=False))

    def _computed(self, numbers: Numbers) -> Outcome:
        """What the node would make of the inputs among these numbers, if it checked no range."""
        outcome = self._program.run(numbers)
        if not self._unprogrammed:
            return outcome
        wide = self._wide.run(numbers)
        if _shapes(wide) != self._shapes:
            raise NoOutcomeError
        return outcome._replace(numbers=outcome.numbers | {x: wide[x] for x in self._unprogrammed})

    def unbounded(self, case: Case) -> Case:
        """An overflow, with the values that only a check of its result can catch."""
        numbers = self._runs[0].outcome.numbers
        with suppress(NoOutcomeError):
            inputs = {name: integers(x).objects() for name, x in case.inputs.items()}
            if self._overflows(numbers := self._computed(numbers | inputs).numbers):
                made = (*self._program.sources, *self._unprogrammed)
                return replace(case, forged={x: numbers[x] for x in numbers if x in made})
        return case

    def lone_overflows(self, known: Iterable[Case], more: Iterable[Case]) -> Iterator[Case]:
        """Those of `more` in which an element overflows alone, as it does in no earlier case."""
        seen = [self._overflows(case.forged) for case in known if case.forged]
        for case in map(self.unbounded, more):
            places = self._overflows(case.forged) if case.forged else []
            if len(places) == 1 and places not in seen:
                seen.append(places)
                yield case

    def _overflows(self, numbers: Mapping[str, Array]) -> list[tuple[str, int, bool]]:
        """Each element of an output that no true run can have, and whether it is too low."""
        places = []
        for name in self._outputs:
            low, high = held_range(tensor := self._example.outputs[name])
            if is_fixed_tensor(tensor) and self._has_infinity:
                low, high = -(largest := format_of(tensor.dtype).largest), largest
            values = enumerate(numbers[name].flat)
            places += [(name, i, x < low) for i, x in values if not low <= x <= high]
        return places

    def _best(self, attempts: Iterable[_Attempt]) -> _Attempt | None:
        """The first that no check of a range would catch, or else the very first."""
        first = None
        for attempt in attempts:
            if attempt.outcome.passes_checks and not self._overflows(attempt.outcome.numbers):
                return attempt
            first = first or attempt
        return first


def _with_consequences(
    site: Site, position: int, chances: Iterable[tuple[_Run, Lie]]
) -> Iterator[_Attempt]:
    """A lie on which no other value depends does no harm, so a sound circuit may accept it."""
    for run, lie in chances:
        with suppress(NoOutcomeError):
            outcome = site.told(run.outcome, position, lie)
            if _false(run, outcome.numbers).keys() - site.sources.values():
                yield _Attempt(run, outcome)


def _shapes(numbers: Numbers) -> dict[str, tuple[int, ...]]:
    return {source: values.shape for source, values in numbers.items()}


def _false(run: _Run, numbers: Numbers) -> Numbers:
    true = run.outcome.numbers
    return {x: values for x, values in numbers.items() if not np.array_equal(values, true[x])}


def _case(run: _Run, numbers: Numbers, flag: str, comment: str) -> Case:
    """Values go into the outputs and a trace, unless one of them fits neither."""
    true, false = run.trace, _false(run, numbers)
    case = Case(true.inputs, comment=comment, flags=(*run.flags, flag))
    tensors = {**true.inputs, **true.outputs}
    if not all(are_held(values, tensors.get(source)) for source, values in false.items()):
        return replace(case, reject="range", forged=false)
    outputs = {
        name: _tensor(false[name], value) if name in false else value
        for name, value in true.outputs.items()
    }
    if false.keys() <= outputs.keys():
        return replace(case, outputs=outputs, reject="output")
    node = replace(_with_hints(true.nodes[0], false), outputs=outputs)
    return replace(case, outputs=outputs, reject="hint", trace=[node])


def _with_hints(node: NodeTrace, false: Numbers) -> NodeTrace:
    """Inner hints that stay true are left out."""
    parts = defaultdict[Hint, Numbers](dict)
    for source, part in named_hints(node):
        if source in false:
            parts[part.hint][part.name] = _whole(false[source])
    forged = {hint: make_hint(hint.kind, **{**hint.values, **x}) for hint, x in parts.items()}
    return replace(
        node,
        hints=tuple(forged.get(hint, hint) for hint in node.hints),
        inner_hints={name: forged[x] for name, x in node.inner_hints.items() if x in forged},
    )


def _whole(values: Array) -> Array:
    return np.array(list(map(int, values.flat)), object).reshape(values.shape)


def _tensor(values: Array, like: AnyTensor) -> AnyTensor:
    if like.raw.dtype == bool:
        return Tensor(values.astype(bool))
    return Tensor.from_raw(_whole(values), element(like))
