"""Finds expressions in a graph."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.graph import Graph, Node

# Wider than float32's rounding of a constant such as sqrt(2), and no wider than that needs.
_CLOSENESS = 1e-6

_COMMUTATIVE = ("Add", "Mul", "Max")


class Op:
    """The output of one of ONNX's operators. Inputs beyond those listed may be anything."""

    def __init__(self, op_type: str, *inputs: Pattern) -> None:
        self.op_type, self.inputs = op_type, inputs


@dataclass(frozen=True)
class Constant:
    """Any constant, which then goes by this label."""

    label: str


# A label stands for any value, and for the same one wherever it recurs. A number stands for a
# scalar constant, and a list for any one of its patterns, of which the earlier are preferred.
Pattern: TypeAlias = "Op | Constant | str | float | Sequence[Pattern]"


def last_operators(pattern: Pattern) -> set[str]:
    """The operators that a match can end in."""
    if isinstance(pattern, list | tuple):
        return {name for option in pattern for name in last_operators(option)}
    return {pattern.op_type} if isinstance(pattern, Op) else set()


@dataclass(frozen=True)
class Match:
    values: Mapping[str, str] = field(default_factory=dict)
    """The name of the value that each label stands for."""
    nodes: Mapping[str, Node] = field(default_factory=dict)
    """By name, the last node first."""

    def of(self, *op_types: str) -> list[Node]:
        return [node for node in self.nodes.values() if node.op_type in op_types]


class Matcher:
    def __init__(self, graph: Graph, constants: Mapping[str, Array]) -> None:
        self.constants = constants
        self.producers = {name: node for node in graph.nodes for name in node.outputs if name}
        self._uses = Counter(graph.reads)

    def matches(self, pattern: Pattern, name: str) -> Iterator[Match]:
        """Each way in which the value is the pattern, with no other use of its inner values."""
        for match in self._matches(pattern, name, Match()):
            _, *inner = (node.outputs[0] for node in match.nodes.values())
            uses = Counter(read for node in match.nodes.values() for read in node.inputs)
            uses.subtract(match.values.values())  # a labelled value is needed afterwards
            if all(uses[value] == self._uses[value] for value in inner):
                yield match

    def _matches(self, pattern: Pattern, name: str, match: Match) -> Iterator[Match]:
        if isinstance(pattern, Op):
            node = self.producers.get(name)
            if node and (node.domain, node.op_type) == ("", pattern.op_type):
                match = Match(match.values, {**match.nodes, node.name: node})
                yield from self._all(pattern.inputs, node.inputs, match)
                if node.op_type in _COMMUTATIVE:
                    yield from self._all(pattern.inputs, node.inputs[::-1], match)
        elif isinstance(pattern, Constant):
            if name in self.constants:
                yield from self._matches(pattern.label, name, match)
        elif isinstance(pattern, str):
            if match.values.get(pattern, name) == name:
                yield Match({**match.values, pattern: name}, match.nodes)
        elif isinstance(pattern, int | float):
            value = self.scalar(name)
            if value is not None and math.isclose(value, pattern, rel_tol=_CLOSENESS):
                yield match
        else:
            for option in pattern:
                yield from self._matches(option, name, match)

    def _all(
        self, patterns: Sequence[Pattern], names: Sequence[str], match: Match
    ) -> Iterator[Match]:
        if not patterns:
            yield match
        elif names:
            for partial in self._matches(patterns[0], names[0], match):
                yield from self._all(patterns[1:], names[1:], partial)

    def scalar(self, name: str) -> float | None:
        array = self.constants.get(name)
        is_number = array is not None and array.dtype.kind not in "OUc" and not array.ndim
        return float(array) if is_number else None  # type: ignore[arg-type]
