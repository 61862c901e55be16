"""Finds the first place at which stored values depart from computed ones, and puts it in words."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fixtensor.fixedpoint.errors import at_index
from fixtensor.fixedpoint.hints import Hint
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.planning.planned_node import Value
from fixtensor.runtime.trace import NodeTrace
from fixtensor.tensor.operands import element
from fixtensor.vectors.folder.encoding import as_tensor


def _unequal(place: str, stored: object, computed: object) -> Iterator[str]:
    if stored != computed:
        yield f"{place}: stored {stored!r}, computed {computed!r}"


def _kind(value: Value) -> str:
    if value is None:
        return "nothing"
    if isinstance(value, list | tuple | Mapping):
        return "a map" if isinstance(value, Mapping) else "a sequence"
    return element(as_tensor(value)).name


def in_arrays(place: str, stored: Array, computed: Array) -> Iterator[str]:
    if stored.shape != computed.shape:
        yield from _unequal(f"the shape of {place}", list(stored.shape), list(computed.shape))
    elif (unequal := np.asarray(stored != computed)).any():
        position = int(unequal.argmax())
        index = tuple(map(int, np.unravel_index(position, stored.shape)))
        yield from _unequal(place + at_index(index), stored.item(position), computed.item(position))


def in_values(place: str, stored: Value, computed: Value) -> Iterator[str]:
    if _kind(stored) != _kind(computed):
        yield from _unequal(f"the type of {place}", _kind(stored), _kind(computed))
    elif isinstance(stored, list | tuple):
        yield from in_named(f"{place}, item", dict(enumerate(stored)), dict(enumerate(computed)))
    elif isinstance(stored, Mapping):
        yield from in_named(f"{place}, key", stored, computed)
    elif stored is not None:
        yield from in_arrays(place, as_tensor(stored).raw, as_tensor(computed).raw)


def in_named(
    role: str, stored: Mapping[Value, Value], computed: Mapping[Value, Value]
) -> Iterator[str]:
    for name in dict.fromkeys([*computed, *stored]):
        if name in stored and name in computed:
            yield from in_values(f"{role} {name!r}", stored[name], computed[name])
        else:
            yield f"{role} {name!r} is {'missing' if name in computed else 'not computed'}"


def in_nodes(stored: Sequence[NodeTrace], computed: Sequence[NodeTrace]) -> Iterator[str]:
    """Compare the values of the stored nodes, which may be only some of the model's."""
    by_name = {node.name: node for node in computed}
    for node in stored:
        if (other := by_name.get(node.name)) is None or other.op_type != node.op_type:
            yield f"the model has no node {node.name!r} ({node.op_type})"
            continue
        # An input may be a parameter that a node takes unrounded, and a trace then leaves out.
        shared = {name: value for name, value in other.inputs.items() if name in node.inputs}
        inputs = {name: node.inputs[name] for name in shared}
        yield from in_named(f"node {node.name!r}, input", inputs, shared)
        yield from in_named(f"node {node.name!r}, output", node.outputs, other.outputs)


def in_hints(stored: Sequence[NodeTrace], computed: Sequence[NodeTrace]) -> Iterator[str]:
    """Compare each kind of hint that a stored node has, so that new kinds break no old folder."""
    by_name = {node.name: node.hints for node in computed}
    for node in stored:
        for kind in dict.fromkeys(hint.kind for hint in node.hints):
            ours = [hint for hint in node.hints if hint.kind == kind]
            theirs = [hint for hint in by_name.get(node.name, ()) if hint.kind == kind]
            place = f"node {node.name!r}, {kind} hint"
            yield from _unequal(f"{place}s", len(ours), len(theirs))
            for position, pair in enumerate(zip(ours, theirs, strict=False)):
                yield from _in_hint(f"{place} {position}", *pair)


def _in_hint(place: str, stored: Hint, computed: Hint) -> Iterator[str]:
    for name, values in stored.values.items():
        if name in computed.values:
            yield from in_arrays(f"{place}, {name}", np.asarray(values), computed.values[name])
        else:
            yield f"{place} has no {name!r}"
