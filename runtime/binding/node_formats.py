"""Finds the format in which each node of a graph computes, and how its constants enter."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.rationals.floats import layout_of
from fixtensor.fixedpoint.scalar import Fixed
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


class NodeFormats:
    """Is shown a graph's nodes in order. `held` has the format of each value but the constants."""

    def __init__(
        self, formats: Formats, known: Constants, given: Mapping[str, type[Fixed]]
    ) -> None:
        self._formats, self._known, self.held = formats, known, dict(given)
        self._as_floats = set(formats.as_floats)

    def entry(self, node: Node) -> Entry:
        known, own = self._known, node_format(self._formats, node)
        read = {self.held[name] for name in node.inputs if name and name not in known}
        working = working_format(own, read) if read - {own} else own
        self.held.update(dict.fromkeys(node.outputs, own))
        constants = {i: working for i, name in enumerate(node.inputs) if name in known}
        weights, factor = self._weights(node), None
        if not weights and (found := self._factor(node, working)):
            factor, constants[factor] = found[0], found[1]
        significands = self._significands(node)
        is_exact = self._formats.exact_factors or weights  # and so is the arithmetic
        first = operator_of(node).takes_coarser if is_exact and not significands else 0
        converted = range(first, len(node.inputs))
        conversions = Conversions(working, own, converted, factor, significands)
        is_plain = read <= {own} and factor is None and not significands
        return Entry(working, None if is_plain else conversions, weights, constants)

    def _weights(self, node: Node) -> dict[int, Weights]:
        is_narrow = self._is_narrow(node)
        if not (bits := self._formats.weight_bits.get(node.name, NARROW_BITS * is_narrow)):
            return {}
        if (factors := operator_of(node).factors) and factors.channel_axis:
            (position,), axis = factors.positions, factors.channel_axis(node.attributes)
            if weights := self._known.weights(node.inputs[position], axis, bits, is_narrow):
                return {position: weights}
        raise InvalidValueError(
            "weight_bits are for a MatMul, Gemm or Conv whose second input is a constant matrix "
            "or filters; leave this node out of them"
        )

    def _is_narrow(self, node: Node) -> bool:
        """Weights that the formats keep exact, or in more bits than a limb has, stay so."""
        factors, formats = operator_of(node).factors, self._formats
        if current_arithmetic().products != "narrow" or not (factors and factors.can_narrow):
            return False
        bits = formats.weight_bits.get(node.name, math.inf if formats.exact_factors else 0)
        shape = self._known.float_shape(node.inputs[factors.positions[0]])
        return (
            bits <= NARROW_BITS and is_large(shape) and factors.can_narrow(shape, node.attributes)
        )

    def _factor(self, node: Node, working: type[Fixed]) -> tuple[int, type[Fixed]] | None:
        factors = operator_of(node).factors
        for position in factors.positions if factors and self._formats.exact_factors else ():
            if position < len(node.inputs) and (
                fixed := self._known.exact_format(node.inputs[position], working)
            ):
                return position, fixed
        return None

    def _significands(self, node: Node) -> dict[int | None, int]:
        if node.name not in self._as_floats:
            return {}
        inputs = () if operator_of(node).rounds_as_floats else node.inputs  # it does so itself
        names = [*enumerate(inputs), (None, node.outputs[0])]
        floats = self._known.types.floats
        return {key: layout_of(floats[x]).nmant + 1 for key, x in names if x in floats}
