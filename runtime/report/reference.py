"""The float model: ONNX Runtime, with optimisations off and every node's result kept.

For a recorded function it is that function in FP64x64.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np
import onnx

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import UnsupportedError, located
from fixtensor.fixedpoint.files import file_errors
from fixtensor.fixedpoint.rationals.floats import float_type
from fixtensor.fixedpoint.rationals.outside_values import plain_array
from fixtensor.fixedpoint.scalar import FP64x64
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.graph import ValueInfo, outermost
from fixtensor.runtime.loading.stored_model import StoredModel
from fixtensor.runtime.own_settings import own_settings
from fixtensor.runtime.sessions import Session
from fixtensor.tensor.tensor import Tensor

_ONLY_FATAL = 4

_Run: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]


class FloatModel:
    def __init__(
        self,
        model: StoredModel,
        inputs: Sequence[ValueInfo],
        *,
        every_node: bool = True,
        optimise: bool = False,
    ) -> None:
        self._model, self._inputs = model, inputs
        is_recorded = own_settings(model.outline.metadata_props) is not None
        self._run = (
            _in_fine_format(model, every_node)
            if is_recorded
            else _in_onnx_runtime(_with_all_outputs(model) if every_node else model, optimise)
        )

    def optimised(self) -> FloatModel:
        """As ONNX Runtime runs it by default. It gives only the model's outputs."""
        return FloatModel(self._model, self._inputs, every_node=False, optimise=True)

    def outputs_only(self) -> FloatModel:
        return FloatModel(self._model, self._inputs, every_node=False)

    def with_constants(self, arrays: Mapping[str, Array]) -> FloatModel:
        """With other values for some constants. It gives only the model's outputs."""
        return FloatModel(self._model.with_constants(arrays), self._inputs, every_node=False)

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """The inputs and the nodes' outputs, by name."""
        given = (info for info in self._inputs if feed.get(info.name) is not None)
        with _its_errors():
            inputs = {info.name: _as_declared(feed[info.name], info.type) for info in given}
        return inputs | self._run(inputs)


def _in_onnx_runtime(model: StoredModel, optimise: bool) -> _Run:
    try:
        import onnxruntime
    except ImportError as error:
        raise UnsupportedError(
            "inspecting a model needs ONNX Runtime; install fixtensor[report]"
        ) from error
    options = onnxruntime.SessionOptions()
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _ONLY_FATAL  # errors come as exceptions too
    options.enable_cpu_mem_arena = False  # an arena would hold on to each batch's values
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with _readable(model) as source, _its_errors():
        session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run(inputs: dict[str, Any]) -> dict[str, Any]:
        with _its_errors():
            return dict(zip(names, session.run(None, inputs), strict=True))

    return run


def _in_fine_format(model: StoredModel, every_node: bool) -> _Run:
    """ONNX Runtime knows no operator of our own domain, and lacks many others for doubles."""
    session = Session(model, FP64x64, Arithmetic())
    names = _results(model) if every_node else [info.name for info in session.get_outputs()]

    def run(inputs: dict[str, Any]) -> dict[str, Any]:
        with located("in FP64x64, with which a recorded function is compared"):
            return dict(zip(names, as_floats(session.run(names, inputs)), strict=True))

    return run


def as_floats(value: Any) -> Any:
    """Samples must serve in every format, and in floats."""
    if isinstance(value, Mapping):
        return {key: as_floats(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_floats, value))
    return value.numpy() if isinstance(value, Tensor) else value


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


def _results(model: StoredModel) -> list[str]:
    nodes = (node for node in model.outline.graph.node if node.op_type != "Constant")
    return [name for node in nodes for name in node.output if name]


def _with_all_outputs(model: StoredModel) -> StoredModel:
    outline = copy.deepcopy(model.outline)
    listed = {output.name for output in outline.graph.output}
    unlisted = (name for name in _results(model) if name not in listed)
    outline.graph.output.extend(onnx.ValueInfoProto(name=name) for name in unlisted)
    return model.with_outline(outline)


@contextmanager
def _readable(model: StoredModel) -> Iterator[bytes | Path]:
    """ONNX Runtime takes a model that is too large for protobuf only as files."""
    if model.fits_protobuf:
        yield model.serialised()
        return
    with (
        file_errors("write the float model to the temporary folder"),
        TemporaryDirectory(ignore_cleanup_errors=True) as folder,
    ):
        model.save(path := Path(folder, "model.onnx"), Path(folder, "model.data"))
        yield path


def _as_declared(value: Any, type_name: str) -> Any:
    kind, inner = outermost(type_name)
    if kind == "optional":
        return _as_declared(value, inner)
    if kind == "seq":
        return [_as_declared(item, inner) for item in value]
    if kind == "map":
        item_type = inner.partition(",")[2]
        return {key: _as_declared(item, item_type).item() for key, item in value.items()}
    array = plain_array(value)
    if inner == "string":
        return array.astype(object)
    if array.dtype.kind == "U":  # decimal text, such as "3.0" for an integer
        array = array.astype(np.float64)
    with np.errstate(over="ignore"):
        return array.astype(float_type(inner) or inner)
