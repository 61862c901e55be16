"""Proves that a model treats the rows of a batch apart, so that splitting it changes no bit.

One row is run through the graph, which gives every rank, while the axis that holds the rows is
followed from node to node. An operator that declares no rule for `rows` ends the proof.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.ops.facts.rows import Call, Unproven, require
from fixtensor.runtime.binding.bound_node import BoundNode, Value
from fixtensor.runtime.running.bound_graph import BoundGraph
from fixtensor.tensor.tensor import AnyTensor, Tensor


class _Follower:
    """An observer of a graph that keeps track of what varies with the rows."""

    def __init__(self, names: Collection[str]) -> None:
        self.axes = dict.fromkeys(names, 0)
        self.counts: dict[str, AnyTensor] = {}
        self.widest = 1

    def __call__(self, bound: BoundNode, inputs: Sequence[Value]) -> tuple[Value, ...]:
        node = bound.node
        axes = {i: self.axes[name] for i, name in enumerate(node.inputs) if name in self.axes}
        counts = {i: self.counts[name] for i, name in enumerate(node.inputs) if name in self.counts}
        if not axes and not counts:
            return bound.run(inputs)
        rule = bound.operator.rows
        if rule is None or not all(isinstance(inputs[i], Tensor) for i in axes):
            raise Unproven
        places = rule(Call(bound.run, inputs, bound.keywords, any(node.outputs[1:]), axes, counts))
        results = bound.run(inputs)
        if isinstance(places, Tensor):
            if places.any():
                self.counts[node.outputs[0]] = places
            return results
        for i, (name, result) in enumerate(zip(node.outputs, results, strict=False)):
            if name:
                self._record(name, result, places[i] if isinstance(places, tuple) else places)
        return results

    def _record(self, name: str, result: Value, place: int) -> None:
        shape = result.shape if isinstance(result, Tensor) else (len(result),)
        require(shape[place] == 1)
        self.axes[name] = place % len(shape)
        self.widest = max(self.widest, int(np.prod(shape)))


def row_width(
    graph: BoundGraph, one_row: Mapping[str, Value], names: Collection[str]
) -> int | None:
    """How many elements a row has where it is widest, or None if rows may depend on each other.

    `names` are the inputs whose first axis is split. An arithmetic error in that row is raised.
    """
    follower = _Follower(names)
    try:
        outputs = graph.run(one_row, follower)
    except FixtensorError as error:
        if isinstance(error, ArithmeticError):
            raise
        return None
    except (Unproven, LookupError, ValueError, ZeroDivisionError):  # also a malformed node
        return None
    return follower.widest if all(follower.axes.get(name) == 0 for name in outputs) else None
