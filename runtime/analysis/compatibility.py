"""The operators for which an arithmetic promises its tool's bits, and a warning for the rest."""

import math
import warnings
from collections.abc import Iterator

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import FixtensorWarning
from fixtensor.runtime.graph import Node
from fixtensor.runtime.planning.constants import moved_inputs
from fixtensor.runtime.planning.plan import Plan
from fixtensor.tensor.tensor import AnyTensor, Tensor

_IN_BOTH = frozenset(
    {"Constant", "Identity", "Shape", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
    | {"Concat", "Split", "Slice", "Gather", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
    | {"Add", "Sub", "Mul", "MatMul", "Gemm", "Conv", "Relu", "Neg", "Abs", "Min", "Max", "Clip"}
    | {"Floor", "Ceil", "Round", "ReduceSum", "ReduceMin", "ArgMax", "ArgMin"}
)

PROMISED = {
    "orion": _IN_BOTH
    | {"Div", "Pow", "Sign", "Equal", "Where", "Sqrt", "Exp", "Log", "Erf", "Sin", "Cos", "Tan"}
    | {"Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"}
    | {"Sigmoid", "Softplus", "Softsign", "LeakyRelu", "HardSigmoid", "Softmax", "LogSoftmax"}
    | {"ReduceMean", "ReduceL2", "LayerNormalization"},
    "ezkl": _IN_BOTH | {"Sum", "ReduceMax", "MaxPool", "Dropout"},
}

# ezkl takes these from float64, whose errors stay hidden only at small scales.
EZKL_FUNCTIONS = frozenset({"Sigmoid", "Tanh", "Erf", "Sqrt", "Log", "Sin", "Cos", "Atan"})
_LARGEST_FUNCTION_SCALE = 16

_ELEMENTWISE = frozenset({"Add", "Sub", "Mul", "Sum"})
_PRODUCTS = frozenset({"MatMul", "Gemm", "Conv"})


def warn_of_unpromised(plan: Plan, arithmetic: Arithmetic) -> None:
    """Give one warning that names each operator whose bits may not be those of the tool."""
    if (promised := PROMISED.get(arithmetic.recipes)) is None:
        return
    if arithmetic.recipes == "ezkl" and plan.fixed.frac_bits <= _LARGEST_FUNCTION_SCALE:
        promised |= EZKL_FUNCTIONS
    nodes = [step.node for step in plan.steps]
    doubts = {node.op_type for node in nodes if node.domain or node.op_type not in promised}
    flow = _Flow(plan)
    for uses in (_ezkl_rewrites, _ezkl_gaps) if arithmetic.recipes == "ezkl" else (_orion_gaps,):
        doubts.update(f"{node.op_type} {use}" for node in nodes for use in uses(node, flow))
    if doubts:
        warnings.warn(
            f"fixtensor does not promise {arithmetic.recipes}'s bits for "
            f"{', '.join(sorted(doubts))}; check the result against the tool itself",
            FixtensorWarning,
            stacklevel=3,
        )


class _Flow:
    """Where a plan's values come from."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._makers = {name: step.node for step in plan.steps for name in step.node.outputs}
        known = (name for step in plan.steps if step.is_constant for name in step.node.outputs)
        self.constants = {*plan.constants, *known}

    def history(self, name: str) -> Iterator[Node]:
        """The nodes that only rearranged a value, backwards, and then the one that computed it."""
        while name and (node := self._makers.get(name)):
            yield node
            is_move = moved_inputs(node) or node.op_type == "Dropout"
            name = node.inputs[0] if is_move else ""

    def constant(self, name: str) -> AnyTensor | None:
        """The model's constant that a value is, or was rearranged from."""
        names = (name, *(n.inputs[0] for n in self.history(name) if moved_inputs(n)))
        values = (self._plan.constants.get(source) for source in names)
        return next((x for x in values if isinstance(x, Tensor)), None)

    def numbers(self, name: str) -> AnyTensor | None:
        """That constant, if it is in fixed point."""
        found = self.constant(name)
        return found if found is not None and found.dtype is self._plan.fixed else None

    def integers(self, node: Node, attribute: str, position: int) -> list[int]:
        """An attribute, or the constant input that stands for it; empty if there is neither."""
        given = self.constant(node.inputs[position]) if position < len(node.inputs) else None
        return list(node.attributes.get(attribute, ()) if given is None else given.raw.flat)

    def rank(self, name: str) -> int | None:
        """Known for the model's constants and declared inputs."""
        shapes = (info.shape for info in self._plan.inputs if info.name == name)
        shape = getattr(self._plan.constants.get(name), "shape", next(shapes, None))
        return None if shape is None else len(shape)

    def comes_from(self, op_type: str, names: tuple[str, ...]) -> bool:
        varying = (name for name in names if name not in self.constants)
        return any(node.op_type == op_type for name in varying for node in self.history(name))


def _ezkl_rewrites(node: Node, flow: _Flow) -> Iterator[str]:
    """The uses of a promised operator to which ezkl's graph optimiser gives other bits."""
    kind, attributes = node.op_type, node.attributes
    numbers = [flow.numbers(name) for name in node.inputs]
    if flow.constants.issuperset(node.outputs):
        if kind in _ELEMENTWISE | _PRODUCTS and any(x is not None for x in numbers):
            yield "of constants (ezkl computes it in floats)"
        return
    if kind == "Mul":
        # A 2^-k below the last place has become zero.
        factors = (float(x) for x in numbers if x is not None and x.size == 1)
        if any(factor == 0 or _is_small_power(factor) for factor in factors):
            yield "by a constant 2^-k (ezkl changes its scale)"
    if kind == "Gemm" and _is_small_power(attributes.get("alpha", 1)):
        yield "with an alpha of 2^-k (ezkl changes its scale)"
    if kind == "Gemm" and attributes.get("beta", 1) not in (0, 1):
        yield "with a beta (ezkl folds it into the bias)"
    has_constant = not flow.constants.isdisjoint(node.inputs)
    if kind in _ELEMENTWISE and has_constant and flow.comes_from("Conv", node.inputs):
        yield "of a Conv and a constant (ezkl may fold it into the Conv)"
    if kind in _PRODUCTS and flow.comes_from("Concat", node.inputs[:2]):
        weights = numbers[1]
        if kind != "Conv" or weights is None or math.prod(weights.shape[2:]) == 1:
            yield "of a Concat (ezkl may rescale piece by piece)"


def _ezkl_gaps(node: Node, flow: _Flow) -> Iterator[str]:
    """The forms of a promised operator that ezkl misreads or refuses."""
    kind, attributes = node.op_type, node.attributes
    if flow.constants.issuperset(node.outputs):  # folded before ezkl reads the graph
        return
    if kind == "MaxPool" and (
        any(attributes.get("pads", ()))
        or attributes.get("auto_pad", "").startswith("SAME")
        or attributes.get("ceil_mode")
    ):
        yield "with padding (ezkl pads with zeros)"
    if kind in ("MaxPool", "Conv") and any(n != 1 for n in attributes.get("dilations", ())):
        yield f"with a dilation (ezkl {'refuses' if kind == 'Conv' else 'ignores'} it)"
    if kind in ("MaxPool", "Dropout") and any(node.outputs[1:]):
        yield "with a second output (ezkl refuses it)"
    if kind in ("ArgMax", "ArgMin") and attributes.get("select_last_index"):
        yield "with select_last_index (ezkl refuses it)"
    if kind == "Gather":
        indices = flow.integers(node, "indices", 1)
        if len(indices) > 1 and min(indices) < -1:
            yield "with indices below -1 (ezkl takes other elements)"


def _orion_gaps(node: Node, flow: _Flow) -> Iterator[str]:
    """The forms of a promised operator that Orion misreads or lacks."""
    kind, attributes = node.op_type, node.attributes
    if flow.constants.issuperset(node.outputs):
        return
    ranks = [flow.rank(name) for name in node.inputs]
    if kind == "Split":
        axis = attributes.get("axis", 0)
        if ranks[0] != 1 and (axis % ranks[0] if ranks[0] else axis) != 1:
            yield "along an axis other than 1 (Orion takes other elements)"
    if kind == "Transpose" and list(attributes.get("perm", ())) == [0, 1]:
        yield "by [0, 1] (Orion flips every matrix)"
    if kind == "Slice" and any(step < 0 for step in flow.integers(node, "steps", 4)):
        yield "with a negative step (Orion has none)"
    if kind == "MatMul" and any(rank and rank > 2 for rank in ranks):
        yield "of more than two axes (Orion has none)"
    if kind == "ReduceL2" and ranks[0] != 1 and len(flow.integers(node, "axes", 1)) != 1:
        yield "over several axes (Orion takes one)"


def _is_small_power(value: float) -> bool:
    return value < 1 and math.frexp(value)[0] == 0.5
