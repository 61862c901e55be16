"""A graph as programs, with an opaque node between one and the next.

What an opaque node returns is known only once it has run, so the stage after it is recorded then.
Most networks have no such node, and are one stage.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fixtensor.engine.executable import Executable
from fixtensor.engine.speculation import Speculation
from fixtensor.fixedpoint.collector import collector_paused
from fixtensor.fixedpoint.formulas.settings import is_portable
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.fixedpoint.program.recording import Recorder
from fixtensor.fixedpoint.program.size_arrays import array_of
from fixtensor.fixedpoint.program.steps import Variable
from fixtensor.fixedpoint.program.text import program_text
from fixtensor.fixedpoint.shapes import DType, Shape
from fixtensor.fixedpoint.sizes.evaluation import evaluator
from fixtensor.runtime.binding.bound_node import BoundNode, Value, Values
from fixtensor.runtime.running.raw_inputs import RawType
from fixtensor.runtime.running.recording import is_symbolic, recorded, type_of
from fixtensor.tensor.dtypes import INT64
from fixtensor.tensor.operands import element, integers
from fixtensor.tensor.tensor import Tensor, wrap

_RECORDINGS_KEPT = 32
_LONGEST_SHAPE = 8

Axis = tuple[Hashable, int]  # of a value; or one of its elements, if it holds sizes


class Nodes(NamedTuple):
    """A graph, as its stages see it."""

    nodes: Sequence[BoundNode]
    constants: Values
    wanted: Sequence[str]
    """The values that a run returns."""
    static: Collection[Hashable]
    """The values that follow from shapes and constants alone."""


class Signature(NamedTuple):
    """All that a recording may depend on, of the values that a stage is given."""

    kinds: list[Hashable]
    sizes: Shape


class SeenSizes:
    """The first size of each axis of a graph's values, and the axes that have had another since.

    Those that began alike get one name, since a stage's inputs mostly share their sizes.
    """

    def __init__(self) -> None:
        self._first: dict[Axis, int] = {}
        self.changed: dict[Axis, str] = {}

    def note(self, key: Hashable, sizes: Shape) -> None:
        for axis, size in enumerate(sizes):
            if (first := self._first.setdefault((key, axis), size)) != size:
                self.changed[key, axis] = f"{first} at first"


class Stage:
    """The nodes from one on, with their recordings. Threads may share it: a race records twice.

    `open_axes` are those whose sizes may change, each with the name that it is declared by, if any.
    An axis is opened, too, once it has been `seen` with two sizes.
    """

    def __init__(
        self,
        graph: Nodes,
        start: int,
        seen: SeenSizes,
        keys: Sequence[Hashable] = (),
        open_axes: Mapping[Axis, str] = {},
    ) -> None:
        self.graph, self.start = graph, start
        self.keys = list(dict.fromkeys([*keys, *_taken_from_earlier(graph, start)]))
        self._static = [key in graph.static for key in self.keys]
        self._open, self.seen = open_axes, seen
        self._recordings: tuple[Recording, ...] = ()

    def signature(self, given: Sequence[Value]) -> Signature:
        kinds: list[Hashable] = [is_portable(), current_limits().elements]
        sizes: list[int] = []
        for value, is_static in zip(given, self._static):  # noqa: B905 (strict takes 100 ns)
            if type(value) is np.ndarray:
                kinds += value.dtype, value.ndim
                sizes += value.shape
            elif is_static and _holds_sizes(value):
                kinds.append(value.shape)
                sizes += value.raw.ravel().tolist()
            elif (kind := type_of(value)) is not None:
                kinds += kind.element, kind.low, len(kind.shape)
                sizes += kind.shape
            else:
                kinds.append(None)
        return Signature(kinds, tuple(sizes))

    def find(self, signature: Signature) -> Recording | None:
        """Return a recording whose guards let these values pass."""
        kinds, sizes = signature
        for recording in (recordings := self._recordings):
            if recording.kinds == kinds and recording.admits(sizes):
                if recording is not recordings[0]:
                    self._put_first(recording)
                return recording
        return None

    def note(self, keys: Iterable[Hashable], values: Iterable[Value]) -> None:
        """Open the axes whose sizes have changed, in any stage that reads them."""
        for key, value in zip(keys, values, strict=False):
            self.seen.note(key, self.sizes_of(key, value))

    def sizes_of(self, key: Hashable, value: Value) -> Shape:
        if key in self.graph.static and _holds_sizes(value):
            return tuple(value.raw.ravel().tolist())
        return value.shape if isinstance(value, RawType) or type_of(value) else ()

    @collector_paused()
    def record(
        self, signature: Signature, given: Sequence[Value], speculation: Speculation
    ) -> Recording:
        """Among the values, a `RawType` stands for an array that the program is to convert."""
        recording = Recording(self, signature.kinds, given, {**self.seen.changed, **self._open})
        recording.executable = Executable(recording.program, speculation, recording.raw)
        self._put_first(recording)
        return recording

    def _put_first(self, recording: Recording) -> None:
        others = (other for other in self._recordings if other is not recording)
        self._recordings = (recording, *others)[:_RECORDINGS_KEPT]


class Recording:
    """The program of a stage's nodes up to the first opaque one, for sizes that pass its guards."""

    executable: Executable

    def __init__(
        self,
        stage: Stage,
        kinds: list[Hashable],
        given: Sequence[Value],
        open_axes: Mapping[Axis, str],
    ) -> None:
        recorder, (nodes, constants, wanted, _) = Recorder(is_for_runs=True), stage.graph
        self.kinds, self.end = kinds, stage.start
        self.knows_inputs = bool(given) and all(kind is not None for kind in kinds)
        """Whether its signature says what each is, so that feeds that match need no conversion."""
        self._positions: dict[Variable, int] = {}
        self.raw: dict[Variable, DType] = {}
        """The storage of each input that is an array."""
        known = {**constants, **dict(self._inputs(recorder, stage, given, open_axes))}
        for node in nodes[stage.start :]:
            if not all(key in known for key in node.sources):
                break
            if (results := recorded(recorder, node, [known[key] for key in node.sources])) is None:
                break
            _name_results(recorder, node, results)
            node.keep(results, known)
            self.end += 1
        self._nodes = nodes[stage.start : self.end]
        self.opaque = nodes[self.end] if self.end < len(nodes) else None

        self.is_whole = not self.opaque and all(type_of(known.get(key)) for key in wanted)
        """Whether its results are just the values that a run returns."""
        converted = (
            key for key, x in zip(stage.keys, given, strict=True) if isinstance(x, RawType)
        )
        made = [
            x
            for x in (*converted, *(x for node in self._nodes for x in node.targets))
            if x in known
        ]
        self.writes = list(wanted) if self.is_whole else [x for x in made if is_symbolic(known[x])]
        self._elements = [element(known[key]) for key in self.writes]
        self._folded = {key: known[key] for key in made if not is_symbolic(known[key])}
        self._frees = [name for node in self._nodes for name in node.frees]
        self.program = recorder.program([integers(known[key]) for key in self.writes])
        self._reads = [self._positions[variable] for variable in self.program.inputs]
        self._are_raw = [x in self.raw for x in self.program.inputs]
        self._takes_all = all(self._are_raw) and self._reads == list(range(len(given)))
        self.admits = evaluator(True, self.program.guards)

    def _inputs(
        self,
        recorder: Recorder,
        stage: Stage,
        given: Sequence[Value],
        open_axes: Mapping[Axis, str],
    ) -> Iterator[tuple[Hashable, Value]]:
        named: dict[tuple[str, int], int] = {}

        def size(axis: Axis, value: int) -> int:
            has_changed = axis in stage.seen.changed
            new: int = recorder.scope.size(value, axis in open_axes, has_changed=has_changed)
            # Sizes of one name must stay equal, or an input would go without its warning.
            first = named.setdefault((name, value), new) if (name := open_axes.get(axis)) else new
            return first if new == first else new

        shapes = [
            tuple(size((key, axis), n) for axis, n in enumerate(stage.sizes_of(key, value)))
            for key, value in zip(stage.keys, given, strict=True)
        ]
        for position, (key, value, shape) in enumerate(zip(stage.keys, given, shapes, strict=True)):
            if isinstance(value, RawType):
                variable, tensor = value._replace(shape=shape).symbolic(recorder, str(key))
                self._positions[variable], self.raw[variable] = position, value.storage
                yield key, tensor
            elif key in stage.graph.static and _holds_sizes(value):
                yield key, wrap(INT64, array_of(shape, value.shape))
            elif kind := type_of(value):
                tensor = kind._replace(shape=shape).symbolic(recorder, str(key))
                self._positions[recorder.variable_of(integers(tensor))] = position
                yield key, tensor

    def __str__(self) -> str:
        lines = [program_text(self.program)] if self._nodes else []
        return "\n".join([*lines, f"{self.opaque.node} is opaque"] if self.opaque else lines)

    def run(self, given: Sequence[Any], sizes: Shape) -> list[Value] | None:
        """Return the values that it `writes`. None if a check has failed, or there is no plan."""
        if not self._takes_all:
            picked = zip(self._reads, self._are_raw, strict=True)
            given = [given[i] if is_raw else integers(given[i]) for i, is_raw in picked]
        results: list[Integers] | None = self.executable.run(given, sizes)
        return None if results is None else list(map(wrap, self._elements, results))

    def keep(self, results: Sequence[Value], values: Values) -> None:
        """Store its results, and drop what no later node needs."""
        for name in self._frees:
            values.pop(name, None)
        values.update(self._folded)
        values.update(zip(self.writes, results, strict=True))


def _taken_from_earlier(graph: Nodes, start: int) -> Iterator[Hashable]:
    """Yield the values that the nodes from `start` read, up to one that is always opaque."""
    made = set[Hashable]()
    for node in graph.nodes[start:]:
        if node.is_opaque:
            return
        yield from (key for key in node.sources if key not in made and key not in graph.constants)
        made.update(node.targets)


def _holds_sizes(value: Value) -> bool:
    is_whole = type(value) is Tensor and element(value) is INT64
    return is_whole and value.ndim <= 1 and value.size <= _LONGEST_SHAPE


def _name_results(recorder: Recorder, node: BoundNode, results: Sequence[Value]) -> None:
    for name, result in zip(node.node.outputs, results, strict=False):
        variable = getattr(integers(result), "variable", None) if is_symbolic(result) else None
        if variable and variable.node == str(node.node):  # and not an input that it passes on
            variable.name = name
