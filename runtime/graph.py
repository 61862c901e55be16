"""A model as plain Python data. Only `load` knows protobuf."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fixtensor.fixedpoint.fusion.storage import Array


@dataclass(frozen=True)
class ValueInfo:
    """An input or output of a model, with the fields that ONNX Runtime gives it."""

    name: str
    type: str
    """As in "tensor(float)" or "seq(tensor(int64))"."""
    shape: list[int | str | None] | None
    """Each size is a number, a symbol or unknown; None if even the rank is unknown."""


@dataclass(frozen=True)
class Node:
    name: str
    """Unique within its graph, and the same on every load."""
    op_type: str
    domain: str
    opset: int
    inputs: tuple[str, ...]
    """An input that is left out has the empty name; so has such an output."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op_type})"


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    constants: Mapping[str, Array]
