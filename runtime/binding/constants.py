"""What is known of a graph's values before any run."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from fixtensor.fixedpoint.errors import FixtensorError, located
from fixtensor.fixedpoint.formats import WIDEST, Format
from fixtensor.fixedpoint.formulas.storage import as_float64
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.mantissas.conversion import MASK_MAGNITUDE, is_float
from fixtensor.fixedpoint.mapped_files import release_pages
from fixtensor.fixedpoint.memo import mark_constant
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import odd_times_powers
from fixtensor.fixedpoint.rationals.floats import is_lowest
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.fixedpoint.scalar import Fixed, class_of, format_of
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.ops.facts.factors import Channels
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.support.arguments import dtype_of
from fixtensor.ops.support.weights import Weights, by_channel
from fixtensor.runtime.binding.bound_node import BoundNode, Value, moved_inputs
from fixtensor.runtime.binding.conversions import in_format, is_fixed_tensor
from fixtensor.runtime.binding.precision_warnings import Loss, loss_of
from fixtensor.runtime.binding.value_types import ValueTypes
from fixtensor.runtime.graph import Graph
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.elements.floating import float_element
from fixtensor.tensor.operands import data, integers, model_weights
from fixtensor.tensor.tensor import Tensor, wrap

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
    Those among `floats` are index arithmetic, and stay as they are. `converted` has each in the
    first format that was asked for.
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
        self._copies: dict[tuple[str, type[Fixed]], Value] = {}
        self._weights: dict[Hashable, Weights] = {}
        self.computed: dict[str, Value] = {}
        self.unrounded: dict[str, Value] = {
            name: Tensor(array, float_element(array.dtype, True))
            for name, array in graph.constants.items()
            if name in floats
        }

    def _owner(self, name: str) -> Constants:
        return self if name in self._names or self._outer is None else self._outer._owner(name)

    def __contains__(self, name: object) -> bool:
        owner = self._owner(str(name))
        return name in owner._arrays or name in owner.computed or name in owner.unrounded

    def __getitem__(self, name: str) -> Value:
        return self.value(name, self._fixed)

    def value(self, name: str, fixed: type[Fixed]) -> Value:
        owner = self._owner(name)
        if name in owner.unrounded:
            return owner.unrounded[name]
        if (name, fixed) not in owner._copies:
            with located(f"constant {name!r}"):
                if name in owner.computed:
                    value = in_format(owner.computed[name], fixed)
                    mark_constant(data(value))
                elif self._floats(name) is not None or name not in owner.converted:
                    value = model_weights(owner._arrays[name], fixed)
                    owner.converted.setdefault(name, value)
                else:
                    value = owner.converted[name]
            owner._copies[name, fixed] = value
        return owner._copies[name, fixed]

    def exact_format(self, name: str, working: type[Fixed]) -> type[Fixed] | None:
        """Return one that holds a constant as it is, unless it has a mask or NaN in `working`."""
        if is_fixed_tensor(computed := self._owner(name).computed.get(name)):
            return computed.dtype if np.isfinite(computed.numpy()).all() else None
        if (floats := self._floats(name)) is None:
            return None
        wide = as_float64(as_array(floats))
        peak = float(np.abs(wide).max(initial=0))
        limit = max(2.0 ** min(format_of(working).whole_bits, WIDEST - 2), MASK_MAGNITUDE)
        if not peak < limit or is_lowest(wide, floats.dtype).any():
            return None
        whole_bits = int(peak).bit_length() + 2
        _, exponents = odd_times_powers(wide.ravel())
        frac_bits = min(-int(exponents.min(initial=0)), WIDEST - whole_bits)
        return class_of(Format(frac_bits, frac_bits + whole_bits))

    def weights(self, name: str, channels: Channels, bits: int, *, is_narrow: bool) -> Weights:
        owner, floats = self._owner(name), self._floats(name)
        assert floats is not None, "it has a `float_shape`"
        if (key := (name, channels, bits, is_narrow)) not in owner._weights:
            with located(f"constant {name!r}"):
                owner._weights[key] = by_channel(floats, channels, bits, is_narrow=is_narrow)
        return owner._weights[key]

    def float_shape(self, name: str) -> Shape:
        """Empty, unless it is a constant that the file gives in floats."""
        return getattr(self._floats(name), "shape", ())

    def loss(self, name: str) -> Loss | None:
        """What rounding has done to a constant that is used as data."""
        owner, floats = self._owner(name), self._floats(name)
        if name not in owner._losses and name in owner.converted and floats is not None:
            fmt = format_of(owner.converted[name].dtype)
            owner._losses[name] = loss_of(f"constant {name!r}", floats, fmt)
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
        # The operator moves the floats' bit patterns, so that no float need enter a tensor.
        kind = np.result_type(*sources)
        words = np.dtype(f"i{kind.itemsize}")
        patterns = [
            Integers(x.astype(kind, copy=False).view(words), 8 * kind.itemsize) for x in sources
        ]
        given = [wrap(element_of(words), pattern) for pattern in patterns]
        results = bound.run([*given, *(self[name] if name else None for name in others)])
        for name, result in zip(node.outputs, results, strict=False):
            self._arrays[name] = np.asarray(integers(result).array.astype(words, copy=False)).view(
                kind
            )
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
