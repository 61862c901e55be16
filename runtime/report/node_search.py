"""Finds the cheapest formats node by node, in a number of runs that does not grow with the model.

It first adds bits everywhere, until the outputs are right. Then it cuts the model's places into a
few groups, and finds how few bits each group can have while the others keep theirs. Their errors
add up, so all get some bits back, and last each gives up those that it does not need.

A group has one *level*: the significant bits of its places' typical values.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

from fixtensor.fixedpoint.formats import WIDEST, Format
from fixtensor.fixedpoint.scalar import Fixed, class_of, format_of
from fixtensor.runtime.formats import WEIGHT_BITS, Formats
from fixtensor.runtime.report.places import Place
from fixtensor.runtime.report.search import ESTIMATES, FEWEST_BITS, SPARE_BITS

# The error as a multiple of what is allowed, or None after an overflow.
Excess = Callable[[Formats], float | None]
_Group = tuple[Place, ...]

# So many places are each a group, and more are cut into so many groups.
_MOST_ALONE, _GROUPS = 24, 8
# The groups are measured against formats with this share of the error that is allowed.
_HEADROOM = 1 / 8
_FIRST_STEP = 8  # bits
_WORD = 63  # the bits of an int64's magnitude
_UNROUNDED = WEIGHT_BITS.stop  # stands for weights that `weight_bits` leaves out


class NodeSearch:
    def __init__(self, start: Formats, places: Sequence[Place], excess: Excess) -> None:
        self._start, self._places, self._measure = start, places, excess
        self._measured: dict[Formats, float | None] = {}

    def mended(self, aim: float = 1) -> Formats | None:
        """The start, with enough bits added. An `aim` below 1 is given one more step, at most."""
        finer = wider = 0
        enough = None
        while max(finer, wider) <= WIDEST:
            excess = self._excess(formats := self._grown(finer, wider))
            if excess is None:  # in a constant or a subgraph, which the float model does not show
                wider = 2 * wider or _FIRST_STEP
                continue
            if excess <= 1 and (enough or excess <= aim):
                return formats
            enough = formats if excess <= 1 else enough
            finer = 2 * finer or _FIRST_STEP
        return enough

    def cheapest(self) -> Formats | None:
        if (fine := self.mended(_HEADROOM)) is None:
            return None
        spans = {group: _span(fine, group) for group in _groups(fine, self._places)}

        def excess_at(levels: Mapping[_Group, int]) -> float:
            excess = self._excess(self._lowered(fine, levels))
            return math.inf if excess is None else excess

        def fewest(group: _Group, low: int, high: int, others: Mapping[_Group, int]) -> int:
            return fewest_bits(lambda level: excess_at({**others, group: level}), low, high)

        def raised(bits: int) -> dict[_Group, int]:
            return {group: min(alone[group] + bits, high) for group, (_, high) in spans.items()}

        alone = {group: fewest(group, *span, {}) for group, span in spans.items()}
        most = max((high - alone[group] for group, (_, high) in spans.items()), default=0)
        levels = raised(fewest_bits(lambda bits: excess_at(raised(bits)), 0, most))
        for group in sorted(levels, key=len, reverse=True):
            # A tree's input may need fewer bits than alone, now that thresholds round as it does.
            low = spans[group][0] if len(group) == 1 else alone[group]
            levels[group] = fewest(group, low, levels[group], levels)
        return self._lowered(fine, levels) if excess_at(levels) <= 1 else fine

    def _excess(self, formats: Formats) -> float | None:
        if formats not in self._measured:
            self._measured[formats] = self._measure(formats)
        return self._measured[formats]

    def _grown(self, finer: int, wider: int) -> Formats:
        """What is no place has no known range, so it gets that of the largest values."""
        start = self._start
        needs = {(x.kind, x.name): x.whole_bits for x in self._places}
        largest = max(needs.values(), default=0)

        def grown(fixed: type[Fixed], need: int = largest) -> type[Fixed]:
            fmt, least = format_of(fixed), min(need + SPARE_BITS + wider, WIDEST)
            frac_bits = min(fmt.frac_bits + finer, WIDEST - least)
            return class_of(Format(frac_bits, min(frac_bits + max(fmt.whole_bits, least), WIDEST)))

        named = {
            kind: {x: grown(fixed) for x, fixed in getattr(start, kind).items()}
            for kind in ("inputs", "nodes")
        }
        for place in self._places:
            if place.kind in named:
                named[place.kind][place.name] = grown(_format(start, place), place.whole_bits)
        weights = {x: bits + finer for x, bits in start.weight_bits.items()}
        return _with(
            replace(start, base=grown(start.base)), named["inputs"], named["nodes"], weights
        )

    def _lowered(self, fine: Formats, levels: Mapping[_Group, int]) -> Formats:
        bits = {x: _bits_at(fine, x, level) for group, level in levels.items() for x in group}
        named = {"inputs": dict(fine.inputs), "nodes": dict(fine.nodes)}
        weights = dict(fine.weight_bits)
        for place in self._places:
            most = _bits(fine, place)
            if place.follows:
                bits[place] = min(max(bits[source] for source in place.follows), most)
            if bits.setdefault(place, most) == most:
                continue
            if place.kind in named:
                named[place.kind][place.name] = _coarser(_format(fine, place), place, bits[place])
            else:
                weights[place.name] = bits[place]
        return _with(fine, named["inputs"], named["nodes"], weights)


def fewest_bits(excess_at: Callable[[int], float], low: int, high: int) -> int:
    """A number of bits that will do while one less does not, or `low`. `high` is known to do.

    The first guesses suppose that each bit halves the error.
    """
    guess = low
    for count in itertools.count():
        if low >= high:
            break
        excess = excess_at(guess)
        low, high = (low, guess) if excess <= 1 else (guess + 1, high)
        is_smooth = 0 < excess < math.inf and count < ESTIMATES
        guess = guess + math.ceil(math.log2(excess)) if is_smooth else (low + high) // 2
        guess = min(max(guess, low), high - 1)
    return high


def _groups(fine: Formats, places: Sequence[Place]) -> list[_Group]:
    """Places that are alike go together: the rarest kinds are joined, and the commonest halved."""
    free = [place for place in places if not place.follows]
    if len(free) <= _MOST_ALONE:
        return [(place,) for place in free]
    alike = defaultdict[Hashable, _Group](tuple)
    for place in free:
        alike[place.kind, place.op_type, _bits(fine, place)] += (place,)
    groups = sorted(alike.values(), key=len)
    while len(groups) > _GROUPS:
        groups = sorted([groups[0] + groups[1], *groups[2:]], key=len)
    while len(groups) < _GROUPS:
        half = len(largest := groups.pop()) // 2
        groups = sorted([*groups, largest[:half], largest[half:]], key=len)
    return groups


def _span(fine: Formats, group: _Group) -> tuple[int, int]:
    """The levels at which all of its places have their fewest bits, and their most."""
    low = min(_floor(place) + place.exponent for place in group)
    return low, max(_bits(fine, place) + place.exponent for place in group)


def _floor(place: Place) -> int:
    """As for a single format, but a large value's bits before the point count too."""
    return min(max(FEWEST_BITS - place.exponent, 0), FEWEST_BITS)


def _bits_at(fine: Formats, place: Place, level: int) -> int:
    return min(max(level - place.exponent, _floor(place)), _bits(fine, place))


def _bits(formats: Formats, place: Place) -> int:
    if place.kind == "weight_bits":
        return formats.weight_bits.get(place.name, _UNROUNDED)
    return _format(formats, place).frac_bits


def _format(formats: Formats, place: Place) -> type[Fixed]:
    named = formats.inputs if place.kind == "inputs" else formats.nodes
    return named.get(place.name, formats.base)


def _coarser(fixed: type[Fixed], place: Place, frac_bits: int) -> type[Fixed]:
    """Range is nearly free, so it stays, unless giving up some saves a second word."""
    magnitude_bits = max(frac_bits + format_of(fixed).whole_bits, 2)
    if frac_bits + place.whole_bits + SPARE_BITS <= _WORD:
        magnitude_bits = min(magnitude_bits, _WORD)
    return class_of(Format(frac_bits, magnitude_bits))


def _with(
    formats: Formats,
    inputs: Mapping[str, type[Fixed]],
    nodes: Mapping[str, type[Fixed]],
    weights: Mapping[str, int],
) -> Formats:
    rounded = {name: bits for name, bits in weights.items() if bits < _UNROUNDED}
    return replace(formats, inputs=inputs, nodes=nodes, weight_bits=rounded)
