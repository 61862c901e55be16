"""Every value of a run, node by node, with the hints that a circuit needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.compiler.storage import magnitude_bits
from fixtensor.fixedpoint.hints import Hint, division_hint, make_hint, recorded_in
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.intrinsics import sign
from fixtensor.ops.support.biases import bias_values
from fixtensor.ops.variants.ezkl import conv_bias_place
from fixtensor.runtime.planning.plan import Plan
from fixtensor.runtime.planning.planned_node import PlannedNode, Value
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.elements.integer import IntegerElement
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import Tensor

# A circuit proves these by a table, so how we compute them is of no use to it.
_LOOKUPS = frozenset(
    {"Exp", "Expm1", "Log", "Log1p", "Sqrt", "Erf", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan"}
    | {"Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh", "Sigmoid", "Softplus", "Gelu", "Elu"}
    | {"Selu", "Celu", "Mish", "Swish"}
)
_TO_WHOLE = frozenset({"Floor", "Ceil", "Round"})
_SIGN_OF_INPUT = frozenset({"Relu", "LeakyRelu", "PRelu", "Abs", "Sign"})
_SIGN_OF_DIFFERENCE = frozenset(
    {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal", "Min", "Max"}
)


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
        node = step.node
        hints: list[Hint] = []
        with recorded_in(None if node.op_type in _LOOKUPS else hints):
            results = step.run(arguments)
        hints += _hints_from_values(node.op_type, arguments, results[0])
        hints += _wide_bias(step, arguments)
        named = enumerate(zip(node.inputs, arguments, strict=False))
        read = {name: value for i, (name, value) in named if name and i not in step.parameters}
        written = {name: value for name, value in zip(node.outputs, results, strict=False) if name}
        nodes.append(NodeTrace(node.name, node.op_type, read, written, tuple(hints)))
        return results

    return Trace(inputs, plan.run(inputs, observe), tuple(nodes))


def _hints_from_values(op_type: str, inputs: Sequence[Value], output: Value) -> list[Hint]:
    if op_type in _LOOKUPS:
        return [make_hint("lookup", input=_raw(inputs[0]), output=_raw(output))]
    if op_type in _SIGN_OF_INPUT:
        return [_sign_hint(_raw(inputs[0]))]
    if op_type in _SIGN_OF_DIFFERENCE and len(inputs) == 2 and element(inputs[0]).name != "string":
        return [_sign_hint(_raw(inputs[0]) - _raw(inputs[1]))]
    if op_type == "Div" and isinstance(element(output), IntegerElement):
        numerator, divisor = map(_raw, inputs)
        return [division_hint(numerator * sign(divisor), abs(divisor), _raw(output))]
    if op_type == "Mod":
        numerator, divisor = map(_raw, inputs)
        quotient = (numerator - _raw(output)) // divisor
        return [division_hint(numerator * sign(divisor), abs(divisor), quotient)]
    if op_type in _TO_WHOLE and isinstance(kind := element(output), FixedElement):
        one = kind.format.one
        return [division_hint(_raw(inputs[0]), one, _raw(output) // one)]
    return []


def _wide_bias(step: PlannedNode, inputs: Sequence[Value]) -> list[Hint]:
    """No tensor of the format holds a bias at 2f bits, so it comes as a hint."""
    arithmetic = current_arithmetic()
    place = {"Gemm": arithmetic.gemm_bias, "Conv": arithmetic.conv_bias}.get(step.node.op_type)
    if place != "wide" or 2 not in step.parameters:
        return []
    if step.node.op_type == "Conv":  # ezkl takes some as a Gemm, with a bias at f bits
        place = conv_bias_place(*inputs[:2], **step.keywords)
    return [make_hint("bias", value=bias_values(inputs[2], place, inputs[0]).numerator)]


def _sign_hint(values: Integers) -> Hint:
    return make_hint("sign", is_negative=values < 0, is_zero=values == 0)


def _raw(tensor: Tensor[object]) -> Integers:
    return Integers.of(tensor.raw)
