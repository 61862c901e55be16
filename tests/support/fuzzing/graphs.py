"""Draws a graph: a few layers, each of which reads a recent value."""

import contextlib
import math

from support.fuzzing.attention import attention
from support.fuzzing.drafts import WIDTHS, Draft, UnfitError, Value, is_open
from support.fuzzing.layers import LAYERS
from support.fuzzing.shape_layers import SHAPE_LAYERS

_ALL_LAYERS = [*LAYERS, *SHAPE_LAYERS * 2, *[attention] * 10]
_USUAL_OPEN_SIZE, _MOST_USUAL_ELEMENTS = 8, 20_000


def random_graph(seed):
    draft = Draft(seed)
    batch, width = draft.choose(["B", "B", "B", 1, 2]), draft.choose(WIDTHS)
    sequence, image = (batch, "T", width), (batch, min(width, 9), "H", draft.choose(["W", "W", 11]))
    shapes = [sequence, sequence, sequence, image, image, ("T", width), (batch, width, "T")]
    values, count = [draft.input(draft.choose(shapes))], draft.choose([2, 3, 4, 6, 8])
    while len(values) <= count:
        x = values[-1] if draft.chance(0.8) else draft.choose(values)
        with contextlib.suppress(UnfitError):
            y = draft.choose(_ALL_LAYERS)(draft, x)
            twins = [earlier for earlier in values if earlier.shape == y.shape]
            if twins and draft.chance(0.3):
                y = Value(draft.node("Add", y, draft.choose(twins)), y.shape)
            usual = math.prod(_USUAL_OPEN_SIZE if is_open(size) else size for size in y.shape)
            values.append(y if usual <= _MOST_USUAL_ELEMENTS else x)
            draft.outputs.append(y.name)
    read = {name for node in draft.nodes for name in node.input}
    draft.outputs = [name for name in draft.outputs if name not in read or draft.chance(0.15)]
    return draft
