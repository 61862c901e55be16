"""Hashes a model by what it computes, so that neither its notes nor its layout in files count."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fixtensor.fixedpoint.mapped_files import release_pages
from fixtensor.runtime.graph import Graph, Node, ValueInfo
from fixtensor.runtime.hashing.json_values import Json
from fixtensor.runtime.hashing.values import array_summary, json_hash, listed, text_hash


def constant_summaries(graph: Graph) -> dict[str, str]:
    summaries = {}
    for name, array in graph.constants.items():
        summaries[name] = array_summary(array)
        release_pages(array)
    return summaries


def graph_hash(graph: Graph, constants: Mapping[str, str]) -> str:
    """`constants` are the graph's `constant_summaries`."""
    nodes = [[node.name, operation_hash(node), node.inputs, node.outputs] for node in graph.nodes]
    return json_hash(
        {
            "constants": [[name, json.loads(constants[name])] for name in sorted(constants)],
            "inputs": list(map(_declaration, graph.inputs)),
            "nodes": nodes,
            "outputs": list(map(_declaration, graph.outputs)),
        }
    )


def _declaration(info: ValueInfo) -> Json:
    return [info.name, info.type, info.shape]


def operation_hash(node: Node, formats: Json = None) -> str:
    """What a node does, whatever it and its values are called. `formats` are its `departures`."""
    attributes = {name: _attribute(value) for name, value in node.attributes.items()}
    wanted = [bool(name) for name in node.outputs]
    operation = [node.domain, node.op_type, node.opset, attributes, wanted]
    return json_hash([*operation, formats] if formats else operation)


def _attribute(value: Any) -> Json:
    if isinstance(value, Graph):
        return graph_hash(value, constant_summaries(value))
    is_text = isinstance(value[0] if isinstance(value, tuple) and value else value, str)
    return json.loads(array_summary(np.asarray(value, object if is_text else None)))


def given_names(node: Node) -> tuple[str, ...]:
    """Name a node's inputs, and then what its subgraphs take from outside."""
    outer = {name for graph in node.subgraphs.values() for name in graph.outer_names}
    return (*node.inputs, *sorted(outer))


def given_text(operation: str, summaries: Iterable[str]) -> str:
    return listed([f'"{operation}"', *summaries])


def with_derived(
    nodes: Iterable[Node], constants: Mapping[str, str], formats: Mapping[str, Json]
) -> dict[str, str]:
    """Add the results of nodes on constants alone, each summarised by how it is made.

    Whether and how such a result is rounded depends on the node that takes it.
    """
    known = {"": "null", **constants}
    for node in nodes:
        if all(name in known for name in node.reads):
            operation = operation_hash(node, formats.get(node.name))
            given = given_text(operation, map(known.__getitem__, given_names(node)))
            for position, name in enumerate(node.outputs):
                known.setdefault(name, f'{{"given":"{text_hash(given)}","output":{position}}}')
    return known
