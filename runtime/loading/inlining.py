"""Replaces each call of a model's own functions by the function's nodes.

A node `n` or a value `v` within the call `c` is then named `c::n` or `c::v`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from fixtensor.fixedpoint.errors import InvalidValueError, LimitError, located
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.runtime.graph import Graph, Node, check_nesting
from fixtensor.runtime.loading.coverage import NEWEST_OPSETS

Key: TypeAlias = tuple[str, str]  # a domain, and a name with any overload


@dataclass(frozen=True)
class Reference:
    """An attribute that stands for one of the calling node's."""

    name: str


@dataclass(frozen=True)
class Function:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    defaults: Mapping[str, Any]
    nodes: tuple[Node, ...]


def inlined(graph: Graph, functions: Mapping[Key, Function]) -> Graph:
    inliner = _Inliner(functions)
    if functions:
        inliner.check_growth(inliner.size(graph.nodes, ()))
    return inliner.graph(graph, 0)


class _Inliner:
    def __init__(self, functions: Mapping[Key, Function]) -> None:
        self.functions = functions
        self.sizes: dict[Key, int] = {}
        self.added = 0

    def size(self, nodes: Sequence[Node], callers: tuple[Key, ...]) -> int:
        """How many nodes the calls will add. Functions that each call the next twice add 2^n."""
        check_nesting(len(callers))
        count = 0
        for node in nodes:
            count += sum(self.size(graph.nodes, callers) for graph in node.subgraphs.values())
            key = node.domain, node.op_type
            if key in callers:
                raise InvalidValueError(f"function {key[1]!r} calls itself, which ONNX forbids")
            if key in self.functions and key not in self.sizes:
                body = self.functions[key].nodes
                self.sizes[key] = len(body) + self.size(body, (*callers, key))
            count += self.sizes.get(key, 0)
        return count

    def check_growth(self, count: int) -> None:
        if count > (limit := current_limits().iterations):
            raise LimitError(
                f"the model's functions expand to {count} nodes or more, above the limit of "
                f"{limit}; raise it with fixtensor.limits(iterations=...) or --limit iterations=N"
            )

    def graph(self, graph: Graph, depth: int) -> Graph:
        return replace(graph, nodes=tuple(self.nodes(graph.nodes, depth)))

    def nodes(self, nodes: Sequence[Node], depth: int) -> Iterator[Node]:
        check_nesting(depth)
        for node in nodes:
            if function := self.functions.get((node.domain, node.op_type)):
                with located(str(node)):
                    body = _InlinedCall(node, function).nodes()
                self.added += len(body)  # `size` cannot see into graphs passed as attributes
                self.check_growth(self.added)
                yield from self.nodes(body, depth + 1)
            elif node.subgraphs:
                inner = {key: self.graph(graph, depth + 1) for key, graph in node.subgraphs.items()}
                yield replace(node, attributes={**node.attributes, **inner})
            else:
                yield node


class _InlinedCall:
    """A function's nodes in the names and attributes of one call."""

    def __init__(self, call: Node, function: Function) -> None:
        if len(call.inputs) > len(function.inputs) or len(call.outputs) > len(function.outputs):
            raise InvalidValueError(
                f"the function takes {len(function.inputs)} inputs "
                f"and has {len(function.outputs)} outputs"
            )
        self.call, self.function = call, function
        self.attributes = {**function.defaults, **call.attributes}

    def nodes(self) -> list[Node]:
        call, function = self.call, self.function
        names = dict.fromkeys(("", *function.inputs), "")
        names.update(zip(function.inputs, call.inputs, strict=False))
        copies = []
        for formal, actual in zip(function.outputs, call.outputs, strict=False):
            if actual and formal in names:  # an input or an earlier output, returned once more
                name, source = f"{call.name}::{actual}", names[formal]
                copies.append(
                    Node(name, "Identity", "", NEWEST_OPSETS[""], (source,), (actual,), {})
                )
            elif actual:
                names[formal] = actual

        def renamed(name: str) -> str:
            return names[name] if name in names else self.inner(name)

        return [*(self.node(node, renamed) for node in function.nodes), *copies]

    def inner(self, name: str) -> str:
        return f"{self.call.name}::{name}"

    def node(self, node: Node, renamed: Callable[[str], str]) -> Node:
        attributes = {}
        for key, value in node.attributes.items():
            if isinstance(value, Graph):
                attributes[key] = self.graph(value, renamed)
            elif not isinstance(value, Reference):
                attributes[key] = value
            elif value.name in self.attributes:
                attributes[key] = self.attributes[value.name]
        inputs, outputs = tuple(map(renamed, node.inputs)), tuple(map(renamed, node.outputs))
        name = self.inner(node.name)
        return replace(node, name=name, inputs=inputs, outputs=outputs, attributes=attributes)

    def graph(self, graph: Graph, renamed_outside: Callable[[str], str]) -> Graph:
        def renamed(name: str) -> str:
            return self.inner(name) if name in graph.own_names else renamed_outside(name)

        return Graph(
            tuple(self.node(node, renamed) for node in graph.nodes),
            tuple(replace(info, name=renamed(info.name)) for info in graph.inputs),
            tuple(replace(info, name=renamed(info.name)) for info in graph.outputs),
            {renamed(name): array for name, array in graph.constants.items()},
        )
