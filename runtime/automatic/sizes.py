"""What a model's constants tell of the sizes of its values.

Floats meet only operations that IEEE 754 rounds correctly, so every machine gets the same answers.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.formulas.storage import as_float64
from fixtensor.fixedpoint.mantissas.conversion import MASK_MAGNITUDE, is_float
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.registry import EXACT
from fixtensor.ops.sensitivities import Sensitivity, Size, sensitivity
from fixtensor.ops.support.weights import LARGE_MATRIX, is_large
from fixtensor.runtime.binding.bound_node import moved_inputs, operator_of
from fixtensor.runtime.binding.value_types import ValueTypes
from fixtensor.runtime.graph import Graph, Node

_SAMPLE = 2**12  # of a constant that is larger than a matrix must be
_QUOTIENT_SPREAD = 24  # bits either way
_NEGLIGIBLE = 2.0**-96


class Scale(NamedTuple):
    """A value's likely magnitude lies between 2^low and 2^high, for inputs of about 1."""

    low: int = 0
    high: int = 0
    degree: int = 1
    """How it grows with the inputs: 0 if it is bounded, and 2 if it may be a square."""
    is_bulk: bool = False
    """Whether it is computed from a network's large weights."""
    is_share: bool = False
    """Whether it is a softmax's result, or has the elements of one."""
    has_raw: bool = False
    """Whether, in the bulk, it has taken in features that no weights have met."""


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


class Survey:
    def __init__(
        self, graph: Graph, outer: Survey | None = None, given: Scale | None = None
    ) -> None:
        self.graph = graph
        self.types: ValueTypes = ValueTypes(graph, outer.types if outer else None)
        self.scales: dict[str, Scale] = dict.fromkeys(
            (x.name for x in graph.inputs), given or Scale()
        )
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
        varying = [self.scales[name] for name in node.reads if name not in self.sources]
        sized = [self.scales[x] for x in moved_inputs(node) or node.reads if x not in self.sources]
        reads_bulk = any(scale.is_bulk for scale in varying)
        weights = [
            x for i, x in enumerate(sources) if x and i in found.weights and is_large(x.shape)
        ]
        has_weights = bool(weights and varying) and not node.subgraphs
        bodies = {key: Survey(body, self, _joined(varying)) for key, body in node.subgraphs.items()}
        if bodies:
            scale = _joined([x.scales[y.name] for x in bodies.values() for y in x.graph.outputs])
        elif self.types.without_floats.issuperset(node.outputs) and not has_weights:
            scale = Scale(is_bulk=reads_bulk and operator.floats is not Floats.MEASURES)
        elif has_weights:
            scale = _after_weights(found, weights[0], _joined(varying))
        else:
            is_added = found.gains is None and not operator.moves
            added = [x.values for x in sources if x and is_added and found.size is Size.OF_INPUTS]
            scale = _after(found, _joined(sized), [found.offsets, *added], is_bulk=reads_bulk)
        is_passed = operator.result == EXACT or operator.moves is not None
        is_share = found.shares or (is_passed and any(x.is_share for x in sized))
        reads_raw = not reads_bulk or _joined(sized).has_raw
        scale = scale._replace(is_share=is_share, has_raw=reads_bulk and reads_raw and is_passed)
        self.scales.update(dict.fromkeys(filter(None, node.outputs), scale))
        if node.reads and not varying and not bodies:
            largest = max(filter(None, sources), key=lambda source: math.prod(source.shape))
            is_moved = operator.moves in (Moves.FIRST, Moves.CAST) and sources[0]
            source = sources[0] if is_moved else largest._replace(values=None)
            self.sources.update(dict.fromkeys(filter(None, node.outputs), source))  # type: ignore[arg-type]
        return Surveyed(node, found, has_weights, reads_bulk, reads_raw, bodies)


def exponents(values: Array | None, *, has_masks: bool = False) -> Array:
    """The sorted e with 2^(e - 1) < |x| <= 2^e, of the finite values that are not negligible."""
    if values is None:
        return np.zeros(0, np.int32)
    magnitudes = np.abs(as_float64(as_array(values))).ravel()
    limit = MASK_MAGNITUDE if has_masks else 1 / _NEGLIGIBLE
    fractions, found = np.frexp(magnitudes[(magnitudes > _NEGLIGIBLE) & (magnitudes < limit)])
    return np.sort(found - (fractions == 0.5))


def peak(values: Array | None, *, has_masks: bool = False) -> int | None:
    """The last of the `exponents`, if there are any."""
    if values is not None and values.size > LARGE_MATRIX:
        values = np.array([values.min(), values.max()])
    return next(map(int, exponents(values, has_masks=has_masks)[-1:]), None)


def _sampled(values: Array | None) -> Array | None:
    """Evenly spaced elements of a constant that is too large to read twice."""
    if values is None or values.size <= LARGE_MATRIX:
        return values
    rows = np.linspace(0, len(values) - 1, min(len(values), 16), dtype=np.intp)
    flat = values[rows].ravel()
    return flat[:: len(flat) // _SAMPLE | 1]


def _joined(scales: Sequence[Scale]) -> Scale:
    if not scales:
        return Scale(degree=0)
    if bulk := [scale for scale in scales if scale.is_bulk]:
        high = max(scale.high for scale in bulk)  # a mask or a cache tells nothing of sizes
        has_raw = any(x.has_raw or (x.degree and not x.is_bulk) for x in scales)
        return Scale(high, high, max(scale.degree for scale in bulk), True, has_raw=has_raw)
    lows, highs, degrees, *_ = zip(*scales, strict=True)
    return Scale(min(lows), max(highs), max(degrees))


def _median(found: Array) -> int:
    return int(found[len(found) // 2]) if len(found) else 0


def _after_weights(found: Sensitivity, weights: Source, given: Scale) -> Scale:
    """A table's entries are its weights, and a sum of n terms is about sqrt(n) times one."""
    size = _median(exponents(_sampled(weights.values))) if found.size is Size.OF_INPUTS else 0
    if found.gains is not None:
        terms = math.prod(weights.shape[1:]) if len(weights.shape) > 2 else min(weights.shape)
        size += terms.bit_length() // 2
    is_bounded = found.gains is None or len(weights.shape) > 3  # a table's row, or from an image
    return Scale(size, size, 0 if is_bounded else min(given.degree + given.has_raw, 1), True)


def _after(found: Sensitivity, given: Scale, offsets: list[Array | None], is_bulk: bool) -> Scale:
    low, high, degree, *_ = given
    found_peaks = (peak(_sampled(x), has_masks=found.thresholds is None) for x in offsets)
    peaks = [x for x in found_peaks if x is not None]
    match found.size:
        case Size.BOUNDED:
            low, high, degree = min(peaks, default=0), max(peaks, default=0), 0
        case Size.SQUARE if not is_bulk:
            high, degree = max(2 * high, 0), 2 if degree else 1
        case Size.QUOTIENT if not is_bulk:
            low, high, degree = min(low, -_QUOTIENT_SPREAD), max(high, _QUOTIENT_SPREAD), 1
        case Size.ROOT if not is_bulk:
            low, high, degree = low // 2, -(-high // 2), min(degree, 1)
        case Size.OF_INPUTS:
            if len(gains := exponents(_sampled(found.gains))):
                low, high = low + _median(gains), high + int(gains[-1])
            low, high = min([low, *peaks]), max([high, *peaks])
            high = given.high + _median(gains) if is_bulk else high
    return Scale(high, high, degree, True) if is_bulk else Scale(low, high, degree)
