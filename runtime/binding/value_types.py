"""The float type that a model declares for each value, and which values no data can reach."""

from __future__ import annotations

from typing import Any

import numpy as np

from fixtensor.fixedpoint.mantissas.conversion import is_float
from fixtensor.fixedpoint.rationals.floats import float_type
from fixtensor.fixedpoint.shapes import Array, DType
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.registry import ML_DOMAIN
from fixtensor.ops.support.arguments import type_name
from fixtensor.runtime.binding.bound_node import moved_inputs, operator_of
from fixtensor.runtime.graph import Graph, Node


class ValueTypes:
    """Of one graph, within those around it.

    `static` values come from shapes and constants alone, through operators that can compute in
    IEEE floats. For these, `floats` is exact. Other results are taken to have the type of their
    node's first float input, which holds for those that are floats at all.
    """

    def __init__(self, graph: Graph, outer: ValueTypes | None) -> None:
        self.floats: dict[str, DType] = {}
        self.static = set[str]()
        self.without_floats = set[str]()
        """Values that are known to hold none."""
        self.constants: dict[str, Array] = graph.visible_constants(outer.constants if outer else {})
        if outer is not None:
            for name in graph.outer_names:
                self._note(name, outer.floats.get(name))
                if name in outer.static and name not in outer.floats:  # a float comes rounded
                    self.static.add(name)
        for name, array in self.constants.items():
            self._note(name, array.dtype)
            self.static.add(name)
        for info in graph.inputs:
            self._note(info.name, float_type(info.type.removeprefix("tensor(")[:-1]))
        tensors = [info.name for info in graph.inputs if info.type.startswith("tensor(")]
        self.without_floats.update({*tensors, *self.constants} - self.floats.keys())
        for node in graph.nodes:
            dtype, is_static = self._result_type(node), self._is_static(node)
            if dtype is None or not is_float(np.dtype(dtype)):
                has_none = is_static or self._makes_no_floats(node)
                self.without_floats.update(node.outputs if has_none else ())
            for name in filter(None, node.outputs):
                self._note(name, dtype)
                if is_static:
                    self.static.add(name)

    def _note(self, name: str, dtype: Any) -> None:
        if dtype is not None and is_float(np.dtype(dtype)):
            self.floats[name] = np.dtype(dtype)

    def _result_type(self, node: Node) -> Any:
        operator = operator_of(node)
        if operator.moves is Moves.CAST:
            if "to" in node.attributes:
                return float_type(type_name(node.attributes["to"]))
            return self.floats.get(node.inputs[-1])
        if operator.floats is Floats.FILLS:
            return getattr(node.attributes.get("value"), "dtype", np.float32)
        if operator.floats in (Floats.MEASURES, Floats.COMPARES):
            return None
        if operator.domain == ML_DOMAIN and operator.makes_floats:
            return np.float32
        return next((self.floats[name] for name in node.inputs if name in self.floats), None)

    def _makes_no_floats(self, node: Node) -> bool:
        operator = operator_of(node)
        if operator.moves is Moves.CAST or operator.floats in (Floats.MEASURES, Floats.COMPARES):
            return True
        is_plain = not operator.makes_floats and not node.subgraphs
        return is_plain and self.without_floats.issuperset(node.reads)

    def _is_static(self, node: Node) -> bool:
        operator = operator_of(node)
        if operator.floats is Floats.MEASURES:
            return True
        if node.subgraphs or not self.static.issuperset(node.reads):
            return False
        if operator.floats not in (None, Floats.SCALES) or moved_inputs(node):
            return True
        return not operator.makes_floats and self.floats.keys().isdisjoint(node.inputs)
