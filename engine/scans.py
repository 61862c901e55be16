"""Recurrences. Once one has run for long enough, a compiled plan takes several steps a call.

A plan is made for the bit lengths that have been seen. Where a state outgrows those, or any other
check fails, the step's own code runs.
"""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fixtensor.engine.executable import Executable
from fixtensor.engine.speculation import Speculation
from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import arithmetic_hidden
from fixtensor.fixedpoint.errors import FixtensorError, RangeError
from fixtensor.fixedpoint.formulas.settings import current_engine, is_portable
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import (
    Composite,
    NotRecordableError,
    arrays_in,
    with_leaves,
)
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.program.recording import Recorder, recorder_among
from fixtensor.fixedpoint.program.steps import Variable
from fixtensor.fixedpoint.rationals import Exact

States: TypeAlias = tuple[Exact, ...]
Operands: TypeAlias = tuple[Any, ...]
# From what all steps share, one row of each sequence, and the states, to outputs and new states.
Step: TypeAlias = Callable[[Any, Operands, States], tuple[States, States]]

_UNROLLED = 8
_COLD_STEPS = 512  # take about as long as planning does
_KINDS_KEPT = 16


def scan(
    step: Step, shared: Any, sequences: Operands, states: States
) -> tuple[list[States], States]:
    """Take a step for each row of the sequences. Return the outputs in pieces, and the last states.

    Arguments are as for `formula`; a sequence may be None. States keep their shapes and units.
    """
    count, start, pieces = operator.index(sequences[0].shape[0]), 0, []
    # Only what is shared may be built into a plan.
    sequences, states = with_leaves((sequences, states), lambda x: x if x.recorder else x.whole())
    plans = _plans_for(step, shared, sequences, states)
    while start < count:
        length = _UNROLLED if count - start >= _UNROLLED else 1
        rows = slice(start, start + length)
        if plans and (results := plans.run(length, shared, _picked(sequences, rows), states)):
            piece, states = results
        else:
            outputs, states = step(shared, _picked(sequences, start), states)
            piece, length = _picked(outputs, None), 1
        pieces.append(piece)
        start += length
    return pieces, states


def _picked(sequences: Operands, index: int | slice | None) -> Operands:
    return tuple(None if x is None else x[index] for x in sequences)


def _varying(*operands: Any) -> list[Integers]:
    return [x for x in arrays_in(operands) if x.memo is None]


class _Plans:
    """Of one step, for some constants and shapes. Threads may share it: a race plans twice."""

    def __init__(self, step: Step) -> None:
        self._step, self._cold_steps = step, Counter[int]()
        self._known: tuple[list[int], dict[int, _Plan | None]] = [], {}

    def run(
        self, length: int, shared: Any, rows: Operands, states: States
    ) -> tuple[States, States] | None:
        inputs, (bits, plans) = _varying(shared, rows, states), self._known
        if (wider := list(map(_bits_of, inputs, bits or [0] * len(inputs)))) != bits:
            self._known = bits, plans = wider, {}
        if length not in plans:
            self._cold_steps[length] += 1
            if current_engine() == "automatic" and self._cold_steps[length] < _COLD_STEPS:
                return None
            self._cold_steps[length] = 0
            try:
                plans[length] = _Plan(self._step, length, (shared, rows, states), bits)
            except (NotRecordableError, FixtensorError):  # as when bounds are too long
                plans[length] = None
        return plan.run(inputs) if (plan := plans[length]) else None


def _bits_of(values: Integers, known: int) -> int:
    """A bound that holds these values too. It grows by several bits at a time."""
    bits = values.bits if values.bits <= known else Integers.measured(values.array).bits
    return max(known, -(-bits // 3) * 3, 1)


class _Plan:
    def __init__(self, step: Step, length: int, operands: Operands, bits: Sequence[int]) -> None:
        recorder, lengths = Recorder(is_for_runs=True), iter(bits)

        def symbolic(x: Integers) -> Integers:
            if x.memo is not None:
                return x
            # Its scale is so fine that no speculation narrows it.
            high = (1 << next(lengths)) - 1
            return recorder.input(Variable(x.shape, -high, high, scale=high + 1))

        def as_long(state: Exact, first: Exact) -> Exact:
            low, high = first.numerator.interval
            return Exact(
                recorder.checked(state.numerator, low, high, RangeError), state.denominator
            )

        shared, rows, first = with_leaves(operands, symbolic)
        pieces, states = [], first
        for row in range(length):
            with recorder.node(str(row)), arithmetic_hidden():
                states = tuple(map(as_long, states, first))
                outputs, states = step(shared, _picked(rows, row), states)
            pieces.append(_picked(outputs, None))
        results = *map(moves.concatenated, zip(*pieces, strict=True)), *states
        self._output_count = len(pieces[0])
        program = recorder.program([x.numerator for x in results])
        self._denominators = [x.denominator for x in results]
        self._reads = list(map(recorder.inputs.index, program.inputs))
        self._executable = Executable(program, Speculation())

    def run(self, inputs: Sequence[Integers]) -> tuple[States, States] | None:
        if (results := self._executable.run([inputs[i] for i in self._reads], ())) is None:
            return None
        values = tuple(map(Exact, results, self._denominators))
        return values[: self._output_count], values[self._output_count :]


def _plans_for(step: Step, shared: Any, sequences: Operands, states: States) -> _Plans | None:
    operands = shared, sequences, states
    if recorder_among(operands) or current_engine() == "interpreted":
        return None
    if any(0 in x.shape for x in arrays_in(operands)):
        return None
    constants = tuple(x for x in arrays_in(shared) if x.memo is not None)
    outline = _outline((shared, _picked(sequences, 0), states))
    kinds = _kinds_with(constants) if constants else _kinds_without_constants
    return kinds(step, outline, is_portable(), current_limits().elements)


@once_per_constant
def _kinds_with(constants: Operands) -> Callable[..., _Plans]:
    """Plans hold their constants, and so are kept with them."""
    return functools.lru_cache(_KINDS_KEPT)(lambda step, *_: _Plans(step))


_kinds_without_constants = _kinds_with(())


def _outline(value: Any) -> Any:
    if isinstance(value, Integers):
        return value.shape, value.memo is None
    if type(value) is tuple or isinstance(value, Composite):
        parts = value.parts() if isinstance(value, Composite) else value
        return type(value), *map(_outline, parts)
    return value
