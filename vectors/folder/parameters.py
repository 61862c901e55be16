"""The constants of a model as a session computes with them."""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from fixtensor.fixedpoint.rationals import Exact
from fixtensor.ops.support.weights import Weights, whole_numbers
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.sessions import Session, bound_graph_of


class Key(NamedTuple):
    """What a line of parameters.jsonl is of."""

    name: str
    node: str | None = None
    """Set for the form in which one node takes the constant."""
    is_exact: bool = False

    def __str__(self) -> str:
        return f"parameter {self.name!r}" + ("" if self.node is None else f" of node {self.node!r}")


Parameters: TypeAlias = dict[Key, Value | Exact]


def parameters_of(session: Session) -> Parameters:
    """The rounded constants, the other forms that nodes take, and those that enter unrounded."""
    graph = bound_graph_of(session)
    found: Parameters = {Key(name): value for name, value in graph.constants.items()}
    for bound in graph.nodes:
        for name, value in graph.taken_constants(bound).items():
            if value is not graph.constants.get(name):
                found[Key(name, bound.node.name)] = value
    return found | dict(_unrounded(session))


def _unrounded(session: Session) -> Iterator[tuple[Key, Exact]]:
    """Such as BatchNormalization's statistics."""
    for bound in bound_graph_of(session).nodes:
        for position, value in bound.parameters.items():
            if not isinstance(value, Weights):
                yield Key(bound.node.inputs[position], is_exact=True), value


def as_traced(value: Value | Weights) -> Value:
    return whole_numbers(value) if isinstance(value, Weights) else value


def rounded_parameters(session: Session) -> dict[Key, Value]:
    return {key: as_traced(x) for key, x in parameters_of(session).items() if not key.is_exact}


def parameter_count(session: Session) -> int:
    return sum(math.prod(value.shape) for value in parameters_of(session).values())
