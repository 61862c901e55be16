"""A model as plain Python data. `loading` makes it from protobuf."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias, TypeGuard

from fixtensor.fixedpoint.errors import InvalidValueError, LimitError, located
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.shapes import Array

DeclaredShape: TypeAlias = Sequence[int | str | None] | None


@public("fixtensor.results")
@dataclass(frozen=True)
class ValueInfo:
    """An input or output of a model, with the fields that ONNX Runtime gives it."""

    name: str
    type: str
    """As in "tensor(float)" or "seq(tensor(int64))"."""
    shape: list[int | str | None] | None
    """Each size is a number, a symbol or unknown; None if even the rank is unknown."""


@lru_cache(maxsize=256)
def outermost(type_name: str) -> tuple[str, str]:
    """The kind of a `ValueInfo.type`, such as "seq", and what stands in its parentheses."""
    kind, _, inner = type_name.removesuffix(")").partition("(")
    return kind, inner


def fits(shape: Sequence[int], declared: DeclaredShape) -> bool:
    return declared is None or (
        len(shape) == len(declared)
        and all(got == n for got, n in zip(shape, declared, strict=True) if isinstance(n, int))
    )


def shape_error(shape: Sequence[int], declared: DeclaredShape) -> InvalidValueError:
    return InvalidValueError(f"the model expects shape {declared}, but got {list(shape)}")


def is_symbol(size: int | str | None) -> TypeGuard[str]:
    """Some exporters write "?" or "None" for each size that they do not know."""
    return isinstance(size, str) and size.isidentifier() and size != "None"


@dataclass(frozen=True)
class Node:
    name: str
    """Unique within its graph, and the same on every load."""
    op_type: str
    domain: str
    opset: int
    inputs: tuple[str, ...]
    """An input that is left out has the empty name; so has such an output."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op_type})"

    @cached_property
    def subgraphs(self) -> dict[str, Graph]:
        return {key: value for key, value in self.attributes.items() if isinstance(value, Graph)}

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The values that it needs: its inputs, and what its subgraphs take from outside."""
        outer = [name for graph in self.subgraphs.values() for name in graph.outer_names]
        return tuple(name for name in (*self.inputs, *outer) if name)


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    constants: Mapping[str, Array] = field(repr=False)
    """Initializers, and the values of Constant nodes, which stay on without their attributes."""

    @cached_property
    def own_names(self) -> frozenset[str]:
        computed = [name for node in self.nodes for name in node.outputs if name]
        return frozenset([*(info.name for info in self.inputs), *self.constants, *computed])

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """Each use of a value, by a node or as an output."""
        by_nodes = [name for node in self.nodes for name in node.reads]
        return (*by_nodes, *(info.name for info in self.outputs))

    @cached_property
    def outer_names(self) -> tuple[str, ...]:
        """What it reads from the graphs around it."""
        return tuple(name for name in dict.fromkeys(self.reads) if name not in self.own_names)

    def visible_constants(self, outer: Mapping[str, Array]) -> dict[str, Array]:
        """Collect the graph's own constants, and those that it reads among the `outer` ones."""
        return {
            **{name: outer[name] for name in self.outer_names if name in outer},
            **self.constants,
        }

    def walk(self) -> Iterator[Graph]:
        """This graph and all those within it."""
        yield self
        for node in self.nodes:
            for subgraph in node.subgraphs.values():
                yield from subgraph.walk()


def check_nesting(depth: int) -> None:
    if depth > (limit := current_limits().nesting):
        raise LimitError(
            f"subgraphs and functions nest more than {limit} deep; "
            "raise the limit with fixtensor.limits(nesting=...) or --limit nesting=N"
        )


def in_order(graph: Graph, outer_names: Collection[str] = frozenset()) -> Graph:
    """Put each node after those that it needs, otherwise keeping the order; subgraphs too."""
    producers = _producers(graph)
    visible = graph.own_names.union(outer_names)
    waiting, users = [], defaultdict(list)
    nodes = [_with_ordered_subgraphs(node, visible) for node in graph.nodes]
    for position, node in enumerate(nodes):
        for name in node.reads:
            if name not in visible:
                raise InvalidValueError(f"{node} reads {name!r}, which nothing defines")
        needed = {producers[name] for name in node.reads if name in producers}
        waiting.append(len(needed))
        for producer in needed:
            users[producer].append(position)
    for output in graph.outputs:
        if output.name not in visible:
            raise InvalidValueError(f"nothing computes the output {output.name!r}")

    ordered = []
    ready = [position for position, count in enumerate(waiting) if not count]
    while ready:
        position = heapq.heappop(ready)
        ordered.append(nodes[position])
        for user in users[position]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, user)
    if len(ordered) < len(nodes):
        stuck = next(node for node, count in zip(nodes, waiting, strict=True) if count)
        raise InvalidValueError(f"the graph has a cycle, so {stuck} can never run")
    return replace(graph, nodes=tuple(ordered))


def _with_ordered_subgraphs(node: Node, visible: Collection[str]) -> Node:
    if not node.subgraphs:
        return node
    with located(str(node)):
        ordered = {key: in_order(graph, visible) for key, graph in node.subgraphs.items()}
    return replace(node, attributes={**node.attributes, **ordered})


def _producers(graph: Graph) -> dict[str, int]:
    """The position of the node that computes each value."""
    given = {info.name for info in graph.inputs}
    if len(given) < len(graph.inputs) or "" in given:
        raise InvalidValueError("each input of a graph needs a name of its own")
    given.update(graph.constants)
    producers: dict[str, int] = {}
    for position, node in enumerate(graph.nodes):
        for name in filter(None, node.outputs):
            if name in given or name in producers:
                raise InvalidValueError(f"{node} writes {name!r}, which is defined already")
            producers[name] = position
    return producers
