"""Plans for functions of arrays that are called again and again, outside any model's plan.

A plan is made for the shapes and bit lengths that have been seen. Where a value outgrows those, or
any other check fails, the function's own code runs.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fixtensor.engine.executable import Executable
from fixtensor.engine.speculation import Speculation
from fixtensor.fixedpoint import hints
from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.formulas.settings import current_engine, is_portable
from fixtensor.fixedpoint.formulas.storage import capacity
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
from fixtensor.fixedpoint.shapes import DType

Operands: TypeAlias = tuple[Any, ...]

# Work is counted in the elements that a function is given.
PLANNING_WORK, _LEAST_WORK = 1 << 23, 1 << 16
_KINDS_KEPT = 16


def work_of(args: Operands) -> int:
    """Count the elements that vary from call to call. It is 0 if no plan could pay."""
    work = 0
    for x in arrays_in(args):
        if x.recorder:
            return 0
        work += math.prod(x.shape) if x.memo is None else 0
    return work if work >= _LEAST_WORK else 0


def by_plan(function: Callable[..., Any], args: Operands, work: int) -> Any:
    """Return a function's results, once calls of this kind have cost as much as planning; or None.

    A plan takes the steps a tile at a time, which stays in the cache. Arguments and results are as
    for `formula`, and the results must follow from the arguments alone.
    """
    plans = plans_for(function, args) if work else None
    return plans.run(args, work) if plans else None


class Plans:
    """Of one function, for some constants and shapes. Threads may share it: a race plans twice."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._cold_work = function, 0
        self._known: tuple[list[int], list[_Plan | None]] = [], []

    def run(self, args: Operands, work: int) -> Any:
        """Return the function's results, or None if its own code is to run."""
        inputs, (bits, made) = _varying(args), self._known
        if (wider := list(map(_bits_of, inputs, bits or [0] * len(inputs)))) != bits:
            self._known = bits, made = wider, []
        if not made:
            self._cold_work += work
            if current_engine() == "automatic" and self._cold_work < PLANNING_WORK:
                return None
            self._cold_work = 0
            try:
                made.append(_Plan(self._function, args, bits))
            except (NotRecordableError, FixtensorError):  # as when bounds are too long
                made.append(None)
        return plan.run(inputs) if (plan := made[0]) else None


def plans_for(function: Callable[..., Any], args: Operands) -> Plans | None:
    """Find those for calls like this one, unless it must take the function's own steps."""
    if recorder_among(args) or current_engine() == "interpreted" or hints.are_wanted():
        return None
    if any(0 in x.shape for x in arrays_in(args)):
        return None
    constants = tuple(x for x in arrays_in(args) if x.memo is not None)
    kinds = _kinds_with(constants) if constants else _kinds_without_constants
    try:
        return kinds(function, _outline(args), is_portable(), current_limits().elements)
    except TypeError:  # a list or a NumPy array can be no key
        return None


@once_per_constant
def _kinds_with(constants: Operands) -> Callable[..., Plans]:
    """Plans hold their constants, and so are kept with them."""
    return functools.lru_cache(_KINDS_KEPT)(lambda function, *_: Plans(function))


_kinds_without_constants = _kinds_with(())


class _Plan:
    def __init__(self, function: Callable[..., Any], args: Operands, bits: Sequence[int]) -> None:
        recorder, lengths = Recorder(is_for_runs=True), iter(bits)
        raw: dict[Variable, DType] = {}

        def symbolic(x: Integers) -> Integers:
            if x.memo is not None:
                return x
            high, storage = (1 << next(lengths)) - 1, _short_storage(x)
            low, high = (-high, high) if storage is None else capacity(storage)
            # Its scale is so fine that no speculation narrows it.
            variable = Variable(x.shape, low, high, scale=high + 1)
            if storage is not None:
                raw[variable] = storage
            return recorder.input(variable)

        self._results = function(*with_leaves(args, symbolic))
        program = recorder.program(arrays_in(self._results))
        self._reads = [(recorder.inputs.index(x), x in raw) for x in program.inputs]
        self._executable = Executable(program, Speculation(), raw)

    def run(self, inputs: Sequence[Integers]) -> Any:
        given = [inputs[i].array if is_raw else inputs[i] for i, is_raw in self._reads]
        if (results := self._executable.run(given, ())) is None:
            return None
        remaining = iter(results)
        return with_leaves(self._results, lambda _: next(remaining))


def _varying(args: Operands) -> list[Integers]:
    return [x for x in arrays_in(args) if x.memo is None]


def _short_storage(values: Integers) -> DType | None:
    """A plan reads truth values and short integers as they lie. Others come in any storage."""
    return values.storage if values.storage.itemsize < 4 else None


def _bits_of(values: Integers, known: int) -> int:
    """A bound that holds these values too. It grows by several bits at a time."""
    if _short_storage(values) is not None:
        return 0
    bits = values.bits if values.bits <= known else Integers.measured(values.array).bits
    return max(known, -(-bits // 3) * 3, 1)


def _outline(value: Any) -> Any:
    if isinstance(value, Integers):
        return value.shape, value.memo is None, _short_storage(value)
    if type(value) is tuple or isinstance(value, Composite):
        parts = value.parts() if isinstance(value, Composite) else value
        return type(value), *map(_outline, parts)
    return value
