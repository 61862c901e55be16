"""Runs a node's operator on symbolic tensors, which records it as steps of a program."""

from collections.abc import Sequence
from typing import NamedTuple

from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import NotRecordableError
from fixtensor.fixedpoint.integers.recording import Recorder, Symbolic, recorder_among
from fixtensor.fixedpoint.program.steps import Variable
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.runtime.planning.constants import is_worth_keeping
from fixtensor.runtime.planning.planned_node import PlannedNode, Value
from fixtensor.tensor.elements.base import AnyElement
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.elements.integer import IntegerElement
from fixtensor.tensor.operands import data, element
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap


class Form(NamedTuple):
    """All that a program knows of a tensor that it will be given."""

    element: AnyElement
    shape: Shape
    low: int
    high: int

    def symbolic(self, recorder: Recorder, name: str) -> AnyTensor:
        scale = self.element.format.one if isinstance(self.element, FixedElement) else 1
        variable = Variable(self.shape, self.low, self.high, scale=scale, name=name)
        return wrap(self.element, recorder.input(variable))


def form_of(value: Value) -> Form | None:
    """None for what no program holds: strings, complex numbers, sequences, maps, a `Partial`.

    The interval is that of the type, so that one program serves all data. It takes in infinity
    and NaN only if the value may hold them, since the rules for those take steps of their own.
    """
    if type(value) is not Tensor or not isinstance(values := data(value), Integers):
        return None
    kind = element(value)
    if isinstance(kind, FixedElement):
        fmt = kind.format
        high = fmt.largest if values.largest < fmt.infinity else fmt.infinity
        return Form(kind, values.shape, fmt.nan if values.largest > high else -high, high)
    ends = (kind.low, kind.high) if isinstance(kind, IntegerElement) else (0, 1)
    return Form(kind, values.shape, *ends)


def is_symbolic(value: Value) -> bool:
    return isinstance(value, Tensor) and isinstance(data(value), Symbolic)


def recorded(
    recorder: Recorder, node: PlannedNode, arguments: Sequence[Value]
) -> tuple[Value, ...] | None:
    """The node's results, symbolic or else constant; None if it is opaque.

    So is a node that fails whatever its data: a run that gets there raises the error.
    """
    if node.subgraphs:
        return None
    try:
        with recorder.node(str(node.node)):
            results = node.run(arguments)
            constants = [result for result in results if not is_symbolic(result)]
            if not is_worth_keeping(constants, arguments) or recorder_among(
                tuple(map(data, constants))
            ):
                raise NotRecordableError(recorder)
    except (NotRecordableError, FixtensorError):
        return None
    return results
