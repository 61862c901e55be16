"""A graph that is ready to run: operators found, weights converted."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fixtensor.fixedpoint import hints
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError, located
from fixtensor.fixedpoint.rationals.floats import layout_of
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.fixedpoint.shapes import DType
from fixtensor.ops.support.weights import Weights
from fixtensor.runtime.binding.advice import format_advice
from fixtensor.runtime.binding.bound_node import (
    BoundNode,
    Observer,
    Partial,
    Value,
    Values,
    moved_inputs,
    operator_of,
    parameter_inputs,
    run_nodes,
)
from fixtensor.runtime.binding.constants import Constants
from fixtensor.runtime.binding.conversions import rescaled
from fixtensor.runtime.binding.discards import with_discards
from fixtensor.runtime.binding.feeds import declared_element
from fixtensor.runtime.binding.index_arithmetic import is_index_float, with_index_floats
from fixtensor.runtime.binding.nan_guards import NanGuards
from fixtensor.runtime.binding.node_formats import Entry, NodeFormats
from fixtensor.runtime.binding.precision_warnings import (
    InputWatch,
    Loss,
    LossWarner,
    constant_losses,
    with_zeros_named,
)
from fixtensor.runtime.binding.value_types import ValueTypes
from fixtensor.runtime.formats import Formats, input_format, within
from fixtensor.runtime.graph import Graph, Node
from fixtensor.runtime.rewrites.fusion import fusing_advice
from fixtensor.runtime.running.intermediates import WATCHER, Watcher, keeping, watched
from fixtensor.runtime.running.runner import Runner
from fixtensor.runtime.running.stages import Nodes
from fixtensor.tensor.elements.floating import float_element
from fixtensor.tensor.tensor import Tensor

_SELECTIONS_KEPT = 8


class BoundGraph:
    """A graph, bound to formats and to the current arithmetic. Threads can share it.

    `constants` holds the file's numbers that are used as data, each in its first reader's format.
    A subgraph is given the constants of the graph around it, and the formats of the values that it
    takes from there. `floats` are the values that are index arithmetic, and `losses` the constants
    to warn of.
    """

    def __init__(
        self,
        graph: Graph,
        formats: Formats,
        outer: Constants | None = None,
        given: Mapping[str, type[Fixed]] = {},
        watch: InputWatch | None = None,
    ) -> None:
        self.inputs, self.outputs, self.formats = graph.inputs, graph.outputs, formats
        self.fixed = fixed = formats.base
        types = ValueTypes(graph, outer.types if outer else None)
        self.floats: dict[str, DType] = {}
        is_orion = current_arithmetic().recipes == "orion"  # it has no floats, and panics at once
        if not is_orion:
            graph, self.floats = with_index_floats(graph, types)
        known = Constants(graph, fixed, types, self.floats, outer)
        self.losses, self.input_watch = set[Loss](), watch or LossWarner(formats)
        unrounded = _parameter_sources(graph, formats)
        advice = fusing_advice(graph, known.in_file)
        held = {info.name: input_format(formats, info.name) for info in graph.inputs}
        node_formats = NodeFormats(formats, known, {**held, **given})
        self._start: Values = {"": None}
        # Before any reader asks, so that an output that is a constant has the base format.
        self._start.update((x.name, known[x.name]) for x in graph.outputs if x.name in known)
        nodes, guards = [], NanGuards(graph, known.in_file)
        for node in graph.nodes:
            with located(str(node)):
                entry = node_formats.entry(node)
                bound = self._bind(node, known, entry, node_formats.held)
                bound = replace(bound, advice=advice.get(node.name, ""))
                if not types.without_floats.issuperset(node.reads):
                    bound = replace(bound, format_advice=format_advice(formats))
                is_given = not node.inputs and node.op_type == "Constant"
                if is_given or (unrounded.intersection(node.outputs) and known.move(bound)):
                    bound = replace(bound, is_constant=True, given=())
                else:
                    bound = self._with_constants(bound, known, entry)
                    bound = bound if node in guards else self._folded(bound, known)
            nodes.append(bound)
        self.value_formats = held = node_formats.held
        """The format of each input and result, if it holds fixed-point numbers."""
        for name in (output.name for output in graph.outputs if output.name in known):
            self._start.setdefault(name, known.value(name, held.get(name, fixed)))
        self.constants = known.converted

        judged = () if formats.exact_factors else graph.reads  # no factor can magnify a loss then
        losses = {name: loss for name in judged if (loss := known.loss(name))}
        self.losses |= constant_losses(nodes, losses)
        nodes = list(with_zeros_named(nodes, losses))
        if not is_orion:
            nodes = with_discards(nodes, [output.name for output in self.outputs])
        self.nodes = guards.amended(list(self._finished(nodes, known.converted | known.unrounded)))
        varying = [bound for bound in self.nodes if not bound.is_constant]
        needed = {key for bound in varying for key in bound.sources}
        for name in known.computed.keys() - needed - {output.name for output in self.outputs}:
            self._start.pop(name, None)  # a run with an observer computes it again
        self._varying, self._static = varying, types.static
        self._output_names = [output.name for output in self.outputs]
        self.runner = self._runner(varying, self._start, self._output_names)
        self._keeping: dict[frozenset[str], Runner] = {}

    def _runner(self, nodes: list[BoundNode], constants: Values, wanted: list[str]) -> Runner:
        graph = Nodes(nodes, constants, wanted, self._static)
        return Runner(graph, self.inputs, self.formats, self.input_watch)

    def _bind(
        self, node: Node, known: Constants, entry: Entry, held: Mapping[str, type[Fixed]]
    ) -> BoundNode:
        operator, conversions = operator_of(node), entry.conversions
        function = operator.bound(current_arithmetic())
        function = conversions.around(function) if conversions else function
        keywords = self._keywords(node, known.types, entry)
        found = {i: known.parameter(name) for i, name in parameter_inputs(node).items()}
        parameters = {i: value for i, value in (found | entry.weights).items() if value is not None}
        bound = BoundNode(node, operator, function, keywords, parameters, conversions=conversions)
        if not node.subgraphs:
            return bound
        subgraphs, taken = {}, list[str]()
        for key, graph in node.subgraphs.items():
            names = tuple(name for name in graph.outer_names if name not in known)
            given = {info.name: entry.working for info in graph.inputs} | {
                x: held[x] for x in names
            }
            bound_graph = BoundGraph(graph, within(self.formats, node, key), known, given)
            subgraphs[key] = functools.partial(Body, bound_graph, names, entry.working)
            self.losses |= bound_graph.losses
            taken += names
        outer = tuple(dict.fromkeys(taken))
        node = replace(node, inputs=node.inputs + outer)
        return replace(bound, node=node, subgraphs=subgraphs, outer_names=outer, is_opaque=True)

    def _keywords(self, node: Node, types: ValueTypes, entry: Entry) -> dict[str, Any]:
        operator = operator_of(node)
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

    def _with_constants(self, bound: BoundNode, known: Constants, entry: Entry) -> BoundNode:
        """Have a node's constant inputs ready for each run."""
        copies: dict[int, Hashable] = {}
        for position, (key, name) in enumerate(zip(bound.sources, bound.node.inputs, strict=True)):
            if position in bound.parameters:
                value = bound.parameters[position]
            elif position in entry.constants:
                value = known.value(name, entry.constants[position])
            else:
                continue
            first = known.computed.get(name, known.converted.get(name)) if key == name else None
            if self._start.setdefault(key, value if first is None else first) is not value:
                copies[position] = key = name, id(value)
                self._start[key] = value
        return replace(bound, copies=copies) if copies else bound

    def _folded(self, bound: BoundNode, known: Constants) -> BoundNode:
        """Run a node now, if it reads constants alone."""
        if bound.subgraphs or not all(key in self._start for key in bound.sources):
            return bound
        inputs = [self._start[key] for key in bound.sources]
        return replace(bound, is_constant=known.compute(bound, inputs))

    def _finished(
        self, nodes: list[BoundNode], constants: Mapping[str, Value]
    ) -> Iterator[BoundNode]:
        """Fill in what depends on later nodes."""
        kept = {"", *(output.name for output in self.outputs)}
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
                    self._start.setdefault(name, constants.get(name))
            yield replace(bound, frees=frees, given=given)

    def run(
        self, inputs: Mapping[str, Value], observer: Observer | None = None
    ) -> dict[str, Value]:
        """An observer sees every node of this graph, though not those within its subgraphs."""
        if observer is None and not hints.are_wanted():
            return dict(zip(self._output_names, self.runner.run(inputs), strict=True))
        values = self._first_values(inputs)
        run_nodes(self.nodes if observer else self._varying, values, observer or BoundNode.run)
        return {name: values[name] for name in self._output_names}

    def run_keeping(self, feeds: Mapping[str, Any], names: frozenset[str]) -> dict[str, Value]:
        """Run on a user's inputs, and return these values, which may be any nodes' results."""
        runner = self._keeping.get(names) or self._runner_keeping(names)
        others = [entry for entry in self._keeping.items() if entry[0] != names]
        self._keeping = dict([*others, (names, runner)][-_SELECTIONS_KEPT:])
        return dict(zip(sorted(names), map(self.shown, runner.run_feeds(feeds)), strict=True))

    def shown(self, value: Value) -> Value:
        """A node's result as users see it: index arithmetic too is in the format."""
        if not is_index_float(value):
            return Tensor(value) if isinstance(value, Partial) else value
        with using(overflow="saturate"):
            return Tensor(value.numpy(), self.fixed)

    def taken_constants(self, bound: BoundNode) -> dict[str, Value]:
        """The rounded constants of the file that a node reads, in the forms that it takes."""
        found = enumerate(zip(bound.node.inputs, map(self._start.get, bound.sources), strict=False))
        return {
            name: value
            for i, (name, value) in found
            if isinstance(value, Weights) or (name in self.constants and i not in bound.parameters)
        }

    def _runner_keeping(self, names: frozenset[str]) -> Runner:
        start = self._start.copy()
        folded = [bound for bound in self.nodes if bound.is_constant]
        if any(names.intersection(bound.targets) for bound in folded):
            run_nodes(keeping(folded, names), values := start.copy())
            start.update((name, values[name]) for name in names if name in values)
        return self._runner(keeping(self._varying, names), start, sorted(names))

    def run_watched(self, inputs: Mapping[str, Value], watcher: Watcher) -> dict[str, Value]:
        """Run, and show the results of all nodes but those that were computed at load."""
        results = self._watched_runner.run({**inputs, WATCHER: watcher})
        return dict(zip(self._output_names, results, strict=True))

    @functools.cached_property
    def _watched_runner(self) -> Runner:
        return self._runner(list(watched(self._varying)), self._start, self._output_names)

    def node_by_node(
        self, inputs: Mapping[str, Value], observer: Observer
    ) -> Iterator[Callable[[], None]]:
        """An observed run as one call for each node, to be made in order."""
        values = self._first_values(inputs)
        for bound in self.nodes:
            yield functools.partial(run_nodes, [bound], values, observer)

    def _first_values(self, inputs: Mapping[str, Value]) -> Values:
        values = self._start.copy()
        values.update(inputs.items())
        return values


@dataclass(frozen=True)
class Body:
    """A subgraph, as the function that If, Loop and the like call."""

    bound_graph: BoundGraph
    outer_names: tuple[str, ...]
    fixed: type[Fixed]
    """The format in which its node computes."""
    scope: Mapping[str, Value]

    def __call__(self, *inputs: Value) -> tuple[Value, ...]:
        names = [info.name for info in self.bound_graph.inputs]
        if len(inputs) != len(names):
            raise InvalidValueError(f"its subgraph takes {len(names)} inputs, not {len(inputs)}")
        values = {name: self.scope[name] for name in self.outer_names}
        outputs = self.bound_graph.run(values | dict(zip(names, inputs, strict=True)))
        return tuple(rescaled(outputs[info.name], self.fixed) for info in self.bound_graph.outputs)

    def empty_stacks(self) -> tuple[Value, ...]:
        """A stack of no outputs, for each as the file declares it; an unknown size is 0."""
        stacks = []
        for info in self.bound_graph.outputs:
            kind = declared_element(info.type, self.fixed)
            shape = [size if isinstance(size, int) else 0 for size in info.shape or ()]
            stacks.append(Tensor(np.zeros((0, *shape), np.int8), kind or self.fixed))
        return tuple(stacks)


def _parameter_sources(graph: Graph, formats: Formats) -> set[str]:
    """The values that may enter a node unrounded, as they are or after being moved."""
    names = set[str]()
    for node in reversed(graph.nodes):
        names.update(parameter_inputs(node).values())
        factors = operator_of(node).factors
        if factors and (formats.exact_factors or node.name in formats.weight_bits):
            names.update(x for i, x in enumerate(node.inputs) if i in factors.positions)
        for key, subgraph in node.subgraphs.items():
            inner = _parameter_sources(subgraph, within(formats, node, key))
            names.update(inner.intersection(subgraph.outer_names))
        if names.intersection(node.outputs):
            names.update(moved_inputs(node))
    return names
