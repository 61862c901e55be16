"""The widths that nodes reach over many runs, and the widths.json that lists them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fixtensor.fixedpoint.errors import InvalidValueError, located
from fixtensor.proofs.fields import Field
from fixtensor.proofs.widths import NodeWidth
from fixtensor.runtime.hashing.json_values import Json
from fixtensor.runtime.running.trace import NodeTrace
from fixtensor.runtime.sessions import Session
from fixtensor.vectors.folder.encoding import member
from fixtensor.vectors.folder.json_lines import read_json
from fixtensor.vectors.runs import lazy_trace

_MEMBERS = {"node": str, "op_type": str, "value_bits": int, "accumulator_bits": int, "kind": str}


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
        session: The model, with its formats and arithmetic.
        feeds: One feed, or several.

    >>> import numpy as np, fixtensor as ft
    >>> feed = {"image": np.load("samples.npy")}
    >>> first = ft.vectors.node_widths(ft.Session("model.onnx", ft.FP16x16), feed)[0]
    >>> first.op_type, first.value_bits, first.accumulator_bits
    ('Conv', 19, 35)
    """
    widths = Widths()
    for feed in [feeds] if isinstance(feeds, Mapping) else feeds:
        for node in lazy_trace(session, feed):
            widths.add(node)
    return list(widths)
