"""The closed set of steps that every recorded operator comes down to.

Arithmetic is that of unbounded integers, with NumPy's broadcasting. Only `Round` and `Function`
round, and only `Check`, `Function` and `Gather` can fail.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from fixtensor.fixedpoint.arithmetic import Rounding
from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.formulas.symbol import Op
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.reductions import Reduction
from fixtensor.fixedpoint.program.shape_rules import with_sizes
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.sizes.evaluation import Guard
from fixtensor.fixedpoint.views import View
from fixtensor.fixedpoint.window import Window


@dataclass(eq=False, slots=True)
class Variable:
    """A tensor of integers that lie in [low, high] for every input that passes the checks."""

    shape: Shape
    low: int
    high: int
    node: str = ""
    """The node of the model that it came from."""
    scale: int = 1
    """It stands for these integers divided by this."""
    name: str = ""
    """Its name in the model, or the one that a recipe gives it."""
    guarantee: str = ""
    """Why its range may be narrower than those of its operands would make it."""


@dataclass(frozen=True, eq=False)
class Constant:
    values: Integers


@dataclass(frozen=True)
class Sizes:
    """Integers that follow from the open sizes, in row-major order."""

    values: Shape


@dataclass(frozen=True)
class Positions:
    """The integers from 0 up to a length that is open."""

    length: int


@dataclass(frozen=True)
class Elementwise:
    """One instruction of a formula, as `formulas.symbol` has it."""

    op: Op
    detail: Any = None


@dataclass(frozen=True)
class Round:
    """A numerator over a positive divisor."""

    rounding: Rounding


@dataclass(frozen=True)
class Check:
    """Its input, unless an element lies outside [low, high]."""

    low: int
    high: int
    error: type[FixtensorError]
    is_deferred: bool = False
    """Whether it finds an element that lost its value earlier, and that nothing has discarded."""


class Extremum(NamedTuple):
    inputs: tuple[int, int] | None
    """From the first to the last; None for all."""
    outputs: tuple[int, int]
    """Between which its extremes there lie."""


class Monotonicity(NamedTuple):
    """A function is monotonic in each input, or has one input and one extremum. Over a range that
    meets that, it stays between its values at the ends of the range and those of the extremum."""

    extremum: Extremum | None = None
    factor_unit: int = 0
    """If set, it is such a function of its first input, times its second over this."""
    pole_gap: int = 0
    """If set, it rises from each pole to the next, and they lie farther apart than this."""


class Definition(NamedTuple):
    """What `correctly_rounded` takes, so that a function can be had at other precisions too."""

    function: Callable[..., Any]
    constants: tuple[Any, ...]
    denominator: int
    """Its argument is the step's input over this."""
    ceiling: int
    rational_case: Callable[..., Any] | None


@dataclass(frozen=True)
class Function:
    """A real function of its inputs, correctly rounded to a multiple of 2^-frac_bits."""

    name: str
    frac_bits: int
    rounding: Rounding
    evaluate: Callable[..., Integers]
    monotonicity: Monotonicity | None = None
    formula: Callable[..., Any] | None = None
    """The same results, as an elementwise formula."""
    definition: Definition | None = None


@dataclass(frozen=True)
class Contract:
    """Exact sums of products: of two stacks of matrices, or of images and filters in a window.

    Without a window, each matrix of the second stack serves `groups` in a row of the first.
    """

    window: Window | None = None
    groups: int = 1
    int32_terms: int = 0
    """If set, a claim that changes no value: both operands fit int16, and in each group of so many
    terms the products' magnitudes add up to less than 2^31 - 2^22. In a window, a group is all
    channels of a row of taps, or some channels of one tap."""

    def term_count(self, a: Shape, b: Shape) -> int:
        """How many products are in each sum, for operands of these shapes."""
        return math.prod(b[1:]) if self.window else a[-1]


@dataclass(frozen=True)
class Reduce:
    """Along axes, which stay with size 1, or over a window, whose padding takes no part.

    An index is that of the first extreme, among the reduced elements in row-major order.
    """

    how: Reduction
    over: Shape | Window


@dataclass(frozen=True)
class Gather:
    """Its first input's slices along an axis, at the indices that its second holds."""

    axis: int


@dataclass(frozen=True)
class Join:
    axis: int


Source: TypeAlias = Constant | Sizes | Positions
Operation: TypeAlias = (
    Source | Elementwise | Round | Check | Function | Contract | Reduce | View | Gather | Join
)
Operand: TypeAlias = Variable | int


class Step(NamedTuple):
    operation: Operation
    inputs: tuple[Operand, ...]
    output: Variable

    @property
    def variables(self) -> list[Variable]:
        """Those of its inputs that are no numbers."""
        return [x for x in self.inputs if isinstance(x, Variable)]


class Program(NamedTuple):
    inputs: tuple[Variable, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Variable, ...]
    guards: tuple[Guard, ...] = ()
    """What a run's sizes must satisfy. Where those are open, shapes and steps hold expressions."""


def tests_zero(step: Step | None) -> bool:
    """Whether a step is the condition on which a division fails."""
    return bool(step and step.operation == Elementwise("compare", "==") and step.inputs[1] == 0)


def needed_steps(
    steps: Iterable[Step], outputs: Iterable[Variable], *, with_checks: bool
) -> tuple[Step, ...]:
    """The steps that the outputs depend on, and perhaps also all that can fail."""
    needed: set[Operand] = set(outputs)
    kept = []
    for step in reversed(list(steps)):
        can_fail = isinstance(step.operation, Check | Function | Gather)
        if step.output in needed or (with_checks and can_fail):
            needed.update(step.inputs)
            kept.append(step)
    return tuple(reversed(kept))


def with_other_sizes(program: Program, change: Callable[[Any], Any]) -> Program:
    """Replace each of a program's open sizes. Its variables are changed in place."""

    def changed(operation: Operation) -> Operation:
        if isinstance(operation, Sizes):
            return Sizes(with_sizes(operation.values, change))
        if isinstance(operation, Positions):
            return Positions(with_sizes(operation.length, change))
        return with_sizes(operation, change)

    for variable in (*program.inputs, *(step.output for step in program.steps)):
        variable.shape = with_sizes(variable.shape, change)
    steps = (Step(changed(step.operation), step.inputs, step.output) for step in program.steps)
    return program._replace(steps=tuple(steps))
