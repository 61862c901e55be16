"""Every value of a run, node by node, with the hints that a circuit needs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.formulas.storage import magnitude_bits
from fixtensor.fixedpoint.hints import Hint, raw_part
from fixtensor.fixedpoint.public import public
from fixtensor.ops.support.weights import Weights, whole_numbers
from fixtensor.runtime.binding.bound_node import BoundNode, Observer, Value
from fixtensor.runtime.running.bound_graph import BoundGraph
from fixtensor.runtime.running.hinting import hinted_run


@public("fixtensor.results")
@dataclass(frozen=True, eq=False)
class NodeTrace:
    """One node's values, by their names in the model, and its hints in the order they arose."""

    name: str
    op_type: str
    inputs: Mapping[str, Value]
    """Each in its own format. Weights with a unit for each channel are their mantissas, as
    integers. Parameters, which enter unrounded, are not among these."""
    outputs: Mapping[str, Value]
    hints: tuple[Hint, ...]
    inner_hints: Mapping[str, Hint] = field(default_factory=dict)
    """The roundings, lookups, maxima and comparisons inside a recipe, by name and in order."""

    @property
    def accumulator_bits(self) -> int:
        """The bit length of the largest magnitude that is divided or rescaled."""
        numerators = (raw_part(hint, "numerator") for hint in self.hints if hint.kind == "division")
        return max(map(magnitude_bits, numerators), default=0)


@public("fixtensor.results")
@dataclass(frozen=True, eq=False)
class Trace:
    """What `Session.trace` returns: the inputs and outputs by name, and the nodes in order."""

    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    nodes: tuple[NodeTrace, ...]


def traced_run(graph: BoundGraph, inputs: Mapping[str, Value]) -> Trace:
    nodes: list[NodeTrace] = []
    return Trace(inputs, graph.run(inputs, _recorder(graph, nodes)), tuple(nodes))


def node_traces(
    graph: BoundGraph, inputs: Mapping[str, Value], arithmetic: Arithmetic
) -> Iterator[NodeTrace]:
    """The nodes of `traced_run`, each computed when it is asked for, and not kept."""
    nodes: list[NodeTrace] = []
    for run_node in graph.node_by_node(inputs, _recorder(graph, nodes)):
        with using(arithmetic):  # left before the yield, or it would hold for the caller too
            run_node()
        yield nodes.pop()


def shown_inputs(
    graph: BoundGraph, bound: BoundNode, arguments: Sequence[Value]
) -> dict[str, Value]:
    named = enumerate(zip(bound.node.inputs, arguments, strict=False))
    return {
        name: whole_numbers(value) if isinstance(value, Weights) else graph.shown(value)
        for i, (name, value) in named
        if name and (i not in bound.parameters or isinstance(value, Weights))
    }


def _recorder(graph: BoundGraph, nodes: list[NodeTrace]) -> Observer:
    """An observer that appends each node's trace to `nodes`."""

    def observe(bound: BoundNode, arguments: Sequence[Value]) -> tuple[Value, ...]:
        node, read = bound.node, shown_inputs(graph, bound, arguments)
        results, hints, inner = hinted_run(bound, arguments)
        made = zip(node.outputs, results, strict=False)
        written = {name: graph.shown(value) for name, value in made if name}
        nodes.append(NodeTrace(node.name, node.op_type, read, written, tuple(hints), inner))
        return results

    return observe
