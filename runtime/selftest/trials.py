"""One run of a case: its inputs, and the device that is to do its work."""

import inspect
from collections.abc import Callable, Sequence

import numpy as np
from onnx import numpy_helper, parser

from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.functions.recording import record
from fixtensor.runtime.selftest.inputs import Inputs
from fixtensor.runtime.sessions import Session
from fixtensor.tensor.tensor import AnyTensor


class Trial(Inputs):
    def __init__(self, seed: str, device: str) -> None:
        super().__init__(seed)
        self._device = device

    def apply(
        self, function: Callable[..., Sequence[AnyTensor]], *tensors: AnyTensor
    ) -> Sequence[AnyTensor]:
        """A GPU runs only models, so there the function is recorded as one."""
        if self._device == "cpu":
            return function(*tensors)
        feed = dict(zip(inspect.signature(function).parameters, tensors, strict=True))
        return Session(record(function, feed), device=self._device).run(None, feed)

    def run_model(self, graph: str, x: AnyTensor, **weights: Array) -> Sequence[AnyTensor]:
        model = parser.parse_model(
            f'<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> {graph}'
        )
        for name, array in weights.items():
            stored = array.astype(np.float32 if array.dtype.kind == "f" else np.uint8)
            model.graph.initializer.append(numpy_helper.from_array(stored, name))
        return Session(model, x.dtype, device=self._device).run(None, {"x": x})
