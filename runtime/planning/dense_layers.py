"""Finds the nodes of dense layers, which can run as one. No bit changes; it only saves time.

A layer is Gemm, or MatMul and perhaps Add, with constant weights and bias, and perhaps a Relu.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.hints import recording
from fixtensor.fixedpoint.linalg.dense_layer import DenseLayer
from fixtensor.ops.linalg.matmul import transposed
from fixtensor.runtime.planning.planned_node import PlannedNode, Value
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.operands import element, integers
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap


@dataclass(frozen=True)
class Layer:
    steps: Sequence[PlannedNode]
    kind: FixedElement
    kernel: DenseLayer

    def run(self, values: dict[Hashable, Value]) -> bool:
        """Do the steps' work on a run's values; False if they must do it themselves."""
        rows = values[self.steps[0].node.inputs[0]]
        if type(rows) is not Tensor or element(rows) is not self.kind or recording():
            return False
        if (outputs := self.kernel.apply(integers(rows))) is None:
            return False
        values[self.steps[-1].node.outputs[0]] = wrap(self.kind, outputs)
        for step in self.steps:
            for name in step.frees:
                values.pop(name, None)
        return True


def grouped(
    steps: Sequence[PlannedNode], constants: Mapping[Hashable, Value]
) -> Iterator[tuple[Layer | None, Sequence[PlannedNode]]]:
    """The steps in order: each layer's together, and all those between two layers together."""
    start = position = 0
    while position < len(steps):
        if layer := _layer_at(steps[position : position + 3], constants):
            if start < position:
                yield None, steps[start:position]
            yield layer, layer.steps
            start = position = position + len(layer.steps)
        else:
            position += 1
    if start < position:
        yield None, steps[start:]


def _layer_at(steps: Sequence[PlannedNode], constants: Mapping[Hashable, Value]) -> Layer | None:
    first, arithmetic = steps[0], current_arithmetic()
    if not (_is(first, "Gemm") or _is(first, "MatMul")) or first.parameters:
        return None
    if (arithmetic.products, arithmetic.recipes) != ("exact", "standard"):
        return None
    plain = {"alpha": 1, "beta": 1, "transA": 0}
    if any(first.keywords.get(name, value) != value for name, value in plain.items()):
        return None
    weights = constants.get(first.node.inputs[1])
    if not isinstance(weights, Tensor) or weights.ndim != 2 or not weights.size:
        return None
    if not isinstance(kind := element(weights), FixedElement):
        return None
    matrix = transposed(integers(weights)) if first.keywords.get("transB") else integers(weights)

    def is_bias(name: str) -> bool:
        value = constants.get(name)
        return isinstance(value, Tensor) and (element(value), value.shape) == (
            kind,
            matrix.shape[1:],
        )

    taken, bias_name = 1, "".join(first.node.inputs[2:])
    if bias_name and not is_bias(bias_name):
        return None
    if _is(first, "MatMul") and _continues(steps, 1, "Add"):
        bias_name = next(filter(is_bias, steps[1].node.inputs), "")
        taken += bool(bias_name)
    has_relu = _continues(steps, taken, "Relu")
    bias: AnyTensor | None = constants[bias_name] if bias_name else None
    kernel = DenseLayer(
        matrix,
        0 if bias is None else integers(bias),
        kind.format,
        arithmetic.rounding,
        bias_follows_rounding=_is(first, "MatMul") or arithmetic.gemm_bias == "after",
        has_relu=has_relu,
    )
    return Layer(steps[: taken + has_relu], kind, kernel)


def _is(step: PlannedNode, op_type: str) -> bool:
    node = step.node
    return (node.domain, node.op_type, len(node.outputs)) == ("", op_type, 1)


def _continues(steps: Sequence[PlannedNode], position: int, op_type: str) -> bool:
    """Whether this step is of that type, and is the only one to need its predecessor's result."""
    if position >= len(steps) or not _is(step := steps[position], op_type):
        return False
    inner = steps[position - 1].node.outputs[0]
    return inner in step.node.inputs and inner in step.frees
