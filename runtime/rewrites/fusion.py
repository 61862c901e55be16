"""Joins decomposed patterns into single operators, whose intermediates are as wide as they need."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple, TypeAlias

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.graph import Graph, Node
from fixtensor.runtime.rewrites.matcher import Matcher
from fixtensor.runtime.rewrites.patterns import LAST_OPERATORS, PATTERNS

# All patterns or none, or their names: in a collection, or in one string with commas.
Fuse: TypeAlias = bool | Iterable[str]
# The same in its plainest form, which has names only where they leave a pattern unfused.
Fused: TypeAlias = bool | tuple[str, ...]


class FusedGraph(NamedTuple):
    graph: Graph
    patterns: tuple[str, ...]
    """The patterns that were found."""
    fuse: Fused


class _Fusion(NamedTuple):
    pattern: str
    node: Node
    replaced: Collection[str]


def chosen_patterns(fuse: Fuse) -> tuple[str, ...]:
    if isinstance(fuse, str):
        fuse = [name.strip() for name in fuse.split(",")]
    names = list(fuse) if isinstance(fuse, Iterable) else list(PATTERNS) if fuse else []
    for name in names:
        if not (isinstance(name, str) and name in PATTERNS):
            raise InvalidValueError(
                f"there is no pattern {name!r} to fuse; choose from {', '.join(PATTERNS)}"
            )
    return tuple(name for name in PATTERNS if name in names)


def fused(graph: Graph, fuse: Fuse) -> FusedGraph:
    """Each fused node has the name and the output of the last node that it replaces."""
    if not isinstance(fuse, Iterable) and not fuse:
        return FusedGraph(graph, (), False)
    chosen, found, possible = chosen_patterns(fuse), set[str](), set[str]()
    result = _fused(graph, {}, chosen, found)
    if len(chosen) < len(PATTERNS):
        _fused(graph, {}, PATTERNS, possible)
    patterns = chosen_patterns(found)
    return FusedGraph(result, patterns, possible.issubset(chosen) or patterns or False)


def fusing_advice(graph: Graph, constants: Mapping[str, Array]) -> dict[str, str]:
    """What to tell a user whose run fails at a node that fusing would replace, by its name."""
    return {
        name: f"this node is part of a decomposed {fusion.node.op_type}, which fuse=True or --fuse "
        "computes as one operator with wide intermediates"
        for fusion in _fusions(graph, constants, PATTERNS)
        for name in fusion.replaced
    }


def _fused(
    graph: Graph, outer: Mapping[str, Array], chosen: Collection[str], found: set[str]
) -> Graph:
    constants = graph.visible_constants(outer)

    def within(node: Node) -> Node:
        inner = {
            key: _fused(body, constants, chosen, found) for key, body in node.subgraphs.items()
        }
        return replace(node, attributes={**node.attributes, **inner}) if inner else node

    fusions = list(_fusions(graph, constants, chosen))
    found.update(fusion.pattern for fusion in fusions)
    replaced = {name for fusion in fusions for name in fusion.replaced}
    fused = {fusion.node.name: fusion.node for fusion in fusions}
    kept = [node for node in graph.nodes if node.name in fused or node.name not in replaced]
    result = replace(graph, nodes=tuple(fused.get(node.name) or within(node) for node in kept))
    absorbed = set(graph.reads).difference(result.reads).intersection(graph.constants)
    return replace(
        result,
        nodes=tuple(node for node in result.nodes if absorbed.isdisjoint(node.outputs)),
        constants={name: array for name, array in graph.constants.items() if name not in absorbed},
    )


def _fusions(
    graph: Graph, constants: Mapping[str, Array], chosen: Collection[str]
) -> Iterator[_Fusion]:
    matcher, taken = Matcher(graph, constants), set[str]()
    ending_in = cache(lambda op_type: [x for x in chosen if op_type in LAST_OPERATORS[x]])
    for last in reversed(graph.nodes):  # so that a pattern is met at its longest
        if last.name in taken or not (names := ending_in(last.op_type)):
            continue
        candidates = (
            _Fusion(name, node, match.nodes.keys())
            for name in names
            for match in matcher.matches(PATTERNS[name].pattern, last.outputs[0])
            if (node := PATTERNS[name].rewrite(last, match, matcher))
        )
        if fusion := next(candidates, None):
            taken.update(fusion.replaced)
            yield fusion
