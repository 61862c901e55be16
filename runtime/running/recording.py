"""Runs a node's operator on symbolic tensors, which records it as steps of a program."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import NotRecordableError
from fixtensor.fixedpoint.operations.complex_elementwise import Parts
from fixtensor.fixedpoint.program.recording import Recorder, recorder_among
from fixtensor.fixedpoint.program.size_arrays import SizeArray
from fixtensor.fixedpoint.program.steps import Variable
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.sizes.guards import extent_of
from fixtensor.runtime.binding.bound_node import BoundNode, Value
from fixtensor.runtime.binding.constants import is_worth_keeping
from fixtensor.runtime.binding.index_arithmetic import is_index_float
from fixtensor.tensor.elements.base import AnyElement
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.elements.integer import IntegerElement
from fixtensor.tensor.operands import data, element, integers
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap


class TensorType(NamedTuple):
    """All that a program knows of a tensor that it will be given."""

    element: AnyElement
    shape: Shape
    low: int
    high: int

    def symbolic(self, recorder: Recorder, name: str) -> AnyTensor:
        scale = self.element.format.one if isinstance(self.element, FixedElement) else 1
        variable = Variable(self.shape, self.low, self.high, scale=scale, name=name)
        return wrap(self.element, recorder.input(variable))


class _PinnedError(Exception):
    """Drops the steps of a node that holds for only one value of a changing size."""


def type_of(value: Value) -> TensorType | None:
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
        return TensorType(kind, values.shape, fmt.nan if values.largest > high else -high, high)
    ends = (kind.low, kind.high) if isinstance(kind, IntegerElement) else (0, 1)
    return TensorType(kind, values.shape, *ends)


def is_symbolic(value: Value) -> bool:
    return isinstance(value, Tensor) and getattr(data(value), "recorder", None) is not None


def recorded(
    recorder: Recorder, node: BoundNode, arguments: Sequence[Value]
) -> tuple[Value, ...] | None:
    """Return the node's results, symbolic or else constant; None if it is opaque.

    So is a node that fails whatever its data: a run that gets there raises the error. An operator
    that cannot work on open sizes is given those of this run, which guards then insist on. But if
    one of those has been seen to change, it is opaque, and leaves all other nodes open.
    """
    if node.is_opaque:
        return None
    mark = recorder.scope.mark()
    if recorder.scope.has_open_sizes:
        with suppress(Exception):  # whatever Python or NumPy raise when a size is no int
            results = _results(recorder, node, arguments)
            if recorder.scope.mark() == mark or not any(map(is_index_float, results or ())):
                return results
            # No program holds IEEE floats of an open shape, and one mask must not pin all the rest.
            recorder.scope.roll_back(mark)
            return None
        recorder.scope.roll_back(mark)
        arguments = [_pinned(recorder, x) if is_symbolic(x) else x for x in arguments]
    try:
        return _results(recorder, node, arguments)
    except NotRecordableError:
        recorder.scope.roll_back(mark)
    except FixtensorError:  # the guards stay, since other sizes may not fail
        pass
    return None


def _results(
    recorder: Recorder, node: BoundNode, arguments: Sequence[Value]
) -> tuple[Value, ...] | None:
    with suppress(_PinnedError), recorder.node(str(node.node)):
        results = node.observed(BoundNode.run, arguments)
        constants = [result for result in results if not is_symbolic(result)]
        if not is_worth_keeping(constants, arguments) or any(map(_has_symbolic_parts, constants)):
            raise NotRecordableError(recorder)
        if pinned_at := recorder.scope.pinned_at:
            recorder.scope.roll_back(pinned_at)  # earlier guards stay: other sizes may not pin it
            raise _PinnedError
        return results
    return None


def _has_symbolic_parts(tensor: AnyTensor) -> bool:
    held = data(tensor)
    return bool(recorder_among((held.real, held.imag) if isinstance(held, Parts) else (held,)))


def _pinned(recorder: Recorder, tensor: AnyTensor) -> AnyTensor:
    for size in tensor.shape:
        recorder.scope.note_need(extent_of(size))
        recorder.scope.pin(extent_of(size))
    values = integers(tensor)
    return wrap(element(tensor), values.pinned()) if isinstance(values, SizeArray) else tensor
