"""Turns a graph into steps that are ready to run: operators found, weights converted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import fixtensor.ops  # noqa: F401 (fills the registry)
from fixtensor.fixedpoint.conversion import is_float
from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError, UnsupportedError, located
from fixtensor.fixedpoint.exact import Exact
from fixtensor.fixedpoint.memo import mark_constant
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.ops.registry import Operator, find_operator
from fixtensor.runtime.graph import Graph, Node
from fixtensor.tensor.computing import model_constant

# A tensor, a list for a sequence, a dict for a map, or None for an empty optional.
Value: TypeAlias = Any


@dataclass(frozen=True)
class Step:
    node: Node
    operator: Operator
    keywords: Mapping[str, Any]
    parameters: Mapping[int, Exact]
    """Constant inputs that enter unrounded, by position."""
    frees: tuple[str, ...]
    """Values that no later step needs."""

    def run(self, inputs: Sequence[Value]) -> tuple[Value, ...]:
        results = self.operator.function(*inputs, **self.keywords)
        return results if isinstance(results, tuple) else (results,)


# Runs a step in place of `Step.run`, so as to watch or alter it.
Observer: TypeAlias = Callable[[Step, Sequence[Value]], tuple[Value, ...]]


class Plan:
    """Built and run in the current arithmetic. A run changes nothing, so threads can share it."""

    def __init__(self, graph: Graph, fixed: type[Fixed]) -> None:
        self.inputs, self.outputs = graph.inputs, graph.outputs
        operators = _find_operators(graph)
        kept = {output.name for output in graph.outputs}
        last_use = {name: node for node in graph.nodes for name in (*node.outputs, *node.inputs)}
        self.steps: list[Step] = []
        for node, operator in zip(graph.nodes, operators, strict=True):
            names = dict.fromkeys((*node.inputs, *node.outputs))
            frees = tuple(name for name in names if name not in kept and last_use[name] is node)
            with located(str(node)):
                keywords = _keywords(node, operator, fixed)
                parameters = _parameters(node, operator, graph)
            self.steps.append(Step(node, operator, keywords, parameters, frees))

        data = kept | {
            name
            for step in self.steps
            for position, name in enumerate(step.node.inputs)
            if position not in step.parameters
        }
        self.constants: dict[str, Value] = {}
        for name, array in graph.constants.items():
            if name in data:
                with located(f"constant {name!r}"):
                    self.constants[name] = model_constant(array, fixed)

    def run(self, inputs: Mapping[str, Value], observer: Observer = Step.run) -> dict[str, Value]:
        values = {**self.constants, **inputs}
        for step in self.steps:
            node, parameters = step.node, step.parameters
            arguments = [
                parameters[position] if position in parameters else values[name] if name else None
                for position, name in enumerate(node.inputs)
            ]
            try:
                values.update(zip(node.outputs, observer(step, arguments), strict=False))
            except FixtensorError as error:
                error.locate(str(node))
                raise
            for name in step.frees:
                values.pop(name, None)
        return {output.name: values[output.name] for output in self.outputs}


def _find_operators(graph: Graph) -> list[Operator]:
    found = [find_operator(node.domain, node.op_type, node.opset) for node in graph.nodes]
    missing = {node.op_type for node, known in zip(graph.nodes, found, strict=True) if not known}
    if missing:
        raise UnsupportedError(
            f"the model uses operators that fixtensor lacks: {', '.join(sorted(missing))}; "
            "`fixtensor ops` lists those that it has"
        )
    return [operator for operator in found if operator]


def _keywords(node: Node, operator: Operator, fixed: type[Fixed]) -> dict[str, Any]:
    supplied = {"outputs": len(node.outputs), "fixed": fixed}
    wanted = operator.signature.parameters
    keywords = {**node.attributes, **{k: v for k, v in supplied.items() if k in wanted}}
    try:
        operator.signature.bind(*node.inputs, **keywords)
    except TypeError as error:
        raise InvalidValueError(f"its inputs and attributes do not fit: {error}") from None
    return keywords


def _parameters(node: Node, operator: Operator, graph: Graph) -> dict[int, Exact]:
    parameters = {}
    roles = zip(operator.signature.parameters, node.inputs, strict=False)
    for position, (role, name) in enumerate(roles):
        array = graph.constants.get(name)
        if role in operator.parameters and array is not None and is_float(array.dtype):
            parameters[position] = Exact.of(array)
            mark_constant(parameters[position])
    return parameters
