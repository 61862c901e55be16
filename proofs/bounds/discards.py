"""Follows elements that have no value through a recording, as a run follows them.

A run's rules are not stated again here. What a node makes of such an element depends only on a few
classes of its inputs, so the run's own code is tried on a sample of each class, and the recording
selects among the answers.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import DomainError
from fixtensor.fixedpoint.hints import recorded_in
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Ints, NotRecordableError, stored
from fixtensor.fixedpoint.integers.intrinsics import where
from fixtensor.fixedpoint.program.recording import Symbolic
from fixtensor.fixedpoint.program.waivers import Origin, WaivingRecorder
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts.discards import Discards
from fixtensor.ops.facts.moves import Moves
from fixtensor.proofs.signals import is_real_tensor
from fixtensor.runtime.binding.bound_node import Partial, Value, moved_inputs
from fixtensor.runtime.binding.conversions import is_fixed_tensor
from fixtensor.runtime.binding.discards import ErrorPropagator, valueless
from fixtensor.tensor.dtypes import BOOL
from fixtensor.tensor.operands import element, fixed_format_of, integers
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

Key = TypeVar("Key")

_MOST_TRIALS = 1000  # of one node


class _State(NamedTuple):
    """What an element that has no value holds in its place."""

    held: str
    """What floats would, as Python spells it: nan, inf, -inf, or 0.0 and 1.0 for truth values."""
    is_known: bool = True
    is_doubtful: bool = False

    @property
    def is_certain(self) -> bool:
        return self.is_known and not self.is_doubtful


_STATES = [
    *(
        _State(held, is_doubtful=is_doubtful)
        for held in ("nan", "inf", "-inf", "0.0", "1.0")
        for is_doubtful in (False, True)
    ),
    _State("nan", is_known=False),
]
_UNKNOWN, _SETTLED = len(_STATES) - 1, len(_STATES)


class _Gaps(NamedTuple):
    """The elements that have no value, as masks: by where they lost it, and by what they hold."""

    origins: Mapping[Origin, Ints]
    states: Mapping[_State, Ints]

    @property
    def anywhere(self) -> Ints:
        return _any(self.origins.values())

    def each(self, change: Callable[[Ints], Ints]) -> _Gaps:
        origins = {origin: change(mask) for origin, mask in self.origins.items()}
        return _Gaps(origins, {state: change(mask) for state, mask in self.states.items()})

    def only(self, stays: Callable[[_State], bool]) -> _Gaps:
        """Leave out those in other states."""
        states = {state: mask for state, mask in self.states.items() if stays(state)}
        if len(states) == len(self.states):
            return self
        remains = _any(states.values())
        origins = {origin: mask & remains for origin, mask in self.origins.items() if states}
        return _Gaps(origins, states)


_NO_GAPS = _Gaps({}, {})


class _Class(NamedTuple):
    """Some of an input's elements, which a node treats alike: a state, or a range of mantissas."""

    state: _State | None
    low: int = 0
    high: int = 0


class GapFollower:
    """Stands in for each `ErrorPropagator` while a model is recorded."""

    def __init__(self, recorder: WaivingRecorder) -> None:
        self._recorder = recorder

    def __call__(
        self, propagator: ErrorPropagator, inputs: Sequence[Value], **keywords: Any
    ) -> Any:
        node, has_gaps = propagator.node, any(_gaps(x).origins for x in inputs)
        if not has_gaps and not (propagator.may_make_gaps and any(map(_varies, inputs))):
            return propagator.run(inputs, **keywords)
        if any(isinstance(x, Partial) and not _gaps(x).origins for x in inputs):
            raise NotRecordableError(self._recorder)  # a constant that has no value meets them
        discards = node.operator.discards
        with recorded_in(None):
            if propagator.is_elementwise or discards is Discards.REPLACED:
                results = [self._elementwise(propagator, inputs)]
            elif discards is Discards.UNCHOSEN:
                results = [(node.run(inputs)[0], _chosen(*inputs))]
            elif discards is Discards.ZERO_ROWS:
                with self._recorder.waiving(0) as origins:
                    (result,) = node.run(inputs)
                results = [(result, _Gaps(origins, {_State("nan"): _any(origins.values())}))]
            elif discards is Discards.INFINITE:
                results = [(self._past_infinities(propagator, inputs), _NO_GAPS)]
            elif discards is Discards.MISSING:
                self._fail(_gaps(inputs[0]))
                return node.run(inputs)
            else:
                results = _moved(propagator, inputs)
        return tuple(self._handed_on(*result, propagator.hands_on) for result in results)

    def _handed_on(self, result: AnyTensor, gaps: _Gaps, hands_on: bool) -> AnyTensor:
        if hands_on and gaps.origins:
            return Partial.of(result, cast(Array, gaps))
        self._fail(gaps.only(lambda state: element(result) is not BOOL or not state.is_certain))
        return result

    def _fail(self, gaps: _Gaps) -> None:
        for origin, mask in gaps.origins.items():
            self._recorder.fail(origin, mask)

    def _elementwise(
        self, propagator: ErrorPropagator, inputs: Sequence[Value]
    ) -> tuple[AnyTensor, _Gaps]:
        node = propagator.node
        count = 1 if node.operator.moves is Moves.CAST else len(inputs)
        varying = [i for i in range(count) if _varies(inputs[i]) or _gaps(inputs[i]).origins]
        given = _merged(_gaps(inputs[i]).origins for i in varying)
        with self._recorder.waiving(_any(given.values())) as own:
            (result,) = node.run(inputs)
        if not (origins := _merged([given, own])):
            return result, _NO_GAPS
        is_gap, classes = _any(origins.values()), {i: self._classes(inputs[i]) for i in varying}
        outcomes = self._outcomes(propagator, inputs, classes)
        sides = [(inputs[i], each) for i, each in classes.items()]
        masks = {code: is_gap & _mask(outcomes == code, sides) for code in np.unique(outcomes)}
        values = integers(result)
        if _SETTLED in masks:
            values = self._settled(propagator, inputs, classes, outcomes, masks[_SETTLED], values)
        states = {_STATES[code]: mask for code, mask in masks.items() if code != _SETTLED}
        if element(result) is BOOL:
            is_true = _any(mask for state, mask in states.items() if state.held == "1.0")
            values = _truths(is_true | (values & (1 - _any(states.values()))))
        if _SETTLED in masks:
            remains = _any(states.values())
            origins = {origin: mask & remains for origin, mask in origins.items() if states}
        return wrap(element(result), values), _Gaps(origins, states)

    def _classes(self, x: AnyTensor) -> list[_Class]:
        """A result that floats make infinite or NaN depends on no more of a number than this."""
        low, high = integers(x).interval
        edges = [0]
        if is_fixed_tensor(x):
            fmt = fixed_format_of(x)
            if low <= fmt.nan:  # a missing value, which follows other rules
                raise NotRecordableError(self._recorder)
            edges = sorted({-fmt.infinity, -fmt.one, 0, fmt.one, fmt.infinity})
        starts = sorted({low, *(n for edge in edges for n in (edge, edge + 1) if low < n <= high)})
        ends = [start - 1 for start in starts[1:]] + [high]
        numbers = [_Class(None, *pair) for pair in zip(starts, ends, strict=True)]
        return [*map(_Class, _gaps(x).states), *numbers]

    def _outcomes(
        self,
        propagator: ErrorPropagator,
        inputs: Sequence[Value],
        classes: Mapping[int, list[_Class]],
    ) -> Array:
        """Number the states of the results, with a first axis for each input's classes."""
        counts = [len(each) for each in classes.values()]
        if math.prod(counts) > _MOST_TRIALS:
            raise NotRecordableError(self._recorder)
        found = []
        for case in itertools.product(*classes.values()):
            trial = functools.partial(
                _trial, propagator, inputs, dict(zip(classes, case, strict=True))
            )
            found.append(trial(is_odd=False))
            if not any(each.state for each in case):  # unless a conversion takes its value
                found[-1] = np.where(found[-1] == _SETTLED, _UNKNOWN, found[-1])
            elif (found[-1] != trial(is_odd=True)).any():  # as a power of minus infinity does
                raise NotRecordableError(self._recorder)
        return np.reshape(found, (*counts, *found[0].shape))

    def _settled(
        self,
        propagator: ErrorPropagator,
        inputs: Sequence[Value],
        classes: Mapping[int, list[_Class]],
        outcomes: Array,
        is_settled: Ints,
        values: Integers,
    ) -> Integers:
        """Put in the node's own results for the infinities and truth values that it settles."""
        settling = np.argwhere(
            (outcomes == _SETTLED).any(tuple(range(len(classes), outcomes.ndim)))
        )
        cases = (
            tuple(each[n].state for each, n in zip(classes.values(), picks, strict=True))
            for picks in settling
        )
        for case in dict.fromkeys(cases):
            given, applies = list(inputs), is_settled
            for i, state in zip(classes, case, strict=True):
                gaps = _gaps(inputs[i])
                applies = applies & (gaps.states[state] if state else 1 - gaps.anywhere)
                if state:
                    held = self._recorder.variable_of(integers(_holding(state, inputs[i])))
                    given[i] = wrap(element(inputs[i]), Symbolic(self._recorder, held))
            with self._recorder.waiving(1 - applies):
                (result,) = propagator.node.run(given)
            values = where(applies, integers(result), values)
        return values

    def _past_infinities(self, propagator: ErrorPropagator, inputs: Sequence[Value]) -> AnyTensor:
        given = list(inputs)
        for i, x in enumerate(inputs):
            gaps = _gaps(x)
            self._fail(gaps.only(lambda state: state not in (_State("inf"), _State("-inf"))))
            for state in (_State("inf"), _State("-inf")):
                if state in gaps.states:
                    held = integers(_holding(state, x))
                    given[i] = wrap(element(x), where(gaps.states[state], held, integers(given[i])))
        (result,) = propagator.node.run(given)
        if not is_fixed_tensor(result):
            return cast(AnyTensor, result)
        largest, values = fixed_format_of(result).largest, integers(result)
        has_gaps = _any(_is_anywhere(_gaps(x).anywhere) for x in inputs)
        self._recorder.checked(has_gaps & (abs(values) > largest), 0, 0, DomainError)
        return result


def _varies(x: Value) -> bool:
    return is_real_tensor(x) and integers(x).recorder is not None


def _gaps(x: Value) -> _Gaps:
    causes = getattr(x, "causes", None)
    return causes if isinstance(causes, _Gaps) else _NO_GAPS


def _any(masks: Iterable[Ints]) -> Ints:
    return functools.reduce(operator.or_, masks, 0)


def _is_anywhere(mask: Ints) -> Ints:
    if isinstance(mask, int):
        return mask
    return integers(wrap(BOOL, _truths(mask)).max())


def _truths(mask: Integers) -> Integers:
    truths: Integers = stored(mask, np.dtype(bool))
    return truths


def _merged(masks: Iterable[Mapping[Key, Ints]]) -> dict[Key, Ints]:
    merged: dict[Key, Ints] = {}
    for key, mask in (item for each in masks for item in each.items()):
        merged[key] = merged.get(key, 0) | mask
    return merged


def _joined(*parts: _Gaps) -> _Gaps:
    return _Gaps(_merged(x.origins for x in parts), _merged(x.states for x in parts))


def _chosen(condition: AnyTensor, first: AnyTensor, second: AnyTensor) -> _Gaps:
    blind = _gaps(condition).only(lambda state: not state.is_known)
    holds, is_clear = integers(condition), 1 - blind.anywhere
    return _joined(
        blind,
        _gaps(first).each(lambda mask: mask & holds & is_clear),
        _gaps(second).each(lambda mask: mask & (1 - holds) & is_clear),
    )


def _moved(propagator: ErrorPropagator, inputs: Sequence[Value]) -> list[tuple[AnyTensor, _Gaps]]:
    """The operator moves each mask too."""
    node = propagator.node
    moved, results = inputs[: len(moved_inputs(node.node))], node.run(inputs)

    def masks_after(side: int) -> list[dict[Any, Ints]]:
        after: list[dict[Any, Ints]] = [{} for _ in results]
        for key in dict.fromkeys(key for x in moved for key in _gaps(x)[side]):
            masks = (cast(Mapping[Any, Ints], _gaps(x)[side]).get(key, 0) for x in moved)
            whole = [
                wrap(BOOL, moves.broadcast(_truths(Integers.of(0) | mask), x.shape))
                for x, mask in zip(moved, masks, strict=True)
            ]
            for found, mask in zip(after, node.run([*whole, *inputs[len(moved) :]]), strict=True):
                found[key] = integers(mask)
        return after

    return list(zip(results, map(_Gaps, masks_after(0), masks_after(1)), strict=True))


def _mask(holds: Array, sides: Sequence[tuple[AnyTensor, list[_Class]]]) -> Ints:
    """Where the inputs are in classes for which `holds`. Ranges that agree are tested as one."""
    if holds.all() or not holds.any():
        return int(holds.all())
    if not sides:
        return Integers.of(holds)
    (x, classes), parts = sides[0], []
    gaps, values = _gaps(x), integers(x)
    runs = itertools.groupby(enumerate(classes), lambda n: (n[1].state, holds[n[0]].tobytes()))
    for (state, _), run in runs:
        numbers, members = zip(*run, strict=True)
        if holds[numbers[0]].any():
            if state:
                is_member = gaps.states[state]
            else:
                is_member = (values >= members[0].low) & (values <= members[-1].high)
                is_member = is_member & (1 - gaps.anywhere)
            parts.append(is_member & _mask(holds[numbers[0]], sides[1:]))
    return _any(parts)


def _holding(state: _State, like: AnyTensor) -> AnyTensor:
    held = float(state.held)
    if not is_fixed_tensor(like):
        held = int(held == 1)
    return Tensor(np.full(like.shape, held), element(like))


def _sample(members: _Class, like: AnyTensor, is_odd: bool) -> AnyTensor:
    """Beyond 1, that is a fraction or an odd whole number."""
    if members.state:
        return valueless(_holding(members.state, like), *members.state[1:])
    one = fixed_format_of(like).one if is_fixed_tensor(like) else 1
    size = 3 * one if is_odd else 3 * one // 2 + 1
    near = one // 2 if max(-members.low, members.high) < one else size
    mantissa = min(max(near if members.high > 0 else -near, members.low), members.high)
    if element(like) is BOOL:
        return Tensor(np.full(like.shape, bool(mantissa)))
    return wrap(element(like), moves.broadcast(Integers.of(mantissa), like.shape))


def _trial(
    propagator: ErrorPropagator, inputs: Sequence[Value], case: Mapping[int, _Class], is_odd: bool
) -> Array:
    """Run a node on samples, and number the states of its results."""
    samples = [_sample(case[i], x, is_odd) if i in case else x for i, x in enumerate(inputs)]
    with using(overflow="saturate"):
        ((result, causes),) = propagator.results(samples)
    held, codes = result.numpy().astype(np.float64), np.full(result.shape, _UNKNOWN)
    for code, state in enumerate(_STATES[:_UNKNOWN]):
        is_held = np.isnan(held) if state.held == "nan" else held == float(state.held)
        codes[is_held & causes["is_known"] & (causes["is_doubtful"] == state.is_doubtful)] = code
    return np.where(causes["position"] < 0, _SETTLED, codes)
