"""Turns each step of a simplified program into statements, as wide as its proved range needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.arithmetic import Rounding, is_to_nearest
from fixtensor.fixedpoint.errors import DomainError, UnsupportedError, located
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Operand, Step, Variable
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.window import Window
from fixtensor.proofs.bounds.model_program import Held
from fixtensor.proofs.bounds.proof import DANGERS, Range
from fixtensor.proofs.circuits import gadgets
from fixtensor.proofs.circuits.builder import ONE, Builder, bit_lengths, signed_widths
from fixtensor.proofs.circuits.functions.choice import Chooser
from fixtensor.proofs.circuits.functions.rewrites import UndecidedError
from fixtensor.proofs.circuits.languages.loops import is_separable
from fixtensor.proofs.circuits.statements import Linear, Netlist
from fixtensor.proofs.fields import Field
from fixtensor.proofs.ranges.analysis import Finding
from fixtensor.proofs.ranges.intervals import Interval, is_anywhere

INPUTS, _OUTPUTS = "inputs", "outputs"
_MOST_TERMS = 4  # a longer sum gets a wire, so that lines stay short


def lowered(
    inputs: Mapping[str, Held],
    findings: Sequence[Finding],
    outputs: Mapping[str, Held],
    known: Mapping[Variable, Interval],
    field: Field,
    chooser: Chooser,
) -> Netlist:
    lowering = _Lowering(known, field, chooser)
    given = {name: lowering.input(variable) for name, (variable, _) in inputs.items()}
    for step, _, danger in findings:
        with located(step.output.node):
            if danger and not isinstance(step.operation, steps.Check):
                raise DomainError(f"{DANGERS[danger]}; clip it first, or narrow the inputs' range")
            lowering.lower(step)
    results = {name: lowering.output(name, variable) for name, (variable, _) in outputs.items()}
    blocks = [block for block in lowering.make.blocks if block.statements]
    formats = {name: fixed for name, (_, fixed) in {**inputs, **outputs}.items() if fixed}
    return Netlist(given, blocks, results, formats)


def needed_findings(findings: Sequence[Finding], outputs: set[Operand]) -> list[Finding]:
    """Keep the findings of steps that can fail, or that lead to one of those or an output. A step
    whose result is the same for the whole box is a constant, and needs nothing."""
    needed, kept = set(outputs), []
    for finding in reversed(findings):
        step, (low, high), danger = finding
        if danger or (step.output in needed and is_anywhere(low != high)):
            needed.update(step.inputs)
            kept.append(finding)
    return kept[::-1]


class _Lowering:
    def __init__(self, known: Mapping[Variable, Interval], field: Field, chooser: Chooser) -> None:
        self.make, self._known, self._chooser = Builder(field, chooser.prices), known, chooser
        self._values: dict[Variable, Linear] = {}
        self._signs: dict[Linear, Linear] = {}
        """1 where a value is positive and 0 where it is negative; at zero, perhaps either."""
        self._strict: set[Linear] = set()
        """The values whose sign is 1 at zero."""
        self._extremes: dict[tuple[Linear, Linear], tuple[bool, Linear]] = {}

    def input(self, variable: Variable) -> Linear:
        self.make.enter(INPUTS)
        self._announce(variable, "box", "the box, which every range below rests on")
        with located(f"input {variable.name!r}"):
            self._check_fits(variable)
            value = self._values[variable] = self.make.fresh(variable.shape)
            self.make.confine(value, *self._ends(variable))
        return value

    def output(self, name: str, variable: Variable) -> Linear:
        self.make.enter(_OUTPUTS)
        self.make.label, self.make.comment = name, ""
        return self.make.stored(self._value(variable))

    def lower(self, step: Step) -> None:
        self.make.enter(step.output.node)
        for variable in (*step.inputs, step.output):
            self._check_fits(variable)
        self._announce(step.output, _wire_name(step), _reason(step))
        value = self._result(step)
        if value.shape != step.output.shape:
            value = value.spread(step.output.shape)
        is_named = step.output.name and not value.is_plain
        if len(value.terms) > _MOST_TERMS or is_named or self._rests_on_guarantee(step):
            value = self._keeping_sign(value, self.make.stored(value))
        self._values[step.output] = value

    def _rests_on_guarantee(self, step: Step) -> bool:
        """Whether a step only narrows a range. A wire of its own then carries the argument."""
        match step:
            case Step(steps.Elementwise("narrow"), (Variable() as x,), output):
                (low, high), (least, most) = self._known[output], self._known[x]
                return is_anywhere((low > least) | (high < most))
        return False

    def _keeping_sign(self, old: Linear, new: Linear) -> Linear:
        if old in self._signs:
            self._signs[new] = self._signs[old]
        if old in self._strict:
            self._strict.add(new)
        return new

    def _announce(self, variable: Variable, wire_name: str, reason: str) -> None:
        reach = Range(*self._known[variable].ends(), variable.scale)
        self.make.label = variable.name or wire_name
        real = f", that is {reach}" if reach.scale > 1 else ""
        self.make.comment = f"In [{reach.low}, {reach.high}]{real}: {reason}."

    def _check_fits(self, operand: Operand) -> None:
        """With room for the difference of two."""
        ends = (operand,) if isinstance(operand, int) else self._known[operand].ends()
        if (difference := 2 * max(map(abs, ends))) > self.make.field.largest:
            raise self.make.field.wrap_error("a sum", difference)

    def _ends(self, operand: Operand) -> tuple[Array, Array]:
        if isinstance(operand, int):
            return np.array(operand, object), np.array(operand, object)
        low, high = self._known[operand]
        return low.objects(), high.objects()

    def _value(self, operand: Operand, label: str = "constant") -> Linear:
        if isinstance(operand, int):
            return Linear((), (), operand)
        if operand not in self._values:
            self._values[operand] = Linear.constant(self._ends(operand)[0], operand.name or label)
        return self._values[operand]

    def _result(self, step: Step) -> Linear:
        label = "weights" if isinstance(step.operation, steps.Contract) else "constant"
        make, values = self.make, [self._value(x, label) for x in step.inputs]
        match step.operation, values:
            case steps.Elementwise(), _:
                return self._elementwise(step, values)
            case steps.Round(rounding), _:
                return self._rounded(step, rounding)
            case steps.Check(), [x]:
                make.confine(x, *self._ends(step.output))
                return x
            case steps.Function(), [x]:
                return self._chooser.method(step).write(make, x, *self._ends(step.output))
            case steps.Contract(None), [a, b]:
                return self._matrix_product(a, b).moved(views.Reshape(step.output.shape))
            case steps.Contract(Window() as window, groups), [images, filters]:
                sums = self._convolution(images, filters, window, groups)
                return sums.moved(views.Reshape(step.output.shape))
            case steps.Reduce("sum", over), [x]:
                axes = over.tap_axes if isinstance(over, Window) else over
                terms = self._taps(x, over) if isinstance(over, Window) else x
                last = terms.moved(lambda array: np.moveaxis(array, axes, range(-len(axes), 0)))
                return make.total(last, ONE, len(axes)).moved(views.Reshape(step.output.shape))
            case steps.Gather(axis), [x, _]:
                indices = self._ends(step.inputs[1])[0].astype(np.intp)
                return x.moved(lambda array: np.asarray(array.take(indices, axis)))
            case steps.Join(axis), _:
                return make.joined(values, axis)
            case views.Pad() as pad, [x]:
                return make.padded(x, pad)
            case views.Taps(window), [x]:
                return self._taps(x, window)
            case views.Reshape() as view, [x]:
                moved = x.moved(view)
                is_regular = all(is_separable(term.positions) for term in moved.terms)
                return moved if is_regular else make.stored(x).moved(view)
            case views.Transpose() | views.Slice() | views.Broadcast() as view, [x]:
                return x.moved(view)
            case steps.Function(), _:
                raise UnsupportedError("no circuit is known for a function of several values")
        raise AssertionError(f"{step.operation} has no gadget, and was not simplified away")

    def _elementwise(self, step: Step, values: list[Linear]) -> Linear:
        assert isinstance(step.operation, steps.Elementwise)
        make, op = self.make, step.operation.op
        are_bits = all(
            low.min() >= 0 and high.max() <= 1 for low, high in map(self._ends, step.inputs)
        )
        match op, values:
            case "narrow" | "store", [x]:
                return x
            case "add", [a, b]:
                low, high = self._ends(step.inputs[1])
                total = a + b
                if (
                    a in self._strict
                    and a.shape == total.shape
                    and low.min() >= 0
                    and high.max() <= 1
                ):
                    self._signs[total] = self._signs[a]
                return total
            case "sub", [a, b]:
                return a - b
            case "mul", [a, b]:
                return make.product(a, b)
            case "shl", [a, b] if b.is_constant:
                powers = np.asarray(1 << self._ends(step.inputs[1])[0], object)
                return make.product(a, Linear.constant(powers))
            case "and", [a, b] if are_bits:
                return make.product(a, b)
            case "or" | "xor", [a, b] if are_bits:
                return make.product(a * (-1 if op == "or" else -2), b, a + b)
            case "compare", _:
                return self._compared(step.operation.detail, *step.inputs)
            case "select", [condition, a, b]:
                low, high = self._ends(step.inputs[0])
                if low.min() < 0 or high.max() > 1:
                    condition = self._compared("!=", step.inputs[0], 0)
                return make.product(condition, a - b, b)
            case "abs", [x]:
                return make.product(self._sign(step.inputs[0]) * 2 - 1, x)
            case "min" | "max", _:
                return self._extreme(op == "max", *step.inputs)
            case "isqrt", [x]:
                widths = bit_lengths(self._ends(step.output)[1])
                return make.apply(gadgets.ROOT, [widths + 1], x)[0]
        raise UnsupportedError(f"no circuit is known for its step {op!r} on these values")

    def _gap(self, a: Operand, b: Operand) -> tuple[Any, Any]:
        (a_low, a_high), (b_low, b_high) = self._ends(a), self._ends(b)
        return a_low - b_high, a_high - b_low

    def _compared(self, relation: str, a: Operand, b: Operand) -> Linear:
        if relation in ("<=", ">"):
            a, b = b, a
        difference = self._value(a) - self._value(b)
        if relation in ("==", "!="):
            (answer,) = self.make.apply(gadgets.IS_ZERO, [], difference)
        else:
            (answer,) = self.make.apply(
                gadgets.NON_NEGATIVE, [signed_widths(*self._gap(a, b))], difference
            )
            if a != 0 == b:
                self._signs[self._value(a)] = answer
        return answer if relation in ("==", ">=", "<=") else 1 - answer

    def _sign(self, operand: Operand) -> Linear:
        low, high = self._ends(operand)
        if low.min() >= 0 or high.max() <= 0:
            return Linear((), (), int(low.min() >= 0))
        return self._signs.get(self._value(operand)) or self._compared(">=", operand, 0)

    def _extreme(self, is_max: bool, first: Operand, second: Operand) -> Linear:
        a, b, (low, high) = self._value(first), self._value(second), self._gap(first, second)
        if np.min(low) >= 0 or np.max(high) <= 0:
            return a if (np.min(low) >= 0) == is_max else b
        if a in self._signs and not (b.terms or b.offset):
            return self.make.product(self._signs[a] if is_max else 1 - self._signs[a], a)
        if (a, b) not in self._extremes:
            gadget = gadgets.LARGER if is_max else gadgets.SMALLER
            self._extremes[a, b] = (
                is_max,
                self.make.apply(gadget, [signed_widths(low, high)], a, b)[0],
            )
        was_max, extreme = self._extremes[a, b]
        return extreme if was_max == is_max else self.make.stored(a + b - extreme)

    def _rounded(self, step: Step, rounding: Rounding) -> Linear:
        numerator, divisor = map(self._value, step.inputs)
        widths = signed_widths(*gadgets.bounded_part(rounding, *self._ends(step.output)))
        if not divisor.terms and divisor.offset == 1:
            return numerator
        if not divisor.terms and divisor.offset.bit_count() == 1:
            shift = divisor.offset.bit_length() - 1
            numerator = numerator.spread(step.output.shape)
            quotient, sign = self.make.apply(gadgets.RESCALES[rounding], [shift, widths], numerator)
        else:
            shift_bits = bit_lengths(
                self._ends(step.inputs[1])[1] * (1 + is_to_nearest(rounding)) - 1
            )
            gadget = gadgets.DIVIDES[rounding]
            quotient, sign = self.make.apply(gadget, [shift_bits, widths], numerator, divisor)
        self._signs[quotient] = sign
        if rounding in gadgets.SHIFTABLE:
            self._strict.add(quotient)
        return quotient

    def _matrix_product(self, a: Linear, b: Linear) -> Linear:
        rows = a.moved(lambda array: np.atleast_2d(array)[..., None, :])
        columns = b.moved(lambda array: array[:, None] if array.ndim == 1 else array)
        return self.make.total(rows, columns.moved(lambda array: array.mT[..., None, :, :]), 1)

    def _convolution(self, images: Linear, filters: Linear, window: Window, groups: int) -> Linear:
        """The nest is (batch, group, filter, *outputs), and then (channel, *kernel)."""
        spatial, depth = len(window.kernel), filters.shape[1]

        def patches(taps: Array) -> Array:
            grouped = taps.reshape(len(taps), groups, 1, depth, *taps.shape[2:])
            return np.moveaxis(grouped, range(3, 4 + spatial), range(-1 - spatial, 0))

        kernels = views.Reshape((groups, -1, *[1] * spatial, depth, *window.kernel))
        taps = self._taps(images, window)
        return self.make.total(taps.moved(patches), filters.moved(kernels), 1 + spatial)

    def _taps(self, x: Linear, window: Window) -> Linear:
        unpadded = Window(
            window.kernel, window.strides, window.dilations, ((0, 0),) * len(window.pads)
        )
        return self.make.padded(x, views.Pad(window.pads)).moved(unpadded.taps)


def _wire_name(step: Step) -> str:
    """Name a step's wire, where the model does not. Users' witnesses hold these names."""
    match step.operation:
        case steps.Round():
            return "quotient"
        case steps.Check():
            return "check"
        case steps.Function(name):
            return name
        case steps.Contract() | steps.Reduce():
            return "sums"
        case steps.Elementwise("compare"):
            return "comparison"
        case steps.Elementwise("select"):
            return "choice"
        case steps.Elementwise(op) if op in _RESULTS:
            return _RESULTS[op]
    return "values"


def _reason(step: Step) -> str:
    """Say why a step's range holds, for the comment above its statements."""
    if step.output.guarantee:
        return f"by a guarantee, and not by its operands' ends alone: {step.output.guarantee}"
    match step.operation:
        case steps.Round(rounding):
            return f"the quotient of the ends of its operands, rounded {rounding}"
        case steps.Check(error=error) if error is UndecidedError:
            return "both ends of the function's enclosure round alike, so its exact value does too"
        case steps.Check():
            return "a check, since this range is not proved; a run outside it fails too"
        case steps.Function(name):
            return f"the {name} of the ends of its argument, and of any turn between them"
        case steps.Contract() | steps.Reduce():
            return "the sums with every term at its least, and at its most"
        case steps.Elementwise("compare"):
            return "a comparison, as wide as the difference of its operands"
        case steps.Elementwise("select"):
            return "the choice of one of two values, each as it can be where it is chosen"
        case steps.Elementwise(op) if op in _RESULTS:
            return f"the {_RESULTS[op]} at the ends of its operands"
    return "the values that it was given"


_RESULTS = {
    "add": "sum",
    "sub": "difference",
    "mul": "product",
    "max": "maximum",
    "min": "minimum",
    "abs": "magnitude",
    "isqrt": "root",
}
