"""What is known of a graph's values before any run."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from fixtensor.fixedpoint.errors import FixtensorError, located
from fixtensor.fixedpoint.mantissas.conversion import is_float
from fixtensor.fixedpoint.mapped_files import release_pages
from fixtensor.fixedpoint.memo import mark_constant
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.scalar import Fixed, format_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.support.arguments import dtype_of
from fixtensor.runtime.binding.bound_node import BoundNode, Value, moved_inputs
from fixtensor.runtime.binding.precision_warnings import Loss, loss_of
from fixtensor.runtime.binding.value_types import ValueTypes
from fixtensor.runtime.graph import Graph
from fixtensor.tensor.elements.floating import float_element
from fixtensor.tensor.operands import data, model_weights
from fixtensor.tensor.tensor import Tensor

# A result that outgrows its inputs is kept only up to this many elements, which covers attention
# masks. Otherwise a tiny file could fill the memory with values that a run would free one by one.
_LARGEST_KEPT = 2**22


def is_worth_keeping(results: Sequence[Value], inputs: Sequence[Value]) -> bool:
    sizes = (math.prod(value.shape) for value in inputs if isinstance(value, Tensor | Exact))
    if not all(isinstance(result, Tensor) for result in results):
        return False
    largest: int = max((result.size for result in results), default=0)
    return largest <= _LARGEST_KEPT or largest <= sum(sizes)


class Constants:
    """The constants of one graph, within those of the graphs around it.

    Each is rounded only when something asks for it as data, so a parameter need not fit the format.
    Those among `floats` are index arithmetic, and stay as they are.
    """

    def __init__(
        self,
        graph: Graph,
        fixed: type[Fixed],
        types: ValueTypes,
        floats: Collection[str],
        outer: Constants | None,
    ) -> None:
        self._names, self._fixed, self._outer, self.types = graph.own_names, fixed, outer, types
        self._losses: dict[str, Loss | None] = {}
        self.in_file: dict[str, Array] = graph.visible_constants(outer.in_file if outer else {})
        self._arrays = {name: x for name, x in graph.constants.items() if name not in floats}
        self._parameters: dict[str, Exact] = {}
        self.converted: dict[str, Value] = {}
        self.computed: dict[str, Value] = {}
        self.unrounded: dict[str, Value] = {
            name: Tensor(array, float_element(array.dtype, True))
            for name, array in graph.constants.items()
            if name in floats
        }

    def _owner(self, name: str) -> Constants:
        return self if name in self._names or self._outer is None else self._outer._owner(name)

    def __contains__(self, name: str) -> bool:
        owner = self._owner(name)
        return name in owner._arrays or name in owner.computed or name in owner.unrounded

    def __getitem__(self, name: str) -> Value:
        owner = self._owner(name)
        if name in owner.computed:
            return owner.computed[name]
        if name in owner.unrounded:
            return owner.unrounded[name]
        if name not in owner.converted:
            with located(f"constant {name!r}"):
                owner.converted[name] = model_weights(owner._arrays[name], self._fixed)
        return owner.converted[name]

    def loss(self, name: str) -> Loss | None:
        """What rounding has done to a constant that is used as data."""
        owner, floats = self._owner(name), self._floats(name)
        if name not in owner._losses and name in owner.converted and floats is not None:
            owner._losses[name] = loss_of(f"constant {name!r}", floats, format_of(self._fixed))
            release_pages(floats)
        return owner._losses.get(name)

    def _floats(self, name: str) -> Array | None:
        array = self._owner(name)._arrays.get(name)
        return array if array is not None and is_float(array.dtype) else None

    def parameter(self, name: str) -> Exact | None:
        """The unrounded value of a constant that the file gives in floats."""
        if name not in self._parameters and (floats := self._floats(name)) is not None:
            with located(f"constant {name!r}"):
                self._parameters[name] = Exact.of(floats)
            mark_constant(self._parameters[name])
        return self._parameters.get(name)

    def move(self, bound: BoundNode) -> bool:
        """Apply a node to unrounded floats, if it only rearranges them."""
        node, names = bound.node, moved_inputs(bound.node)
        sources = [floats for floats in map(self._floats, names) if floats is not None]
        others = node.inputs[len(names) :]
        if not names or len(sources) < len(names):
            return False
        if bound.operator.moves is Moves.CAST:  # all float types mean the same
            if others:
                is_to_float = self._floats(others[0]) is not None
            else:
                is_to_float = dtype_of(bound.keywords["to"], self._fixed) is self._fixed
            if is_to_float:
                self._arrays[node.outputs[0]] = sources[0]
            return is_to_float
        if not all(name in self for name in others if name):
            return False
        # The operator moves each element's position, so that no float need enter a tensor.
        pool = np.concatenate([source.ravel() for source in sources])
        starts = np.cumsum([0, *(source.size for source in sources)])
        positions = [
            Tensor(start + np.arange(source.size).reshape(source.shape), np.int64)
            for start, source in zip(starts, sources, strict=False)
        ]
        results = bound.run([*positions, *(self[name] if name else None for name in others)])
        for name, result in zip(node.outputs, results, strict=False):
            self._arrays[name] = np.asarray(pool[result.raw])
        return True

    def compute(self, bound: BoundNode, inputs: list[Value]) -> bool:
        """Run a node whose inputs are all constant, and say whether its results are kept."""
        try:
            results = bound.run(inputs)
        except FixtensorError:
            return False  # it is an error only if a run gets there
        if not is_worth_keeping(results, inputs):
            return False
        mark_constant(tuple(map(data, results)))
        named = zip(bound.node.outputs, results, strict=False)
        self.computed.update((name, result) for name, result in named if name)
        return True
