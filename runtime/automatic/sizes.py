"""What a model's constants tell of the sizes of its values."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.mantissas.conversion import is_float
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.registry import EXACT
from fixtensor.ops.sensitivities import Sensitivity, Size, sensitivity
from fixtensor.ops.support.weights import is_large
from fixtensor.runtime.automatic.magnitudes import (
    exponents,
    growth_by,
    has_several_units,
    median,
    peak,
    sampled,
)
from fixtensor.runtime.binding.bound_node import moved_inputs, operator_of
from fixtensor.runtime.binding.value_types import ValueTypes
from fixtensor.runtime.graph import Graph, Node

# In bits
_QUOTIENT_SPREAD = 36  # either way
_CANCELLED = 12  # by a difference of features
_TAIL = 16  # of probabilities, and of squared errors in the bulk
_SMALL = -4  # in the bulk, a size below this is no accident of the estimate
_FAINT = -8  # the usual size of the least features that the guard lets pass untried

_STEPS = 2.0**20  # of a loop


class Scale(NamedTuple):
    """A value's likely magnitude lies between 2^low and 2^high, for inputs of about 1."""

    low: int = 0
    high: int = 0
    degree: int = 1
    """How it grows with the inputs: 0 if it is bounded, and 2 if it may be a square."""
    is_bulk: bool = False
    """Whether it is computed from a network's large weights."""
    is_share: bool = False
    """Whether it has the elements of a softmax's result, or of a unit vector."""
    has_raw: bool = False
    """Whether, in the bulk, it has taken in features that no weights have met."""
    is_feature: bool = False
    """Whether it comes from float inputs with no weighted sum or bounded function on the way."""
    growth: float = 1
    """If it has a degree, how many times sums may have made it larger than an input."""
    tail: int = 0
    """The bits by which all of it may lie below `low`, as a difference or a probability may."""
    channels: int = 1
    """How many results the latest weights gave. A softmax is likely to share 1 among as many."""


class Source(NamedTuple):
    """Of a value that follows from constants alone."""

    shape: tuple[int, ...]
    """That of the largest of them."""
    values: Array | None
    """Its floats, perhaps in another order, unless they are computed."""


class Surveyed(NamedTuple):
    node: Node
    sensitivity: Sensitivity
    has_weights: bool
    """Whether it reads large weights."""
    reads_bulk: bool
    reads_raw: bool
    """Whether it reads features that no weights have met, and that may be in any unit."""
    subgraphs: Mapping[str, Survey]
    gain: int
    """The exponent of its large weights' usual gain, or of a table's usual entry."""


class Survey:
    @np.errstate(all="ignore")  # a constant may be infinite or NaN, which its operator judges
    def __init__(
        self, graph: Graph, outer: Survey | None = None, given: Scale | None = None
    ) -> None:
        self.graph = graph
        self.types: ValueTypes = ValueTypes(graph, outer.types if outer else None)
        self.scales: dict[str, Scale] = {
            x.name: given or Scale(is_feature=x.name in self.types.floats) for x in graph.inputs
        }
        self.sources: dict[str, Source] = {}
        if outer:
            self.scales.update((name, outer.scales[name]) for name in graph.outer_names)
            self.sources.update(
                (x, outer.sources[x]) for x in outer.sources.keys() & graph.outer_names
            )
        for name, array in graph.constants.items():
            floats = array if is_float(array.dtype) else None
            self.sources[name] = Source(array.shape, floats)
            self.scales[name] = Scale(degree=0)
        self.nodes = [self._surveyed(node) for node in graph.nodes if not self._is_given(node)]

    def _is_given(self, node: Node) -> bool:
        return not node.inputs and all(name in self.graph.constants for name in node.outputs)

    def _surveyed(self, node: Node) -> Surveyed:
        operator, sources = operator_of(node), [self.sources.get(name) for name in node.inputs]
        found = sensitivity(operator, [x and x.values for x in sources], node.attributes)
        if operator.result == EXACT and not operator.moves and any(node.outputs[1:]):  # indices
            found = replace(found, jumps=True)
        varying = [self.scales[name] for name in node.reads if name not in self.sources]
        sized = [self.scales[x] for x in moved_inputs(node) or node.reads if x not in self.sources]
        reads_bulk = any(scale.is_bulk for scale in varying)
        weights = [
            x for i, x in enumerate(sources) if x and i in found.weights and is_large(x.shape)
        ]
        has_weights = bool(weights and varying) and not node.subgraphs
        bodies = {key: Survey(body, self, _joined(varying)) for key, body in node.subgraphs.items()}
        gain = _usual_gain(found, weights[0]) if has_weights else 0
        is_passed = operator.result == EXACT or operator.moves is not None
        reads_raw = not reads_bulk or _joined(sized).has_raw
        has_raw = reads_bulk and reads_raw and is_passed
        if bodies:
            scale = _joined([x.scales[y.name] for x in bodies.values() for y in x.graph.outputs])
            if scale.growth > _joined(varying).growth:
                scale = scale._replace(growth=scale.growth * _STEPS)
        elif self.types.without_floats.issuperset(node.outputs) and not has_weights:
            scale = Scale(is_bulk=reads_bulk and operator.floats is not Floats.MEASURES)
        elif has_weights:
            scale = _after_weights(found, weights[0], gain, _joined(varying))
            if not found.terms and is_passed and has_several_units(weights[0].values):
                scale, has_raw = scale._replace(degree=1), True
        else:
            scale = self._after(node, found, sized, is_bulk=reads_bulk)
        channels = max((x.channels for x in varying), default=1)
        if found.gains is not None and found.terms:
            channels = found.gains.size // found.terms
        if found.shares:
            scale = scale._replace(tail=max((channels - 1).bit_length() - 2, 0))
        is_share = found.shares or found.has_unit_norm
        is_share |= is_passed and any(x.is_share for x in sized)
        scale = scale._replace(is_share=is_share, has_raw=has_raw, channels=channels)
        self.scales.update(dict.fromkeys(filter(None, node.outputs), scale))
        if found.normalises:  # the others are its input's statistics, or the sum that it normalised
            self.scales.update(
                dict.fromkeys(filter(None, node.outputs[1:]), _joined([scale, *sized]))
            )
        if node.reads and not varying and not bodies:
            self.sources.update(dict.fromkeys(filter(None, node.outputs), self._source(node)))
        return Surveyed(node, found, has_weights, reads_bulk, reads_raw, bodies, gain)

    def _source(self, node: Node) -> Source:
        sources = [self.sources[name] for name in node.reads]
        largest, moves = max(sources, key=lambda x: math.prod(x.shape)), operator_of(node).moves
        if moves in (Moves.FIRST, Moves.CAST) and node.inputs[0]:
            return self.sources[node.inputs[0]]
        # Of large weights that are joined, as a recurrence's gates are, a part tells enough.
        is_joined = moves is Moves.ALL and all(x.values is not None for x in sources)
        return largest if is_joined and is_large(largest.shape) else largest._replace(values=None)

    def _after(self, node: Node, found: Sensitivity, sized: list[Scale], is_bulk: bool) -> Scale:
        operator = operator_of(node)
        takes_constants = found.gains is None and found.size is Size.OF_INPUTS
        floats = set(moved_inputs(node) or node.inputs) - self.types.without_floats
        constants = [self.sources[name] for name in floats & self.sources.keys()]
        data = set(node.reads) - self.sources.keys() - self.types.without_floats
        taken = [x.values for x in constants if takes_constants]
        peaks = _peaks(found, taken, is_table=bool(operator.moves) and not data)
        if (
            takes_constants and peaks and not data and operator.result == EXACT
        ):  # it picks among them
            return Scale(min(0, *peaks), max(peaks), 0, is_bulk)
        given = _joined(sized)
        if is_bulk:
            scale = _in_the_bulk(found, sized, peaks)
        else:
            scale = _outside_the_bulk(found, given, peaks)
        is_feature = bool(scale.degree) and given.is_feature and not found.terms
        keeps_tail = found.size is Size.OF_INPUTS or (found.size is Size.SQUARE and is_bulk)
        tail = given.tail if keeps_tail and not found.terms else 0
        is_own_factor = len(data) == 1 and all(x.values is not None for x in constants)
        if found.has_tail or (found.size is Size.SQUARE and is_bulk and is_own_factor):
            tail += _TAIL
        if found.adds and sum(self.scales[x].is_feature for x in data) > 1:
            tail = max(tail, _CANCELLED)
        if found.adds:
            given = given._replace(growth=math.fsum(x.growth for x in sized if x.degree))
        return scale._replace(is_feature=is_feature, growth=_growth(found, given, scale), tail=tail)


def _peaks(
    found: Sensitivity, added: Sequence[Array | None] = (), *, is_table: bool = False
) -> list[int]:
    """Those of offsets. A huge one is a mask, except in a table or a tree's leaf."""
    has_masks, offsets = found.thresholds is None and not is_table, (found.offsets, *added)
    peaks = (peak(sampled(x), has_masks=has_masks) for x in offsets if x is not None)
    return [x for x in peaks if x is not None]


def _joined(scales: Sequence[Scale]) -> Scale:
    if len(scales) < 2:
        return scales[0] if scales else Scale(degree=0)
    unbounded = [x for x in scales if x.degree]
    growth, tail = max((x.growth for x in unbounded), default=1), min(x.tail for x in scales)
    if bulk := [scale for scale in scales if scale.is_bulk]:  # a mask or a cache tells no sizes
        high, degree = max(x.high for x in bulk), max(x.degree for x in bulk)
        has_raw = any(x.has_raw or (x.degree and not x.is_bulk) for x in scales)
        return Scale(high, high, degree, True, has_raw=has_raw, growth=growth, tail=tail)
    lows, highs, degrees, *_ = zip(*scales, strict=True)
    is_feature = any(x.is_feature for x in scales)
    return Scale(
        min(lows), max(highs), max(degrees), is_feature=is_feature, growth=growth, tail=tail
    )


def _growth(found: Sensitivity, given: Scale, result: Scale) -> float:
    if not (given.degree and result.degree):
        return 1
    growth = given.growth * found.growth
    if found.gains is not None and found.terms:
        growth *= growth_by(found.gains, found.terms, is_first=given.is_feature)
    elif (gain := peak(found.gains)) is not None:
        growth = math.ldexp(growth, min(gain, 0))
    return min(growth, _STEPS * _STEPS)


def smallness(scale: Scale) -> int:
    """The exponent of a value that is known to be small, and else 0. Raw features never are."""
    is_known = scale.is_bulk or not scale.degree
    return scale.high if is_known and scale.high < _SMALL else 0


def is_sized_by_data(scale: Scale) -> bool:
    """The model sets the size of a probability, of a loss, and of all in the bulk."""
    return bool(scale.degree) and scale.tail < _TAIL and not scale.is_bulk


def _with_offsets(size: int, peaks: Sequence[int]) -> int:
    """A bias of ordinary size shows that the values are not small after all."""
    return max([size, *(min(x, _SMALL) for x in peaks)])


def _usual_gain(found: Sensitivity, weights: Source) -> int:
    """A table's entries are its weights, and a sum of n terms is about sqrt(n) times one."""
    if found.gains is None:
        return median(exponents(sampled(weights.values))) if found.size is not Size.SQUARE else 0
    terms = found.terms if len(weights.shape) > 2 else min(weights.shape)
    return median(exponents(sampled(found.gains))) + terms.bit_length() // 2


def _after_weights(found: Sensitivity, weights: Source, gain: int, given: Scale) -> Scale:
    least = _FAINT if given.is_feature else smallness(given)
    size = gain if found.gains is None else _with_offsets(gain + least, _peaks(found))
    if found.size is Size.SATURATED:
        size = min(size, 0)
    elif found.size is Size.BOUNDED:
        size = max(_peaks(found), default=0)
    is_image = len(weights.shape) > 3 and weights.shape[2:].count(1) != 1  # or else a signal
    is_bounded = found.gains is None or is_image or found.size is not Size.OF_INPUTS
    scale = Scale(size, size, 0 if is_bounded else min(given.degree + given.has_raw, 1), True)
    return scale._replace(growth=_growth(found, given, scale))


def _in_the_bulk(found: Sensitivity, inputs: Sequence[Scale], peaks: Sequence[int]) -> Scale:
    """There a value has one size, which is the usual one."""
    _, size, degree, *_ = _joined(inputs)
    match found.size:
        case Size.BOUNDED:
            size, degree = max(peaks, default=0), 0
        case Size.SQUARE if small := sum(map(smallness, inputs)):
            size = small + max(size, 0)
        case Size.OF_INPUTS | Size.SATURATED:
            gain = median(exponents(sampled(found.gains))) + found.terms.bit_length() // 2
            size = _with_offsets(size + gain, peaks)
    if found.size is Size.SATURATED:
        size, degree = min(size, 0), 0
    return Scale(size, size, degree, True)


def _outside_the_bulk(found: Sensitivity, given: Scale, peaks: Sequence[int]) -> Scale:
    low, high, degree, *_ = given
    match found.size:
        case Size.BOUNDED:
            low, high, degree = min(peaks, default=0), max(peaks, default=0), 0
        case Size.SATURATED:
            low, high, degree = 0, 0, 0
        case Size.SQUARE:
            high, degree = max(2 * high, 0), 2 if degree else 1
        case Size.QUOTIENT:
            low, high, degree = min(low, -_QUOTIENT_SPREAD), max(high, _QUOTIENT_SPREAD), 1
        case Size.ROOT:
            low, high, degree = low // 2, -(-high // 2), min(degree, 1)
        case Size.OF_INPUTS:
            if len(gains := exponents(sampled(found.gains))):
                low, high = low + median(gains), high + int(gains[-1])
            low, high = min([low, *peaks]), max([high, *peaks])
    return Scale(low, high, degree)
