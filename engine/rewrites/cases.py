"""Follows values through the two or three cases of a truth value or a sign, which is their *key*.

A mask's infinities are put among the scores by one operator, and picked out again by the next. In
each case of the mask's sign, every such step is a number or an earlier variable. So the scores stay
as short as they were, and the mask is read only as truth values.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.formulas.symbol import Symbol
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.interpreter import meaning
from fixtensor.fixedpoint.program.steps import Operand, Operation, Program, Step, Variable
from fixtensor.fixedpoint.shapes import Shape

_TOTAL = frozenset(
    ["add", "sub", "mul", "and", "or", "xor", "abs", "min", "max", "select", "compare"]
)  # they never fail
_MOVES = views.Reshape | views.Transpose | views.Slice


class _Cases(NamedTuple):
    key: Variable
    values: tuple[Operand, ...]
    """For each value of the key, from its lowest."""


def with_cases_decided(program: Program) -> Program:
    rewriter = _Rewriter()
    for step in program.steps:
        rewriter.add(step)
    outputs = tuple(rewriter.renamed.get(x, x) for x in program.outputs)
    return program._replace(steps=tuple(rewriter.steps), outputs=outputs)


class _Rewriter:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.renamed: dict[Operand, Variable] = {}
        self._numbers: dict[Operand, int] = {}
        self._cases: dict[Operand, _Cases] = {}
        self._tests: dict[tuple[Variable, int], Variable] = {}

    def add(self, step: Step) -> None:
        operation, inputs, output = step
        if not self.renamed.keys().isdisjoint(inputs):
            step = step._replace(inputs=(inputs := tuple(self.renamed.get(x, x) for x in inputs)))
        if isinstance(operation, steps.Elementwise) and operation.op in _TOTAL:
            if self._is_decided(operation, inputs, output):
                return
        elif isinstance(operation, steps.Check) and self._passes(operation, inputs[0]):
            self.renamed[output] = step.variables[0]
            return
        elif isinstance(operation, steps.Constant):
            if all(size == 1 for size in output.shape):
                self._numbers[output] = int(operation.values.objects().item())
        elif isinstance(operation, views.Broadcast) or getattr(operation, "op", "") == "store":
            self._hand_on(step.variables[0], output)
        elif isinstance(operation, _MOVES):
            self._move(operation, step.variables[0], output)
        self.steps.append(step)

    def _cases_of(self, x: Operand) -> _Cases | None:
        if isinstance(x, int) or x in self._numbers or not 0 < x.high - x.low <= 2:
            return self._cases.get(x)
        return self._cases.get(x) or _Cases(x, tuple(range(x.low, x.high + 1)))

    def _hand_on(self, x: Variable, output: Variable) -> None:
        if x in self._numbers:
            self._numbers[output] = self._numbers[x]
        elif cases := self._cases_of(x):
            self._cases[output] = cases

    def _move(self, view: Operation, x: Variable, output: Variable) -> None:
        if x in self._numbers:
            self._hand_on(x, output)
        elif (cases := self._cases.get(x)) and _are_numbers(cases.values):
            key = self._new(view, [self._spread(cases.key, x.shape)], cases.key, output.shape)
            self._cases[output] = cases._replace(key=key)

    def _passes(self, check: steps.Check, x: Operand) -> bool:
        values = self._cases[x].values if x in self._cases else [self._numbers.get(x, x)]
        return all(isinstance(value, int) and check.low <= value <= check.high for value in values)

    def _is_decided(
        self, operation: Operation, inputs: Sequence[Operand], output: Variable
    ) -> bool:
        """Note a step's cases, and return whether simpler steps have taken its place."""
        known = list(map(self._cases_of, inputs))
        if not any(known) and self._numbers.keys().isdisjoint(inputs):
            return False
        key = next((cases.key for cases in known if cases), output)
        count = key.high - key.low + 1 if any(known) else 1
        columns = [
            cases.values if cases and cases.key is key else [self._numbers.get(x, x)] * count
            for x, cases in zip(inputs, known, strict=True)
        ]
        values: tuple[Any, ...] = tuple(
            _result(operation, row) for row in zip(*columns, strict=True)
        )
        # Truth values may lie in bytes, which no other variable must come to.
        if any(
            x is None or (isinstance(x, Variable) and (x.low, x.high) == (0, 1)) for x in values
        ):
            return False
        is_constant = len(set(values)) == 1
        chosen = self._spread(self._chosen(key, values, output), output.shape)
        self.renamed[output] = chosen
        if not is_constant:
            self._cases[chosen] = _Cases(key, values)
        elif isinstance(values[0], int):
            self._numbers[chosen] = values[0]
        return True

    def _chosen(self, key: Variable, values: tuple[Any, ...], output: Variable) -> Variable:
        usual = max(values, key=values.count)
        if isinstance(result := usual, int) and set(values) == {usual}:
            like = replace(output, low=usual, high=usual)
            return self._new(steps.Constant(Integers.of(usual)), [], like, ())
        shape = key.shape if _are_numbers(values) else output.shape
        for case, value in enumerate(values):
            if value != usual:
                operands = [self._test(key, key.low + case), value, result]
                low, high = zip(*map(_interval, operands[1:]), strict=True)
                like = replace(output, low=min(low), high=max(high))
                if shape != key.shape and shape not in (getattr(x, "shape", ()) for x in operands):
                    operands[0] = self._spread(operands[0], shape)
                result = self._new(steps.Elementwise("select"), operands, like, shape)
        assert isinstance(result, Variable)
        return result

    def _test(self, key: Variable, value: int) -> Variable:
        if (key.low, key.high, value) == (0, 1, 1):
            return key
        if (key, value) not in self._tests:
            is_equal, like = steps.Elementwise("compare", "=="), Variable((), 0, 1, key.node)
            self._tests[key, value] = self._new(is_equal, [key, value], like, key.shape)
        return self._tests[key, value]

    def _spread(self, x: Variable, shape: Shape) -> Variable:
        return x if x.shape == shape else self._new(views.Broadcast(shape), [x], x, shape)

    def _new(
        self, operation: Operation, inputs: Sequence[Operand], like: Variable, shape: Shape
    ) -> Variable:
        self.steps.append(Step(operation, tuple(inputs), output := replace(like, shape=shape)))
        return output


def _are_numbers(values: Sequence[Operand]) -> bool:
    return all(isinstance(value, int) for value in values)


def _interval(x: Operand) -> tuple[int, int]:
    return (x, x) if isinstance(x, int) else (x.low, x.high)


def _result(operation: Operation, operands: Sequence[Operand]) -> Operand | None:
    """The number or the operand that the intervals prove it to be, if any."""
    symbols = [x if isinstance(x, int) else Symbol("input", (), x.low, x.high, x) for x in operands]
    result = meaning(operation)(*symbols)
    while isinstance(result, Symbol) and result.low < result.high:
        if result.op == "input":
            variable: Variable = result.detail
            return variable
        result = result.equivalent()
    return None if result is None else int(getattr(result, "low", result))
