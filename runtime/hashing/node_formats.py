"""How a model's formats bear on its nodes' results, where they say more than the base format."""

from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.runtime.binding.bound_node import BoundNode
from fixtensor.runtime.formats import node_format
from fixtensor.runtime.hashing.json_values import Json
from fixtensor.runtime.running.bound_graph import BoundGraph


def departures(graph: BoundGraph, base: type[Fixed]) -> dict[str, Json]:
    """By name, for each node that does not simply compute in the base format."""
    found = {bound.node.name: _of_node(bound, graph, base) for bound in graph.nodes}
    return {name: described for name, described in found.items() if described}


def _of_node(bound: BoundNode, graph: BoundGraph, base: type[Fixed]) -> Json:
    own, conversions = node_format(graph.formats, bound.node), bound.conversions
    working = conversions.working if conversions else own
    significands = conversions.significands if conversions else {}
    bodies = {key: departures(body({}).bound_graph, base) for key, body in bound.subgraphs.items()}
    described = {
        "result": None if own is base else own.__name__,
        "working": None if working is own else working.__name__,
        "factors": list(conversions.factors) if conversions else [],
        "weight_bits": graph.formats.weight_bits.get(bound.node.name),
        "significands": {"result" if i is None else str(i): x for i, x in significands.items()},
        "subgraphs": {key: within for key, within in bodies.items() if within},
    }
    return {key: value for key, value in described.items() if value not in (None, {}, [])}
