"""Where each hint sits in a node: which lies can be told there, and what follows from one."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fixtensor.fixedpoint.hints import Hint
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Step, Variable
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.window import Window
from fixtensor.ops.facts import hints as rules
from fixtensor.ops.registry import Operator
from fixtensor.proofs.signals import named_hints
from fixtensor.runtime.running.trace import NodeTrace
from fixtensor.vectors.suites import lies
from fixtensor.vectors.suites.lies import Lie
from fixtensor.vectors.suites.probes import tested_positions
from fixtensor.vectors.suites.replay import NodeProgram, Outcome, operands_of, unchecked

_RESULT_PARTS = {"division": "quotient", "lookup": "output", "root": "root"}
_DECISIONS = "compare", "min", "max", "abs"


def with_element(values: Array, position: int, element: Any) -> Array:
    changed = values.copy()
    changed.flat[position] = element
    return changed


@dataclass(frozen=True)
class Site(ABC):
    """One hint of the node. A position counts its elements in row-major order."""

    name: str
    kind: str
    sources: Mapping[str, str]
    """The source of each part."""
    program: NodeProgram
    runs: Sequence[Outcome]

    @property
    def size(self) -> int:
        return self.runs[0].numbers[next(iter(self.sources.values()))].size

    def parts(self, run: Outcome, position: int) -> dict[str, int]:
        return {part: run.numbers[source].flat[position] for part, source in self.sources.items()}

    def lies(self, run: Outcome, position: int) -> Iterator[Lie]:
        true = self.parts(run, position)
        if self.kind == "lookup":
            return lies.about_lookup(true, [self.parts(x, position) for x in self.runs])
        return lies.about_root(true) if self.kind == "root" else lies.about_division(true)

    def told(self, run: Outcome, position: int, lie: Lie) -> Outcome:
        """The run with this lie, and with all that follows from it."""
        parts = {part: run.numbers[source] for part, source in self.sources.items()}
        parts |= {part: with_element(parts[part], position, x) for part, x in lie.parts.items()}
        outcome = self._following(run, position, parts)
        claims = {self.sources[part]: values for part, values in parts.items()}
        return outcome._replace(numbers=outcome.numbers | claims)

    @abstractmethod
    def _following(self, run: Outcome, position: int, parts: Mapping[str, Array]) -> Outcome: ...


@dataclass(frozen=True)
class _StepResult(Site):
    """A part of the hint is a variable of the program."""

    variable: Variable
    part: str

    def _following(self, run: Outcome, position: int, parts: Mapping[str, Array]) -> Outcome:
        result = parts[self.part].reshape(self.variable.shape)
        return self.program.rerun(run, {self.variable: lambda *_: result})


@dataclass(frozen=True)
class _Extreme(_StepResult):
    step: Step

    def lies(self, run: Outcome, position: int) -> Iterator[Lie]:
        reduction, (values,) = self.step.operation, operands_of(self.step, run.variables)
        assert isinstance(reduction, steps.Reduce)
        row, is_inside = (
            _rows_of_terms(x, reduction.over)[position] for x in (values, np.ones(values.shape))
        )
        terms = {index: row[index] for index in np.flatnonzero(is_inside).tolist()}
        direction = 1 if reduction.how.endswith("max") else -1
        true = self.parts(run, position)
        if true["index"] in tested_positions(len(row)):
            yield from lies.about_extreme(true, terms, len(row), direction)


def _rows_of_terms(values: Array, over: Sequence[int] | Window) -> Array:
    if isinstance(over, Window):
        values, over = over.taps(values), range(values.ndim - len(over.kernel), values.ndim)
    count = math.prod(values.shape[axis] for axis in over)
    return np.moveaxis(values, over, range(-len(over), 0)).reshape(-1, count)


@dataclass(frozen=True)
class _Sign(Site):
    """The steps that go by a sign decide as they would on stand-ins that have the false one."""

    deciding: Sequence[Step]

    @abstractmethod
    def _sides(self, run: Outcome) -> tuple[Array, ...]: ...

    @abstractmethod
    def _on_stand_ins(self, run: Outcome, position: int, sign: int) -> Outcome: ...

    def lies(self, run: Outcome, position: int) -> Iterator[Lie]:
        left, right = self._sides(run)
        return lies.about_sign(left.flat[position] - right.flat[position])

    def _following(self, run: Outcome, position: int, parts: Mapping[str, Array]) -> Outcome:
        is_negative, is_zero = (parts[x].flat[position] for x in ("is_negative", "is_zero"))
        if is_negative in (0, 1):
            return self._on_stand_ins(run, position, 0 if is_zero else 1 - 2 * is_negative)
        # A selection is linear in its bit, so this one lies as far from the truth as the flipped
        # bit does, on the other side.
        flipped = self._on_stand_ins(run, position, 1 if is_negative > 1 else -1).variables
        mirrored = {
            x: functools.partial(_constant, 2 * run.variables[x] - flipped[x])
            for x in (step.output for step in self.deciding)
        }
        return self.program.rerun(run, mirrored)


def _constant(values: Array, *_: Array) -> Array:
    return values


def _is_deciding(step: Step) -> bool:
    return isinstance(step.operation, steps.Elementwise) and step.operation.op in _DECISIONS


def _decided_on(step: Step, stand_ins: Sequence[Array], *operands: Array) -> Array:
    """The result of a step that compares the stand-ins, and then selects among its operands."""
    assert isinstance(step.operation, steps.Elementwise)
    match step.operation.op:
        case "abs":
            return np.where(stand_ins[0] < 0, np.asarray(-operands[0], object), operands[0])
        case "min":
            return np.where(stand_ins[0] < stand_ins[1], *operands)
        case "max":
            return np.where(stand_ins[0] < stand_ins[1], *operands[::-1])
    return np.asarray(unchecked(step, stand_ins))


def _compared(operands: Sequence[Array], shape: Sequence[int]) -> tuple[Array, ...]:
    """Both sides of a comparison. A lone operand is compared with zero."""
    return tuple(np.broadcast_to(x, shape) for x in (*operands, np.array(0, object))[:2])


def sides_of(comparison: Step, run: Outcome) -> tuple[Array, ...]:
    return _compared(operands_of(comparison, run.variables), comparison.output.shape)


class _InnerSign(_Sign):
    def _sides(self, run: Outcome) -> tuple[Array, ...]:
        return sides_of(self.deciding[0], run)

    def _on_stand_ins(self, run: Outcome, position: int, sign: int) -> Outcome:
        (step,), (left, right) = self.deciding, self._sides(run)
        stand_ins = with_element(left, position, right.flat[position] + sign), right
        return self.program.rerun(
            run, {step.output: functools.partial(_decided_on, step, stand_ins)}
        )


@dataclass(frozen=True)
class _InputSign(_Sign):
    """The operator's own hint, of its first input or of the difference of two."""

    inputs: Sequence[str]

    def _sides(self, run: Outcome) -> tuple[Array, ...]:
        shape = run.numbers[self.sources["is_zero"]].shape
        return _compared([run.numbers[name] for name in self.inputs], shape)

    def _on_stand_ins(self, run: Outcome, position: int, sign: int) -> Outcome:
        left, right = self._sides(run)
        # Two units, since a step may compare with 1 or -1 where it means zero.
        moved = with_element(left, position, right.flat[position] + 2 * sign)
        other = self.program.run(run.numbers | {self.inputs[0]: moved})
        if not sign:  # then the prover need not read the input at all
            return other._replace(numbers=other.numbers | {x: run.numbers[x] for x in self.inputs})
        decisions = {
            step.output: functools.partial(_decided_on, step, operands_of(step, other.variables))
            for step in self.deciding
        }
        return self.program.rerun(run, decisions)


_OutputRule = Callable[[Mapping[str, Array], Mapping[str, Array]], Any]

# How an output can follow from the parts of a hint that is no step, and from the run's numbers.
_OUTPUT_RULES: dict[str, tuple[_OutputRule, ...]] = {
    "lookup": (lambda parts, _: parts["output"],),
    "division": (
        lambda parts, _: parts["quotient"],
        lambda parts, _: parts["quotient"] * parts["divisor"],
        # The result of a Mod: its hint has the positive divisor |b|.
        lambda parts, numbers: parts["remainder"] * np.sign(numbers.get("b", 1)),
    ),
}


@dataclass(frozen=True)
class _DirectResult(Site):
    """An output follows from the hint alone."""

    output: str
    rule: _OutputRule

    def _following(self, run: Outcome, position: int, parts: Mapping[str, Array]) -> Outcome:
        result = np.asarray(self.rule(parts, run.numbers), object)
        shape = run.numbers[self.output].shape
        return run._replace(numbers=run.numbers | {self.output: result.reshape(shape)})

    def holds(self, run: Outcome) -> bool:
        parts = {part: run.numbers[source] for part, source in self.sources.items()}
        try:
            result = self.rule(parts, run.numbers)
        except ValueError:  # the shapes do not broadcast
            return False
        return np.array_equal(np.ravel(result), run.numbers[self.output].ravel())


def hint_sites(
    operator: Operator, node: NodeTrace, program: NodeProgram, runs: Sequence[Outcome]
) -> Iterator[Site]:
    """A bias and a line have no site: a circuit may well take them as its weights."""
    named = list(named_hints(node))

    def common(
        hint: Hint, name: str
    ) -> tuple[str, str, dict[str, str], NodeProgram, Sequence[Outcome]]:
        sources = {part.name: source for source, part in named if part.hint is hint}
        return name, hint.kind, sources, program, runs

    for name, step in program.inner_steps.items():
        hint = node.inner_hints[name]
        if hint.kind == "sign":
            yield _InnerSign(*common(hint, repr(name)), [step])
        elif isinstance(step.operation, steps.Reduce):
            part = "index" if step.operation.how.startswith("arg") else "value"
            yield _Extreme(*common(hint, repr(name)), step.output, part, step)
        else:
            yield _StepResult(*common(hint, repr(name)), step.output, _RESULT_PARTS[hint.kind])

    for number, hint in enumerate(node.hints):
        shared = common(hint, f"hint {number}" if len(node.hints) > 1 else f"the {hint.kind}")
        if hint.kind == "sign" and program.steps:
            inputs = list(node.inputs)[: 2 if operator.hints is rules.sign_of_difference else 1]
            yield _InputSign(*shared, list(filter(_is_deciding, program.steps)), inputs)
        elif quotient := program.sources.get(shared[2].get("quotient", "")):
            yield _StepResult(*shared, quotient, "quotient")
        else:
            candidates = (
                _DirectResult(*shared, output, rule)
                for rule in _OUTPUT_RULES.get(hint.kind, ())
                for output in node.outputs
                if output in runs[0].numbers
            )
            if site := next((x for x in candidates if all(map(x.holds, runs))), None):
                yield site
