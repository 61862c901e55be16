"""How many bits each node needs, and whether a field has them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fixtensor.fixedpoint.errors import InvalidValueError, RangeError, located
from fixtensor.fixedpoint.hints import raw_part
from fixtensor.fixedpoint.public import public
from fixtensor.runtime.hashing.json_values import Json
from fixtensor.runtime.running.trace import NodeTrace
from fixtensor.runtime.sessions import Session
from fixtensor.vectors.circuits.fields import Field
from fixtensor.vectors.circuits.signals import integers_of, is_real_tensor, largest_magnitude
from fixtensor.vectors.folder.encoding import member
from fixtensor.vectors.folder.json_lines import read_json
from fixtensor.vectors.runs import lazy_trace

_MEMBERS = {"node": str, "op_type": str, "value_bits": int, "accumulator_bits": int, "kind": str}


@public("fixtensor.results")
@dataclass(frozen=True)
class NodeWidth:
    """The largest magnitudes that one node met. Bit counts leave out the sign."""

    name: str
    op_type: str
    largest_value: int
    """Among its inputs, weights and outputs."""
    largest_accumulator: int
    """Among the numerators and divisors of its rescales and divisions."""

    @classmethod
    def of(cls, node: NodeTrace) -> "NodeWidth":
        tensors = {**node.inputs, **node.outputs}
        with located(f"node {node.name!r} ({node.op_type})"):
            values = [
                largest_magnitude(integers_of(name, value))
                for name, value in tensors.items()
                if is_real_tensor(value)
            ]
        terms = (
            largest_magnitude(raw_part(hint, part))
            for hint in node.hints
            if hint.kind == "division"
            for part in ("numerator", "divisor")
        )
        return cls(node.name, node.op_type, max(values, default=0), max(terms, default=0))

    @property
    def value_bits(self) -> int:
        """The bit length of `largest_value`."""
        return self.largest_value.bit_length()

    @property
    def accumulator_bits(self) -> int:
        """The bit length of `largest_accumulator`."""
        return self.largest_accumulator.bit_length()

    def joined(self, other: "NodeWidth") -> "NodeWidth":
        value = max(self.largest_value, other.largest_value)
        accumulator = max(self.largest_accumulator, other.largest_accumulator)
        return NodeWidth(self.name, self.op_type, value, accumulator)

    def wrap_in(self, field: Field) -> RangeError | None:
        needs = {"a value": self.largest_value, "an accumulator": self.largest_accumulator}
        wrapping = (field.wrap_error(*need) for need in needs.items() if need[1] > field.largest)
        return next(wrapping, None)

    def check_fits(self, field: Field) -> None:
        with located(f"node {self.name!r} ({self.op_type})"):
            if error := self.wrap_in(field):
                raise error

    def encode(self) -> dict[str, str | int]:
        bits = {"value_bits": self.value_bits, "accumulator_bits": self.accumulator_bits}
        return {"node": self.name, "op_type": self.op_type, **bits}


class Widths:
    """Each node's width over many runs."""

    kind = "observed"

    def __init__(self) -> None:
        self._by_node: dict[str, NodeWidth] = {}

    def add(self, node: NodeTrace, field: Field | None = None) -> None:
        self.join(NodeWidth.of(node), field)

    def join(self, width: NodeWidth, field: Field | None) -> None:
        if field:
            width.check_fits(field)
        self._by_node[width.name] = width.joined(self._by_node.get(width.name, width))

    def __iter__(self) -> Iterator[NodeWidth]:
        return iter(self._by_node.values())

    def to_json(self) -> str:
        return json.dumps([width.encode() | {"kind": self.kind} for width in self], indent=2) + "\n"


def read_widths(path: Path) -> list[Json]:
    """The entries of a widths.json. The first release gave no kind, and proved none."""
    entries = read_json(path)
    with located(f"{path} is damaged"):
        if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
            raise InvalidValueError("it is not an array of objects")
        whole = [{"kind": Widths.kind} | entry for entry in entries]
        return [
            {key: member(entry, key, kind) for key, kind in _MEMBERS.items()} for entry in whole
        ]


def node_widths(
    session: Session, feeds: Mapping[str, Any] | Iterable[Mapping[str, Any]]
) -> list[NodeWidth]:
    """The bits that each node's values and accumulators need on the given inputs.

    For widths that hold for all inputs, see `prove_bounds`.

    Args:
        session: The model, with its format and arithmetic.
        feeds: One feed, or several.

    >>> import numpy as np, fixtensor as ft
    >>> feed = {"image": np.load("samples.npy")}
    >>> first = ft.vectors.node_widths(ft.Session("model.onnx"), feed)[0]
    >>> first.op_type, first.value_bits, first.accumulator_bits
    ('Conv', 19, 35)
    """
    widths = Widths()
    for feed in [feeds] if isinstance(feeds, Mapping) else feeds:
        for node in lazy_trace(session, feed):
            widths.add(node)
    return list(widths)
