"""Warns of constants and inputs that lose much to rounding.

The figures are measured in floats. They decide what is said, and no bit of a result.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import DomainError, FixtensorWarning
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.formulas.storage import as_float64
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.reductions import extreme
from fixtensor.fixedpoint.program.recording import Recorder
from fixtensor.fixedpoint.rationals.floats import nearest_floats
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.fixedpoint.scalar import format_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.registry import EXACT
from fixtensor.runtime.binding.advice import format_advice
from fixtensor.runtime.binding.bound_node import BoundNode, moved_inputs
from fixtensor.runtime.formats import Formats, input_format

# The largest share of the Euclidean norm that gets no warning.
_TOLERATED = 0.01
# A value of more bits than this loses less than is tolerated, however it is rounded.
_SAFE_BITS = 7
_CHANCE = 1e-3
_FIRST_ELEMENTS, _FIRST_ROWS, _MOST_NAMED = 4096, 16, 5

_DIRECTED: dict[str, Callable[[Array], Array]] = {"floor": np.floor, "trunc": np.trunc}


@dataclass(frozen=True)
class Loss:
    subject: str
    format: Format
    share: float
    has_zeros: bool
    """Whether a number that is not zero has become it."""

    @property
    def is_notable(self) -> bool:
        return self.share > _TOLERATED

    @property
    def is_total(self) -> bool:
        return self.share == 1


def _rounded(floats: Array) -> Array:
    return _DIRECTED.get(current_arithmetic().conversion, np.rint)(floats)


def _share(floats: Array, frac_bits: int) -> float:
    scaled = np.ldexp(floats, frac_bits)
    errors = _rounded(scaled) - scaled
    peak = np.abs(scaled).max()  # so that no square underflows
    with np.errstate(over="ignore"):  # flooring -1e-200 errs by more times than floats can count
        return float(np.linalg.norm(errors / peak) / np.linalg.norm(scaled / peak))


def as_floats(values: Array) -> Array:
    return values if values.dtype.kind in "fiu" else nearest_floats(values, np.float64)


def _at_risk(values: Array, fmt: Format) -> Array:
    """Zeros lose nothing, and nor do masks."""
    floats = as_float64(as_floats(as_array(values))).ravel()
    limit = 2.0**fmt.whole_bits
    return floats.compress((floats != 0) & (np.abs(floats) < limit))


def _is_plainly_safe(values: Array, fmt: Format) -> bool:
    """Each loses less than a unit, so together they lose well under what is tolerated."""
    if values.dtype.kind != "f" or not values.size:
        return False
    magnitudes = np.abs(values.ravel()[:_FIRST_ELEMENTS])
    if not magnitudes.max() < np.float64(2.0**fmt.whole_bits):
        return False
    may_have_zeros = values.size <= _FIRST_ELEMENTS and magnitudes.min() < np.float64(1 / fmt.one)
    least = magnitudes.size * 2.0 ** (_SAFE_BITS + 1 - fmt.frac_bits)
    return not may_have_zeros and float(magnitudes.sum(dtype=np.float64)) >= least


def loss_of(subject: str, values: Array, fmt: Format) -> Loss | None:
    """None if there is nothing to say. A large array is judged by its start, if that is sound."""
    if _is_plainly_safe(values, fmt):
        return None
    floats = _at_risk(values.ravel()[:_FIRST_ELEMENTS], fmt)
    if values.size > _FIRST_ELEMENTS:
        if floats.size and _share(floats, fmt.frac_bits) <= _TOLERATED / 2:
            return None
        floats = _at_risk(values, fmt)
    if not floats.size:
        return None
    share = _share(floats, fmt.frac_bits)
    has_zeros = not _rounded(np.ldexp(floats, fmt.frac_bits)).all()
    if share <= _TOLERATED and not has_zeros:
        return None
    return Loss(subject, fmt, share, has_zeros)


def warn_of(losses: Iterable[Loss], formats: Formats) -> None:
    """Give one warning, which names the worst."""
    worst = sorted(losses, key=lambda loss: (-loss.share, loss.subject))
    if not worst:
        return
    named = [f"{loss.subject} loses {loss.share:.0%}" for loss in worst[:_MOST_NAMED]]
    others = f" (and {len(worst) - len(named)} more)" if len(worst) > len(named) else ""
    names = " and ".join(dict.fromkeys(loss.format.name for loss in worst))
    warnings.warn(
        f"{', '.join(named)}{others} to rounding in {names}; {format_advice(formats)}",
        FixtensorWarning,
        stacklevel=4,
    )


def constant_losses(nodes: Iterable[BoundNode], losses: Mapping[str, Loss]) -> set[Loss]:
    """Pick the losses to warn of. A constant that has become zero, as an epsilon does, moves a sum
    or a bound by less than a unit, so it counts only where a node may magnify it."""
    found = {loss for loss in losses.values() if loss.is_notable and not loss.is_total}
    sources = {name: {loss} for name, loss in losses.items() if loss.is_total}
    for bound in nodes:
        taken = set[Loss]().union(*(sources.get(name, ()) for name in bound.data_inputs))
        if moved_inputs(bound.node):
            sources.update(dict.fromkeys(bound.targets, taken))
        elif bound.operator.result != EXACT:
            found |= taken
    return found


def with_zeros_named(nodes: Iterable[BoundNode], losses: Mapping[str, Loss]) -> Iterator[BoundNode]:
    """Tell each node of the nearest constant that is zero, or whose zeros reach it one by one."""
    nearest = {name: (0, loss) for name, loss in losses.items() if loss.has_zeros}
    for bound in nodes:
        found = [nearest[name] for name in bound.data_inputs if name in nearest]
        if not (bound.operator.is_elementwise or moved_inputs(bound.node)):
            found = [pair for pair in found if pair[1].is_total]
        if found:
            distance, loss = min(found, key=lambda pair: pair[0])
            nearest.update(dict.fromkeys(bound.targets, (distance + 1, loss)))
            _, loss = found[-1]  # a divisor comes last
            extent = "is" if loss.is_total else "has elements that are"
            words = f"{loss.subject} {extent} zero in {loss.format.name}"
            bound = replace(bound, zero_advice=words)
        yield bound


def has_watched_features(values: Array, is_first: bool = False) -> bool:
    return values.ndim == 2 and values.shape[1] > 1 and (is_first or len(values) >= _FIRST_ROWS)


def check_peak(recorder: Recorder, mantissas: Integers, least: int) -> None:
    """Have a program stop unless some magnitude is at least this."""
    if 0 in mantissas.shape:
        return
    largest, rank = abs(mantissas), len(mantissas.shape)
    for axes in [range(rank)[-1:], range(rank)[:-1]]:  # rows first, so that threads share them
        largest = extreme("max", largest, tuple(axes), keepdims=True) if axes else largest
    recorder.checked(largest >= least, 1, 1, DomainError)


class Given(NamedTuple):
    """An input's numbers, and what they have become."""

    name: str
    values: Array
    mantissas: Integers


class InputWatch(Protocol):
    """Looks out for inputs that lose too much to rounding."""

    def look(self, feeds: Mapping[str, Any], given: Sequence[Given]) -> None:
        """Judge a run's inputs, where they are converted beforehand."""

    def check_in_program(
        self, recorder: Recorder, name: str, patterns: Integers, mantissas: Integers
    ) -> None:
        """Have a program that converts floats refuse those that `look` should see."""

    def look_at_features(self, name: str, values: Array) -> None:
        """Judge a table of many rows that a program has converted."""


class LossWarner:
    """Warns once of each input, and of each feature of a table.

    Features are looked at in the first run, and then only in runs of many rows, beside which that
    costs nothing.
    """

    def __init__(self, formats: Formats) -> None:
        self._formats = formats
        self._seen, self._told = set[str](), set[tuple[str, int | None]]()

    def look(self, feeds: Mapping[str, Any], given: Sequence[Given]) -> None:
        for name, values, mantissas in given:
            is_first = name not in self._seen
            self._seen.add(name)
            if mantissas.bits <= _SAFE_BITS + 1:
                self._judge(name, values, [None])
            if has_watched_features(values, is_first):
                self.look_at_features(name, values, is_first)

    def check_in_program(
        self, recorder: Recorder, name: str, patterns: Integers, mantissas: Integers
    ) -> None:
        check_peak(recorder, mantissas, 1 << _SAFE_BITS + 1)

    def look_at_features(self, name: str, values: Array, is_first: bool = False) -> None:
        rows, fmt = values if is_first else values[:_FIRST_ROWS], self._format_of(name)
        self._judge(name, values, self._faint(rows, fmt))

    def _format_of(self, name: str) -> Format:
        return format_of(input_format(self._formats, name))

    def _faint(self, rows: Array, fmt: Format) -> list[int]:
        """The features that have no value large enough to be safe, and are not all zero."""
        peaks = np.fmax.reduce(np.abs(as_floats(rows)), axis=0, initial=0)
        faint = np.flatnonzero((peaks > 0) & (peaks < 2.0 ** (_SAFE_BITS - fmt.frac_bits)))
        if not faint.size:
            return []
        # In a few rows of many features, some lie near zero by chance.
        usual = peaks[np.isfinite(peaks)].mean(dtype=np.float64)
        chances = len(peaks) * np.minimum(peaks[faint] / usual, 1) ** len(rows)
        return list(map(int, faint[chances < _CHANCE] if len(rows) < _FIRST_ROWS else faint))

    def _judge(self, name: str, values: Array, features: Iterable[int | None]) -> None:
        """None stands for the whole input."""
        losses = []
        for feature in features:
            if self._told.isdisjoint([(name, None), (name, feature)]):
                subject = ("" if feature is None else f"feature {feature} of ") + f"input {name!r}"
                part = values if feature is None else values[:, feature]
                if (loss := loss_of(subject, part, self._format_of(name))) and loss.is_notable:
                    self._told.add((name, feature))
                    losses.append(loss)
        warn_of(losses, self._formats)
