"""Finds the format in which each node of a graph computes, and how its constants enter."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.rationals.floats import layout_of
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.ops.facts.factors import Channels
from fixtensor.ops.registry import NUMPY_DOMAIN
from fixtensor.ops.support.weights import NARROW_BITS, Weights, is_large
from fixtensor.runtime.binding.bound_node import operator_of
from fixtensor.runtime.binding.constants import Constants
from fixtensor.runtime.binding.conversions import Conversions
from fixtensor.runtime.formats import Formats, node_format, working_format
from fixtensor.runtime.graph import Node


class Entry(NamedTuple):
    """How a node takes its inputs."""

    working: type[Fixed]
    conversions: Conversions | None
    """None where there is nothing to convert."""
    weights: dict[int, Weights]
    constants: dict[int, type[Fixed]]
    """The format of each constant input."""


def constant_factors(node: Node, constants: Container[str]) -> list[int]:
    """The positions of a node's constant factors. If it reads nothing else, the last is data."""
    if not (factors := operator_of(node).factors):
        return []
    inputs = node.inputs
    found = [i for i in factors.positions if i < len(inputs) and inputs[i] in constants]
    return found[: sum(map(bool, inputs)) - 1]


def weight_channels(node: Node, shapes: Mapping[int, Shape]) -> dict[int, Channels]:
    """Find the factors, among those of these shapes, that `weight_bits` would round."""
    if not (factors := operator_of(node).factors):
        return {}
    found = {i: factors.channels(i, x, node.attributes) for i, x in shapes.items() if x and all(x)}
    weights = {i: channels for i, channels in found.items() if channels}
    return {i: x for i, x in weights.items() if is_large(shapes[i], x)} or weights


class NodeFormats:
    """Is shown a graph's nodes in order. `held` has the format of each value but the constants."""

    def __init__(
        self, formats: Formats, known: Constants, given: Mapping[str, type[Fixed]]
    ) -> None:
        self._formats, self._known, self.held = formats, known, dict(given)
        self._as_floats = set(formats.as_floats)
        self._float_inputs = self._as_floats.intersection(given)

    def entry(self, node: Node) -> Entry:
        known, own = self._known, node_format(self._formats, node)
        read = {self.held[name] for name in node.inputs if name and name not in known}
        working = working_format(own, read) if read - {own} else own
        self.held.update(dict.fromkeys(node.outputs, own))
        constants = {i: working for i, name in enumerate(node.inputs) if name in known}
        positions = constant_factors(node, known)
        weights = self._weights(node, positions)
        factors = self._exact_formats(node, [i for i in positions if i not in weights], working)
        significands = self._significands(node)
        is_exact = self._formats.exact_factors or weights  # and so is the arithmetic
        first = operator_of(node).takes_coarser if is_exact and not significands else 0
        converted = range(first, len(node.inputs))
        conversions = Conversions(working, own, converted, tuple(factors), significands)
        may_name_format = node.domain == NUMPY_DOMAIN  # as a recorded astype does, for its result
        is_plain = read <= {own} and not (factors or significands or may_name_format)
        return Entry(working, None if is_plain else conversions, weights, constants | factors)

    def _weights(self, node: Node, positions: Sequence[int]) -> dict[int, Weights]:
        narrow = self._narrow_position(node, positions)
        if node.name in self._formats.weight_bits:
            bits = self._formats.weight_bits[node.name]
        elif narrow is None:
            return {}
        else:
            bits, positions = NARROW_BITS, [narrow]
        shapes = {i: self._known.float_shape(node.inputs[i]) for i in positions}
        if not (found := weight_channels(node, shapes)):
            raise InvalidValueError(
                "weight_bits are for a sum of products with constant weights, such as a MatMul, "
                "Gemm or Conv; leave this node out of them"
            )
        return {
            i: self._known.weights(node.inputs[i], channels, bits, is_narrow=i == narrow)
            for i, channels in found.items()
        }

    def _narrow_position(self, node: Node, positions: Sequence[int]) -> int | None:
        """Weights that the formats keep exact, or in more bits than a limb has, stay so."""
        factors, formats = operator_of(node).factors, self._formats
        if current_arithmetic().products != "narrow" or not (factors and factors.can_narrow):
            return None
        bits = formats.weight_bits.get(node.name, math.inf if formats.exact_factors else 0)
        if bits > NARROW_BITS or (position := factors.positions[0]) not in positions:
            return None
        shape = self._known.float_shape(node.inputs[position])
        return position if is_large(shape) and factors.can_narrow(shape, node.attributes) else None

    def _exact_formats(
        self, node: Node, positions: Sequence[int], working: type[Fixed]
    ) -> dict[int, type[Fixed]]:
        wanted = sorted(positions) if self._formats.exact_factors else ()
        found = {i: self._known.exact_format(node.inputs[i], working) for i in wanted}
        return {i: fixed for i, fixed in found.items() if fixed}

    def _significands(self, node: Node) -> dict[int | None, int]:
        if node.name not in self._as_floats:
            return {}
        inputs = () if operator_of(node).rounds_as_floats else node.inputs  # it does so itself
        unrounded = [(i, name) for i, name in enumerate(inputs) if name not in self._float_inputs]
        names = [*unrounded, (None, node.outputs[0])]
        floats = self._known.types.floats
        return {key: layout_of(floats[x]).nmant + 1 for key, x in names if x in floats}
