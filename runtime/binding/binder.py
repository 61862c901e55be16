"""Gives each node of a graph its operator, formats and constants, in the current arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError, located
from fixtensor.fixedpoint.rationals.floats import layout_of
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.fixedpoint.shapes import DType
from fixtensor.runtime.binding.advice import format_advice
from fixtensor.runtime.binding.bound_node import (
    BoundNode,
    Values,
    moved_inputs,
    operator_of,
    parameter_inputs,
)
from fixtensor.runtime.binding.constants import Constants
from fixtensor.runtime.binding.discards import with_discards
from fixtensor.runtime.binding.index_arithmetic import with_index_floats
from fixtensor.runtime.binding.nan_guards import NanGuards
from fixtensor.runtime.binding.node_formats import Entry, NodeFormats
from fixtensor.runtime.binding.precision_warnings import (
    Loss,
    constant_losses,
    with_zeros_named,
)
from fixtensor.runtime.binding.value_types import ValueTypes
from fixtensor.runtime.formats import Formats, input_format, within
from fixtensor.runtime.graph import Graph, Node
from fixtensor.runtime.rewrites.fusion import fusing_advice
from fixtensor.tensor.elements.floating import float_element


class Subgraph(NamedTuple):
    """All that it takes to bind a node's subgraph."""

    graph: Graph
    formats: Formats
    outer: Constants
    given: Mapping[str, type[Fixed]]
    """The formats of its inputs, and of the values that it takes from outside."""
    outer_names: tuple[str, ...]
    fixed: type[Fixed]
    """The format in which its node computes."""


# Binds a subgraph. It returns the maker of its function, and the losses within it.
SubgraphBinder: TypeAlias = Callable[[Subgraph], tuple[Callable[..., Any], set[Loss]]]


class Binder:
    """Binds a graph as it is made. `start` then has the values with which each run starts."""

    def __init__(
        self,
        graph: Graph,
        formats: Formats,
        outer: Constants | None,
        given: Mapping[str, type[Fixed]],
        bind_subgraph: SubgraphBinder,
    ) -> None:
        self._formats, self._bind_subgraph = formats, bind_subgraph
        self._outputs = [output.name for output in graph.outputs]
        self.types = ValueTypes(graph, outer.types if outer else None)
        self.floats: dict[str, DType] = {}
        is_orion = current_arithmetic().recipes == "orion"  # it has no floats, and panics at once
        if not is_orion:
            graph, self.floats = with_index_floats(graph, self.types)
        self._known = known = Constants(graph, formats.base, self.types, self.floats, outer)
        held = {info.name: input_format(formats, info.name) for info in graph.inputs}
        self._node_formats = NodeFormats(formats, known, {**held, **given})
        self.value_formats, self.constants = self._node_formats.held, known.converted
        self.start: Values = {"": None}
        self.losses = set[Loss]()

        self._take_constant_outputs()  # before a reader asks for one in another format
        guards = NanGuards(graph, known.in_file)
        nodes = list(self._bound_nodes(graph, guards))
        self._take_constant_outputs()

        judged = () if formats.exact_factors else graph.reads  # no factor can magnify a loss then
        losses = {name: loss for name in judged if (loss := known.loss(name))}
        self.losses |= constant_losses(nodes, losses)
        nodes = list(with_zeros_named(nodes, losses))
        nodes = nodes if is_orion else with_discards(nodes, self._outputs)
        self.nodes = guards.amended(list(self._finished(nodes)))
        needed = {key for bound in self.nodes if not bound.is_constant for key in bound.sources}
        for name in known.computed.keys() - needed - set(self._outputs):
            self.start.pop(name, None)  # a run with an observer computes it again

    def _take_constant_outputs(self) -> None:
        for name in (name for name in self._outputs if name in self._known):
            fixed = self.value_formats.get(name, self._formats.base)
            self.start.setdefault(name, self._known.value(name, fixed))

    def _bound_nodes(self, graph: Graph, guards: NanGuards) -> Iterator[BoundNode]:
        unrounded = _parameter_sources(graph, self._formats)
        fusing, on_formats = fusing_advice(graph, self._known.in_file), format_advice(self._formats)
        for node in graph.nodes:
            has_floats = not self.types.without_floats.issuperset(node.reads)
            with located(str(node)):
                entry = self._node_formats.entry(node)
                bound = self._bound(node, entry, fusing.get(node.name, ""), on_formats * has_floats)
                is_given = not node.inputs and node.op_type == "Constant"
                if is_given or (unrounded.intersection(node.outputs) and self._known.move(bound)):
                    bound = replace(bound, is_constant=True, given=())
                else:
                    bound = self._with_constants(bound, entry)
                    bound = bound if node in guards else self._folded(bound)
            yield bound

    def _bound(self, node: Node, entry: Entry, advice: str, on_formats: str) -> BoundNode:
        operator, conversions = operator_of(node), entry.conversions
        function = operator.bound(current_arithmetic())
        found = {i: self._known.parameter(name) for i, name in parameter_inputs(node).items()}
        bound = BoundNode(
            node,
            operator,
            conversions.around(function) if conversions else function,
            self._keywords(node, entry),
            {i: value for i, value in (found | entry.weights).items() if value is not None},
            conversions=conversions,
            advice=advice,
            format_advice=on_formats,
        )
        return self._with_subgraphs(bound, entry.working) if node.subgraphs else bound

    def _with_subgraphs(self, bound: BoundNode, working: type[Fixed]) -> BoundNode:
        node, subgraphs, taken = bound.node, {}, list[str]()
        for key, graph in node.subgraphs.items():
            names = tuple(name for name in graph.outer_names if name not in self._known)
            given = {info.name: working for info in graph.inputs}
            given |= {name: self.value_formats[name] for name in names}
            formats = within(self._formats, node, key)
            subgraph = Subgraph(graph, formats, self._known, given, names, working)
            subgraphs[key], losses = self._bind_subgraph(subgraph)
            self.losses |= losses
            taken += names
        outer = tuple(dict.fromkeys(taken))
        node = replace(node, inputs=node.inputs + outer)
        return replace(bound, node=node, subgraphs=subgraphs, outer_names=outer, is_opaque=True)

    def _keywords(self, node: Node, entry: Entry) -> dict[str, Any]:
        operator, types = operator_of(node), self.types
        supplied: dict[str, Any] = {"outputs": len(node.outputs), "fixed": entry.working}
        supplied["is_wanted"] = tuple(map(bool, node.outputs))
        for name in types.floats.keys() & node.inputs[:1]:
            supplied["declared"] = types.floats[name]
        if entry.conversions and entry.conversions.significands:
            supplied["significand"] = layout_of(supplied.get("declared", np.float32)).nmant + 1
        for name in self.floats.keys() & node.outputs:
            supplied["fixed"] = float_element(self.floats[name], True)
        if operator.takes_coarser and not (entry.conversions and entry.conversions.converted.start):
            del supplied["fixed"]  # it is that of the inputs, and other tools' recipes lack it
        wanted = operator.signature.parameters
        keywords = {**node.attributes, **{k: v for k, v in supplied.items() if k in wanted}}
        try:
            operator.signature.bind(*node.inputs, **keywords)
        except TypeError as error:
            raise InvalidValueError(f"its inputs and attributes do not fit: {error}") from None
        return keywords

    def _with_constants(self, bound: BoundNode, entry: Entry) -> BoundNode:
        """Have a node's constant inputs ready for each run."""
        known, copies = self._known, dict[int, Hashable]()
        for position, (key, name) in enumerate(zip(bound.sources, bound.node.inputs, strict=True)):
            if position in bound.parameters:
                value = bound.parameters[position]
            elif position in entry.constants:
                value = known.value(name, entry.constants[position])
            else:
                continue
            first = known.computed.get(name, known.converted.get(name)) if key == name else None
            if self.start.setdefault(key, value if first is None else first) is not value:
                copies[position] = key = name, id(value)
                self.start[key] = value
        return replace(bound, copies=copies) if copies else bound

    def _folded(self, bound: BoundNode) -> BoundNode:
        """Run a node now, if it reads constants alone."""
        if bound.subgraphs or not all(key in self.start for key in bound.sources):
            return bound
        inputs = [self.start[key] for key in bound.sources]
        return replace(bound, is_constant=self._known.compute(bound, inputs))

    def _finished(self, nodes: list[BoundNode]) -> Iterator[BoundNode]:
        """Fill in what depends on later nodes."""
        kept, constants = {"", *self._outputs}, self._known.converted | self._known.unrounded
        last_use = {
            name: bound for bound in nodes for name in bound.node.outputs + bound.node.inputs
        }
        for bound in nodes:
            names = dict.fromkeys(bound.node.inputs + bound.node.outputs)
            frees = tuple(name for name in names if name not in kept and last_use[name] is bound)
            given = None
            if bound.given is not None:
                given = tuple(map(constants.get, bound.node.outputs))
                for name in bound.node.inputs:
                    self.start.setdefault(name, constants.get(name))
            yield replace(bound, frees=frees, given=given)


def _parameter_sources(graph: Graph, formats: Formats) -> set[str]:
    """The values that may enter a node unrounded, as they are or after being moved."""
    names = set[str]()
    for node in reversed(graph.nodes):
        names.update(parameter_inputs(node).values())
        factors = operator_of(node).factors
        is_named = formats.exact_factors or node.name in formats.weight_bits
        if factors and is_named:
            names.update(x for i, x in enumerate(node.inputs) if i in factors.positions)
        elif factors and factors.can_narrow and current_arithmetic().products == "narrow":
            names.update(x for i, x in enumerate(node.inputs) if i == factors.positions[0])
        for key, subgraph in node.subgraphs.items():
            inner = _parameter_sources(subgraph, within(formats, node, key))
            names.update(inner.intersection(subgraph.outer_names))
        if names.intersection(node.outputs):
            names.update(moved_inputs(node))
    return names
