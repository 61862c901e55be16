"""Checks nodes against ONNX's schemas, so that operators get the arguments that they expect."""

import inspect
from collections.abc import Sequence
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np
from onnx import AttributeProto, defs

from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.ops.registry import Operator, find_operator
from fixtensor.runtime.graph import Graph, Node

# What the loader makes of each type of attribute. A list is a tuple of the same.
_PYTHON_TYPES = {
    "INT": int,
    "FLOAT": float,
    "STRING": str,
    "TYPE_PROTO": str,
    "TENSOR": np.ndarray,
    "SPARSE_TENSOR": np.ndarray,
    "GRAPH": Graph,
}


def check_node(node: Node) -> None:
    if operator := _vendors_operator(node):
        _check_annotations(node, operator)
    elif (schema := _schema(node.domain, node.op_type, node.opset)) is not None:
        _check_schema(node, schema)


def _vendors_operator(node: Node) -> Operator | None:
    """Some of these lie in ONNX's own domain."""
    operator = find_operator(node.domain, node.op_type, node.opset)
    return operator if operator and operator.is_vendors else None


def _check_annotations(node: Node, operator: Operator) -> None:
    """A vendor's operator has no schema but its function. Binding checks the names and counts."""
    for role, name in zip(operator.roles(), node.inputs, strict=False):
        if not name and role.kind is not role.KEYWORD_ONLY and not _is_a(None, role.annotation):
            raise InvalidValueError(f"its input {role.name} cannot be left out")
    for name, role in operator.signature.parameters.items():
        if name in node.attributes and not _is_a(value := node.attributes[name], role.annotation):
            kind = inspect.formatannotation(role.annotation).removeprefix("collections.abc.")
            raise InvalidTypeError(f"attribute {name!r} must be of type {kind}, not {value!r:.60}")


def _is_a(value: Any, annotation: Any) -> bool:
    if annotation is Any:
        return value is not None
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_is_a(value, option) for option in arguments)
    if origin is Sequence:
        return isinstance(value, tuple) and all(_is_a(item, *arguments) for item in value)
    return isinstance(value, origin or annotation)


def _check_schema(node: Node, schema: defs.OpSchema) -> None:
    _check_count(len(node.inputs), schema.min_input, schema.max_input, "inputs")
    _check_count(len(node.outputs), schema.min_output, schema.max_output, "outputs")
    formals = schema.inputs
    for position, name in enumerate(node.inputs):
        formal = formals[min(position, len(formals) - 1)]
        if not name and formal.option != defs.OpSchema.FormalParameterOption.Optional:
            raise InvalidValueError(f"its input {formal.name} cannot be left out")

    declared = schema.attributes
    for name, attribute in declared.items():
        if attribute.required and name not in node.attributes:
            raise InvalidValueError(f"it needs the attribute {name!r}")
    for name, value in node.attributes.items():
        if name not in declared:
            raise InvalidValueError(
                f"it has no attribute {name!r} at opset {node.opset}; it has {sorted(declared)}"
            )
        kind = AttributeProto.AttributeType.Name(int(declared[name].type))  # type: ignore[call-overload]
        if not _has_type(value, kind):
            raise InvalidTypeError(f"attribute {name!r} must be of type {kind}, not {value!r:.60}")


def attribute_type(node: Node, name: str) -> Any:
    """Find an attribute's code in `AttributeProto`; None where the operator has no schema."""
    schema = None if _vendors_operator(node) else _schema(node.domain, node.op_type, node.opset)
    return None if schema is None else int(schema.attributes[name].type)  # type: ignore[call-overload]


@cache
def _schema(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    """None where the installed onnx is too old to know the opset."""
    oldest, newest = defs.C.schema_version_map().get(domain, (1, 0))
    if not oldest <= opset <= newest:
        return None
    if not defs.has(op_type, opset, domain):
        raise InvalidValueError(f"opset {opset} has no such operator; export at a newer opset")
    return defs.get_schema(op_type, opset, domain)


def _check_count(count: int, least: int, most: int, what: str) -> None:
    if not least <= count <= most:
        limit = f"at least {least}" if count < least else f"at most {most}"
        raise InvalidValueError(f"it has {count} {what}, but takes {limit}")


def _has_type(value: Any, kind: str) -> bool:
    if kind.endswith("S"):  # the items of a list are all of one type
        return isinstance(value, tuple) and (not value or _has_type(value[0], kind[:-1]))
    return isinstance(value, _PYTHON_TYPES[kind])
