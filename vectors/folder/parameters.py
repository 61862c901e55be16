"""The constants of a model as a session computes with them."""

import math
from collections.abc import Iterator

from fixtensor.fixedpoint.rationals import Exact
from fixtensor.runtime.planning.planned_node import Value
from fixtensor.runtime.sessions import Session, plan_of


def quantised_parameters(session: Session) -> dict[str, Value]:
    return plan_of(session).constants


def exact_parameters(session: Session) -> dict[str, Exact]:
    """Constants that some node takes unrounded, such as BatchNormalization's statistics."""
    steps = plan_of(session).steps
    return {step.node.inputs[i]: value for step in steps for i, value in step.parameters.items()}


def all_parameters(session: Session) -> Iterator[tuple[str, Value | Exact]]:
    yield from quantised_parameters(session).items()
    yield from exact_parameters(session).items()


def parameter_count(session: Session) -> int:
    return sum(math.prod(value.shape) for _, value in all_parameters(session))
