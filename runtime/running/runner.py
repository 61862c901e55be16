"""Runs a graph in two tiers: as operators while it is cold, and as compiled plans once hot."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fixtensor.engine.speculation import Speculation
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.formulas.settings import current_engine
from fixtensor.runtime.binding.bound_node import BoundNode, Value, Values, run_nodes
from fixtensor.runtime.binding.feeds import converted_feeds
from fixtensor.runtime.binding.precision_warnings import InputWatch, has_watched_features
from fixtensor.runtime.formats import Formats
from fixtensor.runtime.graph import ValueInfo, is_symbol
from fixtensor.runtime.running.raw_inputs import given_type
from fixtensor.runtime.running.recording import type_of
from fixtensor.runtime.running.stages import Nodes, Recording, SeenSizes, Signature, Stage
from fixtensor.tensor.tensor import Tensor

# Work is counted in elements that an operator meets. Any graph is hot by its 64th run.
_COMPILING = 1 << 24
_WORK_A_RUN, _WORK_A_NODE, _PLANNING_A_NODE = _COMPILING // 64, 1 << 16, 1 << 19
_USUAL_WIDTH = 512  # of the row of an embedding that an index stands for


class Runner:
    """Threads may share it. It runs in the arithmetic that it was made in."""

    def __init__(
        self, graph: Nodes, inputs: Sequence[ValueInfo], formats: Formats, watch: InputWatch
    ) -> None:
        self._graph, self._inputs, self._formats, self._watch = graph, inputs, formats, watch
        self._names, self._arithmetic = [info.name for info in inputs], current_arithmetic()
        open_axes = {
            (info.name, axis): size if is_symbol(size) else ""
            for info in inputs
            for axis, size in enumerate(info.shape or ())
            if not isinstance(size, int)
        }
        self._seen = SeenSizes()
        self._first = Stage(graph, 0, self._seen, self._names, open_axes)  # type: ignore[arg-type]
        self._stages = {0: self._first}
        self._cold_work = 0
        self._latest: Recording | None = None

    def run_feeds(self, feeds: Mapping[str, Any]) -> list[Value]:
        """Run on a user's inputs. A program converts them if it can, and `_converted` otherwise."""
        is_plain = type(feeds) is dict and len(feeds) == len(self._names)
        given = list(map(feeds.get, self._names)) if is_plain else []
        signature, is_hot = self._first.signature(given), None
        if (recording := self._find(self._first, signature)) is None or not recording.knows_inputs:
            with using(self._arithmetic):
                inputs = self._converted(feeds)
                pairs = zip(given, self._inputs, strict=False)
                types = [
                    given_type(x, inputs[info.name], info, self._formats, self._watch)
                    for x, info in pairs
                ]
                if not given or any(kind is None for kind in types):
                    return self.run(inputs)
                self._first.note(self._names, types)
                if not (is_hot := self._is_hot(given)):
                    return self._finish(self._values(inputs), 0, is_hot)
                recording = self._record(self._first, signature, types)
        if (results := recording.run(given, signature.sizes)) is None:
            with using(self._arithmetic):
                return self.run(self._converted(feeds))
        for name, value in zip(self._names, given):  # noqa: B905 (strict takes 100 ns)
            if (
                type(value) is np.ndarray
                and has_watched_features(value)
                and value.dtype.kind == "f"
            ):
                with using(self._arithmetic):
                    self._watch.look_at_features(name, value)
        if recording.is_whole:
            return results
        recording.keep(results, values := self._values(feeds))
        with using(self._arithmetic):
            return self._finish(values, self._past_opaque(recording, values), is_hot)

    def run(self, inputs: Mapping[str, Value]) -> list[Value]:
        """Run on values that are converted already, in the current arithmetic."""
        return self._finish(self._values(inputs), 0, None)

    def recordings(self, inputs: Mapping[str, Value]) -> Iterator[Recording]:
        """Run the operators, and yield the programs that stand for them at just these sizes."""
        values, start = self._values(inputs), 0
        while True:
            stage = Stage(self._graph, start, SeenSizes())
            yield (recording := Recording(stage, [], [values[key] for key in stage.keys], {}))
            run_nodes(self._graph.nodes[start : (start := recording.end + 1)], values)
            if start >= len(self._graph.nodes):
                return

    def _finish(self, values: Values, start: int, is_hot: bool | None) -> list[Value]:
        """Run the nodes from `start` on. `is_hot` is None until this run has been counted."""
        nodes = self._graph.nodes
        while start < len(nodes) and is_hot is not False:
            stage = self._stages.get(start) or self._stages.setdefault(
                start, Stage(self._graph, start, self._seen)
            )
            signature = stage.signature(given := [values.get(key) for key in stage.keys])
            if (recording := self._find(stage, signature)) is None:
                stage.note(stage.keys, given)
                if not (is_hot := is_hot or self._is_hot(given)):
                    break
                recording = self._record(stage, signature, given)
            if (results := recording.run(given, signature.sizes)) is None:
                self._fall_back(recording, start, values)
                results = [values.get(key) for key in recording.writes]
            recording.keep(results, values)
            start = self._past_opaque(recording, values)
        run_nodes(nodes[start:], values, self._counted)
        return [values[name] for name in self._graph.wanted]

    def _past_opaque(self, recording: Recording, values: Values) -> int:
        """Run the node that ends a recording, and return where the next stage starts.

        Index arithmetic goes on until its floats are used up, or each node would be a stage.
        """
        nodes, static, unheld = self._graph.nodes, self._graph.static, list[str]()
        for position in range(recording.end, len(nodes)):
            node = nodes[position]
            is_arithmetic = unheld and all(name in static for name in node.targets)
            if not (node is recording.opaque or is_arithmetic):
                return position
            run_nodes([node], values)
            names = (x for x in (*unheld, *node.targets) if x in static and x in values)
            unheld = [name for name in names if type_of(values[name]) is None]
        return len(nodes)

    def _counted(self, node: BoundNode, inputs: Sequence[Value]) -> tuple[Value, ...]:
        results = node.run(inputs)
        self._cold_work += sum(x.size for x in results if isinstance(x, Tensor))
        if self._seen.changed:  # so that later stages need not be recorded twice to learn of it
            self._first.note(node.node.outputs, results)
        return results

    def _fall_back(self, recording: Recording, start: int, values: Values) -> None:
        """After a failed check an operator words the error, or a later one discards the element."""
        run_nodes(self._graph.nodes[start : recording.end], values)

    @staticmethod
    def _find(stage: Stage, signature: Signature) -> Recording | None:
        return None if current_engine() == "interpreted" else stage.find(signature)

    def _is_hot(self, given: Sequence[Value]) -> bool:
        """Count a run that has no plan, and say whether such runs have now cost as much as one.

        Its elements are guessed from its inputs, and counted in earnest if it then runs cold. So
        sizes that never come again at most double the time that the operators take.
        """
        if current_engine() != "automatic":
            return current_engine() == "compiled"
        count, elements = len(self._graph.nodes), max(map(_elements_for, given), default=0)
        self._cold_work += _WORK_A_RUN + count * _WORK_A_NODE
        if is_hot := self._cold_work + count * elements >= _COMPILING + count * _PLANNING_A_NODE:
            self._cold_work = 0
        return is_hot

    def _record(self, stage: Stage, signature: Signature, given: Sequence[Value]) -> Recording:
        speculation = self._latest.executable.speculation if self._latest else Speculation()
        self._latest = recording = stage.record(signature, given, speculation)
        return recording

    def _converted(self, feeds: Mapping[str, Any]) -> dict[str, Value]:
        return converted_feeds(feeds, self._inputs, self._formats, self._watch)

    def _values(self, inputs: Mapping[str, Value]) -> Values:
        values = self._graph.constants.copy()
        values.update(inputs.items())
        return values


def _elements_for(value: Value) -> int:
    """Estimate the elements that a node meets, if this is the largest input."""
    size: int = math.prod(getattr(value, "shape", ()))
    is_index = isinstance(dtype := getattr(value, "dtype", None), np.dtype) and dtype == np.int64
    return size * _USUAL_WIDTH if is_index else size
