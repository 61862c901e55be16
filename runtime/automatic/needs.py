"""Walks back from a model's outputs, with the fraction bits that each value needs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.registry import EXACT
from fixtensor.ops.support.weights import is_large
from fixtensor.runtime.automatic.magnitudes import exponents, loses_a_feature, peak
from fixtensor.runtime.automatic.masks import find_masks
from fixtensor.runtime.automatic.sizes import Scale, Survey, Surveyed, smallness
from fixtensor.runtime.automatic.widths import (
    BASE,
    BEFORE_TREES,
    COARSE,
    FEATURES,
    FINE,
    MOST,
    VISIBLE,
    Need,
    format_for,
    output_need,
)
from fixtensor.runtime.binding.bound_node import operator_of
from fixtensor.runtime.binding.node_formats import constant_factors, weight_channels
from fixtensor.runtime.formats import Formats, subgraph_prefix
from fixtensor.runtime.graph import Node, ValueInfo

_SHARES = 20  # fraction bits of weights that share 1 among thousands; two limbs still hold them
_FREE_GAIN = 4  # bits by which a node may magnify an error before its input pays for it
_LONG_SUM = 8  # bits by which the errors of 2^16 terms add up
_FAR_OFFSET = 5  # bits by which an offset exceeds the spread of the sums that it cancels
_WEIGHT_BITS, _SIGNIFICAND = 16, 24
_LARGEST_NARROW = 8  # the exponent of a normalisation's scale


@np.errstate(all="ignore")  # as in the survey
def automatic_formats(survey: Survey, patterns: tuple[str, ...]) -> Formats:
    """The surveyed graph has these patterns fused already."""
    graph = survey.graph
    outputs = {x.name: output_need(survey.scales[x.name]) for x in graph.outputs if _has_floats(x)}
    walk, masks = _Walk(survey, outputs), find_masks(survey)
    for node in masks.makers:  # a huge constant that does not fit is infinity
        for name in {*node.inputs, *node.outputs} - survey.sources.keys():
            walk.needs[name] = walk.needs.get(name, Need()) | Need(is_narrow=True)
    names = [info.name for info in graph.inputs if info.name in walk.needs]
    inputs = {name: walk.format_of(name) for name in names}
    delicate = (name for name in names if walk.needs[name].is_delicate)
    return Formats(
        BASE,
        nodes=dict(walk.named_nodes(BASE)),
        inputs={name: fixed for name, fixed in inputs.items() if fixed is not BASE},
        exact_factors=True,
        weight_bits=dict.fromkeys(reversed(walk.weighted), _WEIGHT_BITS),
        as_floats=tuple(dict.fromkeys([*delicate, *reversed(walk.as_floats), *masks.sums])),
        finite_masks=tuple(masks.guarded),
        fuse=patterns,
    )


def _has_floats(info: ValueInfo) -> bool:
    return any(word in info.type for word in ("float", "double", "undefined", "unknown"))


def _rounds_as_floats(surveyed: Surveyed, need: Need) -> bool:
    operator, found = operator_of(surveyed.node), surveyed.sensitivity
    if found.thresholds is not None:  # votes may tie, and in float32 they do so exactly
        return operator.rounds_as_floats and found.offsets is not None
    is_arithmetic = operator.floats is Floats.COMPUTES and operator.is_elementwise
    return need.is_float and (
        is_arithmetic or operator.moves is Moves.CAST or operator.rounds_as_floats
    )


def _threshold_bits(thresholds: Array) -> int:
    """A smaller threshold than any format could serve is there to part zero from the rest."""
    needed = _SIGNIFICAND + 1 - exponents(thresholds)
    return int(needed[needed <= MOST].max(initial=BEFORE_TREES))


class _Walk:
    """Of one graph."""

    def __init__(self, survey: Survey, outputs: Mapping[str, Need]) -> None:
        self._survey, self.needs = survey, dict(outputs)
        self._asked = set[str]()
        self.weighted, self.as_floats = list[str](), list[str]()
        self._nodes: list[tuple[Node, dict[str, _Walk]]] = []
        for surveyed in reversed(survey.nodes):
            self._visit(surveyed)

    def format_of(self, name: str) -> type[Fixed]:
        return format_for(self.needs[name], self._survey.scales[name])

    def named_nodes(self, base: type[Fixed]) -> Iterator[tuple[str, type[Fixed]]]:
        for node, bodies in reversed(self._nodes):
            formats = [self.format_of(x) for x in node.outputs if x in self.needs]
            fixed = max(formats, key=lambda x: (x.magnitude_bits, x.frac_bits), default=BASE)
            if fixed is not base:
                yield node.name, fixed
            for prefix, walk in bodies.items():
                yield from ((prefix + name, x) for name, x in walk.named_nodes(fixed))

    def _visit(self, surveyed: Surveyed) -> None:
        node, operator = surveyed.node, operator_of(surveyed.node)
        need = Need()
        for name in self.needs.keys() & node.outputs:
            need |= self.needs[name]._replace(is_narrow=False, fills_word=False)
        if (bits := self._bits_for_constants(surveyed)) > need.bits:
            need = need._replace(bits=bits)
            # What an output shows, its own need has seen to.
            for name in filter(None, set(node.outputs) - (self.needs.keys() - self._asked)):
                self._ask(name, Need(bits))
        self._nodes.append((node, self._bodies(surveyed, need)))
        if operator.floats is Floats.MEASURES:
            return
        if _rounds_as_floats(surveyed, need):
            self.as_floats.append(node.name)
        elif operator.result != EXACT:
            need = need._replace(is_float=False)
        is_cancelled = need.is_cancelled or self._shows_last_digits(surveyed)
        if not is_cancelled and self._has_short_weights(surveyed):
            self.weighted.append(node.name)
        for position, name in enumerate(node.inputs):
            if name and name not in self._survey.types.without_floats:
                self._ask(name, self._need_of(surveyed, position, need))
                if is_cancelled:
                    self._ask(name, Need(FINE, need.is_relative, is_cancelled=True))
        if self._has_small_input(surveyed):
            for name in self.needs.keys() & (node.inputs[0], node.outputs[0]):
                if self._survey.scales[name].high <= _LARGEST_NARROW:
                    self.needs[name] = self.needs[name]._replace(is_narrow=True, fills_word=False)

    def _bits_for_constants(self, surveyed: Surveyed) -> int:
        """The fraction that keeps a large table, or a number that is added, picked or compared."""
        node, found, operator = surveyed.node, surveyed.sensitivity, operator_of(surveyed.node)
        if surveyed.has_weights and found.gains is None:
            return min(VISIBLE - surveyed.gain, MOST)
        if operator.result != EXACT or any(self._survey.scales[x].degree > 1 for x in node.reads):
            return 0
        sources = filter(None, map(self._survey.sources.get, node.inputs))
        peaks = (peak(x.values) for x in sources if x.values is not None and x.values.size == 1)
        wanted = (VISIBLE - x for x in peaks if x is not None)
        return max((bits for bits in wanted if bits <= MOST), default=0)

    def _shows_last_digits(self, surveyed: Surveyed) -> bool:
        """Whether what counts is what is left where the terms of large weights cancel."""
        node, found = surveyed.node, surveyed.sensitivity
        scales = [self._survey.scales[name] for name in node.reads]
        if found.subtracts and surveyed.reads_bulk and any(x.is_feature for x in scales):
            return True  # the error of a network's estimate of its features
        result = self._survey.scales[node.outputs[0]] if surveyed.has_weights else None
        sums = [x for x in ([result] if result else scales) if x.is_bulk and x.degree]
        return bool(sums) and (found.compresses or self._takes_off_a_mean(surveyed, sums))

    def _takes_off_a_mean(self, surveyed: Surveyed, sums: list[Scale]) -> bool:
        """A far offset shows that the features were not centred."""
        found, sources = surveyed.sensitivity, self._survey.sources
        if found.centre is not None:
            return (peak(found.centre) or 0) >= _FAR_OFFSET
        added = [sources[x].values for x in surveyed.node.reads if found.adds and x in sources]
        offsets = [found.offsets] if surveyed.has_weights else added
        spread = max(0, surveyed.gain, *(x.high for x in sums))
        return any((peak(x, has_masks=True) or 0) >= spread + _FAR_OFFSET for x in offsets)

    def _has_small_input(self, surveyed: Surveyed) -> bool:
        """Whether it is a normalisation in the bulk, which raw features cannot reach."""
        found = surveyed.sensitivity
        if not (found.normalises or found.has_small_input) or not surveyed.reads_bulk:
            return False
        given = self._survey.scales[surveyed.node.inputs[0]]
        return given.is_bulk and (found.has_small_input or not (given.degree or given.has_raw))

    def _ask(self, name: str, need: Need) -> None:
        self.needs[name] = self.needs.get(name, need) | need
        self._asked.add(name)

    def _bodies(self, surveyed: Surveyed, need: Need) -> dict[str, _Walk]:
        walks = {}
        for attribute, body in surveyed.subgraphs.items():
            needs = {
                x.name: need if body.scales[x.name].is_bulk else need | Need(is_relative=True)
                for x in body.graph.outputs
            }
            walk = _Walk(body, needs)
            walks[prefix := subgraph_prefix(surveyed.node, attribute)] = walk
            self.weighted += (prefix + name for name in walk.weighted)
            self.as_floats += (prefix + name for name in walk.as_floats)
            for name in walk.needs.keys() & body.graph.outer_names:
                self._ask(name, walk.needs[name])
            # A cache that a body hands out must be the very one that it has used itself.
            bits = max((walk.needs[x].bits for x in needs if body.scales[x].is_bulk), default=0)
            for name in self.needs.keys() & surveyed.node.outputs if bits > need.bits else ():
                self._ask(name, Need(bits))
        return walks

    def _need_of(self, surveyed: Surveyed, position: int, need: Need) -> Need:
        """What a node asks of one input, if its results have this need."""
        node, found, has_weights, reads_bulk, reads_raw, *_ = surveyed
        name, operator = node.inputs[position], operator_of(node)
        is_bulk = reads_bulk or has_weights or any(map(self._is_bulk, node.outputs))
        if found.thresholds is not None:
            return Need(_threshold_bits(found.thresholds), is_float=True)
        if name in self._survey.sources and not operator.moves:
            is_weights = has_weights and position in found.weights
            return Need(COARSE if is_weights else FINE, is_relative=not is_bulk)
        given = self._survey.scales[name]
        if is_bulk and found.weights and given.is_share:
            return need | Need(max(_SHARES, VISIBLE + found.terms.bit_length()))
        least = FEATURES if given.is_feature else max(VISIBLE - smallness(given), COARSE)
        if has_weights and not reads_raw:
            return Need(max(COARSE + surveyed.gain - _FREE_GAIN, least))
        if is_bulk and (found.shares or found.has_tail) and not need.is_relative:
            return Need()
        is_truncated = operator.moves is Moves.CAST and self._makes_no_floats(node)
        if (found.jumps or is_truncated) and given.is_feature:
            return Need(BEFORE_TREES, is_relative=not found.is_steady, is_float=True)
        if position in found.relative or not (found.is_steady or is_bulk):
            return Need(is_relative=True, is_float=need.is_float)
        if found.normalises:
            # The size of a sum of features is the least that it may have, and not the usual one.
            return Need(COARSE + max(-given.high - (6 if given.degree else 2), 0))
        # A huge factor on the way to the bulk makes a mask, which is to overflow into infinity.
        has_masks = is_bulk or (need.bits < FINE and not need.is_wide)
        if (gain := peak(found.gains, has_masks=has_masks)) is None:
            if found.gains is not None and not has_weights:
                return need
            gain = 0
        bits = need.bits + (gain if gain < 0 else max(gain - _FREE_GAIN, 0))
        if is_bulk and found.growth > 1:
            bits += _LONG_SUM
        if has_weights:
            return Need(max(bits, FINE if need.is_relative else least))
        is_cheap = is_bulk or operator.moves or (operator.result == EXACT and not found.jumps)
        return need._replace(bits=max(bits, COARSE if is_cheap else FINE))

    def _makes_no_floats(self, node: Node) -> bool:
        return self._survey.types.without_floats.issuperset(node.outputs)

    def _is_bulk(self, name: str) -> bool:
        return bool(name) and self._survey.scales[name].is_bulk

    def _has_short_weights(self, surveyed: Surveyed) -> bool:
        """Raw features come in any units, so a weight may matter however small it is."""
        if not surveyed.has_weights:
            return False
        node, sources = surveyed.node, self._survey.sources
        factors = {i: sources[node.inputs[i]] for i in constant_factors(node, sources)}
        shapes = {i: x.shape for i, x in factors.items() if x.values is not None}
        large = {i: x for i, x in weight_channels(node, shapes).items() if is_large(shapes[i], x)}
        if not surveyed.reads_raw or (first := surveyed.sensitivity.weights[0]) not in large:
            return bool(large)
        if (weights := self._survey.types.constants.get(node.inputs[first])) is None:
            return large[first].are_filters  # they have been moved, so their axes are unknown
        return not loses_a_feature(weights, large[first])
