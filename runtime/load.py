"""Reads ONNX files. This is the one place that meets protobuf."""

import os
from pathlib import Path
from typing import Any, TypeAlias

import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, helper, numpy_helper

from fixtensor.fixedpoint.errors import FileError, InvalidTypeError, InvalidValueError
from fixtensor.runtime.graph import Graph, Node, ValueInfo

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto


def read_model(source: ModelSource) -> onnx.ModelProto:
    """The model with all its weights inside it."""
    if isinstance(source, onnx.ModelProto):
        return source
    try:
        if isinstance(source, bytes):
            return onnx.load_model_from_string(source)
        if isinstance(source, str | os.PathLike):
            return onnx.load_model(Path(source), format="protobuf")
    except OSError as error:
        raise FileError(f"cannot read the model: {error}") from error
    except DecodeError as error:
        raise InvalidValueError("this is not an ONNX model, or it is cut short") from error
    raise InvalidTypeError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")


def to_graph(model: onnx.ModelProto) -> Graph:
    opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
    return _graph(model.graph, opsets)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _graph(graph: onnx.GraphProto, opsets: dict[str, int]) -> Graph:
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes: dict[str, Node] = {}
    for position, node in enumerate(graph.node):
        name = node.name or f"{node.op_type}_{position}"
        while name in nodes:
            name += f"_{position}"
        domain = _domain(node.domain)
        attributes = {entry.name: _attribute(entry, opsets) for entry in node.attribute}
        inputs, outputs = tuple(node.input), tuple(node.output)
        nodes[name] = Node(
            name, node.op_type, domain, opsets.get(domain, 1), inputs, outputs, attributes
        )
    return Graph(
        tuple(nodes.values()),
        tuple(_value_info(value) for value in graph.input if value.name not in constants),
        tuple(_value_info(value) for value in graph.output),
        constants,
    )


def _attribute(attribute: AttributeProto, opsets: dict[str, int]) -> Any:
    value = helper.get_attribute_value(attribute)
    match attribute.type:
        case AttributeProto.STRING:
            return value.decode()
        case AttributeProto.STRINGS:
            return tuple(item.decode() for item in value)
        case AttributeProto.INTS | AttributeProto.FLOATS:
            return tuple(value)
        case AttributeProto.TENSOR:
            return numpy_helper.to_array(value)
        case AttributeProto.GRAPH:
            return _graph(value, opsets)
    return value


def _value_info(value: onnx.ValueInfoProto) -> ValueInfo:
    tensor = value.type.tensor_type
    shape: list[int | str | None] = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    return ValueInfo(
        value.name, _type_name(value.type), shape if tensor.HasField("shape") else None
    )


def _type_name(kind: onnx.TypeProto) -> str:
    match kind.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({_element_name(kind.tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_type_name(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(kind.optional_type.elem_type)})"
        case "map_type":
            key = _element_name(kind.map_type.key_type)
            return f"map({key},{_type_name(kind.map_type.value_type)})"
    return "unknown"


def _element_name(code: int) -> str:
    return str(onnx.TensorProto.DataType.Name(code)).lower()
