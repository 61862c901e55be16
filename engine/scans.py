"""Recurrences. Once one has run for long enough, a compiled plan takes several steps a call."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from fixtensor.engine.calls import PLANNING_WORK, Operands, plans_for
from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import arithmetic_hidden
from fixtensor.fixedpoint.errors import RangeError
from fixtensor.fixedpoint.integers.array import with_leaves
from fixtensor.fixedpoint.program.recording import recorder_among
from fixtensor.fixedpoint.rationals import Exact

States: TypeAlias = tuple[Exact, ...]
# From what all steps share, one row of each sequence, and the states, to outputs and new states.
Step: TypeAlias = Callable[[Any, Operands, States], tuple[States, States]]

_UNROLLED = 8
_WORK_A_STEP = PLANNING_WORK // 512


def scan(
    step: Step, shared: Any, sequences: Operands, states: States
) -> tuple[list[States], States]:
    """Take a step for each row of the sequences. Return the outputs in pieces, and the last states.

    Arguments are as for `formula`; a sequence may be None. States keep their shapes and units.
    """
    count, start, pieces = operator.index(sequences[0].shape[0]), 0, []
    # Only what is shared may be built into a plan.
    sequences, states = with_leaves((sequences, states), lambda x: x if x.recorder else x.whole())
    is_recorded = recorder_among((shared, sequences, states)) is not None

    def arguments(length: int) -> Operands:
        return step, shared, _picked(sequences, slice(start, start + length)), states

    plans_of = functools.cache(lambda length: plans_for(_unrolled, arguments(length)))
    while start < count:
        length = _UNROLLED if count - start >= _UNROLLED else 1
        plans = None if is_recorded else plans_of(length)
        if plans and (results := plans.run(arguments(length), _WORK_A_STEP)):
            piece, states = results
        else:
            outputs, states = step(shared, _picked(sequences, start), states)
            piece, length = _picked(outputs, None), 1
        pieces.append(piece)
        start += length
    return pieces, states


def _picked(sequences: Operands, index: int | slice | None) -> Operands:
    return tuple(None if x is None else x[index] for x in sequences)


def _unrolled(step: Step, shared: Any, rows: Operands, first: States) -> tuple[States, States]:
    """Record a step for each row. A check keeps every state as short as the first ones are."""
    recorder = recorder_among(rows)
    assert recorder

    def as_long(state: Exact, first: Exact) -> Exact:
        low, high = first.numerator.interval
        return Exact(recorder.checked(state.numerator, low, high, RangeError), state.denominator)

    pieces, states = [], first
    for row in range(rows[0].shape[0]):
        with recorder.node(str(row)), arithmetic_hidden():
            outputs, states = step(shared, _picked(rows, row), tuple(map(as_long, states, first)))
        pieces.append(_picked(outputs, None))
    return tuple(map(moves.concatenated, zip(*pieces, strict=True))), states
