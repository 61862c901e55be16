"""The one-node model behind an operator's suite: small enough to check by eye."""

import copy
import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.ops.registry import ORION_DOMAIN, Operator, all_operators
from fixtensor.runtime.planning.planned_node import Value
from fixtensor.tensor.tensor import Tensor

NODE, OUTPUT = "op", "y"
_USUAL_OPSETS = {"": 21, "ai.onnx.ml": 3}


@dataclass(frozen=True)
class Int8:
    shape: Shape


# The shape of a fixed-point input, an int8 input, a constant, or None for an input left out.
Input: TypeAlias = Shape | Int8 | Array | None


@dataclass(frozen=True)
class Layout:
    inputs: tuple[Input, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    has_sums: bool = False
    """Whether the first input's terms are added up along its last axis, and so can cancel."""


def _layout(*inputs: Input, **attributes: Any) -> Layout:
    return Layout(inputs, attributes)


def _summing(*inputs: Input, **attributes: Any) -> Layout:
    return Layout(inputs, attributes, has_sums=True)


def _floats(values: Any) -> Array:
    return np.array(values, np.float32)


def _each(names: str, layout: Layout) -> dict[str, Layout]:
    return dict.fromkeys(names.split(), layout)


_ONE, _ROW, _IMAGE, _KERNEL = (1,), (1, 4), (1, 1, 2, 4), (1, 1, 2, 2)
_SCALE = _floats(0.5), np.array(1, np.int8)  # and its zero point

_MACHINE: dict[str, Any] = {
    "kernel_type": "RBF",
    "kernel_params": [0.5, 0.0, 3.0],
    "support_vectors": [-1.0, 1.0],
    "coefficients": [1.5, -1.5],
    "rho": [0.25],
}

# Any other operator gets one element for each input that it requires.
_LAYOUTS = {
    **_each("Sum Mean Min Max", _layout(_ONE, _ONE)),
    **_each("Softmax LogSoftmax Hardmax LpNormalization LogCumSumExp", _layout(_ROW)),
    **_each("ReduceL1 ReduceL2 ReduceSumSquare ReduceProd ReduceLogSumExp", _layout(_ROW)),
    **_each("ReduceMin ReduceMax Normalizer", _layout(_ROW)),
    **_each("ReduceSum ReduceMean ReduceLogSum", _summing(_ROW)),
    **_each("ArgMin ArgMax", _layout(_ROW, axis=1)),
    **_each("GlobalMaxPool GlobalLpPool", _layout(_IMAGE)),
    **_each("MaxPool LpPool", _layout(_IMAGE, kernel_shape=[2, 2], strides=[2, 2])),
    **_each("Attention FlexAttention", _layout(_KERNEL, _KERNEL, _KERNEL)),
    "AffineGrid": _layout((1, 2, 3), np.array([1, 1, 2, 2])),
    "AveragePool": _summing(_IMAGE, kernel_shape=[2, 2], strides=[2, 2]),
    "BatchNormalization": _layout((1, 1), _ONE, _ONE, _floats([0.25]), _floats([4])),
    "Cast": _layout(_ONE, to=onnx.TensorProto.INT32),
    "CausalConvWithState": _layout((1, 1, 4), (1, 1, 2), _ONE),
    "Clip": _layout(_ONE, (), ()),
    "Col2Im": _layout((1, 2, 2), np.array([1, 3]), np.array([1, 2])),
    "Conv": _summing(_IMAGE, _KERNEL, _ONE, strides=[1, 1]),
    "ConvTranspose": _layout(_KERNEL, _KERNEL, _ONE),
    "ConvInteger": _layout(Int8(_IMAGE), Int8(_KERNEL)),
    "CumProd": _layout(_ROW, np.array(1)),
    "CumSum": _layout(_ROW, np.array(1)),
    "DeformConv": _layout(_KERNEL, _KERNEL, (1, 8, 1, 1), _ONE),
    "DequantizeLinear": _layout(Int8(_ONE), _floats(0.1), np.array(1, np.int8)),
    "Det": _layout((2, 2)),
    "DFT": _layout((1, 4, 1)),
    "DynamicQuantizeLinear": _layout(_ROW),
    "Einsum": _summing((1, 3), (3, 2), equation="ij,jk->ik"),
    "GlobalAveragePool": _summing(_IMAGE),
    "GridSample": _layout(_KERNEL, (1, 1, 1, 2)),
    "GroupedMatMul": _summing((1, 3), (2, 3, 2), np.array([[1]])),
    "GroupNormalization": _layout((1, 2, 2), (2,), (2,), num_groups=1),
    "GRU": _layout((2, 1, 1), (1, 3, 1), (1, 3, 1), hidden_size=1),
    "InstanceNormalization": _layout((1, 1, 4), _ONE, _ONE),
    "LayerNormalization": _layout(_ROW, (4,), (4,)),
    "LinearAttention": _layout(
        *[(1, 2, 1)] * 3, q_num_heads=1, kv_num_heads=1, update_rule="linear"
    ),
    "LinearClassifier": _layout((1, 1), coefficients=[-0.5, 0.5], classlabels_ints=[0, 1]),
    "LinearRegressor": _layout((1, 2), coefficients=[0.5, -1.25], intercepts=[0.25]),
    "LRN": _layout((1, 3, 1, 1), size=3),
    "LSTM": _layout((2, 1, 1), (1, 4, 1), (1, 4, 1), hidden_size=1),
    "MatMul": _summing((1, 3), (3, 2)),
    "MatMulInteger": _layout(Int8((1, 3)), Int8((3, 2))),
    "MeanVarianceNormalization": _layout(_KERNEL),
    "Mod": _layout(_ONE, _ONE, fmod=1),
    "NegativeLogLikelihoodLoss": _layout((2, 2), np.array([0, 1])),
    "QLinearConv": _layout(Int8(_IMAGE), *_SCALE, Int8(_KERNEL), *_SCALE, *_SCALE),
    "QLinearMatMul": _layout(Int8((1, 3)), *_SCALE, Int8((3, 2)), *_SCALE, *_SCALE),
    "QuantizeLinear": _layout(_ONE, _floats(1), _SCALE[1]),
    "Resize": _layout((1, 2), None, None, np.array([1, 4]), mode="linear"),
    "RMSNormalization": _layout(_ROW, (4,)),
    "RNN": _layout((2, 1, 1), (1, 1, 1), (1, 1, 1), hidden_size=1),
    "RoiAlign": _layout(_KERNEL, _floats([[0, 0, 2, 2]]), np.array([0]), sampling_ratio=2),
    "RotaryEmbedding": _layout((1, 1, 1, 2), (1, 1, 1), (1, 1, 1)),
    "Scaler": _layout((1, 1), offset=[0.25], scale=[1.5]),
    "ScatterElements": _layout(_ONE, np.array([0]), _ONE, reduction="mul"),
    "ScatterND": _layout(_ONE, np.array([[0]]), _ONE, reduction="mul"),
    "SoftmaxCrossEntropyLoss": _layout((2, 2), np.array([0, 1])),
    "STFT": _layout((1, 4, 1), np.array(2), None, np.array(4)),
    "SVMClassifier": _layout((1, 1), **_MACHINE, vectors_per_class=[1, 1], classlabels_ints=[0, 1]),
    "SVMRegressor": _layout((1, 1), **_MACHINE, n_supports=2),
}


def operator_named(name: str) -> Operator:
    """The newest definition of an ONNX operator, named in any case, with or without underscores."""
    for (domain, known), versions in all_operators().items():
        if domain != ORION_DOMAIN and known.lower() == name.lower().replace("_", ""):
            return versions[-1]
    raise InvalidValueError(f"there is no ONNX operator {name!r}; `fixtensor ops` lists them")


def layout_of(operator: Operator, attributes: Mapping[str, Any]) -> Layout:
    if operator.name == "Gemm":
        return _gemm_layout(bool(attributes.get("transA")), bool(attributes.get("transB")))
    if operator.name in _LAYOUTS:
        return _LAYOUTS[operator.name]
    if operator.name.startswith("TreeEnsemble"):
        raise InvalidValueError("its trees are a model in themselves")
    schema = _schema(operator)
    required = schema.inputs[: schema.min_input]
    if not required or any("tensor(float)" not in given.types for given in required):
        raise InvalidTypeError("its inputs are not all real numbers")
    return _layout(*[_ONE] * len(required))


def _gemm_layout(trans_a: bool, trans_b: bool) -> Layout:
    shapes = (3, 1) if trans_a else (1, 3), (2, 3) if trans_b else (3, 2), (2,)
    return Layout(shapes, has_sums=not trans_a)


def table_layout(operator: Operator, rows: int) -> Layout:
    layout = layout_of(operator, {})
    if len(layout.inputs) != 1 or layout.inputs[0] != _ONE:
        raise no_table(operator)
    return Layout(((rows,),), layout.attributes)


def no_table(operator: Operator) -> InvalidValueError:
    return InvalidValueError(f"{operator.name} is not a function of one number, so has no table")


def one_node_model(
    operator: Operator, layout: Layout, attributes: Mapping[str, Any]
) -> onnx.ModelProto:
    """Its inputs are named a, b, c and so on, by position; its node is `op` and its output `y`."""
    schema = _schema(operator)
    names, inputs, constants = [], [], []
    for name, given in zip(string.ascii_lowercase, layout.inputs, strict=False):
        names.append("" if given is None else name)
        if isinstance(given, Int8):
            inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.INT8, given.shape))
        elif isinstance(given, tuple):
            inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, given))
        elif given is not None:
            constants.append(numpy_helper.from_array(given, name))
    outputs = [OUTPUT, *(f"{OUTPUT}{i}" for i in range(1, schema.min_output))]
    node = helper.make_node(operator.name, names, outputs, NODE, domain=operator.domain)
    for name, value in sorted({**layout.attributes, **attributes}.items()):
        node.attribute.append(_attribute(schema, name, value))
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    graph = helper.make_graph([node], operator.name, inputs, results, constants)
    opset = helper.make_opsetid(operator.domain, _opset(operator))
    return helper.make_model(graph, opset_imports=[opset], ir_version=10)


def with_output_types(model: onnx.ModelProto, outputs: Mapping[str, Value]) -> onnx.ModelProto:
    """Other tools want them declared. These come from a run, which no onnx release can change."""
    typed = copy.deepcopy(model)
    for info in typed.graph.output:
        if isinstance(value := outputs.get(info.name), Tensor):
            dtype = value.dtype if isinstance(value.dtype, np.dtype) else np.dtype(np.float32)
            code = helper.np_dtype_to_tensor_dtype(dtype)
            info.CopyFrom(helper.make_tensor_value_info(info.name, code, value.shape))
    return typed


def _attribute(schema: defs.OpSchema, name: str, value: Any) -> onnx.AttributeProto:
    if name not in schema.attributes:
        known = ", ".join(sorted(schema.attributes)) or "none"
        raise InvalidValueError(f"{schema.name} has no attribute {name!r}; it has {known}")
    kind: Any = schema.attributes[name].type
    try:
        if kind == defs.OpSchema.AttrType.FLOAT:
            value = float(value)
        return helper.make_attribute(name, value, attr_type=int(kind))
    except (TypeError, ValueError):
        raise InvalidValueError(f"{name} must be of type {kind.name}, not {value!r}") from None


def _opset(operator: Operator) -> int:
    """The same in every release of onnx, so that a suite's model is too."""
    newest = defs.onnx_opset_version()
    for opset in range(max(operator.since, _USUAL_OPSETS.get(operator.domain, 1)), newest + 1):
        if defs.has(operator.name, opset, operator.domain):
            return opset
    raise UnsupportedError(f"the installed onnx does not know {operator.name}; upgrade it")


def _schema(operator: Operator) -> defs.OpSchema:
    return defs.get_schema(operator.name, _opset(operator), operator.domain)
