"""Symbolic tensors: ordinary code runs on them, and leaves a program behind.

Whatever does not depend on a symbolic tensor is computed at once, and enters as a constant.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.arithmetic import Rounding
from fixtensor.fixedpoint.errors import DomainError, FixtensorError
from fixtensor.fixedpoint.formulas.symbol import Symbol
from fixtensor.fixedpoint.integers.array import (
    Composite,
    Integers,
    NotRecordableError,
    arrays_in,
    formula,
    trace_formula,
    with_leaves,
)
from fixtensor.fixedpoint.integers.reductions import Reduction, term_count
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.program import size_arrays, steps
from fixtensor.fixedpoint.program.shape_rules import joined_shape, viewed, with_sizes
from fixtensor.fixedpoint.program.size_arrays import SizeArray, are_sizes, is_small, rearranged
from fixtensor.fixedpoint.program.steps import (
    Operand,
    Operation,
    Program,
    Step,
    Variable,
    with_other_sizes,
)
from fixtensor.fixedpoint.shapes import Shape, broadcast_shape
from fixtensor.fixedpoint.sizes.guards import (
    Scope,
    Size,
    are_alike,
    are_open,
    at_most,
    extent_of,
    fixed_if_trivial,
    simplified,
)
from fixtensor.fixedpoint.window import Window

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
    def _array(self) -> NoReturn:  # type: ignore[override]
        raise NotRecordableError(self.recorder)

    @property
    def shape(self) -> Shape:
        shape = self.variable.shape
        return simplified(shape) if are_open(shape) else shape

    @property
    def interval(self) -> tuple[int, int]:
        return self.variable.low, self.variable.high

    @property
    def largest(self) -> int:
        return max(-self.variable.low, self.variable.high)

    @property
    def scale(self) -> int:
        return self.variable.scale

    def moved(self, view: views.View) -> Integers:
        return self.recorder.moved(self, view)

    def __getitem__(self, index: Any) -> Integers:
        return self.recorder.indexed(self, index)

    def __repr__(self) -> str:
        return f"Symbolic({self.variable})"


class _Hole:
    """Where an array goes among a function's operands."""


class Recorder:
    """Collects the steps of a program, and the guards on its open sizes.

    One that `is_for_proofs` serves proofs and circuits, and not a run. So it takes steps that
    would be slow to run, and every bound that a recipe can state.
    Only one that `is_for_runs` may be tuned: the hints of stored traces follow from other ones.
    One that `is_for_scalars` takes a function's first attempt as steps, and checks that it settles.
    """

    def __init__(
        self,
        *,
        is_for_proofs: bool = False,
        is_for_runs: bool = False,
        is_for_scalars: bool = False,
    ) -> None:
        self.is_for_proofs, self.is_for_runs = is_for_proofs, is_for_runs
        self.is_for_scalars = is_for_scalars
        self.steps: list[Step] = []
        self.scope = Scope(self)
        self.inputs: list[Variable] = []
        self._node, self._first_step = "", 0
        self._computed: dict[object, Variable] = {}

    def input(self, variable: Variable) -> Symbolic:
        self.inputs.append(variable)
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
        """End the recording, with what computes these results and makes every check."""
        self._node, self._first_step = "", len(self.steps)
        outputs = tuple(map(self.variable_of, results))
        needed = steps.needed_steps(self.steps, outputs, with_checks=True)
        read = {*outputs, *(operand for step in needed for operand in step.inputs)}
        inputs = tuple(filter(read.__contains__, self.inputs))
        program = Program(inputs, needed, outputs, tuple(self.scope.guards))
        return with_other_sizes(program, extent_of) if self.scope.has_open_sizes else program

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
        if isinstance(values, SizeArray):
            return self._append(
                steps.Sizes(tuple(values.sizes.flat)), (), values.shape, values.interval
            )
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
        is_long = (
            len(self.steps) - self._first_step >= _MOST_STEPS_A_NODE and not self.is_for_proofs
        )
        if is_long or bits > _MOST_BITS:
            raise NotRecordableError(self)
        if are_open(shape):
            shape = fixed_if_trivial(shape)
            _ = all(shape)  # guards that no open size is 0
        self.steps.append(Step(operation, inputs, Variable(shape, *interval, self._node)))
        return self.steps[-1].output

    # Movements, sums and products

    def moved(self, values: Integers, view: views.View) -> Integers:
        view, shape = viewed(view, values.shape, self.scope.has_open_sizes)
        if are_alike(shape, values.shape) and isinstance(view, views.Reshape | views.Broadcast):
            return values
        if isinstance(values, SizeArray) and is_small(shape) and not isinstance(view, views.Pad):
            return rearranged(with_sizes(view, int), values)
        (low, high), scale = values.interval, getattr(values, "scale", 1)
        if isinstance(view, views.Pad | views.Taps):
            low, high = min(low, 0), max(high, 0)
        return self.add(view, [values], shape, (low, high), scale)

    def indexed(self, values: Integers, index: Any) -> Integers:
        parts = index if isinstance(index, tuple) else (index,)
        if views.is_basic(parts):
            return self.moved(values, views.Slice(parts))
        shape, parts = with_sizes((values.shape, parts), int)
        positions = np.asarray(np.arange(size := math.prod(shape)).reshape(shape)[parts])
        return self.gathered(self.moved(values, views.Reshape((size,))), Integers.of(positions), 0)

    def joined(self, parts: Sequence[Integers], axis: int) -> Integers:
        shape = joined_shape([part.shape for part in parts], axis := operator.index(axis))
        if are_sizes(parts) and is_small(shape):
            return rearranged(lambda *arrays: np.concatenate(arrays, axis), *parts)
        lows, highs = zip(*(part.interval for part in parts), strict=True)
        return self.add(steps.Join(axis % len(shape)), parts, shape, (min(lows), max(highs)))

    def gathered(self, values: Integers, indices: Integers, axis: int) -> Integers:
        axis = np.lib.array_utils.normalize_axis_index(axis, len(values.shape))
        shape = (*values.shape[:axis], *indices.shape, *values.shape[axis + 1 :])
        if are_sizes([values, indices]) and is_small(shape) and not indices.recorder:
            return rearranged(lambda x: x.take(indices.array.astype(np.intp), axis), values)
        return self.add(steps.Gather(axis), [values, indices], shape, values.interval)

    def positions(self, length: int) -> Integers:
        return self.add(steps.Positions(length), [], (length,), (0, at_most(length) - 1))

    def reduced(self, how: Reduction, values: Integers, over: Shape | Window) -> Integers:
        over, (low, high) = with_sizes(over, int), values.interval
        terms = at_most(term_count(values.shape, over))
        if isinstance(over, Window):
            shape = over.shape_after(values.shape)
        else:
            is_kept = [axis not in over or how == "cumsum" for axis in range(len(values.shape))]
            shape = tuple(n if kept else 1 for n, kept in zip(values.shape, is_kept, strict=True))
        if how.endswith("sum"):  # perhaps of fewer terms
            low, high = terms * min(low, 0), terms * max(high, 0)
        elif how.startswith("arg"):
            low, high = 0, terms - 1
        return self.add(steps.Reduce(how, over), [values], shape, (low, high))

    def contracted(
        self,
        a: Integers,
        b: Integers,
        shape: Shape,
        window: Window | None = None,
        groups: int = 1,
        int32_terms: int = 0,
    ) -> Integers:
        operation = steps.Contract(with_sizes(window, int), int(groups), int32_terms)
        limit = at_most(operation.term_count(a.shape, b.shape)) * a.largest * b.largest
        return self.add(operation, [a, b], shape, (-limit, limit))

    # Functions and formulas

    def function(
        self,
        function: Callable[..., Any],
        frac_bits: int,
        rounding: Rounding,
        ceiling: int,
        compute: Callable[..., Integers],
        operands: tuple[Any, ...],
        monotonicity: steps.Monotonicity | None,
        formula: Callable[..., Any] | None = None,
        rational_case: Callable[..., Any] | None = None,
    ) -> Integers:
        """A correctly rounded function, whose magnitude is at most 2^ceiling."""
        operands = with_leaves(operands, int, Size)
        inputs = list(arrays_in(operands))
        template = with_leaves(operands, lambda _: _Hole())

        def evaluate(*arrays: Integers) -> Integers:
            remaining = iter(arrays)
            return compute(*with_leaves(template, lambda _: next(remaining), _Hole))

        shape, limit = broadcast_shape(*(x.shape for x in inputs)), 1 << (ceiling + frac_bits)
        (_, denominator, divisor), definition = operands[0].parts(), None
        if self.is_for_proofs and isinstance(divisor, int):
            unit = denominator * divisor
            definition = steps.Definition(function, operands[1:], unit, ceiling, rational_case)
        name = function.__name__.lstrip("_")
        operation = steps.Function(
            name, frac_bits, rounding, evaluate, monotonicity, formula, definition
        )
        return self.add(operation, inputs, shape, (-limit, limit), 1 << frac_bits)

    def formula(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """Do what `formula` does, instruction by instruction."""
        leaves = list(arrays_in(args))
        shape = broadcast_shape(*(leaf.shape for leaf in leaves))
        if self.scope.has_open_sizes:
            args = with_leaves(args, int, Size)
            if are_sizes(leaves) and (sizes := size_arrays.computed(function, args)) is not None:
                return sizes
            check_size(shape)
        if 0 in shape:
            empty = formula(function)(*with_leaves(args, _as_zeros))
            return with_leaves(empty, lambda y: y.moved(views.Broadcast(shape)))

        def as_symbol(leaf: Integers) -> Symbol:
            return Symbol("input", (), *leaf.interval, self.variable_of(leaf))

        result, faults = trace_formula(function, with_leaves(args, as_symbol))
        operands: dict[int, Operand] = {}
        for fault in faults:  # first, since later bounds may rest on them
            self.checked(self._integers(self._operand(fault, operands)), 0, 0, DomainError)

        def as_output(symbol: Symbol) -> Integers:
            values = self._integers(self._operand(symbol, operands))
            if symbol.op == "store" or symbol.is_truth:
                store = steps.Elementwise("store", symbol.storage)
                values = self.add(store, [values], values.shape, values.interval)
            return (
                values if are_alike(values.shape, shape) else values.moved(views.Broadcast(shape))
            )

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
            output.scale, output.name, output.guarantee = symbol.scale, symbol.name, symbol.why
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
    shape = with_sizes(leaf.shape, lambda _: 1)
    return Integers(np.broadcast_to(np.int32(0), shape), 0) if leaf.recorder else leaf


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


def is_recorded_for_proofs(*operands: Any) -> bool:
    return (recorder := recorder_among(operands)) is not None and recorder.is_for_proofs


def recorder_among(operands: tuple[Any, ...]) -> Recorder | None:
    found = next((array.recorder for array in arrays_in(operands) if array.recorder), None)
    return cast(Recorder | None, found)
