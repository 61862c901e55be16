"""A graph that is ready to run: operators found, weights converted."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fixtensor.fixedpoint import hints
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.ops.support.weights import Weights
from fixtensor.runtime.binding.binder import Binder, Subgraph
from fixtensor.runtime.binding.bound_node import (
    BoundNode,
    Observer,
    Partial,
    Value,
    Values,
    run_nodes,
)
from fixtensor.runtime.binding.constants import Constants
from fixtensor.runtime.binding.conversions import rescaled
from fixtensor.runtime.binding.feeds import declared_element
from fixtensor.runtime.binding.index_arithmetic import is_index_float
from fixtensor.runtime.binding.precision_warnings import (
    InputWatch,
    Loss,
    LossWarner,
)
from fixtensor.runtime.formats import Formats
from fixtensor.runtime.graph import Graph
from fixtensor.runtime.running.intermediates import WATCHER, Watcher, keeping, watched
from fixtensor.runtime.running.runner import Runner
from fixtensor.runtime.running.stages import Nodes
from fixtensor.tensor.tensor import Tensor

_SELECTIONS_KEPT = 8


class BoundGraph:
    """A graph, bound to formats and to the current arithmetic. Threads can share it.

    `constants` holds the file's numbers that are used as data, each in its first reader's format.
    `value_formats` has the format of each input and result, `floats` the values that are index
    arithmetic, and `losses` the constants to warn of. A subgraph is given the constants of the
    graph around it, and the formats of the values that it takes from there.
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
        self.fixed, self.input_watch = formats.base, watch or LossWarner(formats)
        binder = Binder(graph, formats, outer, given, _bound_subgraph)
        self.nodes, self.constants, self.floats = binder.nodes, binder.constants, binder.floats
        self.losses, self.value_formats = binder.losses, binder.value_formats
        self._start, self._static = binder.start, {*binder.types.static, *binder.floats}
        self._varying = [bound for bound in self.nodes if not bound.is_constant]
        self._output_names = [output.name for output in self.outputs]
        self.runner = self._runner(self._varying, self._start, self._output_names)
        self._keeping: dict[frozenset[str], Runner] = {}

    def _runner(self, nodes: list[BoundNode], constants: Values, wanted: list[str]) -> Runner:
        graph = Nodes(nodes, constants, wanted, self._static)
        return Runner(graph, self.inputs, self.formats, self.input_watch)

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


def _bound_subgraph(subgraph: Subgraph) -> tuple[Callable[..., Body], set[Loss]]:
    graph, formats, outer, given, outer_names, fixed = subgraph
    bound_graph = BoundGraph(graph, formats, outer, given)
    return functools.partial(Body, bound_graph, outer_names, fixed), bound_graph.losses
