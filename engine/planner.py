"""Turns a program into the tasks of a tape. A step with no kernel calls back to Python."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from fixtensor.engine.fusion import (
    Body,
    FusionGroup,
    Line,
    SumOfSquares,
    fused_steps,
    meaning_in_plan,
)
from fixtensor.engine.products import planning as products
from fixtensor.engine.speculation import (
    FACTOR,
    FEWEST_BITS,
    INPUT,
    UNBOUNDED,
    WORD_BITS,
    Speculation,
)
from fixtensor.engine.tape.buffers import Bounded, Buffer, Strided, offsets, words
from fixtensor.engine.tape.builder import MOST_TAPS, TaskBuilder, storage_of
from fixtensor.engine.tape.exits import FaultError
from fixtensor.engine.tape.reductions import lie_evenly
from fixtensor.engine.tape.tasks import Callback
from fixtensor.fixedpoint import moves, views
from fixtensor.fixedpoint.errors import RangeError
from fixtensor.fixedpoint.formulas.storage import capacity
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.mantissas.deferred import Deferred
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Operand, Program, Step, Variable
from fixtensor.fixedpoint.shapes import Array, DType
from fixtensor.fixedpoint.sizes.expressions import Expression, Extents, ends, with_room
from fixtensor.fixedpoint.window import Window

_TRUTH = np.dtype(bool)
_WIDEST_FUNCTION = 512  # bits; a recipe that states no ceiling gets one that no kernel can hold
_MOST_DIRECT = 3  # rows or terms of a product that is not worth packing
_LARGEST_LEFT_CONSTANT = 1 << 16  # a larger one would be cut into limbs anew in each run


class Entrance(NamedTuple):
    """How an input must lie."""

    buffer: Buffer
    bits: float
    """The most that are expected."""
    growing_axis: int | None = None
    """Set for one that is appended to. It is the start of its buffer."""


class Planner:
    def __init__(
        self, program: Program, speculation: Speculation, raw: Mapping[Variable, DType]
    ) -> None:
        self.builder, self._speculation, self._raw = TaskBuilder(), speculation, raw
        self.constants, work = fused_steps(program)
        self.pasts: dict[Variable, Variable] = {}
        """For each output that is appended in place, the input that it begins with."""
        self._bounded: dict[Operand, Bounded] = {}
        self._entrances: dict[Variable, Entrance] = {}
        uses = Counter([*program.outputs, *(x for step in program.steps for x in step.inputs)])
        self._may_grow = {x for x in program.inputs if uses[x] == 1 and x not in raw}
        self._outputs = Counter(program.outputs)
        for unit in work:
            if isinstance(unit, FusionGroup):
                self._add_group(unit)
            else:
                self._bounded[unit.output] = self._with_kernels(unit) or self._in_python(unit)

    def bounded(self, operand: Operand) -> Bounded:
        if operand in self.constants and operand not in self._bounded:
            self._bounded[operand] = _bounded_constant(self.constants[operand])
        elif isinstance(operand, Variable) and operand not in self._bounded:
            self.entrance(operand)
        return self._bounded[operand]

    def entrance(self, variable: Variable) -> Entrance:
        if variable not in self._entrances:
            low, high = self._expected(variable)
            storage = _TRUTH if (low, high) == (0, 1) else storage_of(low, high, [])
            buffer = Buffer(variable.shape, self._raw.get(variable, storage))
            self._enter(variable, Bounded(buffer.whole, low, high))
        return self._entrances[variable]

    def _expected(self, x: Variable) -> tuple[int, int]:
        return (
            (x.low, x.high)
            if x in self._raw
            else self._speculation.interval(INPUT, x, x.low, x.high)
        )

    def _enter(self, variable: Variable, x: Bounded, growing_axis: int | None = None) -> None:
        is_proved = x.low <= variable.low and variable.high <= x.high
        bits = math.inf if is_proved else x.largest.bit_length()
        self._bounded[variable], self._entrances[variable] = (
            x,
            Entrance(x.view.buffer, bits, growing_axis),
        )

    def _add_group(self, group: FusionGroup) -> None:
        kind = tuple(getattr(x, "op", type(x).__name__) for x, _ in group.body.lines)
        lines = list(group.body.lines)
        for position, (check, _, output) in enumerate(group.steps):
            if isinstance(check, steps.Check):
                interval = self._speculation.interval(kind, output, check.low, check.high)
                narrower = steps.Check(*interval, check.error)
                lines[position] = lines[position]._replace(operation=narrower)
        is_speculative = tuple(lines) != group.body.lines

        # The bounds of inputs are rounded up here, so those that were recorded can be tighter.
        outputs = list(group.body.outputs)
        for number, output in enumerate(group.outputs):
            last = lines[outputs[number] - len(group.inputs)].operation
            if output.high - output.low > 1 and getattr(last, "op", "") != "store":
                bits = max(output.low.bit_length(), output.high.bit_length(), FEWEST_BITS)
                low, high = self._speculation.interval(kind, output, output.low, output.high)
                bound: steps.Operation = steps.Elementwise(
                    "narrow", (1 - (1 << bits), (1 << bits) - 1)
                )
                is_value = output.name and output.scale > 1  # a node's, whose check was proved
                if is_value and max(-low, high).bit_length() <= WORD_BITS < bits:
                    bound, is_speculative = steps.Check(low, high, RangeError), True
                lines.append(Line(bound, ((outputs[number],),)))
                outputs[number] = len(group.inputs) + len(lines) - 1

        body, inputs = Body(tuple(lines), tuple(outputs)), list(map(self.bounded, group.inputs))
        label = kind if is_speculative else None
        results = self.builder.elementwise(body, inputs, group.outputs[0].shape, label)
        self._bounded.update(zip(group.outputs, results, strict=True))

    def _with_kernels(self, step: Step) -> Bounded | None:
        builder, output = self.builder, step.output
        is_empty = any(0 in x.shape for x in (*step.variables, output))
        match operation := step.operation:
            case steps.Sizes(sizes):
                table = Strided.of_table(words, sizes, output.shape)
                return Bounded(table, output.low, output.high)
            case steps.Positions(length):
                table = Strided.of_table(offsets, (length, 1), output.shape)
                return Bounded(table, output.low, output.high)
            case steps.Join(axis):
                joined = None if is_empty else self._appended(step, axis)
                return joined or builder.joined(
                    list(map(self.bounded, step.inputs)), axis, output.shape
                )
            case _ if isinstance(operation, views.View):
                return self._moved(self.bounded(step.inputs[0]), operation, output.shape)
            case _ if is_empty:
                return None
            case steps.Gather(axis):
                return self._gathered(step, axis)
            case steps.Contract(None):
                return self._product(step, operation)
            case steps.Contract(Window() as window):
                return self._convolution(step, operation, window)
            case SumOfSquares(over=tuple(axes)):
                return builder.summed_squares(self.bounded(step.inputs[0]), axes)
            case steps.Reduce():
                return self._reduced(self.bounded(step.inputs[0]), operation)
        return None

    def _moved(self, x: Bounded, view: views.View, shape: Extents) -> Bounded:
        if 0 in shape:
            return x.at(Buffer(shape, x.view.storage).whole)
        match view:
            case views.Reshape():
                return self.builder.reshaped(x, shape)
            case views.Transpose(order):
                return x.at(x.view.transposed(order))
            case views.Slice(index):
                return x.at(x.view.sliced(index)._replace(shape=shape))
            case views.Broadcast():
                return x.at(x.view.broadcast(shape))
            case views.Pad(widths):
                return self.builder.padded(x, widths)
            case views.Taps(window):
                x = self.builder.padded(x, window.pads)
                return x.at(x.view.taps(window))

    def _reduced(self, x: Bounded, reduce: steps.Reduce) -> Bounded | None:
        match reduce.how, reduce.over:
            case "sum" | "min" | "max" as how, Window() as window:
                # A pass over whole rows first leaves fewer taps that must be picked one by one.
                skips = window.strides[-1] > 1 and x.view.strides[-1] == x.view.storage.itemsize
                parts = window.separated if skips or math.prod(window.kernel) > 9 else [window]
                if any(math.prod(part.kernel) > MOST_TAPS for part in parts):
                    return None
                for part in parts:
                    x = self.builder.pooled(how, x, part)
                return x
            case "sum" | "min" | "max" as how, tuple(axes):
                return self.builder.reduced(how, x, axes)
            case "cumsum" | "argmin" | "argmax" as how, (axis,) if lie_evenly(x.view, (axis,)):
                return self.builder.reduced(how, x, (axis,))
        return None

    def _appended(self, join: Step, axis: int) -> Bounded | None:
        """Write behind an input that grows, and that nothing else reads."""
        past, *others = join.variables
        if past not in self._may_grow or self._outputs[join.output] != 1:
            return None
        if not isinstance(past.shape[axis], Expression) or (past.low, past.high) == (0, 1):
            return None
        parts, (low, high) = list(map(self.bounded, others)), self._expected(past)
        # The result comes back as the next past, so the bound is one that its bit length can tell.
        high = (1 << max(-low, high, *(part.largest for part in parts)).bit_length()) - 1
        low, high, shape = -high, high, list[int | Expression](join.output.shape)
        shape[axis] = with_room(total := shape[axis])
        room = Buffer(tuple(shape), storage_of(low, high, [])).whole
        self._enter(past, Bounded(room.along(axis, 0, past.shape[axis]), low, high), axis)
        self.builder.write_in_turn(parts, room, axis, past.shape[axis])
        self.pasts[join.output] = past
        return Bounded(room.along(axis, 0, total), low, high)

    def _gathered(self, step: Step, axis: int) -> Bounded | None:
        source, indices = step.inputs[0], self.bounded(step.inputs[1])
        if indices.view.storage.kind not in "iu" or indices.view.storage == np.uint64:
            return None
        if not isinstance(table := self.constants.get(source), Deferred):
            return self.builder.gathered(self.bounded(source), indices, axis, step.output.shape)
        # Such a table stays in its file, and only the rows that are picked are converted.
        if table.stored is None:
            return None
        stored, convert = table.stored
        rows = Bounded(Strided.of_constant(stored), *capacity(stored.dtype))
        picked = self.builder.gathered(rows, indices, axis, step.output.shape)
        return self.builder.elementwise(_listed(convert), [picked], picked.shape)[0]

    def _product(self, step: Step, contract: steps.Contract) -> Bounded | None:
        (left, right), repeats = step.variables, contract.groups
        if left in self.constants:
            sums = self._transposed_product(step)
            if sums or math.prod(left.shape) > _LARGEST_LEFT_CONSTANT:
                return sums
        shape: Extents = (*step.output.shape, 1) if len(right.shape) == 1 else step.output.shape
        shape = (*shape[:-1], 1, shape[-1]) if len(left.shape) == 1 else shape

        def as_matrices(x: Bounded, is_column: bool = False) -> Bounded:
            return x.at((x.view.sliced((..., None)) if is_column else x.view).with_rank(len(shape)))

        a, sums = as_matrices(self.bounded(left)), None
        if len(right.shape) == 2 and right in self.constants:
            a = self._for_weights(left, a)
            if right.shape[1] == 1 and not contract.int32_terms:  # it would leave a tile empty
                sums = products.direct_product(
                    self.builder, a, as_matrices(self.bounded(right)), shape, 1
                )
            sums = sums or products.weighted_product(
                self.builder, a, self.constants[right], shape, contract.int32_terms
            )
        else:
            b = as_matrices(self.bounded(right), is_column=len(right.shape) == 1)
            is_thin = min(ends(size)[1] for size in a.shape[-2:]) <= _MOST_DIRECT
            if a.shape[-1] == 1 and repeats == 1:
                sums = products.outer_product(self.builder, a, b, shape)
            elif is_thin:
                sums = products.direct_product(self.builder, a, b, shape, repeats)
            if sums is None:
                b, a = self._factor(right, b), self._factor(left, a)
                product = products.direct_product if is_thin else products.matrix_product
                sums = product(self.builder, a, b, shape, repeats)
                sums = sums or products.matrix_product(self.builder, a, b, shape, repeats)
        return sums and self.builder.reshaped(sums, step.output.shape)

    def _transposed_product(self, step: Step) -> Bounded | None:
        """Kernels take weights on the right, so w @ x is the transpose of x' @ w'."""
        left, right = step.variables
        if min(len(left.shape), len(right.shape)) < 2 or math.prod(left.shape[:-2]) != 1:
            return None
        *leading, rows, columns = step.output.shape
        if ends(rows)[1] <= _MOST_DIRECT:  # they would leave a tile empty
            return None
        swap = (*range(rank := len(leading)), rank + 1, rank)
        x = self.bounded(right)
        x = self._for_weights(right, x.at(x.view.with_rank(rank + 2).transposed(swap)))
        weights, shape = _transposed(self.constants[left]), (*leading, columns, rows)
        if (sums := products.weighted_product(self.builder, x, weights, shape, 0)) is None:
            return None
        return self.builder.reshaped(sums.at(sums.view.transposed(swap)), step.output.shape)

    def _for_weights(self, variable: Variable, x: Bounded) -> Bounded:
        """Narrow what is multiplied by constants, if no check has."""
        if x.largest.bit_length() <= products.WIDEST_OPERAND:
            return x
        interval = self._speculation.interval(UNBOUNDED, variable, x.low, x.high)
        return self._narrowed(x, interval, UNBOUNDED)

    def _factor(self, variable: Variable, x: Bounded) -> Bounded:
        """Narrow an operand of a product in which both vary."""
        return self._narrowed(x, self._speculation.factor_interval(variable, x.low, x.high), FACTOR)

    def _narrowed(self, x: Bounded, interval: tuple[int, int], kind: str) -> Bounded:
        if interval == (x.low, x.high):
            return x
        check = Body((Line(steps.Check(*interval, RangeError), ((0,),)),), (1,))
        return self.builder.elementwise(check, [x], x.shape, kind)[0]

    def _convolution(self, step: Step, contract: steps.Contract, window: Window) -> Bounded | None:
        (images, filters), groups = step.inputs, contract.groups
        x, shape = self.bounded(images), step.output.shape
        if groups == x.shape[1] == shape[1]:
            return products.depthwise_convolution(self.builder, x, self.bounded(filters), window)
        if groups == 1 and filters in self.constants:
            x = self._for_weights(step.variables[0], x)
            return products.convolution(
                self.builder, x, self.constants[filters], window, shape, contract.int32_terms
            )
        return None

    def _in_python(self, step: Step) -> Bounded:
        function, output = meaning_in_plan(step.operation), step.output
        known = [self.constants.get(operand) for operand in step.inputs]
        operands = [
            self.bounded(x) if c is None else c for x, c in zip(step.inputs, known, strict=True)
        ]
        sources = [x for x in operands if isinstance(x, Bounded)]
        low, high, picked_from = output.low, output.high, []
        if isinstance(step.operation, steps.Contract):
            terms = step.operation.term_count(*(x.shape for x in step.variables))
            low, high = (
                -(limit := ends(terms)[1] * operands[0].largest * operands[1].largest),
                limit,
            )
        elif isinstance(step.operation, steps.Gather) and known[0] is None:
            picked_from = sources[:1]
            low, high = sources[0].low, sources[0].high
        elif isinstance(step.operation, steps.Function) and high >> _WIDEST_FUNCTION:
            low, high = self._speculation.interval(UNBOUNDED, output, low, high)
        is_expected = isinstance(step.operation, steps.Function) and high < output.high
        is_truth = (low, high) == (0, 1) and not isinstance(step.operation, steps.Reduce)
        storage = _TRUTH if is_truth else storage_of(low, high, picked_from)

        def compute(*arrays: Array) -> Array:
            given = map(Integers.measured, arrays)
            result = function(*[next(given) if value is None else value for value in known])
            if is_expected and Integers.measured(result.array).largest > high:
                raise FaultError(UNBOUNDED)
            return np.ascontiguousarray(result.stored_as(storage))

        view = Buffer(output.shape, storage).whole
        self.builder.tasks.append(Callback(compute, [x.view for x in sources], view))
        return Bounded(view, low, high)


@functools.lru_cache(maxsize=64)
def _listed(formula: Callable[[Ints], Ints]) -> Callable[[Ints], list[Ints]]:
    return lambda values: [formula(values)]


def _bounded_constant(values: Integers) -> Bounded:
    """Give a constant one of a few bounds, so that layers share traces.

    A lone number keeps its sign and its order of magnitude, which bounds what is divided by it.
    """
    bits = max(-(-values.bits // 4) * 4, 20)
    bottom, top = capacity(values.storage)
    high = min((1 << (min(bits, WORD_BITS) if values.bits <= WORD_BITS else bits)) - 1, top)
    low = max(-(1 << values.bits if values.bits > top.bit_length() else high), bottom)
    if math.prod(values.shape) == 1 and (number := values.objects().item()) >= 0:
        low = number and 1 << (number.bit_length() - 1) // 8 * 8
        high = number if values.storage == _TRUTH else high
    return Bounded(Strided.of_constant(values.array), low, high)


@once_per_constant
def _transposed(matrix: Integers) -> Integers:
    """Its other axes have size 1."""
    return moves.transpose(moves.reshape(matrix.whole(), *matrix.shape[-2:]), 1, 0)
