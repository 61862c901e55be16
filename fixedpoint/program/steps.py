"""The closed set of steps that every recorded operator comes down to.

Arithmetic is that of unbounded integers, with NumPy's broadcasting. Only `Round` and `Function`
round, and only `Check`, `Function` and `Gather` can fail.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from fixtensor.fixedpoint.arithmetic import Rounding
from fixtensor.fixedpoint.compiler.symbol import Op
from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.views import View
from fixtensor.fixedpoint.window import Window

if TYPE_CHECKING:
    from fixtensor.fixedpoint.integers import Integers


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


@dataclass(frozen=True, eq=False)
class Constant:
    values: Integers


@dataclass(frozen=True)
class Elementwise:
    """One instruction of a formula, as `compiler.symbol` has it."""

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


class Turn(NamedTuple):
    inputs: tuple[int, int] | None
    """From the first to the last; None for all."""
    outputs: tuple[int, int]
    """Between which its extremes there lie."""


class Course(NamedTuple):
    """A function of one input is monotonic, or has one turn. Over a range that meets the turn, it
    then stays between its values at the ends of the range and those of the turn."""

    turn: Turn | None = None


@dataclass(frozen=True)
class Function:
    """A real function of its inputs, correctly rounded to a multiple of 2^-frac_bits."""

    name: str
    frac_bits: int
    rounding: Rounding
    evaluate: Callable[..., Integers]
    course: Course | None = None
    formula: Callable[..., Any] | None = None
    """The same results from a table, as an elementwise formula."""


@dataclass(frozen=True)
class Contract:
    """Exact sums of products: of two stacks of matrices, or of images and filters in a window."""

    window: Window | None = None
    groups: int = 1


Reduction: TypeAlias = Literal["sum", "cumsum", "min", "max", "argmin", "argmax"]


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


Operation: TypeAlias = (
    Constant | Elementwise | Round | Check | Function | Contract | Reduce | View | Gather | Join
)
Operand: TypeAlias = Variable | int


class Step(NamedTuple):
    operation: Operation
    inputs: tuple[Operand, ...]
    output: Variable


class Program(NamedTuple):
    inputs: tuple[Variable, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Variable, ...]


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
