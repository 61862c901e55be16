"""Converting a run's arrays, as the first steps of its program.

Those steps refuse what is unusual: a large or special float, or an input so faint that it needs a
closer look. Such a run converts its inputs beforehand, which gives the same bits.
"""

from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import RangeError
from fixtensor.fixedpoint.formulas.storage import capacity
from fixtensor.fixedpoint.mantissas.conversion import FLOAT_PATTERNS, from_usual_floats
from fixtensor.fixedpoint.program.recording import Recorder, note_scale
from fixtensor.fixedpoint.program.steps import Check, Variable
from fixtensor.fixedpoint.rationals.floats import float_type
from fixtensor.fixedpoint.shapes import DType, Shape
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.binding.feeds import declared_element
from fixtensor.runtime.binding.precision_warnings import InputWatch
from fixtensor.runtime.formats import Formats, input_format
from fixtensor.runtime.graph import ValueInfo, outermost
from fixtensor.runtime.running.recording import type_of
from fixtensor.tensor.dtypes import BOOL
from fixtensor.tensor.elements.base import AnyElement
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.elements.integer import IntegerElement
from fixtensor.tensor.tensor import AnyTensor, wrap

_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


class RawType(NamedTuple):
    """An array that a program can take as it is."""

    element: AnyElement
    shape: Shape
    storage: DType
    """How its bytes are read: floats as their bit patterns."""
    watch: InputWatch

    def symbolic(self, recorder: Recorder, name: str) -> tuple[Variable, AnyTensor]:
        """Return the array's variable, and the tensor that it is converted to."""
        given = recorder.input(Variable(self.shape, *capacity(self.storage), name=name))
        if isinstance(self.element, FixedElement):
            fmt = self.element.format
            values = from_usual_floats(
                recorder, given, self.storage.itemsize, fmt, current_arithmetic()
            )
            note_scale(values, fmt.one)
            self.watch.check_in_program(recorder, name, given, values)
        elif self.element is BOOL:
            values = given != 0
        else:  # a copy, which the caller cannot change, and which a plan expects to be short
            values = recorder.add(
                Check(*given.interval, RangeError), [given], self.shape, given.interval
            )
        return given.variable, wrap(self.element, values)


def given_type(
    value: Value, converted: Value, info: ValueInfo, formats: Formats, watch: InputWatch
) -> Value:
    """Return what a program is to take for an input: a `RawType`, or a tensor as it is; or None."""
    if type(value) is not np.ndarray:
        return value if value is converted and type_of(value) else None
    kind = declared_element(info.type, input_format(formats, info.name))
    if isinstance(kind, FixedElement) and value.dtype in _FLOATS:
        is_declared = value.dtype == float_type(outermost(info.type)[1])
        if is_declared or (
            current_arithmetic().inputs == "direct" and info.name not in formats.as_floats
        ):
            return RawType(kind, value.shape, FLOAT_PATTERNS[value.itemsize], watch)
    if isinstance(kind, IntegerElement) and value.dtype == kind.storage and kind.bits >= 8:
        return RawType(kind, value.shape, kind.storage, watch)
    if kind is BOOL and value.dtype == bool:
        return RawType(BOOL, value.shape, np.dtype(np.uint8), watch)
    return None
