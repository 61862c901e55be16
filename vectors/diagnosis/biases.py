"""The mistake of adding a bias at f fraction bits to a sum of products, which has 2f."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fixtensor import ops
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.ops.registry import key_of
from fixtensor.runtime.binding.bound_node import BoundNode, Observer, Value, parameter_inputs
from fixtensor.runtime.running.bound_graph import BoundGraph
from fixtensor.runtime.running.trace import NodeTrace
from fixtensor.runtime.sessions import Session, bound_graph_of
from fixtensor.tensor.operands import element, exact, rounded
from fixtensor.tensor.tensor import AnyTensor
from fixtensor.vectors.diagnosis.usual_mistakes import Alternative, alone_and_together, quoted


def unshifted_biases(session: Session, suspects: Sequence[NodeTrace]) -> Iterator[Alternative]:
    graph, suspected = bound_graph_of(session), {node.name for node in suspects}
    own = {bound.node.name: _bias_input(bound) for bound in graph.nodes}
    added = dict(_added_biases(graph))
    biased = [name for name in own if own[name] is not None or name in added]
    for nodes in alone_and_together(biased):
        if suspected.intersection(nodes):
            words = f"a bias that is not shifted to the scale of the products, in {quoted(nodes)}"
            alter = functools.partial(_unshifted, graph, nodes, added)
            yield Alternative(words, session.arithmetic, alter)


def _bias_input(bound: BoundNode) -> int | None:
    """The input that an operator takes unrounded only where biases are wide."""
    with using(gemm_bias="wide", conv_bias="wide"):
        wide = parameter_inputs(bound.node)
    with using(gemm_bias="before", conv_bias="before"):
        return min(wide.keys() - parameter_inputs(bound.node).keys(), default=None)


def _added_biases(graph: BoundGraph) -> Iterator[tuple[str, str]]:
    """Each matrix product to which another node adds a constant, and that constant."""
    products = {
        bound.node.outputs[0]: bound.node.name
        for bound in graph.nodes
        if bound.operator.key == key_of(ops.matmul)
    }
    for inputs in (
        bound.node.inputs for bound in graph.nodes if bound.operator.key == key_of(ops.add)
    ):
        for product, bias in (inputs, inputs[::-1]):
            if (
                product in products
                and getattr(graph.constants.get(bias), "dtype", 0) is graph.fixed
            ):
                yield products[product], bias


def _unshifted(
    graph: BoundGraph,
    nodes: Sequence[str],
    added: Mapping[str, str],
    observer: Observer,
    bound: BoundNode,
    inputs: Sequence[Value],
) -> tuple[Value, ...]:
    node, bits = bound.node, graph.fixed.frac_bits

    def shrunk(bias: Value) -> Exact:
        return Exact(exact(bias).mantissas(bits, current_arithmetic().conversion), 4**bits)

    if node.name not in nodes:
        moved = {added[name] for name in nodes if name in added}  # these are in their sums now
        named = zip(node.inputs, inputs, strict=True)
        return observer(bound, [x * 0 if name in moved else x for name, x in named])
    if (place := _bias_input(bound)) is None:
        product = functools.partial(_biased_product, shrunk(graph.constants[added[node.name]]))
        return observer(replace(bound, function=product), inputs)
    if element(inputs[0]).dtype is not graph.fixed:
        return observer(bound, inputs)
    with using(gemm_bias="wide", conv_bias="wide"):
        return observer(bound, [shrunk(x) if i == place else x for i, x in enumerate(inputs)])


def _biased_product(bias: Exact, a: AnyTensor, b: AnyTensor) -> AnyTensor:
    return rounded(element(a, b).matrix_sums(exact(a), exact(b), current_arithmetic()) + bias, a)
