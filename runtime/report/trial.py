"""Runs a model in one format beside the float model, and carries on past whatever goes wrong."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import InvalidIndexError, InvalidValueError, RangeError
from fixtensor.fixedpoint.mantissas.conversion import is_float
from fixtensor.fixedpoint.scalar import Fixed, format_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.binding.bound_node import BoundNode, Partial, Value, origin_of
from fixtensor.runtime.binding.discards import undefined
from fixtensor.runtime.binding.feeds import converted_feeds
from fixtensor.runtime.formats import Formats
from fixtensor.runtime.graph import Graph, Node
from fixtensor.runtime.report.measurements import (
    FormatReport,
    NodeReport,
    OutputReport,
    WeightReport,
)
from fixtensor.runtime.report.tally import FLOAT32_EPSILON, Tally, flattened
from fixtensor.runtime.rewrites.fusion import Fused, fused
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

    def __init__(self, graph: Graph, dtype: type[Fixed], arithmetic: Arithmetic, fuse: Fused):
        self._graph = fused(graph, fuse).graph
        self._dtype, self._arithmetic, self._fuse = dtype, arithmetic, fuse
        self._whole_bits = format_of(dtype).whole_bits
        self._tallies = defaultdict[str, Tally](partial(Tally, 2.0**self._whole_bits))
        self._faults: dict[str, str] = {}
        self._overflows = set[str]()
        self._runs, self._complete = True, True
        self._bound_graph = self._leniently(_LOAD, partial(BoundGraph, self._graph, Formats(dtype)))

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
        for info in self._bound_graph.inputs:
            alone = {info.name: feed.get(info.name)}
            inputs |= self._leniently(
                info.name, partial(converted_feeds, alone, [info], Formats(self._dtype))
            )
            self._tally(info.name, inputs[info.name], floats)
        try:
            self._bound_graph.run(inputs, partial(self._observe, floats))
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
            if not has_floats or self._bound_graph.floats.keys() & names:
                raise
            results = tuple(self._stand_in(floats[name]) if name else None for name in names)
        for name, result in zip(names, results, strict=False):
            if name:
                self._tally(name, result, floats)
        return results

    def _is_listed(self, bound: BoundNode) -> bool:
        """Constants and index arithmetic are not computed in the format."""
        return bound.given is None and self._bound_graph.floats.keys().isdisjoint(bound.targets)

    def _stand_in(self, array: Array) -> Value:
        with using(_STAND_INS):
            if is_float(array.dtype):
                return Tensor(np.nan_to_num(array), self._dtype)
            return model_constant(array, self._dtype)

    def _tally(self, name: str, value: Value, floats: dict[str, Any]) -> None:
        ours, theirs = flattened(value), flattened(floats.pop(name, None))
        if isinstance(value, Partial) and ours is not None:
            is_kept = ~undefined(value)
            ours = ours[is_kept]
            theirs = theirs[is_kept] if theirs is not None and theirs.shape == value.shape else None
        if ours is not None:
            self._tallies[name].add(ours, theirs)
            if theirs is not None and any(name == info.name for info in self._bound_graph.outputs):
                self._tallies[name].count_agreement(ours, theirs)

    def report(self) -> FormatReport:
        sources = [Node(i.name, INPUT, "", 0, (), (i.name,), {}) for i in self._bound_graph.inputs]
        nodes = [
            *sources,
            *(bound.node for bound in self._bound_graph.nodes if self._is_listed(bound)),
        ]
        return FormatReport(
            dtype=format_of(self._dtype).name,
            fuse=self._fuse,
            runs=self._runs,
            complete=self._complete,
            load_fault=self._faults.get(_LOAD),
            nodes=tuple(self._row(node, name) for node in nodes for name in node.outputs if name),
            weights=tuple(self._weights()),
            outputs=tuple(self._output(info.name) for info in self._bound_graph.outputs),
        )

    def _row(self, node: Node, name: str) -> NodeReport:
        tally = self._tallies[name]
        peak = tally.peak
        used = None if peak is None else int(peak).bit_length()
        is_fixed = tally.is_fixed and name not in self._bound_graph.floats
        left = self._whole_bits - used if is_fixed and used is not None else None
        # No value is expected to be closer than one unit, ours or float32's.
        unit = max(2.0**-self._dtype.frac_bits, (peak or 0) * FLOAT32_EPSILON)
        inherited = max((self._tallies[source].error or 0 for source in node.inputs), default=0)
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
        )

    def _output(self, name: str) -> OutputReport:
        tally = self._tallies[name]
        error = tally.error if self._complete else math.inf
        return OutputReport(name, error, tally.agreeing, tally.compared)

    def _weights(self) -> Iterator[WeightReport]:
        for name, tensor in self._bound_graph.constants.items():
            floats = self._graph.constants.get(name)
            if floats is None or not is_float(floats.dtype):
                continue
            is_finite = element(tensor).infinity_signs(data(tensor)).array == 0
            zeroed = (tensor == 0).raw & (floats != 0)
            infinite = ~is_finite & np.isfinite(floats)
            overflowing = is_finite & (np.abs(floats) >= np.float64(2.0**self._whole_bits))
            counts = [int(np.count_nonzero(mask)) for mask in (zeroed, infinite, overflowing)]
            if any(counts):
                yield WeightReport(name, floats.size, *counts)


def _message(error: Exception, bound: BoundNode | None) -> str:
    if bound is None:
        return str(error)
    place, advice = origin_of(error, bound)
    message = str(error) if place == str(bound.node) else f"from {place}: {error}"
    return f"{message}; {advice}" if advice else message
