"""Amends a plan's nodes so that a run hands over values that it would otherwise drop."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from fixtensor.runtime.planning.planned_node import PlannedNode


def keeping(nodes: Iterable[PlannedNode], names: Collection[str]) -> list[PlannedNode]:
    """The same nodes, but none frees these values."""
    return [
        replace(node, frees=tuple(name for name in node.frees if name not in names))
        for node in nodes
    ]
