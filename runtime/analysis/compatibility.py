"""A warning for each node of which an arithmetic does not promise its tool's bits."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import FixtensorWarning
from fixtensor.ops.registry import key_of
from fixtensor.ops.variants.ezkl_promises import EZKL
from fixtensor.ops.variants.orion_promises import ORION
from fixtensor.runtime.binding.bound_node import BoundNode, moved_inputs
from fixtensor.runtime.graph import Node
from fixtensor.runtime.running.bound_graph import BoundGraph
from fixtensor.tensor.tensor import AnyTensor, Tensor

_TOOLS = {"orion": ORION, "ezkl": EZKL}


def warn_of_unpromised(graph: BoundGraph, arithmetic: Arithmetic) -> None:
    if doubts := unpromised(graph, arithmetic):
        warnings.warn(
            f"fixtensor does not promise {arithmetic.recipes}'s bits for "
            f"{', '.join(doubts)}; check the result against the tool itself",
            FixtensorWarning,
            stacklevel=4,
        )


def unpromised(graph: BoundGraph, arithmetic: Arithmetic) -> list[str]:
    """Each operator, or use of one, whose bits may not be those of the tool."""
    if (promises := _TOOLS.get(arithmetic.recipes)) is None:
        return []
    flow, doubts = _Flow(graph), set[str]()
    for bound in graph.nodes:
        node, operator = bound.node, bound.operator
        if graph.fixed.frac_bits > promises.largest_scales.get(operator.key, -1):
            doubts.add(operator.name)
        for doubt in promises.doubts.get(
            (operator.key, flow.constants.issuperset(node.outputs)), ()
        ):
            doubts.update(f"{operator.name} {form}" for form in doubt(_Use(node, flow)))
    return sorted(doubts)


class _Flow:
    """Where a graph's values come from."""

    def __init__(self, graph: BoundGraph) -> None:
        self._bound_graph = graph
        self._makers = {name: bound for bound in graph.nodes for name in bound.node.outputs}
        known = (name for bound in graph.nodes if bound.is_constant for name in bound.node.outputs)
        self.constants = {*graph.constants, *known}

    def history(self, name: str) -> Iterator[BoundNode]:
        """The nodes that only rearranged a value, backwards, and then the one that computed it."""
        while name and (bound := self._makers.get(name)):
            yield bound
            name = bound.node.inputs[0] if bound.operator.moves and bound.node.inputs else ""

    def constant(self, name: str) -> AnyTensor | None:
        """The model's constant that a value is, or was rearranged from."""
        nodes = (bound.node for bound in self.history(name))
        names = (name, *(node.inputs[0] for node in nodes if moved_inputs(node)))
        values = (self._bound_graph.constants.get(source) for source in names)
        return next((x for x in values if isinstance(x, Tensor)), None)

    def numbers(self, name: str) -> AnyTensor | None:
        found = self.constant(name)
        return found if found is not None and found.dtype is self._bound_graph.fixed else None

    def rank(self, name: str) -> int | None:
        shapes = (info.shape for info in self._bound_graph.inputs if info.name == name)
        shape = getattr(self._bound_graph.constants.get(name), "shape", next(shapes, None))
        return None if shape is None else len(shape)


class _Use:
    """Answers what the protocol `promises.Use` asks."""

    def __init__(self, node: Node, flow: _Flow) -> None:
        self._inputs, self._flow = node.inputs, flow
        self.attributes = node.attributes
        self.has_further_outputs = any(node.outputs[1:])
        self.has_constant_input = not flow.constants.isdisjoint(node.inputs)

    def numbers(self) -> list[AnyTensor | None]:
        return list(map(self._flow.numbers, self._inputs))

    def integers(self, attribute: str, position: int) -> list[int]:
        given = self._flow.constant(self._inputs[position]) if self._inputs[position:] else None
        return list(self.attributes.get(attribute, ()) if given is None else given.raw.flat)

    def ranks(self) -> list[int | None]:
        return list(map(self._flow.rank, self._inputs))

    def follows(self, operator: Callable[..., Any], inputs: int | None = None) -> bool:
        varying = (name for name in self._inputs[:inputs] if name not in self._flow.constants)
        makers = {bound.operator.key for name in varying for bound in self._flow.history(name)}
        return key_of(operator) in makers
