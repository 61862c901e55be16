"""Makes a model of recorded calls.

A call becomes its operator's own node wherever a session would make that very call of it. Any
other becomes an `Exactly` node.
"""

import json
import numbers
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import onnx
from onnx import defs

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import FOREIGN_ERRORS, FixtensorError, RangeError
from fixtensor.fixedpoint.float_modes import in_default_float_mode
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.numpy_domain.exactly import encoded, exactly
from fixtensor.ops.registry import ML_DOMAIN, NUMPY_DOMAIN, definition_of, find_operator
from fixtensor.runtime.binding.conversions import is_fixed_tensor
from fixtensor.runtime.formats import Formats
from fixtensor.runtime.functions.calls import Call, name_of
from fixtensor.runtime.graph import Graph, Node, ValueInfo
from fixtensor.runtime.loading.schemas import check_node
from fixtensor.runtime.loading.to_onnx import to_model
from fixtensor.runtime.own_settings import OwnSettings, add_own_settings
from fixtensor.tensor.dtypes import COMPLEX, INT64
from fixtensor.tensor.elements.base import AnyElement
from fixtensor.tensor.operands import element
from fixtensor.tensor.recording import ValuesNeeded
from fixtensor.tensor.tensor import AnyTensor, Tensor

_OPSETS = {"": 21, ML_DOMAIN: 3, NUMPY_DOMAIN: 1}
_INTEGER_ATTRIBUTES = range(-(2**63), 2**63)


class _NoOwnNodeError(Exception):
    """The operator's own node cannot say what the call does."""


@in_default_float_mode
def model_of_calls(
    calls: Sequence[Call],
    inputs: Mapping[str, AnyTensor],
    outputs: Mapping[str, AnyTensor],
    arithmetic: Arithmetic,
) -> onnx.ModelProto:
    """Each output is the result of an identity of its own."""
    calls = _needed(calls, outputs)
    writer = _Writer(calls, inputs, outputs, arithmetic)
    nodes = tuple(
        writer.node(call) for call in calls if name_of(call.results[0]) not in writer.elided
    )
    given, returned = (tuple(map(_value_info, x, x.values())) for x in (inputs, outputs))
    model = to_model(Graph(nodes, given, returned, writer.constants))
    add_own_settings(model, OwnSettings(writer.formats(), arithmetic))
    return model


def _needed(calls: Sequence[Call], outputs: Mapping[str, AnyTensor]) -> list[Call]:
    names, kept = set(map(name_of, outputs.values())), []
    for call in reversed(calls):
        if names.intersection(map(name_of, call.results)):
            names.update(map(name_of, call.tensors))
            kept.append(call)
    return kept[::-1]


def _type_name(tensor: AnyTensor) -> str:
    name = "complex128" if element(tensor) is COMPLEX else element(tensor).name
    return f"tensor({'double' if is_fixed_tensor(tensor) else name})"


def _value_info(name: str, tensor: AnyTensor) -> ValueInfo:
    return ValueInfo(name, _type_name(tensor), list(tensor.shape))


def _first_format(tensors: Sequence[AnyTensor], otherwise: type[Fixed]) -> type[Fixed]:
    return next((x.dtype for x in tensors if is_fixed_tensor(x)), otherwise)


class _Writer:
    def __init__(
        self,
        calls: Sequence[Call],
        inputs: Mapping[str, AnyTensor],
        outputs: Mapping[str, AnyTensor],
        arithmetic: Arithmetic,
    ) -> None:
        every = [*inputs.values(), *(x for call in calls for x in (*call.tensors, *call.results))]
        self._base, self._arithmetic, self._inputs = (
            _first_format(every, FP16x16),
            arithmetic,
            inputs,
        )
        # As in a session, a value has the format of its node, even if it holds integers.
        self._held = {name: _first_format([x], self._base) for name, x in inputs.items()}
        self._node_formats: dict[str, type[Fixed]] = {}
        # A model's comparisons see a softmax of nothing but masks as NaN, and a function's do not.
        self._has_comparisons = any(call.operator.floats is Floats.COMPARES for call in calls)
        self.constants: dict[str, Array] = {}
        self._constant_names: dict[object, str] = {}
        self._taken = {*inputs, *outputs}
        self._names = {name: name for name in inputs}
        self.elided = set[str]()
        copies = {name_of(call.results[0]): call for call in calls}
        for name, tensor in outputs.items():  # a node's result takes the name, and needs no copy
            source = name_of(copies[name_of(tensor)].args[0])
            if source and source not in self._names:
                self.elided.add(name_of(tensor))
            self._names[source if name_of(tensor) in self.elided else name_of(tensor)] = name

    def formats(self) -> Formats:
        def others(named: Mapping[str, type[Fixed]]) -> dict[str, type[Fixed]]:
            return {name: fixed for name, fixed in named.items() if fixed is not self._base}

        inputs = {name: self._held[name] for name in self._inputs}
        return Formats(self._base, others(self._node_formats), others(inputs))

    def _new_name(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def node(self, call: Call) -> Node:
        varying = [name for name in map(name_of, call.tensors) if name]
        own = _first_format([*call.results, *call.tensors], self._base)
        formats = {self._held[name] for name in varying}
        formats |= {x.dtype for x in (*call.tensors, *call.results) if is_fixed_tensor(x)}
        name = f"{call.operator.name.lower()}_{len(self._node_formats)}"
        self._node_formats[name] = own
        for position, result in enumerate(map(name_of, call.results)):
            self._held[result] = own
            if result not in self._names:
                self._names[result] = self._new_name(f"{name}_{position}" if position else name)
        outputs = tuple(self._names[name_of(result)] for result in call.results)
        domain = call.operator.domain
        node = Node(name, call.operator.name, domain, _OPSETS.get(domain, 0), (), outputs, {})
        if formats <= {own}:
            with suppress(_NoOwnNodeError):
                return self._own_node(call, node, own)
        # A cast's result follows from its argument's value, in whatever format that comes.
        is_cast = call.operator.moves is Moves.CAST and call.operator.is_elementwise
        pins_formats = not (formats <= {own} or is_cast)
        return self._exact_node(call, node, pins_formats)

    def _exact_node(self, call: Call, node: Node, pins_formats: bool) -> Node:
        inputs: list[str] = []

        def input_of(tensor: AnyTensor) -> int | None:
            if pins_formats and not name_of(tensor):
                return None
            try:
                inputs.append(self._input(tensor))
            except _NoOwnNodeError:
                return None
            return len(inputs) - 1

        usual = asdict(self._arithmetic)
        arguments = {
            "args": encoded(call.args, input_of, pins_formats),
            "keywords": {k: encoded(v, input_of, pins_formats) for k, v in call.keywords.items()},
            "choices": {k: v for k, v in asdict(call.arithmetic).items() if v != usual[k]},
        }
        called = call.operator
        attributes = {"operator": called.name, "domain": called.domain, "since": called.since}
        attributes |= {"arguments": json.dumps(arguments), "is_standard": int(call.is_standard)}
        op_type, opset = definition_of(exactly).name, _OPSETS[NUMPY_DOMAIN]
        return Node(
            node.name, op_type, NUMPY_DOMAIN, opset, tuple(inputs), node.outputs, attributes
        )

    def _own_node(self, call: Call, node: Node, own: type[Fixed]) -> Node:
        operator, roles = call.operator, call.operator.signature.parameters
        if (
            find_operator(node.domain, node.op_type, node.opset) is not operator
            or call.arithmetic != self._arithmetic
            or call.is_standard
            or "declared" in roles
            or (
                call.arithmetic.products == "narrow"
                and operator.factors
                and operator.factors.can_narrow
            )
            or (operator.nans and operator.nans.arises and self._has_comparisons)
        ):
            raise _NoOwnNodeError
        schema = (
            None if operator.is_vendors else defs.get_schema(node.op_type, node.opset, node.domain)
        )
        supplied = {"fixed": own, "outputs": len(node.outputs)}
        bound = operator.signature.bind(*call.args, **call.keywords).arguments
        given: list[Any] = []
        attributes = {}
        for name, role in roles.items():
            value = bound.get(name)
            is_attribute = name in schema.attributes if schema else role.kind is role.KEYWORD_ONLY
            if role.kind is role.VAR_POSITIONAL:
                is_one_list = value and len(value) == 1 and isinstance(value[0], list | tuple)
                given += value[0] if value and is_one_list else value or ()
            elif role.kind is not role.KEYWORD_ONLY and not is_attribute:
                given.append(bound.get(name, role.default))
            elif name not in bound or value is role.default or value is supplied.get(name, ...):
                continue
            elif is_attribute:
                attributes[name] = _attribute(value, schema and schema.attributes[name].type)
            else:
                raise _NoOwnNodeError
        while given and given[-1] is None:
            given.pop()
        tensors = _as_tensors(given, schema)
        node = replace(node, inputs=tuple("" if x is None else "x" for x in tensors))
        try:
            check_node(node := replace(node, attributes=attributes))
        except FixtensorError:
            raise _NoOwnNodeError from None
        for tensor in tensors:  # no constant is added unless all can be
            if tensor is not None and not name_of(tensor):
                _as_array(tensor)
        return replace(node, inputs=tuple("" if x is None else self._input(x) for x in tensors))

    def _input(self, tensor: AnyTensor) -> str:
        if name := name_of(tensor):
            return self._names[name]
        array = _as_array(tensor)
        key = element(tensor).name, array.shape, array.tobytes()
        if key not in self._constant_names:
            self._constant_names[key] = name = self._new_name(f"constant_{len(self.constants)}")
            self.constants[name] = array
        return self._constant_names[key]


def _as_array(constant: AnyTensor) -> Array:
    """The array that a session reads as this very tensor."""
    array = constant.numpy()
    if array.dtype.kind in "cU":
        raise _NoOwnNodeError
    with using(overflow="error"), suppress(RangeError):
        if Tensor(array, element(constant)).identical(constant):
            return array
    raise _NoOwnNodeError


def _attribute(value: Any, kind: Any) -> Any:
    is_real = kind in (defs.OpSchema.AttrType.FLOAT, defs.OpSchema.AttrType.FLOATS)
    if isinstance(value, list | tuple):
        return tuple(_attribute(item, kind) for item in value)
    if isinstance(value, str):
        return value
    if isinstance(value, np.dtype):
        return int(onnx.helper.np_dtype_to_tensor_dtype(value))
    if isinstance(value, type(Fixed)):  # the node's own format, which every float type means
        return int(onnx.TensorProto.DOUBLE)
    if isinstance(value, numbers.Integral) and not is_real and int(value) in _INTEGER_ATTRIBUTES:
        return int(value)
    if isinstance(value, int | float) and abs(value) in (
        np.inf,
        float(np.float32(min(abs(value), 1e38))),
    ):
        return float(value)
    raise _NoOwnNodeError


def _as_tensors(given: Sequence[Any], schema: defs.OpSchema | None) -> list[AnyTensor | None]:
    """Give numbers and lists the type that their place calls for, where it holds them exactly."""
    formals = [
        schema.inputs[min(i, len(schema.inputs) - 1)] if schema else None for i in range(len(given))
    ]
    kinds: dict[str, AnyElement] = {}  # by the name of the schema's type constraint
    for formal, value in zip(formals, given, strict=True):
        if isinstance(value, Tensor):
            kinds.setdefault(formal.type_str if formal else "", element(value))
    if not kinds:
        raise _NoOwnNodeError
    tensors: list[AnyTensor | None] = []
    for formal, value in zip(formals, given, strict=True):
        if value is not None and not isinstance(value, Tensor):
            is_size = formal and "tensor(float)" not in formal.types
            usual = INT64 if is_size else next(iter(kinds.values()))
            value = _holding(value, kinds.get(formal.type_str, usual) if formal else usual)
        if formal and value is not None and _type_name(value) not in formal.types:
            raise _NoOwnNodeError
        tensors.append(value)
    return tensors


def _holding(values: Any, kind: AnyElement) -> AnyTensor:
    try:
        tensor = Tensor(values, kind)
        is_exact = np.array_equal(
            np.array(tensor.tolist(), object), as_array(values).astype(object)
        )
    except (*FOREIGN_ERRORS, ValuesNeeded):
        is_exact = False
    if not is_exact:
        raise _NoOwnNodeError
    return tensor
