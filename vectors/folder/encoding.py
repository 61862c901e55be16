"""Values and cases as JSON, in both directions. schema.json describes the same."""

import json
import math
import re
from collections.abc import Callable, Container, Mapping
from typing import Any, TypeVar

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError, UnsupportedError, located
from fixtensor.fixedpoint.hints import Hint
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.planning.planned_node import Value
from fixtensor.runtime.trace import NodeTrace
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, Tensor
from fixtensor.vectors.case import Case

Json = Any
T = TypeVar("T")

_INTEGER = re.compile("-?[0-9]+")
_KINDS = {dict: "an object", list: "an array", str: "a string", int: "a number", bool: "a boolean"}


def compact(document: Json) -> str:
    """The one way in which values are spelled: ASCII, with no spaces."""
    return json.dumps(document, separators=(",", ":"))


def member(document: Json, key: str, kind: type[T]) -> T:
    if not isinstance(document, dict) or type(document.get(key)) is not kind:
        raise InvalidValueError(f"{key!r} is missing, or is not {_KINDS[kind]}")
    found: T = document[key]
    return found


def optional(document: Json, key: str, kind: type[T]) -> T | None:
    return None if document.get(key) is None else member(document, key, kind)


# Arrays and values


def decimal_strings(integers: Array) -> list[str]:
    flat = integers.ravel()
    return list(map(str, (flat.astype(np.int8) if flat.dtype == bool else flat).tolist()))


def _shaped(document: Json, items: Array) -> Array:
    shape = member(document, "shape", list)
    if not all(type(n) is int and n >= 0 for n in shape) or math.prod(shape) != items.size:
        raise InvalidValueError(f"{items.size} values do not make the shape {shape}")
    return items.reshape(shape)


def integer(text: Json) -> int:
    if not isinstance(text, str) or not _INTEGER.fullmatch(text):
        raise InvalidValueError(f"{text!r} is not an integer written as a decimal string")
    try:
        return int(text)
    except ValueError:  # Python's limit on digits
        raise InvalidValueError(f"an integer of {len(text)} digits is too long to read") from None


def _integers(texts: list[Json]) -> Array:
    return np.array(list(map(integer, texts)), dtype=object)


def as_tensor(value: Value) -> AnyTensor:
    """A map's values may be scalars."""
    return value if isinstance(value, Tensor) else Tensor(value)


def encode_value(value: Value) -> Json:
    if value is None:
        return None
    if isinstance(value, list | tuple):
        return {"sequence": [encode_value(item) for item in value]}
    if isinstance(value, Mapping):
        key_type = "string" if any(isinstance(key, str) for key in value) else "int64"
        return {"key_type": key_type, "map": {str(k): encode_value(v) for k, v in value.items()}}
    tensor = as_tensor(value)
    raw, name = tensor.raw, element(tensor).name
    if raw.shape != tensor.shape or name.lower().startswith("complex"):
        raise UnsupportedError(f"vectors cannot hold {name}; store the two parts as real tensors")
    return {"dtype": name, "shape": list(tensor.shape), "raw": decimal_strings(raw)}


def decode_value(document: Json) -> Value:
    if document is None:
        return None
    if isinstance(document, dict) and "sequence" in document:
        return [decode_value(item) for item in member(document, "sequence", list)]
    if isinstance(document, dict) and "map" in document:
        key = str if member(document, "key_type", str) == "string" else integer
        return {key(k): decode_value(v) for k, v in member(document, "map", dict).items()}
    dtype, raw = member(document, "dtype", str), member(document, "raw", list)
    if not re.fullmatch(r"FP\d+x\d+W?|f\d+w\d+|u?int\d+|bool|string", dtype):
        raise InvalidValueError(f"{dtype!r} is no dtype")
    items = np.fromiter(raw, object, len(raw)) if dtype == "string" else _integers(raw)
    if dtype != "string" and (bounded := Integers.of(items)).bits < 64:
        items = bounded.stored_as(np.dtype(np.int64))  # which is checked without a Python loop
    return Tensor.from_raw(_shaped(document, items), dtype)


def _encode_named(values: Mapping[str, Value]) -> Json:
    return {name: encode_value(value) for name, value in values.items()}


def _decode_named(
    document: Json, key: str, decode: Callable[[Json], Value] = decode_value
) -> dict[str, Value]:
    values = {}
    for name, value in member(document, key, dict).items():
        with located(f"{key.removesuffix('s')} {name!r}"):
            values[name] = decode(value)
    return values


# Parameters


def encode_parameter(name: str, value: Value | Exact) -> Json:
    if not isinstance(value, Exact):
        return {"name": name, "value": encode_value(value)}
    parts = [x if isinstance(x, Integers) else Integers.of(x) for x in value.parts()]
    numerator, unit, divisor = np.broadcast_arrays(*(part.objects().ravel() for part in parts))
    denominator = unit * divisor
    common = np.gcd(numerator, denominator)
    fraction = {"numerator": numerator // common, "denominator": denominator // common}
    arrays = {key: decimal_strings(part) for key, part in fraction.items()}
    return {"name": name, "exact": {"shape": list(value.shape), **arrays}}


# Cases


def encode_case(case: Case, parameters: Container[str]) -> Json:
    """A trace refers to the `parameters` by name."""
    document = {
        "id": case.id,
        "comment": case.comment or None,
        "flags": list(case.flags) or None,
        "verdict": "reject" if case.reject else "valid",
        "reason": case.reject,
        "inputs": _encode_named(case.inputs),
        "outputs": None if case.outputs is None else _encode_named(case.outputs),
        "trace": None if case.trace is None else [_encode_node(n, parameters) for n in case.trace],
    }
    return {key: value for key, value in document.items() if value is not None}


def _encode_node(node: NodeTrace, parameters: Container[str]) -> Json:
    def encode(values: Mapping[str, Value]) -> Json:
        return {
            name: {"parameter": name} if name in parameters else encode_value(value)
            for name, value in values.items()
        }

    return {
        "name": node.name,
        "op_type": node.op_type,
        "inputs": encode(node.inputs),
        "outputs": encode(node.outputs),
        "hints": [_encode_hint(hint) for hint in node.hints],
    }


def _encode_hint(hint: Hint) -> Json:
    arrays = np.broadcast_arrays(*(np.asarray(x, dtype=object) for x in hint.values.values()))
    values = dict(zip(hint.values, map(decimal_strings, arrays), strict=True))
    return {"kind": hint.kind, "shape": list(arrays[0].shape), "values": values}


def decode_case(document: Json, parameter: Callable[[str], Value]) -> Case:
    with located(f"case {member(document, 'id', str)!r}"):
        verdict, reason = member(document, "verdict", str), document.get("reason")
        if verdict != ("valid" if reason is None else "reject"):
            raise InvalidValueError("a verdict is 'valid', or 'reject' with a reason")
        trace = optional(document, "trace", list)
        return Case(
            _decode_named(document, "inputs"),
            _decode_named(document, "outputs") if "outputs" in document else None,
            document["id"],
            optional(document, "comment", str) or "",
            tuple(optional(document, "flags", list) or ()),
            reason,
            None if trace is None else tuple(_decode_node(node, parameter) for node in trace),
        )


def _decode_node(document: Json, parameter: Callable[[str], Value]) -> NodeTrace:
    def decode(value: Json) -> Value:
        if isinstance(value, dict) and "parameter" in value:
            return parameter(member(value, "parameter", str))
        return decode_value(value)

    with located(f"node {member(document, 'name', str)!r}"):
        return NodeTrace(
            document["name"],
            member(document, "op_type", str),
            _decode_named(document, "inputs", decode),
            _decode_named(document, "outputs", decode),
            tuple(map(_decode_hint, member(document, "hints", list))),
        )


def _decode_hint(document: Json) -> Hint:
    kind: Any = member(document, "kind", str)
    values = member(document, "values", dict)
    return Hint(kind, {k: _shaped(document, _integers(member(values, k, list))) for k in values})
