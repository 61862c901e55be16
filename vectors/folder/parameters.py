"""The constants of a model as a session computes with them."""

import math
from collections.abc import Iterator

from fixtensor.fixedpoint.rationals import Exact
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.sessions import Session, bound_graph_of


def quantised_parameters(session: Session) -> dict[str, Value]:
    return bound_graph_of(session).constants


def exact_parameters(session: Session) -> dict[str, Exact]:
    """Constants that some node takes unrounded, such as BatchNormalization's statistics."""
    nodes = bound_graph_of(session).nodes
    return {bound.node.inputs[i]: value for bound in nodes for i, value in bound.parameters.items()}


def all_parameters(session: Session) -> Iterator[tuple[str, Value | Exact]]:
    yield from quantised_parameters(session).items()
    yield from exact_parameters(session).items()


def parameter_count(session: Session) -> int:
    return sum(math.prod(value.shape) for _, value in all_parameters(session))
