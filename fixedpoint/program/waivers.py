"""Records an operator so that an element outside its domain is noted, and stops nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fixtensor.fixedpoint.errors import DivisionByZeroError, DomainError, FixtensorError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import clamp, maximum, where
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.recording import Recorder, Symbolic
from fixtensor.fixedpoint.program.steps import Operand, Operation, Variable
from fixtensor.fixedpoint.shapes import Shape


class Origin(NamedTuple):
    """Where an element lost its value, and why."""

    node: str
    error: type[FixtensorError]


class WaivingRecorder(Recorder):
    """Within `waiving`, an element that has no value gets some finite number in its place."""

    def __init__(self) -> None:
        super().__init__(is_for_proofs=True)
        self._waived: dict[Origin, Ints] | None = None
        self._is_void: Ints = 0

    @contextmanager
    def waiving(self, is_void: Ints) -> Iterator[dict[Origin, Ints]]:
        """Collect where the block leaves a domain. No check applies there, or where `is_void`."""
        self._waived, self._is_void = {}, is_void
        try:
            yield self._waived
        finally:
            self._waived = None

    def checked(
        self, values: Integers, low: int, high: int, error: type[FixtensorError]
    ) -> Integers:
        least, most = values.interval
        if self._waived is None or (low <= least and most <= high):
            return super().checked(values, low, high, error)
        if error is DomainError:
            is_truth = (low, high, least, most) == (0, 0, 0, 1)
            is_outside = values if is_truth else (values < low) | (values > high)
            origin = Origin(self._node, DivisionByZeroError if self._tests_zero(values) else error)
            self._waived[origin] = self._waived.get(origin, 0) | is_outside
            self._is_void = self._is_void | is_outside
        else:
            super().checked(where(self._is_void, clamp(0, low, high), values), low, high, error)
        held: Integers = clamp(values, low, high)
        return held

    def fail(self, origin: Origin, is_kept: Ints) -> None:
        """Have a run stop where such an element is kept, in the name of the node that made it."""
        condition = Integers.of(is_kept) if isinstance(is_kept, int) else is_kept
        self.add(
            steps.Check(0, 0, origin.error, is_deferred=True), [condition], condition.shape, (0, 0)
        )
        self.steps[-1].output.node = origin.node

    def _tests_zero(self, condition: Integers) -> bool:
        variable = self.variable_of(condition)
        return steps.tests_zero(
            next((x for x in reversed(self.steps) if x.output is variable), None)
        )

    def _append(
        self,
        operation: Operation,
        inputs: tuple[Operand, ...],
        shape: Shape,
        interval: tuple[int, int],
    ) -> Variable:
        if self._waived is not None and isinstance(operation, steps.Round):
            numerator, divisor = inputs
            if isinstance(divisor, Variable):
                inputs = numerator, self.variable_of(maximum(Symbolic(self, divisor), 1))
        return super()._append(operation, inputs, shape, interval)
