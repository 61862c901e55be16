"""Shows a model's guards the NaN that floats would hold after a softmax of nothing but a mask.

Such a row is uniform here. The nodes between the softmax and a guard also hand on a mark of the
elements that come from it, and the guard's truth values follow that. No value changes on the way,
and marks are ordinary steps, so a program holds them and the bounds stay those of a softmax.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.hints import recorded_in
from fixtensor.fixedpoint.mantissas.conversion import MASK_MAGNITUDE, is_float
from fixtensor.fixedpoint.rationals.floats import is_lowest
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts.discards import Discards
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.facts.nans import NOWHERE, Call, NaNs, either, is_nowhere
from fixtensor.ops.numeric.logic import where
from fixtensor.ops.registry import EXACT
from fixtensor.ops.support.recipes import is_fixed
from fixtensor.runtime.binding.bound_node import (
    BoundNode,
    Observer,
    Partial,
    Value,
    Values,
    moved_inputs,
    operator_of,
)
from fixtensor.runtime.graph import Graph, Node
from fixtensor.tensor.tensor import AnyTensor

_NO_FACTS = NaNs()


class NanGuards:
    """The paths of one graph that lead from a softmax to a guard."""

    def __init__(self, graph: Graph, constants: Mapping[str, Array]) -> None:
        self._sources, self._reads = set[str](), dict[str, list[int]]()
        if current_arithmetic().has_infinity and any(map(_compares, graph.nodes)):
            self._sources = set(_sources(graph, constants))
        reads, wanted = _marks_read(graph.nodes, self._sources), set[str]()
        for node in reversed(graph.nodes):
            if node.name in reads and (_compares(node) or wanted.intersection(node.outputs)):
                self._reads[node.name] = reads[node.name]
                wanted.update(node.inputs[position] for position in reads[node.name])

    def __contains__(self, node: Node) -> bool:
        return node.name in self._reads

    def amended(self, nodes: Sequence[BoundNode]) -> list[BoundNode]:
        """The same nodes, of which those on a path hand on marks or heed them."""
        amended, freed = [], set[str]()
        for node in reversed(nodes):
            if node.node in self:
                marked = _MarkingNode(
                    **{field.name: getattr(node, field.name) for field in fields(node)},
                    plain=node,
                    positions=self._reads[node.node.name],
                    is_source=node.node.name in self._sources,
                )
                last_used = [x for x in (*marked.marks_read, *marked.marks_made) if x not in freed]
                freed.update(last_used)
                node = replace(marked, frees=(*node.frees, *last_used))
            amended.append(node)
        return amended[::-1]


def _facts(node: Node) -> NaNs:
    return operator_of(node).nans or _NO_FACTS


def _compares(node: Node) -> bool:
    return operator_of(node).floats is Floats.COMPARES


def _sources(graph: Graph, constants: Mapping[str, Array]) -> Iterator[str]:
    """Yield the nodes whose row of masks is NaN in floats, as it is unless the masks are finite."""
    makers = {name: node for node in graph.nodes for name in node.outputs}
    for node in graph.nodes:
        facts = _facts(node)
        if facts.arises and any(scores := node.inputs[facts.scores : facts.scores + 1]):
            arrays = list(_constants_behind(scores[0], makers, constants))
            if any(np.isinf(x).any() for x in arrays) or not any(map(_has_finite_mask, arrays)):
                yield node.name


def _constants_behind(
    name: str, makers: Mapping[str, Node], constants: Mapping[str, Array]
) -> Iterator[Array]:
    """Yield the file's floats from which an infinity could get to this value."""
    seen, waiting = {name}, [name]
    while waiting:
        array: Any = constants.get(name := waiting.pop())
        if array is None and name in makers:
            operator, node = operator_of(makers[name]), makers[name]
            hands_on = operator.is_elementwise or operator.moves or operator.result == EXACT
            if operator.floats is Floats.FILLS:
                array = node.attributes.get("value")
            elif hands_on and operator.floats not in (Floats.COMPARES, Floats.MEASURES):
                waiting += set(node.inputs) - seen
                seen.update(node.inputs)
        if array is not None and is_float(array.dtype):
            yield array


def _has_finite_mask(array: Array) -> bool:
    floats = array.astype(np.float64)
    return bool((is_lowest(floats, array.dtype) | (np.abs(floats) >= MASK_MAGNITUDE)).any())


def _marks_read(nodes: Iterable[Node], sources: Collection[str]) -> dict[str, list[int]]:
    """The nodes that marks could reach, with the positions of their marked inputs.

    A guard tests for NaN, or compares the softmax's own result. Marks end where a test chooses.
    """
    reads: dict[str, list[int]] = {}
    marked, weights = set[str](), set[str]()
    tested: dict[str, set[str]] = {}  # for a truth value, the values whose test it comes from
    for node in nodes:
        positions = [i for i in _followed(node) if node.inputs[i] in marked]
        if _compares(node):
            is_test = _facts(node).is_test or len(set(node.inputs)) < len(node.inputs)
            if positions and (is_test or weights.intersection(node.inputs)):
                reads[node.name] = positions
                tested[node.outputs[0]] = set(node.inputs if is_test else ())
            continue
        if operator_of(node).discards is Discards.UNCHOSEN:
            replaced = tested.get(node.inputs[0], ())
            positions = [i for i in positions if i and node.inputs[i] not in replaced]
        elif found := [tested[x] for x in node.inputs if x in tested]:
            tested.update(dict.fromkeys(node.outputs, set().union(*found)))
        if positions or node.name in sources:
            reads[node.name] = positions
            marked.update(_marked_outputs(node))
            weights.update(node.outputs[:1] if node.name in sources else ())
    return reads


def _followed(node: Node) -> range:
    """The positions of the inputs whose marks can be followed into the results."""
    operator = operator_of(node)
    if operator.moves in (Moves.CAST, Moves.UNLESS_TRAINING):
        return range(1)
    is_all = operator.is_elementwise or _facts(node).spreads
    return range(len(node.inputs if is_all else moved_inputs(node)))


def _marked_outputs(node: Node) -> list[str]:
    return list(filter(None, node.outputs if moved_inputs(node) else node.outputs[:1]))


def _mark_of(name: str) -> str:
    return f"\0NaN in {name}"


@dataclass(frozen=True, eq=False, kw_only=True)
class _MarkingNode(BoundNode):
    """It takes marks after its inputs and returns them after its results. No observer sees them."""

    plain: BoundNode
    positions: Sequence[int]
    is_source: bool

    @cached_property
    def marks_read(self) -> list[str]:
        return [_mark_of(self.node.inputs[position]) for position in self.positions]

    @cached_property
    def marks_made(self) -> list[str]:
        return [] if _compares(self.node) else list(map(_mark_of, _marked_outputs(self.node)))

    @cached_property
    def sources(self) -> tuple[Hashable, ...]:
        return (*self.plain.sources, *self.marks_read)

    @cached_property
    def targets(self) -> tuple[str, ...]:
        return (*self.plain.targets, *self.marks_made)

    def keep(self, results: Sequence[Value], values: Values) -> None:
        count = len(results) - len(self.marks_made)
        values.update(zip(self.marks_made, results[count:], strict=True))
        super().keep(results[:count], values)

    def observed(self, observer: Observer, arguments: Sequence[Value]) -> tuple[Value, ...]:
        count, node = len(self.plain.sources), self.plain
        inputs, given = arguments[:count], zip(self.positions, arguments[count:], strict=True)
        marks = {position: mark for position, mark in given if not is_nowhere(mark)}
        if marks and _compares(self.node):
            node = replace(node, function=partial(_as_at_nan, node, either(marks.values())))
        results = observer(node, inputs)
        if not self.marks_made:
            return results
        with recorded_in(None):
            return *results, *self._marks(Call(node.run, inputs, node.keywords, results, marks))

    def _marks(self, call: Call) -> list[AnyTensor]:
        facts, operator = _facts(self.node), self.operator
        fresh = facts.arises(call) if facts.arises and self.is_source else NOWHERE
        if not call.marks or not is_fixed(call.results[0]):
            return [fresh] * len(self.marks_made)
        if facts.spreads:
            return [either([fresh, facts.spreads(call)])]
        if operator.discards is Discards.UNCHOSEN:
            return [where(call.inputs[0], *(call.marks.get(i, NOWHERE) for i in (1, 2)))]
        if operator.moves not in (Moves.FIRST, Moves.ALL):
            return [either(call.marks.values())]
        moved = [call.whole_mark(position) for position in _followed(self.node)]
        marks = call.run([*moved, *call.inputs[len(moved) :]])
        return [mark for name, mark in zip(self.node.outputs, marks, strict=False) if name]


def _as_at_nan(guard: BoundNode, is_nan: AnyTensor, *inputs: Value, **_: Any) -> AnyTensor:
    """A guard's truth values. At NaN, every comparison is false."""
    found: AnyTensor = guard.run(inputs)[0]
    truths = found | is_nan if _facts(guard.node).is_test else found & ~is_nan
    return Partial.of(truths, found.causes) if isinstance(found, Partial) else truths
