"""Cuts a graph where only some of its sizes change from run to run, as a key-value cache's do.

The nodes that never see those sizes, which hold nearly all the weights, keep their programs. The
rest is alike in every layer, so one new program serves them all. Any cut gives the same bits: a
block's program is chosen by all that it was recorded with.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.execution.executable import History
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import Composite
from fixtensor.fixedpoint.integers.recording import Recorder
from fixtensor.runtime.planning.planned_node import PlannedNode, Value, Values, run_nodes
from fixtensor.runtime.planning.recording import Form, form_of, is_symbolic, recorded
from fixtensor.runtime.planning.stages import Stage, Stages
from fixtensor.tensor.operands import data, element
from fixtensor.tensor.tensor import Tensor

Forms = dict[str, Form | None]

_FEW_ELEMENTS = 64  # as in a shape or a scale; such constants are told apart by their values
_MANY_ELEMENTS = 4096  # as in a layer's weights
_MOST_SURVEYS, _VARIANTS_KEPT = 8, 64


class Blocks:
    """Runs a graph whole, until two runs show where to cut it. Threads may share it."""

    def __init__(self, nodes: Sequence[PlannedNode], constants: Values) -> None:
        self.nodes, self._constants = nodes, constants
        self._history = History(weights=sum(map(_size, constants.values())))
        self._whole = Stages(nodes, constants, self._history)
        self._blocks: list[_Block] = []
        self._last: Forms = {}
        self._surveyed: set[frozenset[str]] = set()

    def run(
        self, inputs: Mapping[str, Value], watch: Callable[[Stage], object] | None = None
    ) -> Values:
        """The values that are left at the end. `watch` is shown the whole graph's stages."""
        if len(inputs) > 1 and not self._blocks and len(self._surveyed) < _MOST_SURVEYS:
            self._consider({name: form_of(value) for name, value in inputs.items()})
        if watch or not self._blocks:
            return self._whole.run(inputs, watch)
        values = self._constants.copy()
        values.update(inputs.items())
        for block in self._blocks:
            block.run(values)
        return values

    def _consider(self, forms: Forms) -> None:
        last, self._last = self._last, forms
        changed = frozenset(name for name, form in forms.items() if last.get(name) != form)
        if 0 < len(changed) < len(forms) and changed not in self._surveyed:
            self._surveyed.add(changed)
            (before, _), (after, folded) = self._survey(last), self._survey(forms)
            is_steady = [a == b for a, b in zip(before, after, strict=False)]
            if len(pieces := list(self._pieces(is_steady))) > 1:
                bodies: dict[Hashable, _Body] = {}
                self._blocks = [
                    _Block(nodes, self._constants, folded, bodies, self._history)
                    for nodes in pieces
                ]
                self._whole = Stages(self.nodes, self._constants, self._history)

    def _survey(self, forms: Forms) -> tuple[list[Hashable], set[Hashable]]:
        """What each node is given, up to an opaque one; and the values that only sizes decide."""
        recorder, seen, folded = Recorder(), [], set[Hashable]()
        known = self._constants.copy()
        known.update((name, form.symbolic(recorder, name)) for name, form in forms.items() if form)
        for node in itertools.takewhile(lambda x: known.keys() >= set(x.sources), self.nodes):
            given = [known[key] for key in node.sources]
            if (results := recorded(recorder, node, given)) is None:
                break
            seen.append(tuple(x.shape if is_symbolic(x) else _identity(x) for x in given))
            node.keep(results, known)
            folded.update(name for name in node.targets if not is_symbolic(known.get(name)))
        return list(seen), folded

    def _pieces(self, is_steady: list[bool]) -> Iterator[Sequence[PlannedNode]]:
        """A run of steady nodes gets a block of its own if it has weights."""

        def has_weights(nodes: Sequence[PlannedNode]) -> bool:
            constants = (self._constants.get(key) for node in nodes for key in node.sources)
            return any(_size(x) >= _MANY_ELEMENTS for x in constants)

        start = end = 0
        for steady, run in itertools.groupby(is_steady):
            first, end = end, end + len(list(run))
            if steady and has_weights(self.nodes[first:end]):
                yield from filter(None, [self.nodes[start:first], self.nodes[first:end]])
                start = end
        yield from filter(None, [self.nodes[start:]])


class _Block:
    def __init__(
        self,
        nodes: Sequence[PlannedNode],
        constants: Values,
        folded: set[Hashable],
        bodies: dict[Hashable, _Body],
        history: History,
    ) -> None:
        self.nodes, freed = nodes, {name for node in nodes for name in node.frees}
        made = dict.fromkeys(name for node in nodes for name in node.targets)
        taken = dict.fromkeys(key for node in nodes for key in node.sources if key not in made)
        self.constants = {key: constants[key] for key in taken if key in constants}
        self.reads: list[Any] = [key for key in taken if key not in constants]
        self.writes = [name for name in made if name not in freed]
        self.folded = [key in folded for key in self.reads]
        self._frees = [key for key in self.reads if key in freed]

        numbers = {key: number for number, key in enumerate([*self.reads, *made])}
        structure = tuple(
            (
                id(node if node.subgraphs else node.operator),
                type(node.function),
                _identity(tuple(node.keywords.items())),
                tuple(
                    numbers[x] if x in numbers else _identity(constants[x]) for x in node.sources
                ),
                tuple(name and (name in freed) for name in node.node.outputs),
            )
            for node in nodes
        )
        self._body = bodies.setdefault((structure, *self.folded), _Body(self, history))
        self._body.users += 1

    def run(self, values: Values) -> None:
        if (results := self._body.run([values[key] for key in self.reads])) is None:
            run_nodes(self.nodes, values)  # so that an error names this block's own node
            return
        for key in self._frees:
            del values[key]
        values.update(zip(self.writes, results, strict=True))


class _Body:
    """The programs of like blocks, recorded under the names of the first."""

    def __init__(self, first: _Block, history: History) -> None:
        self._first, self._history, self.users = first, history, 0
        self._variants: dict[Hashable, Stages] = {}

    def run(self, given: list[Value]) -> list[Value] | None:
        """None if anything fails, or has an element that failed."""
        first, inputs, sizes = self._first, dict[str, Value](), dict[Hashable, Value]()
        for key, is_folded, value in zip(first.reads, first.folded, given, strict=True):
            if type(value) is not Tensor:
                return None
            (sizes if is_folded and value.size <= _FEW_ELEMENTS else inputs)[key] = value
        variant = tuple([(key, _identity(value)) for key, value in sizes.items()])
        if (stages := self._variants.get(variant)) is None:
            if len(self._variants) >= _VARIANTS_KEPT:
                self._variants.clear()
            stages = Stages(first.nodes, first.constants | sizes, self._history, self.users)
            self._variants[variant] = stages
        try:
            values = stages.run(inputs)
        except FixtensorError:
            return None
        results = [values[name] for name in first.writes]
        return results if all(type(result) is Tensor for result in results) else None


def _size(value: Value) -> int:
    return math.prod(getattr(value, "shape", ()))


def _identity(value: Any) -> Hashable:
    """Equal only for equal values, for as long as those are alive. Large ones go by address."""
    if isinstance(value, Tensor):
        return element(value), _identity(data(value))
    if isinstance(value, Integers | np.ndarray) and math.prod(value.shape) <= _FEW_ELEMENTS:
        array = value.array if isinstance(value, Integers) else value
        content = repr(array.tolist()) if array.dtype.hasobject else array.tobytes()
        return array.shape, array.dtype, content
    if isinstance(value, tuple | list | Composite):
        parts = value.parts() if isinstance(value, Composite) else value
        return type(value).__name__, *map(_identity, parts)
    return repr(value) if isinstance(value, int | float | str | bytes | None) else ("at", id(value))
