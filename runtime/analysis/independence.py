"""Proves that a model treats the rows of a batch apart, so that splitting it changes no bit.

One row is run through the graph. Beside it each node is recorded with the number of rows left
open, and its steps show whether rows meet. The recording must need no guard, so that it holds for
any number from 2, and its shapes and sizes must be those of the run where that number is 1.
An operator that no program holds declares a rule for its `rows`, or else ends the proof.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fixtensor.fixedpoint.arithmetic import PRESETS, arithmetic
from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.hints import recorded_in
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.limits import limits
from fixtensor.fixedpoint.program.recording import Recorder
from fixtensor.fixedpoint.program.size_arrays import SizeArray
from fixtensor.fixedpoint.scalar import Fixed, format_of
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.sizes.expressions import substituted
from fixtensor.fixedpoint.sizes.guards import Scope, are_alike, are_open, extent_of
from fixtensor.ops.facts.rows import Call, Rule, Unproven, broadcast, require
from fixtensor.runtime.analysis.row_steps import follow_rows, row_axis
from fixtensor.runtime.binding.bound_node import BoundNode, Value
from fixtensor.runtime.running.bound_graph import BoundGraph
from fixtensor.runtime.running.recording import TensorType, is_symbolic, type_of
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.operands import data
from fixtensor.tensor.tensor import AnyTensor, Tensor

# Other arithmetics join the same elements, but round in ways that need a size, or the values.
_STANDARD = PRESETS["nearest"]
_MOST_ROWS = 1 << 40
# A limit would leave guards. What does not grow with the rows has just met the real one.
_NO_LIMIT = 1 << 400


class _Unguarded(Scope):
    """Refuses any decision that the number of rows could change."""

    def _add(self, *guard: Any) -> None:
        require(not self.has_open_sizes)


class _Follower:
    """An observer of a run on one row, which keeps a symbolic twin of each value that varies."""

    def __init__(self, inputs: Mapping[str, Value], fixed: type[Fixed]) -> None:
        self._recorder, self._fixed = Recorder(), fixed
        self._recorder.scope = _Unguarded(self._recorder)
        self._rows: int = self._recorder.scope.size(2, is_open=True, most=_MOST_ROWS)
        self._twins = {name: self._with_rows(value, 0) for name, value in inputs.items()}
        self.widest = 1

    def __call__(self, node: BoundNode, inputs: Sequence[Value]) -> tuple[Value, ...]:
        results = node.run(inputs)
        varying = {i: self._twins[x] for i, x in enumerate(node.node.inputs) if x in self._twins}
        if not varying:
            return results
        require(not node.subgraphs and all(isinstance(inputs[i], Tensor) for i in varying))
        rule = node.operator.rows
        twins = None if rule else self._recorded(node, inputs, varying, results)
        if twins is None:
            if not (rule or node.operator.is_elementwise):
                raise Unproven
            twins = self._by_rule(rule or broadcast, node, inputs, varying, results)
        for name, twin, result in zip(node.node.outputs, twins, results, strict=False):
            if name:
                self._keep(name, twin, result)
        return results

    def _recorded(
        self,
        node: BoundNode,
        inputs: Sequence[Value],
        varying: Mapping[int, AnyTensor],
        results: Sequence[Value],
    ) -> Sequence[Value] | None:
        """Text, complex numbers and IEEE floats move as the numbers that stand in for them do."""
        if any(map(_is_beyond_programs, (*results, *(inputs[i] for i in varying)))):
            inputs = [self._symbolic(x, x.shape) if _is_beyond_programs(x) else x for x in inputs]
            if "fixed" in node.keywords:
                node = replace(node, keywords={**node.keywords, "fixed": self._fixed})
        node = node.in_arithmetic(_STANDARD)
        with (
            suppress(Exception),  # whatever Python or NumPy raise when a size is no int
            arithmetic(_STANDARD),
            recorded_in(None),
            limits(elements=_NO_LIMIT),
            self._recorder.node(str(node.node)),
        ):
            return node.run([varying.get(i, x) for i, x in enumerate(inputs)])
        return None

    def _by_rule(
        self,
        rule: Rule,
        node: BoundNode,
        inputs: Sequence[Value],
        varying: Mapping[int, AnyTensor],
        results: Sequence[Value],
    ) -> list[AnyTensor]:
        axes = {i: row_axis(twin.shape) for i, twin in varying.items()}
        require(all(inputs[i].shape[axis] == 1 for i, axis in axes.items()))
        places = rule(Call(inputs, node.keywords, axes))
        places = places if isinstance(places, tuple) else (places,) * len(results)
        return list(map(self._with_rows, results, places))

    def _keep(self, name: str, twin: Value, result: Value) -> None:
        """A recording rests on there being several rows, so the run shows whether one differs."""
        require(isinstance(twin, Tensor) and self._for_one_row(twin.shape) == _shape_of(result))
        if are_open(twin.shape):
            self._twins[name], self.widest = twin, max(self.widest, math.prod(_shape_of(result)))
        elif isinstance(sizes := data(twin), SizeArray):
            require(self._for_one_row(tuple(sizes.sizes.flat)) == tuple(result.raw.flat))
            self._twins[name] = twin
        elif not is_symbolic(twin):
            require(twin.identical(result))

    def _for_one_row(self, sizes: Shape) -> tuple[Any, ...]:
        one = dict.fromkeys(self._recorder.scope.values, 1)
        return tuple(substituted(extent_of(size), one) for size in sizes)

    def _with_rows(self, one_row: Value, axis: int) -> AnyTensor:
        shape = list(_shape_of(one_row))
        require(shape[axis] == 1)
        shape[axis] = self._rows
        return self._symbolic(one_row, tuple(shape))

    def _symbolic(self, like: Value, shape: Shape) -> AnyTensor:
        largest = format_of(self._fixed).largest
        kind = type_of(like) or TensorType(element_of(self._fixed), shape, -largest, largest)
        return kind._replace(shape=shape).symbolic(self._recorder, "")

    def conclude(self, outputs: Collection[str]) -> None:
        """Steps that seem dead count too: a NaN in a later row may revive them."""
        follow_rows(self._recorder.steps, self._rows)
        require(all(are_alike(self._twins[name].shape[:1], (self._rows,)) for name in outputs))


def _shape_of(value: Value) -> Shape:
    return value.shape if isinstance(value, Tensor) else (len(value),)


def _is_beyond_programs(value: Value) -> bool:
    return isinstance(value, Tensor) and not isinstance(data(value), Integers)


def row_width(
    graph: BoundGraph, one_row: Mapping[str, Value], names: Collection[str]
) -> int | None:
    """How many elements a row has where it is widest, or None if rows may depend on each other.

    `names` are the inputs whose first axis is split. An arithmetic error in that row is raised.
    """
    try:
        follower = _Follower({name: one_row[name] for name in names}, graph.fixed)
        follower.conclude(graph.run(one_row, follower))
    except FixtensorError as error:
        if isinstance(error, ArithmeticError):
            raise
        return None
    except (Unproven, LookupError, ValueError, ZeroDivisionError):  # also a malformed node
        return None
    return follower.widest
