"""Walks back from a model's outputs, with the fraction bits that each value needs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.formats import WIDEST, Format
from fixtensor.fixedpoint.scalar import Fixed, class_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.ops.facts.floats import Floats
from fixtensor.ops.facts.moves import Moves
from fixtensor.ops.registry import EXACT
from fixtensor.runtime.automatic.sizes import Scale, Survey, Surveyed, exponents, peak
from fixtensor.runtime.binding.bound_node import operator_of
from fixtensor.runtime.formats import Formats, subgraph_prefix
from fixtensor.runtime.graph import Graph, Node, ValueInfo

# Fraction bits
_COARSE = 16  # in a network's bulk
_SHARES = 20  # of weights that share 1 among thousands; two limbs still hold them
_FINE = 32  # elsewhere
_BEFORE_TREES = 48
_RELATIVE = 64
_MOST = 80
_VISIBLE = 12  # of an output, below the least size that it is likely to have
_FREE_GAIN = 4  # by which a node may magnify an error before its input pays for it

# Whole bits
_NARROW = 24
_ORDINARY = 42  # a Unix time in milliseconds
_PLAIN = 44  # sums with a mask's infinity still fit a word
_WIDE = 64
_SQUARES = 88  # a sum of squares of ordinary values

_WORD = 63  # the bits of an int64's magnitude
_WEIGHT_BITS, _SIGNIFICAND = 16, 24
_LOST_FEATURE = 2.0**-6  # of the largest weight, in every channel

BASE = class_of(Format(_COARSE, _COARSE + _PLAIN))


class Need(NamedTuple):
    bits: int = _COARSE
    is_relative: bool = False
    """Whether a reader wants it to so many significant bits, however small it is."""
    is_wide: bool = False
    """Whether a reader may want more range than the base format has."""
    is_float: bool = False
    """Whether trees test it, so that it must be the very float that the model computes."""
    is_narrow: bool = False
    """Whether it has few whole bits, since a normalisation takes longer for each."""
    fills_word: bool = False
    """Whether it is an output that has all of an int64's other bits for its range."""

    @property
    def is_delicate(self) -> bool:
        """Whether a reader could tell a float32 from the decimal that it stands for."""
        return self.is_relative or self.is_float

    def __or__(self, other: Need) -> Need:
        output, reader = (self, other) if self.fills_word else (other, self)
        if output.fills_word and reader.bits <= output.bits and not reader.is_relative:
            return output._replace(is_float=reader.is_float)
        return Need(*map(max, self[:-1], other[:-1]))  # type: ignore[arg-type]


@np.errstate(all="ignore")  # a constant may be infinite or NaN, which its operator judges
def automatic_formats(graph: Graph, patterns: tuple[str, ...]) -> Formats:
    """`graph` has these patterns fused already."""
    survey = Survey(graph)
    outputs = {x.name: _output_need(survey.scales[x.name]) for x in graph.outputs if _has_floats(x)}
    walk = _Walk(survey, outputs)
    names = [info.name for info in graph.inputs if info.name in walk.needs]
    inputs = {name: walk.format_of(name) for name in names}
    return Formats(
        BASE,
        nodes=dict(walk.named_nodes(BASE)),
        inputs={name: fixed for name, fixed in inputs.items() if fixed is not BASE},
        exact_factors=True,
        weight_bits=dict.fromkeys(reversed(walk.weighted), _WEIGHT_BITS),
        as_floats=(*(x for x in names if walk.needs[x].is_delicate), *reversed(walk.as_floats)),
        fuse=patterns,
    )


def _has_floats(info: ValueInfo) -> bool:
    return any(word in info.type for word in ("float", "double", "undefined")) or not info.type


def _output_need(scale: Scale) -> Need:
    """One word if that spans the sizes that the model hints at, and else two."""
    frac_bits = max(_VISIBLE - scale.low, _COARSE)
    if scale.is_bulk:
        return Need(min(_rounded_up(frac_bits), _BEFORE_TREES), fills_word=frac_bits > _COARSE)
    whole_bits = max(scale.high + 16, 8)
    if scale.degree:
        whole_bits = max(_ORDINARY + min(scale.high, 0), scale.high + 22)
    if scale.degree > 1 or frac_bits + whole_bits > _WORD:
        return Need(max(frac_bits + _VISIBLE, _FINE), is_wide=True)
    if scale.degree and scale.high > 0:
        whole_bits = max(whole_bits, min(_ORDINARY + scale.high, _WORD - frac_bits))
    return Need(max(frac_bits, min(_WORD - whole_bits, _FINE - scale.low)), fills_word=True)


def _is_square(need: Need, scale: Scale) -> bool:
    return scale.degree > 1 and (need.is_wide or need.is_relative or need.bits >= _FINE)


def _frac_bits(need: Need, scale: Scale) -> int:
    if _is_square(need, scale):
        bits = max(need.bits - _VISIBLE, WIDEST - _SQUARES)
    else:
        bits = max(need.bits, _RELATIVE * need.is_relative)
    return min(_rounded_up(bits), _MOST)


def _format(need: Need, scale: Scale) -> type[Fixed]:
    if need.fills_word:
        return class_of(Format(need.bits, _WORD))
    frac_bits = _frac_bits(need, scale)
    if _is_square(need, scale):
        return class_of(Format(frac_bits, WIDEST))
    if need.is_narrow:
        return class_of(Format(frac_bits, frac_bits + _NARROW))
    is_wide = not scale.is_bulk and (need.is_wide or frac_bits >= _FINE)
    return class_of(Format(frac_bits, min(frac_bits + (_WIDE if is_wide else _PLAIN), WIDEST)))


def _rounded_up(bits: int) -> int:
    """So that a model has few formats."""
    return -(-bits // 4) * 4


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
    return int(needed[needed <= _MOST].max(initial=_BEFORE_TREES))


class _Walk:
    """Of one graph."""

    def __init__(self, survey: Survey, outputs: Mapping[str, Need]) -> None:
        self._survey, self.needs = survey, dict(outputs)
        self.weighted, self.as_floats = list[str](), list[str]()
        self._nodes: list[tuple[Node, dict[str, _Walk]]] = []
        for surveyed in reversed(survey.nodes):
            self._visit(surveyed)

    def format_of(self, name: str) -> type[Fixed]:
        return _format(self.needs[name], self._survey.scales[name])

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
        self._nodes.append((node, self._bodies(surveyed, need)))
        if operator.floats is Floats.MEASURES:
            return
        if _rounds_as_floats(surveyed, need):
            self.as_floats.append(node.name)
        elif operator.result != EXACT:
            need = need._replace(is_float=False)
        if self._has_short_weights(surveyed):
            self.weighted.append(node.name)
        for position, name in enumerate(node.inputs):
            if name and name not in self._survey.types.without_floats:
                self._ask(name, self._need_of(surveyed, position, need))
        if self._has_small_input(surveyed):
            for name in self.needs.keys() & (node.inputs[0], *node.outputs):
                self.needs[name] = self.needs[name]._replace(is_narrow=True, fills_word=False)

    def _has_small_input(self, surveyed: Surveyed) -> bool:
        """Whether it is a normalisation in the bulk, which raw features cannot reach."""
        found = surveyed.sensitivity
        if not (found.normalises or found.has_small_input) or not surveyed.reads_bulk:
            return False
        given = self._survey.scales[surveyed.node.inputs[0]]
        return given.is_bulk and (found.has_small_input or not (given.degree or given.has_raw))

    def _ask(self, name: str, need: Need) -> None:
        self.needs[name] = self.needs.get(name, need) | need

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
        node, found, has_weights, reads_bulk, reads_raw, _ = surveyed
        name, operator = node.inputs[position], operator_of(node)
        is_bulk = reads_bulk or has_weights or any(map(self._is_bulk, node.outputs))
        if found.thresholds is not None:
            return Need(_threshold_bits(found.thresholds), is_float=True)
        if name in self._survey.sources and not operator.moves:
            is_weights = has_weights and position in found.weights
            return Need(_COARSE if is_weights else _FINE, is_relative=not is_bulk)
        if is_bulk and found.weights and self._survey.scales[name].is_share:
            return need | Need(_SHARES)
        if has_weights and not reads_raw:  # its result's size is its usual gain
            usual = max((self._survey.scales[x].high for x in node.outputs if x), default=0)
            return Need(_COARSE + max(usual - _FREE_GAIN, 0))
        if is_bulk and found.shares and not need.is_relative:
            return Need()
        if position in found.relative or not (found.is_steady or is_bulk):
            return Need(is_relative=True, is_float=need.is_float)
        if found.normalises:
            return Need(_COARSE + max(-self._survey.scales[name].high - 2, 0))
        # A huge factor on the way to the bulk makes a mask, which is to overflow into infinity.
        has_masks = is_bulk or (need.bits < _FINE and not need.is_wide)
        if (gain := peak(found.gains, has_masks=has_masks)) is None:
            if found.gains is not None and not has_weights:
                return need
            gain = 0
        bits = need.bits + (gain if gain < 0 else max(gain - _FREE_GAIN, 0))
        if has_weights:
            return Need(max(bits, _FINE if need.is_relative else _COARSE))
        is_cheap = is_bulk or operator.result == EXACT or operator.moves
        return need._replace(bits=max(bits, _COARSE if is_cheap else _FINE))

    def _is_bulk(self, name: str) -> bool:
        return bool(name) and self._survey.scales[name].is_bulk

    def _has_short_weights(self, surveyed: Surveyed) -> bool:
        """Raw features come in any units, so a weight may matter however small it is."""
        node, factors = surveyed.node, operator_of(surveyed.node).factors
        weights = surveyed.sensitivity.gains
        if not (factors and factors.channel_axis) or weights is None or weights.ndim < 2:
            return False
        is_bulk = surveyed.reads_bulk or surveyed.has_weights
        if not (is_bulk and surveyed.reads_raw and weights.ndim == 2):
            return is_bulk
        if (weights := self._survey.graph.constants.get(node.inputs[1])) is None:
            return False
        rows = np.abs(
            np.moveaxis(weights.astype(np.float32), factors.channel_axis(node.attributes), 1)
        )
        is_seen = (rows >= _LOST_FEATURE * rows.max(axis=0)) & (rows > 0)
        return bool((is_seen.any(axis=1) | ~rows.any(axis=1)).all())
