"""Asks only how close a model's outputs come, which takes less than a trial of every node."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.arithmetic import arithmetic as using
from fixtensor.fixedpoint.errors import InvalidIndexError, InvalidValueError, RangeError
from fixtensor.fixedpoint.mantissas.conversion import is_float
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.binding.bound_node import BoundNode
from fixtensor.runtime.binding.feeds import converted_feeds
from fixtensor.runtime.formats import Formats
from fixtensor.runtime.graph import Graph
from fixtensor.runtime.report.reference import FloatModel
from fixtensor.runtime.report.tally import Tally, flattened, tally_for
from fixtensor.runtime.running.bound_graph import BoundGraph

# Without a tolerance, an output is the float model's if it is within this share of its largest.
_SAME_ANSWER = 1e-3


def excess_of(outputs: Iterable[Tally], tolerance: float | None) -> float:
    """The error as a multiple of what is allowed. It is infinite if a label or an index differs."""
    worst = 0.0
    for tally in outputs:
        allowed = _SAME_ANSWER * (tally.peak or 0) if tolerance is None else tolerance
        if tally.error is None and tally.agreeing < tally.compared:
            return math.inf
        if tally.error:
            worst = max(worst, tally.error / allowed if allowed else math.inf)
    return worst


@dataclass(frozen=True)
class Probe:
    graph: Graph
    arithmetic: Arithmetic
    floats: FloatModel
    tolerance: float | None
    only_winners: bool = False
    """Whether numbers count only by which is the largest along their last axis."""

    def excess(self, formats: Formats, feeds: Iterable[Mapping[str, Any]]) -> float | None:
        """As `excess_of`. It is infinite after a fault too, but None after an overflow."""
        try:
            with using(self.arithmetic):
                return excess_of(self._outputs(formats, feeds), self.tolerance)
        except RangeError:
            return None
        except (ArithmeticError, InvalidIndexError, InvalidValueError):  # shapes may follow values
            return math.inf

    def _outputs(self, formats: Formats, feeds: Iterable[Mapping[str, Any]]) -> Iterable[Tally]:
        bound_graph = BoundGraph(self.graph, formats)
        held = bound_graph.value_formats
        tallies = {x.name: tally_for(held.get(x.name, formats.base)) for x in bound_graph.outputs}
        for feed in feeds:
            # With an observer nothing is planned, which would not pay for so few runs.
            inputs = converted_feeds(feed, bound_graph.inputs, formats)
            outputs, floats = bound_graph.run(inputs, BoundNode.run), self.floats.run(feed)
            for name, tally in tallies.items():
                if (ours := self._judged(outputs[name])) is not None:
                    tally.add(ours, theirs := self._judged(floats.get(name)))
                    if theirs is not None:
                        tally.count_agreement(ours, theirs)
        return tallies.values()

    def _judged(self, value: Any) -> Array | None:
        array = flattened(value)
        if self.only_winners and array is not None and array.ndim and is_float(array.dtype):
            return np.asarray(array.argmax(-1))
        return array
