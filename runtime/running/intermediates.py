"""Amends a graph's nodes so that a run hands over values that it would otherwise drop."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from fixtensor.ops.registry import ALL, EXACT, Operator
from fixtensor.runtime.binding.bound_node import BoundNode, Value
from fixtensor.runtime.graph import Node

# Is shown nodes' results by name. A run takes it as the input `WATCHER`, which no program holds.
Watcher: TypeAlias = Callable[[Mapping[str, Value]], object]
WATCHER = "\0watcher"

_WATCHED_TOGETHER = 48


def keeping(nodes: Iterable[BoundNode], names: Collection[str]) -> list[BoundNode]:
    """The same nodes, but none frees these values."""
    return [
        replace(node, frees=tuple(name for name in node.frees if name not in names))
        for node in nodes
    ]


def watched(nodes: Sequence[BoundNode]) -> Iterator[BoundNode]:
    """The nodes, and after every few an opaque one that shows their results to the `WATCHER`.

    So the nodes between still run as a program, and a long run holds few results at a time.
    """
    for start in range(0, len(nodes), _WATCHED_TOGETHER):
        group = nodes[start : start + _WATCHED_TOGETHER]
        names = tuple(name for node in group for name in node.targets)
        frees = tuple(name for node in group for name in node.frees if name in names)
        yield from keeping(group, names)
        node = Node(WATCHER, _SHOW.name, "", 1, (WATCHER, *names), (), {})
        yield BoundNode(node, _SHOW, _show, {"names": names}, {}, frees, is_opaque=True)


def _show(watcher: Watcher, *values: Value, names: Sequence[str]) -> tuple[()]:
    watcher(dict(zip(names, values, strict=True)))
    return ()


_SHOW = Operator("Show", _show, EXACT, ALL)
