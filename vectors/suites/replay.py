"""Runs a suite's node as a circuit without checks would: on any values, with any step replaced."""

import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.formats import WIDEST
from fixtensor.fixedpoint.hints import Division, division_parts, recorded_in
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.interpreter import meaning
from fixtensor.fixedpoint.program.recording import Recorder
from fixtensor.fixedpoint.program.steps import Step, Variable
from fixtensor.fixedpoint.scalar import fixed_format
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.views import Broadcast, Reshape, Slice, Transpose
from fixtensor.proofs.signals import HintPart, is_real_tensor, named_hints, named_values
from fixtensor.runtime.binding.bound_node import BoundNode, Value
from fixtensor.runtime.binding.conversions import is_fixed_tensor
from fixtensor.runtime.running.hinting import form_by_elements, inner_hints_of
from fixtensor.runtime.running.recording import is_symbolic, recorded
from fixtensor.runtime.running.trace import Trace
from fixtensor.runtime.sessions import Session, bound_graph_of, reloaded
from fixtensor.tensor.operands import integers
from fixtensor.tensor.tensor import Tensor

# Arrays of Python numbers by their sources, such as "a" and "op.remainder". A Fraction stands for
# that quotient in whichever prime field.
Numbers: TypeAlias = dict[str, Array]
# What takes the place of a step: a function of its operands.
Replacements: TypeAlias = Mapping[Variable, Callable[..., Array]]

_RING = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


class Outcome(NamedTuple):
    numbers: Numbers
    variables: Mapping[Variable, Array]
    passes_checks: bool = True


class NoOutcomeError(Exception):
    """A step has no meaning for the values that have reached it."""


def numbers_of(trace: Trace) -> Numbers:
    numbers = {}
    for source, value in named_values(trace).items():
        if isinstance(value, HintPart):
            numbers[source] = value.hint.values[value.name]
        elif is_real_tensor(value):
            numbers[source] = integers(value).objects()
    return numbers


class NodeProgram:
    """The steps of the node, and the variable behind each of its outputs and hints.

    `example` is a true run on finite inputs. If the node is opaque or constant, there are no steps.
    """

    def __init__(self, session: Session, example: Trace) -> None:
        self._arithmetic = session.arithmetic
        self._inputs: dict[Variable, str] = {}
        self.steps: Sequence[Step] = ()
        self.sources: dict[str, Variable] = {}
        self.inner_steps: dict[str, Step] = {}
        self._shapes = {source: x.shape for source, x in numbers_of(example).items()}

        def record(bound: BoundNode, arguments: Sequence[Value]) -> tuple[Value, ...]:
            if not bound.operator.is_lookup:
                self._record(bound, arguments, example)
            return bound.run(arguments)

        with using(session.arithmetic):
            bound_graph_of(session).run(example.inputs, record)

    def _record(self, bound: BoundNode, arguments: Sequence[Value], example: Trace) -> None:
        recorder, divisions, given = Recorder(), list[Division](), list(arguments)
        for position, name in enumerate(bound.node.inputs):
            if name in example.inputs and (form := form_by_elements(given[position])):
                given[position] = form.symbolic(recorder, name)
                self._inputs[recorder.variable_of(integers(given[position]))] = name
        with recorded_in(divisions):
            results = recorded(recorder, bound, given)
        if results is None or not any(map(is_symbolic, results)):
            return

        def note(source: str, values: Ints) -> None:
            held = Integers.of(values) if isinstance(values, int) else values
            self.sources[source] = recorder.variable_of(held)

        for name, result in zip(bound.node.outputs, results, strict=False):
            if is_symbolic(result):
                note(name, integers(result))
        ends, (node,) = list(self.sources.values()), example.nodes
        sources = {(part.hint, part.name): source for source, part in named_hints(node)}
        with recorder.node("hints"):
            for hint, division in zip(node.hints, divisions, strict=False):
                for part, values in division_parts(*division).items():
                    note(sources[hint, part], values)
            hinted = {self.sources[sources[x, "quotient"]] for x in node.hints[: len(divisions)]}
            for name, inner in inner_hints_of(recorder, ends, hinted) if node.inner_hints else ():
                self.inner_steps[name] = inner.step
                for part, values in zip(inner.names, inner.values, strict=True):
                    note(sources[node.inner_hints[name], part], values)
        self.steps = steps.needed_steps(recorder.steps, self.sources.values(), with_checks=True)

    def link(self, source: str, runs: Sequence[Outcome]) -> None:
        """Have a hint that the operator states by itself follow the step that always equals it."""
        for variable in (step.output for step in self.steps):
            if all(
                np.array_equal(x.variables[variable].flat, x.numbers[source].flat) for x in runs
            ):
                self.sources[source] = variable
                return

    def run(self, numbers: Numbers) -> Outcome:
        """Compute from the inputs among these numbers. Sources that no step makes are kept."""
        inputs = {variable: numbers[name] for variable, name in self._inputs.items()}
        return self._computed(numbers, inputs, self.steps, {})

    def rerun(self, true: Outcome, replacements: Replacements) -> Outcome:
        """Replace some steps of a run, and compute all that depends on them again."""
        changed, later = set(replacements), []
        for step in self.steps:
            if step.output in changed or not changed.isdisjoint(step.inputs):
                changed.add(step.output)
                later.append(step)
        return self._computed(true.numbers, dict(true.variables), later, replacements)

    def _computed(
        self,
        numbers: Numbers,
        variables: dict[Variable, Array],
        pending: Sequence[Step],
        replacements: Replacements,
    ) -> Outcome:
        passes_checks = True
        with using(self._arithmetic):
            for step in pending:
                operands = operands_of(step, variables)
                replacement = replacements.get(step.output)
                result = replacement(*operands) if replacement else unchecked(step, operands)
                result = variables[step.output] = np.asarray(result, object)
                if isinstance(check := step.operation, steps.Check):
                    passes_checks &= all(check.low <= x <= check.high for x in result.flat)
        made = {source: self._shaped(source, variables[x]) for source, x in self.sources.items()}
        return Outcome(numbers | made, variables, passes_checks)

    def _shaped(self, source: str, values: Array) -> Array:
        spread = np.empty(self._shapes[source], object)
        spread[...] = values.reshape(spread.shape) if values.size == spread.size else values
        return spread


def operands_of(step: Step, variables: Mapping[Variable, Array]) -> list[Array]:
    return [variables[x] if isinstance(x, Variable) else np.array(x, object) for x in step.inputs]


def unchecked(step: Step, operands: Sequence[Array]) -> Any:
    """A step's result, whatever bounds its operands break. Sums and products take fractions."""
    match step.operation:
        case steps.Check() | steps.Elementwise("narrow" | "store"):
            return operands[0]
        case steps.Elementwise(op) if op in _RING:
            return _RING[op](*operands)
        case steps.Elementwise("select") if _is_bit(step.inputs[0]):
            bit, if_true, if_false = operands
            return if_false + bit * (if_true - if_false)
        case Reshape() | Transpose() | Slice() | Broadcast():
            return step.operation(operands[0])
        case steps.Reduce("sum", tuple(axes)):
            return operands[0].sum(axes, keepdims=True)
        case steps.Join(axis):
            return np.concatenate(operands, axis)
        case steps.Round() if (operands[1] <= 0).any():
            raise NoOutcomeError
        case steps.Function():  # it has no rows beyond the bounds that were proved for it
            bounded = zip(operands, step.variables, strict=True)
            operands = [np.asarray(np.clip(x, v.low, v.high), object) for x, v in bounded]
    given = (
        _whole(values) if isinstance(x, Variable) else x
        for x, values in zip(step.inputs, operands, strict=True)
    )
    try:
        return meaning(step.operation)(*given).objects()
    except FixtensorError as error:
        raise NoOutcomeError from error


def _is_bit(operand: steps.Operand) -> bool:
    return isinstance(operand, Variable) and (operand.low, operand.high) == (0, 1)


def _whole(values: Array) -> Integers:
    """A comparison or a rounding of a fraction would depend on the field."""
    if any(x.denominator != 1 for x in values.flat):
        raise NoOutcomeError
    if any(isinstance(x, Fraction) for x in values.flat):
        values = np.vectorize(int, otypes=[object])(values)
    return Integers.of(values)


class WideSession:
    """The node with all the whole bits that a format can have, for what its program cannot tell."""

    def __init__(self, session: Session, example: Trace) -> None:
        self._wide = fixed_format(session.dtype.frac_bits, WIDEST)
        self._narrow, self._example = session, example
        self._session: Session | None = None

    def run(self, numbers: Numbers) -> Numbers:
        """The true numbers for the inputs among these."""
        try:
            if self._session is None:
                with warnings.catch_warnings(action="ignore"):  # the narrow one has given them
                    self._session = reloaded(self._narrow, self._wide, self._narrow.arithmetic)
            feed = {
                name: Tensor.from_raw(numbers[name], self._wide if is_fixed_tensor(x) else x.dtype)
                for name, x in self._example.inputs.items()
            }
            return numbers_of(self._session.trace(feed))
        except FixtensorError as error:
            raise NoOutcomeError from error
