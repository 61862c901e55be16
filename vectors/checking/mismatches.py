"""Finds the first place at which stored values depart from computed ones, and puts it in words."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.errors import at_index
from fixtensor.fixedpoint.hints import Hint, raw_part
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.hashing.json_values import as_tensor
from fixtensor.runtime.running.trace import NodeTrace
from fixtensor.tensor.operands import element
from fixtensor.vectors.case import MismatchError


class Sides(NamedTuple):
    """The words for the two things that are compared."""

    values: str = "stored {!r}, computed {!r}"
    only_first: str = "is not computed"
    only_second: str = "is missing"


_STORED_AND_COMPUTED = Sides()
TWO_RECORDS = Sides("{!r} and {!r}", "is only in the first", "is only in the second")


class Misnamed(str):
    """A difference in names alone. It is a mismatch, but it forges no value."""


def forbid(differences: Iterable[str]) -> None:
    for difference in differences:
        raise MismatchError(difference)


def _unequal(
    place: str, a: object, b: object, sides: Sides = _STORED_AND_COMPUTED
) -> Iterator[str]:
    if a != b:
        yield f"{place}: {sides.values.format(a, b)}"


def _kind(value: Value) -> str:
    if value is None:
        return "nothing"
    if isinstance(value, list | tuple | Mapping):
        return "a map" if isinstance(value, Mapping) else "a sequence"
    return element(as_tensor(value)).name


def in_arrays(place: str, a: Array, b: Array, sides: Sides = _STORED_AND_COMPUTED) -> Iterator[str]:
    if a.shape != b.shape:
        yield from _unequal(f"the shape of {place}", list(a.shape), list(b.shape), sides)
    elif (unequal := np.asarray(a != b)).any():
        position = int(unequal.argmax())
        index = tuple(map(int, np.unravel_index(position, a.shape)))
        yield from _unequal(place + at_index(index), a.item(position), b.item(position), sides)


def in_values(place: str, a: Value, b: Value, sides: Sides = _STORED_AND_COMPUTED) -> Iterator[str]:
    if _kind(a) != _kind(b):
        yield from _unequal(f"the type of {place}", _kind(a), _kind(b), sides)
    elif isinstance(a, list | tuple):
        items = dict(enumerate(a)), dict(enumerate(b))
        yield from map(str, in_named(f"{place}, item", *items, sides))
    elif isinstance(a, Mapping):
        yield from map(str, in_named(f"{place}, key", a, b, sides))
    elif a is not None:
        yield from in_arrays(place, as_tensor(a).raw, as_tensor(b).raw, sides)


def in_named(
    role: str,
    a: Mapping[Value, Value],
    b: Mapping[Value, Value],
    sides: Sides = _STORED_AND_COMPUTED,
) -> Iterator[str]:
    for name in dict.fromkeys([*b, *a]):
        if name in a and name in b:
            yield from in_values(f"{role} {name!r}", a[name], b[name], sides)
        else:
            yield Misnamed(
                f"{role} {name!r} {sides.only_first if name in a else sides.only_second}"
            )


def paired_nodes(
    stored: Iterable[NodeTrace], computed: Sequence[NodeTrace]
) -> Iterator[tuple[NodeTrace, NodeTrace]]:
    """Each stored node, with the computed one of its name.

    These may be only some of the model's. In running order they take one pass through `computed`.
    """
    later = iter(computed)
    for node in stored:
        other = _named(node.name, later) or _named(node.name, later := iter(computed))
        if other is None or other.op_type != node.op_type:
            raise MismatchError(f"the model has no node {node.name!r} ({node.op_type})")
        yield node, other


def _named(name: str, nodes: Iterator[NodeTrace]) -> NodeTrace | None:
    return next((node for node in nodes if node.name == name), None)


def in_node(stored: NodeTrace, computed: NodeTrace) -> Iterator[str]:
    """A stored node may leave out inputs."""
    inputs = {name: value for name, value in computed.inputs.items() if name in stored.inputs}
    yield from in_named(f"node {stored.name!r}, input", stored.inputs, inputs)
    yield from in_named(f"node {stored.name!r}, output", stored.outputs, computed.outputs)


def in_hints(stored: NodeTrace, computed: NodeTrace) -> Iterator[str]:
    """Compare each kind of hint that a stored node has, so that new kinds break no old folder."""
    for kind in dict.fromkeys(hint.kind for hint in stored.hints):
        ours = [hint for hint in stored.hints if hint.kind == kind]
        theirs = [hint for hint in computed.hints if hint.kind == kind]
        place = f"node {stored.name!r}, {kind} hint"
        yield from map(Misnamed, _unequal(f"{place}s", len(ours), len(theirs)))
        for position, pair in enumerate(zip(ours, theirs, strict=False)):
            yield from _in_hint(f"{place} {position}", *pair)
    for name, hint in stored.inner_hints.items():
        place = f"node {stored.name!r}, inner hint {name!r}"
        if (other := computed.inner_hints.get(name)) is None:
            yield Misnamed(f"{place} is not computed")
        else:
            yield from map(Misnamed, _unequal(f"the kind of {place}", hint.kind, other.kind))
            yield from _in_hint(place, hint, other)


def _in_hint(place: str, stored: Hint, computed: Hint) -> Iterator[str]:
    for name in stored.values:
        if name in computed.values:
            parts = raw_part(stored, name), raw_part(computed, name)
            yield from in_arrays(f"{place}, {name}", *parts)
        else:
            yield Misnamed(f"{place} has no {name!r}")
