"""Inputs that hunt the usual mistakes. They are found by running the operator, whichever it is."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.hints import Hint
from fixtensor.fixedpoint.scalar import format_of
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.runtime.running.trace import Trace
from fixtensor.runtime.sessions import Session
from fixtensor.tensor.tensor import AnyTensor, Tensor
from fixtensor.vectors.suites.draws import Draws

_TIE_ATTEMPTS = 200
_RANDOM_ATTEMPTS = 20  # for each case that is wanted
_MOST_POSITIONS = 8

# Each input's mantissas, in row-major order.
Mantissas: TypeAlias = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Probe:
    flags: tuple[str, ...]
    comment: str
    inputs: Mapping[str, AnyTensor]
    outcome: Trace | FixtensorError


@dataclass(frozen=True)
class _Input:
    name: str
    shape: Shape
    dtype: Any
    one: int
    largest: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def halves(self, count: int) -> int:
        return count * self.one // 2


class Prober:
    """Makes probes for a session whose inputs have fixed shapes."""

    def __init__(self, session: Session, draws: Draws) -> None:
        self._session, self._draws = session, draws
        fmt = format_of(session.dtype)
        largest = fmt.largest if session.arithmetic.has_infinity else fmt.infinity
        kinds = {
            "tensor(float)": (session.dtype, fmt.one, largest),
            "tensor(int8)": ("int8", 1, 127),
        }
        self._inputs = [
            _Input(info.name, tuple(map(int, info.shape or ())), *kinds[info.type])  # type: ignore[arg-type]
            for info in session.get_inputs()
        ]
        self._first = self._inputs[0]

    def _filled(self, value: Callable[[_Input], int]) -> dict[str, tuple[int, ...]]:
        return {x.name: tuple(value(x) for _ in range(x.size)) for x in self._inputs}

    def _probe(self, flag: str, comment: str, mantissas: Mantissas) -> Probe:
        inputs = {}
        for x in self._inputs:
            raw = [max(-x.largest, min(value, x.largest)) for value in mantissas[x.name]]
            inputs[x.name] = Tensor.from_raw(np.array(raw, object).reshape(x.shape), x.dtype)
        try:
            return Probe((flag,), comment, inputs, self._session.trace(inputs))
        except FixtensorError as error:
            if not isinstance(error, ArithmeticError):
                raise
            return Probe((flag,), comment, inputs, error)

    def at(self, flag: str, inputs: Mapping[str, Array]) -> Probe:
        return self._probe(flag, "", {name: tuple(x.flat) for name, x in inputs.items()})

    def _usual(self) -> Mantissas:
        """Plain values, within the operator's domain if any of these are."""
        tried = [self._filled(lambda x, n=n: x.halves(n)) for n in (3, 1, 0)]  # type: ignore[misc]
        return next(
            (values for values in tried if _is_valid(self._probe("", "", values))), tried[0]
        )

    def _with_element(
        self, start: Mantissas, x: _Input, value: int, position: int = 0
    ) -> Mantissas:
        row = start[x.name]
        return {**start, x.name: (*row[:position], value, *row[position + 1 :])}

    def near_zero(self) -> Iterator[Probe]:
        yield self._probe("zero", "all inputs are zero", self._filled(lambda _: 0))
        usual = self._usual()
        for x, unit in itertools.product(self._inputs, (1, -1)):
            values = {**usual, x.name: (unit,) * x.size}
            yield self._probe("unit", f"{x.name} is {unit:+} unit", values)
        for unit in (1, -1):
            values = {**self._filled(lambda _: 1), self._first.name: (unit,) * self._first.size}
            yield self._probe("unit", f"a is {unit:+} unit, and any other input +1 unit", values)

    def landmarks(self) -> Iterator[Probe]:
        """Where elementwise operators tend to change course."""
        first, usual = self._first, self._usual()
        if first.one == 1:
            return
        for halves in (1, -1, 2, -2, 3, -3, 5, -5):
            values = self._with_element(usual, first, first.halves(halves))
            yield self._probe("landmark", f"a is {halves / 2}", values)
        for unit in (1, -1) if len(self._inputs) > 1 else ():
            values = self._with_element(usual, first, usual[first.name][0] + unit)
            yield self._probe("unit", f"a is {unit:+} unit from the other inputs", values)

    def ties(self) -> Iterator[Probe]:
        """Results halfway between two mantissas: of each sign, above an even and an odd one."""
        wanted = set(itertools.product((False, True), repeat=2))
        for attempt in range(_TIE_ATTEMPTS):
            probe = self._probe("", "", self._tie_prone(attempt))
            if isinstance(probe.outcome, Trace) and (kind := _tie_in(probe.outcome)) in wanted:
                wanted.remove(kind)
                sign, parity = ("positive", "negative")[kind[0]], ("even", "odd")[kind[1]]
                comment = f"a {sign} tie whose lower neighbour is {parity}"
                yield Probe((f"tie-{sign}",), comment, probe.inputs, probe.outcome)
            if not wanted:
                return

    def _tie_prone(self, attempt: int) -> Mantissas:
        """A few units, or a few halves, against halves."""
        draws, first = self._draws, self._first
        values = self._filled(lambda x: x.halves(draws.within(4)))
        count = (first.size, 1, first.size, 0)[attempt % 4]
        units = tuple(draws.within(9) for _ in range(count))
        return {**values, first.name: units + values[first.name][count:]}

    def inexact(self, count: int) -> Iterator[Probe]:
        """Valid cases: ordinary values, and values of any width."""
        draws = self._draws

        def any_width(x: _Input) -> int:
            return draws.within(1 << draws.below(x.largest.bit_length() + 1))

        yield from self.ordinary(count - count // 3)
        yield from self._valid(count // 3, "values of any size", any_width)

    def ordinary(self, count: int) -> Iterator[Probe]:
        def value(x: _Input) -> int:
            return self._draws.within(x.one << self._draws.below(3))

        return self._valid(count, "values of ordinary size", value)

    def _valid(self, count: int, comment: str, value: Callable[[_Input], int]) -> Iterator[Probe]:
        attempts = range(count * _RANDOM_ATTEMPTS)
        probes = (self._probe("random", comment, self._filled(value)) for _ in attempts)
        return itertools.islice(filter(_is_valid, probes), count)

    def standing_out(self) -> Iterator[Probe]:
        """Each element of the first input a unit from the others: alone, and with the next one."""
        x, usual = self._first, self._usual()
        for position, unit in itertools.product(tested_positions(x.size), (1, -1)):
            value, values = usual[x.name][position] + unit, usual
            for raised in range(position, min(position + 2, x.size)):
                values = self._with_element(values, x, value, raised)
                yield self._probe("unit", f"a stands out by {unit:+} unit", values)

    def at_ends(self) -> Iterator[Probe]:
        """Each element in turn at each end of its range, among plain values and random ones."""
        usual, halves = self._usual(), self._filled(lambda x: x.halves(1))
        random = self._filled(lambda x: self._draws.within(2 * x.one))
        mirrored = random | _negated({self._first.name: random[self._first.name]})
        starts = usual, _negated(usual), halves, random, mirrored
        for start, x in itertools.product(starts, self._inputs):
            for position, sign in itertools.product(tested_positions(x.size), (1, -1)):
                values = self._with_element(start, x, sign * x.largest, position)
                comment = f"element {position} of {x.name} is at the end of its range"
                yield self._probe("limit", comment, values)

    def limits(self) -> Iterator[Probe]:
        """Push one element to each end of the range, or to both sides of where errors begin."""
        usual = self._usual()
        for x, direction in itertools.product(self._inputs, (1, -1)):
            found = self._pushed(usual, x, direction)
            yield from found
            # A sum overflows downward only from a negative start.
            if len(found) == 1 and len(edge := self._pushed(_negated(usual), x, direction)) > 1:
                yield from edge
        for x in self._inputs[1:]:
            yield self._probe("zero", f"{x.name} is zero", {**usual, x.name: (0,) * x.size})
        for sign in (1, -1):
            ends = self._filled(lambda x: x.largest)
            ends[self._first.name] = (sign * self._first.largest,) * self._first.size
            yield self._probe("limit", "all inputs are at the end of their range", ends)

    def _pushed(self, start: Mantissas, x: _Input, direction: int) -> list[Probe]:
        """The end of the range if it is valid, else the last valid value and its neighbour."""

        def at(value: int, words: str = "") -> Probe:
            return self._probe("limit", f"{x.name} is {words}", self._with_element(start, x, value))

        good, bad = start[x.name][0], direction * x.largest
        if not _is_valid(at(good)):
            return []
        if _is_valid(end := at(bad, "at the end of its range")):
            return [end]
        while abs(bad - good) > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if _is_valid(at(middle)) else (good, middle)
        return [at(good, "one unit short of an error"), at(bad, "one unit too far")]

    def cancelling(self) -> Iterator[Probe]:
        """Neighbours of opposite sign near the end of the range, against equal weights."""
        first, width = self._first, math.prod(self._first.shape[-1:])
        for sign in (1, -1):
            terms = []
            for column in (position % width for position in range(first.size)):
                small, is_unpaired = (
                    self._draws.below(first.one + 8),
                    width % 2 and column == width - 1,
                )
                terms.append(
                    small if is_unpaired else sign * (-1) ** column * (first.largest - small)
                )
            values = {**self._filled(lambda x: x.halves(3)), first.name: tuple(terms)}
            yield self._probe("cancellation", "huge terms cancel", values)


def tested_positions(size: int) -> list[int]:
    """All of a few elements, or else some that are evenly spread from the first to the last."""
    last = _MOST_POSITIONS - 1
    return sorted({step * (size - 1) // last for step in range(last + 1)}) if size else []


def _negated(mantissas: Mantissas) -> dict[str, tuple[int, ...]]:
    return {name: tuple(-value for value in values) for name, values in mantissas.items()}


def _is_valid(probe: Probe) -> bool:
    return isinstance(probe.outcome, Trace)


def last_division(trace: Trace) -> Hint | None:
    divisions = [hint for hint in trace.nodes[-1].hints if hint.kind == "division"]
    return divisions[-1] if divisions else None


def first_tie(hint: Hint) -> int | None:
    """The row-major position of the first quotient that lies halfway between two integers."""
    ties = np.flatnonzero(2 * abs(hint.values["remainder"]) == hint.values["divisor"])
    return int(ties[0]) if ties.size else None


def _tie_in(trace: Trace) -> tuple[bool, bool] | None:
    """Of a tie in the latest division with one: whether it is negative, and its floor odd."""
    for hint in reversed(trace.nodes[-1].hints):
        if hint.kind == "division" and (position := first_tie(hint)) is not None:
            numerator, divisor = (hint.values[x].flat[position] for x in ("numerator", "divisor"))
            return numerator < 0, numerator // divisor % 2 == 1
    return None
