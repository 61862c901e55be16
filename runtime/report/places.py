"""Where a model's bits can be chosen: each input, each node's results and each node's weights."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.mantissas.conversion import is_float
from fixtensor.ops.registry import EXACT
from fixtensor.runtime.binding.bound_node import BoundNode
from fixtensor.runtime.binding.node_formats import constant_factors, weight_channels
from fixtensor.runtime.formats import AUTO, named_formats
from fixtensor.runtime.report.tally import Tally
from fixtensor.runtime.report.trial import Trial


@dataclass(frozen=True, eq=False)
class Place:
    kind: Literal["inputs", "nodes", "weight_bits"]
    """The field of `Formats` that names it."""
    name: str
    op_type: str = ""
    whole_bits: int = 0
    """Those that the float model's values need."""
    exponent: int = 0
    """Its values are typically just below 2 to this power."""
    follows: tuple[Place, ...] = ()
    """For a node that rounds nothing, what it reads. A format of its own would add a rounding."""


def places_of(trial: Trial, arithmetic: Arithmetic) -> list[Place]:
    """In the order of the run. Constants and the nodes within subgraphs are none."""
    found: dict[str, Place] = {}
    weighted = []
    for info in trial.bound_graph.inputs:
        if tallies := _fixed_tallies(trial, (info.name,)):
            found[info.name] = Place("inputs", info.name, "", *_sizes(tallies))
    for bound in trial.bound_graph.nodes:
        node = bound.node
        if bound.is_constant or not (tallies := _fixed_tallies(trial, bound.targets)):
            continue
        read = tuple(found[name] for name in node.inputs if name in found)
        follows = () if _rounds(trial, bound) else read
        place = Place("nodes", node.name, node.op_type, *_sizes(tallies), follows)
        found.update(dict.fromkeys(bound.targets, place))
        if _has_weights(trial, bound) and not named_formats(AUTO, arithmetic):
            weighted.append(Place("weight_bits", node.name, node.op_type))
    return [*dict.fromkeys(found.values()), *weighted]


def _fixed_tallies(trial: Trial, names: tuple[str, ...]) -> list[Tally]:
    tallies = (trial.tallies.get(name) for name in names if name not in trial.bound_graph.floats)
    return [tally for tally in tallies if tally and tally.is_fixed]


def _sizes(tallies: list[Tally]) -> tuple[int, int]:
    peak = max(tally.peak or 0 for tally in tallies)
    return int(peak).bit_length(), math.frexp(min(tally.typical for tally in tallies))[1]


def _rounds(trial: Trial, bound: BoundNode) -> bool:
    """An exact operator still rounds its constants, to the format in which it computes."""
    if bound.operator.result != EXACT or bound.subgraphs:
        return True
    constants = (trial.graph.constants.get(name) for name in bound.node.inputs)
    return any(array is not None and is_float(array.dtype) for array in constants)


def _has_weights(trial: Trial, bound: BoundNode) -> bool:
    node, constants = bound.node, trial.graph.constants
    arrays = {i: constants[node.inputs[i]] for i in constant_factors(node, constants)}
    shapes = {i: x.shape for i, x in arrays.items() if is_float(x.dtype) and x.ndim > 1}
    return bool(weight_channels(node, shapes)) or node.name in trial.formats.weight_bits
