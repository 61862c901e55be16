"""The float model: ONNX Runtime, with optimisations off and every node's result kept."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from fixtensor.fixedpoint.errors import UnsupportedError
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.planning.feeds import FLOAT_TYPES

_ONLY_FATAL = 4


class FloatModel:
    def __init__(self, model: onnx.ModelProto, inputs: Sequence[ValueInfo]) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise UnsupportedError(
                "inspecting a model needs ONNX Runtime; install fixtensor[report]"
            ) from error
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _ONLY_FATAL  # errors come as exceptions too
        options.enable_cpu_mem_arena = False  # an arena would hold on to each batch's values
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._inputs = inputs
        with _its_errors():
            self._session = onnxruntime.InferenceSession(
                _with_all_outputs(model), options, providers=["CPUExecutionProvider"]
            )
        self._names = [output.name for output in self._session.get_outputs()]

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """The inputs and the nodes' outputs, by name."""
        with _its_errors():
            given = (info for info in self._inputs if feed.get(info.name) is not None)
            inputs = {info.name: _as_declared(feed[info.name], info.type) for info in given}
            return inputs | dict(zip(self._names, self._session.run(None, inputs), strict=True))


@contextmanager
def _its_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        raise UnsupportedError(
            f"ONNX Runtime cannot run this, so there is nothing to compare with: {error}"
        ) from error


def _with_all_outputs(model: onnx.ModelProto) -> bytes:
    """Protobuf merges messages that follow each other, which spares a copy of the weights."""
    computed = [name for n in model.graph.node if n.op_type != "Constant" for name in n.output]
    listed = {"", *(output.name for output in model.graph.output)}
    more = [onnx.ValueInfoProto(name=name) for name in computed if name not in listed]
    addition = onnx.ModelProto(graph=onnx.GraphProto(output=more))
    return bytes(model.SerializeToString() + addition.SerializeToString())


def _as_declared(value: Any, type_name: str) -> Any:
    kind, _, inner = type_name.removesuffix(")").partition("(")
    if kind == "optional":
        return _as_declared(value, inner)
    if kind == "seq":
        return [_as_declared(item, inner) for item in value]
    if kind == "map":
        item_type = inner.partition(",")[2]
        return {key: _as_declared(item, item_type).item() for key, item in value.items()}
    array = np.asarray(value)
    if inner == "string":
        return array.astype(object)
    if array.dtype.kind == "U":  # decimal text, such as "3.0" for an integer
        array = array.astype(np.float64)
    with np.errstate(over="ignore"):
        return array.astype(FLOAT_TYPES.get(inner, inner))
