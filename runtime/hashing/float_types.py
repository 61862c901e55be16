"""How a model's float types bear on its nodes' results. No value and no attribute shows that."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.shapes import DType
from fixtensor.runtime.binding.bound_node import operator_of
from fixtensor.runtime.binding.index_arithmetic import with_index_floats
from fixtensor.runtime.binding.value_types import ValueTypes
from fixtensor.runtime.graph import Graph, Node
from fixtensor.runtime.hashing.json_values import Json


class Typed(NamedTuple):
    inputs: tuple[str, ...]
    """What the node reads. A value that is both data and index arithmetic has two names."""
    types: Json
    """Empty for most nodes."""


def typed_nodes(
    graph: Graph, has_index_floats: bool, outer: ValueTypes | None = None
) -> dict[str, Typed]:
    """Each node, by its name."""
    types, names = ValueTypes(graph, outer), {node.name for node in graph.nodes}
    running, floats = with_index_floats(graph, types) if has_index_floats else (graph, {})
    found = {}
    for node in (node for node in running.nodes if node.name in names):
        described = _own_types(node, types, floats)
        for key, body in node.subgraphs.items():
            inner = typed_nodes(body, has_index_floats, types)
            if within := {name: each.types for name, each in inner.items() if each.types}:
                described[key] = within
        found[node.name] = Typed(node.inputs, described)
    return found


def _own_types(node: Node, types: ValueTypes, floats: Mapping[str, DType]) -> dict[str, Json]:
    made = [floats[name] for name in node.outputs if name in floats]
    described: dict[str, Json] = {"result": made[0].name} if made else {}
    if "declared" in operator_of(node).signature.parameters:
        declared = types.floats.get(node.inputs[0])
        if declared is not None and declared != np.float32:
            described["input"] = declared.name
    return described
