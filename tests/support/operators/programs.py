"""Comparing a case's program, on the interpreter, with a direct call of its operator."""

import numpy as np

import fixtensor as ft
from fixtensor.runtime.binding.bound_node import BoundNode
from fixtensor.runtime.binding.feeds import converted_feeds
from fixtensor.runtime.sessions import bound_graph_of
from fixtensor.tensor.operands import data
from support.operators.cases import Case, Weights
from support.operators.nodes import one_node_model
from support.tapes import interpret

# What CNNs, MLPs and transformers use. Other operators may be recorded too.
RECORDED = [
    "Abs",
    "Add",
    "And",
    "ArgMax",
    "ArgMin",
    "Attention",
    "AveragePool",
    "BatchNormalization",
    "Cast",
    "CastLike",
    "Ceil",
    "Clip",
    "Concat",
    "Conv",
    "Cos",
    "DequantizeLinear",
    "DepthToSpace",
    "Div",
    "DynamicQuantizeLinear",
    "Einsum",
    "Elu",
    "Equal",
    "Erf",
    "Exp",
    "Expand",
    "Flatten",
    "Floor",
    "Gather",
    "Gelu",
    "Gemm",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "Greater",
    "GreaterOrEqual",
    "GroupNormalization",
    "HardSigmoid",
    "HardSwish",
    "Hardmax",
    "Identity",
    "InstanceNormalization",
    "LayerNormalization",
    "LeakyRelu",
    "Less",
    "LessOrEqual",
    "LinearClassifier",
    "LinearRegressor",
    "Log",
    "LogSoftmax",
    "LpNormalization",
    "MatMul",
    "MatMulInteger",
    "ConvInteger",
    "Max",
    "MaxPool",
    "Mean",
    "Min",
    "Mul",
    "Neg",
    "Not",
    "Or",
    "PRelu",
    "Pad",
    "QLinearConv",
    "QLinearMatMul",
    "QuantizeLinear",
    "RMSNormalization",
    "Reciprocal",
    "ReduceL1",
    "ReduceL2",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "ReduceSum",
    "ReduceSumSquare",
    "Relu",
    "Reshape",
    "RotaryEmbedding",
    "Round",
    "Scaler",
    "Shape",
    "Sigmoid",
    "Sign",
    "Sin",
    "Slice",
    "Softmax",
    "Softplus",
    "SpaceToDepth",
    "Split",
    "Sqrt",
    "Squeeze",
    "Sub",
    "Sum",
    "Tanh",
    "Tile",
    "Transpose",
    "Trilu",
    "Unsqueeze",
    "Where",
    "Xor",
    # Of our own domain
    "Diff",
    "FloorDiv",
    "Hypot",
    "IsClose",
    "Lerp",
    "Polyval",
    "Variance",
]


def check_program(row, case, dtype, rounding):
    """Whether the case was recorded: as it is, or else with its sizes and indices as constants.

    None if it says nothing of that, since it fails or holds what no program does.
    """
    with ft.arithmetic(rounding=rounding):
        return _check(row, case, dtype) or _check(row, with_constant_integers(case), dtype)


def with_constant_integers(case):
    def held(value):
        is_integer = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iub"
        return Weights(value) if is_integer else value

    first, *others = case.inputs or [None]
    return Case(first, *map(held, others), outputs=case.outputs, **case.attributes)


def _check(row, case, dtype):
    model, feeds = one_node_model(row, case)
    try:
        graph = bound_graph_of(ft.Session(model, dtype))
        inputs = converted_feeds(feeds, graph.inputs, graph.formats)
    except ft.FixtensorError:
        return None
    direct = outcome(lambda: graph.run(inputs, BoundNode.run))
    if isinstance(direct, str) or any(map(_is_beyond_programs, direct.values())):
        return None
    if any(_is_beyond_programs(_plain(value)) for value in inputs.values()):
        return None
    if case.attributes.get("post_transform") == "PROBIT":  # a search of thousands of steps
        return None
    stage = next(graph.runner.recordings(inputs))
    if stage.opaque:
        return False
    results = interpret(stage.program, [data(inputs[x.name]) for x in stage.program.inputs])
    for name, result in zip(stage.writes, results, strict=True):
        assert result.objects().tolist() == direct[name][-1]
    return True


def _is_beyond_programs(value):
    return not isinstance(value, tuple) or value[0] == np.dtype(str) or "omplex" in str(value[0])


def outcome(run):
    try:
        return {name: _plain(value) for name, value in run().items()}
    except ft.FixtensorError as error:
        return f"{type(error).__name__}: {error}"


def _plain(value):
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if not isinstance(value, ft.Tensor):
        return value
    return value.dtype, value.shape, np.asarray(value.raw).tolist()
