"""Widths for a vector folder that hold for a whole box, and not only for its cases."""

from fixtensor.fixedpoint.errors import (
    InvalidValueError,
    UnsupportedError,
    at_index,
    located,
)
from fixtensor.fixedpoint.integers.array import first_true
from fixtensor.proofs.bounds.boxes import Box, Ranges, input_boxes
from fixtensor.proofs.bounds.proof import prove_bounds
from fixtensor.proofs.fields import Field
from fixtensor.runtime.sessions import Session
from fixtensor.tensor.operands import integers
from fixtensor.tensor.tensor import Tensor
from fixtensor.vectors.case import Case
from fixtensor.vectors.targets.widths import Widths


class ProvedWidths(Widths):
    kind = "proved"

    def __init__(self, session: Session, ranges: Ranges, field: Field | None) -> None:
        super().__init__()
        self._session, self._ranges, self._field = session, ranges, field
        self._boxes: dict[object, dict[str, Box]] = {}

    def cover(self, case: Case) -> None:
        """Extend the proof to a case's shapes. A valid case must lie in the box."""
        shapes = {name: x.shape for name, x in case.inputs.items() if isinstance(x, Tensor)}
        if (key := tuple(shapes.items())) not in self._boxes:
            self._boxes[key] = input_boxes(self._session, self._ranges, shapes)
            bounds = prove_bounds(self._session, self._ranges, shapes=shapes)
            for risk in bounds.risks:
                if risk.kind == "unbounded":
                    raise UnsupportedError(f"{risk}; leave out the range to get observed widths")
            for width in bounds.nodes:
                self.join(width, self._field)
        for name, box in () if case.reject else self._boxes[key].items():
            values, (low, high) = integers(case.inputs[name]), box.interval
            if (index := first_true((values < low) | (values > high))) is not None:
                with located(f"case {case.id!r}"):
                    raise InvalidValueError(
                        f"input {name!r} is {case.inputs[name][index].item()}{at_index(index)}, "
                        "outside its range; widen the range, or leave the case out"
                    )
