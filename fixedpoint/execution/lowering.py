"""Turns a program's units into the tasks of a tape. A step with no kernel calls back to Python."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.compiler.settings import is_portable
from fixtensor.fixedpoint.compiler.storage import capacity
from fixtensor.fixedpoint.errors import RangeError
from fixtensor.fixedpoint.execution.guesses import FACTOR, FEWEST_BITS, WORD_BITS, Guesses
from fixtensor.fixedpoint.execution.interpreter import meaning
from fixtensor.fixedpoint.execution.units import Line, Lines, Pass, units_of
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.native.exits import FaultError
from fixtensor.fixedpoint.native.places import Buffer, Held, Place
from fixtensor.fixedpoint.native.products import planning as products
from fixtensor.fixedpoint.native.tape import Tape
from fixtensor.fixedpoint.native.tasks import PythonTask
from fixtensor.fixedpoint.native.worklist import MOST_TAPS, Worklist, storage_of
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Operand, Program, Step, Variable
from fixtensor.fixedpoint.shapes import Array, DType
from fixtensor.fixedpoint.window import Window

_TRUTH, _WORD = np.dtype(bool), np.dtype(np.int32)


class _Entrance(NamedTuple):
    storage: DType
    bits: float
    """The most that were guessed."""
    kind: Hashable


class Lowered:
    def __init__(self, program: Program, guesses: Guesses) -> None:
        constants, units = units_of(program)
        lowering = _Lowering(constants, guesses)
        self._entrances = list(map(lowering.entrance, program.inputs))
        for unit in units:
            lowering.add_pass(unit) if isinstance(unit, Pass) else lowering.add_step(unit)
        inputs = [lowering.held(variable).place for variable in program.inputs]
        outputs = [lowering.held(x) for x in program.outputs if x not in constants]
        self.tape = Tape(lowering.work.tasks, inputs, [output.place for output in outputs])
        self._bits = [output.largest.bit_length() for output in outputs]
        self._constants = [
            (i, constants[x]) for i, x in enumerate(program.outputs) if x in constants
        ]

    def run(self, inputs: Sequence[Integers]) -> list[Integers]:
        arrays = []
        for values, (storage, bits, kind) in zip(inputs, self._entrances, strict=True):
            if values.bits > bits and Integers.measured(values.array).bits > bits:
                raise FaultError(kind)
            arrays.append(np.ascontiguousarray(values.stored_as(storage)))
        return self.results_for(arrays)

    def results_for(self, arrays: Sequence[Array]) -> list[Integers]:
        """Their bytes must be as `run` would make them."""
        # Beyond a word, only a measured bound tells users of the result that it is finite.
        results = [
            Integers(array, bits) if bits <= WORD_BITS else Integers.measured(array)
            for array, bits in zip(self.tape.run(arrays), self._bits, strict=True)
        ]
        for position, constant in self._constants:
            results.insert(position, constant)
        return results


class _Lowering:
    def __init__(self, constants: dict[Operand, Integers], guesses: Guesses) -> None:
        self.work, self._constants, self._guesses = Worklist(), constants, guesses
        self._held: dict[Operand, Held] = {}

    def held(self, operand: Operand) -> Held:
        if operand not in self._held:
            self._held[operand] = _held_constant(self._constants[operand])
        return self._held[operand]

    def entrance(self, variable: Variable) -> _Entrance:
        kind, proved = ("input", variable.name), (variable.low, variable.high)
        storage: DType
        if proved == capacity(_WORD):
            storage, (low, high) = _WORD, proved
        else:
            low, high = self._guesses.interval(kind, variable, *proved)
            storage = _TRUTH if proved == (0, 1) else storage_of(low, high, [])
        held = self._held[variable] = Held(Buffer(variable.shape, storage).whole, low, high)
        return _Entrance(
            storage, math.inf if (low, high) == proved else held.largest.bit_length(), kind
        )

    def add_pass(self, unit: Pass) -> None:
        kind = tuple(getattr(x, "op", type(x).__name__) for x, _ in unit.formula.lines)
        lines = list(unit.formula.lines)
        for position, (check, _, output) in enumerate(unit.steps):
            if isinstance(check, steps.Check):
                interval = self._guesses.interval(kind, output, check.low, check.high)
                lines[position] = lines[position]._replace(
                    operation=steps.Check(*interval, check.error)
                )
        label = None if tuple(lines) == unit.formula.lines else kind

        # The bounds of inputs are rounded up here, so those that were recorded can be tighter.
        outputs = list(unit.formula.outputs)
        for number, output in enumerate(unit.outputs):
            last = lines[outputs[number] - len(unit.inputs)].operation
            if output.high - output.low > 1 and getattr(last, "op", "") != "store":
                limit = (
                    1 << max(output.low.bit_length(), output.high.bit_length(), FEWEST_BITS)
                ) - 1
                lines.append(
                    Line(steps.Elementwise("narrow", (-limit, limit)), ((outputs[number],),))
                )
                outputs[number] = len(unit.inputs) + len(lines) - 1

        formula, inputs = Lines(tuple(lines), tuple(outputs)), list(map(self.held, unit.inputs))
        results = self.work.elementwise(formula, inputs, unit.outputs[0].shape, label)
        self._held.update(zip(unit.outputs, results, strict=True))

    def add_step(self, step: Step) -> None:
        parts = () if isinstance(step.operation, steps.Join) else step.inputs
        is_empty = any(0 in x.shape for x in (*parts, step.output) if isinstance(x, Variable))
        self._held[step.output] = (None if is_empty else self._native(step)) or self._in_python(
            step
        )

    def _native(self, step: Step) -> Held | None:
        work, shape = self.work, step.output.shape
        match step.operation:
            case steps.Gather() | steps.Function(formula=None):
                return None
            case steps.Contract(window, groups):
                return self._convolution(step, window, groups) if window else self._product(step)
            case steps.Join(axis):
                return work.joined(list(map(self.held, step.inputs)), axis, shape)
        x = self.held(step.inputs[0])
        match step.operation:
            case steps.Function(formula=formula):
                return work.elementwise(_listed(formula, is_portable()), [x], shape)[0]
            case steps.Reduce("sum" | "min" | "max" as how, Window() as window):
                parts = window.separated if math.prod(window.kernel) > 9 else [window]
                if any(math.prod(part.kernel) > MOST_TAPS for part in parts):
                    return None
                for part in parts:
                    x = work.pooled(how, x, part)
                return x
            case steps.Reduce("sum" | "min" | "max" as how, tuple(axes)):
                return work.reduced(how, x, axes)
            case views.Reshape():
                return work.reshaped(x, shape)
            case views.Transpose(order):
                return x.at(x.place.transposed(order))
            case views.Slice(index):
                return x.at(x.place.sliced(index))
            case views.Broadcast():
                return x.at(x.place.broadcast(shape))
            case views.Pad(widths):
                return work.padded(x, widths)
            case views.Taps(window):
                x = work.padded(x, window.pads)
                return x.at(x.place.taps(window))
        return None

    def _product(self, step: Step) -> Held | None:
        left, right = (x for x in step.inputs if isinstance(x, Variable))
        if left in self._constants:
            return None
        b: Held | Integers
        if len(right.shape) == 2 and right in self._constants:
            a, b = self.held(left), self._constants[right]
        else:
            a, b = self._factor(left), self._factor(right)
            b = b.at(b.place.sliced((..., None))) if len(b.shape) == 1 else b
        sums = products.matrix_product(self.work, a.at(a.place.with_rank(max(len(a.shape), 2))), b)
        return sums and self.work.reshaped(sums, step.output.shape)

    def _factor(self, variable: Variable) -> Held:
        """An operand of a product in which both vary."""
        x = self.held(variable)
        low, high = self._guesses.factor_interval(variable, x.low, x.high)
        if (low, high) == (x.low, x.high):
            return x
        guard = Lines((Line(steps.Check(low, high, RangeError), ((0,),)),), (1,))
        return self.work.elementwise(guard, [x], x.shape, FACTOR)[0]

    def _convolution(self, step: Step, window: Window, groups: int) -> Held | None:
        images, filters = step.inputs
        x = self.held(images)
        if groups == x.shape[1] == step.output.shape[1]:
            return products.depthwise_convolution(self.work, x, self.held(filters), window)
        if groups == 1 and filters in self._constants:
            return products.convolution(self.work, x, self._constants[filters], window)
        return None

    def _in_python(self, step: Step) -> Held:
        function, output = meaning(step.operation), step.output
        known = [self._constants.get(operand) for operand in step.inputs]
        sources = [
            self.held(x) for x, value in zip(step.inputs, known, strict=True) if value is None
        ]
        low, high, picked_from = output.low, output.high, []
        if isinstance(step.operation, steps.Contract):
            a, b = (
                self.held(x) if c is None else c for x, c in zip(step.inputs, known, strict=True)
            )
            terms = math.prod(b.shape[1:]) if step.operation.window else a.shape[-1]
            low, high = -(limit := terms * a.largest * b.largest), limit
        elif isinstance(step.operation, steps.Gather) and known[0] is None:
            picked_from = sources[:1]
            low, high = sources[0].low, sources[0].high
        is_truth = (low, high) == (0, 1) and not isinstance(step.operation, steps.Reduce)
        storage = _TRUTH if is_truth else storage_of(low, high, picked_from)

        def compute(*arrays: Array) -> Array:
            given = map(Integers.measured, arrays)
            result = function(*[next(given) if value is None else value for value in known])
            return np.ascontiguousarray(result.stored_as(storage))

        place = Buffer(output.shape, storage).whole
        self.work.tasks.append(PythonTask(compute, [x.place for x in sources], place))
        return Held(place, low, high)


@functools.lru_cache(maxsize=64)
def _listed(formula: Callable[[Ints], Ints], build: bool) -> Callable[[Ints], list[Ints]]:
    """One for each build, since a trace keeps the table that its build has filled."""
    return lambda values: [formula(values)]


def _held_constant(values: Integers) -> Held:
    """Its bound is one of a few, so that layers share traces. A lone number keeps its sign and
    its order of magnitude, which bounds what is divided by it."""
    bits = max(-(-values.bits // 4) * 4, 20)
    bottom, top = capacity(values.storage)
    high = min((1 << (min(bits, WORD_BITS) if values.bits <= WORD_BITS else bits)) - 1, top)
    low = max(-(1 << values.bits if values.bits > top.bit_length() else high), bottom)
    if math.prod(values.shape) == 1 and (number := values.objects().item()) >= 0:
        low = number and 1 << (number.bit_length() - 1) // 8 * 8
        high = number if values.storage == _TRUTH else high
    return Held(Place.of_constant(values.array), low, high)
