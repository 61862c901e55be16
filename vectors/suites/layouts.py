"""The one-node model behind an operator's suite: small enough to check by eye."""

import copy
import string
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.limits import check_size
from fixtensor.ops.facts.samples import ONE, Int8, Sample
from fixtensor.ops.registry import ORION_DOMAIN, Operator, all_operators
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.tensor.tensor import Tensor

NODE, OUTPUT = "op", "y"
_USUAL_OPSETS = {"": 21, "ai.onnx.ml": 3}


def operator_named(name: str) -> Operator:
    """The newest definition of an ONNX operator, named in any case, with or without underscores."""
    for (domain, known), versions in all_operators().items():
        if domain != ORION_DOMAIN and known.lower() == name.lower().replace("_", ""):
            if versions[-1].is_vendors:
                raise UnsupportedError(
                    f"{known} has no suite, being a vendor's; export a model that uses it"
                )
            return versions[-1]
    raise InvalidValueError(f"there is no ONNX operator {name!r}; `fixtensor ops` lists them")


def layout_of(operator: Operator, attributes: Mapping[str, Any]) -> Sample:
    """What the operator declares, or else one element for each input that it requires."""
    if operator.sample:
        return operator.sample(attributes)
    schema = _schema(operator)
    required = schema.inputs[: schema.min_input]
    if not required or any("tensor(float)" not in given.types for given in required):
        raise InvalidTypeError("its inputs are not all real numbers")
    return Sample((ONE,) * len(required))


def with_shapes(layout: Sample, shapes: Mapping[str, Sequence[int]]) -> Sample:
    inputs = dict(zip(string.ascii_lowercase, layout.inputs, strict=False))
    varying = [name for name, given in inputs.items() if isinstance(given, Int8 | tuple)]
    for name, sizes in shapes.items():
        if name not in varying:
            raise InvalidValueError(f"the suite has no input {name!r}; it has {', '.join(varying)}")
        is_list = isinstance(sizes, Sequence | np.ndarray)
        if not (is_list and all(isinstance(n, Integral) and n > 0 for n in sizes)):
            raise InvalidValueError(f"the shape of {name} must list positive sizes, not {sizes!r}")
        check_size(shape := tuple(map(int, sizes)))
        inputs[name] = Int8(shape) if isinstance(inputs[name], Int8) else shape
    return replace(layout, inputs=tuple(inputs.values()))


def table_layout(operator: Operator, rows: int) -> Sample:
    layout = layout_of(operator, {})
    if len(layout.inputs) != 1 or layout.inputs[0] != ONE:
        raise no_table(operator)
    return Sample(((rows,),), layout.attributes)


def no_table(operator: Operator) -> InvalidValueError:
    return InvalidValueError(f"{operator.name} is not a function of one number, so has no table")


def one_node_model(
    operator: Operator, layout: Sample, attributes: Mapping[str, Any]
) -> onnx.ModelProto:
    """Build a model with the node `op`, the output `y`, and inputs a, b, c and so on."""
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
