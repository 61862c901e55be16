"""Proves that a model treats the rows of a batch apart, so that splitting it changes no bit.

One row is run through the plan, which gives every rank, while the axis that holds the rows is
followed from node to node. An operator without a rule here ends the proof.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.runtime.graph import Node
from fixtensor.runtime.planning.plan import Plan
from fixtensor.runtime.planning.planned_node import PlannedNode, Value
from fixtensor.tensor.tensor import AnyTensor, Tensor


class _Unproven(Exception):
    """The rows may meet."""


def _require(condition: object) -> None:
    if not condition:
        raise _Unproven


@dataclass(frozen=True)
class _Call:
    """A node that is about to run on one row."""

    node: Node
    inputs: Sequence[Value]
    axes: Mapping[int, int]
    """For each input that has rows, by position, the axis that holds them."""
    counts: Mapping[int, AnyTensor]
    """For each input made of sizes: 1 where it holds the number of rows, else 0."""

    @property
    def axis(self) -> int:
        """The rows' axis in the first input, which must be the only one that varies."""
        _require(self.axes.keys() == {0} and not self.counts)
        return self.axes[0]

    @property
    def rank(self) -> int:
        return len(self.inputs[0].shape)

    def setting(self, name: str, default: Any = None, position: int | None = None) -> Any:
        """An attribute, or the input that stands for it in later opsets."""
        if position is not None and position < len(self.inputs):
            given = self.inputs[position]
            return default if given is None else given.raw.ravel().tolist()
        return self.node.attributes.get(name, default)

    def count_positions(self, position: int) -> list[int]:
        counts = self.counts.get(position)
        return [] if counts is None else np.flatnonzero(counts.raw).tolist()


# Gives the rows' axis in the outputs, from the end if negative, or one such axis for each output.
_Rule = Callable[[_Call], int | tuple[int, ...]]
_R = TypeVar("_R", bound=_Rule)
_RULES: dict[str, _Rule] = {}


def _rule(op_types: str) -> Callable[[_R], _R]:
    def register(rule: _R) -> _R:
        _RULES.update(dict.fromkeys(op_types.split(), rule))
        return rule

    return register


@_rule("""Abs Acos Acosh Add And Asin Asinh Atan Atanh Binarizer BitShift BitwiseAnd BitwiseNot
    BitwiseOr BitwiseXor Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater
    GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LabelEncoder LeakyRelu Less
    LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Shrink
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where
    Xor""")
def _broadcast(call: _Call) -> int:
    places = {axis - call.inputs[position].ndim for position, axis in call.axes.items()}
    _require(len(places) == 1 and not call.counts)
    place: int = places.pop()
    shapes = [value.shape for value in call.inputs if value is not None]
    _require(all(len(shape) < -place or shape[place] == 1 for shape in shapes))
    return place


@_rule("""AveragePool BatchNormalization Conv ConvInteger ConvTranspose DepthToSpace
    DequantizeLinear Dropout GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization
    InstanceNormalization LpPool LRN MaxPool QLinearConv QuantizeLinear SpaceToDepth""")
def _images(call: _Call) -> int:
    # Further outputs and training modes bring in batch statistics, flat indices or random draws.
    _require(not any(call.node.outputs[1:]) and not call.setting("training_mode"))
    _require(call.node.op_type != "Dropout" or len(call.inputs) < 3)
    return _records(call)


@_rule("""Imputer LinearClassifier LinearRegressor Normalizer OneHotEncoder Scaler SVMClassifier
    SVMRegressor TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap""")
def _records(call: _Call) -> int:
    _require(call.axis == 0 and call.rank > 1)
    return 0


@_rule("ArrayFeatureExtractor")
def _features(call: _Call) -> int:
    if call.axes.keys() != {1}:
        return _records(call)
    _require(call.rank == call.inputs[1].size == 1 and not call.counts)
    return -1


@_rule("MatMul")
def _matmul(call: _Call) -> int:
    _require(min(call.rank, call.inputs[1].ndim) > 1)
    if call.axes == {0: call.rank - 2} and not call.counts:
        return -2
    _require((place := _broadcast(call)) < -2)
    return place


@_rule("Gemm")
def _gemm(call: _Call) -> int:
    _require(call.axis == call.setting("transA", 0))
    return 0


@_rule("Softmax LogSoftmax Hardmax LpNormalization TopK")
def _along_axis(call: _Call) -> int:
    if call.node.op_type.endswith("max") and call.node.opset < 13:
        _require(call.axis < call.setting("axis", 1) % call.rank)
    _require(call.axis != call.setting("axis", -1) % call.rank)
    return call.axis


@_rule("LayerNormalization RMSNormalization")
def _from_axis_on(call: _Call) -> int:
    normalized = call.setting("axes") or [call.setting("axis", -1)]  # a fused node has `axes`
    _require(call.axis < min(axis % call.rank for axis in normalized))
    return _broadcast(call)


@_rule("""ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
    ReduceMin ReduceProd ReduceSum ReduceSumSquare Squeeze""")
def _reduction(call: _Call) -> int:
    axis, op_type = call.axis, call.node.op_type
    given = [call.setting("axis", 0)] if op_type.startswith("Arg") else call.setting("axes", (), 1)
    reduced = {other % call.rank for other in given}
    _require(reduced and axis not in reduced)
    keeps = op_type != "Squeeze" and call.setting("keepdims", 1)
    return axis if keeps else axis - sum(other < axis for other in reduced)


@_rule("Unsqueeze")
def _unsqueeze(call: _Call) -> int:
    axis, added = call.axis, call.setting("axes", (), 1)
    rank = call.rank + len(added)
    return sorted(set(range(rank)) - {new % rank for new in added})[axis]


@_rule("Transpose")
def _transpose(call: _Call) -> int:
    order = call.setting("perm", range(call.rank)[::-1])
    return [axis % call.rank for axis in order].index(call.axis)


@_rule("Flatten")
def _flatten(call: _Call) -> int:
    _require(call.axis == 0 and call.setting("axis", 1) not in (0, -call.rank))
    return 0


@_rule("Reshape")
def _reshape(call: _Call) -> int:
    _require(call.axes.keys() == {0})
    axis, sizes, counts = call.axes[0], call.setting("shape", (), 1), call.count_positions(1)
    _require(sizes and set(call.inputs[0].shape[:axis]) <= {1} and (axis == 0 or 0 not in sizes))
    _require(counts == [0] or (not counts and sizes[0] in (0, -1)))
    return 0


@_rule("Expand ConstantOfShape")
def _expand(call: _Call) -> int:
    last = len(call.inputs) - 1
    sizes = call.inputs[last]
    places: set[int] = {place - sizes.size for place in call.count_positions(last)}
    _require(call.counts.keys() <= {last} and last not in call.axes)
    places |= {axis - call.rank for axis in call.axes.values()}
    _require(len(places) == 1)
    return places.pop()


@_rule("Concat Split")
def _join_or_cut(call: _Call) -> int:
    pieces = range(len(call.inputs)) if call.node.op_type == "Concat" else range(1)
    _require(call.axes == dict.fromkeys(pieces, call.axes.get(0)) and not call.counts)
    _require(call.axes[0] != call.setting("axis", 0) % call.rank)
    return call.axes[0]


@_rule("Slice")
def _slice(call: _Call) -> int:
    axis, leading = call.axis, range(len(call.setting("starts", (), 1)))
    _require(axis not in {cut % call.rank for cut in call.setting("axes", leading, 3)})
    return axis


@_rule("Pad")
def _pad(call: _Call) -> int:
    axis, pads = call.axis, call.setting("pads", (), 1)
    _require(len(call.inputs) < 4 and not any(pads[axis :: call.rank]))
    return axis


@_rule("Gather")
def _gather(call: _Call) -> int:
    taken: int = call.setting("axis", 0) % call.rank
    if call.axes.keys() == {1} and not call.counts:
        return taken + call.axes[1]
    _require(call.axis != taken)
    return call.axis if call.axis < taken else call.axis - call.rank


@_rule("GRU LSTM RNN")
def _recurrent(call: _Call) -> tuple[int, ...]:
    batched = {0: 1, 4: 0, 5: 1, 6: 1}  # the sequences, their lengths and the first states
    given = {i for i, value in enumerate(call.inputs) if value is not None}
    _require(call.axes == {i: axis for i, axis in batched.items() if i in given})
    _require(not call.counts and not call.setting("layout"))
    return 2, 1, 1


_MOVE_SIZES = frozenset(
    {"Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}
)


class _Follower:
    """An observer of a plan that keeps track of what varies with the rows."""

    def __init__(self, names: Collection[str]) -> None:
        self.axes = dict.fromkeys(names, 0)
        self.counts: dict[str, AnyTensor] = {}
        self.widest = 1

    def __call__(self, step: PlannedNode, inputs: Sequence[Value]) -> tuple[Value, ...]:
        node = step.node
        axes = {i: self.axes[name] for i, name in enumerate(node.inputs) if name in self.axes}
        counts = {i: self.counts[name] for i, name in enumerate(node.inputs) if name in self.counts}
        if not axes and not counts:
            return step.run(inputs)
        call = _Call(node, inputs, axes, counts)
        _require(all(isinstance(inputs[i], Tensor) for i in axes))
        if node.op_type == "Shape" or (not axes and node.op_type in _MOVE_SIZES):
            if (marks := _count_marks(step, call)).any():
                self.counts[node.outputs[0]] = marks
            return step.run(inputs)
        _require(node.op_type in _RULES)
        places = _RULES[node.op_type](call)
        results = step.run(inputs)
        for i, (name, result) in enumerate(zip(node.outputs, results, strict=False)):
            if name:
                self._record(name, result, places[i] if isinstance(places, tuple) else places)
        return results

    def _record(self, name: str, result: Value, place: int) -> None:
        shape = result.shape if isinstance(result, Tensor) else (len(result),)
        _require(shape[place] == 1)
        self.axes[name] = place % len(shape)
        self.widest = max(self.widest, int(np.prod(shape)))


def _count_marks(step: PlannedNode, call: _Call) -> AnyTensor:
    """Where the output of a node that takes or moves sizes holds the number of rows."""
    if call.node.op_type == "Shape":
        marks = np.arange(call.rank) == call.axes.get(0, -1)
        return Tensor(marks[call.setting("start") : call.setting("end")].astype(np.int64))
    moved = range(len(call.inputs)) if call.node.op_type == "Concat" else range(1)
    _require(call.counts.keys() <= set(moved))
    inputs = [call.counts.get(i, x * 0) if i in moved else x for i, x in enumerate(call.inputs)]
    result: AnyTensor = step.run(inputs)[0]
    return result


def row_width(plan: Plan, one_row: Mapping[str, Value], names: Collection[str]) -> int | None:
    """How many elements a row has where it is widest, or None if rows may depend on each other.

    `names` are the inputs whose first axis is split. An arithmetic error in that row is raised.
    """
    follower = _Follower(names)
    try:
        outputs = plan.run(one_row, follower)
    except FixtensorError as error:
        if isinstance(error, ArithmeticError):
            raise
        return None
    except (_Unproven, LookupError, ValueError, ZeroDivisionError):  # also a malformed node
        return None
    return follower.widest if all(follower.axes.get(name) == 0 for name in outputs) else None
