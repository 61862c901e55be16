"""Turns ONNX's protobuf into a checked Graph, whose nodes are in order and call no functions."""

import copy
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from fixtensor.fixedpoint.errors import InvalidValueError, UnsupportedError, located
from fixtensor.fixedpoint.float_modes import in_default_float_mode
from fixtensor.fixedpoint.limits import check_axes, check_size
from fixtensor.fixedpoint.mapped_files import release_pages
from fixtensor.fixedpoint.memo import ModelList
from fixtensor.fixedpoint.rationals.outside_values import plain_array
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.layout.constants import constant_array
from fixtensor.ops.registry import QONNX_DOMAIN
from fixtensor.runtime.graph import Graph, Node, ValueInfo, in_order
from fixtensor.runtime.loading.coverage import NEWEST_OPSETS, check_coverage
from fixtensor.runtime.loading.inlining import Function, Reference, inlined
from fixtensor.runtime.loading.schemas import check_node
from fixtensor.runtime.loading.stored_model import StoredModel

_DOMAIN_ALIASES = {
    "ai.onnx": "",
    "finn.custom_op.general": QONNX_DOMAIN,
    "onnx.brevitas": QONNX_DOMAIN,
}

# Weights of these types are arrays as they lie in a file, though perhaps not aligned ones.
_READ_IN_PLACE = ("float", "float16", "bfloat16", "int8", "uint8")


class _Context(NamedTuple):
    model: StoredModel
    opsets: Mapping[str, int]


@in_default_float_mode
def to_graph(stored: StoredModel) -> Graph:
    model = stored.outline
    # As in ONNX Runtime, a domain that the model does not list is taken at its newest.
    opsets = NEWEST_OPSETS | _opsets(model.opset_import)
    functions = {}
    for function in model.functions:
        key = _domain(function.domain), _called(function.name, function.overload)
        with located(f"function {key[1]!r}"):
            if key in functions:
                raise InvalidValueError("it is defined twice")
            functions[key] = _function(
                function, _Context(stored, opsets | _opsets(function.opset_import))
            )
    graph = inlined(_graph(model.graph, _Context(stored, opsets)), functions)
    check_coverage(graph)
    return _checked(in_order(graph))


def _checked(graph: Graph) -> Graph:
    """Check each node against its schema, and move Constant nodes' values among the constants."""
    nodes, constants = [], dict(graph.constants)
    for node in graph.nodes:
        with located(str(node)):
            check_node(node)
            if (node.domain, node.op_type) == ("", "Constant"):
                constants[node.outputs[0]] = constant_array(**node.attributes)
                node = replace(node, attributes={})
            elif node.subgraphs:
                subgraphs = {key: _checked(inner) for key, inner in node.subgraphs.items()}
                node = replace(node, attributes={**node.attributes, **subgraphs})
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), constants=constants)


def _text(text: str | bytes) -> str:
    """Protobuf gives bytes for string attributes, and for names that are not valid UTF-8."""
    try:
        return text if isinstance(text, str) else text.decode()
    except UnicodeDecodeError:
        raise InvalidValueError(f"{text[:40]!r} is not UTF-8; the model is damaged") from None


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(_text, names))


def _domain(name: str) -> str:
    return _DOMAIN_ALIASES.get(name, _text(name))


def _called(name: str, overload: str) -> str:
    return f"{_text(name)}:{_text(overload)}" if overload else _text(name)


def _opsets(entries: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """Of two entries for one domain the higher counts, as ONNX says."""
    ascending = sorted(entries, key=lambda entry: entry.version)
    return {_domain(entry.domain): entry.version for entry in ascending}


def _function(function: onnx.FunctionProto, context: _Context) -> Function:
    defaults = _attributes(function.attribute_proto, context)
    nodes = _nodes(function.node, context)
    return Function(_names(function.input), _names(function.output), defaults, nodes)


def _graph(graph: onnx.GraphProto, context: _Context) -> Graph:
    stored: dict[str, onnx.TensorProto | onnx.SparseTensorProto]
    stored = {_text(tensor.name): tensor for tensor in graph.initializer}
    stored |= {_text(sparse.values.name): sparse for sparse in graph.sparse_initializer}
    if len(stored) < len(graph.initializer) + len(graph.sparse_initializer):
        raise InvalidValueError("each initializer needs a name of its own")
    bare = Graph(
        _nodes(graph.node, context),
        tuple(_value_info(value) for value in graph.input if value.name not in stored),
        tuple(_value_info(value) for value in graph.output),
        {},
    )
    constants, used = {}, set(bare.reads)
    for name, tensor in stored.items():
        if name in used:
            with located(f"constant {name!r}"):
                constants[name] = _array(tensor, context.model)
    return replace(bare, constants=constants)


def _nodes(protos: Iterable[onnx.NodeProto], context: _Context) -> tuple[Node, ...]:
    nodes: dict[str, Node] = {}
    for position, proto in enumerate(protos):
        op_type, domain = _called(proto.op_type, proto.overload), _domain(proto.domain)
        name = _text(proto.name) or f"{_text(proto.op_type)}_{position}"
        while name in nodes:
            name += f"_{position}"
        inputs, outputs = _names(proto.input), _names(proto.output)
        node = Node(name, op_type, domain, context.opsets.get(domain, 1), inputs, outputs, {})
        if proto.attribute:
            with located(str(node)):
                node = replace(node, attributes=_attributes(proto.attribute, context))
        nodes[name] = node
    return tuple(nodes.values())


def _attributes(protos: Iterable[AttributeProto], context: _Context) -> dict[str, Any]:
    attributes = {}
    for proto in protos:
        name = _text(proto.name)
        with located(f"attribute {name!r}"):
            if name in attributes:
                raise InvalidValueError("it is given twice")
            if not name.startswith("__"):  # ONNX leaves these to tools, for their own notes
                attributes[name] = _attribute(proto, context)
    return attributes


def _attribute(attribute: AttributeProto, context: _Context) -> Any:
    if attribute.ref_attr_name:
        return Reference(_text(attribute.ref_attr_name))
    match attribute.type:
        case AttributeProto.INT | AttributeProto.FLOAT:
            return helper.get_attribute_value(attribute)
        case AttributeProto.INTS | AttributeProto.FLOATS:
            return ModelList(helper.get_attribute_value(attribute))
        case AttributeProto.STRING:
            return _text(attribute.s)
        case AttributeProto.STRINGS:
            return ModelList(map(_text, attribute.strings))
        case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
            return _array(helper.get_attribute_value(attribute), context.model)
        case AttributeProto.GRAPH:
            return _graph(attribute.g, context)
        case AttributeProto.TYPE_PROTO:
            return _type_name(attribute.tp)
    kind = AttributeProto.AttributeType.Name(attribute.type)
    raise UnsupportedError(f"no operator takes an attribute of type {kind}")


def _checked_shape(dims: Iterable[int]) -> tuple[int, ...]:
    shape = tuple(dims)
    if min(shape, default=0) < 0:
        raise InvalidValueError(f"{list(shape)} is not a shape")
    check_axes(len(shape))
    check_size(shape)
    return shape


def _array(tensor: onnx.TensorProto | onnx.SparseTensorProto, model: StoredModel) -> Array:
    if isinstance(tensor, onnx.SparseTensorProto):
        return _dense_array(tensor, model)
    shape, kind = _checked_shape(tensor.dims), _element_name(tensor.data_type)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise InvalidValueError("its data lies in another file; load the model by its path")
    try:
        if (data := model.data_of(tensor)) is None:
            return plain_array(numpy_helper.to_array(tensor))
        if kind in _READ_IN_PLACE and sys.byteorder == "little" and not tensor.HasField("segment"):
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            return np.frombuffer(data, dtype).reshape(shape)
        whole = copy.deepcopy(tensor)
        whole.raw_data = bytes(data)
        release_pages(data)
        return plain_array(numpy_helper.to_array(whole))
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise InvalidValueError(
            f"its data is no {kind} tensor of shape {list(shape)} ({error})"
        ) from None


def _dense_array(sparse: onnx.SparseTensorProto, model: StoredModel) -> Array:
    shape, values, indices = (
        _checked_shape(sparse.dims),
        _array(sparse.values, model),
        _array(sparse.indices, model),
    )
    # An index is either a row-major position or a row with one number for each axis.
    sizes = (math.prod(shape),) if indices.ndim == 1 else shape
    rows = indices[:, None] if indices.ndim == 1 else indices
    if not (
        indices.dtype.kind in "iu"
        and values.ndim == 1
        and rows.shape == (len(values), len(sizes))
        and ((rows >= 0) & (rows < sizes)).all()
    ):
        raise InvalidValueError(f"its indices do not place its values within shape {list(shape)}")
    dense = np.full(sizes, "", object) if values.dtype == object else np.zeros(sizes, values.dtype)
    dense[tuple(rows.T)] = values
    return dense.reshape(shape)


def _value_info(value: onnx.ValueInfoProto) -> ValueInfo:
    tensor = value.type.tensor_type
    shape = list(_sizes(tensor.shape)) if tensor.HasField("shape") else None
    return ValueInfo(_text(value.name), _type_name(value.type), shape)


def _sizes(shape: onnx.TensorShapeProto) -> Iterator[int | str | None]:
    for dim in shape.dim:
        is_known = dim.HasField("dim_value") and dim.dim_value >= 0
        yield dim.dim_value if is_known else _text(dim.dim_param) or None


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
    try:
        return str(onnx.TensorProto.DataType.Name(code)).lower()
    except ValueError:
        raise InvalidValueError(f"{code} is not the code of an ONNX element type") from None
