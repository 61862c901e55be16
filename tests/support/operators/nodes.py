"""Running a case as a model of one node."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import fixtensor as ft
import fixtensor.ops
from fixtensor.ops.registry import (
    MICROSOFT_DOMAIN,
    ML_DOMAIN,
    NUMPY_DOMAIN,
    ORION_DOMAIN,
    QONNX_DOMAIN,
    find_operator,
)
from support.models import make_model
from support.operators.cases import Weights, held_attributes, listed, mapped, plain


def run(row, case, dtype, tensor=None):
    """fixtensor's outputs, as a list. `tensor` makes what is fed in place of a float array."""

    def fed(array):
        return tensor(array) if tensor and array.dtype.kind == "f" else array

    if row.domain != ORION_DOMAIN:
        model, feeds = one_node_model(row, case)
        feeds = {name: mapped(fed, value) for name, value in feeds.items()}
        return ft.Session(model, dtype=dtype).run(None, feeds)

    def argument(value):
        def converted(array):
            if array.dtype.kind != "f":
                return ft.Tensor(array)
            return tensor(array) if tensor and value is plain(value) else ft.Tensor(array, dtype)

        return mapped(converted, plain(value))

    function = find_operator(row.domain, row.name, row.opset).function
    return listed(function(*map(argument, case.inputs), **held_attributes(case)))


def one_node_model(row, case):
    """The model and its feeds."""
    names = ["" if value is None else f"x{i}" for i, value in enumerate(case.inputs)]
    given_inputs = {name: value for name, value in zip(names, case.inputs, strict=True) if name}
    constants = {k: v.array for k, v in given_inputs.items() if isinstance(v, Weights)}
    feeds = {k: mapped(np.asarray, v) for k, v in given_inputs.items() if k not in constants}
    while names and not names[-1]:
        names.pop()
    outputs = [f"y{i}" for i in range(case.outputs)]
    node = helper.make_node(row.name, names, outputs, domain=row.domain)
    for name, value in case.attributes.items():
        value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        kind = None
        if isinstance(value, list | tuple) and not value:
            kind = int(onnx.defs.get_schema(row.name, row.opset, row.domain).attributes[name].type)
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    inputs = [helper.make_value_info(name, _type_of(value)) for name, value in feeds.items()]
    if row.domain in (MICROSOFT_DOMAIN, QONNX_DOMAIN, NUMPY_DOMAIN):
        model = make_model([node], inputs, outputs, constants)
        model.opset_import.append(helper.make_opsetid(row.domain, row.opset))
        return model, feeds
    opset = {"ml_opset" if row.domain == ML_DOMAIN else "opset": row.opset}
    return make_model([node], inputs, outputs, constants, **opset), feeds


def _type_of(value):
    if isinstance(value, list):
        dtype = value[0].dtype if value else np.dtype(np.float64)
        item = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), None)
        return helper.make_sequence_type_proto(item)
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
