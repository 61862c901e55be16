"""Follows the rows of a batch through a program's steps, in which their number is an open size.

A variable has rows if one of its axes is a multiple of that number. Along that axis they take
turns, each for a run of elements: a batch that is merged with 12 heads has runs of 12. The elements
of one row are then just what the step makes of that row alone. A variable with no such axis
depends neither on the rows nor on their number.
"""

import math
from collections.abc import Iterable

from fixtensor.fixedpoint import views
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.shape_rules import with_sizes
from fixtensor.fixedpoint.program.steps import Operation, Step, Variable
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.sizes.guards import are_alike, are_open
from fixtensor.fixedpoint.window import Window
from fixtensor.ops.facts.rows import Unproven, require


def row_axis(shape: Shape) -> int:
    axes = [axis for axis, size in enumerate(shape) if are_open([size])]
    require(len(axes) == 1)
    return axes[0]


def follow_rows(program_steps: Iterable[Step], rows: int) -> None:
    """Raise `Unproven` unless the steps keep rows apart. An input has one element for each."""
    runs: dict[Variable, int] = {}
    for step in program_steps:
        operation, output = step.operation, step.output
        varying = [(i, x) for i, x in enumerate(step.variables) if are_open(x.shape)]
        require(not _counts_rows(operation))
        if not varying and not are_open(output.shape):
            continue
        axis = row_axis(output.shape)
        multiple = _quotient(output.shape[axis], rows)
        if not varying or 0 in output.shape:  # all rows are alike
            require(isinstance(operation, views.Broadcast) or 0 in output.shape)
            runs[output] = multiple
        elif isinstance(operation, views.Reshape):
            (x,) = step.variables
            stride = runs.get(x, 1) * math.prod(x.shape[row_axis(x.shape) + 1 :])
            runs[output] = _quotient(stride, math.prod(output.shape[axis + 1 :]))
            _quotient(multiple, runs[output])
        else:
            for position, x in varying:
                own = row_axis(x.shape)
                require(own not in _joined_axes(operation, position, len(x.shape)))
                require(are_alike((x.shape[own],), (output.shape[axis],)))
                require(runs.setdefault(output, runs.get(x, 1)) == runs.get(x, 1))


def _quotient(size: int, divisor: int) -> int:
    """It must be one whole number for any number of rows."""
    require(divisor and are_alike((size % divisor,), (0,)) and not are_open([size // divisor]))
    return size // divisor


def _counts_rows(operation: Operation) -> bool:
    """Whether the number of rows enters it other than as the length of their axis."""
    found: list[int] = []
    match operation:
        case steps.Sizes() | steps.Positions():
            return True
        case views.Pad(widths):
            with_sizes(widths, found.append)
        case views.Slice(index):  # a whole axis comes as 0 : size : 1
            ends = (x.start if isinstance(x, slice) else x for x in index)
            with_sizes(tuple(ends), found.append)
    return bool(found)


def _joined_axes(operation: Operation, position: int, rank: int) -> Iterable[int]:
    """The axes of an input along which elements meet, or change places."""
    match operation:
        case steps.Reduce(over=Window() as window) | views.Taps(window):
            return range(rank - len(window.kernel), rank)
        case steps.Reduce(over=tuple(axes)):
            return axes
        case steps.Contract(window=Window()):
            return range(1 if position == 0 else 0, rank)
        case steps.Contract(groups=1):
            return [max(rank - 1 - position, 0)]
        case steps.Join(axis):
            return [axis]
        case steps.Gather(axis):
            return [axis] if position == 0 else []
        case steps.Elementwise() | steps.Round() | steps.Check() | steps.Function():
            return []
        case views.Transpose() | views.Broadcast() | views.Slice() | views.Pad():
            return []  # to cut or pad the rows' axis would change its length
    raise Unproven
