"""Sets apart the floats that come from shapes and constants alone and decide something discrete.

These are computed as ONNX says, in IEEE floats. Where a value is used as data too, its node runs
twice, and the float has a name of its own.
"""

from collections.abc import Collection
from dataclasses import replace

from fixtensor.fixedpoint.shapes import DType
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.support.arguments import type_name
from fixtensor.runtime.binding.bound_node import Value, operator_of, parameter_inputs
from fixtensor.runtime.binding.value_types import ValueTypes
from fixtensor.runtime.graph import Graph, Node
from fixtensor.tensor.elements.floating import FloatElement
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import Tensor


def with_index_floats(graph: Graph, types: ValueTypes) -> tuple[Graph, dict[str, DType]]:
    """The graph to run, and the type of each of its values that is an IEEE float."""
    floats, data = set[str](), {info.name for info in graph.outputs}
    # From the last node back: each with the inputs that it takes as floats, and if it makes floats.
    uses: list[tuple[Node, Collection[int], bool]] = []
    for node in reversed(graph.nodes):
        makes_floats = bool(node.inputs) and not floats.isdisjoint(node.outputs)
        roles: list[tuple[Collection[int], bool]] = []
        if makes_floats:
            floats.update(node.outputs)
            roles.append((_float_inputs(node, types), True))
        if not makes_floats or not data.isdisjoint(node.outputs):
            data.update(node.outputs if node.inputs else ())
            roles.append((_deciding_inputs(node, types), False))
        for positions, is_float_node in roles:
            uses.append((node, positions, is_float_node))
            for position, name in enumerate(node.inputs):
                (floats if position in positions else data).add(name)
        data.update(name for body in node.subgraphs.values() for name in body.outer_names)
    if not floats:
        return graph, {}

    shared = (floats & data) | (floats - graph.own_names)
    suffix = _unused_suffix({*graph.own_names, *graph.reads, *(node.name for node in graph.nodes)})
    names = {name: name + suffix if name in shared else name for name in floats if name}
    nodes = []
    for node, positions, is_float_node in reversed(uses):
        inputs = tuple(names[x] if i in positions else x for i, x in enumerate(node.inputs))
        if is_float_node and not shared.isdisjoint(node.outputs):
            outputs = tuple(names.get(name, "") for name in node.outputs)
            node = replace(node, name=node.name + suffix, outputs=outputs)
        nodes.append(replace(node, inputs=inputs) if positions else node)
    copies = {new: types.constants[old] for old, new in names.items() if old in types.constants}
    graph = replace(graph, nodes=tuple(nodes), constants={**graph.constants, **copies})
    return graph, {new: types.floats[old] for old, new in names.items()}


def is_index_float(value: Value) -> bool:
    return isinstance(value, Tensor) and isinstance(element(value), FloatElement)


def _unused_suffix(names: Collection[str]) -> str:
    suffix = "::float"
    while any(name.endswith(suffix) for name in names):
        suffix += "_"
    return suffix


def _float_inputs(node: Node, types: ValueTypes) -> list[int]:
    return [position for position, name in enumerate(node.inputs) if name in types.floats]


def _deciding_inputs(node: Node, types: ValueTypes) -> list[int]:
    """The positions of those that are index arithmetic for their own sake."""
    operator = operator_of(node)
    if operator.floats is Floats.SCALES:  # it takes a constant unrounded as it is
        given = parameter_inputs(node).items()
        computed = {i for i, name in given if name in types.static and name not in types.constants}
        return [position for position in _float_inputs(node, types) if position in computed]
    decides = operator.floats in (Floats.COMPARES, Floats.COUNTS)
    if operator.moves is Moves.CAST and node.outputs[0] not in types.floats:
        target = type_name(node.attributes["to"]) if "to" in node.attributes else "int"
        decides = "int" in target or target == "bool"
    return _float_inputs(node, types) if decides and types.static.issuperset(node.reads) else []
