"""Where a model meets a rule that has been corrected since release 0.1.0."""

from __future__ import annotations

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.mantissas.conversion import is_float
from fixtensor.fixedpoint.rationals.floats import layout_of
from fixtensor.fixedpoint.scalar import format_of
from fixtensor.ops.facts.discards import Discards
from fixtensor.ops.layout.shapes import squeeze
from fixtensor.ops.registry import key_of
from fixtensor.runtime.graph import Graph, Node
from fixtensor.runtime.planning.index_arithmetic import with_index_floats
from fixtensor.runtime.planning.planned_node import operator_of
from fixtensor.runtime.planning.value_types import ValueTypes
from fixtensor.runtime.sessions import Session, graph_of

# A manifest has this if its model meets a correction, and the folder was written with them all.
REVISION = 1


class Corrected(NamedTuple):
    """Names of values."""

    sources: frozenset[str] = frozenset()
    """Those that a corrected rule makes."""
    reached: frozenset[str] = frozenset()
    """These, and all that are computed from them."""


NOTHING = Corrected()


def corrected_values(session: Session) -> Corrected:
    return _corrected(graph_of(session), format_of(session.dtype), None)


def _corrected(graph: Graph, fmt: Format, outer: ValueTypes | None) -> Corrected:
    types = ValueTypes(graph, outer)
    graph, floats = with_index_floats(graph, types)
    sources = {*floats, *(name for name, x in graph.constants.items() if _has_new_mask(x, fmt))}
    reached = set(sources)
    for node in graph.nodes:
        if (
            operator_of(node).discards is Discards.MISSING  # trees
            or _squeezes_no_axes(node, types)
            or not floats.keys().isdisjoint(node.inputs)
            or any(_has_new_mask(value, fmt) for value in node.attributes.values())
            or any(_corrected(body, fmt, types).sources for body in node.subgraphs.values())
        ):
            sources.update(node.outputs)
        if not (sources.isdisjoint(node.outputs) and reached.isdisjoint(node.reads)):
            reached.update(node.outputs)
    return Corrected(frozenset(sources - {""}), frozenset(reached - {""}))


def _has_new_mask(value: Any, fmt: Format) -> bool:
    """A type's lowest value was a number wherever the format could hold it."""
    if not (isinstance(value, np.ndarray) and is_float(value.dtype)):
        return False
    lowest = layout_of(value.dtype).min
    return fmt.holds(Fraction(float(lowest))) and bool((value == lowest).any())


def _squeezes_no_axes(node: Node, types: ValueTypes) -> bool:
    if operator_of(node).key != key_of(squeeze):
        return False
    axes = types.constants.get(node.inputs[-1]) if node.inputs[1:] else node.attributes.get("axes")
    return axes is not None and not np.size(axes)
