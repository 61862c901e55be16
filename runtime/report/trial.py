"""Runs a model in some formats beside the float model, and carries on past whatever goes wrong."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import (
    FixtensorError,
    InvalidIndexError,
    InvalidValueError,
    RangeError,
    replace_remedy,
)
from fixtensor.fixedpoint.mantissas.conversion import is_float
from fixtensor.fixedpoint.scalar import Fixed, format_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.support.weights import Weights
from fixtensor.runtime.binding.bound_node import BoundNode, Partial, Value, origin_of
from fixtensor.runtime.binding.discards import undefined
from fixtensor.runtime.binding.feeds import converted_feeds
from fixtensor.runtime.formats import Formats, node_format, subgraph_prefix, within
from fixtensor.runtime.graph import Graph, Node
from fixtensor.runtime.report.measurements import (
    FormatReport,
    NodeReport,
    OutputReport,
    WeightReport,
)
from fixtensor.runtime.report.tally import FLOAT32_EPSILON, Tally, flattened, tally_for
from fixtensor.runtime.rewrites.fusion import FusedGraph
from fixtensor.runtime.running.bound_graph import BoundGraph
from fixtensor.tensor.operands import data, element, model_constant
from fixtensor.tensor.tensor import Tensor

T = TypeVar("T")

# A node's error jumps where it is more than this many times that of its inputs.
JUMP = 8
INPUT = "input"

# What the numbers can cause: an index, too, may be computed from them.
_FAULTS = (ArithmeticError, InvalidIndexError)
_LOAD = ""  # the place of a fault that belongs to no value
_STAND_INS = Arithmetic(overflow="saturate")


class Trial:
    """After an overflow it goes on with saturated values; after any other fault, with floats."""

    def __init__(self, model: FusedGraph, formats: Formats, arithmetic: Arithmetic) -> None:
        self.graph, self.fuse, self._arithmetic = model.graph, model.fuse, arithmetic
        self.formats = formats = replace(formats, fuse=model.patterns)
        self.tallies: dict[str, Tally] = {}
        self._faults: dict[str, str] = {}
        self._overflows = set[str]()
        self._runs, self._complete = True, True
        self.bound_graph = self._leniently(_LOAD, partial(BoundGraph, self.graph, formats))

    def _format_of(self, name: str) -> type[Fixed]:
        return self.bound_graph.value_formats.get(name, self.formats.base)

    def _tally_of(self, name: str) -> Tally:
        if name not in self.tallies:
            self.tallies[name] = tally_for(self._format_of(name))
        return self.tallies[name]

    def _leniently(self, place: str, compute: Callable[[], T], bound: BoundNode | None = None) -> T:
        """Note a fault, and try again with saturation if it was an overflow."""
        try:
            with using(self._arithmetic, overflow="error"):
                return compute()
        except _FAULTS as error:
            self._faults.setdefault(place, _message(error, bound))
            if not isinstance(error, RangeError):
                raise
        self._overflows.add(place)
        self._runs &= self._arithmetic.overflow == "saturate"
        with using(self._arithmetic, overflow="saturate"):
            return compute()

    def add(self, feed: Mapping[str, Any], floats: dict[str, Any]) -> None:
        """Run one batch. `floats` are the float model's values, and are dropped once compared."""
        inputs: dict[str, Value] = {}
        for info in self.bound_graph.inputs:
            alone = {info.name: feed.get(info.name)}
            inputs |= self._leniently(
                info.name, partial(converted_feeds, alone, [info], self.formats)
            )
            self._tally(info.name, inputs[info.name], floats)
        try:
            self.bound_graph.run(inputs, partial(self._observe, floats))
        except (*_FAULTS, InvalidValueError):
            if self._runs:
                raise
            self._complete = False  # an earlier fault left it nothing to go on with

    def _observe(
        self, floats: dict[str, Any], bound: BoundNode, inputs: Sequence[Value]
    ) -> tuple[Value, ...]:
        if not self._is_listed(bound):
            return bound.run(inputs)
        names = bound.node.outputs
        try:
            place = next(filter(None, names), _LOAD)
            results = self._leniently(place, partial(bound.run, inputs), bound)
        except _FAULTS:
            self._runs = False
            has_floats = all(isinstance(floats.get(name), np.ndarray) for name in names if name)
            if not has_floats or self.bound_graph.floats.keys() & names:
                raise
            results = tuple(self._stand_in(name, floats[name]) if name else None for name in names)
        for name, result in zip(names, results, strict=False):
            if name:
                self._tally(name, result, floats)
        return results

    def _is_listed(self, bound: BoundNode) -> bool:
        """Constants and index arithmetic are not computed in the format."""
        return bound.given is None and self.bound_graph.floats.keys().isdisjoint(bound.targets)

    def _stand_in(self, name: str, array: Array) -> Value:
        with using(_STAND_INS):
            if is_float(array.dtype):
                return Tensor(np.nan_to_num(array), self._format_of(name))
            return model_constant(array, self._format_of(name))

    def _tally(self, name: str, value: Value, floats: dict[str, Any]) -> None:
        ours, theirs = flattened(value), flattened(floats.pop(name, None))
        if isinstance(value, Partial) and ours is not None:
            is_kept = ~undefined(value)
            ours = ours[is_kept]
            theirs = theirs[is_kept] if theirs is not None and theirs.shape == value.shape else None
        if ours is not None:
            self._tally_of(name).add(ours, theirs)
            if theirs is not None and any(name == info.name for info in self.bound_graph.outputs):
                self._tally_of(name).count_agreement(ours, theirs)

    def report(self, name: str) -> FormatReport:
        sources = [Node(i.name, INPUT, "", 0, (), (i.name,), {}) for i in self.bound_graph.inputs]
        nodes = [
            *sources,
            *(bound.node for bound in self.bound_graph.nodes if self._is_listed(bound)),
        ]
        listed = {node.name for node in nodes[len(sources) :]}
        return FormatReport(
            dtype=name,
            fuse=self.fuse,
            runs=self._runs,
            complete=self._complete,
            load_fault=self._faults.get(_LOAD),
            nodes=tuple(self._row(node, x) for node in nodes for x in node.outputs if x),
            weights=tuple(self._weights()),
            outputs=tuple(self._output(info.name) for info in self.bound_graph.outputs),
            formats=self.formats,
            other_nodes=tuple(
                row for row in _blank_rows(self.graph, self.formats) if row.name not in listed
            ),
        )

    def _row(self, node: Node, name: str) -> NodeReport:
        tally, fmt = self._tally_of(name), format_of(self._format_of(name))
        peak = tally.peak
        used = None if peak is None else int(peak).bit_length()
        is_fixed = tally.is_fixed and name not in self.bound_graph.floats
        left = fmt.whole_bits - used if is_fixed and used is not None else None
        # No value is expected to be closer than one unit, ours or float32's.
        unit = max(2.0**-fmt.frac_bits, (peak or 0) * FLOAT32_EPSILON)
        inherited = max((self._tally_of(source).error or 0 for source in node.inputs), default=0)
        return NodeReport(
            name=node.name,
            op_type=node.op_type,
            output=name,
            low=None if peak is None else tally.low,
            high=None if peak is None else tally.high,
            bits_used=used,
            bits_left=left,
            error=tally.error,
            jumps=(tally.error or 0) > JUMP * max(inherited, unit),
            # Saturating an earlier value can hide an overflow, but not from the float model.
            overflows=name in self._overflows or (left or 0) < 0,
            fault=self._faults.get(name),
            format=fmt.name,
            weight_bits=self.formats.weight_bits.get(node.name) if node.inputs else None,
        )

    def _output(self, name: str) -> OutputReport:
        tally = self._tally_of(name)
        error = tally.error if self._complete else math.inf
        return OutputReport(name, error, tally.agreeing, tally.compared)

    def _weights(self) -> Iterator[WeightReport]:
        for name, tensor in self.bound_graph.constants.items():
            floats = self.graph.constants.get(name)
            if floats is None or not is_float(floats.dtype):
                continue
            is_finite = element(tensor).infinity_signs(data(tensor)).array == 0
            zeroed = (tensor == 0).raw & (floats != 0)
            infinite = ~is_finite & np.isfinite(floats)
            limit = np.float64(2.0 ** format_of(tensor.dtype).whole_bits)
            overflowing = is_finite & (np.abs(floats) >= limit)
            counts = [int(np.count_nonzero(mask)) for mask in (zeroed, infinite, overflowing)]
            if any(counts):
                yield WeightReport(name, floats.size, *counts)
        for name, weights in short_weights(self.graph, self.bound_graph).items():
            floats = self.graph.constants[name]
            if lost := int(np.count_nonzero(floats) - np.count_nonzero(weights.numerator.array)):
                yield WeightReport(name, floats.size, lost, 0, 0)


def short_weights(graph: Graph, bound_graph: BoundGraph) -> dict[str, Weights]:
    """The file's constants that nodes take with `weight_bits`."""
    return {
        name: weights
        for bound in bound_graph.nodes
        for position, weights in bound.parameters.items()
        if isinstance(weights, Weights) and (name := bound.node.inputs[position]) in graph.constants
    }


def _blank_rows(graph: Graph, formats: Formats, prefix: str = "") -> Iterator[NodeReport]:
    for node in graph.nodes:
        yield NodeReport(
            prefix + node.name,
            node.op_type,
            output=next(filter(None, node.outputs), ""),
            **dict.fromkeys(["low", "high", "bits_used", "bits_left", "error", "fault"]),
            jumps=False,
            overflows=False,
            format=format_of(node_format(formats, node)).name,
            weight_bits=formats.weight_bits.get(node.name),
        )
        for attribute, body in node.subgraphs.items():
            inner = prefix + subgraph_prefix(node, attribute)
            yield from _blank_rows(body, within(formats, node, attribute), inner)


def _message(error: Exception, bound: BoundNode | None) -> str:
    if isinstance(error, FixtensorError):
        replace_remedy(error, "")  # the report's conclusions are the better one
    if bound is None:
        return str(error)
    place, advice = origin_of(error, bound)
    message = str(error) if place == str(bound.node) else f"from {place}: {error}"
    return f"{message}; {advice}" if advice else message
