"""Finds the masks that are added to the scores of a softmax, for rows that are all masked.

In floats a huge finite mask swamps the scores, and the row is uniform. Here a row of minus infinity
is, so a mask that the model makes of a huge constant becomes that. One that is fed may have any
size, so it is added as floats add it. A guard takes a row of minus infinity for NaN, so there even
the lowest float stays finite.
"""

from typing import NamedTuple

from fixtensor.fixedpoint.mantissas.conversion import MASK_MAGNITUDE
from fixtensor.ops.facts.discards import Discards
from fixtensor.ops.facts.floats import Floats
from fixtensor.runtime.automatic.magnitudes import peak
from fixtensor.runtime.automatic.sizes import Survey, Surveyed
from fixtensor.runtime.binding.bound_node import moved_inputs, operator_of
from fixtensor.runtime.binding.nan_guards import NanGuards
from fixtensor.runtime.graph import Node


class Masks(NamedTuple):
    makers: list[Node]
    """The nodes that make one of a huge constant."""
    guarded: list[str]
    """The inputs that are masks of a guarded softmax."""
    sums: list[str]
    """The nodes that add any input that is a mask to scores."""


def find_masks(survey: Survey) -> Masks:
    """A mask is only moved and added on its way to softmaxes."""
    graph = survey.graph
    inputs = {x.name for x in graph.inputs if x.name in survey.types.floats}
    makers = {x.node.outputs[0]: x.node for x in survey.nodes if _makes_a_mask(x, survey)}
    origins = {name: {name} for name in (*inputs, *makers)}
    weighed, sums, others = dict[str, set[str]](), dict[str, set[str]](), set[str]()
    for node, found, *_ in survey.nodes:
        if origins.keys().isdisjoint(node.reads) or operator_of(node).floats is Floats.MEASURES:
            continue
        read = set[str]().union(*(origins.get(name, ()) for name in node.reads))
        if found.shares:
            weighed[node.name] = read
        elif found.adds or moved_inputs(node) or _chooses(node):
            origins.update(dict.fromkeys(node.outputs, read))
            is_with_scores = found.adds and survey.sources.keys().isdisjoint(node.reads)
            sums[node.name] = read if is_with_scores else set()
        else:
            others |= read
    others.update(*(origins.get(info.name, ()) for info in graph.outputs))
    masks = set[str]().union(*weighed.values()) - others
    fed, guarded = masks & inputs, set[str]()
    if fed:
        guards = NanGuards(graph, graph.constants)
        guarded.update(*(weighed.get(x.name, set()) & fed for x in graph.nodes if x in guards))
    return Masks(
        [node for name, node in makers.items() if name in masks],
        sorted(guarded),
        [name for name, read in sums.items() if read & fed],
    )


def _chooses(node: Node) -> bool:
    return operator_of(node).discards is Discards.UNCHOSEN


def _makes_a_mask(surveyed: Surveyed, survey: Survey) -> bool:
    """Whether it multiplies by a huge negative number, or chooses between that and another."""
    node, found = surveyed.node, surveyed.sensitivity
    if surveyed.reads_bulk or not operator_of(node).is_elementwise:
        return False
    if _chooses(node) and survey.sources.keys() >= set(node.inputs[1:]):
        numbers = [survey.sources[name].values for name in node.inputs[1:]]
    else:
        numbers = [found.gains]
    return any(
        x is not None and x.size == 1 and float(x.item()) <= -MASK_MAGNITUDE and peak(x) is not None
        for x in numbers
    )
