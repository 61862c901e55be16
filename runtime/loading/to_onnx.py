"""Turns a Graph back into a model that loads as the same Graph."""

from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from fixtensor.runtime.graph import Graph, Node, ValueInfo, outermost
from fixtensor.runtime.loading.schemas import attribute_type

_IR_VERSION = 10


def to_model(graph: Graph) -> onnx.ModelProto:
    """A model has one opset of each domain, so the nodes had better agree on it."""
    opsets = {node.domain: node.opset for inner in graph.walk() for node in inner.nodes}
    imports = [helper.make_opsetid(*entry) for entry in sorted(opsets.items())]
    needed = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    return helper.make_model(
        _graph(graph), opset_imports=imports, ir_version=max(needed, _IR_VERSION)
    )


def _graph(graph: Graph) -> onnx.GraphProto:
    made = {name for node in graph.nodes for name in node.outputs}
    return helper.make_graph(
        [_node(node, graph) for node in graph.nodes],
        "graph",
        list(map(_value_info, graph.inputs)),
        list(map(_value_info, graph.outputs)),
        [
            numpy_helper.from_array(v, name)
            for name, v in graph.constants.items()
            if name not in made
        ],
    )


def _node(node: Node, graph: Graph) -> onnx.NodeProto:
    proto = helper.make_node(node.op_type, node.inputs, node.outputs, node.name, domain=node.domain)
    attributes = node.attributes
    if node.outputs and node.outputs[0] in graph.constants:
        attributes = {"value": graph.constants[node.outputs[0]]}
    proto.attribute.extend(_attribute(node, name, value) for name, value in attributes.items())
    return proto


def _attribute(node: Node, name: str, value: Any) -> AttributeProto:
    kind = attribute_type(node, name)
    if isinstance(value, Graph):
        value = _graph(value)
    elif isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    elif kind == AttributeProto.TYPE_PROTO:
        value = _type(value, None)
    elif value == ():
        return helper.make_attribute(name, [], attr_type=kind or AttributeProto.INTS)
    return helper.make_attribute(name, value)


def _value_info(info: ValueInfo) -> onnx.ValueInfoProto:
    return helper.make_value_info(info.name, _type(info.type, info.shape))


def _type(name: str, shape: list[int | str | None] | None) -> onnx.TypeProto:
    kind, inner = outermost(name)
    match kind:
        case "tensor":
            return helper.make_tensor_type_proto(TensorProto.DataType.Value(inner.upper()), shape)
        case "seq":
            return helper.make_sequence_type_proto(_type(inner, None))
        case "optional":
            return helper.make_optional_type_proto(_type(inner, None))
        case "map":
            key, _, items = inner.partition(",")
            code = TensorProto.DataType.Value(key.upper())
            return helper.make_map_type_proto(code, _type(items, None))
    return onnx.TypeProto()
