"""The mistake of adding a bias's mantissas to a sum of products, which has more fraction bits."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fixtensor import ops
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.formats import WIDEST
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.scalar import Fixed, fixed_format
from fixtensor.ops.registry import Operator, key_of
from fixtensor.ops.support.recipes import zero_of
from fixtensor.ops.support.weights import Weights, matrix_sums, per_channel
from fixtensor.runtime.binding.bound_node import BoundNode, Observer, Value, parameter_inputs
from fixtensor.runtime.binding.conversions import is_fixed_tensor
from fixtensor.runtime.running.bound_graph import BoundGraph
from fixtensor.runtime.running.trace import NodeTrace
from fixtensor.runtime.sessions import Session, bound_graph_of
from fixtensor.tensor.operands import exact, rounded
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
            alter = functools.partial(_unshifted, nodes, added)
            yield Alternative(words, session.arithmetic, alter)


def _bias_input(bound: BoundNode) -> int | None:
    """The input that an operator takes unrounded only where biases are wide."""
    with using(gemm_bias="wide", conv_bias="wide"):
        wide = parameter_inputs(bound.node)
    with using(gemm_bias="before", conv_bias="before"):
        return min(wide.keys() - parameter_inputs(bound.node).keys(), default=None)


def _added_biases(graph: BoundGraph) -> Iterator[tuple[str, tuple[str, AnyTensor]]]:
    """Each matrix product to which another node adds a constant, with its name and its value."""
    products = {
        bound.node.outputs[0]: bound.node.name
        for bound in graph.nodes
        if bound.operator.key == key_of(ops.matmul)
    }
    for bound in (bound for bound in graph.nodes if bound.operator.key == key_of(ops.add)):
        inputs, constants = bound.node.inputs, graph.taken_constants(bound)
        for product, bias in (inputs, inputs[::-1]):
            if product in products and is_fixed_tensor(constants.get(bias)):
                yield products[product], (bias, constants[bias])


def _unshifted(
    nodes: Sequence[str],
    added: Mapping[str, tuple[str, AnyTensor]],
    observer: Observer,
    bound: BoundNode,
    inputs: Sequence[Value],
) -> tuple[Value, ...]:
    node, conversions = bound.node, bound.conversions
    if node.name not in nodes:
        moved = {added[name][0] for name in nodes if name in added}  # these are in their sums now
        named = zip(node.inputs, inputs, strict=True)
        return observer(bound, [x * 0 if name in moved else x for name, x in named])
    if not is_fixed_tensor(inputs[0]) or (conversions and 0 in conversions.factors):
        return observer(bound, inputs)
    working = conversions.working if conversions else inputs[0].dtype
    if (place := _bias_input(bound)) is None:
        biased = functools.partial(_biased_product, added[node.name][1], working)
    else:
        biased = functools.partial(_with_wide_bias, bound.operator, place, working)
    function = conversions.around(biased) if conversions else biased
    return observer(replace(bound, function=function, conversions=None), inputs)


def _with_wide_bias(
    operator: Operator, place: int, working: type[Fixed], /, *inputs: Value, **keywords: Any
) -> Any:
    x, weights, *_ = given = list(inputs)
    given[place] = bias = _at_the_sums_scale(inputs[place], x, weights)
    # A wide bias keeps twice the fraction bits of x, so x gets enough for it to stay exact.
    finest = int(bias.divisor.objects().max()) if isinstance(weights, Weights) else 1
    if (bits := (bias.denominator * finest).bit_length() // 2) > x.dtype.frac_bits:
        given[0], keywords["fixed"] = x.astype(fixed_format(min(bits, WIDEST), WIDEST)), working
    with using(gemm_bias="wide", conv_bias="wide"):
        return operator.bound(current_arithmetic())(*given, **keywords)


def _at_the_sums_scale(bias: AnyTensor | Exact, x: AnyTensor, weights: AnyTensor | Exact) -> Exact:
    """The value that a bias's mantissas have if they are taken for those of the sums."""
    bits = (x if isinstance(bias, Exact) else bias).dtype.frac_bits
    mantissas = exact(bias).mantissas(bits, current_arithmetic().conversion)
    unit = exact(x).denominator * exact(weights).denominator
    return per_channel(Exact(mantissas, unit), weights)


def _biased_product(
    bias: AnyTensor, working: type[Fixed], a: AnyTensor, b: AnyTensor | Exact, **keywords: Any
) -> AnyTensor:
    like = zero_of(working)
    return rounded(matrix_sums(like, exact(a), b) + _at_the_sums_scale(bias, a, b), like)
