"""Symbolic tensors: ordinary code runs on them, and leaves a program behind.

Whatever does not depend on a symbolic tensor is computed at once, and enters as a constant.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import numpy as np

from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.arithmetic import Rounding
from fixtensor.fixedpoint.compiler.symbol import Symbol
from fixtensor.fixedpoint.errors import DomainError, FixtensorError
from fixtensor.fixedpoint.integers.array import (
    Composite,
    Integers,
    NotRecordableError,
    arrays_in,
    fused,
    trace_formula,
)
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Operand, Operation, Program, Step, Variable
from fixtensor.fixedpoint.shapes import Shape, broadcast_shape

Named = TypeVar("Named")

# A recurrence or a long product unrolls without end; it had better stay opaque.
_MOST_STEPS_A_NODE, _MOST_BITS = 1000, 8192


class Symbolic(Integers):
    """Stands for a variable of a program: it has a shape and bounds, but no values."""

    __slots__ = ("recorder", "variable")
    recorder: Recorder

    def __init__(self, recorder: Recorder, variable: Variable) -> None:
        self.recorder, self.variable, self.memo = recorder, variable, None
        self.bits = self.largest.bit_length()

    @property
    def array(self) -> NoReturn:  # type: ignore[override]
        raise NotRecordableError(self.recorder)

    @property
    def shape(self) -> Shape:
        return self.variable.shape

    @property
    def interval(self) -> tuple[int, int]:
        return self.variable.low, self.variable.high

    @property
    def largest(self) -> int:
        return max(-self.variable.low, self.variable.high)

    def moved(self, view: views.View) -> Integers:
        shape, (low, high) = view(views.outline(self.shape)).shape, self.interval
        if shape == self.shape and isinstance(view, views.Reshape | views.Broadcast):
            return self
        if isinstance(view, views.Pad | views.Taps):
            low, high = min(low, 0), max(high, 0)
        return self.recorder.add(view, [self], shape, (low, high), self.variable.scale)

    def __getitem__(self, index: Any) -> Integers:
        parts = index if isinstance(index, tuple) else (index,)
        if views.is_basic(parts):
            return self.moved(views.Slice(parts))
        positions = Integers.of(
            np.asarray(np.arange(math.prod(self.shape)).reshape(self.shape)[index])
        )
        flat = self.moved(views.Reshape((math.prod(self.shape),)))
        return self.recorder.add(steps.Gather(0), [flat, positions], positions.shape, self.interval)

    def __repr__(self) -> str:
        return f"Symbolic({self.variable})"


class _Hole:
    """Where an array goes among a function's operands."""


class Recorder:
    """One that `describes` records for proofs and circuits, and not for a run. So it takes steps
    that would be slow to run, and every bound that a recipe can state."""

    def __init__(self, *, describes: bool = False) -> None:
        self.describes = describes
        self.steps: list[Step] = []
        self._inputs: list[Variable] = []
        self._node, self._first_step = "", 0
        self._computed: dict[object, Variable] = {}

    def input(self, variable: Variable) -> Symbolic:
        self._inputs.append(variable)
        return Symbolic(self, variable)

    @contextmanager
    def node(self, name: str) -> Iterator[None]:
        """Credit the block's steps to a node. If the block fails, none of them is kept."""
        self._node, self._first_step, self._computed = name, len(self.steps), {}
        try:
            yield
        except BaseException:
            del self.steps[self._first_step :]
            raise

    def program(self, results: Iterable[Integers]) -> Program:
        """What computes these results and makes every check, from the inputs that it needs."""
        outputs = tuple(map(self.variable_of, results))
        needed = steps.needed_steps(self.steps, outputs, with_checks=True)
        read = {*outputs, *(operand for step in needed for operand in step.inputs)}
        return Program(tuple(filter(read.__contains__, self._inputs)), needed, outputs)

    def add(
        self,
        operation: Operation,
        inputs: Sequence[Integers],
        shape: Shape,
        interval: tuple[int, int],
        scale: int = 1,
    ) -> Symbolic:
        output = self._append(operation, tuple(map(self.variable_of, inputs)), shape, interval)
        output.scale = scale
        return Symbolic(self, output)

    def checked(
        self, values: Integers, low: int, high: int, error: type[FixtensorError]
    ) -> Integers:
        """The values, which a run must find within [low, high]."""
        given = self.variable_of(values)
        if low <= given.low and given.high <= high:
            return values
        interval = min(max(low, given.low), high), max(min(high, given.high), low)
        return self.add(steps.Check(low, high, error), [values], given.shape, interval, given.scale)

    def variable_of(self, values: Integers) -> Variable:
        if isinstance(values, Symbolic):
            return values.variable
        if id(values) not in self._computed:  # its step keeps the id in use
            operation = steps.Constant(values)
            self._computed[id(values)] = self._append(operation, (), values.shape, values.interval)
        return self._computed[id(values)]

    def _append(
        self,
        operation: Operation,
        inputs: tuple[Operand, ...],
        shape: Shape,
        interval: tuple[int, int],
    ) -> Variable:
        bits = max(-interval[0], interval[1]).bit_length()
        is_long = len(self.steps) - self._first_step >= _MOST_STEPS_A_NODE and not self.describes
        if is_long or bits > _MOST_BITS:
            raise NotRecordableError(self)
        self.steps.append(Step(operation, inputs, Variable(shape, *interval, self._node)))
        return self.steps[-1].output

    def function(
        self,
        name: str,
        frac_bits: int,
        rounding: Rounding,
        ceiling: int,
        compute: Callable[..., Integers],
        operands: tuple[Any, ...],
        course: steps.Course | None,
        formula: Callable[..., Any] | None = None,
    ) -> Integers:
        """A correctly rounded function, whose magnitude is at most 2^ceiling."""
        inputs = list(arrays_in(operands))
        template = with_leaves(operands, lambda _: _Hole())

        def evaluate(*arrays: Integers) -> Integers:
            remaining = iter(arrays)
            return compute(*with_leaves(template, lambda _: next(remaining), _Hole))

        shape, limit = broadcast_shape(*(x.shape for x in inputs)), 1 << (ceiling + frac_bits)
        operation = steps.Function(name.lstrip("_"), frac_bits, rounding, evaluate, course, formula)
        return self.add(operation, inputs, shape, (-limit, limit), 1 << frac_bits)

    # Formulas

    def formula(self, formula: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """Do what `fused` does, instruction by instruction."""
        shape = broadcast_shape(*(leaf.shape for leaf in arrays_in(args)))
        if 0 in shape:
            return fused(formula)(*with_leaves(args, _as_zeros))

        def as_symbol(leaf: Integers) -> Symbol:
            return Symbol("input", (), *leaf.interval, self.variable_of(leaf))

        result, faults = trace_formula(formula, with_leaves(args, as_symbol))
        operands: dict[int, Operand] = {}
        for fault in faults:  # first, since later bounds may rest on them
            self.checked(self._integers(self._operand(fault, operands)), 0, 0, DomainError)

        def as_output(symbol: Symbol) -> Integers:
            values = self._integers(self._operand(symbol, operands))
            if symbol.op == "store" or symbol.is_truth:
                store = steps.Elementwise("store", symbol.storage)
                values = self.add(store, [values], values.shape, values.interval)
            return values if values.shape == shape else values.moved(views.Broadcast(shape))

        return with_leaves(result, as_output, Symbol)

    def _integers(self, operand: Operand) -> Integers:
        return Integers.of(operand) if isinstance(operand, int) else Symbolic(self, operand)

    def _operand(self, root: Symbol, operands: dict[int, Operand]) -> Operand:
        pending = [root]  # not recursive: a recipe can be thousands of instructions deep
        while pending:
            symbol = pending[-1]
            operation, args = _meaning(symbol)
            if missing := [arg for arg in args if id(arg) not in operands]:
                pending += reversed(missing)
                continue
            inputs = tuple(operands[id(arg)] for arg in args)
            operands[id(pending.pop())] = self._instruction(symbol, operation, inputs)
        return operands[id(root)]

    def _instruction(
        self, symbol: Symbol, operation: Operation | None, inputs: tuple[Operand, ...]
    ) -> Operand:
        if operation is None:
            given: Operand = symbol.detail if symbol.op == "input" else symbol.low
            return inputs[0] if inputs else given
        if all(isinstance(operand, int) for operand in inputs):
            inputs = (self.variable_of(self._integers(inputs[0])), *inputs[1:])
        if (output := self._computed.get((operation, inputs))) is None:
            shape = broadcast_shape(*(getattr(operand, "shape", ()) for operand in inputs))
            output = self._append(operation, inputs, shape, (symbol.low, symbol.high))
            output.scale, output.name = symbol.scale, symbol.name
            self._computed[operation, inputs] = output
        return output


def _meaning(symbol: Symbol) -> tuple[Operation | None, tuple[Symbol, ...]]:
    """The step for a symbol, and its arguments. With none, it is an input, a number or an alias."""
    if symbol.op == "input" or symbol.low == symbol.high:
        return None, ()
    if symbol.rounds:
        numerator, divisor, rounding = symbol.rounds
        return steps.Round(rounding), (numerator, divisor)
    if symbol.op == "floordiv":
        return steps.Round("floor"), symbol.args
    if (same := symbol.args[0] if symbol.op == "store" else symbol.equivalent()) is not None:
        return None, (same,)
    detail = (symbol.low, symbol.high) if symbol.op == "narrow" else symbol.detail
    return steps.Elementwise(symbol.op, detail), symbol.args


def _as_zeros(leaf: Integers) -> Integers:
    return Integers(np.broadcast_to(np.int32(0), leaf.shape), 0) if leaf.recorder else leaf


def with_leaves(value: Any, replace: Callable[[Any], Any], kind: type = Integers) -> Any:
    if isinstance(value, kind):
        return replace(value)
    if type(value) is tuple:
        return tuple(with_leaves(part, replace, kind) for part in value)
    if isinstance(value, Composite):
        return type(value)(*with_leaves(value.parts(), replace, kind))
    return value


def named(name: str, values: Named) -> Named:
    """Name the result of a rounding, a function, a maximum or a comparison, for traces."""
    integers = values.parts()[0] if isinstance(values, Composite) else values
    if (noted := _annotated(integers)) is not None and not noted.name:
        noted.name = name
    return values


def note_scale(integers: object, scale: int) -> None:
    """A variable has the scale at which it is first read as rationals."""
    if (noted := _annotated(integers)) is not None and noted.scale == 1:
        noted.scale = scale


def _annotated(integers: object) -> Symbol | Variable | None:
    if isinstance(integers, Symbolic):
        return integers.variable
    return integers if isinstance(integers, Symbol) else None


def is_described(*operands: Any) -> bool:
    return (recorder := recorder_among(operands)) is not None and recorder.describes


def recorder_among(operands: tuple[Any, ...]) -> Recorder | None:
    return next((array.recorder for array in arrays_in(operands) if array.recorder), None)
