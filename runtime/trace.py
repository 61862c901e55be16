"""Every value of a run, node by node, with the hints that a circuit needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fixtensor.fixedpoint.compiler.storage import magnitude_bits
from fixtensor.fixedpoint.hints import Hint, recorded_in
from fixtensor.runtime.planning.plan import Plan
from fixtensor.runtime.planning.planned_node import PlannedNode, Value


@dataclass(frozen=True, eq=False)
class NodeTrace:
    """One node's values, by their names in the model, and its hints in the order they arose."""

    name: str
    op_type: str
    inputs: Mapping[str, Value]
    """Constants that enter unrounded are not among these."""
    outputs: Mapping[str, Value]
    hints: tuple[Hint, ...]

    @property
    def accumulator_bits(self) -> int:
        """The bit length of the largest magnitude that is divided or rescaled."""
        numerators = [hint.values["numerator"] for hint in self.hints if hint.kind == "division"]
        return max(map(magnitude_bits, numerators), default=0)


@dataclass(frozen=True, eq=False)
class Trace:
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    nodes: tuple[NodeTrace, ...]


def traced_run(plan: Plan, inputs: Mapping[str, Value]) -> Trace:
    nodes = []

    def observe(step: PlannedNode, arguments: Sequence[Value]) -> tuple[Value, ...]:
        node, operator = step.node, step.operator
        hints: list[Hint] = []
        with recorded_in(None if operator.is_lookup else hints):
            results = step.run(arguments)
        if operator.hints:
            hints += operator.hints(arguments, step.keywords, results)
        named = enumerate(zip(node.inputs, arguments, strict=False))
        read = {name: value for i, (name, value) in named if name and i not in step.parameters}
        written = {name: value for name, value in zip(node.outputs, results, strict=False) if name}
        nodes.append(NodeTrace(node.name, node.op_type, read, written, tuple(hints)))
        return results

    return Trace(inputs, plan.run(inputs, observe), tuple(nodes))
