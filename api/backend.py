"""fixtensor behind ONNX's backend interface, for tools and test suites written against that.

Pass this module wherever a backend is wanted. Arrays go in and come out in the model's own types,
so results lose bits on their way to float; `Session` gives them exactly.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.float_modes import in_default_float_mode
from fixtensor.fixedpoint.rationals.floats import FLOAT_NAMES, float_type
from fixtensor.fixedpoint.rationals.outside_values import plain_array
from fixtensor.runtime.loading.coverage import NEWEST_OPSETS
from fixtensor.runtime.sessions import Session
from fixtensor.tensor.tensor import Tensor

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_OPTIONS = ("dtype", "arithmetic", "fuse")


class BackendRep(base.BackendRep):
    """What `prepare` returns. Its `session` is the model's `Session`."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Compute the outputs, as arrays that can be taken by position or by name.

        Args:
            inputs: A dict, a list in the model's order, or one array.
            **kwargs: Ignored.

        >>> import numpy as np, fixtensor as ft
        >>> ft.backend.prepare(onnx.load("model.onnx")).run(np.load("samples.npy"))["logits"].shape
        (20, 10)
        """
        feeds = _named(inputs, [info.name for info in self.session.get_inputs()])
        values, declared = self.session.run(None, feeds), self.session.get_outputs()
        outputs = base.namedtupledict("Outputs", [info.name for info in declared])
        return outputs(*map(_exported, values, [info.type for info in declared]))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether a device is the CPU.

        Args:
            device: Its name in ONNX, such as `CPU` or `CUDA:1`.

        >>> import fixtensor as ft
        >>> ft.backend.supports_device("CUDA")
        False
        """
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` would accept a model.

        Args:
            model: The model.
            device: As for `prepare`.
            **kwargs: As for `prepare`.

        >>> import fixtensor as ft
        >>> ft.backend.is_compatible(onnx.load("model.onnx"))
        True
        """
        try:
            cls.prepare(model, device, **kwargs)
        except FixtensorError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Load a model, to run it many times.

        Args:
            model: The model.
            device: It must be `CPU`.
            **kwargs: A session's `dtype`, `arithmetic` and `fuse`. Others are ignored.

        >>> import fixtensor as ft
        >>> ft.backend.prepare(onnx.load("model.onnx"), dtype=ft.FP32x32).session.dtype
        FP32x32
        """
        if not cls.supports_device(device):
            raise UnsupportedError(f"fixtensor runs on the device 'CPU', not on {device!r}")
        return BackendRep(Session(model, **{key: kwargs[key] for key in _OPTIONS if key in kwargs}))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Load a model and run it once.

        Args:
            model: The model.
            inputs: A dict, a list in the model's order, or one array.
            device: As for `prepare`.
            **kwargs: As for `prepare`.

        >>> import numpy as np, fixtensor as ft
        >>> ft.backend.run_model(onnx.load("model.onnx"), np.load("samples.npy"))["logits"].dtype
        dtype('float32')
        """
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node on arrays.

        Args:
            node: The node.
            inputs: A dict, a list in the node's order, or one array.
            device: As for `prepare`.
            outputs_info: The dtype and shape of each output. By default they are inferred.
            **kwargs: As for `prepare`, and `opset_version`, which is by default the newest.

        >>> import numpy as np, fixtensor as ft
        >>> ft.backend.run_node(onnx.helper.make_node("Relu", ["x"], ["y"]), np.float32([-1, 2]))[0]
        array([0., 2.], dtype=float32)
        """
        named = _named(inputs, [name for name in node.input if name])
        feeds = {name: plain_array(value) for name, value in named.items()}
        graph = helper.make_graph(
            [node],
            "node",
            [_declared(name, array.dtype) for name, array in feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        for output, (dtype, _) in zip(graph.output, outputs_info or (), strict=False):
            output.CopyFrom(_declared(output.name, np.dtype(dtype)))
        opset = kwargs.get("opset_version", NEWEST_OPSETS.get(node.domain, 1))
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset)])
        if not outputs_info:
            model = onnx.shape_inference.infer_shapes(model)
        return cls.run_model(model, feeds, device, **kwargs)


def _declared(name: str, dtype: np.dtype[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)


def _named(inputs: Any, names: list[str]) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return {name: _imported(value) for name, value in inputs.items()}
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) > len(names):
        raise InvalidValueError(f"the model takes the inputs {names}, but got {len(values)} values")
    return dict(zip(names, map(_imported, values), strict=False))


def _imported(value: Any) -> Any:
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@in_default_float_mode
def _exported(value: Any, type_name: str) -> Any:
    if isinstance(value, list):
        return [_exported(item, type_name) for item in value]
    if isinstance(value, dict):
        return {key: _exported(item, type_name) for key, item in value.items()}
    if not isinstance(value, Tensor):
        return value
    array, element_name = value.numpy(), type_name.rpartition("(")[2].rstrip(")")
    if array.dtype == np.float64 and element_name in FLOAT_NAMES:
        return array.astype(float_type(element_name))
    return array


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
