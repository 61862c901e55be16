"""Reads an ONNX file, and the weight files beside it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError

from fixtensor.fixedpoint.errors import FileError, InvalidTypeError, InvalidValueError, LimitError
from fixtensor.runtime.graph import check_nesting

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto

_NOT_A_MODEL = "is not an ONNX model, or it is cut short"


def read_model(source: ModelSource) -> onnx.ModelProto:
    """The model with all its weights inside it."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    subject = "this" if path is None else str(path)
    try:
        model = _parsed(source if path is None else path.read_bytes())
    except (DecodeError, UnicodeDecodeError) as error:
        if "MaxDepth" in str(error):
            raise LimitError(f"{subject} nests deeper than protobuf can read") from error
        raise InvalidValueError(f"{subject} {_NOT_A_MODEL}") from error
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read the model: {error}") from error
    if not model.graph.output:
        raise InvalidValueError(f"{subject} {_NOT_A_MODEL}: it has no graph with outputs")
    if not model.opset_import:  # it follows the graph, so a file can end cleanly before it
        raise InvalidValueError(f"{subject} {_NOT_A_MODEL}: it names no opset")
    for tensor in _tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            _bring_inside(tensor, path)
    return model


def _parsed(source: object) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return source
    if isinstance(source, bytes):
        return onnx.ModelProto.FromString(source)
    raise InvalidTypeError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from _graph_tensors(model.graph, 0)
    for function in model.functions:
        yield from _attribute_tensors(function.attribute_proto, 1)
        for node in function.node:
            yield from _attribute_tensors(node.attribute, 1)


def _graph_tensors(graph: onnx.GraphProto, depth: int) -> Iterator[onnx.TensorProto]:
    check_nesting(depth)
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        yield from _attribute_tensors(node.attribute, depth)


def _attribute_tensors(
    attributes: Iterable[onnx.AttributeProto], depth: int
) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        if attribute.HasField("g"):
            yield from _graph_tensors(attribute.g, depth + 1)


def _bring_inside(tensor: onnx.TensorProto, model_path: Path | None) -> None:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = str(fields.get("location", ""))
    subject = f"the weights {tensor.name!r} in {location!r}"
    if model_path is None:
        raise FileError(f"cannot find {subject}; give the model's path, so that they can be found")
    try:
        with _weight_file(location, model_path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            offset = int(fields.get("offset", 0))
            length = int(fields.get("length", size - offset))
            if not 0 <= offset <= offset + length <= size:
                raise ValueError(
                    f"they take {length} bytes from offset {offset}, but the file has {size}"
                )
            file.seek(offset)
            tensor.raw_data = file.read(length)
    except (OSError, ValueError, RuntimeError) as error:  # the last is for links in a circle
        raise FileError(f"cannot read {subject}: {error}") from error
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def _weight_file(location: str, model_path: Path) -> Path:
    """A model may read only beside itself, lest it copy some private file into its outputs.

    Download caches make both files links into one store, so the folder that the model's own link
    leads to counts too.
    """
    path = (model_path.parent / location).resolve()
    folders = model_path.parent.resolve(), model_path.resolve().parent
    is_plain = not PurePath(location).anchor and os.pardir not in PurePath(location).parts
    if not (is_plain and any(map(path.is_relative_to, folders))):
        raise PermissionError(
            "that leads outside the model's folder; put the file beside the model"
        )
    if not path.is_file():
        raise FileNotFoundError("there is no such file; copy it along with the model")
    return path
