"""Values and cases as JSON, in both directions. schema.json describes the same."""

import math
import re
from collections.abc import Callable, Container, Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError, located
from fixtensor.fixedpoint.hints import Hint, make_hint, raw_part, shape_of
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.support.weights import Weights
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.hashing.json_values import Json, decimal_strings, encode_value
from fixtensor.runtime.running.trace import NodeTrace
from fixtensor.tensor.tensor import Tensor
from fixtensor.vectors.case import Case
from fixtensor.vectors.folder.json_lines import Members, StoredArray, spelled_out
from fixtensor.vectors.folder.parameters import Key, as_traced
from fixtensor.vectors.runs import LazyTrace

T = TypeVar("T")

_INTEGER = re.compile("-?[0-9]+")
_WORDS = re.compile("-?[0-9]{1,18}+(?:,-?[0-9]{1,18}+)*+")  # integers that int64 is sure to hold
_FORMS = "raw", "sequence", "map", "parameter"
_KINDS = {dict: "an object", list: "an array", str: "a string", int: "a number", bool: "a boolean"}


def member(document: Json, key: str, kind: type[T]) -> T:
    found = spelled_out(document.get(key)) if isinstance(document, dict) else None
    if type(found) is not kind:
        raise InvalidValueError(f"{key!r} is missing, or is not {_KINDS[kind]}")
    return found


def optional(document: Json, key: str, kind: type[T]) -> T | None:
    return None if document.get(key) is None else member(document, key, kind)


def one_of(document: Json, *keys: str) -> str:
    """The key that tells a document's form. With two, readers could take it for either."""
    found = [key for key in keys if key in document] if isinstance(document, dict) else []
    if len(found) > 1:
        raise InvalidValueError(f"{found[0]!r} and {found[1]!r} exclude each other")
    return found[0] if found else keys[0]


def sha256_member(document: Json, key: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", found := member(document, key, str)):
        raise InvalidValueError(f"{key!r} is not a SHA-256 in lower-case hex")
    return found


# Arrays and values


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


def _integers(document: Json, key: str) -> Array:
    if isinstance(stored := document.get(key), StoredArray):
        return stored.integers()
    texts = member(document, key, list)
    line = ",".join(texts) if set(map(type, texts)) == {str} else ""
    if _WORDS.fullmatch(line) and line.count(",") < len(texts):
        return np.fromstring(line, np.int64, sep=",")
    return np.array(list(map(integer, texts)), dtype=object)


def decode_value(document: Json) -> Value:
    if document is None:
        return None
    if (form := one_of(document, *_FORMS)) == "sequence":
        return [decode_value(item) for item in member(document, "sequence", list)]
    if form == "map":
        return _decode_map(document)
    dtype = member(document, "dtype", str)
    if not re.fullmatch(r"FP\d+x\d+W?|f\d+w\d+|u?int\d+|bool|string", dtype):
        raise InvalidValueError(f"{dtype!r} is no dtype")
    if dtype == "string":
        items = np.fromiter(member(document, "raw", list), object)
    else:
        items = _integers(document, "raw")
    return Tensor.from_raw(_shaped(document, items), dtype)


def _decode_map(document: Json) -> dict[str | int, Value]:
    if (key_type := member(document, "key_type", str)) not in ("string", "int64"):
        raise InvalidValueError(f"{key_type!r} is no key_type")
    entries, key = member(document, "map", dict), str if key_type == "string" else integer
    if len(values := {key(k): decode_value(v) for k, v in entries.items()}) < len(entries):
        raise InvalidValueError("a map has one key twice")
    return values


def _encode_named(values: Mapping[str, Value], parameters: Container[str] = ()) -> Json:
    return Members(
        (name, {"parameter": name} if name in parameters else encode_value(value, streamed=True))
        for name, value in values.items()
    )


def decode_named(
    document: Json, key: str, decode: Callable[[Json], Value] = decode_value
) -> dict[str, Value]:
    values = {}
    for name, value in member(document, key, dict).items():
        with located(f"{key.removesuffix('s')} {name!r}"):
            values[name] = decode(value)
    return values


# Parameters


class StoredParameter(NamedTuple):
    key: Key
    value: Value
    """None for one that enters unrounded."""
    arrays: Json
    """Its member `exact` or `divisors`, if it has one."""


def encode_parameter(key: Key, value: Value | Exact) -> Json:
    head = {"name": key.name, **({} if key.node is None else {"node": key.node})}
    if key.is_exact:
        return {**head, "exact": parameter_arrays(value)}
    divisors = {"divisors": parameter_arrays(value)} if isinstance(value, Weights) else {}
    return {**head, "value": encode_value(as_traced(value), streamed=True), **divisors}


def decode_parameter(document: Json) -> StoredParameter:
    name, node = member(document, "name", str), optional(document, "node", str)
    arrays: Json
    if is_exact := one_of(document, "value", "exact") == "exact":
        value, arrays = None, member(document, one_of(document, "exact", "divisors"), dict)
    else:
        value = decode_value(member(document, "value", dict))
        arrays = optional(document, "divisors", dict)
    arrays = arrays and {key: spelled_out(part) for key, part in arrays.items()}
    return StoredParameter(Key(name, node, is_exact), value, arrays)


def parameter_arrays(value: Value | Exact) -> Json:
    """The divisors of weights' channels, or else an unrounded constant's fractions."""
    if not isinstance(value, Exact):
        return None
    if isinstance(value, Weights):
        divisors = value.divisor.objects() * value.denominator
        return {"shape": list(divisors.shape), "raw": decimal_strings(divisors)}
    parts = [x if isinstance(x, Integers) else Integers.of(x) for x in value.parts()]
    numerator, unit, divisor = np.broadcast_arrays(*(part.objects().ravel() for part in parts))
    denominator = unit * divisor
    common = np.gcd(numerator, denominator)
    fraction = {"numerator": numerator // common, "denominator": denominator // common}
    arrays = {key: decimal_strings(part) for key, part in fraction.items()}
    return {"shape": list(value.shape), **arrays}


# Cases


def encode_case(case: Case, parameters: Container[Key]) -> Json:
    """For `write_line`, as are parameters. A trace refers to the `parameters` by name."""
    document = {
        "id": case.id,
        "comment": case.comment or None,
        "flags": list(case.flags) or None,
        "verdict": "reject" if case.reject else "valid",
        "reason": case.reject,
        "inputs": _encode_named(case.inputs),
        "outputs": None if case.outputs is None else _encode_named(case.outputs),
        "trace": None if case.trace is None else (_encode_node(n, parameters) for n in case.trace),
        "forged": {k: _encode_forged(x) for k, x in (case.forged or {}).items()} or None,
    }
    return {key: value for key, value in document.items() if value is not None}


def _encode_forged(values: Array) -> Json:
    numerators, denominators = (
        [str(getattr(x, part)) for x in values.flat] for part in ("numerator", "denominator")
    )
    fractions = {"denominator": denominators} if set(denominators) - {"1"} else {}
    return {"shape": list(values.shape), "numerator": numerators, **fractions}


def _decode_forged(document: Json) -> Array:
    if not isinstance(document, dict):
        raise InvalidValueError("it is not an object")
    numerators = _shaped(document, _integers(document, "numerator")).astype(object)
    if "denominator" not in document:
        return numerators
    denominators = _shaped(document, _integers(document, "denominator")).astype(object)
    if (denominators <= 0).any():
        raise InvalidValueError("a denominator is not positive")
    return np.asarray(np.frompyfunc(Fraction, 2, 1)(numerators, denominators), object)


def _encode_node(node: NodeTrace, stored: Container[Key]) -> Json:
    names = (*node.inputs, *node.outputs)
    parameters = {x for x in names if Key(x) in stored or Key(x, node.name) in stored}
    inner = {name: _encode_hint(hint) for name, hint in node.inner_hints.items()}
    return {
        "name": node.name,
        "op_type": node.op_type,
        "inputs": _encode_named(node.inputs, parameters),
        "outputs": _encode_named(node.outputs, parameters),
        "hints": map(_encode_hint, node.hints),
        **({"inner_hints": inner} if inner else {}),
    }


def _encode_hint(hint: Hint) -> Json:
    shape = shape_of(hint)
    parts = ((name, np.broadcast_to(raw_part(hint, name), shape)) for name in hint.values)
    return {"kind": hint.kind, "shape": list(shape), "values": Members(parts)}


def decode_case(document: Json, parameter: Callable[[Key], Value]) -> Case:
    """Decode a case. Its trace is decoded node by node, anew each time that it is gone through."""
    place = f"case {member(document, 'id', str)!r}"

    def nodes() -> Iterator[NodeTrace]:
        with located(place):
            yield from (_decode_node(node, parameter) for node in trace or ())

    with located(place):
        if not document["id"]:
            raise InvalidValueError("its id is empty")
        verdict, reason = member(document, "verdict", str), document.get("reason")
        if verdict != ("valid" if reason is None else "reject"):
            raise InvalidValueError("a verdict is 'valid', or 'reject' with a reason")
        trace = optional(document, "trace", list)
        return Case(
            decode_named(document, "inputs"),
            decode_named(document, "outputs") if "outputs" in document else None,
            document["id"],
            optional(document, "comment", str) or "",
            tuple(optional(document, "flags", list) or ()),
            reason,
            None if trace is None else LazyTrace(nodes, len(trace)),
            decode_named(document, "forged", _decode_forged) if "forged" in document else None,
        )


def _decode_node(document: Json, parameter: Callable[[Key], Value]) -> NodeTrace:
    def decode(value: Json) -> Value:
        if one_of(value, *_FORMS) == "parameter":
            return parameter(Key(member(value, "parameter", str), document["name"]))
        return decode_value(value)

    with located(f"node {member(document, 'name', str)!r}"):
        return NodeTrace(
            document["name"],
            member(document, "op_type", str),
            decode_named(document, "inputs", decode),
            decode_named(document, "outputs", decode),
            tuple(map(_decode_hint, member(document, "hints", list))),
            decode_named(document, "inner_hints", _decode_hint)
            if "inner_hints" in document
            else {},
        )


def _decode_hint(document: Json) -> Hint:
    kind: Any = member(document, "kind", str)
    if not (values := member(document, "values", dict)):
        raise InvalidValueError("a hint has no values")
    parts = {name: Integers.of(_shaped(document, _integers(values, name))) for name in values}
    return make_hint(kind, **parts)
